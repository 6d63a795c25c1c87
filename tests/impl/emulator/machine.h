// Enough of a card to run a kernel's threads on a CPU, as fibers: one cluster at a time, in a random order.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define DEVICE inline
using std::max;
using std::min;

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct { u32 x; } threadIdx, blockIdx, gridDim;

using Work = std::function<void()>;

// Work that is put off for as long as the program allows, in committed groups.
struct Groups {
    std::deque<std::vector<Work>> all{1};

    void add(Work work) { all.back().push_back(work); }
    void commit() { all.emplace_back(); }
    void finish_all_but(size_t last) {
        for (; all.size() > last + 1; all.pop_front()) {
            for (Work& work : all.front()) work();
        }
    }
    bool idle() const { return std::all_of(all.begin(), all.end(), [](auto& group) { return group.empty(); }); }
};

struct Meeting { u32 present = 0, round = 0; };
struct Barrier { int arrivals, pending, bytes = 0; u32 phase = 0; };

struct Block {
    std::vector<float4> memory = std::vector<float4>(SHARED_BYTES / 16 + 1, {NAN, NAN, NAN, NAN});
    std::map<u32, Barrier> barriers;
    Meeting all, first, warps[THREADS / 32];
    u32 offered[THREADS / 32][32];
    u32 running = THREADS;
    bool started;
};

struct Thread {
    u32 rank, index;
    ucontext_t context;
    std::function<bool()> can_go = [] { return true; };
    Groups products, stores;
    std::vector<Work> copies;
    bool ended = false, follows_previous = false;
};

struct Cluster {
    std::vector<Block> blocks;
    std::vector<Thread> threads;
    std::vector<Work> in_flight;  // which may land in any order
    std::vector<Work> last;       // which lands only when nothing else can happen
    bool slow_links;              // as arrivals from another block then do
    Meeting all;
};

Cluster* cluster;
Thread* me;
ucontext_t scheduler;
std::string failure;

inline void require(bool holds, const char* complaint) {
    if (holds) return;
    if (failure.empty()) failure = complaint;
    if (me) swapcontext(&me->context, &scheduler);
}

inline void wait_until(std::function<bool()> can_go) {
    if (can_go()) return;
    me->can_go = can_go;
    swapcontext(&me->context, &scheduler);
}

inline void meet(Meeting& meeting, u32 count) {
    const u32 round = meeting.round;
    if (++meeting.present == count) meeting = {0, round + 1};
    wait_until([&meeting, round] { return meeting.round != round; });
}

inline Block& my_block() { return cluster->blocks[me->rank]; }
inline void __syncthreads() { meet(my_block().all, THREADS); }
inline void __syncwarp() { meet(my_block().warps[me->index / 32], 32); }

// What each lane of the warp offers.
inline std::vector<u32> exchange(u32 value) {
    u32* offered = my_block().offered[me->index / 32];
    offered[me->index % 32] = value;
    __syncwarp();
    std::vector<u32> all(offered, offered + 32);
    __syncwarp();
    return all;
}

inline u32 __shfl_sync(u32, u32 value, u32 lane) { return exchange(value)[lane % 32]; }
inline u32 __shfl_up_sync(u32, u32 value, u32 reach) {
    const u32 lane = me->index % 32;
    return exchange(value)[lane < reach ? lane : lane - reach];
}
inline u32 __ballot_sync(u32, bool vote) {
    u32 votes = 0;
    for (u32 bit : exchange(u32{vote} << me->index % 32)) votes |= bit;
    return votes;
}
inline u32 __popc(u32 bits) { return __builtin_popcount(bits); }

inline u32 __float_as_uint(float x) { return reinterpret_cast<u32&>(x); }
inline float __uint_as_float(u32 x) { return reinterpret_cast<float&>(x); }

void run_kernel(const void* arguments);  // wgmma_emulator.py defines it
alignas(64) char launched[ARGUMENT_BYTES];

inline void thread_main() {
    run_kernel(launched);
    require(me->products.idle() && me->stores.idle(), "a thread ended with work that needs its shared memory");
    me->ended = true, --my_block().running;
}

// Blocks start apart, and each warp has a pace of its own, so that some run far ahead of others.
inline void run_cluster(u32 first_block, u32 size, bool slow_links, std::mt19937& random) {
    constexpr size_t STACK = 1 << 16;
    Cluster whole{std::vector<Block>(size), std::vector<Thread>(size * THREADS)};
    std::unique_ptr<char[]> stacks(new char[whole.threads.size() * STACK]);
    std::vector<u32> paces(size * THREADS / 32 + 1);
    for (u32& pace : paces) pace = 1 << random() % 4 * 2;
    whole.slow_links = slow_links;
    for (Block& block : whole.blocks) {
        block.started = random() % 2;
        whole.last.push_back([&block] { block.started = true; });
    }
    cluster = &whole;
    for (u32 i = 0; i < whole.threads.size(); ++i) {
        Thread& thread = whole.threads[i];
        thread.rank = i / THREADS, thread.index = i % THREADS;
        getcontext(&thread.context);
        thread.context.uc_stack = {&stacks[i * STACK], 0, STACK}, thread.context.uc_link = &scheduler;
        makecontext(&thread.context, thread_main, 0);
    }
    for (u32 round = 0, idle = 0; failure.empty() && idle < 128; ++round, ++idle) {
        for (u32 i = 0; i < whole.threads.size() && failure.empty(); ++i) {
            Thread& thread = whole.threads[i];
            if (!whole.blocks[thread.rank].started || round % paces[i / 32] || thread.ended || !thread.can_go()) continue;
            me = &thread, threadIdx.x = thread.index, blockIdx.x = first_block + thread.rank, idle = 0;
            swapcontext(&scheduler, &thread.context);
        }
        me = nullptr;
        if (idle > 64 && !whole.last.empty()) {
            for (Work& work : std::exchange(whole.last, {})) work();
            idle = 0;
        }
        if (round % paces.back() || whole.in_flight.empty()) continue;
        std::shuffle(whole.in_flight.begin(), whole.in_flight.end(), random);
        for (size_t left = whole.in_flight.size() / 2; whole.in_flight.size() > left; whole.in_flight.pop_back()) {
            whole.in_flight.back()();
        }
        idle = 0;
    }
    for (Block& block : whole.blocks) require(block.running == 0, "deadlock");
}

// Gives what went wrong, or an empty string. Every other cluster has slow links, so a launch of two meets both kinds.
extern "C" const char* emulate(const void* arguments, u32 blocks, u32 cluster_size, u32 seed) {
    std::mt19937 random(seed);
    std::memcpy(&launched, arguments, sizeof launched);
    failure.clear(), gridDim.x = blocks;
    require(blocks > 0 && cluster_size <= 8 && blocks % cluster_size == 0, "the grid is not of whole clusters");
    for (u32 first = 0; first < blocks && failure.empty(); first += cluster_size) {
        run_cluster(first, cluster_size, (seed + first / cluster_size) % 2, random);
    }
    return failure.c_str();
}
