"""Other libraries' kinds of autotuner, and a kernel with one wrong config. It is imported in the middle of a call."""

import triton
import triton.language as tl
from triton.runtime import Autotuner, KernelInterface


class OnDisk:
    """Gives back a copy of a config, and has a winner already."""

    def __contains__(self, key):
        return True

    def __getitem__(self, key):
        return triton.Config({"ADD": 0})


class OwnTuner(Autotuner):
    def run(self, *args, **kwargs):
        if "key" not in self.cache:
            self.cache["key"] = self.configs[0]
        self.best_config = self.cache["key"]
        return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())


class Remembering(KernelInterface):
    """Asks the tuner only once."""

    def __init__(self, fn):
        self.fn, self.chosen = fn, ({},)

    def run(self, *args, **kwargs):
        if self.chosen[0]:
            return self.fn.fn.run(*args, **kwargs, **self.chosen[0])
        self.fn.run(*args, **kwargs)
        return self.chosen[0].update(self.fn.best_config.kwargs)


@triton.jit
def add(out, ADD: tl.constexpr):
    tl.store(out, tl.load(out) + ADD)


tuner = OwnTuner(add, add.arg_names, [triton.Config({"ADD": x}) for x in (1, 0)], [], None, None)
tuner.cache = OnDisk()
entry = Remembering(tuner)
