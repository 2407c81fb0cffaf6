"""The metrics, and their averages over cases."""

from collections import defaultdict
from dataclasses import dataclass, field

from ageval.core.records import CaseResult

# The metrics that can block, each with the direction that is better.
CORE = {"exact_match": 1, "set_f1": 1, "schema_pass_rate": 1, "judge_score": 1, "refusal_rate": -1}
ORDER = ("accuracy", *CORE, "judge_parse_fail_rate", "avg_length", "avg_latency_ms")


def case_metrics(result: CaseResult) -> dict[str, float]:
    """A case's metrics over its trials: the median of a judge's scores, the mean of the rest."""
    trials = result.trials
    if len(trials) == 1:
        metrics = dict(trials[0].metrics)
    else:
        values = defaultdict(list)
        for trial in trials:
            for name, value in trial.metrics.items():
                values[name].append(value)
        metrics = {
            name: _median(each) if name == "judge_score" else sum(each) / len(each)
            for name, each in values.items()
        }
    metrics["accuracy"] = result.status == "pass"
    if latency := sum([trial.ms for trial in trials]):
        metrics["avg_latency_ms"] = latency / len(trials)
    return metrics


def _median(values: list[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


@dataclass
class Averages:
    """Each metric's mean over the cases in which it was measured."""

    cases: int = 0
    checked: bool = False
    scored: bool = False  # something is known about a case
    sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    counts: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def add(self, metrics: dict[str, float], checked: bool, scored: bool = True) -> None:
        self.cases += 1
        self.scored |= scored
        self.checked |= checked
        for name, value in metrics.items():
            self.sums[name] += value
            self.counts[name] += 1

    @property
    def passed(self) -> int:
        return round(self.sums.get("accuracy", 0))

    @property
    def means(self) -> dict[str, float | None]:
        """Accuracy is None with no check or no scored case. Other unmeasured metrics are absent."""
        means = {name: self.sums[name] / self.counts[name] for name in ORDER if name in self.counts}
        return {**means} if self.checked and self.scored else {**means, "accuracy": None}


def is_checked(result: CaseResult) -> bool:
    """An imported case has a score from its log, but no check of its own."""
    return result.case.checked or any(trial.scores for trial in result.trials)
