"""Send each step of a reference to its rule, or break it into steps that have one."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from . import arithmetic, choices, curves, epilogues, layers, moving, products, ranks, sums  # noqa: F401  (they fill the tables)
from .ends import Ends
from .errors import NoRuleError, RandomStepError, UndecidedError
from .rounding import STEP_ERROR, cast, constant, stored, widened
from .tensor import COMPOSITES, RULES, Interval, Step, Store, ends, interval, leaves, mapped, memory_of

_FILLED = {"full": 1, "full_like": 1, "new_full": 2, "scalar_tensor": 0}  # and which argument is the value
_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_WHOLE = {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "eye", "_efficientzerotensor"}
_FACTORIES = {*_FILLED, *_EMPTY, *_WHOLE, "arange", "linspace"}
_CHECKS = {"_assert_async", "_assert_tensor_metadata"}


def settled(x: Tensor, step: str) -> Tensor:
    """The plain tensor, for a step that leaves torch or sets a shape."""
    lo, hi, _ = ends(x).wide()
    if not bool((lo == hi).all()):
        raise UndecidedError(f"rounding may change what the reference's {step} gives")
    return lo.to(x.dtype)


class OnIntervals(TorchDispatchMode):
    def __init__(self, precision: tuple[str, ...], result: torch.dtype) -> None:
        super().__init__()
        self.precision, self.backward, self.result = precision, False, result
        self.has_wide_product = False  # whose bound may depend on `result`
        # Of buffers and constants, by their memory, which a write thus leaves as it was.
        self._stores: dict[tuple[int, torch.dtype], tuple[Tensor, Store]] = {}
        self._breaking_up: list[Any] = []

    def lifted(self, x: Tensor) -> Tensor:
        """Integers stay plain until something unsettled is written to them."""
        return self._stored(x) if not isinstance(x, Interval) and self._has_ends(x) else x

    def _has_ends(self, x: Tensor) -> bool:
        return isinstance(x, Interval) or x.is_floating_point() or _memory_key(x) in self._stores

    def _stored(self, x: Tensor) -> Interval:
        if (key := _memory_key(x)) not in self._stores:
            self._stores[key] = x, Store(Ends.point(memory_of(x)))
        return Interval(self._stores[key][1], x.dtype, x, int(x.storage_offset()))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        step, kwargs = Step(op, op.overloadpacket.__name__, self.precision, self.backward, self.result), kwargs or {}
        return (self._taken if products.IN_16_BITS.isdisjoint(self.precision) else self._followed)(step, args, kwargs)

    def _followed(self, step: Step, args: Any, kwargs: Any) -> Any:
        """Even settled integers get a store, if they are of a product."""
        lifted = mapped(Tensor, self.lifted, args)
        result = self._taken(step, epilogues.cast_early(step, lifted) or args, kwargs)
        args, kwargs = lifted, mapped(Tensor, self.lifted, kwargs)
        given = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
        is_view = isinstance(result, Interval) and result.store in (x.store for x in given if isinstance(x, Interval))
        if isinstance(result, Tensor) and not is_view and not step.op._schema.is_mutable:
            parts = epilogues.follow(step, result, args, kwargs)
            self.has_wide_product |= (bool(parts) or step.name in products.NAMES) and result.itemsize != 2
            if parts:
                result = epilogues.widened_by(parts, step, result)
                epilogues.keep(result if isinstance(result, Interval) else self._stored(result), parts)
        epilogues.trace(step, given, [self.lifted(x) for x in leaves(result) if isinstance(x, Tensor)])
        return result

    def _taken(self, step: Step, args: Any, kwargs: Any) -> Any:
        op, name = step.op, step.name
        if torch.Tag.nondeterministic_seeded in op.tags and not _is_composite(op):
            raise RandomStepError(name)
        tensors = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
        if name in _FACTORIES and "out" not in kwargs:
            return _made(step, args, kwargs)
        if any(x.is_complex() or x.layout != torch.strided for x in tensors):
            raise NoRuleError(f"{name}, on a complex or sparse tensor")
        if not any(map(self._has_ends, tensors)):
            result = op(*args, **kwargs)
            if not any(isinstance(x, Tensor) and x.is_floating_point() for x in leaves(result)):
                return result
        if name in _CHECKS:
            return None
        if torch.Tag.inplace_view in op.tags:
            return _restrided(step, args, kwargs)
        if op._schema.is_mutable and name not in COMPOSITES:
            return self._written(step, args, kwargs)
        if any(not isinstance(x, Interval) and self._has_ends(x) for x in tensors):
            args, kwargs = mapped(Tensor, self.lifted, (args, kwargs))
        if (op.is_view or name == "_unsafe_view") and not _is_composite(op):
            return _viewed(step, *args, **kwargs)
        if name == "_local_scalar_dense":
            return settled(args[0], "item() or condition").item()
        if any(not x.is_floating_point() and self._has_ends(x) for x in tensors):
            # A part of an unsettled tensor may be settled.
            args, kwargs = mapped(Interval, _plain_if_settled, (args, kwargs))
            if not any(isinstance(x, Interval) for x in leaves((args, kwargs))):
                return self._taken(step, args, kwargs)
        if op.namespace == "aten" or name == "convert_element_type":
            result = RULES[name](step, *args, **kwargs) if name in RULES else NotImplemented
            if result is not NotImplemented:
                self.has_wide_product |= name in products.NAMES and result.dtype not in products.SIXTEEN_BITS
                return _unshared(result, (args, kwargs))
        return self._broken_up(step, args, kwargs)

    def _broken_up(self, step: Step, args: Any, kwargs: Any) -> Any:
        op, result = step.op, NotImplemented
        if op not in self._breaking_up:  # some decompositions lead back to their own op
            self._breaking_up.append(op)
            try:
                with self:
                    if op.namespace == "aten" and step.name in COMPOSITES:
                        result = COMPOSITES[step.name](step, *args, **kwargs)
                    elif op.namespace == "prims" and hasattr(op, "impl_aten"):
                        result = op.impl_aten(*args, **kwargs)
                    elif _is_composite(op):
                        result = op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
                    elif op in decomposition_table:
                        result = decomposition_table[op](*args, **kwargs)
            except NoRuleError as error:
                raise type(error)(step.name) from error
            finally:
                self._breaking_up.pop()
        if result is not NotImplemented:
            return _unshared(result, (args, kwargs)) if not op.is_view and not _is_composite(op) else result
        if any(isinstance(x, Interval) and not x.is_floating_point() for x in leaves((args, kwargs))):
            raise UndecidedError(f"rounding may change the integers that the reference's {step.name} is given")
        raise NoRuleError(step.name if op.namespace in ("aten", "prims") else str(op))

    def _written(self, step: Step, args: Any, kwargs: Any) -> Any:
        """An op that works in place or has `out`, by way of the one that returns its result."""
        outs = [argument.name for argument in step.op._schema.arguments if argument.is_out]
        name = step.name if outs else step.name.removesuffix("_")
        if step.op.namespace != "aten" or (not outs and name == step.name) or not hasattr(torch.ops.aten, name):
            return self._broken_up(step, args, kwargs)
        targets = [kwargs[out] for out in outs] or [args[0]]
        with self:
            results = getattr(torch.ops.aten, name)(*args, **{k: v for k, v in kwargs.items() if k not in outs})
        for target, result in zip(leaves(targets), leaves(results), strict=True):
            if target.shape != result.shape and outs:
                raise NoRuleError(f"{name}, which resizes its `out`")
            if self._has_ends(target) or isinstance(result, Interval):
                stand_in = target if isinstance(target, Interval) else self._stored(target)
                stand_in.write(cast(ends(result), result.dtype, target.dtype))
                epilogues.keep(stand_in, epilogues.parts_of(self.lifted(result)))
            else:
                target.copy_(result)
        return (targets[0] if len(targets) == 1 else tuple(targets)) if step.op._schema.returns else None


def _memory_key(x: Tensor) -> tuple[int, torch.dtype]:
    return x.untyped_storage()._cdata, x.dtype


def _is_composite(op: Any) -> bool:
    return bool(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd))


def _plain_if_settled(x: Interval) -> Tensor:
    return x if x.is_floating_point() or isinstance(plain := interval(ends(x), x.dtype), Interval) else plain


def _unshared(result: Any, arguments: Any) -> Any:
    """A step may pass on its operand's ends, or the operand itself. A later write must reach only one of the two."""
    stores = [x.store for x in leaves(arguments) if isinstance(x, Interval)]
    changing = {part.untyped_storage()._cdata for s in stores if s.written for part in s.whole if part is not None}

    def own(x: Interval) -> Tensor:
        if any(part is not None and part.untyped_storage()._cdata in changing for part in x.store.whole):
            return interval(ends(x).map(Tensor.clone), x.dtype)
        return interval(ends(x), x.dtype) if x.store in stores else x

    return mapped(Interval, own, result)


