"""A short cut for a call like an earlier one: its checks, its path and its config would all come out the same.

Only launches of CUDA C++ are kept. Triton's take the host longer than the steps that this saves.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch
from torch._C._dynamo.guards import TensorGuards

from ..cuda.prepared import Prepared, allocate
from .config import Config
from .overlap import span_of
from .problem import VECTOR_BYTES

_MOST_KINDS = 4096
_MOST_OF_A_KIND = 8
_address = torch.Tensor.data_ptr


@dataclass(frozen=True, slots=True)
class Repeat:
    matches: Callable[..., bool]  # compares each tensor's type, dtype, device, sizes, strides and sign
    residues: list[int]  # of the addresses
    spans: list[int]  # of the tensors, if the first is written
    distances: list[int | None]  # from that one
    device: torch.device
    outputs: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype, torch.device]]
    launches: Sequence[Prepared]

    def __call__(self, tensors: Sequence[torch.Tensor], *words: int) -> list[torch.Tensor]:
        """Gives the outputs that it has made. The launches get their addresses, the tensors', and then the words."""
        made = [allocate(*output) for output in self.outputs]
        addresses = *map(_address, made), *map(_address, tensors), *words
        for prepared in self.launches:
            prepared.enqueue(*addresses)
        return made


_known: dict[Hashable, list[Repeat]] = {}


def forget() -> None:
    _known.clear()


class Call:
    """A call whose arguments are not yet checked. `others` are all else that its launches depend on."""

    __slots__ = ("kind", "tensors")

    def __init__(
        self,
        others: Hashable,
        tensors: Sequence[torch.Tensor],
        path: object,
        tuned: object,
        config: object,
        pdl: object,
    ) -> None:
        self.tensors = tensors
        self.kind: Hashable | None = None
        if config is not None:  # 64.0 equals 64, but is not valid
            others = (
                (others, config) if type(config) is Config and set(map(type, vars(config).values())) == {int} else None
            )
        if others and type(tuned) is type(pdl) is bool and (path is None or type(path) is str):
            try:  # noqa: SIM105 (contextlib's takes a microsecond)
                self.kind = others, path, tuned, pdl, tensors[0].shape, tensors[1].shape
            except RuntimeError:  # a nested tensor has no shape
                pass

    def recall(self) -> Repeat | None:
        tensors = self.tensors
        for known in _known.get(self.kind, ()):
            if (
                known.matches(*tensors)
                and known.residues == [_address(x) % VECTOR_BYTES for x in tensors]
                and (not known.spans or known.distances == _distances(tensors, known.spans))
                and _is_current(known.device)
            ):
                return known
        return None

    def remember(self, made: Sequence[torch.Tensor], launches: Sequence[Prepared], tuned: bool) -> None:
        """The launches must have read the tensors themselves, which they do not if one is lazily negated.

        During a capture, a tuned call may have had the fixed config.
        """
        tensors, device = self.tensors, self.tensors[0].device
        if self.kind is None or any(x.is_neg() for x in tensors) or not _is_current(device):
            return
        if tuned and torch.cuda.is_current_stream_capturing():
            return
        if len(_known) >= _MOST_KINDS:
            forget()
        residues = [_address(x) % VECTOR_BYTES for x in tensors]
        outputs = [(tuple(x.shape), x.stride(), x.dtype, device) for x in made]
        spans = [] if made else list(map(span_of, tensors))
        repeat = Repeat(_matcher(tensors), residues, spans, _distances(tensors, spans), device, outputs, launches)
        _known[self.kind] = [repeat, *_known.get(self.kind, ())][:_MOST_OF_A_KIND]


def _distances(tensors: Sequence[torch.Tensor], spans: list[int]) -> list[int | None]:
    """None for each that is too far from the first to share any memory with it."""
    first = _address(tensors[0])
    return [gap if -span < (gap := _address(x) - first) < spans[0] else None for x, span in zip(tensors, spans)]  # noqa: B905


def _is_current(device: torch.device) -> bool:
    return device.index == torch._C._cuda_getDevice()


def _matcher(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Dynamo's guards do it in C++. They fail if one tensor comes twice, so then each has its own."""
    if len(set(map(id, tensors))) == len(tensors):
        return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    each = [_matcher([x]) for x in tensors]
    return lambda *others: all(matches(x) for matches, x in zip(each, others, strict=True))
