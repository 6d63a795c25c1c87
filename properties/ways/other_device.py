from .base import Way

WAY = Way(
    "other_device", "on a card that is not the current one", card=1, needs="operands on another device need two cards"
)
