"""A Module as a function of its inputs and then its parameters, and a KernelBench problem as the source of both."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode

_SEED = 42  # KernelBench's
_LARGE = 2**20  # elements
_Place = tuple[Module, str]


def is_module(given: object) -> bool:
    """Or the class of one."""
    return isinstance(given, Module) or (inspect.isclass(given) and issubclass(given, Module))


def from_its_file(given: object, name: str) -> Callable[[], Any] | None:
    """A function such as `get_inputs`, from where a module's class is written."""
    kind: Any = given if inspect.isclass(given) else type(given)
    found = getattr(inspect.unwrap(kind.forward), "__globals__", {}).get(name) if is_module(given) else None
    return found if callable(found) else None


class _NoLargeTensors(TorchFunctionMode):
    """Parameters get other values for each case. To make gigabytes of them first, in each process, is only slow."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        if func in (torch.empty, torch.rand, torch.randn):
            shape = func(*args, **(kwargs or {}) | {"device": "meta"})
            if shape.numel() > _LARGE:
                return shape
        stays = getattr(func, "__name__", "") in ("cuda", "cpu") and args[0].is_meta
        return args[0] if stays else func(*args, **(kwargs or {}))


def _made(kind: Any, arguments: Callable[[], Any] | None, seed: int) -> tuple[Module, list[Tensor]]:
    """With its parameters, in the order that they were made."""
    if isinstance(kind, Module):
        return kind, list(kind.parameters())
    order: list[Tensor] = []
    hook = torch.nn.modules.module.register_module_parameter_registration_hook(lambda _, __, x: order.append(x))
    try:
        given = arguments() if arguments else ()
        with hook, torch.random.fork_rng(devices=[]), _NoLargeTensors():
            torch.manual_seed(seed)
            module: Module = kind(*given)
    except Exception as error:
        source = (
            "get_init_inputs() of the reference's file"
            if arguments
            else "no arguments, for want of a get_init_inputs()"
        )
        raise ValueError(f"{kind.__name__} could not be made from {source}: {type(error).__name__}: {error}") from error
    places = {id(x): at for at, x in enumerate(order)}
    return module, sorted(module.parameters(), key=lambda x: places.get(id(x), math.inf))


class AsFunction:
    """Each call finds the module as it was made, but for the parameters that it is given."""

    def __init__(self, module: Module, parameters: Sequence[Tensor]) -> None:
        self.module, self.parameters = module, list(parameters)
        held = [(x, name, each) for x in module.modules() for name, each in x._parameters.items()]
        self._places = [[(x, name) for x, name, each in held if each is own] for own in parameters]

    def __call__(self, *arguments: Tensor) -> Any:
        count = len(arguments) - len(self._places)
        with self._holding(
            arguments[count:], like=next((x for x in arguments[::-1] if x.is_floating_point()), arguments[0])
        ):
            return self.module(*arguments[:count])

    @contextmanager
    def _holding(self, parameters: Sequence[Tensor], like: Tensor) -> Iterator[None]:
        before = [(x, dict(vars(x)), dict(x._parameters), dict(x._buffers)) for x in self.module.modules()]
        try:
            for module, _, _, buffers in before:
                module._buffers.update({name: _moved(x, like) for name, x in buffers.items() if x is not None})
            for places, tensor in zip(self._places, parameters, strict=True):
                for module, name in places:
                    module._parameters[name] = tensor  # type: ignore[assignment]
            yield
        finally:
            for module, attributes, own, buffers in before:
                for now, was in ((vars(module), attributes), (module._parameters, own), (module._buffers, buffers)):
                    now.clear()
                    now.update(was)  # type: ignore[arg-type]

    @property
    def names(self) -> list[str]:
        """Of its parameters."""
        by_id = {id(x): name for name, x in self.module.named_parameters()}
        return [by_id[id(x)] for x in self.parameters]


def _moved(buffer: Tensor, like: Tensor) -> Tensor:
    """A copy, as `Module.to` would make it."""
    return buffer.to(like.device, like.dtype if buffer.is_floating_point() else buffer.dtype, copy=True)


def reference_function(reference: Any) -> Any:
    if not is_module(reference):
        return reference
    module, parameters = _made(reference, from_its_file(reference, "get_init_inputs"), _SEED)
    if state := next((name for name, x in _state(module).items() if x.is_meta), None):
        raise ValueError(f"the reference keeps a large random tensor, {state}, that is no parameter; make it one")
    return AsFunction(module, parameters)


def init_inputs_for(kernel: Any, reference: Any) -> Callable[[], Any] | None:
    return from_its_file(reference, "get_init_inputs") or from_its_file(kernel, "get_init_inputs")


def kernel_function(kernel: Any, reference: Any, as_function: Any) -> Any:
    """It takes the same arguments as the reference does as a function. Raises ValueError if it cannot."""
    theirs = as_function if isinstance(as_function, AsFunction) else None
    if not is_module(kernel):
        return kernel
    arguments = init_inputs_for(kernel, reference)
    module, own = _made(kernel, arguments, _SEED)
    matched = _matched(AsFunction(module, own), theirs) if theirs else []
    label = type(module).__name__
    if spare := [name for name, x in module.named_parameters() if all(x is not each for each in matched)]:
        raise ValueError(
            f"the parameter {spare[0]} of {label} is none of the reference's. Each case gives both the same "
            "parameters, so keep them as the reference does, and derive any others in forward"
        )
    other = _state(_made(kernel, arguments, _SEED + 1)[0])
    for name, tensor in _state(module).items():
        if tensor.is_meta or not torch.equal(tensor.nan_to_num(), other[name].nan_to_num()):
            raise ValueError(
                f"{label} works out {name} from its first parameters, or draws it. Each case gives it other "
                "parameters, so work that out in forward"
            )
    return AsFunction(module, matched)


def _matched(ours: AsFunction, theirs: AsFunction) -> list[Tensor]:
    """Ours, in their order: by name, or else the first that is left of that shape and with the same first values."""
    left = dict(zip(ours.names, ours.parameters, strict=True))
    named = {
        x: left.pop(x)
        for x, its in zip(theirs.names, theirs.parameters, strict=True)
        if x in left and left[x].shape == its.shape
    }
    for name, its in zip(theirs.names, theirs.parameters, strict=True):
        alike = (x for x, own in left.items() if own.shape == its.shape and _same_values(own, its))
        if name not in named and (found := next(alike, None)):
            named[name] = left.pop(found)
    # A parameter that the kernel lacks still gets values, which it then has to do without.
    return [named.get(name, torch.empty(0)) for name in theirs.names]


def _same_values(one: Tensor, other: Tensor) -> bool:
    return one.is_meta == other.is_meta and (one.is_meta or torch.equal(one.cpu(), other.cpu().to(one.dtype)))


def _state(module: Module) -> dict[str, Tensor]:
    """The tensors that it holds, other than parameters."""
    held = (
        (f"{prefix}.{name}".removeprefix("."), x)
        for prefix, each in module.named_modules()
        for name, x in (vars(each) | each._buffers).items()
    )
    return {name: x for name, x in held if isinstance(x, Tensor)}
