"""Turning a thread into a case that replays it: its inputs, checks and stubs, redacted."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ageval.checks.effects import ANY
from ageval.core.cases import OBSERVED, Case
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.redaction import MASK, Redactor
from ageval.core.tools import read_only_setting_line
from ageval.core.values import as_list, canonical_json
from ageval.core.volatile import UUID, has_clock_reading
from ageval.datasets.harvest.arguments import ThreadArguments
from ageval.datasets.harvest.behaviours import list_behaviours, list_routes
from ageval.datasets.harvest.credentials import redact_thread
from ageval.datasets.harvest.inner_work import with_inner_work
from ageval.datasets.harvest.look_ups import LookUps
from ageval.datasets.harvest.messages import REJECTION, parse_messages, simplify_input
from ageval.datasets.harvest.stub_rules import answer_every_call, as_written, build_rules
from ageval.datasets.harvest.threads import ObservedCall, ThreadTurn, TrafficThread, UnusableThread

_RUNAWAY_ROUNDS = 4  # of one node, after which an unfinished turn is taken for a runaway loop


def trim_to_replayable(thread: TrafficThread, look_ups: LookUps) -> TrafficThread:
    """Return the turns up to the first that did not reach its end, since a case stops there."""
    turns: list[ThreadTurn] = []
    for turn in thread.turns:
        if turn.input is None or (turn.ending == "unfinished" and not _is_runaway_loop(turn)):
            break
        turn = with_inner_work(turn, look_ups)
        _mark_answered_by_reviewer(turn)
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


def _mark_answered_by_reviewer(turn: ThreadTurn) -> None:
    """Mark as merely asked for each call that a reviewer rejected, or answered in its place.

    `HumanInTheLoopMiddleware` does so again in the case, so the call's tool is never reached.
    """
    for answer in turn.answers:
        decisions = as_list(answer.get("decisions")) if isinstance(answer, dict) else []
        for decision in decisions:
            calls = [call for call in turn.made_calls if _is_answered_by(decision, call)]
            if calls:
                min(calls, key=lambda call: call.status != "unsure").status = "asked"


def _is_answered_by(decision: Any, call: ObservedCall) -> bool:
    if not isinstance(decision, dict) or decision.get("type") not in ("reject", "respond"):
        return False
    if call.failed and str(call.result).startswith(REJECTION):
        return bool(decision["type"] == "reject")
    return bool(call.result) and call.result == decision.get("message")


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


def name_case(thread: TrafficThread, look_ups: LookUps) -> str:
    """Return the thread's id, or for a random one what the agent did, as in `refund-9d5acb`."""
    if not UUID.fullmatch(thread.id):
        return thread.id
    effects = [call.name for turn in thread.turns for call in _effects_of(turn, look_ups)]
    others = [*thread.turns[-1].nodes, *(call.name for call in thread.made_calls)]
    subject = effects[0] if effects else (others or ["thread"])[-1]
    return f"{subject.rpartition('/')[2]}-{thread.id[-6:]}"  # a UUID may start with the time


