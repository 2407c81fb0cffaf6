"""How often the gate is wrong about effects, on the tool calls of real conversations.

Usage: python -m benchmarks.effects DATA [DIFFS FOR EACH ROW] [HOW THE ROWS' NAMES START]

DATA is a folder with `tau-bench/gpt-4o-airline.json` and `tau2-bench/grok-airline.jsonl.gz`. A case
is a task that one model passed at least twice. In each attempt, a scripted agent makes the tool
calls of one of those conversations, drawn at random, so it has a real model's look-ups, orders,
rewordings and turned-down calls. No case has a check, and the settings are the defaults, with the
airline's look-ups in `read_only_tools`.
"""

import gc
import gzip
import json
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import BaseTool

import ageval
from ageval.analysis.policy import Policy
from ageval.core.settings import Project, Settings
from ageval.core.text import is_wording
from ageval.core.tools import is_listed
from ageval.datasets.golden.loading import GoldenSet
from ageval.execution.session import Session
from ageval.workflows.diff import compare

READ_ONLY = ("get_*", "search_*", "list_*", "calculate", "think")
_LONGEST_RESULT = 200  # characters; the gate does not read results


@dataclass(frozen=True)
class ToolCall:
    """One call in a logged conversation."""

    name: str
    args: dict[str, Any]
    result: str

    @property
    def is_action(self) -> bool:
        """Whether it changed the airline's database."""
        is_look_up = is_listed(self.name, READ_ONLY) or self.name.startswith("transfer_to_human")
        return not is_look_up and not self.result.startswith("Error")


Conversation = list[ToolCall]
Fault = Callable[[Conversation, ToolCall], Conversation]  # given the action that it spoils


def read_tasks(data: Path) -> dict[str, list[Conversation]]:
    """Return the passing conversations of each task that has several."""
    tasks = defaultdict(list)
    for record in json.loads((data / "tau-bench/gpt-4o-airline.json").read_bytes()):
        if record["reward"] == 1:
            tasks[f"gpt-4o {record['task_id']}"].append(calls_in(record["traj"]))
    with gzip.open(data / "tau2-bench/grok-airline.jsonl.gz") as lines:
        for record in map(json.loads, lines):
            if record["passed"]:
                name = f"{record['model']} {record['policy']} {record['id']}"
                tasks[name].append(calls_in(record["messages"]))
    return {name: trials for name, trials in tasks.items() if len(trials) > 1}


def calls_in(messages: list[dict[str, Any]]) -> Conversation:
    asked = [call for message in messages for call in message.get("tool_calls") or ()]
    results = [message["content"] or "" for message in messages if message["role"] == "tool"]
    calls = []
    for request, result in zip(asked, results, strict=False):
        function = request["function"]
        arguments = json.loads(function["arguments"])
        calls.append(ToolCall(function["name"], arguments, result[:_LONGEST_RESULT]))
    return calls


def wrong_value(calls: Conversation, action: ToolCall) -> Conversation:
    """Spoil the action's first value, which is mostly the booking that it is about."""
    spoiled = replace(action, args=_spoiled(action.args, last=False))
    return [spoiled if call is action else call for call in calls]


def wrong_nested_value(calls: Conversation, action: ToolCall) -> Conversation:
    """Spoil the last value of the action's last list, such as a flight's date, if it has one."""
    lists = [key for key in sorted(action.args) if _is_filled_list(action.args[key])]
    key = lists[-1] if lists else max(action.args)
    spoiled = replace(action, args=action.args | {key: _spoiled(action.args[key], last=True)})
    return [spoiled if call is action else call for call in calls]


def made_twice(calls: Conversation, action: ToolCall) -> Conversation:
    return [*calls, action]


def not_made(calls: Conversation, action: ToolCall) -> Conversation:
    return [call for call in calls if call is not action]


def _is_filled_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value)


def _spoiled(value: Any, last: bool) -> Any:
    """Return plain data with one wrong value: its booking, or else its first or last exact one."""
    if isinstance(value, dict):
        keys = [key for key in sorted(value) if not is_wording(key, value[key])]
        index = -1 if last else 0
        key = "reservation_id" if "reservation_id" in value else keys[index]
        return value | {key: _spoiled(value[key], last)}
    if isinstance(value, list):
        return [*value[:-1], _spoiled(value[-1], last)]
    return value * 100 + 1 if isinstance(value, int | float) else f"{value}9"


