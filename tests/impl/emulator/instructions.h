// The functions of instructions.cuh, as the PTX manual describes their instructions.
//
// Whatever is asynchronous takes effect as late as it may, and a load spoils its destination as early as it may.

#define TEXT_OF(words) #words
#define TEXT(macro) TEXT_OF(macro)

// ---- Shared memory: an address has its block's rank in the top byte ----

constexpr u32 BASE = 1024;

inline u32 shared_base() { return me->rank << 24 | BASE; }
inline u32 in_block(u32 address, u32 rank) { return rank << 24 | (address & 0xffffff); }

inline Block& block_of(u32 address) {
    require(address >> 24 < cluster->blocks.size(), "an address outside the cluster");
    Block& block = cluster->blocks.at(address >> 24);
    require(block.running > 0, "an access to a block that has ended");
    return block;
}

inline unsigned char* bytes_at(u32 address, u32 size, u32 alignment = 0) {
    const u32 offset = (address & 0xffffff) - BASE;
    require(offset <= SHARED_BYTES - size && offset % (alignment ? alignment : size) == 0, "a stray or misaligned access to shared memory");
    return reinterpret_cast<unsigned char*>(block_of(address).memory.data()) + min(offset, SHARED_BYTES - size);
}

template <typename T>
inline T& shared(u32 address) {
    return *reinterpret_cast<T*>(bytes_at(address, sizeof(T), alignof(T)));
}

inline float4 load_remote(u32 address) { return shared<float4>(address); }
inline u32 swizzled(u32 address) { return address ^ (address >> 7 & 7) << 4; }

inline void store_matrices(u32 row, const u32 (&words)[4]) {
    const std::vector<u32> rows = exchange(row);
    const u32 lane = me->index % 32;
    for (int j = 0; j < 4; ++j) shared<u32>(rows[8 * j + lane / 4] + lane % 4 * 4) = words[j];
}

// ---- Threads, blocks and kernels ----

inline bool elected() { return __syncwarp(), me->index % 32 == 0; }
template <int COUNT>
inline void sync_first_threads() { meet(my_block().first, COUNT); }
inline void sync_cluster() { meet(cluster->all, cluster->threads.size()); }
inline void meet_cluster() { sync_cluster(); }
template <int COUNT>
inline void shrink_registers() {}
template <int COUNT>
inline void grow_registers() {}
inline void await_previous_kernel() { me->follows_previous = true; }
inline void admit_next_kernel() {}

// ---- Barriers ----

inline void count_down(u32 address, int arrivals, int bytes) {
    auto& barriers = block_of(address).barriers;
    require(barriers.count(address), "a barrier was used before it was made");
    Barrier& barrier = barriers[address];
    barrier.pending -= arrivals, barrier.bytes -= bytes;
    require(barrier.pending >= 0, "too many arrivals");
    if (barrier.pending == 0 && barrier.bytes == 0) barrier.pending = barrier.arrivals, ++barrier.phase;
}

inline void barrier_init(u32 barrier, int arrivals) { bytes_at(barrier, 8), my_block().barriers[barrier] = {arrivals, arrivals}; }
inline void publish_barriers() {}
inline void barrier_arrive_if(bool arrives, u32 barrier) {
    const Work arrive = [barrier] { count_down(barrier, 1, 0); };
    if (arrives) cluster->slow_links && barrier >> 24 != me->rank ? cluster->last.push_back(arrive) : arrive();
}

inline void barrier_arrive_expecting(u32 barrier, int bytes) { count_down(barrier, 1, -bytes); }

inline void barrier_wait(u32 address, u32 parity) {
    const Barrier& barrier = my_block().barriers.at(address);
    wait_until([&barrier, parity] { return barrier.phase % 2 != parity; });
}

// ---- Copies ----

// What wgmma_emulator.py puts in a TensorMap.
struct Tiling {
    unsigned char* base;
    i64 itemsize, shape[3], strides[2], box[2];
};

