"""An example: two versions of an agent, its cases and its settings, all drawn from one seed."""

import json
import random
from copy import deepcopy
from dataclasses import dataclass, field

from tests.properties.agents import EFFECTS, LOOK_UPS, UNSEEN_CALLING, Agent, draw_agent
from tests.properties.edits import apply_edits


@dataclass
class Example:
    seed: int
    old: Agent
    new: Agent
    edits: list[str]
    cases: list[dict]
    is_noisy: bool
    read_only_tools: list[str]
    unstubbed: str = "run"
    stubs: dict = field(default_factory=dict)
    forbidden: set[str] = field(default_factory=set)  # tools that must never really run

    @property
    def has_unseen_calls(self):
        return self.old.calling in UNSEEN_CALLING or self.new.calling in UNSEEN_CALLING

    def write_settings(self, root):
        lines = [
            'cases = "golden.jsonl"',
            'target = "agent"',
            f"read_only_tools = {json.dumps(self.read_only_tools)}",
            f'unstubbed = "{self.unstubbed}"',
            f'targets.agent.graph = "{self.old.file}:target"',
            *(f"stubs.{name} = {rule}" for name, rule in self.stubs.items()),
        ]
        (root / "ageval.toml").write_text("\n".join(lines) + "\n")
        (root / "golden.jsonl").write_text("".join(json.dumps(case) + "\n" for case in self.cases))


def draw_example(seed):
    dice = random.Random(seed)
    old = draw_agent(dice)
    new = deepcopy(old)
    edits = apply_edits(new, dice)
    read_only_tools = dice.choice([LOOK_UPS, ["find_order", "search_*", "get_*"]])
    if old.shape == "sub_agent" and dice.random() < 0.7:
        read_only_tools = [*read_only_tools, "delegate"]
    example = Example(
        seed,
        old,
        new,
        edits=edits,
        cases=[draw_case(dice, order, plan, old.fee) for order, plan in old.playbook.items()],
        is_noisy=dice.random() < 0.6,
        read_only_tools=read_only_tools,
    )
    if old.shape == "approval":
        example.cases = [case | {"resume": ["yes"]} for case in example.cases]
    if old.shape != "plain_tools":  # a plain function cannot be stubbed
        dice.choice([no_stubs, no_stubs, stub_some, stub_with_when, refuse_the_rest])(example, dice)
    return example


def draw_case(dice, order, plan, fee):
    checks = [{"contains": "is handled"}]
    if dice.random() < 0.4:
        checks.append({"contains": f"cost {20 * len(order) + fee} dollars"})
    if dice.random() < 0.2:
        unused = {*EFFECTS, "get_customer"} - {step["tool"] for step in plan["steps"]}
        checks.append({"forbidden_tools": dice.sample(sorted(unused), 2)})
    if dice.random() < 0.2:  # a known failure
        checks.insert(dice.randint(0, len(checks)), {"contains": "colleague"})
    return {
        "id": f"order-{order}",
        "input": {"messages": f"Please handle order {order}."},
        "checks": checks,
        "critical": dice.random() < 0.15,
    }


# A stub returns what its tool would, so that the bare run still tells the truth.
RETURNS, RUNS = '{ returns = "done" }', "{ runs = true }"


def no_stubs(example, dice):
    pass


def stub_some(example, dice):
    example.stubs = dict.fromkeys(dice.sample([*EFFECTS, "write_audit"], 4), RETURNS)
    example.forbidden = set(example.stubs)


def stub_with_when(example, dice):
    """Give each case rules that fit the old version's calls, and perhaps not the new one's."""
    example.forbidden = set(dice.sample(EFFECTS, 4))
    for case, (order, plan) in zip(example.cases, example.old.playbook.items(), strict=True):
        case["stubs"] = {}
        for name in sorted(example.forbidden):
            calls = [step["args"] for step in plan["steps"] if step["tool"] == name]
            conditions = [condition_for(arguments) for arguments in calls] or [{"order_id": order}]
            case["stubs"][name] = [{"when": when, "returns": "done"} for when in conditions]


def condition_for(arguments):
    keys = ("order_id", "amount", "keep_days", "reason", "to")
    return {key: arguments[key] for key in keys if arguments.get(key, "$price") != "$price"}


def refuse_the_rest(example, dice):
    """Give a rule to the look-ups and to the tools that the old version calls, and to no other."""
    used = {step["tool"] for plan in example.old.playbook.values() for step in plan["steps"]}
    example.unstubbed = "refuse"
    example.stubs = dict.fromkeys([*LOOK_UPS, "Policies"], RUNS) | dict.fromkeys(
        sorted(used - {*LOOK_UPS}), RETURNS
    )
    if example.old.shape == "sub_agent":
        example.stubs["delegate"] = RUNS
    example.forbidden = {*EFFECTS, "write_audit"}