def build_case(
    thread: TrafficThread,
    case_id: str,
    source_name: str,
    redactor: Redactor,
    look_ups: LookUps,
    early: Sequence[Collection[str]] = (),
) -> Case:
    """Return the case that replays a thread. The thread is redacted in place.

    `early` has, for each turn, the tools whose effects it may take over from the next.
    """
    redact_thread(thread, redactor)
    arguments = ThreadArguments(thread, look_ups)
    stubs = build_rules(thread, look_ups)
    replaced = {name: stubs.pop(name) for name in _tools_to_run(thread, arguments, look_ups)}
    running = {call.name for call in thread.made_calls if call.runs}
    if not look_ups.may_run:
        called = [call.name for call in thread.made_calls if look_ups.include(call)]
        for name in sorted(running):
            if name in called or look_ups.only_delegates(name):
                stubs[name] = [{"runs": True}]
        answer_every_call(stubs, called)
    answer_every_call(stubs, sorted(look_ups.unavailable - replaced.keys() - running))
    ending = thread.turns[-1].ending
    fields: dict[str, Any] = {
        "id": case_id,
        "resume": thread.answers,
        "config": {"configurable": thread.metadata} if thread.metadata else None,
        "tags": [OBSERVED] if ending == "done" else [OBSERVED, ending],
        "meta": {
            "source": redactor.text(source_name),
            "thread": thread.id,
            "observed": [_summarize_turn(turn) for turn in thread.turns],
            "behaviours": [behaviour.key for behaviour in list_behaviours(thread, look_ups)],
            "routes": list_routes(thread),
        },
        "stubs": as_written(stubs),
        "unstubbed": "refuse_effects" if look_ups.may_run else "refuse",
    }
    if replaced:
        fields["meta"]["look_ups"] = as_written(replaced)
    checks = [_build_checks(turn, arguments, look_ups) for turn in thread.turns]
    if _may_change_turn(thread, look_ups):
        fields["checks"] = _loosen_timing([each[0] for each in checks], early)
    turns = [
        {"input": turn.input, "checks": turn_checks}
        for turn, turn_checks in zip(thread.turns, checks, strict=True)
    ]
    if len(turns) == 1:
        fields.update(turns[0])
    else:
        fields["turns"] = turns
    return Case(**fields)


def _tools_to_run(
    thread: TrafficThread, arguments: ThreadArguments, look_ups: LookUps
) -> Iterator[str]:
    """Yield the look-ups that need no stub, since they still give all that they gave the thread."""
    for name in dict.fromkeys(call.name for call in thread.made_calls if look_ups.include(call)):
        calls = [call for call in thread.made_calls if call.name == name]
        if any(call.failed or call.steers_graph or call.runs for call in calls):
            continue
        if any(map(arguments.uses_the_clock, calls)):
            continue
        if all(look_ups.answers_alike(call, thread.metadata) for call in calls):
            yield name


def _build_checks(
    turn: ThreadTurn, arguments: ThreadArguments, look_ups: LookUps
) -> list[dict[str, Any]]:
    """Return a turn's checks, of which the first is `effects`."""
    calls = _effects_of(turn, look_ups)
    expected = [_expected_effect(call, arguments) for call in calls]
    if turn.ending == "unfinished":  # a fixed agent should not have to repeat itself
        expected = list({canonical_json(call): call for call in expected}.values())
    options = {}
    if turn.ending in ("error", "unfinished"):
        options["match"] = "superset"  # a fixed agent will go further
    options |= arguments.counted_from(turn, [call.args for call in calls])
    checks: list[dict[str, Any]] = [
        {"effects": {"calls": expected, **options} if options else expected}
    ]
    if unsure := [call.name for call in calls if call.status == "unsure"]:
        checks.append({"tools": {"calls": unsure, "match": "superset", "asked": True}})
    if turn.ending == "paused" and turn.last_node:
        checks.append({"paused_at": turn.last_node})
    elif turn.ending == "done" and turn.answers:
        checks.append({"paused_at": None})
    return checks


def _effects_of(turn: ThreadTurn, look_ups: LookUps) -> list[ObservedCall]:
    return [call for call in turn.made_calls if not (call.failed or look_ups.include(call))]


def _may_change_turn(thread: TrafficThread, look_ups: LookUps) -> bool:
    """Return whether one check can hold the effects of all turns.

    It counts dates from one moment, and a thread may last for days.
    """
    by_turn = [_effects_of(turn, look_ups) for turn in thread.turns]
    dated = [calls for calls in by_turn if any(has_clock_reading(call.args) for call in calls)]
    is_sure = all(call.status != "unsure" for call in thread.made_calls)
    return is_sure and len(dated) <= 1 and thread.turns[-1].ending in ("done", "paused")


