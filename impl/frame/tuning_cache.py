"""The winners of tuning, on disk: one small JSON file for each key.

A file appears by an atomic rename, so a reader sees all of it or none, and writers need no lock. The cache
only saves time: an entry that cannot be read is a miss, and one that cannot be written is dropped.
"""

import contextlib
import hashlib
import json
import uuid
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import triton

from .config import Config

FORMAT_VERSION = 1


class Key(NamedTuple):
    """What calls must have in common to share a config. Sizes are rounded up."""

    card: str
    triton: str
    op: str
    path: str
    dtype: str
    a_transposed: bool
    b_transposed: bool
    vector: int
    matrices: int
    m: int
    n: int
    k: int

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self._asdict(), sort_keys=True).encode()).hexdigest()[:32]


def location(key: Key) -> Path:
    return Path(triton.knobs.cache.dir) / "gemmcheck-tuning" / f"{key.digest()}.json"


def load(key: Key, candidates: Sequence[Config]) -> Config | None:
    """The stored winner, if it is still a candidate: a file cannot bring in a config that is not shipped."""
    entry = _read(location(key))
    if not isinstance(stored := entry.get("config"), dict):
        return None
    stored.setdefault("slices", 1)
    return next((config for config in candidates if stored == vars(config) and entry == _entry(key, config)), None)


def store(key: Key, config: Config) -> None:
    """Record a winner, unless a later release has its own entry for the key."""
    file = location(key)
    version = _read(file).get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        return
    draft = file.with_suffix(f".{uuid.uuid4().hex}.tmp")
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(json.dumps(_entry(key, config), indent=2) + "\n")
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def _entry(key: Key, config: Config) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, "key": key._asdict(), "config": asdict(config)}


def _read(file: Path) -> dict[str, Any]:
    try:
        entry = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return entry if isinstance(entry, dict) else {}
