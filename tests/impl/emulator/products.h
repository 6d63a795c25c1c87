// The functions of products.cuh. Sums are plain fp32.

constexpr int DEPTH = 32 / ITEM_BYTES;

// One row of `a` or column of `b`, by the canonical layouts for a swizzle of 128 bytes.
inline void read_line(float (&line)[DEPTH], u64 descriptor, bool turned, u32 at, const std::vector<float>& values) {
    require(descriptor >> 46 == 1 << 16, "a descriptor of another swizzle");
    const u32 start = descriptor % 0x4000 * 16, leading = (descriptor >> 16) % 0x4000 * 16;
    const u32 stride = (descriptor >> 32) % 0x4000 * 16;
    for (int k = 0; k < DEPTH; ++k) {
        const u32 offset = turned ? at / 64 * leading + k / 8 * stride + k % 8 * 128 + at % 64 * 2
                                  : at / 8 * stride + at % 8 * 128 + k * ITEM_BYTES;
        const u32 address = in_block(swizzled(start + offset), me->rank);
        line[k] = values[ITEM_BYTES == 1 ? shared<unsigned char>(address) : shared<u16>(address)];
    }
}

inline void multiply_add(float (&sums)[WIDTH / 2], u64 a, u64 b) {
    static const auto a_values = values_of(format_named(TEXT(A_TYPE)), ITEM_BYTES);
    static const auto b_values = values_of(format_named(TEXT(B_TYPE)), ITEM_BYTES);
    me->products.add([&sums, a, b] {
        const u32 warp = me->index / 32 % 4, lane = me->index % 32;
        float rows[2][DEPTH], column[DEPTH];
        for (int half : {0, 1}) read_line(rows[half], a, A_TURNED, 16 * warp + lane / 4 + 8 * half, a_values);
        for (int j = 0; j < WIDTH / 4; ++j) {
            read_line(column, b, B_TURNED, j / 2 * 8 + lane % 4 * 2 + j % 2, b_values);
            for (int half : {0, 1}) {
                for (int k = 0; k < DEPTH; ++k) sums[j / 2 * 4 + 2 * half + j % 2] += rows[half][k] * column[k];
            }
        }
    });
}

inline void multiply(float (&sums)[WIDTH / 2], u64 a, u64 b) {
    std::fill_n(sums, WIDTH / 2, NAN);
    me->products.add([&sums] { std::fill_n(sums, WIDTH / 2, 0.f); });
    multiply_add(sums, a, b);
}

inline void begin_products() { __syncwarp(); }
inline void commit_products() { me->products.commit(); }
template <int LAST>
inline void await_products() { me->products.finish_all_but(LAST); }
inline void pin(float (&)[WIDTH / 2]) {}
