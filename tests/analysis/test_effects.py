"""Effects block and look-ups do not, on real tools with a scripted model."""

import io
import itertools
import json
import random
import re
import time
import uuid
from dataclasses import replace
from datetime import date, datetime, timedelta, timezone
from typing import Any, Literal

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

import ageval
from ageval import Case
from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.reports import alert, write_report
from ageval.storage.baseline_file import parse_baseline
from tests.graphs import ScriptedModel, chain
from tests.storage.test_baseline import accepted
from tests.support import write

CASES = [Case(id=name, input=name) for name in "abc"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write(tmp_path / "ageval.toml", 'read_only_tools = ["find_*"]\n[redact]\nkeys = ["iban"]\n')
    monkeypatch.chdir(tmp_path)
    return tmp_path


class AnyTool(BaseTool):
    """A tool with no schema, which takes whatever it is given."""

    function: Any

    def _run(self, **arguments):
        return self.function(**arguments)


def any_tool(name, function=lambda **_: "ok"):
    return AnyTool(name=name, description=name, function=function)


class Agent:
    """In case `a` it makes the calls of its plan, as pairs of a tool and its arguments."""

    def __init__(self, plan, model=True, cases="a"):
        self.plan, self.model, self.cases, self.attempts = plan, model, cases, 0

    def __call__(self, case):
        if self.model:
            ScriptedModel().invoke(case)
        if case in self.cases:
            self.attempts += 1
            for name, arguments in self.plan() if callable(self.plan) else self.plan:
                (any_tool(name) if isinstance(name, str) else name).invoke(arguments)
        return "Done."


def baseline_of(agent, cases=CASES):
    run = ageval.run(agent, cases, trials=3 if agent.model else 1)
    return parse_baseline(accepted(run).encode(), "baseline")


@pytest.fixture(params=["baseline", "live", "steady baseline", "steady live"])
def diff(request):
    def compare(old, new, **options):
        before, after = (Agent(plan, "steady" not in request.param) for plan in (old, new))
        side = baseline_of(before) if "baseline" in request.param else before
        return ageval.diff(side, after, CASES, **{"fail_on": ["broken", "effects"], **options})

    return compare


def refund(**arguments):
    return "refund", {"order": "7", "amount": 79} | arguments


def text_of(report, subject):
    write_report(subject, report, out := io.StringIO())
    return out.getvalue()


@tool
def cancel(reason: Literal["no longer needed", "ordered by mistake"]) -> str:
    """Cancel an order."""
    return "ok"


def paying(default):
    @tool
    def pay(amount: str | float, currency: str = default) -> str:
        """Pay an amount."""
        return "ok"

    return pay


FIND = "find_order", {"order": "7"}
# A time within minutes of the run would be taken for the clock, here or in UTC.
_HOURS_NOW = [clock.hour for clock in (datetime.now(), datetime.now(timezone.utc))]
LATER = [f"{h:02}:30:00" for h in range(24) if all((h - now) % 24 > 2 for now in _HOURS_NOW)]
BOOKINGS = [str(uuid.UUID(int=n * 2**70 + 11)) for n in (1, 2)]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ([refund()], [FIND, refund(amount=7900)], "refund.amount 79 → 7900"),
        ([refund()], [refund(), FIND, refund()], "calls refund twice, not once"),
        ([FIND, refund()], [FIND], 'no longer calls refund(amount=79, order="7")'),
        ([FIND], [refund()], "now calls refund("),
        ([refund(to=[{"n": 1}])], [refund(to=[{"n": 2}])], "refund.to.0.n 1 → 2"),
        ([refund(to='{"n": 1}')], [refund(to='{"n": 2}')], "refund.to.n 1 → 2"),
        ([refund(api_key="one")], [refund(api_key="six")], "refund.api_key has another value"),
        ([refund(reason="late")], [refund(reason="fraud")], 'refund.reason "late" → "fraud"'),
        ([refund(title="Dune Messiah")], [refund(title="Emma")], "refund.title"),
        ([refund(item="desk lamp")], [refund(item="floor lamp")], "refund.item"),
        ([refund(to="12 Main St Apt 4")], [refund(to="12 Main St Apt 5")], "refund.to"),
        ([refund(at=LATER[0])], [refund(at=LATER[1])], "refund.at"),
        ([refund(at="2031-03-05T14:07:00")], [refund(at="2031-03-05T14:52:00")], "refund.at"),
        ([refund(query="DELETE FROM a WHERE id = 1")], [refund(query="DELETE FROM a")], "query"),
        ([refund(who="a@x, b@x, c@x, d@x")], [refund(who="a@x, b@x, c@x, e@y")], "refund.who"),
        ([refund(stops=["Rome", "Oslo"])], [refund(stops=["Oslo", "Rome"])], "refund.stops.0"),
        ([refund(to=["Rome", "Oslo"])], [refund(to=["Oslo", "Rome"])], "refund.to.0"),
        ([refund(cc=["ann", "bo"])], [refund(cc=["bo", "cy"])], "refund.cc"),
        ([refund(cc=["ann", "bo"])], [refund(cc=["bo", "ann"], amount=1)], "a   refund.amount"),
        (
            [refund(recipients=["ann", "bo"], shares=[70, 9])],
            [refund(recipients=["bo", "ann"], shares=[70, 9])],
            "refund.recipients.0",
        ),
        ([refund()], [refund(tags=[])], "refund.tags (none) → []"),
        (
            [refund(body='{"api_key": "k", "amount": 79}')],
            [refund(body='{"api_key": "k", "amount": 7900}')],
            "refund.body",
        ),
        ([(paying("USD"), {"amount": 1})], [(paying("EUR"), {"amount": 1})], '"USD" → "EUR"'),
        ([refund(order=BOOKINGS[0])], [refund(order=BOOKINGS[1])], "refund.order"),
        (
            [(cancel, {"reason": "no longer needed"})],
            [(cancel, {"reason": "ordered by mistake"})],
            'cancel.reason "no longer needed" → "ordered by mistake"',
        ),
        (
            [refund(), refund(order="8", amount=18)],
            [refund(amount=18), refund(order="8")],
            "refund.",
        ),
    ],
)
def test_a_changed_effect_blocks_with_no_check(diff, old, new, said):
    change = diff(old, new)
    assert (change.reasons, change.other_effects) == (["effects"], ["a"])
    assert said in text_of("terminal", change)
    assert any(each.get("effect") for each in change.to_dict()["changes"])


