// The PTX that the kernels need, an instruction or two to a function. Shared memory is named by 32-bit addresses.

#define DEVICE __device__ __forceinline__

// ---- Threads, blocks and kernels ----

DEVICE u32 shared_base() {
    extern __shared__ __align__(1024) unsigned char memory[];
    return static_cast<u32>(__cvta_generic_to_shared(memory));
}

// True in one lane of the warp, always the same.
DEVICE bool elected() {
    u32 chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
    return chosen;
}

template <int COUNT>
DEVICE void sync_first_threads() {
    asm volatile("bar.sync 1, %0;" ::"n"(COUNT) : "memory");
}

// Waits for every thread of the cluster. It publishes nothing, and so need not wait for its own stores.
DEVICE void meet_cluster() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

// Waits likewise, and publishes this thread's writes to its block's shared memory.
DEVICE void sync_cluster() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
#else
    asm volatile("fence.acq_rel.cluster;" ::: "memory");  // which takes a trip to L2
#endif
    meet_cluster();
}

// The same place in another block of the cluster.
DEVICE u32 in_block(u32 address, u32 rank) {
    u32 mapped;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
    return mapped;
}

template <int COUNT>
DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

DEVICE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

DEVICE void admit_next_kernel() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }

// ---- Barriers ----

DEVICE void barrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

// `barrier` comes from `in_block`.
DEVICE void barrier_arrive_if(bool arrives, u32 barrier) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }"
                 :
                 : "r"(barrier), "r"(u32{arrives})
                 : "memory");
}

DEVICE void barrier_arrive_expecting(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

DEVICE void barrier_arrive_after_copies(u32 barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Waits for the end of the phase of this parity. On a new barrier, that of parity 1 counts as ended.
DEVICE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
                 :
                 : "r"(barrier), "r"(parity)
                 : "memory");
}

// ---- Copies ----

DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

DEVICE void prefetch_box(const TensorMap& map, u32 element, u32 line, u32 matrix) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
                 :
                 : "l"(&map), "r"(element), "r"(line), "r"(matrix)
                 : "memory");
}

DEVICE void load_box(u32 to, const TensorMap& map, u32 element, u32 line, u32 matrix, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 :
                 : "r"(to), "l"(&map), "r"(element), "r"(line), "r"(matrix), "r"(barrier)
                 : "memory");
}

// To the same place in both blocks of a pair, each of whose barriers counts the bytes.
DEVICE void load_box_for_both(u32 to, const TensorMap& map, u32 element, u32 line, u32 matrix, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3, %4}], [%5], %6;"
                 :
                 : "r"(to), "l"(&map), "r"(element), "r"(line), "r"(matrix), "r"(barrier), "h"(u16{3})
                 : "memory");
}

// Lets `store_box` see this thread's writes to shared memory.
DEVICE void publish_to_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void store_box(const TensorMap& map, u32 from, u32 element, u32 line, u32 matrix) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];"
                 :
                 : "l"(&map), "r"(from), "r"(element), "r"(line), "r"(matrix)
                 : "memory");
}

DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Until all but the LAST commits have read their shared memory.
template <int LAST>
DEVICE void await_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(LAST) : "memory");
}

DEVICE void copy_float(u32 to, const float* from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// ---- Shared memory ----

template <typename T>
DEVICE T& shared(u32 address) {
    return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// `address` comes from `in_block`.
DEVICE float4 load_remote(u32 address) {
    float4 x;
    asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(x.x), "=f"(x.y), "=f"(x.z), "=f"(x.w)
                 : "r"(address)
                 : "memory");
    return x;
}

// Lane i names row i % 8 of 8x8 matrix i / 8, and word j holds this lane's pair of matrix j.
DEVICE void store_matrices(u32 row, const u32 (&words)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(row), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

// ---- Arithmetic ----

#define TEXT_OF(words) #words
#define TEXT(macro) TEXT_OF(macro)

// Two elements of a 16-bit output, each rounded to nearest.
DEVICE u32 round_pair(float low, float high) {
    u32 pair;
    asm("cvt.rn." TEXT(OUT_TYPE) "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// An element of the output's type.
DEVICE float widened(float x) { return x; }

DEVICE float widened(u16 bits) {
    float x;
    asm("cvt.f32." TEXT(OUT_TYPE) " %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
