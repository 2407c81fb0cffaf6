"""The cases as data, which the page's script lists, filters and opens."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ageval.analysis.changes.change import OUTCOMES
from ageval.analysis.diff import Diff
from ageval.analysis.paths import Wiring, supersteps
from ageval.analysis.run import Run
from ageval.core.records import CaseResult, Edge
from ageval.reports import wording
from ageval.reports.case_view import story_of
from ageval.reports.conversation import conversation
from ageval.reports.view import View
from ageval.reports.words import word_diffs

MOST_CASES = 10_000  # those with something to report come first
_MOST_STEPS = 200
_QUIET = (
    "critical and failing",
    "under other settings",
    "calling tools differently",
    "on another path",
)
_LONGEST_TEXT = 4_000


def cases_data(subject: Run | Diff, view: View) -> dict[str, Any]:
    diff = subject if isinstance(subject, Diff) else None
    runs = [subject.old, subject.new] if isinstance(subject, Diff) else [subject]
    outcomes, notes = _outcomes(view, runs[-1], diff), {}
    shown = list(outcomes)[:MOST_CASES]
    for group in view.groups:
        notes.update(dict.fromkeys(group.ids, group.note))
    causes = {case_id: index for index, why in enumerate(view.causes) for case_id in why.ids}
    routes, cases = _Routes(runs), []
    for case_id in shown:
        results = [run.result(case_id) if case_id in run.cases else None for run in runs]
        cases.append(
            {
                "id": case_id,
                "outcomes": outcomes[case_id],
                "note": _clipped(notes[case_id](case_id)) if case_id in notes else "",
                "tags": (runs[-1].cases.get(case_id) or runs[0].cases[case_id]).tags,
                "cause": causes.get(case_id),
                "route": routes.index(results),
                **_story(results, diff, case_id),
            }
        )
    named = (name for names in outcomes.values() for name in names)
    return {
        "sides": ["Before", "Now"] if diff else ["This run"],
        "causes": [why.text for why in view.causes],
        "routes": [{"node": nodes, "edge": edges} for nodes, edges in routes.known],
        "outcomes": list(dict.fromkeys([*(group.name for group in view.groups), *named])),
        "leftOut": len(outcomes) - len(shown),
        "cases": cases,
    }


def _outcomes(view: View, run: Run, diff: Diff | None) -> dict[str, list[str]]:
    """Each case's outcomes, in the order that the page lists the cases."""
    outcomes: dict[str, list[str]] = defaultdict(list)
    # Counted as the headline counts them, so that no two numbers on the page disagree.
    tally = diff.tally if diff else {}
    quiet = [(words, sorted(tally[words])) for words in _QUIET if words in tally]
    for name, ids in [*((each.name, each.ids) for each in view.groups), *quiet]:
        for case_id in ids:
            outcomes[case_id].append(name)
    for case_id in run.cases:
        outcomes.setdefault(case_id, ["pass" if view.verdict == "run" else "still_passing"])
    # A known failure is no news, unless something else about it changed.
    last = (["still_failing"], ["still_passing"], ["pass"])
    return dict(sorted(outcomes.items(), key=lambda item: item[1] in last))


def _story(results: list[CaseResult | None], diff: Diff | None, case_id: str) -> dict[str, Any]:
    story = story_of(results, diff.cause_of.get(case_id) if diff else None)
    attempts = [result.typical for result in results if result]
    changes = diff.gate.changes.found.get(case_id, ()) if diff else ()
    talk = conversation(
        attempts, {each.tool for each in changes if each.kind in OUTCOMES and each.tool}
    )
    return {
        "talk": _clipped(talk[:_MOST_STEPS]) if len(attempts) == len(results) else [],
        "given": _clipped(story.given),
        "beats": _clipped(story.beats[:_MOST_STEPS]),
        "moreSteps": max(0, len(story.beats) - _MOST_STEPS),
        "endings": _clipped(story.endings),
        "words": _clipped(word_diffs(*attempts)) if len(attempts) == 2 else [],
    }


def _clipped(value: Any) -> Any:
    if isinstance(value, str):
        return wording.clip(value, _LONGEST_TEXT)
    return list(map(_clipped, value)) if isinstance(value, list | tuple) else value


class _Routes:
    """The nodes and edges that a case used on any side. Thousands of cases share a few."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._wirings = [Wiring(run.manifest.structure) for run in runs]
        self.known: dict[tuple[Any, Any], int] = {}

    def index(self, results: list[CaseResult | None]) -> int:
        nodes, edges = set[str](), set[Edge]()
        for wiring, result in zip(self._wirings, results, strict=True):
            for trial in result.trials if result else ():
                nodes.update({step.node for step in trial.steps})
                if result and not result.case.node:  # which runs alone, and takes no edge
                    edges.update(wiring.edges_taken(supersteps(trial.steps)))
        route = (tuple(sorted(nodes)), tuple(sorted(edges)))
        return self.known.setdefault(route, len(self.known))
