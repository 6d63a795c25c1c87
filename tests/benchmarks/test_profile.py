"""The profiler's log becomes a line for each launch."""

from benchmarks.profile import _METRICS, launches
from benchmarks.speed.kinds import draw_rows


def test_each_launch_is_put_down_to_the_contestant_whose_mark_came_last():
    def record(kernel, figure="2,000,000"):
        return ",".join(f'"{x}"' for x in (kernel, *[figure] * len(_METRICS)))

    mark, rows = record("at::cuda::spin_kernel(long)"), draw_rows(2, 2)
    heading = ",".join(f'"{x}"' for x in ("Kernel Name", *(metric for metric, _ in _METRICS.values())))
    log = ["==PROF== Connected", heading, record("", "unit"), mark, record("ours"), record("adding"), mark]
    log += [record("void theirs"), mark, mark, record("next")]
    lines = list(launches(rows, log))
    assert [(line[0][0], *line[1:3]) for line in lines] == [
        ("0", "fixed", "ours"),
        ("0", "fixed", "adding"),
        ("0", "torch", "theirs"),
        ("1", "fixed", "next"),
    ]
    assert dict(zip(_METRICS, lines[0][3:], strict=True))["µs"] == 2000