def _loosen_timing(
    checks: list[dict[str, Any]], early: Sequence[Collection[str]]
) -> list[dict[str, Any]]:
    """Rewrite each turn's `effects` to allow what may come in it, and return the case's checks.

    Any effect may come a turn later, as when a model asks once more. To come sooner may be to act
    without consent, so that needs evidence. The case's check then requires each effect once.
    """
    written = [check["effects"] for check in checks]
    own = [each["calls"] if isinstance(each, dict) else each for each in written]
    allowed = [list(own[0]), *(before + calls for before, calls in pairwise(own))]
    for calls, tools, following in zip(allowed, early, own[1:], strict=False):
        calls += [call for call in following if call["name"] in tools]
    if allowed == own:
        return []
    every = [call for calls in own for call in calls]
    counts = Counter(call["name"] for call in every)
    dated = next((each for each in written if isinstance(each, dict)), None)

    def as_check(calls: list[dict[str, Any]]) -> Any:
        return dated | {"calls": calls} if dated and has_clock_reading(calls) else calls

    for check, calls in zip(checks, allowed, strict=True):
        # Arguments are needed here only to tell calls to one tool apart.
        named = [call if counts[call["name"]] > 1 else {"name": call["name"]} for call in calls]
        check["effects"] = as_check([call | {"optional": True} for call in named])
    return [{"effects": as_check(every)}]


def _expected_effect(call: ObservedCall, arguments: ThreadArguments) -> dict[str, Any]:
    expected: dict[str, Any] = {"name": call.name}
    # Where no model asked for the call, a tracer may have lost its arguments.
    if call.args or call.batch >= 0:
        expected["args"] = arguments.expected(call.args)
    if call.status == "unsure":
        expected["optional"] = True
    return expected


def _summarize_turn(turn: ThreadTurn) -> str:
    """Return a turn in one line, for the person who reads the case."""
    tools = [f"{call.name} (failed)" if call.failed else call.name for call in turn.made_calls]
    route = " → ".join(tools or turn.nodes)
    if turn.ending == "done":
        return route
    return f"{route}, then {turn.error if turn.ending == 'error' else turn.ending}"


def describe_caveats(thread: TrafficThread, case: Case, look_ups: LookUps) -> Iterator[Diagnostic]:
    """Yield a note for each reason why the case may not go as its thread did."""
    if thread.turns[-1].ending in ("error", "unfinished"):
        text = "The thread went wrong, and its case repeats that until the agent is fixed."
        yield note("thread_went_wrong", text)
    for call in thread.made_calls:
        if call.status == "handed_off":
            text = f"{call.name} is a hand-off, which no stub can do, so it really runs."
            yield note("hand_off_runs", text)
        elif call.runs and not (look_ups.include(call) or look_ups.only_delegates(call.name)):
            line = read_only_setting_line([call.name], look_ups.patterns)
            yield note(
                "sub_agent_not_confirmed",
                f"{call.name} ran a sub-agent. Unless its code shows that it does nothing else, it "
                f"is refused and the case is unscored. If it has no effect of its own, set {line}",
            )
    if thread.credentials:
        names = ", ".join(thread.credentials)
        text = f"These values of the config look like credentials, and were left out: {names}."
        yield note("credentials_left_out", text)
    arguments = ThreadArguments(thread, look_ups)
    if names := ", ".join(sorted(set(arguments.unexplained_ids.values()))):
        yield note(
            "argument_pinned",
            f"The thread does not show where the id in {names} came from, so the case holds the "
            f"agent to it. If the agent makes it up in each run, write {ANY} in the check instead.",
        )
    if names := ", ".join(sorted(set(arguments.fresh_ids.values()))):
        text = f"{names} is an id that the agent seems to make up, so it may have any value."
        yield note("argument_left_free", text)
    if MASK in canonical_json(case.to_dict()):
        text = f"Something was redacted. Put a made-up value in place of {MASK}."
        yield note("case_redacted", text)
