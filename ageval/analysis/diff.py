"""A diff: two runs compared, with the verdict."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any

from ageval.analysis.blame import Blame
from ageval.analysis.causes import group_causes
from ageval.analysis.changes import group_changes
from ageval.analysis.comparison import Comparison
from ageval.analysis.flips import evidence
from ageval.analysis.gate import Gate
from ageval.analysis.metrics import CORE, Averages
from ageval.analysis.policy import Policy
from ageval.analysis.run import FORMAT, Run, result_document
from ageval.analysis.sight import drawn_alike
from ageval.analysis.summary import tidy
from ageval.core.diagnostics import Diagnostic, doubt_texts, note_texts
from ageval.core.records import Edge, Structure
from ageval.core.values import to_plain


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


class Diff:
    """What changed between two runs. The lists hold sorted case ids."""

    def __init__(self, old: Run, new: Run, policy: Policy | None = None) -> None:
        comparison = Comparison(old, new, policy or Policy())
        self.gate = gate = Gate(comparison)
        self.old, self.new = old, new
        self.verdict, self.findings = gate.conclude()
        self.reasons = list(dict.fromkeys(finding.kind for finding in self.findings))

        self.broken = sorted(gate.broken)
        self.fixed = sorted(comparison.fixed)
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
        self.path_changes = dict(sorted(comparison.path_changes.items()))  # id → (old, new)
        self.cause_of = comparison.causes
        explaining = gate.changes.explaining
        self.causes = group_causes(self.cause_of, explaining, gate.real_flips, comparison.fixed)
        self.changes = group_changes(gate.changes.found)
        self.calling_differently = gate.changes.calling_differently
        self.structure = StructureChange.between(*drawn_alike(old.manifest, new.manifest))
        self._totals = comparison.totals
        self.blame: Blame | None = None  # what `ageval blame` then found

    def __repr__(self) -> str:
        return f"<Diff {self.verdict}: {self.headline}>"

    def to_dict(self) -> dict[str, Any]:
        document = self.document()
        return document | {"details": dict(document["details"])}

    def document(self) -> dict[str, Any]:
        """Its JSON, with `details` as an iterator of pairs so that it can be streamed."""
        changed = (self.path_changes, self.cause_of, self.calling_differently, self.approved)
        named = sorted(set().union(*self.lists.values(), *changed))
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "reasons": self.reasons,
            "findings": to_plain(self.findings),
            "old_accuracy": self.old.summary.accuracy,
            "new_accuracy": self.new.summary.accuracy,
            **to_plain(self.lists),
            "other_effects": self.other_effects,
            "approved": self.approved,
            "warnings": self.warnings,
            "diagnostics": [each.to_dict() for each in self.diagnostics],
            "metrics": self.metrics,
            "tags": self.tags,
            "worst_tag": self.worst_tag,
            "cost": self.cost,
            "structure": to_plain(asdict(self.structure)),
            "path_changes": [
                {"id": case_id, "old": list(old), "new": list(new)}
                for case_id, (old, new) in self.path_changes.items()
            ],
            "causes": [group.to_dict() for group in self.causes],
            "changes": [group.to_dict() for group in self.changes],
            "runs": {"old": self.old.location, "new": self.new.location},
            **({"blame": self.blame.to_dict()} if self.blame else {}),
            "details": ((case_id, self._details(case_id)) for case_id in named),
        }

    def _details(self, case_id: str) -> dict[str, Any]:
        old, new = (
            run.result(case_id) if case_id in run.cases else None for run in (self.old, self.new)
        )
        case = self.new.cases.get(case_id) or self.old.cases[case_id]
        cause = self.cause_of.get(case_id)
        return {
            "input": to_plain(case.inputs if case.turns else case.input),
            "expect": to_plain(case.expect),
            "old": result_document(old) if old else None,
            "new": result_document(new) if new else None,
            "evidence": self.evidence(case_id),
            "cause": cause.to_dict() if cause else None,
        }

    @property
    def lists(self) -> dict[str, list[str]]:
        names = ("broken", "fixed", "still_failing", "flaky", "unconfirmed", "unscored")
        return {n: getattr(self, n) for n in (*names, "added", "removed", "edited", "quarantined")}

    @property
    def tally(self) -> dict[str, Collection[str]]:
        """The cases that the headline counts, under its words."""
        tally: dict[str, Collection[str]] = {
            name: ids for name, ids in self.lists.items() if name != "still_failing"
        }
        if "unscored" in tally:  # a refused call is an effect, though it leaves no score
            tally["unscored"] = set(self.unscored) - set(self.other_effects)
        named = set().union(*tally.values())
        tally["newly quarantined"] = set(tally.pop("quarantined")) - {*self.old.summary.quarantined}
        for words, ids in (
            ("critical and failing", set(self.gate.critical_failures(accepted=False))),
            ("with other effects", set(self.other_effects)),
            ("with approved effects", self.gate.cases_with_effects("approved")),
            ("under other settings", set().union(*self.gate.comparison.swayed.values())),
            ("calling tools differently", set(self.calling_differently)),
            ("on another path", set(self.path_changes)),
            ("unchanged", set(self.new.cases)),
        ):
            tally[words] = ids - named
            named |= ids
        return {words: ids for words, ids in tally.items() if ids}

    @property
    def headline(self) -> str:
        """What changed, as in "1 broken, 1 fixed, 4 unchanged"."""
        return ", ".join(f"{len(ids):,} {words}" for words, ids in self.tally.items()) or "no cases"

    def evidence(self, case_id: str) -> str | None:
        """As in "3 of 3 before, 0 of 7 now", for a case that was attempted more than once."""
        if case_id not in self.old.cases or case_id not in self.new.cases:
            return None
        old, new = self.old.result(case_id), self.new.result(case_id)
        is_scored = "unscored" not in (old.status, new.status)
        is_repeated = len(old.attempts) + len(new.attempts) > 2
        return evidence(old, new) if is_scored and is_repeated else None

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """Over the unedited cases that both sides scored."""
        regressed = {movement.name for movement in self.gate.regressed}
        changes = _changes(*(side.overall for side in self._totals))
        return {name: each | {"regressed": name in regressed} for name, each in changes.items()}

    @property
    def tags(self) -> dict[str, dict[str, Any]]:
        old, new = (side.tags for side in self._totals)
        return {
            tag: {"cases": new[tag].cases, "metrics": _changes(old[tag], new[tag])}
            for tag in sorted(new)
        }

    @property
    def worst_tag(self) -> str | None:
        """The tag that lost the most accuracy, or else the most on a core metric."""
        tags = self.tags
        for measures in ({"accuracy": 1}, CORE):
            losses = {tag: _worst_loss(tags[tag]["metrics"], measures) for tag in tags}
            if hurt := [tag for tag in tags if losses[tag] > 0]:
                return max(hurt, key=lambda tag: (losses[tag], tags[tag]["cases"]))
        return None

    @property
    def cost(self) -> dict[str, Any]:
        """One pass over the cases that are on both sides."""
        old, new = (side.ledger.hotspots() for side in self._totals)
        usage = [side.usage.to_dict() for side in self._totals]
        return {
            "old_calls": tidy(old["total_calls"]),
            "new_calls": tidy(new["total_calls"]),
            "delta": tidy(new["total_calls"] - old["total_calls"]),
            "nodes": {
                node: {
                    "old": tidy(old["calls"].get(node, 0)),
                    "new": tidy(new["calls"].get(node, 0)),
                }
                for node in sorted({*old["calls"], *new["calls"]})
            },
            **{name: {"old": usage[0][name], "new": usage[1][name]} for name in usage[0]},
            "dollars": {"old": self._totals[0].bill.total, "new": self._totals[1].bill.total},
            **{f"dollars_by_{kind}": self._dollars_by(kind) for kind in ("node", "model")},
        }

    def _dollars_by(self, kind: str) -> dict[str, dict[str, float | None]]:
        old, new = (side.bill.by(kind) for side in self._totals)
        return {name: {"old": old.get(name, 0.0), "new": new.get(name, 0.0)} for name in new | old}

    @property
    def warnings(self) -> list[str]:
        """The texts of the diagnostics that `findings` does not hold."""
        texts = note_texts(self.diagnostics)
        return texts + doubt_texts(self.diagnostics) if self.verdict == "regression" else texts

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Those that the gate weighed, and the notes that a side added as it closed."""
        late = (*self.old.manifest.diagnostics, *self.new.manifest.diagnostics)
        return list(dict.fromkeys((*self.gate.diagnostics, *late)))


def _changes(old: Averages, new: Averages) -> dict[str, dict[str, Any]]:
    before, after = old.means, new.means
    changes = {}
    for name in {**after, **before}:
        one, other = before.get(name), after.get(name)
        delta = None if one is None or other is None else other - one
        changes[name] = {"old": one, "new": other, "delta": delta}
    return changes


def _worst_loss(changes: dict[str, dict[str, Any]], directions: dict[str, int]) -> float:
    deltas = ((changes.get(name, {}).get("delta") or 0) * sign for name, sign in directions.items())
    return round(-float(min(deltas)), 9)
