"""A measured figure, with its goal."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    about: str = ""
    least: float = -math.inf
    most: float = math.inf

    @property
    def missed(self) -> bool:
        return not self.least <= self.value <= self.most

    def __str__(self) -> str:
        limits = (("at least", self.least), ("at most", self.most))
        goal = "".join(f" (goal: {word} {limit:g})" for word, limit in limits if math.isfinite(limit))
        return f"{self.name}: {self.value:.4g} {self.unit}{goal}{' MISSED' * self.missed}\n    {self.about}"
