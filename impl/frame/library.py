"""The ops as `torch.ops.gemmcheck.*`, and the test of whether a call may go round torch's dispatcher."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet, _dispatch_tls_local_include_set
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .arguments import check_dense
from .call import check_keywords
from .config import Config
from .dispatch import Op
from .gradients import Gradients, differentiate
from .schema_check import allow_fp8_in_schema_check

_KEYWORDS = "str? path=None, bool tuned=False, int[]? config=None, bool pdl={}"
_CONFIG_FIELDS = tuple(field.name for field in dataclasses.fields(Config))
_PLAIN = (torch.Tensor, torch.nn.Parameter)
# Dispatch modes, functorch's transforms and the JIT's tracer each switch on a key of their own for the thread.
_UNUSUAL_KEYS = ~(DispatchKeySet(DispatchKey.BackendSelect) | DispatchKeySet(DispatchKey.ADInplaceOrView)).raw_repr()
_library = torch.library.Library("gemmcheck", "FRAGMENT")

# Tells autograd that each of a sequence of tensors was written to.
mark_written = torch._C._increment_version


def is_plain(*tensors: Any) -> bool:
    """Whether the dispatcher would do nothing but call the kernel. The arguments are not yet checked.

    A torch function mode makes no difference: it sees the allocations of a plain call.
    """
    if is_dynamo_compiling() or _dispatch_tls_local_include_set().raw_repr() & _UNUSUAL_KEYS:
        return False
    for x in tensors:
        # Autograd may give a backward a tensor of zeros that has no memory.
        if type(x) not in _PLAIN or (x.requires_grad and torch.is_grad_enabled()) or x._is_zerotensor():
            return False
    return forward_ad._current_level < 0 and not tensors[0].is_meta


def schema_keywords(
    op: Op, path: str | None, tuned: bool, config: Config | None, pdl: bool, **tensors: object
) -> dict[str, Any]:
    """The keywords as the torch op takes them. Refuses what the dispatcher would convert, or refuse in its own way."""
    for name, tensor in tensors.items():
        check_dense(op.name, name, tensor)
    check_keywords(op, path, tuned, config, pdl)
    fields = None if config is None else [getattr(config, name) for name in _CONFIG_FIELDS]
    if fields and not all(type(value) is int for value in fields):
        raise ValueError(f"{op.name}: {config} is not valid: each field should be an int")
    return {"path": path, "tuned": tuned, "config": fields, "pdl": pdl}


def define(
    op: Op, schema: str, compute: Callable[..., Any], fake: Callable[..., Any], gradients: Gradients | None = None
) -> Callable[..., Any]:
    """Register an op, and return it. In `schema`, `{keywords}` stands for the four that all ops take.

    `compute` takes the positional arguments, then `path`, `tuned`, `config` and `pdl`. `fake` takes
    the positional arguments alone, checks them, and makes the result; their sizes may be symbols.
    """
    if hasattr(torch.ops.gemmcheck, op.name):  # the package has been imported under another name too
        return _overload(op)
    # Which paths can serve a call depends on its strides.
    tags = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
    _library.define(op.name + schema.format(keywords=_KEYWORDS.format(op.pdl)), tags=tags)
    overload = _overload(op)

    def on_data(*arguments: Any, path: Any = None, tuned: Any = False, config: Any = None, pdl: Any = op.pdl) -> Any:
        return compute(*arguments, path, tuned, _as_config(op, config), pdl)

    def on_sizes(*arguments: Any, path: Any = None, tuned: Any = False, config: Any = None, pdl: Any = op.pdl) -> Any:
        check_keywords(op, path, tuned, _as_config(op, config), pdl)
        return fake(*arguments)

    _register(op, "CompositeExplicitAutograd", on_data)
    torch.library.register_fake(overload, on_sizes, lib=_library)
    _register(op, "Autograd", functools.partial(differentiate, overload, gradients), with_keyset=True)
    for index, argument in enumerate(overload._schema.arguments):
        if argument.is_write:
            _register(op, "ADInplaceOrView", functools.partial(_write, overload, index), with_keyset=True)
    _library.impl(op.name, torch.library.fallthrough_kernel, "Negative")  # the ops see to lazily negated views
    allow_fp8_in_schema_check(overload, _library)
    return overload


def _overload(op: Op) -> "torch._ops.OpOverload[..., Any]":
    overload: torch._ops.OpOverload[..., Any] = getattr(torch.ops.gemmcheck, op.name).default
    return overload


def _register(op: Op, key: str, kernel: Callable[..., Any], *, with_keyset: bool = False) -> None:
    """After a graph break Dynamo compiles every Python frame that it meets, so it is kept out of these."""

    @_disable_dynamo
    def uncompiled(*arguments: Any, **keywords: Any) -> Any:
        return kernel(*arguments, **keywords)

    _library.impl(op.name, uncompiled, key, with_keyset=with_keyset)


def _write(overload: Any, index: int, keys: DispatchKeySet, *arguments: Any, **keywords: Any) -> None:
    with torch._C._AutoDispatchBelowADInplaceOrView():
        overload.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *arguments, **keywords)
    mark_written((arguments[index],))


def _as_config(op: Op, fields: list[int] | None) -> Config | None:
    if fields is None:
        return None
    if len(fields) != len(_CONFIG_FIELDS):
        raise ValueError(f"{op.name}: config is {fields}, but should be [{', '.join(_CONFIG_FIELDS)}]")
    return Config(**dict(zip(_CONFIG_FIELDS, fields, strict=True)))
