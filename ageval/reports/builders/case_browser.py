"""The data of the `CaseBrowser`, which the HTML page's script lists, filters and opens.

Each case comes with its steps, with its conversation if a model's messages were seen, and with the
words that changed in its output. Tuples reach the script as arrays, so `html/story.js` depends on
the order of their fields.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ageval.analysis.changes import OUTCOME_KINDS
from ageval.analysis.diff import OUTCOME_LABELS, Diff
from ageval.analysis.paths import DeclaredEdges, supersteps
from ageval.analysis.run import Run
from ageval.analysis.scored_checks import scored_checks
from ageval.core.answers import content_text, role_and_content
from ageval.core.cases import Case
from ageval.core.nested import parse_if_json
from ageval.core.records import Attempt, CaseResult, Edge
from ageval.core.text import clip
from ageval.core.values import plural, to_plain
from ageval.reports.builders.answers import known_answer, known_texts, word_diffs
from ageval.reports.builders.case import build_story, format_in_full, results_in_runs
from ageval.reports.builders.conversation import ConversationRow, build_conversation
from ageval.reports.builders.turns import RecordedTurn, recorded_turns, users_words
from ageval.reports.document import CaseList, CauseRow
from ageval.reports.wording import WORD_BY_STATUS

MAX_CASES = 10_000  # those with something to report come first
_MAX_STEPS = 200
_MAX_TEXT_LENGTH = 4_000
_MAX_ROW_TEXT_LENGTH = 200
_MAX_SEARCHED_LENGTH = 20_000  # of the distinct words of one case
_LONG_BADGES = ("critical", "settings", "tools", "path")  # outcomes whose codes say too little


def build_browser_data(
    subject: Run | Diff, case_lists: Sequence[CaseList], causes: Sequence[CauseRow] = ()
) -> dict[str, Any]:
    """Return all that the page's script knows about the cases."""
    diff = subject if isinstance(subject, Diff) else None
    runs = [subject.old, subject.new] if isinstance(subject, Diff) else [subject]
    filters = _diff_filters(diff, case_lists) if diff else _run_filters(runs[0], case_lists)
    filters_by_case = defaultdict(list)
    for outcome, (_, ids) in filters.items():
        for case_id in ids:
            filters_by_case[case_id].append(outcome)
    outcome_by_case = _outcome_by_case(case_lists, runs[-1], diff)
    list_by_case: dict[str, CaseList] = {}
    for case_list in case_lists:
        list_by_case.update(dict.fromkeys(case_list.ids, case_list))
    cause_index_by_case: dict[str, int] = {}
    for index, cause in enumerate(causes):
        cause_index_by_case.update(dict.fromkeys(cause.ids, index))

    routes = _RouteIndex(runs)
    cases = []
    for case_id in list(outcome_by_case)[:MAX_CASES]:
        results = results_in_runs(case_id, runs)
        case = runs[-1].cases.get(case_id) or runs[0].cases[case_id]
        note = list_by_case[case_id].note(case_id) if case_id in list_by_case else ""
        cases.append(
            {
                "id": case_id,
                "outcome": outcome_by_case[case_id],
                "filters": filters_by_case[case_id],
                "note": _clip_texts(note),
                "tags": case.tags,
                "cause": cause_index_by_case.get(case_id),
                "route": routes.add(results),
                **_case_details(case_id, results, diff),
            }
        )

    return {
        "sides": ["Before", "Now"] if diff else ["This run"],
        "causes": [cause.text for cause in causes],
        "routes": [{"node": nodes, "edge": edges} for nodes, edges in routes.index_by_route],
        "filters": [(outcome, label, len(ids)) for outcome, (label, ids) in filters.items() if ids],
        "badges": {outcome: OUTCOME_LABELS[outcome] for outcome in _LONG_BADGES},
        "leftOut": len(outcome_by_case) - len(cases),
        "cases": cases,
    }


# The buttons above the list, by outcome: the words of each, and its cases. They are worded and
# counted as in the headline. A few more stand for cases that the headline does not name.
_Filters = dict[str, tuple[str, Collection[str]]]


def _diff_filters(diff: Diff, case_lists: Sequence[CaseList]) -> _Filters:
    counted = diff.cases_by_outcome
    filters: _Filters = {name: (OUTCOME_LABELS[name], ids) for name, ids in counted.items()}
    listed = {case_list.outcome: case_list.ids for case_list in case_lists}
    filters["still_failing"] = ("still failing", listed.get("still_failing", ()))
    if len(listed.get("quarantined", ())) > len(counted.get("quarantined", ())):
        filters["in_quarantine"] = ("in quarantine", listed["quarantined"])
    return filters


def _run_filters(run: Run, case_lists: Sequence[CaseList]) -> _Filters:
    filters: _Filters = {
        case_list.outcome: (WORD_BY_STATUS.get(case_list.outcome, case_list.outcome), case_list.ids)
        for case_list in case_lists
    }
    passed = run.cases.keys() - run.summary.not_passing.keys()
    return filters | {"pass": ("passed" if run.summary.overall.checked else "ran", passed)}


def _outcome_by_case(case_lists: Sequence[CaseList], run: Run, diff: Diff | None) -> dict[str, str]:
    """Return the outcome that labels each case, in the order in which the page lists them."""
    lists = [(case_list.outcome, case_list.ids) for case_list in case_lists]
    for outcome, ids in diff.cases_by_outcome.items() if diff else ():
        if outcome != "unchanged":
            lists.append((outcome, sorted(ids)))
    # A known failure is no news, unless something else about it changed.
    lists.sort(key=lambda pair: pair[0] == "still_failing")
    lists.append(("still_passing" if diff else "pass", list(run.cases)))

    outcomes: dict[str, str] = {}
    for outcome, ids in lists:
        for case_id in ids:
            outcomes.setdefault(case_id, outcome)
    return outcomes


