"""Turning a thread into a case that replays it: its inputs, checks and stubs, redacted."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.redaction import MASK, Redactor
from ageval.core.text import without_free_text
from ageval.core.values import canonical_json, to_plain
from ageval.datasets.harvest.messages import parse_messages, simplify_input
from ageval.datasets.harvest.threads import (
    ObservedCall,
    ThreadTurn,
    TrafficThread,
    UnusableThread,
    list_behaviours,
)

_RUNAWAY_ROUNDS = 4  # of one node, after which an unfinished turn is taken for a runaway loop


def trim_to_replayable(thread: TrafficThread) -> TrafficThread:
    """Return the turns up to the first that did not reach its end, since a case stops there."""
    turns: list[ThreadTurn] = []
    for turn in thread.turns:
        if turn.input is None or (turn.ending == "unfinished" and not _is_runaway_loop(turn)):
            break
        _mark_hand_offs(turn)
        given = simplify_input(turn.input)
        if turns:
            given = _drop_resent_history(given, turns[0].input)
        turns.append(replace(turn, input=given))
        if turn.ending != "done":
            break
    if not turns:
        raise UnusableThread(
            "its first turn is unfinished: it still runs, was stopped, or waits inside a tool "
            "or at a breakpoint"
        )
    return replace(thread, turns=turns)


def _is_runaway_loop(turn: ThreadTurn) -> bool:
    return any(rounds >= _RUNAWAY_ROUNDS for rounds in Counter(turn.nodes).values())


def _mark_hand_offs(turn: ThreadTurn) -> None:
    """Mark each call that steered the graph, and is named after an agent of this turn."""
    for call in turn.made_calls:
        if call.steers_graph and call.name in map(_hand_off_tool_name, turn.nodes):
            call.status = "handed_off"


def _hand_off_tool_name(node: str) -> str:
    agent = node.rpartition("/")[2]
    return "transfer_to_" + re.sub(r"\s+", "_", agent).lower()


def _drop_resent_history(given: Any, first_input: Any) -> Any:
    """Return only the new messages of a later input, since a case's thread remembers the rest.

    Some clients send the whole conversation with each turn.
    """
    if isinstance(given, dict) and isinstance(first_input, dict):
        return {
            key: _drop_resent_history(item, first_input.get(key)) for key, item in given.items()
        }
    messages, opening = parse_messages(given), parse_messages(first_input)
    if not opening or len(messages) <= len(opening) or messages[: len(opening)] != opening:
        return given
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    if replies and len(messages) == len(given):
        return given[replies[-1] + 1 :]
    return given


def build_case(thread: TrafficThread, case_id: str, source_name: str, redactor: Redactor) -> Case:
    """Return the case that replays a thread. The thread is redacted in place."""
    behaviours = list_behaviours(thread)
    _redact_thread(thread, redactor)
    ending = thread.turns[-1].ending
    fields: dict[str, Any] = {
        "id": case_id,
        "resume": thread.answers,
        "config": {"configurable": thread.metadata} if thread.metadata else None,
        "tags": ["observed"] if ending == "done" else ["observed", ending],
        "meta": {
            "source": redactor.text(source_name),
            "thread": thread.id,
            "observed": [_summarize_turn(turn) for turn in thread.turns],
            "behaviours": list(dict.fromkeys(behaviour.key for behaviour in behaviours)),
        },
        "stubs": build_stubs(thread.made_calls),
        "unstubbed": "refuse",
    }
    turns = [{"input": turn.input, "checks": _build_checks(turn)} for turn in thread.turns]
    if len(turns) == 1:
        fields.update(turns[0])
    else:
        fields["turns"] = turns
    return Case(**fields)


def _build_checks(turn: ThreadTurn) -> list[dict[str, Any]]:
    options: dict[str, Any] = {}
    calls = turn.made_calls
    if any(call.status == "unsure" for call in turn.calls):
        options["asked"] = True
        calls = turn.calls
    if turn.ending in ("error", "unfinished"):
        options["match"] = "superset"  # a fixed agent will go further
    expected = [_expected_call(call) for call in calls if not call.is_retriever]
    if turn.ending == "unfinished":  # nor should it have to repeat itself
        expected = list({canonical_json(call): call for call in expected}.values())
    tools = {"calls": expected, **options} if options else expected
    checks: list[dict[str, Any]] = [{"tools": tools}]
    if turn.ending == "paused" and turn.last_node:
        checks.append({"paused_at": turn.last_node})
    elif turn.ending == "done" and turn.answers:
        checks.append({"paused_at": None})
    return checks


def _expected_call(call: ObservedCall) -> Any:
    args = _stable_arguments(call)
    return {"name": call.name, "args": args} if args else call.name


def _summarize_turn(turn: ThreadTurn) -> str:
    """Return a turn in one line, for the person who reads the case."""
    tools = [f"{call.name} (failed)" if call.failed else call.name for call in turn.made_calls]
    route = " → ".join(tools or turn.nodes)
    if turn.ending == "done":
        return route
    return f"{route}, then {turn.error if turn.ending == 'error' else turn.ending}"


def describe_caveats(thread: TrafficThread, case: Case) -> Iterator[Diagnostic]:
    """Yield a note for each reason why the case may not go as its thread did."""
    if thread.turns[-1].ending in ("error", "unfinished"):
        text = "The thread went wrong, and its case repeats that until the agent is fixed."
        yield note("thread_went_wrong", text)
    for call in thread.made_calls:
        if call.status == "handed_off":
            text = f"{call.name} is a hand-off, which no stub can do, so it really runs."
            yield note("hand_off_runs", text)
        elif call.steers_graph:
            yield note(
                "stub_does_not_steer",
                f"{call.name} also changed the state or the route, and its stub does not. "
                "If it is harmless, make its rule {runs: true}.",
            )
        if call.answers:
            yield note(
                "stub_does_not_interrupt",
                f"An interrupt was answered while {call.name} ran, and its stub asks nothing. "
                "If a middleware asked, add the answer to `resume`.",
            )
    if thread.credentials:
        names = ", ".join(thread.credentials)
        text = f"These values of the config look like credentials, and were left out: {names}."
        yield note("credentials_left_out", text)
    if MASK in canonical_json(case.to_dict()):
        text = f"Something was redacted. Put a made-up value in place of {MASK}."
        yield note("case_redacted", text)


# Stubs

_RuleFields = dict[str, Any]


def build_stubs(calls: Sequence[ObservedCall]) -> dict[str, _RuleFields | list[_RuleFields]]:
    """Return, for each tool, the rule or rules that answer as it did."""
    groups: dict[str, dict[str, list[ObservedCall]]] = defaultdict(dict)
    for call in calls:
        groups[call.name].setdefault(canonical_json(_stable_arguments(call)), []).append(call)
    stubs: dict[str, _RuleFields | list[_RuleFields]] = {}
    for name, by_arguments in groups.items():
        rules = []
        for group in by_arguments.values():
            rules.extend(_build_rules(group))
        # The first rule that fits answers, so the most specific come first.
        rules.sort(key=lambda rule: len(rule.get("when", ())), reverse=True)
        stubs[name] = rules if len(rules) > 1 else rules[0]
    return stubs


def _stable_arguments(call: ObservedCall) -> dict[str, Any]:
    """Return the arguments that another attempt should repeat: no free text, nothing redacted."""
    arguments = without_free_text(call.args)
    return {name: value for name, value in arguments.items() if MASK not in canonical_json(value)}


def _build_rules(calls: list[ObservedCall]) -> list[_RuleFields]:
    """Return rules for calls with the same stable arguments: each answer in turn, then the last."""
    streaks = [(answer, len(list(streak))) for answer, streak in groupby(calls, _stub_answer)]
    rules: list[_RuleFields] = []
    has_parallel_calls = len({call.batch for call in calls}) < len(calls)
    if len(streaks) > 1 and has_parallel_calls:
        # Parallel calls arrive in any order, so only their free text can tell them apart.
        rules += [{"when": call.args, "times": 1, **_stub_answer(call)} for call in calls]
    arguments = _stable_arguments(calls[0])
    condition = {"when": arguments} if arguments else {}
    *earlier, (last_answer, _) = streaks
    rules += [{**condition, "times": times, **answer} for answer, times in earlier]
    rules.append({**condition, **last_answer})
    return rules


def _stub_answer(call: ObservedCall) -> _RuleFields:
    if call.status == "handed_off":
        return {"runs": True}
    return {"raises": call.raised} if call.raised else {"returns": call.result}


# Redaction. A golden set is committed, and a production config is where credentials travel. So the
# rules for a config are much wider than the redactor's: a harmless value that they catch is only
# named in a note.

# What LangGraph, its server and the tracers add to a run's metadata. Headers have dashes,
# and OpenTelemetry's attributes dots.
_FRAMEWORK_METADATA = re.compile(
    r"source|step|writes|parents|tags|created_by|run_attempt|is_langchain_root|counters_since.*"
    r"|(thread|run|graph|assistant|revision|session)_id|(ls|lc|checkpoint|lang[a-z]+)_.*|_.*|.*[-.].*",
    re.IGNORECASE,
)
_CREDENTIAL_NAME = re.compile(
    r"token(?!iz)|jwt|secret|passw|credential|cookie|bearer|authorization|signature|apikey"
)
# These words also name harmless settings, such as `sort_key: date`.
_AMBIGUOUS_WORDS = {
    "key", "keys", "auth", "oauth", "session", "cred", "creds", "pass", "pat", "sig",
}  # fmt: skip
_NUMERIC_SECRET_WORDS = {"pin", "otp", "cvv", "cvc"}
_IDENTIFIER_WORDS = {"id", "ids", "uuid", "sha", "commit", "version", "model"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PLAIN_LABEL = re.compile(r"[a-z_]{1,15}")
_CREDENTIAL_TEXT = re.compile(
    r"\beyJ[\w-]+\.[\w-]+\.[\w-]*"  # a JSON web token
    r"|\A(?i:basic|bearer|token) \S{8,}\Z"
    r"|[?&](?i:sig|[\w-]*signature)="  # a signed URL
)
_RANDOM_TEXT = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16,}")
_MIN_ECHO_LENGTH = 8


def _redact_thread(thread: TrafficThread, redactor: Redactor) -> None:
    """Redact all of a thread at once, so that a secret under a key is masked where it is echoed."""
    config = to_plain(
        {
            key: item
            for key, item in thread.metadata.items()
            if not _FRAMEWORK_METADATA.fullmatch(key)
        }
    )
    masker = _CredentialMasker()
    thread.metadata = masker.mask(config)
    thread.credentials = sorted(set(map(redactor.text, masker.paths)))
    echoes = masker.texts | redactor.echoes(config)
    attributes: list[tuple[Any, str]] = [(thread, "id"), (thread, "metadata")]
    for turn in thread.turns:
        attributes += [(turn, name) for name in ("input", "answers", "error")]
        for call in turn.calls:
            call.result = _parse_tool_result(call.result)
            attributes += [(call, name) for name in ("args", "result", "raised", "answers")]
    values = [to_plain(getattr(owner, name)) for owner, name in attributes]
    for (owner, name), value in zip(attributes, redactor.data(values, echoes), strict=True):
        setattr(owner, name, value)


def _parse_tool_result(result: Any) -> Any:
    """Return the data behind a tool's message, if LangChain would write it as the same text."""
    if not (isinstance(result, str) and result.startswith(("{", "["))):
        return result
    try:
        data = json.loads(result)
    except ValueError:
        return result
    return data if data and json.dumps(data, ensure_ascii=False) == result else result


