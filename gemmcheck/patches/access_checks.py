"""An exact check of every access under Triton's interpreter.

It imports what it needs and refers to nothing else here, because a reproducer may carry its source.
"""

# mypy: disable-error-code="no-untyped-def, var-annotated"


def check_accesses():
    """Returns `watch(name, tensor, memory, writable)`, the dict of what is watched, and a list of stray accesses.

    An access is stray if it lies in a watched memory, and is not to an element that allows it. The list holds the
    first "write" and "read", each with a name and an offset, or no name if it is of unmapped memory; and the first
    scalar that belies `tl.multiple_of`, as a "hint" with the multiple and the remainder.
    """
    import bisect

    import numpy as np
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    watched, starts, strays = {}, [], []

    def watch(name, tensor, memory, writable):
        start, size = memory.data_ptr(), tensor.element_size()
        first = tensor.untyped_storage().data_ptr() + tensor.storage_offset() * size
        rights = watched.setdefault(start, (name, first, size, np.zeros(len(memory), np.uint8), memory))[3]
        if tensor.numel():
            shape, strides = (*tensor.shape, size), (*(step * size for step in tensor.stride()), 1)
            np.lib.stride_tricks.as_strided(rights[first - start :], shape, strides)[...] = 1 + writable
        starts[:] = sorted(watched)

    def check(pointers, mask, writing):
        addresses, live = np.broadcast_arrays(pointers.data, mask)
        addresses = addresses[live.astype(bool)].view(np.int64)
        if not len(addresses) or not watched:
            return
        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        for start in {starts[bisect.bisect(starts, end) - 1] for end in (addresses.min(), addresses.max())}:
            name, first, size, rights, _ = watched[start]
            at = addresses - start
            at = at[(at >= 0) & (at <= len(rights) - width)]
            stray = at[np.minimum(rights[at], rights[at + width - 1]) <= writing]
            if len(stray):
                note("write" if writing else "read", name, (int(stray[0]) + start - first) // size)

    def note(what, *about):
        if not any(seen[0] == what for seen in strays):
            strays.append((what, *about))

    def hinted(self, key, values):
        if key == "tt.divisibility" and self.data.size == 1 and (left := int(self.data.item()) % values[0]):
            note("hint", values[0], left)
        set_attr(self, key, values)

    def hook(method, pointers_at, mask_at, writing):
        stock = getattr(InterpreterBuilder, method)

        def checked(self, *args, **kwargs):
            check(args[pointers_at], True if mask_at is None else args[mask_at].data, writing)
            return stock(self, *args, **kwargs)

        setattr(InterpreterBuilder, method, checked)

    InterpreterBuilder.note_wild_load = lambda self: note("read", "", 0)
    set_attr, TensorHandle.set_attr = TensorHandle.set_attr, hinted
    hook("create_masked_load", 0, 1, False)
    hook("create_masked_store", 0, 2, True)
    hook("create_atomic_rmw", 1, 3, True)
    hook("create_atomic_cas", 0, None, True)
    return watch, watched, strays