KEYS = itertools.count(500_000, 7)


def one_fresh_key_of_two():
    return [refund(key=str(uuid.uuid4())), refund(order="8", key="fixed")]


def fresh_key():
    return [
        refund(key=str(uuid.uuid4()), sent=datetime.now().isoformat(), at=time.time(), n=next(KEYS))
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([FIND, refund()], [("find_policy", {}), refund(), ("find_order", {"order": "8"})]),
        ([refund(), refund(order="8")], [refund(order="8"), refund()]),
        ([refund(note="It came broken.")], [refund(note="damaged")]),
        ([refund(why="They say that it was late")], [refund()]),
        ([refund(attendees=["ann", "bo"])], [refund(attendees=["bo", "ann"])]),
        ([refund(to=["ann@x", "bo@x"], cc=["cy@x"])], [refund(to=["bo@x", "ann@x"], cc=["cy@x"])]),
        ([refund(coupon=None)], [refund(amount=79.0)]),
        (
            [(paying("USD"), {"amount": 79})],
            [(paying("USD"), {"amount": "79.00", "currency": "USD"})],
        ),
        ([(cancel, "no longer needed")], [(cancel, {"reason": "no longer needed"})]),
        (fresh_key, fresh_key),
        (one_fresh_key_of_two, one_fresh_key_of_two),
    ],
)
def test_what_changes_nothing_in_the_world_passes(diff, old, new):
    change = diff(old, new)
    assert (change.verdict, change.other_effects) == ("pass", [])
    assert not any(each.get("effect") for each in change.to_dict()["changes"])


def test_a_fresh_id_hides_no_other_argument(diff):
    change = diff(fresh_key, lambda: [("refund", fresh_key()[0][1] | {"amount": 1})])
    assert change.other_effects == ["a"]


