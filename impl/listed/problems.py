"""The problems of one launch of `grouped_gemm`, in the form that dispatch and config choice take."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from ..frame.problem import Operand, Problem, ceil_div


@dataclass(frozen=True, kw_only=True)
class Member(Problem):
    """A problem that has an output, though its K may be 0."""

    index: int  # in the caller's lists

    @property
    def c(self) -> torch.Tensor | None:
        """None if it is not to be read."""
        return self.extras[0] if self.extras else None


@dataclass(frozen=True, kw_only=True)
class ProblemList(Problem):
    """Has the sizes of its largest member, and as `count`, how many of those would cover all the outputs."""

    members: Sequence[Member]
    length: int  # of the caller's lists
    scalars: int  # alpha and beta, as one word
    listed: bool = True

    @staticmethod
    def of(members: Sequence[Member], length: int, scalars: int) -> "ProblemList":
        largest = max(members, key=lambda member: member.m * member.n * member.k)
        count = ceil_div(sum(member.m * member.n for member in members), largest.m * largest.n)
        return ProblemList(
            a=largest.a,
            b=largest.b,
            count=count,
            m=largest.m,
            n=largest.n,
            k=largest.k,
            members=members,
            length=length,
            scalars=scalars,
        )

    @property
    def products(self) -> Sequence[Problem]:
        return self.members

    def slots_of(self, member: Member) -> range:
        """A call's addresses are those of every output, then of every `a`, `b` and addend."""
        return range(member.index, (3 + len(member.extras)) * self.length, self.length)

    @property
    def weights(self) -> dict[int, torch.Tensor]:
        return {self.slots_of(member)[2]: member.b.tensor for member in self.members if member.k}

    def addresses(self, out: list[torch.Tensor]) -> list[int]:
        found = [0] * (4 * self.length)
        for member, own in zip(self.members, out, strict=True):
            for slot, address in zip(self.slots_of(member), member.addresses(own), strict=True):
                found[slot] = address
        return [*found, self.scalars]

    @functools.cached_property
    def operands(self) -> dict[str, Operand]:
        read = (member for member in self.members if member.k)
        return {f"{name}[{member.index}]": x for member in read for name, x in member.operands.items()}

    @property
    def stepped(self) -> bool:
        """Also true of a mixture of row- and column-major matrices, which one kernel can only read as stepped."""
        return super().stepped or len({layout_of(member) for member in self.members if member.k}) > 1

    def vector(self, path: str) -> int:
        return 1 if self.stepped else super().vector(path)

    def by_layout(self, layout: Callable[[Problem], tuple[bool, bool]]) -> list["ProblemList"]:
        """The members in as few lists as have one layout each. Those that read nothing go with the largest."""
        lists: dict[tuple[bool, bool], list[Member]] = {}
        for member in self.members:
            lists.setdefault(layout(member if member.k else self), []).append(member)
        return (
            [self]
            if len(lists) == 1
            else [ProblemList.of(members, self.length, self.scalars) for members in lists.values()]
        )


def layout_of(problem: Problem) -> tuple[bool, bool]:
    return problem.a.transposed, problem.b.transposed