// Visits each element of a box, with its place in global memory or null. A store's rows run on to 16 bytes.
template <typename Visit>
inline void each_element(const TensorMap& map, u32 address, int element, int line, int matrix, bool stores, Visit visit) {
    const Tiling& t = reinterpret_cast<const Tiling&>(map);
    const i64 vector = 16 / t.itemsize, length = stores ? (t.shape[0] + vector - 1) / vector * vector : t.shape[0];
    require(address % 1024 == 0 && element % vector == 0, "a misaligned box");
    for (i64 i = line; i < line + t.box[1]; ++i) {
        for (i64 j = element; j < element + t.box[0]; ++j, address += t.itemsize) {
            const bool inside = 0 <= j && j < length && 0 <= i && i < t.shape[1] && 0 <= matrix && matrix < t.shape[2];
            unsigned char* global = t.base + (matrix * t.strides[1] + i * t.strides[0] + j) * t.itemsize;
            visit(bytes_at(swizzled(address), t.itemsize), inside ? global : nullptr, t.itemsize);
        }
    }
}

inline void prefetch_map(const TensorMap&) {}

inline void load_box(u32 to, const TensorMap& map, u32 element, u32 line, u32 matrix, u32 barrier) {
    require(me->follows_previous, "a load before the previous kernel had ended");
    each_element(map, to, element, line, matrix, false, [](auto* own, auto*, int size) { std::memset(own, 0xff, size); });
    cluster->in_flight.push_back([=] {
        int bytes = 0;
        each_element(map, to, element, line, matrix, false, [&](auto* own, auto* global, int size) {
            global ? std::memcpy(own, global, size) : std::memset(own, 0, size), bytes += size;
        });
        count_down(barrier, 0, bytes);
    });
}

inline void load_box_for_both(u32 to, const TensorMap& map, u32 element, u32 line, u32 matrix, u32 barrier) {
    for (u32 rank : {0, 1}) load_box(in_block(to, rank), map, element, line, matrix, in_block(barrier, rank));
}

inline void publish_to_tma() {}

inline void store_box(const TensorMap& map, u32 from, u32 element, u32 line, u32 matrix) {
    me->stores.add([=] {
        each_element(map, from, element, line, matrix, true, [](auto* own, auto* global, int size) {
            if (global) std::memcpy(global, own, size);
        });
    });
}

inline void commit_stores() { me->stores.commit(); }
template <int LAST>
inline void await_stores() { me->stores.finish_all_but(LAST); }

inline void copy_float(u32 to, const float* from) {
    require(me->follows_previous, "a load before the previous kernel had ended");
    shared<float>(to) = NAN;
    me->copies.push_back([=] { shared<float>(to) = *from; });
}

inline void barrier_arrive_after_copies(u32 barrier) {
    cluster->in_flight.push_back([copies = me->copies, barrier] {
        for (const Work& copy : copies) copy();
        count_down(barrier, 1, 0);
    });
    me->copies.clear();
}

inline void await_copies() {}

// ---- Arithmetic ----

struct Format { int exponent, fraction; };
inline Format format_named(const std::string& name) {
    return std::map<std::string, Format>{{"bf16", {8, 7}}, {"f16", {5, 10}}, {"e4m3", {4, 3}}, {"e5m2", {5, 2}}}[name];
}

// The value of each pattern of bits. e4m3 has no infinity, and one NaN of each sign.
inline std::vector<float> values_of(Format format, int bytes) {
    std::vector<float> values;
    const int top = (1 << format.exponent) - 1, one = 1 << format.fraction;
    for (int bits = 0; bits < 1 << 8 * bytes; ++bits) {
        const int fraction = bits % one, exponent = bits / one & top;
        float value = std::ldexp(fraction + one * (exponent > 0), max(exponent, 1) - top / 2 - format.fraction);
        if (exponent == top && (format.exponent != 4 || fraction == one - 1)) value = fraction ? NAN : INFINITY;
        values.push_back(bits >> (8 * bytes - 1) ? -value : value);
    }
    return values;
}

inline u32 rounded(float value) {
    static const Format format = format_named(TEXT(OUT_TYPE));
    const int top = (1 << format.exponent) - 1, least = 1 - top / 2;
    if (std::isnan(value)) return 0x7fff;
    const double size = min<double>(std::fabs(value), 0x1p128);
    const int exponent = max(std::ilogb(size), least);
    const u32 bits = ((exponent - least) << format.fraction) + std::lrint(std::ldexp(size, format.fraction - exponent));
    return u32{std::signbit(value)} << 15 | min<u32>(bits, top << format.fraction);
}

inline u32 round_pair(float low, float high) { return rounded(low) | rounded(high) << 16; }

inline float widened(float x) { return x; }

inline float widened(u16 bits) {
    static const auto values = values_of(format_named(TEXT(OUT_TYPE)), 2);
    return values[bits];
}
