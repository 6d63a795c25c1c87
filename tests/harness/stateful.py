"""Model-written kernels in plain torch whose faults need more than one plain call of a small case."""

import ctypes
import functools
import itertools
import random

import faulty
import torch
from faulty import right

_packed = {}
_calls = itertools.count()
_TUNED = {(48, 1792): "a tile that is too long"}


def remembers_b_by_its_address(a, b):
    key = (b.data_ptr(), b.shape, b.stride())
    if _packed.get("key") != key:
        _packed.update(key=key, b=b.clone())
    return right(a, _packed["b"])


def remembers_b_and_its_version(a, b):
    """Right."""
    held = _packed.get("held")
    if held is None or (held.data_ptr(), held.shape, held._version) != (b.data_ptr(), b.shape, _packed["version"]):
        _packed.update(held=b, version=b._version, b=b.clone())
    return right(a, _packed["b"])


def grows_a_workspace(a, b):
    """Right."""
    work = _packed.setdefault(a.dtype, torch.empty(1, dtype=a.dtype))
    return work.resize_(len(a), b.shape[1]).copy_(right(a, b)).clone()


def overruns_a_kept_workspace(a, b):
    if "work" not in _packed:
        _packed["work"] = torch.empty(8)
    faulty._raw(_packed["work"], 9)[8 * (len(a) > 1)] = len(a)
    return right(a, b)


def crashes_when_far_and_has_a_wrong_table_entry(a, b):
    if any((n - 1) * s >= 2**31 for x in (a, b) for n, s in zip(x.shape, x.stride(), strict=True)):
        ctypes.string_at(8)
    return right(a, b) + (len(b) == 777)


@functools.cache
def _dice(log):
    """Each process rolls differently, and each run of the test alike."""
    with open(log, "a") as file:
        file.write("x")
        return random.Random(file.tell())


def races(a, b, log):
    return right(a, b) + (len(b) > 16 and _dice(log).random() < 0.03)


def fails_only_when_warm(a, b):
    return right(a, b) + (next(_calls) > 3)


def takes_aliased_operands_for_a_gram_matrix(a, b):
    return right(a, b) * (1 + (a.numel() > 0 and a.data_ptr() == b.data_ptr()))


def wraps_the_offset_of_the_last_row(a, b):
    if len(a) > 1 and (len(a) - 1) * a.stride(0) >= 2**31:
        a = torch.cat([a[:-1], a[:1]])
    return right(a, b)


def peeks_past_a(a, b):
    if a.numel():
        faulty._raw(a, sum((n - 1) * s for n, s in zip(a.shape, a.stride(), strict=True)) + 9)[-1].item()
    return right(a, b)


def has_one_wrong_table_entry(a, b):
    return right(a, b) + ((b.shape[1], len(b)) in _TUNED)


def has_three_faults(a, b):
    if len(b) > 64 and len(b) % 64:
        a = a.clone()
        a[:, len(b) // 64 * 64 :] = 0
    if len(a) > 32:
        a = torch.cat([a[:32], -a[32:]])
    return right(a, b) * (1 + (b.shape[1] > 1 and len(b) > 1 and b.stride(1) > 1))
