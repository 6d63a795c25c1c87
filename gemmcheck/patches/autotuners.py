"""Control of `triton.autotune` and its subclasses, so that a case decides which config runs.

A reproducer may carry the source of these functions, which refer to nothing else here.
"""

# mypy: disable-error-code="no-untyped-def, var-annotated"


def steer_autotuners(pinned):
    """Make each autotuner take the config of index `pinned[0]`; or, if that is None, tune as in a new process.

    Returns the autotuners that have run, each with the index of the config that it took last. Emptying that
    dict makes them tune afresh. The second result undoes all this.
    """
    from triton.runtime.autotuner import Autotuner

    taken, pins = {}, {}

    def tune(run, tuner, args, kwargs):
        if tuner not in taken:
            tuner.cache_results, taken[tuner] = False, 0
            if type(tuner.cache) is dict:  # any other kind may be on disk, where a new process would find it too
                tuner.cache = dict(vars(tuner).setdefault("cache_at_first", tuner.cache))
        configs, cache = tuner.configs, tuner.cache
        pinning = pinned[0] is not None and len(configs) > 1
        try:
            if pinning:
                tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
                # A config that the kernel's own pruning rules out is not the kernel's fault.
                allowed, wanted = list(tuner.prune_configs(kwargs)), configs[pinned[0] % len(configs)]
                tuner.configs = [wanted if wanted in allowed else allowed[pinned[0] % len(allowed)]]
                tuner.cache = type("Empty", (dict,), {"__getattr__": lambda _, name: getattr(cache, name)})()
            return run(tuner, *args, **kwargs)
        finally:
            if pinning:
                tuner.configs, tuner.cache = configs, cache
            if best := getattr(tuner, "best_config", None):  # read back from a disk, it has lost its hook
                same = [i for i, x in enumerate(configs) if x.all_kwargs() == best.all_kwargs()]
                taken[tuner] = configs.index(best) if best in configs else [*same, taken[tuner]][0]

    def launch(run, kernel, args, kwargs):
        if isinstance(kernel, Autotuner):
            return tune(run, kernel, args, kwargs)
        inner = kernel
        while inner is not None and not isinstance(inner, Autotuner):
            inner = getattr(inner, "fn", None)
        # A wrapper may remember what the tuner chose, and launch that without asking again.
        if inner is not None and (inner not in taken or pins.get(id(kernel), ()) != pinned[0]):
            pins[id(kernel)] = pinned[0]
            rewind_state(kernel)
        return run(kernel, *args, **kwargs)

    return taken, intercept_runs(launch)


def name_of(tuner) -> str:
    """Its module, and the way to it from there. Empty if it has none."""
    import sys

    module, path = (getattr(tuner.base_fn, name, "") for name in ("__module__", "__name__"))
    found = getattr(sys.modules.get(module), path, None)
    while found is not None and found is not tuner:
        found, path = getattr(found, "fn", None), f"{path}.fn"
    return f"{module}:{path}" if found is tuner and module != "__main__" else ""


def intercept_runs(hook):
    """Pass the `run` of autotuners and of others' kernel wrappers, present or to come, through `hook`, once a launch.

    Returns a function that undoes this.
    """
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.jit import KernelInterface

    replaced, running = [], set()

    def replace(cls, name, new):
        replaced.append((cls, name, vars(cls).get(name)))
        setattr(cls, name, new)

    def intercept(cls):
        stock = cls.run

        def run(self, *args, **kwargs):
            if id(self) in running:  # by way of super()
                return stock(self, *args, **kwargs)
            running.add(id(self))
            try:
                return hook(stock, self, args, kwargs)
            finally:
                running.discard(id(self))

        home = str(getattr(stock, "__module__", ""))
        if cls is Autotuner or not (home.startswith("triton.") or any(stock is x.run for x, *_ in replaced[1:])):
            replace(cls, "run", run)
        for subclass in cls.__subclasses__():
            intercept(subclass)

    def on_subclass(cls, /, **keywords):
        super(KernelInterface, cls).__init_subclass__(**keywords)
        intercept(cls)

    def undo():
        for cls, name, old in reversed(replaced):
            delattr(cls, name) if old is None else setattr(cls, name, old)

    replace(KernelInterface, "__init_subclass__", classmethod(on_subclass))
    for cls in KernelInterface.__subclasses__():
        intercept(cls)
    return undo


def rewind_state(owner):
    """Give an object's attributes, and the plain containers among them, what they held when first it came here."""
    saved, waiting = vars(owner).get("state_at_first"), [vars(owner)]
    if saved is None:
        saved = {}
        while waiting:
            if isinstance(item := waiting.pop(), dict | list | set | tuple) and id(item) not in saved:
                saved[id(item)] = item, dict(item) if isinstance(item, dict) else list(item)
                waiting += item.values() if isinstance(item, dict) else item
    for item, contents in saved.values():
        if isinstance(item, list):
            item[:] = contents
        elif not isinstance(item, tuple):
            item.clear()
            item.update(contents)
    owner.state_at_first = saved
