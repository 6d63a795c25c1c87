// The main kernel's one parameter, as arguments.py packs it.

// An operand as [matrix, line, element]. Under SPLIT, a matrix's pieces follow each other.
struct Maps {
    TensorMap whole;
    TensorMap edge;  // its box has only the lines that whole boxes leave over
};

struct Product {
    Maps a, b;
    TensorMap out_map;  // only if out.in_vectors
    Output out;
    Strided first;             // offs, m_indices or a_scale
    Strided second;            // b_scale, or the addend of a LIST
    Strided whole_a, whole_b;  // as the caller gave them, with K to the right
    u32 k;
    u32 a_last, b_last;  // the last matrix of each operand: a broadcast one is described once
    u32 end_unit;        // in a LIST, how many units this product and those before it have
};

struct Arguments {
    float alpha, beta;      // of a LIST
    u32 count;              // of matrices, groups, or the products of a LIST
    u32 log_bn, log_steps;  // of the columns and the steps that share a scale
    u32 band;               // the rows of units that are finished together
    u32 pair_m, pair_n;     // a unit's tiles, down and across
    u32 slices;             // the blocks of a cluster that share a tile's K; if several, no cluster has a second unit
    u32 parts;              // the units that share a tile's K; if several, `out` has matrices for each
    u32 terms;              // under SPLIT, how many products of pieces count
    u32 pdl;                // the next kernel may start early
    u32 gathers_a, gathers_b;
    Product products[CAPACITY];
};
static_assert(sizeof(Arguments) == ARGUMENT_BYTES, "the launcher packs exactly this much");
