"""Tuning, with the timing replaced, and its cache on disk."""

import dataclasses
import itertools
import json
import shutil
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from impl_operands import integers
from impl_standin import HOPPER

from gemmcheck.impl import Config
from gemmcheck.impl.frame import tuning, tuning_cache
from gemmcheck.impl.frame.card import INTERPRETER
from gemmcheck.impl.frame.fixed import candidates, fixed_config, worth_timing
from gemmcheck.impl.frame.problem import Operand, Problem
from gemmcheck.impl.wgmma.configs import most_tiles

KEY = tuning_cache.Key("NVIDIA H100", "3.6.0", "mm", "tma", "bfloat16", False, True, 8, 1, 128, 256, 512)
CONFIGS = SMALL, LARGE = [Config(block_m=side, block_n=side, block_k=64) for side in (64, 128)]


def problem_of(m=100, k=64, count=200):
    return Problem(a=Operand.of(integers(m, k)), b=Operand.of(integers(k, 8)), count=count, m=m, n=8, k=k)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuning, "_winners", {})
    return tmp_path / "gemmcheck-tuning"


@pytest.fixture
def tune(monkeypatch):
    """Tune on a clock that favours the third candidate. Gives the winner and the trials' outputs."""
    clock = [0]

    class Event:
        def __init__(self, enable_timing):
            self.time = None

        def record(self):
            self.time = clock[0]

        def synchronize(self):
            assert self.time is not None

        def elapsed_time(self, end):
            return end.time - self.time

    def tune(problem, card=HOPPER, out=None):
        trials = []

        def launch(config, to):
            clock[0] += 1 if config == candidates(problem, "tma", card)[2] else 2
            trials.append(to)

        out = torch.empty(1) if out is None else out
        return tuning.tuned_config("mm", problem, "tma", card, out, launch), trials

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return tune


def test_the_quickest_config_wins(tune):
    assert tune(problem_of())[0] == candidates(problem_of(), "tma", HOPPER)[2]


