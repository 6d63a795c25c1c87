"""A list that is long and seldom read. A case takes kilobytes as an object, and tens of bytes here."""

import pickle
import zlib
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

_PACKED_TOGETHER = 256


class Packed(Generic[T]):
    def __init__(self) -> None:
        self._packs: list[bytes] = []
        self._latest: list[T] = []

    def append(self, item: T) -> None:
        self._latest.append(item)
        if len(self._latest) == _PACKED_TOGETHER:
            self._packs.append(zlib.compress(pickle.dumps(self._latest), 1))
            self._latest = []

    def __iter__(self) -> Iterator[T]:
        for pack in self._packs:
            yield from pickle.loads(zlib.decompress(pack))
        yield from self._latest

    def clear(self) -> None:
        self._packs, self._latest = [], []
