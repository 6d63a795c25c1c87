// Finding and writing single elements.

#if OUT_BYTES == 2
using Element = u16;
#else
using Element = float;
#endif

DEVICE u32 ceil_div(u32 x, u32 y) { return (x + y - 1) / y; }

template <typename T>
DEVICE T* element_of(const Strided& stack, u32 matrix, u32 row, u32 column) {
    return static_cast<T*>(stack.start) + (matrix * stack.across + row * stack.down + column * stack.right);
}

// Rounds two neighbours, and writes those that the output has. `column` is even.
DEVICE void store_pair(const Output& out, u32 matrix, u32 row, u32 column, float left, float right) {
    if (column >= out.n) return;
    Element* to = element_of<Element>(out.stack, matrix, row, column);
#if OUT_BYTES == 2
    u32 pair = round_pair(left, right);
    const Element first = pair & 0xffff, second = pair >> 16;
#else
    float2 pair = {left, right};
    const Element first = left, second = right;
#endif
    if (out.in_vectors) {
        *reinterpret_cast<decltype(pair)*>(to) = pair;
    } else {
        *to = first;
        if (column + 1 < out.n) to[out.stack.right] = second;
    }
}

DEVICE float4 plus(const float4& x, const float4& y) { return {x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w}; }

DEVICE void follow_previous_kernel(bool pdl) {
    await_previous_kernel();
    if (pdl) admit_next_kernel();
}
