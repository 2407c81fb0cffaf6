"""What a diff prints about an agent with the noise of real conversations.

Usage: python -m benchmarks.chance DATA [DIFFS FOR EACH ROW] [HOW THE ROWS' NAMES START]

DATA is a folder with `tau-bench/gpt-4o-airline.json`, which has four conversations of one agent on
each of 50 tasks. A graph with a scripted model repeats each of them once, and every attempt of a
diff is drawn from those of its task. So the agent has the real model's look-ups, paths, effects,
lengths and failures. A case passes if its conversation did. The sides are not paired, as with
`--no-reuse` or after an edit of the first prompt.
"""

import gc
import io
import json
import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import END, START, StateGraph

import ageval
from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.core.records import Attempt, Price
from ageval.reports import write_report
from benchmarks.drawn import DrawnSide, count_reruns, drawn_diff
from benchmarks.effects import READ_ONLY, Conversation, LoggedTool, ToolCall, calls_in

LOOK_UP = ToolCall("get_policy", {"topic": "changes"}, "Changes cost nothing.")
_EXPECTED = {"solved": True}
_POLICY = Policy(read_only_tools=READ_ONLY)
_PROMPT_TOKENS = 3000
_TOKENS_PER_CALL = 250


@dataclass(frozen=True)
class Trial:
    """One logged conversation."""

    calls: Conversation
    passed: bool


@dataclass(frozen=True)
class Edit:
    """A change that is planted in every attempt at some of the tasks."""

    kind: Literal["none", "look-up", "path", "fix"]
    tasks: int

    def is_shown(self, diff: Diff) -> bool:
        if self.kind == "look-up":
            return any(LOOK_UP.name in str(group.change.new) for group in diff.changes)
        if self.kind == "path":
            return any("review" in new for _, new in diff.path_changes.values())
        return self.kind == "fix" and bool(diff.fixed)


EDITS = {
    "None": Edit("none", 0),
    "A new look-up in every case": Edit("look-up", 50),
    "A new look-up in 3 cases": Edit("look-up", 3),
    "Another path in every case": Edit("path", 50),
    "Another path in 3 cases": Edit("path", 3),
    "A fix of 3 cases": Edit("fix", 3),
}


def read_trials(data: Path) -> dict[str, list[Trial]]:
    tasks = defaultdict(list)
    for record in json.loads((data / "tau-bench/gpt-4o-airline.json").read_bytes()):
        trial = Trial(calls_in(record["traj"]), record["reward"] == 1)
        tasks[f"task-{record['task_id']}"].append(trial)
    return tasks


class State(TypedDict, total=False):
    task: str
    trial: int
    calls_made: int
    solved: bool


