"""Control of `triton.autotune`, so that a case decides which config runs.

A reproducer may carry the source of `steer_autotuners`, which refers to nothing else here.
"""

# mypy: disable-error-code="no-untyped-def, var-annotated"


def steer_autotuners(pinned):
    """Make each autotuner take the config of index `pinned[0]`; or, if that is None, tune as in a new process.

    Returns the autotuners that have run, each with the index of the config that it took last. Emptying that
    dict makes them tune afresh. The second result undoes all this.
    """
    from triton.runtime.autotuner import Autotuner

    stock, taken = Autotuner.run, {}

    def run(self, *args, **kwargs):
        configs = self.configs
        if self not in taken:
            self.cache, self.cache_results, taken[self] = {}, False, 0
        try:
            if pinned[0] is not None and len(configs) > 1:
                self.nargs = dict(zip(self.arg_names, args, strict=False))
                # A config that the kernel's own pruning rules out is not the kernel's fault.
                allowed, wanted = list(self.prune_configs(kwargs)), configs[pinned[0] % len(configs)]
                self.configs = [wanted if wanted in allowed else allowed[pinned[0] % len(allowed)]]
            return stock(self, *args, **kwargs)
        finally:
            self.configs = configs
            if getattr(self, "best_config", None) in configs:
                taken[self] = configs.index(self.best_config)

    def undo():
        Autotuner.run = stock

    Autotuner.run = run
    return taken, undo
