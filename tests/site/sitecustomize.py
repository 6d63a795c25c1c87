"""The tests start hundreds of Pythons that import torch. Each would spend a third of its life looking for garbage."""

import atexit
import gc

gc.set_threshold(20_000)
atexit.register(gc.freeze)
