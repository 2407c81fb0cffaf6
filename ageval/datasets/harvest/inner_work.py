"""Deciding what a case does about a call that did more than answer.

A stub gives only a result. So that a case goes as its thread did:

- A tool that ran a sub-agent gets no stub. The sub-agent's calls become the turn's own, and are
  stubbed and checked like any other. Whether the tool may then run is decided when it is called.
- What a tool wrote to the state becomes its stub's `update`.
- An answer to an interrupt goes into the case, unless a stub replaces the code that asked.

A thread is skipped where neither its source nor the tool's code tells enough for that.
"""

import re
from collections import defaultdict
from dataclasses import replace

from ageval.datasets.harvest.look_ups import LookUps
from ageval.datasets.harvest.threads import ObservedCall, ThreadTurn, UnusableThread

_SUB_AGENT_NOT_SHOWN = (
    "{} runs a sub-agent whose calls the source lacks, so a case could not check its effects. "
    "Harvest traces, or a saver that keeps every step of the sub-agent"
)
_SUB_AGENT_NOT_LOADED = (
    "{} may run a sub-agent that it imports only as it runs, and the source shows no calls of one. "
    "Import that at the top of its file, or give the tool a stub in ageval.toml"
)
_CANNOT_STEER = (
    "{} may have chosen the next node or changed the state, in a way that no stub can repeat. "
    "If it has no other effect, list it in read_only_tools"
)
_ASKER_UNKNOWN = (
    "an interrupt was answered while {} ran, and only its code shows whether it asked. "
    "Set `target` in ageval.toml, or harvest traces"
)


def with_inner_work(turn: ThreadTurn, look_ups: LookUps) -> ThreadTurn:
    """Return the turn with those calls and answers from inside its tools that a case will meet."""
    _mark_hand_offs(turn)
    # A checkpoint knows sub-agents and answers only by task, which several calls may share.
    by_task: dict[object, list[ObservedCall]] = defaultdict(list)
    for call in turn.made_calls:
        if call.status != "handed_off":
            by_task[call.task or call].append(call)
    calls, answers = list(turn.calls), list(turn.answers)
    # The latest go in first, so that the places of the earlier ones still hold.
    for siblings in reversed(by_task.values()):
        for call in siblings:
            call.runs = _must_run(call, siblings, look_ups)
        inner_answers = list(siblings[0].answers) if _are_asked_again(siblings, look_ups) else []
        owners = {id(call.sub_agent): call for call in siblings if call.runs}
        for call in owners.values():
            if call.sub_agent:
                inner = with_inner_work(call.sub_agent, look_ups)
                position = calls.index(call) + 1
                calls[position:position] = inner.calls
                inner_answers += inner.answers
        position = siblings[0].answered_after
        answers[position:position] = inner_answers
    return replace(turn, calls=calls, answers=answers)


def _mark_hand_offs(turn: ThreadTurn) -> None:
    """Mark each call that steered the graph, and is named after an agent of this turn."""
    for call in turn.made_calls:
        if call.steers_graph and call.name in map(_hand_off_tool_name, turn.nodes):
            call.status = "handed_off"


def _hand_off_tool_name(node: str) -> str:
    agent = node.rpartition("/")[2]
    return "transfer_to_" + re.sub(r"\s+", "_", agent).lower()


def _must_run(call: ObservedCall, siblings: list[ObservedCall], look_ups: LookUps) -> bool:
    """Return whether no stub can stand for a call. If one can, settle its `update`."""
    code = look_ups.code.get(call.name)
    if call.name in look_ups.answered_by_project:
        call.update = None
        return False
    if _ran_sub_agent(call, siblings, look_ups):
        may_be_stubbed = _has_no_inner_effects(call, look_ups)
        is_harmless = look_ups.include(call) or look_ups.only_delegates(call.name)
        if call.sub_agent and ((is_harmless and look_ups.may_run) or not may_be_stubbed):
            return True
        if not may_be_stubbed:
            raise UnusableThread(_SUB_AGENT_NOT_SHOWN.format(call.name))
    elif code and code.has_unseen_tools and not call.failed:
        raise UnusableThread(_SUB_AGENT_NOT_LOADED.format(call.name))
    elif look_ups.hide_effects(call.name) and not call.failed:
        raise UnusableThread(_SUB_AGENT_NOT_SHOWN.format(call.name))
    # Outside a trace, only the tool's code tells its writes from those of its node.
    may_steer = (call.is_traced and call.steers_graph) or (code and code.returns_command)
    if call.failed or not may_steer:
        call.update = None
        return False
    if _has_known_update(call, siblings, look_ups):
        return False
    if look_ups.include(call):
        return True
    raise UnusableThread(_CANNOT_STEER.format(call.name))


def _has_no_inner_effects(call: ObservedCall, look_ups: LookUps) -> bool:
    """Return whether a tool's code and its thread agree that its sub-agent only looks things up."""
    code = look_ups.code.get(call.name)
    if not (code and code.runs_sub_agent) or look_ups.hide_effects(call.name):
        return False
    inner_calls = call.sub_agent.made_calls if call.sub_agent else []
    return all(look_ups.include(each) and not each.ran_sub_agent for each in inner_calls)


def _has_known_update(call: ObservedCall, siblings: list[ObservedCall], look_ups: LookUps) -> bool:
    """Return whether a call's `update` is all that it did to the graph, and is its own."""
    if call.update is None or call.is_traced:
        return call.update is not None
    codes = [look_ups.code[each.name] for each in siblings if each.name in look_ups.code]
    # A checkpoint stores a `goto` just as it stores an edge.
    return not look_ups.code[call.name].routes and sum(code.returns_command for code in codes) == 1


def _ran_sub_agent(call: ObservedCall, siblings: list[ObservedCall], look_ups: LookUps) -> bool:
    """Return whether a sub-agent is this call's, and not that of another call of its task."""
    if not call.ran_sub_agent:
        return False
    sharing = [each for each in siblings if each.sub_agent is call.sub_agent]
    codes = {each.name: look_ups.code.get(each.name) for each in sharing}
    able = [name for name, code in codes.items() if code and code.runs_sub_agent]
    return call.name in able or not able


def _are_asked_again(siblings: list[ObservedCall], look_ups: LookUps) -> bool:
    """Return whether the interrupts that were answered during a task will come in the case too."""
    first = siblings[0]
    if not first.answers or any(call.runs for call in siblings):
        return True
    if first.is_traced or first.ran_sub_agent:
        return False
    for call in siblings:
        if call.name not in look_ups.code:
            raise UnusableThread(_ASKER_UNKNOWN.format(call.name))
    if any(look_ups.code[call.name].interrupts for call in siblings):
        return False
    for call in siblings:  # a middleware asked, and may have answered in the tool's place
        call.status = "unsure"
    return True