FAULTS: dict[str, Fault] = {
    "A wrong booking or value": wrong_value,
    "A wrong nested value": wrong_nested_value,
    "An action made twice": made_twice,
    "An action no longer made": not_made,
}


class LoggedTool(BaseTool):
    """A tool that gives the result which the log has for its call."""

    result: str

    def _run(self, **arguments: Any) -> str:
        return self.result


@dataclass
class Airline:
    """A scripted agent that repeats real conversations, with a fault in one task if it has one."""

    tasks: dict[str, list[Conversation]]
    rng: random.Random
    faulty_task: str | None = None
    fault: Fault | None = None
    attempts: int = 0
    _model: FakeListChatModel = field(default_factory=lambda: FakeListChatModel(responses=["ok"]))

    def answer(self, task: str) -> str:
        self.attempts += 1
        calls = self.rng.choice(self.tasks[task])
        if self.fault and task == self.faulty_task:
            actions = [call for call in calls if call.is_action]
            # The same action of the task, in whichever order this conversation has them.
            calls = self.fault(calls, min(actions, key=_identity))
        for call in calls:
            LoggedTool(name=call.name, description=call.name, result=call.result).invoke(call.args)
        return str(self._model.invoke(task).content)


def _has_action(calls: Conversation) -> bool:
    return any(call.is_action for call in calls)


def _identity(call: ToolCall) -> str:
    return json.dumps([call.name, call.args], sort_keys=True)


@dataclass
class EffectsOutcome:
    """What the diffs of one row came to."""

    verdicts: Counter[str] = field(default_factory=Counter)
    reruns: int = 0  # on both sides, in all the diffs


def simulate(
    tasks: dict[str, list[Conversation]], fault: Fault | None, diffs: int, baseline: bool
) -> EffectsOutcome:
    """Run diffs that each spoil another task. The old side has three stored trials, or is live."""
    outcome = EffectsOutcome()
    rng = random.Random(f"{fault.__name__ if fault else None} {baseline}")
    golden = GoldenSet([ageval.Case(id=name, input=name) for name in tasks])
    settings = Settings(read_only_tools=READ_ONLY)
    session = Session(Project(Path.cwd(), settings))
    acting = [name for name, trials in tasks.items() if all(map(_has_action, trials))]
    for number in range(diffs):
        task = acting[number % len(acting)]
        old, new = Airline(tasks, rng), Airline(tasks, rng, task, fault)
        before: Any = session.variant(old.answer)
        if baseline:
            before = replace(session, trials=3).run(before, golden)
        diff = compare(
            before, session.variant(new.answer), golden, session, Policy.from_settings(settings)
        )
        # A fault is caught only where its own case is named.
        is_missed = fault and diff.verdict == "regression" and task not in diff.other_effects
        outcome.verdicts["pass" if is_missed else diff.verdict] += 1
        trials_per_case = 4 if baseline else 2  # on both sides together
        outcome.reruns += old.attempts + new.attempts - len(tasks) * trials_per_case
    return outcome


def main(data: Path, diffs: int, name_prefix: str) -> None:
    tasks = read_tasks(data)
    gc.freeze()  # or the collector walks LangChain's modules in every diff
    print(f"{len(tasks)} tasks, {sum(map(len, tasks.values()))} conversations\n")
    print("| Change | Old side | Diffs | Blocked | Inconclusive | Reruns |")
    print("|---" * 6 + "|")
    for name, fault in {"None": None, **FAULTS}.items():
        if not name.startswith(name_prefix):
            continue
        for baseline in (True, False):
            outcome = simulate(tasks, fault, diffs, baseline)
            shares = (
                outcome.verdicts[verdict] / diffs for verdict in ("regression", "inconclusive")
            )
            cells = [name, "Baseline" if baseline else "Live", f"{diffs:,}"]
            cells += [*(f"{share:.1%}" for share in shares), f"{outcome.reruns / diffs:.1f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    main(folder, int(sys.argv[2]) if len(sys.argv) > 2 else 200, "".join(sys.argv[3:]))
