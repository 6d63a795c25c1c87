"""The lock that torch before 2.14 holds while it builds a C++ extension: a file, which a killed process would leave."""

import subprocess
from importlib import import_module
from importlib.util import find_spec
from typing import Any

_MODULE = "torch.utils.file_baton"
FileBaton: Any = import_module(_MODULE).FileBaton if find_spec(_MODULE) else None
# Its input ends with no line if the builder dies.
_JANITOR = ["/bin/sh", "-c", 'read -r line || rm -f -- "$0"']


def mend_build_locks() -> None:
    """A lock goes with its process, however that ends. One that has waited for it then builds what is left."""
    if FileBaton is None:
        return
    try_acquire, release = FileBaton.try_acquire, FileBaton.release

    def acquire(baton: Any) -> bool:
        while not try_acquire(baton):
            baton.wait()
        # In a session of its own, it outlives a kill of the builder's group.
        command = [*_JANITOR, baton.lock_file_path]
        baton.janitor = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        return True

    def dismiss_and_release(baton: Any) -> None:
        baton.janitor.communicate(b"\n")
        release(baton)

    FileBaton.try_acquire, FileBaton.release = acquire, dismiss_and_release
