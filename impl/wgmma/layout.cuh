// The warps of a block, and what lies where in its shared memory. layout.py has the same sums.

enum Grouping { BATCH, OFFSETS, INDICES, LIST };

constexpr bool SCALED = ITEM_BYTES == 1;
constexpr int LINE_BYTES = 128;  // what the swizzle spans, and so the depth of a step
constexpr int BLOCK_K = LINE_BYTES / ITEM_BYTES;
constexpr bool MAY_PAIR = BLOCK_M >= 128 && BLOCK_N >= 128;  // pairs of smaller tiles are slower

// The first WARPS warps sum. Each four of them, a warpgroup, have STRIPS strips of 64 rows, in PANELS of WIDTH columns.
// Of a strip, warp w has rows 16 * (w % 4) onwards. If BLOCK_M is under 64, a strip runs on into whatever follows the
// rows of `a` in their stage, and the sums of those rows are dropped.
constexpr int WARPS = BLOCK_M > 64 ? 8 : 4;
constexpr int STRIPS = BLOCK_M > 128 ? 2 : 1;
constexpr int PANELS = BLOCK_N / WIDTH;
using Sums = float[STRIPS][PANELS][WIDTH / 2];

// Two more warps load. To hand their registers to the others, they must be a whole warpgroup.
constexpr bool TRADES_REGISTERS = THREADS == 384 && WARPS == 8;

// Under GATHERS, all but the first of the other warps fetch what TMA cannot, each so many lines of a step at a time.
constexpr u32 GATHERERS = THREADS / 32 - WARPS - 1, GATHERED_LINES = 16, SHARES = 64 / GATHERED_LINES;
static_assert(!GATHERS || (BLOCK_M == 64 && BLOCK_N == 64 && ITEM_BYTES == 2), "a gathered step is 64 lines of 64");

constexpr int A_BYTES = BLOCK_M * LINE_BYTES;
constexpr int B_LINES = SCALED ? BLOCK_N : (BLOCK_N + 63) / 64 * 64;  // a turned `b` comes in boxes of 64 columns
constexpr int STAGE_BYTES = A_BYTES + B_LINES * LINE_BYTES;
constexpr int TRAY_BYTES = 16 * LINE_BYTES;  // a warp's rows of the output, on their way out
constexpr int STORING_WARPS = BLOCK_M < 64 ? BLOCK_M / 16 : WARPS;
constexpr int A_SCALES = BLOCK_M < 64 ? 64 : BLOCK_M;
constexpr int SCALE_COLUMNS = BLOCK_N % 64 ? 16 : 64;  // of a tile, that are sure to share a scale
constexpr int SCALES_BYTES = SCALED ? 4 * (A_SCALES + 12) : 0;
constexpr int TILE_BYTES = 48;

constexpr int TRAYS_AT = STAGES * STAGE_BYTES;
constexpr int SCALES_AT = TRAYS_AT + STORING_WARPS * TRAYS * TRAY_BYTES;
constexpr int TILES_AT = SCALES_AT + STAGES * SCALES_BYTES;
constexpr int FILLED_AT = TILES_AT + STAGES * TILE_BYTES;  // a phase ends when a stage holds its next step
constexpr int DRAINED_AT = FILLED_AT + STAGES * 8;         // and when everyone who was sent that step has read it
constexpr int POSTED_AT = DRAINED_AT + STAGES * 8;         // these two say the same of the queue of tiles
constexpr int TAKEN_AT = POSTED_AT + STAGES * 8;
static_assert(TAKEN_AT + STAGES * 8 == SHARED_BYTES, "the launcher allots exactly this much");
static_assert(!A_TURNED || BLOCK_M >= 64, "a line of a column-major a holds 64 rows");
static_assert(SCALED || PANELS == 1, "only scaled steps are summed in panels");

// A place in the ring of stages, or in the queue of tiles.
struct Ring {
    u32 stage = 0, lap = 0;  // only the parity of the lap is kept

    DEVICE u32 a() const { return shared_base() + stage * STAGE_BYTES; }
    DEVICE u32 b() const { return a() + A_BYTES; }
    DEVICE u32 a_scale(u32 row) const { return shared_base() + SCALES_AT + stage * SCALES_BYTES + 4 * row; }
    DEVICE u32 b_scale(u32 column) const { return a_scale(A_SCALES + column / SCALE_COLUMNS); }
    DEVICE u32 filled() const { return shared_base() + FILLED_AT + 8 * stage; }
    DEVICE u32 drained() const { return shared_base() + DRAINED_AT + 8 * stage; }
    DEVICE u32 tile() const { return shared_base() + TILES_AT + TILE_BYTES * stage; }
    DEVICE u32 posted() const { return shared_base() + POSTED_AT + 8 * stage; }
    DEVICE u32 taken() const { return shared_base() + TAKEN_AT + 8 * stage; }
    DEVICE void advance() {
        if (++stage == STAGES) stage = 0, lap ^= 1;
    }
};

// Where a thread stands.
struct Place {
    u32 warp, lane;
    u32 cluster_size, rank;
    bool paired;
    u32 a_lines, b_lines;  // its warpgroup's in the first stage, as wgmma names them: in units of 16 bytes

    // Of this warp's 16 in a strip, counted from the tile's first.
    DEVICE u32 first_row(int strip) const { return (warp / 4 * STRIPS + strip) * 64 + warp % 4 * 16; }
};
