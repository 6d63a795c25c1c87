"""Repairs that make Triton's interpreter treat an access to a wild address as a GPU does."""

# mypy: disable-error-code="no-untyped-def, var-annotated"

from .taint import spread, taint, taint_kind, tainted


def mend_wild_stores() -> None:
    """Crash on a store to memory that is no tensor's. It would damage the heap, to be noticed later or never."""
    import contextlib
    import gc
    import signal

    import numpy as np
    import torch
    from triton.runtime import interpreter as it

    launch, frozen, spans = it.GridExecutor.__call__, gc.get_freeze_count(), set()

    def learn(objects):
        for x in objects:
            if issubclass(type(x), (torch.Tensor, torch.UntypedStorage)):
                with contextlib.suppress(RuntimeError), torch._C.DisableTorchFunction():  # not all have memory
                    storage = x.untyped_storage() if isinstance(x, torch.Tensor) else x
                    if storage.device.type != "meta":
                        spans.add((storage.data_ptr(), storage.data_ptr() + storage.nbytes()))

    def is_known(addresses):
        first, last = int(addresses.min()), int(addresses.max())
        if any(start <= first and last < end for start, end in spans):
            return True
        return np.any([(start <= addresses) & (addresses < end) for start, end in spans], 0).all()

    def is_found(addresses):
        """A table of addresses reaches tensors that are no arguments. Most of those are young."""
        for generation in (0, 1, None):
            if generation is None and gc.get_freeze_count() > frozen:
                gc.unfreeze()
            learn(gc.get_objects(generation))
            if is_known(addresses):
                return True
        return False

    def checked(stock, pointers_at, mask_at):
        def store(self, *args):
            addresses, live = np.broadcast_arrays(args[pointers_at].data, args[mask_at].data if mask_at else True)
            if len(addresses := addresses[live.astype(bool)]) and not (is_known(addresses) or is_found(addresses)):
                signal.raise_signal(signal.SIGSEGV)
            return stock(self, *args)

        return store

    def launching(self, *args, **kwargs):
        spans.clear()
        learn([*args, *kwargs.values()])
        return launch(self, *args, **kwargs)

    it.GridExecutor.__call__, builder = launching, it.InterpreterBuilder
    builder.create_masked_store = checked(builder.create_masked_store, 0, 2)
    builder.create_atomic_rmw = checked(builder.create_atomic_rmw, 1, 3)
    builder.create_atomic_cas = checked(builder.create_atomic_cas, 0, None)


def mend_wild_loads() -> None:
    """Crash on a load from unmapped memory only once its value is used. The compiler drops any other."""
    import functools
    import signal
    import sys
    import traceback

    import numpy as np
    import torch
    from triton.runtime import interpreter as it

    builder, launch, reduce = it.interpreter_builder, it.GridExecutor.__call__, it.ReduceScanOpInterface.apply
    load, readable, places = it.InterpreterBuilder.create_masked_load, [], []
    operations = [name for name in dir(builder) if name.startswith("create_")]
    home = it.__file__.removesuffix("/runtime/interpreter.py")  # a library may have a folder named triton too

    def crash(*_):
        print(
            f"the load at {places[-1]} is from an address that is not mapped, and its value is used at", file=sys.stderr
        )
        signal.raise_signal(signal.SIGSEGV)

    wild = taint_kind(crash)

    def spreading(name, operation, *args, **kwargs):
        uses = ("store", "atomic", "dot", "assert", "print", "scatter", "descriptor_reduce")
        if any(use in name for use in uses) and tainted(wild, args):
            crash()
        return spread(wild, operation, *args, **kwargs)

    def is_readable(addresses, width):
        first, last = int(addresses.min()), int(addresses.max()) + width
        for _ in range(2):
            if any(start <= first and last <= end for start, end in readable):
                return True
            with open("/proc/self/maps") as maps:
                spans = [line.split()[0].split("-") for line in maps if line.split()[1].startswith("r")]
            edges = [int(edge, 16) for span in spans for edge in span]
            edges = sorted(set(edges[::2]) ^ set(edges[1::2]))  # neighbours join
            readable[:] = zip(edges[::2], edges[1::2], strict=True)
        return (np.searchsorted(np.array(edges, np.uint64), addresses, "right") % 2).all()

    def loading(self, pointers, mask, *rest, **more):
        addresses, live = np.broadcast_arrays(pointers.data, mask.data)
        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        if not len(addresses := addresses[live.astype(bool)]) or is_readable(addresses, width):
            return load(self, pointers, mask, *rest, **more)
        files = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]
        within_tl = max(at for at, (file, _) in enumerate(files) if file.startswith(f"{home}/language/"))
        places[:] = [next(f"{file}:{line}" for file, line in files[within_tl:] if not file.startswith(f"{home}/"))]
        self.note_wild_load()
        for name in operations:  # until the launch ends
            setattr(self, name, functools.partial(spreading, name, getattr(type(self), name).__get__(self)))
        result = load(self, pointers, it.TensorHandle(np.zeros_like(live), it.tl.int1), *rest, **more)
        result.data.view(np.uint8).fill(0xFF)
        return taint(wild, result)

    def launching(self, *args, **kwargs):
        storages = [x.untyped_storage() for x in (*args, *kwargs.values()) if type(x) is torch.Tensor]
        readable[:] = [(storage.data_ptr(), storage.data_ptr() + storage.nbytes()) for storage in storages]
        try:
            return launch(self, *args, **kwargs)
        finally:
            for name in operations if "create_load" in vars(builder) else ():
                delattr(builder, name)

    it.GridExecutor.__call__, it.InterpreterBuilder.create_masked_load = launching, loading
    it.ReduceScanOpInterface.apply = lambda self, values: spreading("", functools.partial(reduce, self), values)
    it.InterpreterBuilder.note_wild_load = lambda self: None
