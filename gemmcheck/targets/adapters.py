"""Tell whether a kernel can be called as its op is, and if not, what adapter to write."""

import inspect
import re
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from ..properties.ops import Op
from .inspection import is_triton_kernel
from .parameters import GATHERING, is_a, is_surely, meanings, signature_of

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def check_call(kernel: Any, label: str, op: Op) -> None:
    """Raises ValueError, with the adapter's source if one would do."""
    if is_triton_kernel(kernel):
        raise ValueError(f"{label} is a Triton kernel; name the function {op.signature} that launches it")
    inner, fixed = (kernel.func, kernel.keywords) if isinstance(kernel, partial) else (kernel, {})
    if op.is_function:
        return _check_function(kernel, label, op)
    name = _name_in(label)
    if inspect.isclass(inner):
        kind = "an nn.Module class" if is_a(inner, "Module") else "a class"
        body = _using_a_class(inner, name, op, fixed)
        raise ValueError(f"{label} is {kind}, but {op.name} needs a function {op.signature}. {_offer(op, body)}")
    signature = signature_of(kernel)
    if signature is None or not (complaint := _complaint(signature, op)):
        return None
    call, unused = _call(signature, op, fixed)
    text = (
        f"{label} takes ({', '.join(signature.parameters)}), but {op.name} is called with {op.signature}: {complaint}"
    )
    if lacking := " or ".join(x for x in unused if x != "out"):  # an adapter that dropped them would be wrong
        raise ValueError(f"{text}. None of its parameters looks like {lacking}; choose another op, or wrap it")
    if extra := [x for x in ("bias", "out", "out_dtype", "c") if re.search(rf"\b{x}=\.\.\.", call)]:
        text += f". To have gemmcheck pass {' and '.join(extra)}, add {','.join(extra)} to the spec"
    raise ValueError(f"{text}. {_offer(op, _returning(f'{name}({call})', op, unused))}")


def _check_function(kernel: Any, label: str, op: Op) -> None:
    """A module is given the inputs. Any other kernel gets the reference's parameters after them, if it has any."""
    is_class = inspect.isclass(kernel)
    if is_class and not is_a(kernel, "Module"):
        raise ValueError(f"{label} is a class, but no nn.Module; name a function, such as {_name_in(label)}.apply")
    names = ["self"] * is_class + [*op.positional[: len(op.positional) - op.parameters * _is_a_module(kernel)]]
    if signature := signature_of(kernel.forward if is_class else kernel):
        try:
            signature.bind(*names)
        except TypeError:
            raise ValueError(
                f"{label} takes {signature}, but is called as its reference is, with ({', '.join(names)})"
            ) from None


def check_order(kernel: Any, label: str, reference: Any, op: Op) -> None:
    """Raises ValueError if its parameters have the names of the reference's, or of the inputs, in another order."""
    own, theirs = _positional_names(kernel), _positional_names(reference)
    # Where it agrees with the reference, what the inputs are called is no matter.
    agreed = {x.lower() for x, y in zip(own, theirs, strict=False) if x.lower() == y.lower()}
    for names in (theirs, op.positional):
        places = {x.lower(): y.lower() for x, y in zip(own, names, strict=False)}
        moved = {x: y for x, y in places.items() if x != y and x in places.values() and x not in agreed}
        if not moved or {*moved} != {*moved.values()}:
            continue
        given = dict(zip(places, op.positional, strict=False))
        source = {y: x for x, y in moved.items()}
        call = [given[source.get(x, x)] for x in places] + [*op.positional[len(places) :]]
        gets = ", and ".join(f"its {x} would get {y}" for x, y in moved.items())
        fix = _offer(op, [f"return {_name_in(label)}({', '.join(call)})"])
        raise ValueError(
            f"{label} takes ({', '.join(own)}), but is called as its reference is, with ({', '.join(names)}): "
            f"its arguments come in another order, so {gets}. "
            + ("Put those of its forward in that order" if _is_a_module(kernel) else fix)
        )


def _is_a_module(given: Any) -> bool:
    return is_a(given if inspect.isclass(given) else type(given), "Module")


def _positional_names(given: Any) -> list[str]:
    is_class = inspect.isclass(given) and _is_a_module(given)
    signature = signature_of(given.forward if is_class else given) or Signature()
    return [x.name for x in signature.parameters.values() if x.kind in _POSITIONAL][is_class:]


def _name_in(label: str) -> str:
    """As its own file would call it."""
    name = label.removeprefix("torch.compile(").partition("(")[0].rpartition(":")[2].rstrip(")")
    return name if all(map(str.isidentifier, name.split("."))) else "kernel"


def _offer(op: Op, body: list[str]) -> str:
    blanks = ", with each ... filled in" * any("..." in line for line in body)
    lines = [f"def adapter({', '.join(op.arguments)}):", *(f"    {line}" for line in body)]
    return "\n".join([f"Check this adapter instead{blanks}:", "", *(f"    {line}" for line in lines)])


def _returning(call: str, op: Op, unused: list[str]) -> list[str]:
    if "out" in unused:
        return [f"out.copy_({call})"]
    return [f"return {call}" + f"  # and {', '.join(unused)}?" * bool(unused)]


