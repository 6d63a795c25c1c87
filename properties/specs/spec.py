"""An op from its text: a preset, and terms that change it, as in `scaled_mm+scales=block+bias`."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from ...oracles.formats import format_of
from ..checks import check_choice
from ..encodings import encoding_of, operand_dtypes, output_dtypes, shared_encoding
from ..encodings.block_scales import Block
from ..encodings.floats import FLOATS
from ..ops import OPS, Op
from ..staged.experts import moe, routed_mm
from ..staged.lora import lora
from ..staged.quantised import dequant_mm, mx_mm, scaled_mm
from .function import function_named, is_function
from .terms import Terms, check_switch, read_dtypes, read_numbers, term_for

_STAGED = {make.__name__: make for make in (moe, routed_mm, lora, dequant_mm, mx_mm)}
PRESETS = (*OPS, *_STAGED)

_SCALES = {"tensor": ("tensor", "tensor"), "row": ("row", "channel"), "block": ("1x128", "128x128")}
_MOST_SIDE = 1024
# In the order of an op's name.
TERMS = (
    *("b", "a_dtype", "b_dtype", "out_dtype", "scales", "a_scale", "b_scale"),
    *("bias", "c", "out", "alpha", "beta", "block_size", "rank", "backward"),
)
_SWITCHES = ("bias", "c", "out", "backward")
_function_named = cache(function_named)


def op_named(name: object, spec: object = None) -> Op:
    """`spec` has more terms: as text, several texts, or a mapping. Raises ValueError, naming the term at fault."""
    if not isinstance(name, str):
        check_choice("op", name, PRESETS)
    if is_function(str(name)) and not spec:
        return _function_named(str(name))
    return _parse(str(name) if spec is None else "+".join([str(name), *_texts(spec)]))


def _texts(spec: object) -> list[str]:
    if isinstance(spec, Mapping):
        return [_text_of(str(name), value) for name, value in spec.items() if value is not False]
    if spec is None or isinstance(spec, str):
        return [spec or ""]
    if not isinstance(spec, Iterable):
        raise ValueError(f"spec is {spec!r}, but should be text such as 'scales=row, bias'")
    return [text for item in spec for text in _texts(item)]


def _text_of(name: str, value: object) -> str:
    several = isinstance(value, list | tuple)
    a_block = name.endswith(("scale", "size")) and several and all(type(side) is int for side in value)  # type: ignore[attr-defined]
    text = ("x" if a_block else "/").join(map(str, value)) if several else str(value)  # type: ignore[call-overload]
    return name if value is True else f"{name}={text}"


@cache
def _parse(text: str) -> Op:
    tidy = re.sub(r"\s*([=/×])\s*", r"\1", text.strip().lower()).replace("×", "x")
    # A comma or a plus may also lie inside a value: out_dtype=bf16,fp16 or alpha=1e+3.
    preset, *words = re.split(r"(?:[\s,;]|\+(?!\d))+", tidy)
    terms: list[list[str]] = []
    for word in filter(None, words):
        name, equals, value = word.partition("=")
        if not equals and terms and terms[-1][1] and _is_a_value(word):
            terms[-1][1] += f"/{word}"
        else:
            terms.append([name.replace("-", "_"), value])
    given: dict[str, str] = {}
    for name, value in terms:
        if value and given.get(name, value) not in ("", value):
            raise ValueError(f"{name} is given as both {given[name]} and {value}; keep one")
        given[name] = value or given.get(name, "")
    if check_choice("op", preset, (*OPS, *_STAGED)) in _STAGED:
        return _STAGED[preset](Terms(preset, given))
    if preset == "scaled_mm" and "out_scale" in given:
        return scaled_mm(Terms(preset, given))
    op = OPS[preset]
    for name, value in terms:
        if check_choice("term of a spec", name, TERMS) in _SWITCHES:
            check_switch(name, value)
        if name not in (*_SWITCHES, "out_dtype") and not value:
            raise ValueError(f"{name} needs a value, as in {_EXAMPLES.get(name, f'{name}=1')}")
    # Alone, this is the keyword; with a value, a pin. An op may have both.
    return _changed(op, given, passes_dtype=["out_dtype", ""] in terms) if given else op


_EXAMPLES = {
    "b": "b=nk",
    "a_dtype": "a_dtype=int8",
    "b_dtype": "b_dtype=int8",
    "scales": "scales=row",
    "a_scale": "a_scale=row",
    "b_scale": "b_scale=128x128",
    "block_size": "block_size=128x128",
    "rank": "rank=2",
}


def _is_a_value(word: str) -> bool:
    return word not in TERMS and bool(re.match(r"[-.\d]|torch\.|b?f(p|loat)?\d|e\dm\d|int\d|half$", word))


def _changed(preset: Op, given: dict[str, str], passes_dtype: bool) -> Op:
    op = preset
    if "b" in given:
        op = replace(op, b_dims=tuple(check_choice("order of b", given["b"], ("kn", "nk"))))  # type: ignore[arg-type]
        op = replace(op, b_block=op.b_block[::-1]) if op.b_block and op.b_dims != preset.b_dims else op
    if "a_dtype" in given:
        op = replace(op, dtypes=read_dtypes("a_dtype", given["a_dtype"], operand_dtypes()))
    op = _with_scales(op, given)
    added = ["a_scale"] * bool(op.a_block) + ["b_scale"] * bool(op.b_block) + ["bias"] * ("bias" in given)
    added += ["c", "alpha", "beta"] * ("c" in given) + ["out_dtype"] * passes_dtype + ["out"] * ("out" in given)
    op = replace(op, keywords=(*op.keywords, *(name for name in added if name not in op.arguments)))
    if {"bias", "c"} <= set(op.arguments):
        raise ValueError("an op adds a bias or beta·c, not both; a c that is broadcast along its rows is a bias")

    pins = op.pinned | {name: read(given[name]) for name, read in _PINS.items() if given.get(name)}
    for name in sorted(pins.keys() - {"b_dtype", "out_dtype", *op.fields}):
        fix = "add the term c" if name in ("alpha", "beta") else "leave it out"
        raise ValueError(f"{preset.name} has no {name} to pin; {fix}")
    op = replace(op, pins=tuple(sorted((pins | _output_pin(op, pins)).items())))
    if "backward" in given and not op.is_differentiable:
        raise ValueError(
            f"this {preset.name} has no backward to check: that takes a returned result, operands of one "
            "floating-point dtype, and no scales or masks. Describe the kernel with a reference instead"
        )
    op = replace(op, backward="backward" in given)
    return replace(op, name="+".join([preset.name, *_terms_between(preset, op)]))


def _with_scales(op: Op, given: dict[str, str]) -> Op:
    both = _SCALES[check_choice("kind of scales", given["scales"], _SCALES)] if "scales" in given else ("", "")
    a, b = given.get("a_scale", both[0]), given.get("b_scale", both[1])
    if (a or b) and "block_size" in op.arguments:
        raise ValueError(f"{op.name} takes its blocks from block_size; pin that, or start from scaled_mm")
    channel = (None, 1) if op.b_dims == ("k", "n") else (1, None)
    op = replace(op, a_block=_block("a_scale", a, {"row": (1, None), "token": (1, None)})) if a else op
    return replace(op, b_block=_block("b_scale", b, {"channel": channel, "column": channel})) if b else op


def _block(name: str, text: str, named: dict[str, Block]) -> Block:
    named = {"tensor": (None, None), **named}
    if found := re.fullmatch(r"(\d+|all)[x/](\d+|all)", text):
        rows, columns = (None if side == "all" else int(side) for side in found.groups())
        if any(side is not None and not _is_power_of_two(side, 1) for side in (rows, columns)):
            raise ValueError(f"{name} is {text}, but each side should be all, or a power of two up to {_MOST_SIDE}")
        return rows, columns
    return named[check_choice(name, text.removeprefix("per_").removeprefix("per-"), [*named, "1x128", "128x128"])]


def _is_power_of_two(side: int, least: int) -> bool:
    return least <= side <= _MOST_SIDE and not side & (side - 1)


def _block_sizes(text: str) -> tuple[tuple[int, ...], ...]:
    sizes = [tuple(map(int, x.split("x"))) if re.fullmatch(r"\d+x\d+", x) else (0,) for x in text.split("/")]
    if not all(_is_power_of_two(side, 32) for size in sizes for side in size):
        raise ValueError(f"block_size is {text}, but should be as 128x128, with sides that are powers of two from 32")
    return tuple(dict.fromkeys(sizes))


_PINS: dict[str, Callable[[str], tuple[Any, ...]]] = {
    "b_dtype": lambda text: read_dtypes("b_dtype", text, operand_dtypes()),
    "out_dtype": lambda text: read_dtypes("out_dtype", text, output_dtypes()),
    "alpha": lambda text: read_numbers("alpha", text),
    "beta": lambda text: read_numbers("beta", text),
    "block_size": _block_sizes,
    "rank": lambda text: tuple(int(check_choice("rank", word, "123")) for word in text.split("/")),
}


def _output_pin(op: Op, pins: dict[str, tuple[Any, ...]]) -> dict[str, tuple[str, ...]]:
    """An output has the dtype of `a`, unless that is narrow. Raises ValueError if the dtypes do not go together."""
    shared = None if op.scaled else shared_encoding((*op.dtypes, *pins.get("b_dtype", ())))
    if "out_dtype" not in pins:
        if "out_dtype" in op.arguments or set(op.dtypes) <= set(FLOATS):
            return {}
        if set(op.dtypes) & set(FLOATS):
            raise ValueError(f"a may be {' or '.join(op.dtypes)}, so say what is returned, as in out_dtype=bf16")
        pins = pins | {"out_dtype": (shared.unscaled_output if shared else "bf16",)}
    outputs = pins["out_dtype"]
    if len(outputs) > 1 and not {"out_dtype", "out"} & set(op.arguments):
        raise ValueError(
            f"nothing tells the kernel which of {'/'.join(outputs)} to give; add the term out_dtype or out"
        )
    for encoding in (encoding_of(format_of(name)) for name in outputs):
        encoding.check_output(pins, of_its_own=encoding is shared)
    return {"out_dtype": outputs}


def _terms_between(preset: Op, op: Op) -> list[str]:
    """The same op gets the same name, however it was put."""
    values: dict[str, object] = {name: pin for name, pin in op.pins if pin != preset.pinned.get(name)}
    values |= {"b": "".join(op.b_dims)} if op.b_dims != preset.b_dims else {}
    values |= {"a_dtype": op.dtypes} if op.dtypes != preset.dtypes else {}
    turned = slice(None, None, 1 if op.b_dims == ("k", "n") else -1)
    for name, block, usual, word in (
        ("a_scale", op.a_block, preset.a_block, {(1, None): "row"}),
        ("b_scale", op.b_block, preset.b_block and preset.b_block[turned], {(None, 1)[turned]: "channel"}),
    ):
        if block and block != usual:
            words: dict[Any, str] = {(None, None): "tensor", **word}
            values[name] = words.get(block, "x".join(str(side or "all") for side in block))
    switched = [name for name in (*_SWITCHES, "out_dtype") if name in op.arguments and name not in preset.arguments]
    switched += ["backward"] * op.backward
    return [
        term
        for name in TERMS
        for term in [name] * (name in switched) + ([term_for(name, values[name])] if name in values else [])
    ]
