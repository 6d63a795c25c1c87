"""Plain data that is cheap to make, change, hash and pickle: a planner makes tens of thousands a second."""

import reprlib
from collections.abc import Callable, Collection
from dataclasses import MISSING, fields
from functools import cache
from typing import Annotated, Any, Generic, Self, TypedDict, TypeVar, cast, get_args, get_type_hints

import msgspec
from msgspec import Meta
from msgspec.structs import asdict

from .checks import check_choice

T = TypeVar("T")


def described(what: str, **limits: Any) -> Meta:
    """For the annotation of a field: what it should be, in an error's words, and the limits that msgspec checks."""
    return Meta(description=what, **limits)


Whole = Annotated[int, described("a whole number from 0 up", ge=0)]
Positive = Annotated[int, described("a whole number from 1 up", ge=1)]
Wholes = Annotated[tuple[Whole, ...], described("a list of whole numbers from 0 up")]
Flag = Annotated[bool, described("true or false")]
Name = Annotated[str, described("a name")]


class cached(Generic[T]):
    """`functools.cached_property` without the lock that it has in Python 3.11, which costs more than most values."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._name] = self._compute(instance)
        return value


class Record:
    """The base of a frozen dataclass with `eq=False`, whose annotations are `described`.

    Bad fields raise ValueError. Lists become tuples.
    """

    def __init_subclass__(cls) -> None:
        # `dataclass` then leaves out its own, which sets each field by a call.
        cls.__init__ = Record.__init__  # type: ignore[method-assign]

    def __init__(self, /, **given: Any) -> None:
        try:
            values = asdict(msgspec.convert(given, _schema(type(self)).whole))
        except msgspec.ValidationError as error:
            self.checked(given)  # for a better message, unless a field is missing
            raise ValueError(f"cannot make a {type(self).__name__}: {error}") from None
        self._become(values, given)

    def changed(self, /, **changes: Any) -> Self:
        """As `dataclasses.replace`, but it checks only what the changes could break."""
        new = object.__new__(type(self))
        new._become(self._fields | self.checked(changes), changes)
        return new

    @classmethod
    def checked(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Some fields, each known to be of its type."""
        schema = _schema(cls)
        try:
            found: dict[str, Any] = msgspec.convert(given, schema.some)
            if len(found) == len(given):
                return found
        except msgspec.ValidationError:
            pass
        hints = schema.hints
        return {name: as_type(name, x, hints[check_choice("field", name, hints)]) for name, x in given.items()}

    def _become(self, values: dict[str, Any], given: Collection[str]) -> None:
        object.__setattr__(self, "__dict__", {**values, "_fields": values})
        self._check(given)

    def _check(self, given: Collection[str]) -> None:
        """Raise ValueError if fields do not go together. `given` names those that are new."""

    def _set(self, name: str, value: object) -> None:
        """For `_check`, to give a field its normal form."""
        self.__dict__[name] = self._fields[name] = value

    @cached
    def _fields(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in _schema(type(self)).hints}

    @cached
    def _hash(self) -> int:
        return hash(tuple(self._fields.values()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self._fields == other._fields if isinstance(other, Record) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        """Nothing that is cached travels: least of all the hash, which differs between processes."""
        return _restored, (type(self), *self._fields.values())


def _restored(kind: type[Record], *values: object) -> Record:
    new, named = object.__new__(kind), dict(zip(_schema(kind).hints, values, strict=True))
    object.__setattr__(new, "__dict__", {**named, "_fields": named})
    return new


class _Schema:
    def __init__(self, kind: Any) -> None:
        # A record that is named in quotes has checked itself, so msgspec need only see that it is one.
        records = dict.fromkeys((each.__name__ for each in Record.__subclasses__()), Record)
        self.hints = hints = get_type_hints(kind, localns=records, include_extras=True)
        own = [(x.name, hints[x.name], msgspec.NODEFAULT if x.default is MISSING else x.default) for x in fields(kind)]
        self.whole = msgspec.defstruct("Whole", own, kw_only=True, forbid_unknown_fields=True)
        self.some = cast(Any, TypedDict)("Some", hints, total=False)


_schema: Callable[[Any], _Schema] = cache(_Schema)


def as_type(name: str, value: object, hint: Any) -> Any:
    """Raises ValueError, naming the value or the item at fault."""
    try:
        return msgspec.convert(value, hint)
    except msgspec.ValidationError:
        kind, *_, meta = get_args(hint)
    found = f"is {reprlib.repr(value)}"
    if isinstance(value, list | tuple) and get_args(kind)[1:] == (...,):
        found = f"holds {reprlib.repr(next(item for item in value if not _is_a(item, get_args(kind)[0])))}"
    raise ValueError(f"{name} {found}, but should be {meta.description}")


def _is_a(value: object, hint: Any) -> bool:
    try:
        msgspec.convert(value, hint)
    except msgspec.ValidationError:
        return False
    return True