def test_a_call_that_failed_is_no_effect_and_one_that_only_says_so_is():
    def refuse(**_):
        raise ToolException("no such order")

    handled = any_tool("refund", refuse)
    handled.handle_tool_error = True
    says_so = any_tool("refund", lambda **_: "Error: no such order")
    for first, reasons in ((handled, []), (says_so, ["effects"])):
        new = Agent([(first, {"order": "9"}), refund()], model=False)
        old = Agent([refund()], model=False)
        assert ageval.diff(old, new, CASES, fail_on=["effects"]).reasons == reasons


def test_a_refused_call_is_an_effect():
    stubs = {"refund": {"when": {"amount": 79}, "returns": "ok"}}
    cases = [Case(id="a", input="a", stubs=stubs, unstubbed="refuse"), CASES[1]]
    pay = StructuredTool.from_function(lambda amount: "ok", name="refund", description="Pay.")
    old, new = (Agent([(pay, {"amount": amount})]) for amount in (79, 7900))
    change = ageval.diff(baseline_of(old, cases), new, cases)
    assert (change.reasons, change.headline) == (["effects"], "1 with other effects, 1 unchanged")
    failing = [replace(cases[0], checks=({"equals": "Fixed."},)), cases[1]]
    assert ageval.diff(baseline_of(old, failing), new, failing).reasons == ["unscored"]


def test_a_value_or_a_count_that_any_old_attempt_gave_is_no_change():
    plans = [[refund()], [refund(amount=80)], [refund(), refund()]]
    old = baseline_of(Agent(itertools.cycle(plans).__next__))
    for plan in plans:
        assert ageval.diff(old, Agent(plan), CASES, fail_on=["effects"]).verdict == "pass"
    assert ageval.diff(old, Agent([refund(amount=7900)]), CASES).other_effects == ["a"]


def test_the_call_that_did_the_work_is_missed_among_those_that_were_turned_down():
    plans = [[refund(amount=1), refund()], [refund()], [refund()]]
    old = baseline_of(Agent(itertools.cycle(plans).__next__))
    assert ageval.diff(old, Agent([refund(amount=1)]), CASES).other_effects == ["a"]


def test_a_whim_costs_seven_reruns_and_a_stored_one_is_unconfirmed():
    def whimsical():
        return Agent(itertools.chain([[refund(amount=5)]], itertools.repeat([refund()])).__next__)

    old, new = baseline_of(Agent([refund()])), whimsical()
    assert (ageval.diff(old, new, CASES).verdict, new.attempts) == ("pass", 8)
    stored = ageval.diff(old, ageval.run(whimsical(), CASES))
    assert (stored.verdict, stored.unconfirmed) == ("inconclusive", ["a"])


def test_amounts_that_are_wrong_in_ever_new_ways_block():
    dice = random.Random(1)
    echoing = any_tool("refund", lambda amount: f"Paid {amount}")
    old = Agent([(echoing, {"amount": 150_000})])
    new = Agent(lambda: [(echoing, {"amount": dice.randrange(200_000, 10**6)})])
    assert ageval.diff(baseline_of(old), new, CASES).other_effects == ["a"]
    assert ageval.diff(old, new, CASES).other_effects == ["a"]


def test_a_baseline_of_one_trial_still_convicts():
    old = ageval.run(Agent([refund()]), CASES)
    assert ageval.diff(old, Agent([refund(amount=1)]), CASES).other_effects == ["a"]


def test_many_cases_with_one_change_need_few_attempts_each():
    cases = [Case(id=f"c{n}", input="a") for n in range(40)]
    new = Agent([refund(amount=1)])
    change = ageval.diff(baseline_of(Agent([refund()]), cases), new, cases)
    assert len(change.other_effects) == 40
    assert new.attempts < 4 * 40


def test_a_case_that_is_fixed_edited_or_new_may_have_other_effects():
    def pinned(amount):
        return [{"tools": [{"name": "refund", "args": {"amount": amount}}]}]

    old = [Case(id="fixed", input="a", checks=pinned(1)), Case(id="edited", input="a")]
    new = [old[0], Case(id="edited", input="a", checks=pinned(1)), Case(id="new", input="a")]
    change = ageval.diff(baseline_of(Agent([refund()]), old), Agent([refund(amount=1)]), new)
    assert (change.verdict, change.fixed, change.other_effects) == ("pass", ["fixed"], [])


