"""What is timed. Outputs are bf16, and FP8 is e4m3 in blocks of 128×128 with a column-major `a_scale`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random

from gemmcheck.properties.case import Case
from gemmcheck.properties.groupings.row_indices import BLOCK_ROWS
from gemmcheck.properties.layout import Layout, round_up

_TURNED = Layout(transposed=True)
_REHEARSED = 32  # the most of M and N, and an eighth of the most of K


@dataclass(frozen=True)
class Shape:
    op: str
    m: int  # of one matrix, or the mean of a group
    n: int
    k: int
    count: int = 1  # of matrices or groups

    def __str__(self) -> str:
        return f"{self.op} {f'{self.count}×' * (self.count > 1)}({self.m}, {self.n}, {self.k})"

    def small(self) -> "Shape":
        """Within the interpreter's reach."""
        m = BLOCK_ROWS if self.op == "m_grouped_mm" else min(self.m, _REHEARSED)
        return Shape(self.op, m, min(self.n, _REHEARSED), min(self.k, 8 * _REHEARSED), min(self.count, 2))

    def case(self) -> Case:
        """Its values are left to the timing, and only parts of a large output are judged."""
        op, m, n, k = self.op, self.m, self.n, self.k
        plain = Case(op=op, dtype="e4m3" if "fp8" in op else "bf16", sampled=True, m=int(op == "skinny_mm"))
        match op:
            case "bmm":
                return replace(plain, batch=self.count, m=m, n=n, k=k)
            case "grouped_mm":
                return replace(plain, groups=self._groups(1), m=self.count * m, n=n, k=k)
            case "m_grouped_mm":
                owners = (
                    group for group, rows in enumerate(self._groups(BLOCK_ROWS)) for _ in range(rows // BLOCK_ROWS)
                )
                return replace(plain, g=self.count, blocks=tuple((group, BLOCK_ROWS) for group in owners), n=n, k=k)
            case "grouped_gemm":
                weights = tuple((f"b{i}", _TURNED) for i in range(self.count))
                return replace(plain, problems=tuple((rows, n, k) for rows in self._groups(1)), layouts=weights)
        return replace(plain, m=m, n=n, k=k, layouts=(("a_scale" if "fp8" in op else "b", _TURNED),))

    def _groups(self, unit: int) -> tuple[int, ...]:
        """They vary by up to half of the mean, and keep it."""
        random = Random(0)
        excess = [unit * random.randint(0, self.m // 2 // unit) for _ in range(self.count // 2)]
        sizes = [self.m + x for x in (*excess, *(-x for x in excess), *[0] * (self.count % 2))]
        return tuple(random.sample(sizes, len(sizes)))


@dataclass(frozen=True)
class Row:
    """Its figures are geometric means over its shapes."""

    shapes: tuple[Shape, ...]
    to_beat: float = 1.0  # the speed-up over torch of the best public kernel, on an H100
    holder: str = "torch"
    pdl: bool = False

    def __str__(self) -> str:
        first, count = self.shapes[0], len(self.shapes)
        return (f"{first.op}, {count} shapes" if count > 1 else str(first)) + ", PDL" * self.pdl


def _row(op: str, m: int, n: int, k: int, count: int = 1, *, by: str = "torch", at: float = 1.0) -> Row:
    return Row((Shape(op, m, n, k, count),), at, by)


_DECODING = tuple(
    Shape("skinny_mm", m, n, k)
    for k, n in ((7168, 2112), (7168, 1536), (7168, 4224), (6144, 2624), (1536, 4608), (384, 7168), (128, 1536))
    for m in (1, 16)
)
_FP8 = "block_fp8_matmul"

CONTESTED = (
    Row(_DECODING, 1.09, "vLLM"),
    Row(_DECODING, 1.37, "vLLM", pdl=True),
    _row(_FP8, 16, 256, 7168, by="FlagGems", at=3.02),
    _row(_FP8, 16, 7168, 2048, by="DeepGEMM", at=1.16),
    _row(_FP8, 128, 2112, 7168, by="DeepGEMM", at=2.07),
    _row(_FP8, 4096, 7168, 2048, by="DeepGEMM", at=1.16),
    _row(_FP8, 4096, 4096, 7168, by="DeepGEMM", at=1.05),
    _row("grouped_mm", 2048, 4096, 7168, 8),
    _row("grouped_mm", 32, 2048, 2048, 64, by="FlagGems", at=1.08),
    _row("m_grouped_mm", 2048, 4096, 7168, 8),
    _row("bmm", 1024, 1024, 1024, 32),
    _row("bmm", 128, 128, 64, 512, by="FlagGems", at=1.11),
)

# None has an entry in the fixed table. torch's FP8 kernel needs K in multiples of 512.
MODELS = (
    _row("mm", 4096, 28672, 4096),  # Llama 3 8B: gate and up
    _row("mm", 512, 4096, 14336),  # and down
    _row("mm", 64, 10240, 8192),  # Llama 3 70B: QKV
    _row("mm", 8192, 2304, 768),  # GPT-2: QKV
    _row("bmm", 2048, 2048, 128, 32),  # Llama 3 8B: attention scores
    _row("bmm", 2048, 128, 2048, 32),  # and their product with the values
    _row("bmm", 512, 512, 64, 96),  # BERT base, eight sequences
    _row("grouped_mm", 512, 14336, 4096, 8),  # Mixtral 8×7B: up
    _row("grouped_mm", 128, 5760, 2880, 32),  # gpt-oss 20B: gate and up
    _row("grouped_mm", 16, 2048, 1408, 64),  # DeepSeek-V2 Lite: down
    _row("grouped_gemm", 512, 4096, 14336, 8),  # Mixtral 8×7B: down
    _row("grouped_gemm", 64, 2816, 2048, 16),  # DeepSeek-V2 Lite on four cards: gate and up
    _row("m_grouped_mm", 1024, 2880, 2880, 32),  # gpt-oss 20B: down
    _row("m_grouped_mm", 256, 2048, 1024, 64),  # OLMoE: down
    _row(_FP8, 4096, 24576, 1536),  # DeepSeek-V3: the queries' second projection
    _row(_FP8, 64, 7168, 16384),  # attention's output
    _row(_FP8, 1024, 7168, 18432),  # a dense layer's down
    _row(_FP8, 32, 5120, 8192),  # Qwen3 32B: attention's output
    _row("skinny_mm", 4, 4096, 4096),  # Llama 3 8B: attention's output
    _row("skinny_mm", 8, 3584, 18944),  # Qwen2.5 7B: down
)


def _beside(rows: tuple[Row, ...]) -> Iterator[Row]:
    """Of the same kinds, but with other sizes, so that tuning for the contested rows alone would show."""

    def moved(shape: Shape) -> Shape:
        m = round_up(shape.m * 3 // 4, {"m_grouped_mm": BLOCK_ROWS, _FP8: 4}.get(shape.op, 1))
        return replace(shape, m=max(m, 1), n=round_up(shape.n * 9 // 8, 64), k=shape.k + 512 * (shape.k > 1024))

    return (Row(tuple(map(moved, row.shapes)), pdl=row.pdl) for row in rows)


SETS = {"contested": CONTESTED, "models": MODELS, "beside": tuple(_beside(CONTESTED))}
