"""Movements: how far a metric fell or a cost rose, against its threshold and its noise."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Literal

from ageval.analysis.metrics import CORE
from ageval.analysis.prices import Prices
from ageval.analysis.statistics import Pair, chance_of_fall, mean
from ageval.core.records import Attempt, CaseResult

COSTS = ("model_calls", "tool_calls", "tokens", "node_calls", "dollars")
METRIC_THRESHOLD = 0.02  # of the metric's range
COST_THRESHOLD = 0.10  # of the old cost
SIGNIFICANCE = 0.01
REPEATS = 3  # of a case, before its own move is believed
_CLEAR = 3  # times the largest noise that was seen
_ROUNDING = 1e-9  # so that a change of exactly the threshold is not "more"

Reader = Callable[[Attempt], float | None]  # one attempt's value, if it has one


@dataclass
class Movement:
    """One metric or cost over the cases that both sides scored. A metric's range is 0 to 1."""

    name: str
    cases: int = 0  # for a cost, only those that have any
    old: float = 0.0  # the sum, over the cases, of the mean of the trials
    new: float = 0.0
    varied: dict[str, Pair] = field(default_factory=dict)  # all attempts, where not all are equal

    @property
    def is_cost(self) -> bool:
        return self.name in COSTS

    def add(self, old: CaseResult, new: CaseResult, read: Reader) -> None:
        trials = _values(old.trials, read), _values(new.trials, read)
        if not (trials[0] and trials[1]):
            return
        before = trials[0] + _values(old.reruns, read)
        after = trials[1] + _values(new.reruns, read)
        self.cases += bool(not self.is_cost or any(before) or any(after))
        self.old += mean(trials[0])
        self.new += mean(trials[1])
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
        with_reruns = sum(map(self.harm_to, self.varied))
        return min(self.harm(self.old, self.new), with_reruns) > self._allowed(thresholds)

    def _allowed(self, thresholds: Mapping[str, float]) -> float:
        share = thresholds.get(self.name, COST_THRESHOLD if self.is_cost else METRIC_THRESHOLD)
        return share * (self.old if self.is_cost else self.cases) + _ROUNDING

    @property
    def significant(self) -> bool:
        falling_is_harm = CORE.get(self.name, -1) > 0
        pairs = (pair if falling_is_harm else pair[::-1] for pair in self.varied.values())
        return chance_of_fall((old, new) for old, new in pairs) <= SIGNIFICANCE

    def against_noise(
        self, unsure: Collection[str], thresholds: Mapping[str, float]
    ) -> tuple[Literal["real", "noise", "unconfirmed"], list[str]]:
        """For a noisy target, with the cases that show it. `unsure` are flaky or unconfirmed."""
        harmed = self.worst_cases
        if self.significant:
            return "real", harmed
        unsure = () if self.is_cost else unsure  # a metric follows the status, which has its reruns
        # Too few cases for the test. There may be no sign of noise, or only of a far smaller one.
        if self.steady and not any(case_id in unsure for case_id in harmed):
            if len(harmed) == self.cases or any(self._new_attempts(each) > 1 for each in harmed):
                return "real", harmed
            if len(harmed) == len(self.varied):
                return "unconfirmed", harmed
        clear = [case_id for case_id in self._clear_of_noise() if case_id not in unsure]
        if sum(map(self.harm_to, clear)) <= self._allowed(thresholds):
            return "noise", []
        repeated = [case_id for case_id in clear if self._new_attempts(case_id) >= REPEATS]
        is_real = sum(map(self.harm_to, repeated)) > self._allowed(thresholds)
        return "real" if is_real else "unconfirmed", clear

    def _new_attempts(self, case_id: str) -> int:
        return len(self.varied[case_id][1])

    def _clear_of_noise(self) -> list[str]:
        """Cases whose every attempt lost far more than any case was seen to vary."""
        gaps, noise = {}, 0.0
        for case_id, (old, new) in self.varied.items():
            gaps[case_id] = min(self.harm(before, after) for before in old for after in new)
            # A larger cost varies more, so the new attempts of a case that lost are no yardstick.
            usual = old if gaps[case_id] > 0 else old + new
            noise = max(noise, max(usual) - min(usual))
        return [case_id for case_id in self.worst_cases if gaps[case_id] > _CLEAR * noise]


def _values(attempts: list[Attempt], read: Reader) -> tuple[float, ...]:
    scored = (attempt for attempt in attempts if attempt.status != "unscored")
    return tuple([value for attempt in scored if (value := read(attempt)) is not None])


def spending(name: str, prices: Prices) -> Reader:
    """What an attempt spent, however it ended."""
    return (lambda attempt: prices.total(attempt.calls)) if name == "dollars" else attrgetter(name)


def finished_cost(spent: Reader) -> Reader:
    return lambda attempt: None if attempt.error else spent(attempt)


def cost_with_overruns(spent: Reader, attempts: list[Attempt]) -> Reader:
    """A cost that also counts attempts that raised after spending more than any finished one.

    The others that raised were cut short, which says nothing of what the case costs.
    """
    most = max(_values(attempts, finished_cost(spent)), default=-1)

    def read(attempt: Attempt) -> float | None:
        steps = tuple(step for step in attempt.steps if not step.aside)  # those ran by chance
        amount = spent(replace(attempt, steps=steps))
        return None if attempt.error and (amount or 0) <= most else amount

    return read


def _metric(name: str) -> Reader:
    return lambda attempt: attempt.metrics.get(name)


def _judge_share(attempt: Attempt) -> float | None:
    """The judge's score as a share of its scale, since rubrics differ in theirs."""
    scales = [score.scale for score in attempt.scores if score.scale]
    if "judge_score" not in attempt.metrics or not scales:
        return None
    low, high = mean([scale[0] for scale in scales]), mean([scale[1] for scale in scales])
    return (attempt.metrics["judge_score"] - low) / (high - low)


METRIC_READERS: dict[str, Reader] = {
    **{name: _metric(name) for name in CORE},
    "judge_score": _judge_share,
}
