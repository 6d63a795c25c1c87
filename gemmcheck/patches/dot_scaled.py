"""`tl.dot_scaled` for Triton's interpreter. That of 3.6 and 3.7 has none, and that of 3.9 misreads e4m3 scales."""

from typing import Any


class _Format(str):
    """Older front ends read `.value`, as if from a constexpr. Newer ones take a plain string."""

    value = property(str)


def mend_dot_scaled() -> None:
    """Compute `tl.dot_scaled` in the steps that the compiler breaks it into for a Hopper card.

    Each operand is widened to bf16, or to fp16 if either is fp16, and multiplied by its scales in that type. An
    ordinary dot follows. The casts and the products rely on `mend_narrow_floats`.
    """
    import numpy as np
    import triton
    import triton.language as tl
    from triton._C.libtriton import ir
    from triton.runtime import interpreter as it

    formats, front_end = ir.ScaleDotElemTypeTY, it.TritonSemantic.dot_scaled
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
    e2m1 = np.concatenate([magnitudes, -magnitudes])
    # The compiler shifts an e8m0 byte into a float's exponent. So 255 is infinite, and before 3.9 the byte 0 is zero.
    fast_e8m0 = (np.arange(256, dtype=np.uint32) << 23).view(np.float32)
    if tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9):
        fast_e8m0[0] = 2.0**-127
    e8m0 = np.where(np.isinf(fast_e8m0), np.float32("nan"), fast_e8m0)

    def unpack(x: Any, axis: int) -> Any:
        shape = list(x.data.shape)
        shape[axis] *= 2
        return it.TensorHandle(e2m1[np.stack([x.data & 15, x.data >> 4], axis).reshape(shape)], tl.float32)

    def decode(scale: Any, fast_math: bool) -> Any:
        if scale.dtype.scalar.is_floating():
            return scale
        return it.TensorHandle((fast_e8m0 if fast_math else e8m0)[scale.data.view(np.uint8)], tl.float32)

    def create_dot_scaled(self: Any, *args: Any) -> Any:
        a, a_scale, a_format, b, b_scale, b_format, fast_math, a_k_pack, b_k_pack, total = args
        wide = tl.float16 if formats.FP16 in (a_format, b_format) else tl.bfloat16

        def scaled(x: Any, scale: Any, packed: bool, k_pack: bool, k_axis: int, other_axis: int) -> Any:
            x = self.cast_impl(unpack(x, k_axis if k_pack else other_axis) if packed else x, wide)
            if scale is None:
                return x
            # Both sides' scales have K last.
            blocks = self.cast_impl(decode(scale, fast_math), wide).data.swapaxes(-1, k_axis)
            each = blocks.repeat(x.data.shape[k_axis] // blocks.shape[k_axis], k_axis)
            return self.create_fmul(x, it.TensorHandle(each, wide))

        with np.errstate(all="ignore"):
            a = scaled(a, a_scale, a_format == formats.E2M1, a_k_pack, -1, -2)
            b = scaled(b, b_scale, b_format == formats.E2M1, b_k_pack, -2, -1)
            return self.create_dot(a, b, total, ir.INPUT_PRECISION.IEEE, 0)

    def dot_scaled(self: Any, *args: Any) -> Any:
        """The interpreter passes a format as it was written, where the compiler would wrap it."""
        values = [x.value if type(x) is tl.constexpr else x for x in args]
        return front_end(self, *(_Format(x) if isinstance(x, str) else x for x in values))

    it.InterpreterBuilder.create_dot_scaled, it.TritonSemantic.dot_scaled = create_dot_scaled, dot_scaled