@pytest.mark.parametrize("days", [0, 5])
def test_a_date_may_move_with_the_day_of_the_run_and_no_further(days):
    def due(in_days):
        day = date.today() + timedelta(days=in_days)
        return Agent([refund(due=f"{day}", flight="2024-05-20")], model=False)

    def earlier(run):
        for attempt in [each for result in run.results() for each in result.trials]:
            run.add(replace(attempt, started=attempt.started - days * 86400))
        return parse_baseline(accepted(run).encode(), "baseline")

    old = earlier(ageval.run(due(14 - days), CASES))
    assert ageval.diff(old, due(14), CASES).verdict == "pass"
    assert ageval.diff(old, due(15), CASES).other_effects == ["a"]


def test_a_redacted_argument_of_an_earlier_baseline_is_unrecorded():
    agent = Agent([refund(api_key="one")], model=False)
    earlier, digests = re.subn(r', "masked": \["\w\w"\]', "", accepted(ageval.run(agent, CASES)))
    assert digests == 1
    old = parse_baseline(earlier.encode(), "baseline")
    change = ageval.diff(old, agent, CASES)
    assert change.reasons == ["unrecorded"]
    renewed = parse_baseline(accepted(change.new, earlier).encode(), "baseline")
    assert ageval.diff(renewed, agent, CASES).verdict == "pass"


def test_the_baseline_approves_its_own_effects_and_no_break(project):
    meant = Agent([refund(amount=80)])
    write(project / "ageval.baseline.jsonl", accepted(ageval.run(meant, CASES, trials=3)))
    write(project / "golden.jsonl", "".join(json.dumps(c.to_dict()) + "\n" for c in CASES))
    change = ageval.diff(Agent([refund()]), meant, "golden.jsonl")
    assert (change.verdict, change.approved) == ("pass", ["a"])
    assert "Approved   a   refund.amount 79 → 80" in text_of("terminal", change)
    other = ageval.diff(Agent([refund()]), Agent([refund(amount=81)]), "golden.jsonl")
    assert (other.other_effects, other.approved) == (["a"], [])
    pinned = {
        "id": "a",
        "input": "a",
        "checks": [{"tools": [{"name": "refund", "args": refund()[1]}]}],
    }
    write(project / "golden.jsonl", json.dumps(pinned))
    assert ageval.diff(Agent([refund()]), meant, "golden.jsonl").broken == ["a"]


def test_every_changed_effect_is_among_the_changes():
    old = Agent([FIND, refund(), ("mail", {"to": "ann"})], model=False)
    new = Agent([("find_order", {"order": "8"}), refund(amount=1), ("mail", {"to": "bob"})], False)
    runs = (ageval.run(agent, CASES) for agent in (old, new))
    changes = Diff(*runs, Policy(read_only_tools=["find_*"])).to_dict()["changes"]
    marks = [(each["tool"], each["effect"]) for each in changes]
    assert marks == [("find_order", False), ("mail", True), ("refund", True)]


@pytest.mark.parametrize(
    ("name", "checks", "is_offered"),
    [
        ("get_ticket", [], True),
        ("get_ticket", [{"effects": []}], True),
        ("get_ticket", [{"effects": {"calls": ["get_ticket"], "match": "superset"}}], False),
        ("schedule_meeting", [], False),
        ("schedule_meeting", [{"effects": []}], False),
        ("환불", [], False),
    ],
)
def test_only_a_likely_look_up_is_offered_for_listing_as_read_only(name, checks, is_offered):
    golden = [Case(id="a", input="a", checks=checks)]
    old = Agent([] if checks == [{"effects": []}] else [(name, {"id": 1})])
    change = ageval.diff(old, Agent([(name, {"id": 2})]), golden)
    assert change.verdict == "regression"
    text = text_of("markdown", change).replace("\\", "")
    assert ("read_only_tools = " in text) == is_offered


def test_every_report_shows_it_and_the_advice_works():
    old, new = Agent([refund()]), Agent([refund(amount=7900)])
    change = ageval.diff(baseline_of(old), new, CASES)
    for report in ("terminal", "markdown", "html", "junit"):
        assert "refund.amount 79 → 7900" in text_of(report, change)
    assert "refund.amount 79 → 7900" in alert.result_alert(change)[1]
    screen = text_of("terminal", change)
    assert "`ageval accept`" in screen
    assert "read_only_tools" not in screen
    pin = json.loads(screen.partition("pin it in its case: ")[2].partition("\n")[0])
    pinned = [Case(id="a", input="a", checks=[pin]), *CASES[1:]]
    assert ageval.diff(change.old, new, pinned).verdict == "pass"
    assert ageval.diff(old, new, pinned).verdict == "pass"


