"""The catalog of model-written faults. Each function's docstring gives its trigger."""

from .entry import HALVES, Planted, entry

_FP8 = "block_fp8_matmul"

FAULTS: tuple[Planted, ...] = (
    # Layouts
    entry("mm", "dense.stride_from_shape", "stride rebuilt from the shape"),
    entry("grouped_mm", "grouped.group_stride_from_shape", "group stride ignored"),
    entry("grouped_mm", "grouped.offsets_stride_ignored", "index stride ignored"),
    entry("m_grouped_mm", "m_grouped.row_stride_from_shape", "row stride of sliced weights ignored"),
    entry("mm", "tma.alignment_unchecked", "TMA without an alignment check", HALVES),
    # Memory
    entry("mm", "dense.store_unmasked", "store not masked on N"),
    entry("m_grouped_mm", "m_grouped.padding_stored_before", "write before the output"),
    entry("skinny_mm", "skinny.clears_between_rows", "write between the output's rows"),
    entry("skinny_mm", "skinny.adds_into_output", "output added into"),
    entry("mm", "split_k.empty_slice_unwritten", "workspace left unwritten"),
    entry("grouped_gemm", "listed.overwrites_c", "input changed"),
    entry("mm", "dense.load_unmasked", "stray read, value dropped", strict=True),
    entry("m_grouped_mm", "m_grouped.padding_as_group", "padding index used as a group", strict=True),
    entry("mm", "gram.diagonal_doubled", "operands that are each other's transpose"),
    entry("mm", "gram.address_alone", "operands at one address"),
    # Values
    entry("grouped_mm", "grouped.tail_reads_next_group", "K tail reads the next group"),
    entry("grouped_gemm", "listed.fp16_as_bf16", "fp16 read as bf16", ("fp16",)),
    entry("grouped_gemm", "listed.reads_c_at_beta_zero", "C read when beta is 0"),
    entry(_FP8, "block_fp8.k_tile_of_128", "scale blocks smaller than the K tile"),
    entry(_FP8, "block_fp8.k_tile_of_64", "K tile spans two scale groups"),
    entry(_FP8, "block_fp8.one_scale_a_tile", "N tile spans two scale groups"),
    entry(_FP8, "block_fp8.mantissa_lost", "scale loses its mantissa"),
    entry(_FP8, "block_fp8.padding_scales", "padding scales reach live rows"),
    # Empty and uneven parts
    entry("grouped_gemm", "listed.last_problem_empty", "empty last problem raises"),
    entry("grouped_gemm", "listed.empty_k_skipped", "problem with no K left unwritten"),
    entry("grouped_mm", "grouped.empty_group_hangs", "empty group hangs"),
    entry("mm", "split_k.slices_overlap", "split-K slices are not whole tiles"),
    # Scale
    entry("mm", "dense.int32_rows", "int32 overflow in an operand's offset"),
    entry("skinny_mm", "skinny.int32_output_rows", "int32 overflow in a strided output's offset"),
    entry("bmm", "dense.batch_on_second_axis", "batch past the grid's limit"),
    entry("grouped_mm", "grouped.group_in_a_byte", "hundreds of groups"),
    entry("mm", "persistent.accumulator_kept", "more tiles than SMs"),
    entry("mm", "persistent.last_group_full", "wrong last tile group"),
    # Special shapes and configs
    entry(_FP8, "block_fp8.narrow_split_k", "16-bit split-K at one K"),
    entry("mm", "table_in_source.one_entry_wrong", "one wrong entry in a tuned dict", HALVES),
    entry("skinny_mm", "table_in_file.one_entry_wrong", "one wrong entry in a tuned JSON file"),
    entry("mm", "tuned.trials_accumulate", "autotuning accumulates into the output", HALVES),
    entry("mm", "tuned.trials_fill_in", "autotune trials fill in missing writes", HALVES),
    entry("mm", "tuned.one_bad_config", "one bad config among many", HALVES),
    # State
    entry("mm", "buckets.mismatched", "two caches bucket M differently"),
    entry("mm", "staged.cached_by_address", "cache keyed by address"),
    entry("mm", "staged.stale_padding", "state left by an earlier call"),
    entry("mm", "split_k.rare_early_sum", "simulated race in a few percent of calls"),
    # On a GPU
    entry("mm", "streams.remembered", "launch on a remembered stream", HALVES, needs="gpu"),
    entry("skinny_mm", "streams.default", "launch on the default stream", needs="gpu"),
    entry("mm", "counted.shared_counters", "two streams share a split-K counter", HALVES, needs="gpu"),
    entry("mm", "counted.shared_workspace", "two streams share a workspace", HALVES, needs="gpu"),
    entry("mm", "counted.counters_never_reset", "counter not reset under graph replay", HALVES, needs="gpu"),
    entry("mm", "counted.counts_on_entry", "race between programs", HALVES, needs="gpu"),
    entry("grouped_mm", "host_groups.remembered_sizes", "graph remembers its group sizes", HALVES, needs="gpu"),
    entry("grouped_mm", "grouped.shared_descriptor", "descriptor rewritten while in use", HALVES, needs="gpu"),
    entry("skinny_mm", "skinny.pdl_without_wait", "PDL wait missing", needs="gpu"),
    entry("skinny_mm", "tma.store_past_row_end", "TMA store runs past a row's end", needs="gpu"),
    entry("mm", "tma.device_stride_unchecked", "device-made descriptor with a bad stride", HALVES, needs="gpu"),
    entry("skinny_mm", "vectors.address_unchecked", "misaligned vector load", needs="gpu"),
    entry("skinny_mm", "skinny.reads_sixteen_rows", "over-read into an unmapped page", needs="gpu", strict=True),
    entry(_FP8, "block_fp8.int32_output", "int32 overflow in a huge output", needs="gpu"),
    entry("mm", "dense.current_device", "launch on the wrong device", HALVES, needs="two gpus"),
)
