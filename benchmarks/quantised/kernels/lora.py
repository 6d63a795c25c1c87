from torch import Tensor

from .pieces import stage
from .sorting import grouped, of_busy, sort_slots


def lora(x: Tensor, a: Tensor, b: Tensor, out: Tensor, ids: Tensor, scaling: float) -> None:
    routing = sort_slots(ids)
    shrunk = stage("first", grouped(x[routing.slots], of_busy(a, routing), routing.counts), x.dtype)
    expanded = stage("second", grouped(shrunk, of_busy(b, routing), routing.counts), x.dtype)
    update = stage("scaling", expanded * scaling, x.dtype)
    out[routing.slots] = (out[routing.slots] + update).to(out.dtype)
