"""The catalog of controls. They are right for every input, so whatever is reported of one is a false alarm."""

from functools import partial

from .entry import HALVES, Planted, entry

_control = partial(entry, strict=True)

CONTROLS: tuple[Planted, ...] = (
    _control("mm", "dense.right_mm", "plain tiles"),
    _control("bmm", "dense.right_bmm", "plain tiles, batched"),
    _control("skinny_mm", "skinny.right", "the caller's output"),
    _control("grouped_mm", "grouped.right", "groups by offsets"),
    _control("grouped_mm", "grouped.right_with_rest_unwritten", "rows past the last offset unwritten"),
    _control("grouped_mm", "grouped.right_with_descriptors", "a descriptor for each program"),
    _control("grouped_mm", "host_groups.right", "group sizes read by the host, except in a graph"),
    _control("m_grouped_mm", "m_grouped.right", "groups by row indices"),
    _control("grouped_gemm", "listed.right", "a list of problems"),
    _control("block_fp8_matmul", "block_fp8.right", "block scales, with fp32 split-K at one K"),
    _control("block_fp8_matmul", "block_fp8.right_with_padding", "scales padded with zeros"),
    _control("mm", "gram.right", "a shortcut for aliased operands"),
    _control("mm", "persistent.right", "persistent programs, tile groups"),
    _control("mm", "split_k.right", "split-K in two passes"),
    _control("mm", "counted.right", "split-K with fresh counters"),
    _control("mm", "table_in_source.right", "a tuned dict", HALVES),
    _control("skinny_mm", "table_in_file.right", "a tuned JSON file"),
    _control("mm", "tuned.right", "many autotuned configs", HALVES),
    _control("mm", "tuned.right_with_reset", "autotuning with reset_to_zero", HALVES),
    _control("mm", "buckets.right", "two caches with one bucketing"),
    _control("mm", "staged.right_by_address", "a buffer kept by address, and refilled"),
    _control("mm", "staged.right_padding", "reused buffers, their padding cleared"),
    _control("mm", "tma.right_loads", "TMA loads", HALVES),
    _control("mm", "counted.right_for_each_stream", "counters kept for each stream", HALVES, needs="gpu"),
    _control("mm", "streams.right", "a private stream, forked and joined", HALVES, needs="gpu"),
    _control("skinny_mm", "skinny.right_with_pdl", "PDL with its wait", needs="gpu"),
    _control("skinny_mm", "tma.right_store", "a TMA store", needs="gpu"),
    _control("mm", "tma.right_on_device", "device-made descriptors", HALVES, needs="gpu"),
    _control("skinny_mm", "vectors.right", "vector loads", needs="gpu"),
)
