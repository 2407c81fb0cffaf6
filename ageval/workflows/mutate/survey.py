"""The faults that can be planted in a target, and the cases that reach each. It reads records."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, get_args

from ageval.analysis.paths import DeclaredEdges, supersteps
from ageval.analysis.value_diff import as_text
from ageval.core.answers import content_text
from ageval.core.cases import Case
from ageval.core.nested import leaves
from ageval.core.records import Attempt, Call, Structure
from ageval.core.redaction import MASK
from ageval.core.tools import tool_names
from ageval.core.values import canonical_json, to_plain
from ageval.core.volatile import mask_clock
from ageval.environment.instructions import list_instructions
from ageval.environment.world import EMPTIED, RENUMBERED, FaultKind, InjectedFault

Reach = dict[InjectedFault, list[str]]  # the cases that get to each fault
Seen = Sequence[tuple[Case, Sequence[Attempt]]]


def survey(seen: Seen, structure: Structure, texts: Mapping[str, Any]) -> Reach:
    """`seen` holds the unchanged target's passing attempts."""
    firsts = [attempts[0] for _, attempts in seen]
    attempts = [each for _, attempts in seen for each in attempts]
    routed = [each for case, attempts in seen if not case.node for each in attempts]
    found: dict[InjectedFault, dict[str, None]] = defaultdict(dict)
    for fault, case in (
        *_sentences(seen, texts),
        *_tools(firsts, attempts, texts),
        *_routes(routed, structure),
        *_nodes(attempts, structure),
    ):
        found[fault].update({case: None} if case else {})
    kinds = get_args(FaultKind)
    return {each: list(found[each]) for each in sorted(found, key=lambda f: kinds.index(f.kind))}


