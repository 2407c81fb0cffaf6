"""How often the gate is wrong about effects, on the tool calls of real conversations.

Usage: python -m benchmarks.effects DATA [DIFFS FOR EACH ROW] [HOW THE ROWS' NAMES START]

DATA is a folder with `tau-bench/gpt-4o-airline.json` and `tau2-bench/grok-airline.jsonl.gz`. A case
is a task that one model passed at least twice. A scripted agent makes the tool calls of each of
those conversations once, and every attempt of a diff is drawn from those of its task. So it has a
real model's look-ups, orders, rewordings and turned-down calls. No case has a check, and the
settings are the defaults, with the airline's look-ups in `read_only_tools`.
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
from typing import Any, Literal

from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import BaseTool

import ageval
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.core.records import Attempt
from ageval.core.text import is_wording
from ageval.core.tools import is_listed
from benchmarks.drawn import Draw, DrawnSide, count_reruns, drawn_diff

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
# Three stored trials; or live, and independent; or live, with the same replies in all other tasks.
OldSide = Literal["Baseline", "Live", "Paired"]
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


class Airline:
    """A scripted agent that repeats real conversations. It keeps the attempts that it has made."""

    def __init__(self, tasks: dict[str, list[Conversation]]) -> None:
        self.tasks = tasks
        self._model = FakeListChatModel(responses=["ok"])
        self._attempts: dict[tuple[str, int, Fault | None], Attempt] = {}
        self.source = self._run([])

    def attempt(self, task: str, trial: int, fault: Fault | None = None) -> Attempt:
        """Return an attempt that repeats one of a task's conversations, perhaps with a fault."""
        if (task, trial, fault) not in self._attempts:
            calls = self.tasks[task][trial]
            if fault:
                actions = [call for call in calls if call.is_action]
                # The same action of the task, in whichever order this conversation has them.
                calls = fault(calls, min(actions, key=_identity))
            self._attempts[task, trial, fault] = self._run(calls).result("case").typical
        return self._attempts[task, trial, fault]

    def _run(self, calls: Conversation) -> Run:
        def answer(question: str) -> str:
            for call in calls:
                tool = LoggedTool(name=call.name, description=call.name, result=call.result)
                tool.invoke(call.args)
            return str(self._model.invoke(question).content)

        return ageval.run(answer, [ageval.Case(id="case", input="Help me.")])

    def draw(self, rng: random.Random, faulty_task: str, fault: Fault | None, rate: float) -> Draw:
        """Return what draws attempts. The first at the faulty task has the fault, to be seen."""
        is_first = True

        def draw(task: str) -> Attempt:
            nonlocal is_first
            trial = rng.randrange(len(self.tasks[task]))
            if task != faulty_task:
                return self.attempt(task, trial)
            strikes = is_first or rng.random() < rate
            is_first = False
            return self.attempt(task, trial, fault if strikes else None)

        return draw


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
    airline: Airline, fault: Fault | None, diffs: int, old_side: OldSide, rate: float = 1
) -> EffectsOutcome:
    """Run diffs that each spoil another task, in a share of its attempts."""
    outcome = EffectsOutcome()
    rng = random.Random(f"{fault.__name__ if fault else None} {old_side} {rate}")
    cases = [ageval.Case(id=name, input=name) for name in airline.tasks]
    acting = [name for name, trials in airline.tasks.items() if all(map(_has_action, trials))]
    is_baseline = old_side == "Baseline"
    for number in range(diffs):
        task = acting[number % len(acting)]
        draws = airline.draw(rng, task, None, rate), airline.draw(rng, task, fault, rate)
        old = DrawnSide(airline.source, cases, draws[0], trials=3 if is_baseline else 1)
        new = DrawnSide(airline.source, cases, draws[1])
        if old_side == "Paired":
            new.pair_with(old, [name for name in airline.tasks if name != task])
        diff = drawn_diff(old, new, Policy(read_only_tools=READ_ONLY), is_baseline)
        # A fault is caught only where its own case is named.
        is_missed = fault and task not in (*diff.other_effects, *diff.unconfirmed)
        outcome.verdicts["pass" if is_missed else diff.verdict] += 1
        outcome.reruns += count_reruns(diff)
    return outcome


def main(data: Path, diffs: int, name_prefix: str) -> None:
    tasks = read_tasks(data)
    airline = Airline(tasks)
    gc.freeze()  # or the collector walks LangChain's modules in every diff
    print(f"{len(tasks)} tasks, {sum(map(len, tasks.values()))} conversations\n")
    print("| Change | Old side | Diffs | Blocked | Inconclusive | Reruns |")
    print("|---" * 6 + "|")
    rows: list[tuple[str, Fault | None, float]] = [("None", None, 1)]
    rows += [(name, fault, 1) for name, fault in FAULTS.items()]
    rows += [(f"Wrong in {rate:.0%} of attempts", wrong_value, rate) for rate in (0.5, 0.3)]
    for name, fault, rate in rows:
        old_sides: list[OldSide] = ["Baseline", "Live"]
        if rate < 1:
            old_sides.append("Paired")
        for old_side in old_sides if name.startswith(name_prefix) else ():
            outcome = simulate(airline, fault, diffs, old_side, rate)
            shares = (
                outcome.verdicts[verdict] / diffs for verdict in ("regression", "inconclusive")
            )
            cells = [name, old_side, f"{diffs:,}"]
            cells += [*(f"{share:.1%}" for share in shares), f"{outcome.reruns / diffs:.1f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    main(folder, int(sys.argv[2]) if len(sys.argv) > 2 else 200, "".join(sys.argv[3:]))
