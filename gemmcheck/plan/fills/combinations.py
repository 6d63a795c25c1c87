"""Which pairs and triples of levels some cases have had, of all that their levels could make."""

from collections import defaultdict
from collections.abc import Iterable

from .factors import Level, go_together


class Combinations:
    """Each level has a number, and a set of levels is the bits of an integer."""

    def __init__(self) -> None:
        self._numbers: dict[Level, int] = {}
        self._possible: list[int] = []  # for each level, the earlier ones that go with it
        self._beside: list[int] = []  # and of those, the ones that it has been seen with
        self._thirds: defaultdict[tuple[int, int], int] = defaultdict(int)  # the same for two levels
        self.pairs = self.triples = self.possible_pairs = self.possible_triples = 0

    def add(self, levels: Iterable[Level]) -> None:
        numbers, own = self._numbered(levels)
        possible, thirds = self._possible, self._thirds
        for at, last in enumerate(numbers):
            earlier = own & possible[last]
            self.pairs += (earlier & ~self._beside[last]).bit_count()
            self._beside[last] |= earlier
            for middle in numbers[1:at]:
                if earlier >> middle & 1 and (new := earlier & possible[middle] & ~thirds[last, middle]):
                    thirds[last, middle] |= new
                    self.triples += new.bit_count()

    def new_pairs(self, levels: Iterable[Level]) -> int:
        """How many pairs a case of these levels would add."""
        numbers, own = self._numbered(levels)
        return sum((own & self._possible[x] & ~self._beside[x]).bit_count() for x in numbers)

    def _numbered(self, levels: Iterable[Level]) -> tuple[list[int], int]:
        numbers = sorted([self._numbers[x] if x in self._numbers else self._meet(x) for x in levels])
        return numbers, sum([1 << x for x in numbers])

    def _meet(self, level: Level) -> int:
        others = [number for other, number in self._numbers.items() if go_together(level, other)]
        possible = sum(1 << number for number in others)
        self.possible_pairs += len(others)
        self.possible_triples += sum((possible & self._possible[number]).bit_count() for number in others)
        self._possible.append(possible)
        self._beside.append(0)
        return self._numbers.setdefault(level, len(self._numbers))
