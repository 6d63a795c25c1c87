"""What an expert does between its two products."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from ..specs.terms import Terms

if TYPE_CHECKING:
    from torch import Tensor

_SLOPE = 1.702  # of gpt-oss's sigmoid
# Beyond these, a sigmoid is 1 even in fp64, or too small for any product with it to reach fp32. So results are exact.
_ONE_FROM, _ZERO_FROM = 40, -128


@dataclass(frozen=True)
class Gating:
    activation: str = "silu"
    gate: str = "first"
    clamp: float | None = None
    clamp_after: float | None = None

    @classmethod
    def read(cls, terms: Terms) -> Self:
        activation = terms.choice("activation", ("silu", "gelu", "gelu_tanh", "relu2", "gpt_oss"))
        gate = terms.choice("gate", ("first", "last", "interleaved", "none"))
        if "clamp" in terms and "clamp_after" in terms:
            raise ValueError("the gate is capped before the activation or after it; keep clamp or clamp_after")
        return cls(activation, gate, terms.limit("clamp"), terms.limit("clamp_after"))

    @property
    def has_up(self) -> bool:
        return self.gate != "none"

    @property
    def limit(self) -> float | None:
        return self.clamp or self.clamp_after

    def __call__(self, hidden: Tensor) -> Tensor:
        halves = (hidden[:, ::2], hidden[:, 1::2]) if self.gate == "interleaved" else hidden.chunk(1 + self.has_up, 1)
        gate, *ups = halves[::-1] if self.gate == "last" else halves
        gate = self._activated(gate.clamp(max=self.clamp) if self.clamp else gate)
        gate = gate.clamp(max=self.clamp_after) if self.clamp_after else gate
        for up in ups:
            own = up.clamp(-self.limit, self.limit) if self.limit else up
            gate = gate * (own + 1 if self.activation == "gpt_oss" else own)
        return gate

    def _activated(self, x: Tensor) -> Tensor:
        from torch.nn.functional import gelu

        if self.activation.startswith("gelu"):
            return gelu(x, approximate="tanh" if self.activation == "gelu_tanh" else "none")
        if self.activation == "relu2":
            return x.relu().square()
        # Not torch's own silu, since a kernel may round the sigmoid too.
        inner = x * _SLOPE if self.activation == "gpt_oss" else x
        sigmoid = inner.sigmoid().masked_fill(inner == 0, 0.5)
        return x * sigmoid.masked_fill(inner >= _ONE_FROM, 1).masked_fill(inner <= _ZERO_FROM, 0)
