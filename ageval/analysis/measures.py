"""Whether a metric fell, or a cost rose, by more than its threshold and its noise."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ageval.analysis.metrics import CORE
from ageval.analysis.statistics import Pair, chance_of_fall, mean
from ageval.records import Attempt, Result

COSTS = ("model_calls", "tool_calls", "tokens", "node_calls")
METRIC_THRESHOLD = 0.02  # of the metric's range
COST_THRESHOLD = 0.10  # of the old cost
SIGNIFICANCE = 0.01
_ROUNDING = 1e-9  # so that a change of exactly the threshold is not "more"


@dataclass
class Movement:
    """One metric or cost over the cases that both sides scored. A metric's range is 0 to 1."""

    name: str
    cases: int = 0  # for a cost, only those that have any
    old: float = 0.0  # the sum, over the cases, of the mean of the trials
    new: float = 0.0
    varied: dict[str, Pair] = field(default_factory=dict)  # all attempts, where not all are equal
    repeated: bool = False  # some case has several attempts on one side

    @property
    def is_cost(self) -> bool:
        return self.name in COSTS

    def add(self, old: Result, new: Result, read: Callable[[Attempt], float | None]) -> None:
        trials = _values(old.trials, read), _values(new.trials, read)
        if not (trials[0] and trials[1]):
            return
        before = trials[0] + _values(old.reruns, read)
        after = trials[1] + _values(new.reruns, read)
        self.cases += bool(not self.is_cost or any(before) or any(after))
        self.old += mean(trials[0])
        self.new += mean(trials[1])
        self.repeated |= len(before) + len(after) > 2
        if len({*before, *after}) > 1:
            self.varied[new.case.id] = (before, after)

    def harm(self, old: float, new: float) -> float:
        return (old - new) * CORE.get(self.name, -1)

    def harm_to(self, case_id: str) -> float:
        return self.harm(*map(mean, self.varied[case_id]))

    @property
    def worst_cases(self) -> list[str]:
        harms = {case_id: self.harm_to(case_id) for case_id in self.varied}
        return sorted((each for each in harms if harms[each] > 0), key=lambda c: (-harms[c], c))

    @property
    def steady(self) -> bool:
        """No case was seen to give two values on one side."""
        return all(len(set(side)) == 1 for pair in self.varied.values() for side in pair)

    def passes_threshold(self, thresholds: Mapping[str, float]) -> bool:
        default = COST_THRESHOLD if self.is_cost else METRIC_THRESHOLD
        limit = thresholds.get(self.name, default) * (self.old if self.is_cost else self.cases)
        with_reruns = sum(map(self.harm_to, self.varied))
        return min(self.harm(self.old, self.new), with_reruns) > limit + _ROUNDING

    @property
    def significant(self) -> bool:
        falling_is_harm = CORE.get(self.name, -1) > 0
        pairs = (pair if falling_is_harm else pair[::-1] for pair in self.varied.values())
        return chance_of_fall((old, new) for old, new in pairs) <= SIGNIFICANCE

    def against_noise(self, unsure: Collection[str]) -> Literal["real", "noise", "unconfirmed"]:
        """For a noisy target. `unsure` are the flaky and unconfirmed cases."""
        if self.significant:
            return "real"
        harmed = self.worst_cases
        if not self.steady or any(case_id in unsure for case_id in harmed):
            return "noise"
        # Too few cases for the test, but no sign of noise either.
        if self.repeated or len(harmed) == self.cases:
            return "real"
        return "unconfirmed" if len(harmed) == len(self.varied) else "noise"


def _values(attempts: list[Attempt], read: Callable[[Attempt], float | None]) -> tuple[float, ...]:
    scored = (attempt for attempt in attempts if attempt.status != "unscored")
    return tuple([value for attempt in scored if (value := read(attempt)) is not None])


def _cost(name: str) -> Callable[[Attempt], float | None]:
    return lambda attempt: None if attempt.error else getattr(attempt, name)


def _metric(name: str) -> Callable[[Attempt], float | None]:
    return lambda attempt: attempt.metrics.get(name)


def _judge_share(attempt: Attempt) -> float | None:
    """The judge's score as a share of its scale, since rubrics differ in theirs."""
    scales = [score.scale for score in attempt.scores if score.scale]
    if "judge_score" not in attempt.metrics or not scales:
        return None
    low, high = mean([scale[0] for scale in scales]), mean([scale[1] for scale in scales])
    return (attempt.metrics["judge_score"] - low) / (high - low)


READERS: dict[str, Callable[[Attempt], float | None]] = {
    **{name: _metric(name) for name in CORE},
    "judge_score": _judge_share,
    **{name: _cost(name) for name in COSTS},
}
