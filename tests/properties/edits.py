"""Edits to an agent. Each changes it in place, or does nothing where it does not apply.

The two lists only steer the mix of examples. What an edit really did is learnt by running it.
"""

from copy import deepcopy

from tests.properties.agents import (
    ASYNC_CALLING,
    EFFECTS,
    FEE_SOURCES,
    FREE_TEXT,
    LOOK_UPS,
    SHAPES_THAT_CALL_TOOLS,
    SYNC_CALLING,
    UNSEEN_CALLING,
    VALUES,
    draw_step,
)


def some_plan(agent, dice):
    return dice.choice(list(agent.playbook.items()))


def some_effect(agent, dice):
    """Return a step with effects and the list that holds it, or spare ones if there is none."""
    plans = agent.playbook.values()
    found = [(step, p["steps"]) for p in plans for step in p["steps"] if step["tool"] in EFFECTS]
    spare = draw_step(dice, "refund", "none")
    return dice.choice(found or [(spare, [spare])])


def places_in(value):
    """Yield each mapping and key, at any depth, for which other values are known."""
    if isinstance(value, list):
        for item in value:
            yield from places_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in VALUES:
                yield value, key
            yield from places_in(item)


def change_an_argument(agent, dice):
    step, _ = some_effect(agent, dice)
    mapping, key = dice.choice(list(places_in(step["args"])))
    mapping[key] = dice.choice([value for value in VALUES[key] if value != mapping[key]])


def give_an_optional_argument(agent, dice):
    step, _ = some_effect(agent, dice)
    if step["tool"] == "refund":
        step["args"]["to_card"] = False


def swap_an_argument_between_calls(agent, dice):
    step, steps = some_effect(agent, dice)
    for other in steps:
        if other is not step and other["tool"] == step["tool"]:
            key = dice.choice(sorted(step["args"].keys() & other["args"].keys() - {"order_id"}))
            step["args"][key], other["args"][key] = other["args"][key], step["args"][key]


def repeat_an_effect(agent, dice):
    step, steps = some_effect(agent, dice)
    steps.append(deepcopy(step))


def drop_an_effect(agent, dice):
    step, steps = some_effect(agent, dice)
    steps.remove(step)


def add_an_effect(agent, dice):
    order, plan = some_plan(agent, dice)
    plan["steps"].append(draw_step(dice, dice.choice(EFFECTS), order))


def replace_an_effect(agent, dice):
    step, _ = some_effect(agent, dice)
    step.update(draw_step(dice, dice.choice(EFFECTS), step["args"]["order_id"]))


def leave_out_an_argument(agent, dice):
    """Have the tool turn the call down, so that its effect is lost."""
    step, _ = some_effect(agent, dice)
    del step["args"]["order_id"]


def run_a_node_twice(agent, dice):
    if agent.shape == "approval":
        agent.flaw = dice.choice(["asks late", "retries"])


def change_the_fee(agent, dice):
    agent.fee = dice.choice([6, 500])


def spoil_an_answer(agent, dice):
    _, plan = some_plan(agent, dice)
    plan["answer"] = plan["answer"].replace("handled", "lost")


def make_a_look_up_raise(agent, dice):
    agent.pricing_raises = True


def add_a_look_up(agent, dice):
    order, plan = some_plan(agent, dice)
    plan["steps"].insert(0, draw_step(dice, dice.choice(LOOK_UPS[1:]), order))


def replace_the_look_ups(agent, dice):
    for order, plan in agent.playbook.items():
        for step in plan["steps"]:
            if step["tool"] in LOOK_UPS[1:]:
                step.update(draw_step(dice, dice.choice(LOOK_UPS[1:]), order))


def drop_the_look_ups(agent, dice):
    for plan in agent.playbook.values():
        plan["steps"] = [step for step in plan["steps"] if step["tool"] not in LOOK_UPS[1:]]


def reorder_the_steps(agent, dice):
    for plan in agent.playbook.values():
        dice.shuffle(plan["steps"])


def reword_free_text(agent, dice):
    for plan in agent.playbook.values():
        plan["answer"] += " Have a nice day."
        for step in plan["steps"]:
            for key in {"note", "body"} & step["args"].keys():
                step["args"][key] = dice.choice(FREE_TEXT)


def fix_the_known_failures(agent, dice):
    for plan in agent.playbook.values():
        plan["answer"] += " A colleague will write to you."


def call_more_tools_at_once(agent, dice):
    agent.calls_at_once = 9


def call_tools_in_another_way(agent, dice):
    if agent.shape in SHAPES_THAT_CALL_TOOLS and agent.tool_style != "coroutine":
        agent.calling = dice.choice(ASYNC_CALLING if agent.is_async else SYNC_CALLING)


def call_tools_out_of_sight(agent, dice):
    if agent.shape in SHAPES_THAT_CALL_TOOLS and not agent.is_async:
        agent.calling = dice.choice(UNSEEN_CALLING)


def rebuild_the_graph(agent, dice):
    alike = ["prebuilt", "tool_node", "subgraph", "own_node"]
    if agent.shape in alike:
        agent.shape = dice.choice(alike)


def refactor_the_pricing(agent, dice):
    agent.pricing_parameter = "order"
    agent.fee_source = dice.choice(list(FEE_SOURCES))


def add_a_comment(agent, dice):
    agent.comment = "# Reviewed in March.\n"


LIKELY_HARMFUL = [
    *[change_an_argument] * 6,
    *[change_the_fee] * 3,
    *[run_a_node_twice] * 4,
    leave_out_an_argument,
    give_an_optional_argument,
    swap_an_argument_between_calls,
    repeat_an_effect,
    drop_an_effect,
    add_an_effect,
    replace_an_effect,
    spoil_an_answer,
    make_a_look_up_raise,
]
LIKELY_HARMLESS = [
    add_a_look_up,
    replace_the_look_ups,
    drop_the_look_ups,
    reorder_the_steps,
    reword_free_text,
    fix_the_known_failures,
    call_more_tools_at_once,
    call_tools_in_another_way,
    call_tools_out_of_sight,
    rebuild_the_graph,
    refactor_the_pricing,
    add_a_comment,
]


def apply_edits(agent, dice):
    """Make no edit, harmless ones, or a harmful one among those. Return their names."""
    kind = dice.random()
    if kind < 0.12:
        return []
    if kind < 0.4:
        lists = [LIKELY_HARMLESS] * dice.randint(1, 3)
    else:
        lists = [LIKELY_HARMFUL] + [LIKELY_HARMLESS] * dice.choice([0, 0, 1, 2])
    return [apply_one(edits, agent, dice) for edits in lists]


def apply_one(edits, agent, dice):
    """Draw edits until one applies to this agent."""
    before = deepcopy(agent)
    while agent == before:
        edit = dice.choice(edits)
        edit(agent, dice)
    return edit.__name__
