from ..memory.named import Named
from .base import Call, Outputs, Way


def producer(call: Call, mine: Named, other: Named) -> Outputs:
    """The kernel before lets a dependent launch start, and writes `a` only later.

    The other operands are ready, since kernels may fetch their weights before they wait.
    """
    from .streams import bytes_of, head_start, hold_back, late_copy, overwrite

    first = next(iter(mine)).rstrip("0123456789")  # `a`, or a function's first input
    name = max((name for name in mine if name.rstrip("0123456789") == first), key=lambda name: mine[name].numel())
    a = bytes_of(mine[name])
    real, seconds = a.clone(), head_start(call, mine)
    while True:
        overwrite({name: mine[name]}, other)
        hold_back(seconds)
        late_copy[(8,)](a, real, len(a))
        yield call(mine)


WAY = Way(
    "producer",
    "while the producer of a is still running",
    producer,
    repeats=3,
    capability=(9, 0),
    needs="a dependent launch needs compute capability 9.0",
    poisons_allocations=False,
)
