"""One pass over the cases of two runs, gathering the evidence that the gate weighs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ageval.analysis.causes import Cause, CauseFinder
from ageval.analysis.flips import Flip, count
from ageval.analysis.metrics import Averages, case_metrics, is_checked
from ageval.analysis.movements import READERS, Movement
from ageval.analysis.run import Run
from ageval.analysis.statistics import Count, Pair
from ageval.analysis.summary import Usage
from ageval.ledger import Ledger
from ageval.records import Path, Result, Status, majority


@dataclass
class SideTotals:
    """One side's cost over the cases on both sides, and its metrics over the judged ones."""

    ledger: Ledger = field(default_factory=Ledger)
    usage: Usage = field(default_factory=Usage)
    overall: Averages = field(default_factory=Averages)
    tags: dict[str, Averages] = field(default_factory=lambda: defaultdict(Averages))

    def add_cost(self, result: Result) -> None:
        weight = result.weight
        for trial in result.trials:
            self.ledger.add(trial.steps, weight)
            self.usage.add(trial, weight)

    def add_metrics(self, result: Result, tags: Iterable[str]) -> None:
        metrics, checked = case_metrics(result), is_checked(result)
        for averages in (self.overall, *(self.tags[tag] for tag in tags)):
            averages.add(metrics, checked)


class Comparison:
    """Judged cases are those that both sides scored, and that are not edited or quarantined."""

    def __init__(self, old: Run, new: Run) -> None:
        self.old, self.new = old, new
        self.noisy = old.summary.noisy or new.summary.noisy
        self.totals = (SideTotals(), SideTotals())
        self.compared = 0  # judged cases
        self.edited: set[str] = set()
        self.unscored = set(new.summary.unscored)
        self.fixed: set[str] = set()
        self.still_failing: set[str] = set()
        self.wavering: set[str] = set()  # their attempts disagree, but they did not flip to failing
        self.flips: dict[str, Flip] = {}
        self.path_changes: dict[str, tuple[Path, Path]] = {}
        self.pause_changes: dict[tuple[str, bool], list[str]] = {}  # (node, waits now) → cases
        self.pass_counts: Counter[Count] = Counter()  # of both sides' trials together
        self.pass_pairs: dict[str, Pair] = {}  # where those disagree
        self.movements = {name: Movement(name) for name in self._measures()}
        self._changed: list[str] = []
        self._finder = CauseFinder(old.manifest.structure, new.manifest.structure)
        for case_id in new.cases:
            if case_id in old.cases:
                self._add(old.result(case_id), new.result(case_id))

    def causes(self) -> dict[str, Cause]:
        return {
            case_id: self._finder.cause(
                self.old.result(case_id).typical, self.new.result(case_id).typical
            )
            for case_id in self._changed
        }

    def _measures(self) -> list[str]:
        old, new = self.old.summary, self.new.summary
        costs = (
            ["node_calls", "model_calls", "tokens"] if old.models or new.models else ["node_calls"]
        )
        if old.spent.tool_calls or new.spent.tool_calls:
            costs.append("tool_calls")
        return [name for name in READERS if name in costs or name in new.overall.counts]

    def _add(self, old: Result, new: Result) -> None:
        case = new.case
        for totals, result in zip(self.totals, (old, new), strict=True):
            totals.add_cost(result)
        if old.fingerprint != new.fingerprint:
            self.edited.add(case.id)
        if case.quarantine:
            return
        before, after = self._statuses(old, new)
        if "unscored" in (before, after):
            self.unscored.add(case.id)
            if old.trials and new.trials and "unscored" in (old.status, new.status):
                self._changed += [case.id] if old.status != new.status else []
            return
        if self._path_changed(old, new) or before != after:
            self._changed.append(case.id)
            self._finder.writes.learn_from_repeats(new.attempts)
        elif case.id not in self.edited and old.typical.path == new.typical.path:
            self._finder.writes.learn(old.typical, new.typical)
            self._add_pause(old, new)
        if before == "pass" and after != "pass":
            self.flips[case.id] = Flip.between(old, new)
        if case.id not in self.edited:
            self._add_judged(old, new, before == "pass", after == "pass")

    def _statuses(self, old: Result, new: Result) -> tuple[Status, Status]:
        """A critical case needs every attempt to pass, and also flips where any other would."""
        usual = _status(old, self.old, False), _status(new, self.new, False)
        if not new.case.critical or usual in (("pass", "fail"), ("pass", "error")):
            return usual
        return _status(old, self.old, True), _status(new, self.new, True)

    def _path_changed(self, old: Result, new: Result) -> bool:
        before, after = old.typical.path, new.typical.path
        if before == after or len({a.path for a in old.attempts if a.status != "unscored"}) > 1:
            return False
        if new.case.id in self.edited and old.case.input_digest() != new.case.input_digest():
            return False
        self.path_changes[new.case.id] = (before, after)
        return True

    def _add_pause(self, old: Result, new: Result) -> None:
        """An interrupt in the last node changes no path, and perhaps no status."""
        before, after = ({trial.paused_at for trial in side.trials} for side in (old, new))
        if before.isdisjoint(after) and (node := new.typical.paused_at or old.typical.paused_at):
            self.pause_changes.setdefault((node, node in after), []).append(new.case.id)

    def _add_judged(self, old: Result, new: Result, passed: bool, passes: bool) -> None:
        case_id = new.case.id
        self.compared += 1
        for totals, result in zip(self.totals, (old, new), strict=True):
            totals.add_metrics(result, new.case.tags)
        for name, movement in self.movements.items():
            movement.add(old, new, READERS[name])
        before, after = count(old.trials), count(new.trials)
        together = (before[0] + after[0], before[1] + after[1])
        self.pass_counts[together] += 1
        if 0 < together[0] < together[1]:
            self.pass_pairs[case_id] = (_as_values(before), _as_values(after))
        if not passed and not passes:
            self.still_failing.add(case_id)
        elif not passed:
            (self.wavering if before[0] and not new.case.critical else self.fixed).add(case_id)
        elif passes and after[0] < after[1]:
            self.wavering.add(case_id)


def _status(result: Result, run: Run, critical: bool) -> Status:
    if len(result.trials) < run.manifest.trials:
        return "unscored"
    return majority(result.deciding if critical else result.trials, critical)


def _as_values(passes: Count) -> tuple[float, ...]:
    return (1.0,) * passes[0] + (0.0,) * (passes[1] - passes[0])
