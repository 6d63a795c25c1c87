"""What the oracle says of one output."""

from dataclasses import dataclass, replace
from operator import add


@dataclass(frozen=True)
class Element:
    """One wrong element. A right value lies in `[low, high]`; NaN bounds ask for NaN."""

    index: tuple[int, ...]
    check: str  # "exact", "bounded" or "non-finite"
    got: float
    reference: float
    low: float
    high: float

    def __str__(self) -> str:
        return self.within("out")

    def within(self, name: str) -> str:
        # Either zero is right, so none is asked for with a sign. An int32 may have ten digits.
        numbers = self.got, self.low + 0.0, self.high + 0.0
        got, low, high = (f"{x:.{10 if 1e9 <= abs(x) <= 2**31 else 9}g}" for x in numbers)
        wanted = f"in [{low}, {high}]" if self.low < self.high else low
        return f"{name}{list(self.index)} is {got}, but should be {wanted}"


@dataclass(frozen=True)
class Picture:
    """Of an output as one matrix: "#" where all of a cell is wrong, "+" some, "." none, and " " if none is judged."""

    origin: tuple[int, int]
    shape: tuple[int, int]
    cell: tuple[int, int]
    grid: tuple[str, ...]


@dataclass(frozen=True)
class Measured:
    """The accuracy of one result. `Errors` in the results format describes the fields."""

    elements: int
    rms: float
    bias: float
    bound_used: float
    error: float
    bound: float
    most_ulps: float
    ulps: list[int]


@dataclass(frozen=True)
class Mismatch:
    count: int
    box: tuple[tuple[int, int], ...]  # the first and last wrong index along each axis
    first: tuple[Element, ...]
    sample: tuple[tuple[int, ...], ...] = ()  # wrong elements, evenly spread among them all
    picture: Picture | None = None
    name: str = "out"  # of the result

    def moved(self, by: tuple[int, ...], name: str = "out") -> "Mismatch":
        """In the indices of a larger output, in which the judged part starts at `by`."""
        return Mismatch(
            self.count,
            tuple((low + start, high + start) for (low, high), start in zip(self.box, by, strict=True)),
            tuple(replace(element, index=tuple(map(add, element.index, by))) for element in self.first),
            tuple(tuple(map(add, index, by)) for index in self.sample),
            self.picture and replace(self.picture, origin=((0, *by)[-2], by[-1])),
            name,
        )


@dataclass(frozen=True)
class Verdict:
    """How each specified element was judged. The five counts do not overlap."""

    exact: int = 0
    bounded: int = 0
    non_finite: int = 0
    weak: int = 0  # judged, but by an interval that holds zero or twice the true value
    unjudged: int = 0
    exact_nonzero: int = 0  # those exact elements that neither zeros nor an overflow would satisfy
    bound_used: float = 0.0
    mismatch: Mismatch | None = None

    @property
    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("exact", "bounded", "non_finite", "weak", "unjudged")}

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def __add__(self, other: "Verdict") -> "Verdict":
        """The verdict on two outputs together."""
        counts = {name: count + other.counts[name] for name, count in self.counts.items()}
        return Verdict(
            **counts,
            exact_nonzero=self.exact_nonzero + other.exact_nonzero,
            bound_used=max(self.bound_used, other.bound_used),
            mismatch=self.mismatch or other.mismatch,
        )

    def explain(self) -> str:
        if self.mismatch is None:
            return "no element is wrong"
        wrong = self.mismatch
        checks = " and ".join(dict.fromkeys(element.check for element in wrong.first))
        box = ", ".join(str(lo) if lo == hi else f"{lo}:{hi + 1}" for lo, hi in wrong.box)
        lines = [f"the {checks} check fails: {wrong.count} of {self.total} elements wrong, within {wrong.name}[{box}]"]
        lines += [f"  {element.within(wrong.name)}" for element in wrong.first]
        if wrong.count > len(wrong.first):
            lines.append(f"  and {wrong.count - len(wrong.first)} more")
        return "\n".join(lines)