class _CredentialMasker:
    """Masks the credentials in a config, and keeps their paths and their texts."""

    def __init__(self) -> None:
        self.paths: list[str] = []
        self.texts: set[str] = set()  # those long enough to be masked wherever else they appear

    def mask(self, value: Any, path: str = "") -> Any:
        if isinstance(value, dict):
            prefix = f"{path}." if path else ""
            return {key: self.mask(item, prefix + key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask(item, path) for item in value]
        if not _is_credential(path, value):
            return value
        self.paths.append(path)
        # A tool may be given the token of `Bearer TOKEN` without its scheme.
        texts = (str(value), str(value).partition(" ")[2])
        self.texts.update(text for text in texts if len(text) >= _MIN_ECHO_LENGTH)
        return MASK


def _is_credential(path: str, value: Any) -> bool:
    if isinstance(value, bool) or not value:
        return False
    words = [word.lower() for word in _WORD.findall(path)]
    if _NUMERIC_SECRET_WORDS.intersection(words):
        return True
    if not isinstance(value, str):
        return False
    if _CREDENTIAL_NAME.search(path.lower()) or _CREDENTIAL_TEXT.search(value):
        return True
    if words and words[-1] in _IDENTIFIER_WORDS:
        return False
    if _AMBIGUOUS_WORDS.intersection(words) and not _PLAIN_LABEL.fullmatch(value):
        return True
    return bool(_RANDOM_TEXT.search(value))
