"""A user's callable, in the forms that another process and a bug report need."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .compiled import compiled_from
from .fingerprint import custom_ops_of, fingerprint
from .inspection import is_in_a_test, reference_to
from .operators import custom_op_of, path_of
from .reference import Reference, Unregistered
from .registration import Registration
from .source import source_of
from .transport import Pickled


@dataclass(frozen=True)
class Code:
    """A callable, with the means to load it in the kernel process and to name it in a bug report."""

    label: str
    reference: Reference | None = None
    source: tuple[list[str], str] | None = None  # for a reproducer that cannot, or should not, import it
    pickled: Pickled | None = None
    facts: dict[str, str] = field(default_factory=dict)
    live: Callable[..., Any] | None = None  # for a run in the caller's own process

    @classmethod
    def of(cls, given: object, *, in_process: bool = False) -> "Code":
        """From a callable, or from text such as `file.py:function`."""
        if isinstance(given, str):
            return cls(given.strip(), Reference.parse(given))
        if not callable(given):
            raise ValueError(f"{given!r} is neither a function nor text such as 'file.py:function'")
        inner, keywords = (given.func, given.keywords) if isinstance(given, partial) else (given, {})
        reference = reference_to(inner)
        label = _label_of(inner)
        needs = {name: Registration.of(name) for name in custom_ops_of(given)}
        if (operator := custom_op_of(inner)) and operator in needs:
            reference = needs[operator].reference(str(path_of(inner)))
        if keywords:
            label += f"({', '.join(f'{name}={value!r}' for name, value in keywords.items())})"
        storable = all(type(value) in (bool, int, float, str, type(None)) for value in keywords.values())
        if reference and storable and not (isinstance(given, partial) and given.args):
            reference = replace(reference, keywords=dict(keywords))
            code = cls(label, reference, source_of(given, needs) if needs or is_in_a_test(inner) else None)
        else:
            code = cls(label, source=source_of(given, needs))
        if in_process:
            return replace(code, live=given)
        return replace(code, pickled=Pickled.pack(given, needs), facts=fingerprint(given))

    def load_before_setup(self) -> Callable[..., Any] | None:
        """None if it is an op that the setup has yet to register."""
        with suppress(Unregistered):
            return self.load()
        return None

    def load(self) -> Callable[..., Any]:
        if self.live:
            return self.live
        if self.pickled:
            return self.pickled.unpack()
        assert self.reference
        function = self.reference.resolve()
        return partial(function, **self.reference.keywords) if self.reference.keywords else function


def _label_of(function: Any) -> str:
    if path := path_of(function):
        return f"torch.ops.{path}"
    compiled = compiled_from(function)
    inner = compiled.original if compiled else function
    label = f"{getattr(inner, '__module__', '')}:{getattr(inner, '__name__', type(inner).__name__)}"
    return f"torch.compile({label})" if compiled else label