def test_tiles_far_too_large_to_fill_the_card_are_not_compiled(tune):
    def tiles_tried(count):
        return len(tune(problem_of(count=count))[1]) // (1 + tuning._ROUNDS)

    assert [tiles_tried(count) for count in (1, HOPPER.processors // 2 + 1)] == [2, 4]


def test_slices_of_k_count_towards_filling_the_card():
    problem = dataclasses.replace(problem_of(k=128 * 100, count=1), scale_block=(128, 128))
    assert [len(worth_timing(problem, path, HOPPER)) for path in ("pointer", "split_k")] == [2, 4]


def test_a_pin_takes_each_config_that_would_be_timed_with_no_trial_and_leaves_no_trace(tune, cache, monkeypatch):
    monkeypatch.setattr(tuning, "PIN", pin := tuning.Pin())
    for problem, times in ((problem_of(), 1), (problem_of(count=1), 2)):
        taken = [pin.set(place) or tune(problem) for place in range(tuning.MOST_TIMED)]
        assert taken == [(config, []) for config in worth_timing(problem, "tma", HOPPER)] * times
    assert (pin.is_taken, cache.exists()) == (True, False)
    pin.set(None)
    assert (bool(tune(problem_of())[1]), pin.is_taken) == (True, False)


def test_trials_do_not_write_to_the_result(tune):
    out = torch.empty(1)
    _, trials = tune(problem_of(), out=out)
    assert trials
    assert all(to is not out for to in trials)


def test_a_neighbouring_size_is_not_timed_again(tune):
    winner, _ = tune(problem_of(m=100))
    assert tune(problem_of(m=128)) == (winner, [])


def test_another_bucket_is_timed_again(tune):
    tune(problem_of(m=128))
    assert tune(problem_of(m=129))[1]


def test_calls_that_share_a_wgmma_winner_have_equally_many_tiles():
    tiles, plain = defaultdict(set), problem_of()
    for count, m, n in itertools.product((3, 4), range(1, 700, 9), range(2049, 2170, 7)):
        problem = dataclasses.replace(plain, count=count, m=m, n=n)
        likely = (config for config in candidates(problem, "wgmma", HOPPER) if m <= 256 or config.block_m >= 64)
        tiles[tuning.key_of("bmm", problem, "wgmma", HOPPER)].add(tuple(most_tiles(x, problem) for x in likely))
    assert {len(counts) for counts in tiles.values()} == {1}
    assert len(tiles) == 2 * (16 + 7) * 8


def test_the_disk_remembers_what_the_process_forgot(tune):
    winner, _ = tune(problem_of())
    tuning._winners.clear()
    assert tune(problem_of()) == (winner, [])


def test_a_new_key_gets_the_fixed_config_only_during_capture(tune, monkeypatch):
    with monkeypatch.context() as capturing:
        capturing.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        assert tune(problem_of()) == (fixed_config("mm", problem_of(), "tma", HOPPER), [])
    assert tune(problem_of())[1]


def test_the_interpreter_reaches_every_config_without_trials_or_files(tune, cache):
    results = [tune(problem_of(2**i, 2**j), INTERPRETER) for i in range(5, 11) for j in range(6, 11)]
    assert {winner for winner, _ in results} == set(candidates(problem_of(), "tma", INTERPRETER))
    assert not any(trials for _, trials in results)
    assert not cache.exists()


def test_an_entry_of_format_1_is_still_read(cache):
    shutil.copytree(Path(__file__).parent / "tuning_format_1", cache)
    assert tuning_cache.load(KEY, CONFIGS) == LARGE


def test_a_stored_config_that_is_no_candidate_is_a_miss():
    tuning_cache.store(KEY, LARGE)
    assert tuning_cache.load(KEY, [SMALL]) is None


@pytest.mark.parametrize("damage", [b"", b'{"version": 1, "ke', b"\xff\x00", b"[]", b'{"version": "1"}'])
def test_a_damaged_entry_is_a_miss_and_is_replaced(damage):
    tuning_cache.store(KEY, SMALL)
    tuning_cache.location(KEY).write_bytes(damage)
    assert tuning_cache.load(KEY, CONFIGS) is None
    tuning_cache.store(KEY, LARGE)
    assert tuning_cache.load(KEY, CONFIGS) == LARGE


def test_a_newer_entry_is_neither_used_nor_replaced():
    tuning_cache.store(KEY, SMALL)
    file = tuning_cache.location(KEY)
    newer = json.dumps(json.loads(file.read_text()) | {"version": 2})
    file.write_text(newer)
    tuning_cache.store(KEY, LARGE)
    assert tuning_cache.load(KEY, CONFIGS) is None
    assert file.read_text() == newer


def test_a_writer_that_dies_half_way_leaves_the_old_entry(monkeypatch):
    def die(file, text):
        file.write_bytes(text[:20].encode())
        raise SystemExit

    tuning_cache.store(KEY, SMALL)
    monkeypatch.setattr(Path, "write_text", die)
    with pytest.raises(SystemExit):
        tuning_cache.store(KEY, LARGE)
    assert tuning_cache.load(KEY, CONFIGS) == SMALL


def test_tuning_is_done_once_when_the_cache_cannot_be_written(tune, cache):
    cache.write_text("a file where the folder should be, which stops root too")
    winner, _ = tune(problem_of())
    assert tune(problem_of()) == (winner, [])


def test_concurrent_writers_never_show_half_an_entry(cache):
    def write_then_read(index):
        tuning_cache.store(KEY, CONFIGS[index % 2])
        return tuning_cache.load(KEY, CONFIGS)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_then_read, range(400))) <= set(CONFIGS)
    assert list(cache.iterdir()) == [tuning_cache.location(KEY)]


def test_a_trial_goes_through_copies_of_the_weights_and_a_near_tie_keeps_the_fixed_config(monkeypatch):
    problem, scratch, seen = problem_of(count=1), torch.empty(1), []
    prepared = SimpleNamespace(enqueue=lambda *addresses: seen.append(addresses))
    monkeypatch.setattr(tuning, "evictor", lambda device: lambda: None)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: None)
    for own, other, winner in [(100, 97, SMALL), (100, 95, LARGE), (0.04, 0.033, SMALL), (0.04, 0.031, LARGE)]:
        times = itertools.cycle([own, other])
        event = SimpleNamespace(
            record=lambda: None, synchronize=lambda: None, elapsed_time=lambda end, times=times: next(times)
        )
        monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing, event=event: event)
        assert tuning.fastest_in_a_model(CONFIGS, problem, scratch, lambda config, to: prepared) == winner
    outs, lefts, rights = zip(*seen[: tuning._MOST_CALLS], strict=True)
    assert [len(set(x)) for x in (outs, lefts, rights)] == [1, 1, tuning._MOST_CALLS]


@pytest.mark.parametrize(("k", "is_timed"), [(64, False), (2048, True)])
def test_a_call_too_short_for_any_config_to_gain_is_not_timed(monkeypatch, k, is_timed):
    problem, timed = problem_of(k=k, count=60), []
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(tuning, "fastest_in_a_model", lambda configs, *_: timed.append(configs) or configs[1])
    config = tuning.tuned_config("mm", problem, "wgmma", HOPPER, torch.empty(1), None)
    assert (bool(timed), config != fixed_config("mm", problem, "wgmma", HOPPER)) == (is_timed, is_timed)
