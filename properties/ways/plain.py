from .base import Way

ONCE = Way("once", on_gpu=False)
TWICE = Way("twice", on_gpu=False, results=2)