class Agent:
    """A graph that repeats the conversation which its input names, with one kind of edit."""

    def __init__(self, tasks: dict[str, list[Trial]], edit: str) -> None:
        self._tasks = tasks
        self._edit = edit
        builder = StateGraph(State)
        builder.add_node("agent", self._decide)
        builder.add_node("tools", self._call_tool)
        builder.add_node("review", lambda state: {})
        builder.add_edge(START, "agent").add_edge("tools", "agent").add_edge("review", END)
        builder.add_conditional_edges("agent", self._route, ["tools", "review", END])
        self._graph = builder.compile().with_config(recursion_limit=200)

    def repeat_all(self) -> Run:
        """Return a run that has each conversation as a case, with an id such as `task-7 2`."""
        cases = []
        for task, trials in self._tasks.items():
            for trial in range(len(trials)):
                state = {"task": task, "trial": trial, "calls_made": 0}
                cases.append(ageval.Case(id=f"{task} {trial}", input=state, expect=_EXPECTED))
        return ageval.run(self._graph, cases)

    def _calls_left(self, state: State) -> Conversation:
        calls = self._tasks[state["task"]][state["trial"]].calls
        if self._edit == "look-up":  # at the end, where two attempts have mostly parted
            calls = [*calls, LOOK_UP]
        return calls[state["calls_made"] :]

    def _decide(self, state: State) -> State:
        tokens = _PROMPT_TOKENS + _TOKENS_PER_CALL * state["calls_made"]
        calls = self._calls_left(state)[:1]
        reply = AIMessage(
            "",
            tool_calls=[{"name": call.name, "args": call.args, "id": "1"} for call in calls],
            usage_metadata={"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens},
        )
        GenericFakeChatModel(messages=iter([reply])).invoke(state["task"])
        return {"solved": self._tasks[state["task"]][state["trial"]].passed or self._edit == "fix"}

    def _call_tool(self, state: State) -> State:
        call = self._calls_left(state)[0]
        LoggedTool(name=call.name, description=call.name, result=call.result).invoke(call.args)
        return {"calls_made": state["calls_made"] + 1}

    def _route(self, state: State) -> str:
        if self._calls_left(state):
            return "tools"
        return "review" if self._edit == "path" else END


class Simulation:
    """Makes diffs of the agent, with and without an edit."""

    def __init__(self, tasks: dict[str, list[Trial]]) -> None:
        self._tasks = tasks
        self._cases = [ageval.Case(id=task, input=task, expect=_EXPECTED) for task in tasks]
        self._runs: dict[str, Run] = {}  # by the kind of edit

    def _run(self, kind: str) -> Run:
        if kind not in self._runs:
            self._runs[kind] = Agent(self._tasks, kind).repeat_all()
            self._runs[kind].manifest.prices = {"GenericFakeChatModel": Price(2.5, 10)}
        return self._runs[kind]

    def _side(self, edit: Edit, trials: int, rng: random.Random) -> DrawnSide:
        tasks = sorted(self._tasks)
        if edit.kind == "fix":
            tasks = [task for task in tasks if not any(trial.passed for trial in self._tasks[task])]
        edited = rng.sample(tasks, edit.tasks)

        def draw(task: str) -> Attempt:
            run = self._run(edit.kind if task in edited else "none")
            return run.result(f"{task} {rng.randrange(len(self._tasks[task]))}").typical

        return DrawnSide(self._run("none"), self._cases, draw, trials)

    def diffs(self, edit: Edit, count: int, baseline: bool) -> Iterator[Diff]:
        """Yield diffs that each have an old side of their own: three stored trials, or live."""
        rng = random.Random(f"{edit} {baseline}")
        for _ in range(count):
            old = self._side(EDITS["None"], 3 if baseline else 1, rng)
            yield drawn_diff(old, self._side(edit, 1, rng), _POLICY, baseline)


def is_quiet(diff: Diff) -> bool:
    """Return whether the terminal's report is a pass with no news, and only its headline."""
    write_report(diff, "terminal", screen := io.StringIO())
    _, _, after_headline = screen.getvalue().strip().partition("\n\n")
    outcomes = diff.cases_by_outcome.keys() - {"unchanged", "flaky"}
    return diff.verdict == "pass" and not (after_headline or outcomes or diff.changes)


def main(data: Path, diffs: int, name_prefix: str) -> None:
    simulation = Simulation(read_trials(data))
    gc.freeze()  # or the collector walks LangChain's modules in every diff
    print("| Change | Old side | Diffs | Only a verdict | Change shown | Stopped | Reruns |")
    print("|---" * 7 + "|")
    for name, edit in EDITS.items():
        for baseline in (True, False) if name.startswith(name_prefix) else ():
            quiet = shown = stopped = reruns = 0
            for diff in simulation.diffs(edit, diffs, baseline):
                quiet += is_quiet(diff)
                shown += edit.is_shown(diff)
                stopped += diff.verdict != "pass"
                reruns += count_reruns(diff)
            cells = [name, "Baseline" if baseline else "Live", f"{diffs:,}"]
            cells += [f"{count / diffs:.1%}" for count in (quiet, shown, stopped)]
            print(f"| {' | '.join(cells)} | {reruns / diffs:.1f} |", flush=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    main(folder, int(sys.argv[2]) if len(sys.argv) > 2 else 100, "".join(sys.argv[3:]))