def _case_details(
    case_id: str, results: list[CaseResult | None], diff: Diff | None
) -> dict[str, Any]:
    """Return what the page shows of a case in its row, and when it is opened."""
    story = build_story(results, diff.cause_of.get(case_id) if diff else None)
    cases = [result.case for result in results if result]
    attempts = [result.typical for result in results if result]
    turns = list(map(recorded_turns, cases, attempts))
    conversation = []
    if len(attempts) == len(results):
        changes = diff.gate.changes.found.get(case_id, ()) if diff else ()
        tools = {change.tool for change in changes if change.kind in OUTCOME_KINDS and change.tool}
        conversation = build_conversation(cases, attempts, turns, tools)
    lines = _cut_conversation(conversation)
    diffs = word_diffs(turns[0], turns[1], not conversation) if len(turns) == 2 else []
    shown = {
        "conversation": lines,
        "moreLines": len(conversation) - len(lines),
        "given": story.given,
        "steps": story.rows[:_MAX_STEPS],
        "moreSteps": max(0, len(story.rows) - _MAX_STEPS),
        "endings": story.endings,
        "wordDiffs": diffs,
    }
    return {name: _clip_texts(value) for name, value in shown.items()} | {
        "exchange": _exchange(cases[-1], turns[-1]),
        "words": _searched_words(cases[-1], attempts),
        # What is copied must be whole.
        "json": json.dumps(cases[-1].to_dict(), ensure_ascii=False),
        "checks": [
            _written_checks(result.case, result.typical) if result else [] for result in results
        ],
    }


def _cut_conversation(rows: list[ConversationRow]) -> list[ConversationRow]:
    """Return the first rows, and those of the later ones that are not folded away."""
    return [row for index, row in enumerate(rows) if index < _MAX_STEPS or row.mark != "folded"]


def _exchange(case: Case, turns: list[RecordedTurn]) -> list[str]:
    """Return a row's label, input and answer: of the first turn that fails, or else of all."""
    scores = turns[0].attempt.scores
    failing = [score.turn for score in scores if score.passed is False and score.turn]
    index = min([*failing, len(turns)]) - 1
    inputs = [turn.input for turn in (turns[index : index + 1] if failing else turns)]
    said = " › ".join(format_in_full(users_words(given)) for given in inputs if given is not None)
    label = f"turn {index + 1}" if failing else plural(len(turns), "turn")

    attempt = turns[index].attempt
    answer = known_answer(known_texts(turns)[index])
    if answer is None and not (attempt.error or attempt.paused_at or attempt.output is None):
        answer = format_in_full(attempt.output)
    texts = [clip(" ".join(text.split()), _MAX_ROW_TEXT_LENGTH) for text in (said, answer or "")]
    return [label if case.is_conversation else "input", *texts]


def _written_checks(case: Case, attempt: Attempt) -> list[str]:
    """Return the JSON of the check behind each score, or "" for one that the case does not hold."""
    return [
        json.dumps(to_plain(check.written), ensure_ascii=False) if check else ""
        for _, check in scored_checks(case, attempt)
    ]


def _searched_words(case: Case, attempts: Sequence[Attempt]) -> str:
    """Return the distinct words of a case and of what its target did, and none of ours."""
    values: list[Any] = [case.id, list(case.tags), to_plain(case.inputs)]
    for attempt in reversed(attempts):
        values += [attempt.output, list(attempt.said), [reply.output for reply in attempt.replies]]
        values.append(attempt.error.message if attempt.error else None)
    values.append(case.to_dict())
    for attempt in reversed(attempts):
        for call in attempt.calls:
            if call.kind == "model":
                values.append(attempt.reply_to(call))
            else:
                values += [call.name, call.args, call.result, call.error]
        values += [[score.actual for score in attempt.scores], attempt.world]
        values += [[step.node, step.writes] for step in attempt.steps]
    texts = dict.fromkeys(_texts_in(values))
    words = dict.fromkeys(word for text in texts for word in text.split())
    return " ".join(words)[:_MAX_SEARCHED_LENGTH]


def _texts_in(value: Any) -> Iterator[str]:
    """Yield the texts and numbers in plain data, without its keys and the roles of its messages."""
    value = parse_if_json(value)
    if isinstance(value, dict):
        if role_and_content(value)[0] in ("user", "assistant", "tool", "system"):
            value = {"text": content_text(value.get("content")), "calls": value.get("tool_calls")}
        for key, item in value.items():
            if key != "…kept":
                yield from _texts_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _clip_texts(value: Any) -> Any:
    if isinstance(value, str):
        return clip(value, _MAX_TEXT_LENGTH)
    if isinstance(value, list | tuple):
        return [_clip_texts(item) for item in value]
    return value


class _RouteIndex:
    """Numbers the sets of nodes and edges that cases used. Thousands of cases share a few."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._wirings = [DeclaredEdges(run.manifest.structure) for run in runs]
        self.index_by_route: dict[tuple[tuple[str, ...], tuple[Edge, ...]], int] = {}

    def add(self, results: list[CaseResult | None]) -> int:
        """Return the number of all that a case used, in any trial of any run."""
        nodes: set[str] = set()
        edges: set[Edge] = set()
        for wiring, result in zip(self._wirings, results, strict=True):
            if result is None:
                continue
            for trial in result.trials:
                nodes.update({step.node for step in trial.steps})
                if not result.case.node:  # a case of one node runs it alone, and takes no edge
                    edges.update(wiring.edges_taken(supersteps(trial.steps)))
        route = (tuple(sorted(nodes)), tuple(sorted(edges)))
        return self.index_by_route.setdefault(route, len(self.index_by_route))
