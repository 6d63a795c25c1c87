"""Which device to use, and how to describe it."""

import ctypes
import os
import platform
from pathlib import Path

from .. import __version__

DEVICES = ("cpu", "cuda")
_MPS_ENABLED = 133  # an attribute of a device, from CUDA 12.3


def default_device() -> str:
    """`cuda` wherever a card is fitted and not hidden, working or not: a broken runner must not pass."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1")
    fitted = any(Path("/dev").glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so.1").exists()
    return "cuda" if fitted and not hidden else "cpu"


def start_device(device: str) -> dict[str, str]:
    """Start the device in this process, and name it and the versions. Raises ValueError if it is broken."""
    import torch
    import triton

    machine = {"device": device, "card": "a CPU"}
    if device == "cuda":
        if torch.version.hip:
            raise ValueError(
                f"torch {torch.__version__} is built for ROCm, and gemmcheck knows only NVIDIA's cards; "
                "choose the device cpu to run under Triton's interpreter"
            )
        try:
            torch.ones(1, device=device).item()
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise ValueError(
                f"torch {torch.__version__} cannot use a GPU here ({reason}); "
                "mend that, or choose the device cpu to run under Triton's interpreter"
            ) from None
        machine |= {"card": torch.cuda.get_device_name(), "CUDA": str(torch.version.cuda)}
    machine |= {"torch": str(torch.__version__), "Triton": triton.__version__}
    return machine | {"Python": platform.python_version(), "gemmcheck": __version__}


def is_under_mps(device: str) -> bool:
    """Whether this process, which has started CUDA, shares its context with others through NVIDIA's MPS."""
    if device != "cuda":
        return False
    enabled = ctypes.c_int()
    if ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(ctypes.byref(enabled), _MPS_ENABLED, 0):  # an older driver
        return Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control").exists()
    return bool(enabled.value)