def _made(step: Step, args: Any, kwargs: Any) -> Tensor:
    """A factory's tensor. One that it takes gives only a dtype, a shape and a device."""
    if args and isinstance(like := args[0], Interval):
        args = torch.empty((), dtype=like.dtype, device=like.device).expand(like.shape), *args[1:]
    made: Tensor = step.op(*args, **kwargs)
    if not made.is_floating_point():
        return made
    if step.name in _WHOLE:
        return interval(Ends.point(torch.zeros_like(made) if made._is_zerotensor() else made), made.dtype)
    if step.name in _EMPTY:
        return Interval(Store(Ends.point(memory_of(made).fill_(math.nan))), made.dtype, made, 0)
    if step.name in _FILLED:
        value = constant(args[_FILLED[step.name]], made.dtype, made.device)
        return interval(value.map(lambda end: end.expand(made.shape)), made.dtype)
    exact = Ends.point(step.op(*args, **{**kwargs, "dtype": torch.float64}))
    if made.numel() and not (step.name == "arange" and all(x * 1024 % 1 == 0 for x in args)):
        exact = widened(exact, max(STEP_ERROR, torch.finfo(made.dtype).eps) * exact.lo.abs().amax())
    return interval(stored(exact, made.dtype), made.dtype)


def _viewed(step: Step, x: Interval, *args: Any, **kwargs: Any) -> Any:
    if step.op._overloadname == "dtype" or "complex" in step.name:
        raise NoRuleError(f"{step.name}, as another dtype")
    lo = x.within(x.store.whole.lo)
    start = int(x.store.whole.lo.storage_offset())
    if step.name == "as_strided" and len(args) > 2 and args[2] is not None:
        args = *args[:2], args[2] + start
    try:
        views = step.op(lo, *args, **kwargs)
    except RuntimeError:
        if step.name not in ("view", "_unsafe_view"):
            raise
        # A step's result may have other strides here than torch would give it.
        return interval(ends(x).map(lambda part: part.reshape(*args)), x.dtype)
    return mapped(Tensor, lambda view: Interval(x.store, x.dtype, view, view.storage_offset() - start), views)


def _restrided(step: Step, args: Any, kwargs: Any) -> Tensor:
    if step.name not in ("squeeze_", "unsqueeze_", "t_", "transpose_", "detach_", "as_strided_"):
        raise NoRuleError(step.name)
    x: Tensor = args[0]
    with no_dispatch():
        step.op(*args, **kwargs)
    return x