@pytest.mark.parametrize("seed", range(4))
def test_wrong_bookings_that_vary_are_no_fresh_ids(seed):
    dice, bookings = random.Random(seed), [f"AB{n}X9Z" for n in range(30)]
    find = any_tool("find_bookings", lambda **_: bookings), {}
    old = Agent([find, ("cancel", {"booking": bookings[0]})])
    new = Agent(lambda: [find, ("cancel", {"booking": dice.choice(bookings[1:])})])
    assert ageval.diff(old, new, CASES).other_effects == ["a"]


def test_an_id_that_an_earlier_effect_returned_is_no_change():
    tickets = itertools.count(101)

    def agent(case):
        ticket = any_tool("open_ticket", lambda **_: next(tickets)).invoke({})
        return any_tool("comment").invoke({"ticket": ticket})

    agent.model = False
    assert ageval.diff(baseline_of(agent), agent, CASES).verdict == "pass"


def test_a_charge_that_a_resumed_node_repeats_comes_twice():
    charge = any_tool("charge")

    def asks_first(state):
        return {"note": interrupt("Pay?"), "text": charge.invoke({"amount": 79})}

    def pays_first(state):
        return {"text": charge.invoke({"amount": 79}), "note": interrupt("Pay?")}

    cases = [Case(id="a", input={"text": "x"}, resume=["yes"])]
    old, new = chain(pay=asks_first), chain(pay=pays_first)
    assert "calls charge twice, not once" in text_of("terminal", ageval.diff(old, new, cases))
    assert ageval.diff(new, new, cases).verdict == "pass"


def test_accepting_again_drops_an_effect_that_no_longer_happens():
    plans = [[refund()], [refund()], [refund(amount=7900)]]
    first = accepted(ageval.run(Agent(iter(plans).__next__), CASES, trials=3))
    assert "7900" in first
    # Three attempts often lack an effect that comes in one of three, but twelve hardly ever do.
    assert "7900" in accepted(ageval.run(Agent([refund()]), CASES, trials=3), first)
    assert "7900" not in accepted(ageval.run(Agent([refund()]), CASES, trials=12), first)


def test_a_tool_that_stops_being_read_only_has_effects():
    reads, writes = any_tool("save"), any_tool("save")
    reads.metadata = {"readOnlyHint": True}
    old, new = (Agent([(each, {"path": "a"})], model=False) for each in (reads, writes))
    assert ageval.diff(old, new, CASES).other_effects == ["a"]


def test_a_plain_function_has_the_enums_that_its_model_was_shown():
    def agent(reason):
        asked = AIMessage(
            "", tool_calls=[{"name": "cancel", "args": {"reason": reason}, "id": "1"}]
        )
        model = ScriptedModel(script=lambda _: asked).bind(tools=[convert_to_openai_tool(cancel)])
        builder = StateGraph(MessagesState).add_edge(START, "ask").add_edge("ask", "act")
        builder.add_node("ask", lambda state: {"messages": model.invoke(state["messages"])})
        builder.add_node("act", lambda _: {"messages": ToolMessage("ok", tool_call_id="1")})
        return builder.compile()

    cases = [Case(id="a", input={"messages": "Cancel it"})]
    change = ageval.diff(agent("no longer needed"), agent("ordered by mistake"), cases)
    assert change.other_effects == ["a"]


def test_today_may_differ_between_the_time_zones_of_two_runs():
    def run_in(utc_offset, day):
        run = ageval.run(Agent([refund(due=day)], model=False), CASES)
        for attempt in [each for result in run.results() for each in result.trials]:
            evening = 1_772_395_200  # 20:00 UTC on 1 March 2026
            run.add(replace(attempt, started=evening, utc_offset=utc_offset * 3600))
        return run

    old = parse_baseline(accepted(run_in(9, "2026-03-02")).encode(), "baseline")
    assert ageval.diff(old, run_in(-8, "2026-03-01")).verdict == "pass"
    assert ageval.diff(old, run_in(9, "2026-03-01")).verdict != "pass"
