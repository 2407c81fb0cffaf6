"""A report says how to update a case that a change outdates, and doing so makes it pass."""

from langgraph.types import interrupt

import ageval
from ageval.reports.builders.effects import advice_on_outdated_cases
from ageval.reports.wording import failure_reason
from tests.environment.bank import FIND, REFUND, agent, case, refund
from tests.instrument.scripted import line_of

HARVESTED = {"stubs": {"refund": {"returns": "done"}}, "unstubbed": "refuse_effects"}
REFUNDS = [{"effects": ["refund"]}]
ASK = {"messages": [("user", "Refund order 7")]}


def advice(old, new, cases):
    return advice_on_outdated_cases(ageval.diff(old, new, cases)._subject())


def test_a_new_look_up_is_told_once_and_its_setting_is_offered():
    turns = [{"input": ASK, "checks": REFUNDS}]
    cases = [ageval.Case(id="a", turns=turns, checks=REFUNDS, **HARVESTED)]
    result = ageval.run(agent(FIND, REFUND), cases)._subject().result("a")
    assert failure_reason(result).count("effects: unexpected find_order") == 1
    setting, edit = advice(agent(REFUND), agent(FIND, REFUND), cases)
    assert setting.endswith('read_only_tools = ["find_order"]')
    assert "edit the `effects` checks and any stubs of a," in edit


def test_an_interrupt_in_an_earlier_turn_is_named_and_resume_mends_the_case():
    def pays(asks):
        def pay(state):
            if state["messages"][-1].content != "Thanks" and (not asks or interrupt("Pay?")):
                refund.invoke({"id": 7})

        return line_of(pay)

    turns = [{"input": ASK}, {"input": {"messages": [("user", "Thanks")]}}]
    fields = {"id": "a", "turns": turns, "checks": REFUNDS, **HARVESTED}
    (line,) = advice(pays(False), pays(True), [ageval.Case(**fields)])
    assert line.startswith("Nothing answers the interrupt in") and "add `resume` to a," in line
    assert ageval.run(pays(True), [ageval.Case(**fields, resume=["yes"])]).passed == 1
    (line,) = advice(pays(True), pays(False), [ageval.Case(**fields, resume=["yes"])])
    assert "edit `resume` and any `paused_at` checks of a," in line


def test_a_wrong_answer_gets_no_such_advice():
    checks = [{"effects": {"calls": ["refund"], "match": "superset"}}, {"contains": "really paid"}]
    cases = [case(checks=checks, stubs=HARVESTED["stubs"])]
    assert ageval.diff(agent(FIND, REFUND), agent(REFUND), cases).broken == ["a"]
    assert advice(agent(FIND, REFUND), agent(REFUND), cases) == []
