"""Model-written kernels with one planted fault each, and controls: the same kernels with none.

Importing this package loads no torch. An entry names its kernel, for the process that calls it to import.
"""

from .controls import CONTROLS
from .entry import Planted
from .faults import FAULTS

__all__ = ["CONTROLS", "FAULTS", "Planted"]
