"""torch hides each dispatch mode from its compiler, and imports the compiler to do so, which takes seconds."""

import sys
from typing import Any


def spare_the_import(mode: Any) -> None:
    """There is nothing to hide from until something else has imported it."""
    hidden = mode.__torch_dispatch__
    bare = getattr(hidden, "__wrapped__", hidden)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        return (hidden if "torch._dynamo" in sys.modules else bare)(*args, **kwargs)

    mode.__torch_dispatch__ = dispatch