def _complaint(signature: Signature, op: Op) -> str:
    """Empty if the call would give each argument to its own parameter."""
    own = [x for x in signature.parameters.values() if x.kind not in GATHERING]
    meant = meanings([x.name for x in own], op)
    places = dict(zip((x.name for x in own if x.kind in _POSITIONAL), op.positional, strict=False))
    moved = {name: given for name, given in places.items() if meant.get(name, given) != given}
    # The op's own names in another order are a sure sign too.
    shuffled = {*moved} == {*moved.values()}
    found = [
        f"its {name} would get {given}"
        for name, given in moved.items()
        if shuffled or is_surely(name, meant[name]) or (name == meant[name] and is_surely(given, given))
    ]
    found = [f"its arguments come in another order, so {', and '.join(found)}"] * bool(found)
    renamed = [f"{x} {name}" for name, x in meant.items() if x in op.keywords and name != x and name not in places]
    found += [f"it calls {', and '.join(renamed)}"] * bool(renamed)
    try:
        signature.bind(*op.positional, **dict.fromkeys(op.keywords))
    except TypeError as error:
        found = found or [str(error)]
    return "; ".join(found)


def _call(signature: Signature, op: Op, fixed: dict[str, Any]) -> tuple[str, list[str]]:
    """Its arguments as source, and those of the op that find no place."""
    own = [x for x in signature.parameters.values() if x.kind not in GATHERING and x.name not in fixed]
    meant = meanings([x.name for x in own], op)
    # A name that says nothing takes the next argument that has no other place, if the counts agree.
    needy = [x.name for x in own if x.name not in meant and x.default is x.empty]
    spare = [x for x in op.arguments if x not in meant.values()]
    if len(needy) != len(spare):
        spare = [x for x in spare if x in ("a", "b")]
    meant |= zip(needy, spare, strict=False)
    words = [
        meant.get(x.name, "...") if x.kind is Parameter.POSITIONAL_ONLY else f"{x.name}={meant.get(x.name, '...')}"
        for x in own
        if x.name in meant or x.default is x.empty
    ]
    unused = [x for x in op.arguments if x not in meant.values()]
    kinds = {x.kind for x in signature.parameters.values()}
    if not own and Parameter.VAR_POSITIONAL in kinds:
        words, unused = [*op.positional], [*op.keywords]
    if Parameter.VAR_KEYWORD in kinds:
        words += [f"{x}={x}" for x in unused if x in op.keywords]
        unused = [x for x in unused if x not in op.keywords]
    return ", ".join([*words, *(f"{name}={value!r}" for name, value in fixed.items())]), unused


def _using_a_class(cls: Any, name: str, op: Op, fixed: dict[str, Any]) -> list[str]:
    if is_a(cls, "Function"):  # of autograd, whose `apply` takes no keywords
        own = [x for x in inspect.signature(cls.forward).parameters.values() if x.name != "ctx"]
        by_place = [x if x.kind in GATHERING else x.replace(kind=Parameter.POSITIONAL_ONLY) for x in own]
        call, unused = _call(Signature(by_place), op, {})
        return _returning(f"{name}.apply({call})", op, unused)
    method = next((x for x in ("forward", "__call__", "run") if any(x in vars(base) for base in cls.__mro__)), None)
    signature = signature_of(getattr(cls, method)) if method else None
    if signature is None:
        return [f"return {name}(...).method({', '.join(op.arguments)})  # the one that multiplies"]
    if not isinstance(inspect.getattr_static(cls, str(method)), staticmethod | classmethod):
        signature = Signature([*signature.parameters.values()][1:])
    call, unused = _call(signature, op, {})
    made, unused = _construction(cls, op, fixed, unused)
    lines = [f"layer = {name}({made})" + ".to(a.device)" * is_a(cls, "Module")]
    if is_a(cls, "Module"):  # what its forward does not take, it holds
        held = {"b": "weight", "bias": "bias", "b_scale": "weight_scale"}
        for x in (x for x in held if x in unused):
            value = "b.mT" if x == "b" and op.b_dims == ("k", "n") else x
            lines.append(f"layer.{held[x]} = torch.nn.Parameter({value}, requires_grad=False)  # or as it holds that")
        unused = [x for x in unused if x not in held]
    return [*lines, *_returning(f"layer{'.run' * (method == 'run')}({call})", op, unused)]


def _construction(cls: type, op: Op, fixed: dict[str, Any], unused: list[str]) -> tuple[str, list[str]]:
    """The arguments that make one, and those of the op that still have no place."""
    signature = signature_of(cls) or Signature()
    own = [x for x in signature.parameters.values() if x.kind not in GATHERING and x.name not in fixed]
    flags = [x.name for x in own if isinstance(x.default, bool)]
    meant = {name: x for name, x in meanings([x.name for x in own if x.name not in flags], op).items() if x in unused}
    k, n = (f"b.shape[{op.b_dims.index(dim) - 2}]" for dim in "kn")
    known = {"in_features": k, "k": k, "out_features": n, "n": n}
    known |= {"bias": str("bias" in op.arguments)} if "bias" in flags else {}
    values = {x.name: meant.get(x.name) or known.get(x.name.lower(), "..." * (x.default is x.empty)) for x in own}
    words = [f"{name}={value}" for name, value in (values | {x: repr(fixed[x]) for x in fixed}).items() if value]
    return ", ".join(words), [x for x in unused if x not in meant.values()]
