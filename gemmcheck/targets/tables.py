"""Sizes in the files beside a kernel's source: tuned tables in JSON, YAML or CSV, and conditions in C++."""

import csv
import json
import os
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice, zip_longest
from pathlib import Path

import yaml

Hint = dict[str, int]

_NAMES = {"m": "m", "n": "n", "k": "k", "g": "g", "e": "g", "batch": "batch", "groups": "g", "experts": "g"}
_NAMES |= {"tokens": "m", "hidden": "k", "intermediate": "n"}
_SUFFIXES = {".json": (".json",), ".csv": (".csv",), ".cu": (".cu", ".cuh"), ".cpp": (".cpp", ".h", ".hpp")}
_YAML = (".yaml", ".yml")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MOST_ENTRIES = 5000  # under each folder that is looked through
_DEEPEST = 3
_ENVIRONMENTS = frozenset({"pyvenv.cfg", "conda-meta"})  # what marks a folder as full of other people's packages
_MOST_BYTES = 4 << 20  # in one file
_PAIR = re.compile(r"(?<![A-Za-z0-9])([A-Za-z]\w*?)\s*(?:[=<>]=?)\s*(\d+)")


@lru_cache(maxsize=1024)
def dim_named(name: str) -> str | None:
    """The size that a variable or a column stands for, as in `K`, `size_k` or `num_groups`."""
    return _NAMES.get(re.sub(r"^(size|num|dim|shape)_|_(size|dim)$", "", name.strip().lower()))


def hints_in_files(folders: Iterable[Path], texts: Collection[str]) -> list[Hint]:
    """From the files under these folders and their packages that the source's strings mention."""
    by_layer: dict[tuple[int | None, int | None], list[Hint]] = {}
    for file in _mentioned(folders, texts):
        with suppress(OSError, ValueError, RecursionError, csv.Error, yaml.YAMLError):  # some other file of that type
            for hint in _read(file) if file.stat().st_size <= _MOST_BYTES else ():
                by_layer.setdefault((hint.get("n"), hint.get("k")), []).append(hint)
    # Each N and K has its turn, and starts at another of its entries.
    turned = (hints[at % len(hints) :] + hints[: at % len(hints)] for at, hints in enumerate(by_layer.values()))
    return list(filter(None, chain.from_iterable(zip_longest(*turned))))


def _mentioned(folders: Iterable[Path], texts: Collection[str]) -> list[Path]:
    """Any file of a type that they mention. But a package keeps all sorts in YAML, so there the name must match too."""
    suffixes = tuple(s for text in texts for key, own in _SUFFIXES.items() if text.endswith(key) for s in own)
    named = sorted(text for text in texts if text.endswith(_YAML))
    roots = [root for folder in sorted(folders) for root in (folder, folder.parent) if _may_hold_tables(root, folder)]
    searched = dict.fromkeys(roots) if suffixes or named else ()
    near = [Path(*entry) for root in searched for entry in islice(_under(root), _MOST_ENTRIES)]
    found = [file for text in named for file in _matching(text, near)]
    return list(dict.fromkeys([*found, *(file for file in near if file.name.endswith(suffixes))]))


def _matching(text: str, files: list[Path]) -> list[Path]:
    """The file at that path; or those of that name; or, if it is the end of a template, those that end so."""
    if os.path.isabs(text) and os.path.isfile(text):
        return [Path(text)]
    end = re.split(r"[/}*]|%\w", text)[-1]
    return [file for file in files if file.name == end] or [file for file in files if file.name.endswith(end)]


def _may_hold_tables(root: Path, folder: Path) -> bool:
    return root == folder or (root / "__init__.py").is_file()


def _under(root: Path) -> Iterator[tuple[str, str]]:
    """Each folder and the files in it, nearest first, so that a large tree cannot crowd out what lies beside it."""
    waiting = deque([(str(root), 0)])
    while waiting:
        at, depth = waiting.popleft()
        _, folders, names = next(os.walk(at), (at, [], []))
        if depth and _ENVIRONMENTS.intersection([*folders, *names]):
            continue
        yield from ((at, name) for name in ["", *sorted(names)])
        inner = (os.path.join(at, name) for name in sorted(folders) if not name.startswith((".", "__")))
        waiting += ((path, depth + 1) for path in inner if depth < _DEEPEST and not os.path.islink(path))


def _read(file: Path) -> list[Hint]:
    named = _in_text(file.stem)  # as in N=7168,K=2048.json
    if file.suffix == ".json":
        data = json.loads(file.read_bytes())
        ours = isinstance(data, dict) and str(data.get("format")).startswith("gemmcheck-")
        return [] if ours else list(_in_json(data, named)) or [named]
    if file.suffix in _YAML:
        return list(_in_json(list(yaml.load_all(file.read_bytes(), _LOADER)), named)) or [named]
    lines = file.read_text(encoding="utf-8-sig").splitlines()
    if file.suffix == ".csv":
        return [named | _in_record(row) for row in csv.DictReader(lines)]
    return [_in_text(line) for line in lines]


def _in_text(text: str) -> Hint:
    return {dim: int(size) for name, size in _PAIR.findall(text) if (dim := dim_named(name))}


def _in_record(record: dict[str, object]) -> Hint:
    sizes = ((dim_named(str(key)), str(value).strip()) for key, value in record.items())
    return {dim: int(size) for dim, size in sizes if dim and size.isdecimal()}


def _in_json(data: object, known: Hint) -> Iterator[Hint]:
    if isinstance(data, list):
        for item in (item for item in data if isinstance(item, list | dict)):
            yield from _in_json(item, known)
    elif isinstance(data, dict):
        if own := _in_record(data):
            yield (known := known | own)
        for key, item in zip(map(str, data), data.values(), strict=True):
            numbers = list(map(int, re.findall(r"\d+", key))) if re.fullmatch(r"[\d\s,x_()]+", key) else []
            unknown = [dim for dim in "mnk" if dim not in known]
            dims = unknown[-2:] if len(numbers) == 2 else unknown
            if keyed := _in_text(key) or dict(zip(dims, numbers, strict=False)):
                yield known | keyed
            yield from _in_json(item, known | keyed)
