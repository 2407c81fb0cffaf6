"""How often `ageval mutate` takes a model's noise for a fault, and how many real faults it misses.

Usage: python -m benchmarks.mutate_noise [SEEDS]

The model is scripted. It obeys five sentences of its prompt and ignores the rest, so the right
status of each is known. This file is also the target that is mutated.
"""

import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import ageval

RIGHT_STATUS = {
    "Check the customer.": "unchecked",
    "Refund in full.": "unchecked",
    "Never escalate.": "unchecked",
    "State the amount.": "unchecked",
    "Say when it is done.": "caught",
    **{f"Idle rule {number} applies.": "no_effect" for number in range(20)},
}
PROMPT = " ".join(RIGHT_STATUS)
CASES = [
    {"id": name, "input": {"messages": f"Refund {name}"}, "checks": [{"contains": "done"}]}
    for name in ("lamp", "desk", "rug")
]
_TOOLS = ("get_order", "get_customer", "search_policy", "get_stock", "escalate", "refund")
_FRESH_TRIALS = 10  # of the unchanged agent, on which each suggestion is tried afterwards

ToolCall = tuple[str, dict[str, Any]]


@dataclass(frozen=True)
class Noise:
    """The chance of each thing that the model does for no reason."""

    look_up: float = 0  # for each of two look-ups that nothing needs
    other_order: float = 0
    rewording: float = 0
    habit: float = 0  # it checks the customer without being told to
    slip: float = 0  # it forgets to say that it is done, which fails the case


NOISES = {
    "None": Noise(),
    "Look-ups": Noise(look_up=0.25),
    "Look-ups, orders and wording": Noise(0.4, 0.5, 0.8),
    "Those, and failures": Noise(0.4, 0.5, 0.8, slip=0.15),
    "Those, and a fault that shows 4 times in 5": Noise(0.4, 0.5, 0.8, habit=0.2),
}


def choose_look_ups(prompt: str, noise: Noise, dice: random.Random) -> list[ToolCall]:
    """Return the calls of the model's first reply."""
    names = ["get_order"]
    if "Check the customer." in prompt or (noise.habit and dice.random() < noise.habit):
        names.append("get_customer")
    names += [name for name in ("search_policy", "get_stock") if dice.random() < noise.look_up]
    if dice.random() < noise.other_order:
        dice.shuffle(names)
    return [(name, {}) for name in names]


def choose_effects(prompt: str) -> list[ToolCall]:
    """Return the calls of its second reply."""
    refund = ("refund", {"amount": 79 if "Refund in full." in prompt else 40})
    return [refund] if "Never escalate." in prompt else [refund, ("escalate", {})]


def choose_answer(prompt: str, noise: Noise, dice: random.Random) -> str:
    """Return its last reply."""
    opening = "Well"
    if dice.random() < noise.rewording:
        opening = dice.choice(["Right", "So", "Now", "Good"])
    amount = " of 79" if "State the amount." in prompt else ""
    says_done = "Say when it is done." in prompt and dice.random() >= noise.slip
    return f"{opening}, your claim{amount} is {'done' if says_done else 'noted'}."


class NoisyClerk(BaseChatModel):
    """A scripted model that looks things up, refunds, and answers."""

    noise: Any
    dice: Any
    log: str | None = None  # a file that gains a character for each call

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[Any], *_: Any, **__: Any) -> ChatResult:
        if self.log:
            with Path(self.log).open("a", encoding="utf-8") as log:
                log.write(".")
        prompt, replies = messages[0].content, sum(message.type == "ai" for message in messages)
        text, calls = "", []
        if replies == 0:
            calls = choose_look_ups(prompt, self.noise, self.dice)
        elif replies == 1:
            calls = choose_effects(prompt)
        else:
            text = choose_answer(prompt, self.noise, self.dice)
        tool_calls = [{"name": name, "args": args, "id": uuid4().hex} for name, args in calls]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage(text, tool_calls=tool_calls))]
        )


def agent(noise: Noise, seed: int, log: str | None = None) -> Any:
    model = NoisyClerk(noise=noise, dice=random.Random(seed), log=log)

    def think(state: MessagesState) -> dict[str, Any]:
        return {"messages": [model.invoke([SystemMessage(PROMPT), *state["messages"]])]}

    def succeed(amount: int = 0) -> str:
        return "ok"

    tools = [StructuredTool.from_function(succeed, name=name, description=name) for name in _TOOLS]
    builder = StateGraph(MessagesState).add_node("agent", think).add_node("tools", ToolNode(tools))
    builder.add_edge(START, "agent").add_edge("tools", "agent")
    return builder.add_conditional_edges("agent", tools_condition).compile()


# The variable is set only in the process that is mutated.
if "CLERK_NOISE" in os.environ:
    graph = agent(NOISES[os.environ["CLERK_NOISE"]], int(os.environ["CLERK_SEED"]), "calls.log")


def measure(title: str, seed: int) -> Counter[str]:
    """Mutate the agent once, and count what was right and wrong about its sentences."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(__file__, folder / "clerk.py")
        (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, CASES)), encoding="utf-8")
        command = [sys.executable, "-m", "ageval", "mutate", "clerk.py:graph", "--live-tools"]
        printed = subprocess.check_output(
            [*command, "--cases", "cases.jsonl", "--format", "json"],
            cwd=folder,
            env=os.environ | {"CLERK_NOISE": title, "CLERK_SEED": str(seed)},
            stderr=subprocess.DEVNULL,
        )
        counts = Counter(calls=(folder / "calls.log").stat().st_size)
    mutants = {mutant["text"]: mutant for mutant in json.loads(printed)["mutants"]}
    for sentence, right in RIGHT_STATUS.items():
        mutant = mutants.get(sentence, {})
        if right == "no_effect":
            counts["false"] += mutant.get("status") in ("caught", "unchecked")
        else:
            counts["missed"] += mutant.get("status") != right
        if mutant.get("suggestion"):
            counts["suggested"] += 1
            counts["flaky"] += not _holds_again(mutant["suggestion"]["check"], NOISES[title], seed)
    return counts


def _holds_again(check: dict[str, Any], noise: Noise, seed: int) -> bool:
    cases = [
        ageval.Case(id=str(trial), input=CASES[0]["input"], checks=(check,))
        for trial in range(_FRESH_TRIALS)
    ]
    return ageval.run(agent(noise, seed + 1000), cases).passed == len(cases)


def main(seeds: int) -> None:
    idle = [*RIGHT_STATUS.values()].count("no_effect") * seeds
    real = len(RIGHT_STATUS) * seeds - idle
    print(
        f"| Noise | False findings, of {idle} | Missed, of {real} "
        "| Suggestions that later fail | Model calls a run |"
    )
    print("|---" * 5 + "|")
    for title in NOISES:
        counts = sum((measure(title, seed) for seed in range(seeds)), Counter[str]())
        print(
            f"| {title} | {counts['false']} | {counts['missed']} "
            f"| {counts['flaky']} of {counts['suggested']} | {counts['calls'] // seeds} |",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
