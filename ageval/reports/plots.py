"""The data of a page's charts, scaled from 0 to 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ageval.reports import wording

_BARS = "▁▂▃▄▅▆▇█"
_BARS_SHOWN = 40
_NUDGE = 0.045  # of the width, between marks that would hide each other


@dataclass(frozen=True)
class Point:
    """One run's value in a trend."""

    value: float
    shown: str
    when: str
    mark: str = ""  # why it cannot be compared with the points before it
    alarm: str = ""  # what began to fail there


@dataclass(frozen=True)
class Trend:
    """One measure, over the runs."""

    name: str
    subject: str
    points: Sequence[Point]  # oldest first

    def heights(self) -> list[float]:
        """From 0 for the lowest point to 1 for the highest."""
        values = [point.value for point in self.points]
        low, high = min(values), max(values)
        return [(value - low) / (high - low) if high > low else 0.5 for value in values]

    def bars(self) -> str:
        bars = [
            ("│" if point.mark else "") + _BARS[round(height * (len(_BARS) - 1))]
            for point, height in zip(self.points, self.heights(), strict=True)
        ]
        return "".join(bars[-_BARS_SHOWN:]).removeprefix("│")

    def change(self) -> str:
        """Over the latest points that can be compared."""
        recent = self.points[-_BARS_SHOWN:]
        first = next((point for point in reversed(recent) if point.mark), recent[0])
        last = recent[-1]
        return last.shown if first is last else wording.shift(first.shown, last.shown, str)


@dataclass(frozen=True)
class Mark:
    """A target in the plot, with the interval of its accuracy."""

    name: str
    cost: float
    accuracy: float
    low: float
    high: float


@dataclass(frozen=True)
class Scatter:
    """Accuracy against cost."""

    cost: str
    marks: Sequence[Mark]
    show: Callable[[float], str]

    @property
    def _floor(self) -> float:
        return min(0.8, math.floor(min(mark.low for mark in self.marks) * 5) / 5)

    @property
    def _dearest(self) -> float:
        return max(mark.cost for mark in self.marks) or 1

    def up(self, accuracy: float) -> float:
        return (accuracy - self._floor) / (1 - self._floor)

    def across(self, mark: Mark) -> float:
        earlier = self.marks[: [id(each) for each in self.marks].index(id(mark))]
        twins = sum((each.cost, each.accuracy) == (mark.cost, mark.accuracy) for each in earlier)
        share = mark.cost / self._dearest
        return share + twins * (_NUDGE if share < 0.5 else -_NUDGE)

    def accuracy_ticks(self) -> list[tuple[float, str]]:
        steps = (self._floor + (1 - self._floor) * n / 4 for n in range(5))
        return [(self.up(each), f"{each:.0%}") for each in steps]

    def cost_ticks(self) -> list[tuple[float, str]]:
        return [(n / 2, self.show(self._dearest * n / 2)) for n in range(3)]
