"""A diff: two runs compared, with the verdict, as the Python API and the JSON give it.

What `ageval blame` adds to a diff is here too, and so is the JSON of `ageval compare`, which sets
several diffs side by side.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ageval.analysis.causes import CauseGroup, group_causes
from ageval.analysis.changes import group_changes
from ageval.analysis.comparability import comparable_structures
from ageval.analysis.comparison import Comparison
from ageval.analysis.costs import round_count
from ageval.analysis.flips import count_passes
from ageval.analysis.gate import Gate
from ageval.analysis.metrics import CORE_METRICS, Averages
from ageval.analysis.policy import Policy
from ageval.analysis.run import FORMAT, Run, result_to_dict
from ageval.analysis.spending import Spending
from ageval.analysis.statistics import chance_of_fall
from ageval.core.diagnostics import Diagnostic, doubt_texts, note_texts
from ageval.core.records import Edge, Structure
from ageval.core.values import to_plain

# The code of each outcome of a case → its words in a headline, in the headline's order.
OUTCOME_LABELS = {
    "broken": "broken",
    "fixed": "fixed",
    "flaky": "flaky",
    "unconfirmed": "unconfirmed",
    "unscored": "unscored",
    "added": "added",
    "removed": "removed",
    "edited": "edited",
    "quarantined": "newly quarantined",
    "critical": "critical and failing",
    "effects": "with other effects",
    "approved": "with approved effects",
    "settings": "under other settings",
    "tools": "calling tools differently",
    "path": "on another path",
    "unchanged": "unchanged",
}

_COMPARE_LUCK = 0.025  # in each direction, for two targets to differ by more than noise


@dataclass(frozen=True)
class StructureChange:
    """The declared nodes and edges that came or went."""

    nodes_added: list[str]
    nodes_removed: list[str]
    edges_added: list[Edge]
    edges_removed: list[Edge]

    @classmethod
    def between(cls, old: Structure, new: Structure) -> "StructureChange":
        return cls(
            sorted(set(new.nodes) - set(old.nodes)),
            sorted(set(old.nodes) - set(new.nodes)),
            sorted(set(new.edges) - set(old.edges)),
            sorted(set(old.edges) - set(new.edges)),
        )


@dataclass(frozen=True)
class BlamedEdit:
    """A changed line or sentence, or a whole file."""

    file: str  # from the top of the repository
    line: int  # in the new version
    old: str
    new: str
    commit: str | None  # None: it is not committed
    subject: str | None = None  # of that commit
    kind: str = "text"  # or a file that was `added`, `deleted`, `renamed` or `replaced`
    end_line: int = 0  # the last line of `new`


@dataclass(frozen=True)
class BlamedHunk:
    """Neighbouring edits of a culprit, as a diff shows them."""

    file: str  # or, for a cause outside git, whose prompt it is
    line: int  # of its first change, in the new version
    lines: list[str]  # each begins with "-", "+" or a space
    commit: str | None = None
    subject: str | None = None
    is_needed: bool = False  # its edits are among the culprit's `needs`


@dataclass(frozen=True)
class Culprit:
    """The smallest set of edits that breaks some cases."""

    edits: list[BlamedEdit]
    needs: list[BlamedEdit]  # harmless edits, without which those cannot run
    cases: list[str]
    proven: bool
    commit: str | None = None  # the first at which the cases break; None: it is not committed
    subject: str | None = None  # of that commit
    # What holds all the edits: a sentence, line, statement, definition, file, group or commit.
    level: str = "group"
    outside: dict[str, Any] | None = None  # a cause that is not in the repository
    hunks: list[BlamedHunk] = field(default_factory=list)


@dataclass
class Blame:
    """The result of a search among the edits between two versions."""

    edits: int = 0
    variants: int = 0  # mixes of the two that were run
    unexplained: list[str] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    attempts: int = 0
    model_calls: int = 0  # that were paid for
    notes: list[str] = field(default_factory=list)  # on what is unexplained or unproven
    # What each proven culprit does to its cases by itself, without the other edits.
    causes: list[CauseGroup] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        document = asdict(replace(self, causes=[]))
        del document["causes"]  # they are among the diff's
        return document


class Diff:
    """What changed between two runs. The lists hold sorted case ids.

    It makes a `Comparison` of the runs, has a `Gate` weigh it, and presents the result.
    """

    def __init__(self, old: Run, new: Run, policy: Policy | None = None) -> None:
        comparison = Comparison(old, new, policy or Policy())
        gate = Gate(comparison)
        self.old, self.new = old, new
        self.gate = gate
        self.verdict, self.findings = gate.conclude()
        self.reasons = list(dict.fromkeys(finding.kind for finding in self.findings))

        self.broken = sorted(gate.broken)
        self.fixed = sorted(gate.fixed)
        self.still_failing = sorted(comparison.still_failing - gate.real_flips)
        self.flaky = sorted(gate.flaky)
        self.unconfirmed = sorted(gate.unconfirmed)
        self.unscored = sorted(comparison.unscored)
        self.added = sorted(new.cases.keys() - old.cases.keys())
        self.removed = sorted(old.cases.keys() - new.cases.keys())
        self.edited = sorted(comparison.edited)
        self.quarantined = sorted(new.summary.quarantined)

        self.other_effects = sorted(gate.cases_with_effects("real"))
        approved = gate.cases_with_effects("approved").union(gate.critical_failures(accepted=True))
        self.approved = sorted(approved - gate.real_flips - set(self.other_effects))
        self.path_changes = dict(sorted(gate.path_changes.items()))  # id → (old, new)
        self.cause_of = gate.causes
        explaining = gate.changes.explaining
        self._causes = group_causes(self.cause_of, explaining, gate.real_flips, gate.fixed)
        self.changes = group_changes(gate.changes.found)
        self.calling_differently = gate.changes.calling_differently
        self.structure = StructureChange.between(*comparable_structures(old.manifest, new.manifest))
        self._old_totals, self._new_totals = comparison.totals
        self.spent = Spending()  # by the command: on both sides, their reruns and any search
        self.blame: Blame | None = None  # what `ageval blame` then found

    def __repr__(self) -> str:
        return f"<Diff {self.verdict}: {self.headline}>"

    def to_dict(self) -> dict[str, Any]:
        document = self.document()
        return document | {"details": dict(document["details"])}

    def document(self) -> dict[str, Any]:
        """Return its JSON, with `details` as an iterator of pairs so that it can be streamed."""
        document = {
            "format": FORMAT,
            "verdict": self.verdict,
            "reasons": self.reasons,
            "findings": to_plain(self.findings),
            "old_accuracy": self.old.summary.accuracy,
            "new_accuracy": self.new.summary.accuracy,
            **to_plain(self.lists),
            "other_effects": self.other_effects,
            "approved": self.approved,
            "perhaps_chance": self.perhaps_chance,
            "warnings": self.warnings,
            "diagnostics": [diagnostic.to_dict() for diagnostic in self.diagnostics],
            "metrics": self.metrics,
            "tags": self.tags,
            "worst_tag": self.worst_tag,
            "cost": self.cost,
            "spent": self.spent.to_dict(),
            "structure": to_plain(asdict(self.structure)),
            "path_changes": [
                {"id": case_id, "old": list(old), "new": list(new)}
                for case_id, (old, new) in self.path_changes.items()
            ],
            "causes": [group.to_dict() for group in self.causes],
            "changes": [group.to_dict() for group in self.changes],
            "runs": {"old": self.old.location, "new": self.new.location},
        }
        if self.blame:
            document["blame"] = self.blame.to_dict()
        changed = (self.path_changes, self.cause_of, self.calling_differently, self.approved)
        mentioned = sorted(set().union(*self.lists.values(), *changed))
        document["details"] = ((case_id, self._details(case_id)) for case_id in mentioned)
        return document

    def _details(self, case_id: str) -> dict[str, Any]:
        old, new = self.old, self.new
        case = new.cases.get(case_id) or old.cases[case_id]
        cause = self.cause_of.get(case_id)
        return {
            "input": to_plain(case.inputs if case.turns else case.input),
            "expect": to_plain(case.expect),
            "old": result_to_dict(old.result(case_id)) if case_id in old.cases else None,
            "new": result_to_dict(new.result(case_id)) if case_id in new.cases else None,
            "evidence": self.evidence(case_id),
            "cause": cause.to_dict() if cause else None,
        }

    @property
    def causes(self) -> list[CauseGroup]:
        """The causes. Those of a proven culprit's cases are told from that culprit alone."""
        if not (self.blame and self.blame.causes):
            return self._causes
        explained = {case for group in self.blame.causes for case in group.cases}
        others = [group.without(explained) for group in self._causes]
        return self.blame.causes + [group for group in others if group.cases]

    @property
    def lists(self) -> dict[str, list[str]]:
        """The lists of cases, by their keys in the JSON."""
        return {
            "broken": self.broken,
            "fixed": self.fixed,
            "still_failing": self.still_failing,
            "flaky": self.flaky,
            "unconfirmed": self.unconfirmed,
            "unscored": self.unscored,
            "added": self.added,
            "removed": self.removed,
            "edited": self.edited,
            "quarantined": self.quarantined,
        }

    @property
    def perhaps_chance(self) -> dict[str, list[str]]:
        """The cases with a difference that blocks nothing, and is too weakly evidenced to list."""
        gate = self.gate
        listed = gate.real_flips | gate.unconfirmed | gate.fixed | set(self.other_effects)
        steps = (gate.open_paths | gate.open_calls) - listed - gate.open_fixes
        return {
            "fixed": sorted(gate.open_fixes),
            "effects": sorted({effect.case for effect in gate.occasional_effects} - listed),
            "steps": sorted(steps.difference(self.calling_differently, self.path_changes)),
        }

    @property
    def cases_by_outcome(self) -> dict[str, Collection[str]]:
        """The cases that the headline counts, by the codes of `OUTCOME_LABELS` that have any."""
        outcomes: dict[str, Collection[str]] = dict(self.lists)
        del outcomes["still_failing"]
        # A refused call is an effect, though it leaves no score.
        outcomes["unscored"] = set(self.unscored) - set(self.other_effects)
        counted = set().union(*outcomes.values())
        outcomes["quarantined"] = set(self.quarantined) - set(self.old.summary.quarantined)
        # Any other case is counted once, under the first of these that it is in.
        for outcome, case_ids in (
            ("critical", set(self.gate.critical_failures(accepted=False))),
            ("effects", set(self.other_effects)),
            ("approved", self.gate.cases_with_effects("approved")),
            ("settings", self.gate.comparison.under_other_settings),
            ("tools", set(self.calling_differently)),
            ("path", set(self.path_changes)),
            ("unchanged", set(self.new.cases)),
        ):
            outcomes[outcome] = case_ids - counted
            counted |= case_ids
        return {outcome: case_ids for outcome, case_ids in outcomes.items() if case_ids}

    @property
    def headline(self) -> str:
        """What changed, as in "1 broken, 1 fixed, 4 unchanged"."""
        counts = [
            f"{len(case_ids):,} {OUTCOME_LABELS[outcome]}"
            for outcome, case_ids in self.cases_by_outcome.items()
        ]
        return ", ".join(counts) or "no cases"

    def evidence(self, case_id: str) -> str | None:
        """Return words such as "3 of 3 before, 0 of 7 now", if a side repeated the case."""
        if case_id not in self.old.cases or case_id not in self.new.cases:
            return None
        old, new = self.old.result(case_id), self.new.result(case_id)
        is_scored = "unscored" not in (old.status, new.status)
        is_repeated = len(old.attempts) + len(new.attempts) > 2
        if not (is_scored and is_repeated):
            return None
        old_passes, old_attempts = count_passes(old.attempts)
        new_passes, new_attempts = count_passes(new.attempts)
        return f"{old_passes} of {old_attempts} before, {new_passes} of {new_attempts} now"

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """Each metric on both sides, over the unedited cases that both scored."""
        regressed = {delta.name for delta in self.gate.regressed}
        metrics = _compare_averages(self._old_totals.overall, self._new_totals.overall)
        return {name: values | {"regressed": name in regressed} for name, values in metrics.items()}

    @property
    def tags(self) -> dict[str, dict[str, Any]]:
        """The number of cases and the metrics of each tag."""
        old, new = self._old_totals.tags, self._new_totals.tags
        return {
            tag: {"cases": new[tag].cases, "metrics": _compare_averages(old[tag], new[tag])}
            for tag in sorted(new)
        }

    @property
    def worst_tag(self) -> str | None:
        """The tag that lost the most accuracy, or else the most on a core metric."""
        tags = self.tags
        for directions in ({"accuracy": 1}, CORE_METRICS):
            losses = {tag: _worst_loss(tags[tag]["metrics"], directions) for tag in tags}
            if worse := [tag for tag in tags if losses[tag] > 0]:
                return max(worse, key=lambda tag: (losses[tag], tags[tag]["cases"]))
        return None

    @property
    def cost(self) -> dict[str, Any]:
        """The cost of one pass over the cases that are on both sides."""
        old, new = self._old_totals, self._new_totals
        old_nodes, new_nodes = old.ledger.hotspots(), new.ledger.hotspots()
        old_usage, new_usage = old.usage.to_dict(), new.usage.to_dict()
        return {
            "old_calls": round_count(old_nodes["total_calls"]),
            "new_calls": round_count(new_nodes["total_calls"]),
            "delta": round_count(new_nodes["total_calls"] - old_nodes["total_calls"]),
            "nodes": {
                node: {
                    "old": round_count(old_nodes["calls"].get(node, 0)),
                    "new": round_count(new_nodes["calls"].get(node, 0)),
                }
                for node in sorted({*old_nodes["calls"], *new_nodes["calls"]})
            },
            **{name: {"old": old_usage[name], "new": new_usage[name]} for name in old_usage},
            "dollars": {"old": old.dollars.total, "new": new.dollars.total},
            "dollars_by_node": self._dollars_by("node"),
            "dollars_by_model": self._dollars_by("model"),
            "cacheable": self.gate.comparison.shift.cacheable,
            "parts": self.gate.comparison.shift.moves,
        }

    def _dollars_by(self, kind: str) -> dict[str, dict[str, float | None]]:
        old, new = self._old_totals.dollars.by(kind), self._new_totals.dollars.by(kind)
        return {name: {"old": old.get(name, 0.0), "new": new.get(name, 0.0)} for name in new | old}

    @property
    def warnings(self) -> list[str]:
        """The texts of the diagnostics that `findings` does not hold."""
        texts = note_texts(self.diagnostics)
        if self.verdict == "regression":
            texts += doubt_texts(self.diagnostics)
        return texts

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The diagnostics that the gate weighed, and the notes that a side added as it closed."""
        of_sides = (*self.old.manifest.diagnostics, *self.new.manifest.diagnostics)
        found = list(dict.fromkeys((*self.gate.diagnostics, *of_sides)))
        if self.spent.target.attempts:  # there were reruns or a search to resume
            return [diagnostic for diagnostic in found if diagnostic.code != "nothing_to_resume"]
        return found


def _compare_averages(old: Averages, new: Averages) -> dict[str, dict[str, Any]]:
    old_means, new_means = old.means, new.means
    metrics = {}
    for name in new_means | old_means:
        before, after = old_means.get(name), new_means.get(name)
        delta = None if before is None or after is None else after - before
        metrics[name] = {"old": before, "new": after, "delta": delta}
    return metrics


def _worst_loss(metrics: dict[str, dict[str, Any]], directions: Mapping[str, int]) -> float:
    """Return how far the worst of some metrics moved the wrong way, without rounding errors."""
    gains = []
    for name, direction in directions.items():
        delta = metrics.get(name, {}).get("delta") or 0
        gains.append(delta * direction)
    return round(-float(min(gains)), 9)


def standings(diffs: Sequence[Diff]) -> dict[str, Any]:
    """Return the JSON of `ageval compare`. Each diff is of one target against the first."""
    first = diffs[0].old
    runs = [first, *(diff.new for diff in diffs)]
    no_verdict: dict[str, Any] = {
        "verdict": None,
        "reasons": [],
        "broken": [],
        "fixed": [],
        "flaky": [],
        "within_noise": None,
    }
    targets = [_target_totals(first) | no_verdict]
    targets += [_target_totals(diff.new) | _verdict_against_first(diff) for diff in diffs]
    doubts, warnings, diagnostics = [], [], []
    for diff in diffs:
        if diff.verdict == "inconclusive":
            doubts += [f"{diff.new.manifest.target}: {finding.text}" for finding in diff.findings]
        warnings += diff.warnings
        diagnostics += diff.diagnostics
    case_ids = dict.fromkeys(case_id for run in runs for case_id in run.cases)
    return {
        "format": FORMAT,
        "targets": targets,
        "spent": diffs[-1].spent.to_dict(),
        "cases": [{"id": case_id, "statuses": _statuses(case_id, runs)} for case_id in case_ids],
        "diagnostics": [diagnostic.to_dict() for diagnostic in dict.fromkeys(diagnostics)],
        "warnings": list(dict.fromkeys(doubts + warnings)),
    }


def _target_totals(run: Run) -> dict[str, Any]:
    summary = run.summary
    return {
        "target": run.manifest.target,
        "run": run.location,
        "commit": run.manifest.commit,
        "models": sorted(summary.models),
        "accuracy": summary.accuracy,
        "accuracy_interval": to_plain(summary.interval),
        "node_calls": round_count(summary.ledger.hotspots()["total_calls"]),
        **summary.usage.to_dict(),
        "dollars": summary.dollars_of_pass,
    }


def _verdict_against_first(diff: Diff) -> dict[str, Any]:
    # The same cases ran on both, so a paired test tells more than whether two intervals overlap.
    comparison = diff.gate.comparison
    pairs = list(comparison.pass_pairs.values())
    luck = min(chance_of_fall(pairs), chance_of_fall((new, old) for old, new in pairs))
    return {
        "verdict": diff.verdict,
        "reasons": diff.reasons,
        "broken": diff.broken,
        "fixed": diff.fixed,
        "flaky": diff.flaky,
        "within_noise": luck > _COMPARE_LUCK if comparison.compared else None,
    }


def _statuses(case_id: str, runs: list[Run]) -> list[str | None]:
    """Return a case's status in each run, or None where the run does not have it."""
    return [
        run.summary.not_passing.get(case_id, "pass") if case_id in run.cases else None
        for run in runs
    ]
