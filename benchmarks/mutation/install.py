"""Put a mutated function in the place of the original. This is a mutant's `setup`, run in its kernel process."""

import importlib
import linecache
import sys


def install(*, module: str, name: str, source: str) -> None:
    home = importlib.import_module(module)
    original = getattr(home, name)
    # Triton reads a function's source through linecache, which keeps an entry that has no time of change.
    file = f"{home.__file__}.{name}.mutant.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), vars(home))
    for other in [found for key, found in sys.modules.items() if key.startswith("gemmcheck.impl.")]:
        if vars(other).get(name) is original:
            setattr(other, name, getattr(home, name))
