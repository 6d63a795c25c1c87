"""The timings that the estimate is fitted to: a line of JSON for each shape."""

import math
from pathlib import Path

import msgspec
import torch

from gemmcheck.impl.frame.card import Card
from gemmcheck.impl.frame.config import Config
from gemmcheck.impl.frame.problem import Operand, Problem
from gemmcheck.impl.listed.problems import Member, ProblemList
from gemmcheck.impl.simt.path import is_small
from gemmcheck.impl.wgmma.configs import config_of
from gemmcheck.impl.wgmma.estimate import Costs, by_promise
from gemmcheck.impl.wgmma.staging import staged_bytes
from gemmcheck.oracles.formats import FORMATS

from ..speed.rows import Row

STORED = Path(__file__).with_name("h200.jsonl")
HOPPER = Card(name="Hopper", capability=(9, 0), processors=132, shared_bytes=227 * 1024)


class Shape(msgspec.Struct):
    op: str
    dtype: str
    count: int
    products: list[tuple[int, int, int]]  # M, N and K. Only a list has several, and groups share out M.
    layouts: list[tuple[int, int, int]]  # of the first `a [M,K]` and `b [K,N]`: the two strides, and the offset
    us: list[tuple[int, int, int, int, float]] = []  # block_m, block_n, stages, slices, and microseconds

    @staticmethod
    def of(row: Row) -> "Shape":
        case = row.case
        m = sum(case.groups) if row.op == "grouped_mm" else 128 * len(case.blocks) or row.m
        products = [x for x in case.problems if x[0]] or [(m, row.n, row.k)]
        layouts = []
        for operand in (next(x for x in case.operands if x.argument == name) for name in "ab"):
            place, order = case.placement(operand), -1 if operand.dims[-2:] == ("n", "k") else 1
            down, right = place.stride[-2:][::order]
            layouts.append((down, right, place.offset))
        return Shape(row.op, row.dtype, row.count, products, layouts)

    def problem(self) -> Problem:
        """With stand-ins for the tensors, of which the estimate reads only the dtype and the layout."""
        flat = torch.empty(2**40, dtype=getattr(torch, FORMATS[self.dtype].torch_name), device="meta")
        a, b = (Operand.of(flat.as_strided((8, 8), strides, offset)) for *strides, offset in self.layouts)
        if self.op == "grouped_gemm":
            return ProblemList.of(
                [Member(a=a, b=b, count=1, m=m, n=n, k=k, index=0) for m, n, k in self.products], 1, 0
            )
        ((m, n, k),), indexed = self.products, self.op == "m_grouped_mm"
        return Problem(a=a, b=b, count=self.count, m=m, n=n, k=k, ragged="grouped" in self.op, indexed=indexed)

    @property
    def goes_to_simt(self) -> bool:
        problem = self.problem()
        return self.op in ("mm", "bmm") and is_small(problem, HOPPER) and staged_bytes(problem) > 0

    def times(self) -> dict[Config, float]:
        return {config_of(*row[:4], FORMATS[self.dtype].itemsize): row[4] for row in self.us}

    def losses(self, costs: Costs) -> list[float]:
        """Each config's time over the least, in the estimate's order. One that had no chance was not timed."""
        times = self.times()
        return [times.get(x, math.inf) / min(times.values()) for x in by_promise(self.problem(), HOPPER, costs)]


def read(file: Path = STORED) -> list[Shape]:
    return msgspec.json.Decoder(Shape).decode_lines(file.read_bytes())