def sample(reach: Reach, limit: int) -> Reach:
    """As many of each kind as of another, and evenly spread within it."""
    kinds = [[each for each in reach if each.kind == kind] for kind in get_args(FaultKind)]
    taken = [each.kind for row in zip_longest(*kinds) for each in row if each][:limit]
    counts = ((faults, taken.count(faults[0].kind)) for faults in kinds if faults)
    chosen = (faults[n * len(faults) // count] for faults, count in counts for n in range(count))
    return {fault: reach[fault] for fault in chosen}


def _model_calls(attempt: Attempt) -> Iterator[tuple[str | None, Call]]:
    """Those that a link can amend, each with its node."""
    for node, calls in (*((s.node, s.calls) for s in attempt.steps), (None, attempt.outside)):
        yield from ((node, call) for call in calls if call.given and not call.direct)


def _sentences(seen: Seen, texts: Mapping[str, Any]) -> Iterator[tuple[InjectedFault, str]]:
    """A sentence that one case alone is given, with words of its own in it, is a template."""
    cases: dict[tuple[str | None, str], list[Case]] = defaultdict(list)
    for case, attempts in seen:
        first, *others = (_instructions(case, each, texts) for each in attempts)
        for told in (told for told in first if all(told in each for each in others)):
            cases[told].append(case)
    for (node, sentence), given in cases.items():
        if len(given) == 1:
            sentence = _without_fillings(sentence, given[0])
        if re.search(r"\w", sentence.replace(MASK, "")):
            yield from ((InjectedFault("prompt", node, text=sentence), case.id) for case in given)


def _instructions(
    case: Case, attempt: Attempt, texts: Mapping[str, Any]
) -> dict[tuple[str | None, str], None]:
    """Its sentences, by node. With no system message, a template stands in the user's."""
    replies = (attempt.reply_to(call) for call in attempt.calls)
    quotable = [to_plain(case.inputs), *replies, *(call.result for call in attempt.calls)]
    quoted = " ".join(word for leaf in leaves(quotable) for word in str(leaf).split())
    told: dict[tuple[str | None, str], None] = {}
    for node, call in _model_calls(attempt):
        text = texts.get(call.given.instructions if call.given else "") or _opening(attempt, call)
        for sentence in list_instructions(mask_clock(text, attempt.started)):
            told |= {} if sentence in quoted else {(node, sentence): None}
    return told


def _opening(attempt: Attempt, call: Call) -> str:
    first: dict[str, Any] = next(iter(attempt.messages_given_to(call)), {})
    return content_text(first.get("content")) if first.get("role") == "user" else ""


def _without_fillings(sentence: str, case: Case) -> str:
    values = {
        str(each) for each in leaves(to_plain([case.inputs, case.config, case.context])) if each
    }
    for value in sorted(values - {"user", "human"}, key=len, reverse=True):
        words = re.escape(" ".join(value.split()))
        sentence = re.sub(rf"(?<![\w\[]){words}(?!\w)", MASK, sentence) if words else sentence
    return sentence


def _tools(
    firsts: list[Attempt], attempts: list[Attempt], texts: Mapping[str, Any]
) -> Iterator[tuple[InjectedFault, str | None]]:
    calls = [(each.case, call) for each in attempts for call in each.calls if call.kind != "model"]
    # A link never sees the first kind, and a hand-off has no result to spoil.
    beyond = {call.name for _, call in calls if call.ran_as or _is_hand_off(call.result)}
    for attempt in firsts:
        for node, call in _model_calls(attempt):
            for name in sorted(_offered(call, texts)):
                yield InjectedFault("tool_definition", node, name), attempt.case
                if name not in beyond:
                    yield InjectedFault("tool_result", tool=name, text=EMPTIED), None
    for case, call in calls:
        if call.name not in beyond and not call.error:
            yield InjectedFault("tool_result", tool=call.name, text=EMPTIED), case
            if re.search(r"(?<![\w.\\])\d", as_text(call.result)):
                yield InjectedFault("tool_result", tool=call.name, text=RENUMBERED), case


def _is_hand_off(result: Any) -> bool:
    return isinstance(result, dict) and result.keys() >= {"goto", "update"}


def _offered(call: Call, texts: Mapping[str, Any]) -> Iterator[str]:
    """Without one that the model is forced to call: a provider would only refuse the request."""
    assert call.given
    forced = canonical_json(texts.get(call.given.settings, {}).get("tool_choice"))
    for digest in texts.get(call.given.tools, ()):
        try:
            names = tool_names(json.loads(texts.get(digest, "")))
        except ValueError:  # a mask may have broken it
            continue
        yield from (name for name in names if canonical_json(name) not in forced)


def _routes(
    attempts: list[Attempt], structure: Structure
) -> Iterator[tuple[InjectedFault, str | None]]:
    wiring, takers = DeclaredEdges(structure), defaultdict(list)
    for attempt in attempts:
        for edge in wiring.edges_taken(supersteps(attempt.steps)):
            takers[edge].append(attempt.case)
    targets = defaultdict(list)
    for source, target in sorted({*structure.conditional, *takers} - wiring.plain):
        targets[source].append(target)
    for source, edges in targets.items():
        choices = [to for to in edges if takers[source, to] or not _is_spare(to, edges)]
        for turn in zip(choices, choices[1:] + choices[:1], strict=True) if choices[1:] else ():
            fault = InjectedFault("route", source, turn=turn)
            yield from ((fault, case) for case in [None, *takers[source, turn[0]]])


def _is_spare(target: str, edges: list[str]) -> bool:
    """`create_agent` draws an edge from the model back to the model, which few agents can take."""
    is_model = re.search(r"(^|/|\.before_)model$", target)
    return bool(is_model) and any(each.rpartition("/")[2] == "tools" for each in edges)


def _nodes(
    attempts: list[Attempt], structure: Structure
) -> Iterator[tuple[InjectedFault, str | None]]:
    """One that runs and never writes has no update to drop. A subgraph's is its nodes'."""
    steps = [(step, each.case) for each in attempts for step in each.steps]
    names = dict.fromkeys([*structure.nodes, *(step.node for step, _ in steps)])
    ran, parents = (
        {step.node for step, _ in steps},
        {name.rpartition("/")[0] for name in structure.nodes},
    )
    yield from (
        (InjectedFault("node", s.node), case)
        for s, case in steps
        if s.written and s.node not in parents
    )
    yield from ((InjectedFault("node", name), None) for name in names if name not in ran | parents)
