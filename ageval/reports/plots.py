"""The data of charts, with their positions scaled from 0 to 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ageval.reports import wording

_BARS = "▁▂▃▄▅▆▇█"
_BREAK = "│"
_MAX_BARS = 40
_NUDGE = 0.045  # of the width, between marks that would hide each other


@dataclass(frozen=True)
class TrendPoint:
    """One run's value in a trend."""

    value: float
    label: str  # the value, as it is shown
    date: str
    break_reason: str = ""  # why it cannot be compared with the points before it
    alarm: str = ""  # what began to fail there


@dataclass(frozen=True)
class Trend:
    """One measure of one subject, such as a target, over several runs."""

    name: str
    subject: str
    points: Sequence[TrendPoint]  # oldest first

    def heights(self) -> list[float]:
        """Return each point's height, from 0 for the lowest to 1 for the highest."""
        values = [point.value for point in self.points]
        low, high = min(values), max(values)
        if high == low:
            return [0.5] * len(values)
        return [(value - low) / (high - low) for value in values]

    def bars(self) -> str:
        """Return the latest points as a row of bars, with a line wherever the trend breaks."""
        bars = []
        for point, height in zip(self.points, self.heights(), strict=True):
            bar = _BARS[round(height * (len(_BARS) - 1))]
            bars.append(_BREAK + bar if point.break_reason else bar)
        return "".join(bars[-_MAX_BARS:]).removeprefix(_BREAK)

    def change(self) -> str:
        """Return how the value moved over the latest points that can be compared."""
        recent = self.points[-_MAX_BARS:]
        first, last = recent[0], recent[-1]
        for point in recent:
            if point.break_reason:
                first = point
        if first is last:
            return last.label
        return wording.old_to_new(first.label, last.label, str)


@dataclass(frozen=True)
class ScatterMark:
    """A target in a `Scatter`, with the interval of its accuracy."""

    name: str
    cost: float
    accuracy: float
    low: float
    high: float


@dataclass(frozen=True)
class Scatter:
    """A plot of accuracy against cost."""

    cost_label: str
    marks: Sequence[ScatterMark]
    show_cost: Callable[[float], str]

    @property
    def _min_accuracy(self) -> float:
        """The bottom of the axis: a multiple of 20% below every interval, and at most 80%."""
        lowest = min(mark.low for mark in self.marks)
        return min(0.8, math.floor(lowest * 5) / 5)

    @property
    def _max_cost(self) -> float:
        return max(mark.cost for mark in self.marks) or 1

    def y(self, accuracy: float) -> float:
        """Return how far up an accuracy is."""
        return (accuracy - self._min_accuracy) / (1 - self._min_accuracy)

    def x(self, index: int) -> float:
        """Return how far across a mark is. It moves aside for earlier marks in the same place."""
        mark = self.marks[index]
        place = (mark.cost, mark.accuracy)
        overlapping = sum((other.cost, other.accuracy) == place for other in self.marks[:index])
        share = mark.cost / self._max_cost
        toward_middle = _NUDGE if share < 0.5 else -_NUDGE
        return share + overlapping * toward_middle

    def accuracy_ticks(self) -> list[tuple[float, str]]:
        """Return the position and the label of five ticks on the vertical axis."""
        lowest = self._min_accuracy
        accuracies = [lowest + (1 - lowest) * quarter / 4 for quarter in range(5)]
        return [(self.y(accuracy), f"{accuracy:.0%}") for accuracy in accuracies]

    def cost_ticks(self) -> list[tuple[float, str]]:
        """Return the position and the label of three ticks on the horizontal axis."""
        return [(share, self.show_cost(self._max_cost * share)) for share in (0.0, 0.5, 1.0)]
