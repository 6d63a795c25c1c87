"""An adapter for the grouped MoE of transformers 5.17.0: `transformers-moe` in pyproject.toml.

It reads its weights and options from a module, so a namespace stands in for a model's experts.
`--backward` judges its gradients too.
"""

from types import SimpleNamespace

from torch import Tensor
from torch.nn.functional import silu
from transformers.integrations.moe import _default_apply_gate, grouped_mm_experts_forward

OPTIONS = {"act_fn": silu, "has_gate": True, "has_bias": False, "is_transposed": False}


def moe(x: Tensor, w1: Tensor, w2: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
    experts = SimpleNamespace(num_experts=len(w1), gate_up_proj=w1, down_proj=w2, **OPTIONS)
    experts._apply_gate = lambda gate_up: _default_apply_gate(experts, gate_up)
    return grouped_mm_experts_forward(experts, x, topk_ids, topk_weights)
