"""One row of the benchmark: a call's op, dtype, sizes and layouts."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random

from gemmcheck.properties.case import Case
from gemmcheck.properties.groupings.row_indices import BLOCK_ROWS
from gemmcheck.properties.layout import PLAIN, Layout, round_up

TURNED = Layout(transposed=True)


@dataclass(frozen=True)
class Row:
    """FP8 has blocks of 128×128, a column-major `a_scale` and a bf16 output, as serving engines call it."""

    op: str
    dtype: str
    m: int  # of one matrix, or the mean of a group
    n: int
    k: int
    count: int = 1  # of matrices or groups
    a: Layout = PLAIN
    b: Layout = PLAIN
    mixed: bool = False  # each problem of a list has its own N and K, from half of these up
    pdl: bool = False
    kind: str = ""
    number: int = 0

    def __str__(self) -> str:
        sizes = f"{f'{self.count}×' * (self.count > 1)}({self.m},{self.n},{self.k})"
        layouts = (f"{name}{_departures(x)}" for name, x in (("a", self.a), ("b", self.b)) if x != PLAIN)
        return " ".join([self.op, self.dtype, sizes, *layouts, *["mixed"] * self.mixed, *["pdl"] * self.pdl])

    def small(self) -> "Row":
        """Within the interpreter's reach, and as aligned as it was."""
        m, n, k = (size if size <= 32 else 16 + size % 16 for size in (self.m, self.n, self.k))
        return replace(self, m=m, n=n, k=k, count=min(self.count, 2))

    @cached_property
    def case(self) -> Case:
        """Its values are left to `Inputs`, and only parts of a large output are judged."""
        m, n, k, random = self.m, self.n, self.k, Random(str(self))
        plain = Case(op=self.op, dtype=self.dtype, sampled=True, m=int(self.op == "skinny_mm"))
        layouts: tuple[tuple[str, Layout], ...] = (("a", self.a), ("b", self.b))
        match self.op:
            case "bmm":
                return replace(plain, batch=self.count, m=m, n=n, k=k, layouts=layouts)
            case "grouped_mm":
                return replace(plain, groups=self._groups(random), m=self.count * m, n=n, k=k, layouts=layouts)
            case "m_grouped_mm":
                groups = enumerate(self._groups(random))
                blocks = tuple((i, min(left, BLOCK_ROWS)) for i, rows in groups for left in range(rows, 0, -BLOCK_ROWS))
                return replace(plain, g=self.count, blocks=blocks, n=n, k=k, layouts=layouts)
            case "grouped_gemm":
                problems = tuple((rows, self._own(n, random), self._own(k, random)) for rows in self._groups(random))
                each = tuple((f"{name}{i}", layout) for i in range(self.count) for name, layout in layouts)
                return replace(plain, problems=problems, layouts=each)
            case "block_fp8_matmul":
                layouts += (("a_scale", TURNED),)
        return replace(plain, m=m, n=n, k=k, layouts=layouts)

    def _groups(self, random: Random) -> tuple[int, ...]:
        """Rows are routed at random, to groups whose shares vary by half. So a small group may be empty."""
        shares = [random.uniform(0.5, 1.5) for _ in range(self.count)]
        routed = Counter(random.choices(range(self.count), shares, k=self.count * self.m))
        return tuple(routed[group] for group in range(self.count))

    def _own(self, size: int, random: Random) -> int:
        return round_up(random.randint(size // 2, size), 8) if self.mixed else size


def _departures(layout: Layout) -> str:
    """As in `a.T`, `a+pad8` or `b.T+offset1`."""
    return "".join(".T" if name == "transposed" else f"+{name}{by:d}" for name, by in layout.departures().items())
