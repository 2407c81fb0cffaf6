"""Checks of the way to the answer: nodes, tool calls, pauses and budgets."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from ageval.analysis.paths import is_or_holds
from ageval.checks.matching import Fits, Place, in_order, pair_off, places, ran_before
from ageval.checks.reading import listing
from ageval.checks.registry import ONE_OR_MORE, Count, Text, Texts, check, outcome
from ageval.checks.subject import Subject
from ageval.core.errors import Unscored
from ageval.core.records import Attempt, Call, Score
from ageval.core.values import MISSING, brief, format_call, lookup, nfc, to_plain, values_match

Match = Literal["strict", "unordered", "subset", "superset"]
Flag = Annotated[bool, Field(strict=True)]


def _compare(
    wanted: list[str], got: list[str], fits: Fits, match: Match, before: Callable[[int, int], bool]
) -> str | None:
    pairs = pair_off(fits)
    met = set(pairs.values())
    lacking = [each for index, each in enumerate(wanted) if index not in met and match != "subset"]
    extra = [each for index, each in enumerate(got) if index not in pairs and match != "superset"]
    faults = [f"missing {listing(lacking)}"] * bool(lacking)
    faults += [f"unexpected {listing(extra)}"] * bool(extra)
    if not faults and match == "strict" and not in_order(fits, before):
        faults = [f"expected the order {_route(wanted)}"]
    return "; ".join([*faults, f"got {_route(got)}"]) if faults else None


def _route(names: list[str]) -> str:
    return brief(" → ".join(names), 240) if names else "none"


@check()
def nodes(
    subject: Subject,
    names: Annotated[list[Text], ONE_OR_MORE],
    match: Match = "strict",
) -> Score:
    steps = subject.watched.steps
    spots = [place for place, step in zip(places(steps), steps, strict=True) if not step.aside]
    path = [nfc(node) for node in subject.watched.path]

    def before(a: int, b: int) -> bool:
        is_parent = spots[a] == spots[b][: len(spots[a])]
        return is_parent or ran_before(spots[a], spots[b])

    fits = [[index for index, node in enumerate(path) if node == name] for name in names]
    return outcome(_compare(names, path, fits, match, before), expected=names, actual=path)


def _wanted_call(value: Any) -> dict[str, Any]:
    call = {"name": value} if isinstance(value, str) else value
    known = isinstance(call, dict) and call.keys() <= {"name", "args"}
    if not (known and isinstance(call.get("name"), str) and isinstance(call.get("args", {}), dict)):
        fix = 'Write a name, or {"name": ..., "args": {...}}.'
        raise ValueError(f"{brief(to_plain(value))} is no tool call. {fix}")
    return {"name": call["name"], "args": to_plain(call.get("args", {}))}


def satisfies(call: Call, wanted: dict[str, Any]) -> bool:
    found = ((value, lookup(call.args, key)) for key, value in wanted["args"].items())
    return values_match(wanted["name"], call.name) and all(
        actual is not MISSING and values_match(value, actual) for value, actual in found
    )


def _checked_args(call: Call, wanted: list[dict[str, Any]]) -> Any:
    """Those that the check names, as the others are free. All, if the call has none of them."""
    keys = [key for each in wanted if each["name"] == call.name for key in each["args"]]
    found = {key: value for key in keys if (value := lookup(call.args, key)) is not MISSING}
    return (found or call.args) if keys else None


def _tool_calls(attempt: Attempt, asked: bool) -> list[tuple[Call, Place]]:
    """Those that ran, or those that the models asked for."""
    if asked and any(call.kind == "model" and not call.given for call in attempt.calls):
        raise Unscored("this run does not hold what its models asked for. Make it again")
    return _asked_for(attempt) if asked else [x for x in _placed(attempt) if x[0].kind == "tool"]


def _placed(attempt: Attempt) -> list[tuple[Call, Place]]:
    stepped = zip(attempt.steps, places(attempt.steps), strict=True)
    calls = [(call, place) for step, place in stepped for call in step.calls]
    return calls + [(call, ()) for call in attempt.outside]


def _asked_for(attempt: Attempt) -> list[tuple[Call, Place]]:
    found: list[tuple[Call, Place]] = []
    steps = [(step.calls, step.asked) for step in attempt.steps] + [(attempt.outside, ())]
    for (calls, written), place in zip(steps, [*places(attempt.steps), ()], strict=True):
        for together in (*(_requests_in(attempt, call) for call in calls), written):
            batch = len(found)
            found += [(replace(each, batch=batch), place) for each in together]
    return found


def _requests_in(attempt: Attempt, call: Call) -> list[Call]:
    if call.ran_as == "hosted":
        return [call]
    reply = attempt.reply_to(call)
    requests = reply.get("tool_calls", ()) if isinstance(reply, dict) else ()
    return [Call("tool", each["name"], each["args"]) for each in requests]


def _without_spare_nested(
    made: list[tuple[Call, Place]], wanted: list[dict[str, Any]]
) -> list[tuple[Call, Place]]:
    """A list may name a tool that ran inside another, or leave it out."""
    used: dict[int, int] = {}
    ranked = sorted(range(len(made)), key=lambda index: made[index][0].nested)
    if any(call.nested for call, _ in made):
        # Pairing from the calls' side never drops one for a later one, so the outer ones win.
        fits = [[n for n, each in enumerate(wanted) if satisfies(made[i][0], each)] for i in ranked]
        used = pair_off(fits)
    named = {ranked[position] for position in used.values()}
    return [each for index, each in enumerate(made) if index in named or not each[0].nested]


_Calls = Annotated[list[Annotated[Any, PlainValidator(_wanted_call)]], ONE_OR_MORE]


@check(is_value=lambda mapping: "name" in mapping, finding_means=True)
def tools(subject: Subject, calls: _Calls, match: Match = "strict", asked: Flag = False) -> Score:
    made = _without_spare_nested(_tool_calls(subject.watched, asked), calls)

    def before(a: int, b: int) -> bool:
        (first, here), (second, there) = made[a], made[b]
        together = first.batch is not None and first.batch == second.batch
        return not together and (here == there or ran_before(here, there))

    wanted = [format_call(**each) for each in calls]
    got = [format_call(call.name, _checked_args(call, calls)) for call, _ in made]
    fits = [[i for i, (call, _) in enumerate(made) if satisfies(call, each)] for each in calls]
    return outcome(_compare(wanted, got, fits, match, before), expected=wanted, actual=got)


@check()
def forbidden_nodes(subject: Subject, names: Texts) -> Score:
    ran = dict.fromkeys(step.node for step in subject.watched.steps)
    agents = {nfc(step.agent) for step in subject.watched.steps if step.agent}
    found = [n for n in names if n in agents or any(is_or_holds(node, n) for node in ran)]
    return outcome(f"{listing(found)} ran" if found else None, expected=names, actual=found)


@check()
def forbidden_tools(subject: Subject, names: Texts, asked: Flag = False) -> Score:
    called = {nfc(call.name) for call, _ in _tool_calls(subject.watched, asked)}
    if found := [name for name in names if name in called]:
        return outcome(f"{listing(found)} was {'asked for' if asked else 'called'}", actual=found)
    requested = {nfc(call.name) for call, _ in _asked_for(subject.watched)}
    held = [name for name in names if name in requested]
    return Score(
        "",
        True,
        f"{listing(held)} was asked for, and not seen to run" * bool(held),
        expected=held or None,
        actual=[],
    )


@check()
def paused_at(subject: Subject, node: Text | None) -> Score:
    actual = subject.attempt.paused_at
    held = is_or_holds(actual, node) if actual and node else actual == node
    wanted = f"a pause at {node}" if node else "no pause"
    fault = f"expected {wanted}, but it {f'paused at {actual}' if actual else 'ran to its end'}"
    return outcome(None if held else fault, expected=node, actual=actual)


def _has_limit(**limits: int | None) -> None:
    if all(limit is None for limit in limits.values()):
        raise ValueError("it needs model_calls, tool_calls, node_calls or tokens. Add one.")


@check(verify=_has_limit, by_name=True)
def budget(
    subject: Subject,
    model_calls: Count | None = None,
    tool_calls: Count | None = None,
    node_calls: Count | None = None,
    tokens: Count | None = None,
) -> Score:
    given = {"model_calls": model_calls, "tool_calls": tool_calls, "node_calls": node_calls}
    limits = {name: most for name, most in {**given, "tokens": tokens}.items() if most is not None}
    used = {name: getattr(subject.watched, name) for name in limits}
    # What was reported is a lower bound, and may be over the budget already.
    least = {**used, "tokens": sum(call.tokens or 0 for call in subject.watched.calls)}
    over = [f"{name} {least[name]:,}, over {n:,}" for name, n in limits.items() if least[name] > n]
    if not over and None in used.values():
        return Score("", None, "a model reported no tokens", expected=limits, actual=used)
    return outcome("; ".join(over) or None, expected=limits, actual=used)
