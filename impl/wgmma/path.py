"""What the `wgmma` path can serve, and how a problem becomes its launch."""

from dataclasses import asdict, dataclass

import torch

from ..cuda import driver, nvrtc
from ..frame import tma
from ..frame.card import Card
from ..frame.config import Config
from ..frame.problem import Operand, Problem
from . import configs, program
from .arguments import Form, Numbers, filled_in, tiling_of
from .layout import TRAY_ROWS, layout_of, may_pair

_CAPABILITY = (9, 0)  # later cards have other instructions
_LEAST_SCALE_BLOCK = (64, 128)
_TURNED_BOX = 64
_SMALLEST = configs.config_of(16, 64, 2, 1, 2)


@dataclass(frozen=True)
class Prepared:
    """A launch for any tensors that differ from the problem's only in their addresses, by multiples of 16."""

    launch: driver.Launch
    form: Form

    def __call__(self, *tensors: torch.Tensor) -> None:
        """They are the output, `a`, `b` and the problem's extras. Their device must be the current one."""
        driver.enqueue(self.launch, filled_in(self.form, *map(torch.Tensor.data_ptr, tensors)))


def why_cannot_run(card: Card) -> str | None:
    """Why this card, or this installation, cannot run the kernel, or None if it can."""
    if card.capability != _CAPABILITY:
        return "{} has compute capability {}.{}, and the wgmma path needs 9.0".format(card.name, *card.capability)
    return nvrtc.why_cannot_compile(90)


def why_cannot_serve(problem: Problem) -> str | None:
    """Why the kernel cannot compute a problem that is not empty, or None if it can."""
    if problem.itemsize > 2:
        return f"a is {problem.a.tensor.dtype}, but should be bf16 or fp16"
    for name, operand in zip("ab", _along_k(problem), strict=True):
        if reason := tma.why_unreadable(name, operand):
            return reason
        if problem.itemsize == 1 and operand.transposed:
            return f"{name} is FP8, and so should have a stride of 1 along K"
    block = problem.scale_block or _LEAST_SCALE_BLOCK
    if any(side < least for side, least in zip(block, _LEAST_SCALE_BLOCK, strict=True)):
        return f"block_size is {block}, but should be at least {_LEAST_SCALE_BLOCK}"
    if configs.most_tiles(_SMALLEST, problem) > configs.MOST_BLOCKS:
        return "the output should have fewer than 2**31 tiles of 16×64"
    return None


def prepare(problem: Problem, config: Config, card: Card, out: torch.Tensor) -> Prepared:
    """Compile and load what a problem that is not empty needs, with its device current."""
    config, (a, b), device = configs.fitted(config, problem), _along_k(problem), out.device.index
    grouping = "INDICES" if problem.indexed else "OFFSETS" if problem.ragged else "BATCH"
    variant = program.Variant(a.tensor.dtype, b.tensor.dtype, out.dtype, a.transposed, b.transposed, grouping)

    pair = configs.pair_for(config, problem)
    paired, blocks = max(pair), configs.most_tiles(config, problem) * config.slices
    if config.slices == 1:
        room = card.processors * layout_of(config, problem.itemsize, out.itemsize).resident
        blocks = min(blocks, room // paired * paired)
    fields = {"path": "wgmma", **asdict(config), "pair": "{}x{}".format(*pair), **variant._asdict()}
    label = " ".join(f"{name}={value!r}" for name, value in fields.items())
    launch = driver.Launch(program.load(variant, config, device), blocks, label, True, paired * config.slices)

    a_tiling, b_tiling = (
        tiling_of(x, _TURNED_BOX if x.transposed else side // (1 + may_pair(config)))
        for x, side in ((a, config.block_m), (b, config.block_n))
    )
    rows = Operand.of(out.view(problem.m, problem.n) if problem.scale_block else out)
    in_vectors = rows.whole_vectors and not (rows.transposed or tma.why_unreadable("out", rows))
    first, second, *_ = (*((*extra.stride(), 0)[:2] for extra in problem.extras), (0, 0), (0, 0))
    bn, bk = problem.scale_block or (1, config.block_k)
    numbers = Numbers(
        out_strides=rows.by_rows().strides,
        first_strides=first,
        second_strides=second,
        sizes=(b.shape[0], problem.m, problem.n, problem.k),
        last_matrices=(a_tiling.shape[2] - 1, b_tiling.shape[2] - 1),
        scale_logs=(bn.bit_length() - 1, (bk // config.block_k).bit_length() - 1),
        out_in_vectors=in_vectors,
        band=max(config.group_m // pair[0], 1),
        pair=pair,
        slices=config.slices,
    )
    out_tiling = tiling_of(rows, TRAY_ROWS) if in_vectors else None
    return Prepared(launch, Form(a_tiling, b_tiling, out_tiling, numbers.packed(), device))


def launch_wgmma(problem: Problem, path: str, config: Config, card: Card, out: torch.Tensor) -> Prepared:
    prepared = prepare(problem, config, card, out)
    prepared(out, problem.a.tensor, problem.b.tensor, *problem.extras)
    return prepared


def _along_k(problem: Problem) -> tuple[Operand, Operand]:
    """Both operands with K last, so that one is transposed only if it cannot be read along K."""
    return problem.a, Operand.of(problem.b.tensor.mT)
