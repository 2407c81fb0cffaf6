"""What a harvested case expects of arguments days later, and which requests are kept."""

import json
import time
import uuid
from dataclasses import replace
from datetime import date, datetime, timedelta, timezone
from functools import partial

import pytest
from langchain_core.tools import tool

import ageval
from ageval.core.redaction import Redactor
from ageval.core.settings import RedactSettings, StubRule
from ageval.core.volatile import move_dates
from ageval.datasets.harvest.look_ups import LookUps
from ageval.datasets.harvest.pipeline import harvest
from ageval.datasets.harvest.threads import ObservedCall, ThreadTurn, TrafficSource, TrafficThread
from ageval.environment.dated_rules import move_rule
from tests.datasets.harvest.scenes import knowing
from tests.support import write

# How an agent makes an argument from the time.
FROM_THE_CLOCK = {
    "day": lambda now: str(now.date()),
    "due day": lambda now: str(now.date() + timedelta(days=14)),
    "American day": lambda now: f"{now:%m/%d/%Y}",
    "German day": lambda now: f"{now:%d.%m.%Y}",
    "day in words": lambda now: f"{now:%B %d, %Y}",
    "due day in words": lambda now: f"{now + timedelta(days=14):%d %b %Y}",
    "day in a name": lambda now: f"report-{now.date()}.csv",
    "appointment": lambda now: f"{now.date() + timedelta(days=1)}T09:00:00",
    "instant": lambda now: now.isoformat(),
    "instant in UTC": lambda now: now.astimezone(timezone.utc).isoformat(),
    "seconds": lambda now: int(now.timestamp()),
    "milliseconds": lambda now: int(now.timestamp() * 1000),
    "nested": lambda now: {"range": [str(now.date() - timedelta(days=7)), str(now.date())]},
}


@tool
def book(room: int, when: str | int | dict):
    """Book a room."""
    raise AssertionError("an effect ran")


def cases_from(turns, golden=(), **options):
    threads = {name: TrafficThread(name, [turn]) for name, turn in turns.items()}
    traffic = TrafficSource("traffic", list(threads), threads.get)
    return harvest(traffic, golden, Redactor(RedactSettings()), **options).cases


def booked(when, then, said="Book room 1"):
    call = ObservedCall("book", {"room": 1, "when": when}, status="ran", result="Booked.")
    [case] = cases_from({"t": ThreadTurn(said, calls=[call], started=then.timestamp())})
    return case


def status(case, **arguments):
    return ageval.run(lambda said: book.invoke(arguments), [case]).result(case.id).status


@pytest.mark.parametrize("name", FROM_THE_CLOCK)
def test_an_argument_from_the_clock_moves_with_it_and_no_further(name):
    argument, now = FROM_THE_CLOCK[name], datetime.now()
    then = now - timedelta(days=40)
    case = booked(argument(then), then)
    assert status(case, room=1, when=argument(now)) == "pass"
    assert status(case, room=2, when=argument(now)) == "fail"
    days = 2 if "instant" in name else 1  # an instant of tomorrow may be now, in another time zone
    assert status(case, room=1, when=argument(now + timedelta(days=days))) == "fail"


def test_a_day_that_the_user_named_does_not_move():
    now = datetime.now()
    then = now - timedelta(days=40)
    case = booked(str(then.date()), then, f"Book room 1 for {then.date()}")
    assert status(case, room=1, when=str(then.date())) == "pass"
    assert status(case, room=1, when=str(now.date())) == "fail"


@tool
def slots(when: str | int | dict):
    """List the free slots."""
    return "It really ran."


def looked_up(then, *answers, said="When is it free?", name="slots"):
    calls = [ObservedCall(name, args, status="ran", result=result) for args, result in answers]
    turn = ThreadTurn(said, calls=calls, started=then.timestamp())
    [case] = cases_from({"t": turn}, look_ups=LookUps(["slots"]))
    return case


@pytest.fixture
def told(tmp_path, monkeypatch):
    """Gives what `slots` answers in a case to each of some calls."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "ageval.toml", 'read_only_tools = ["slots"]')

    def answers(case, *asked):
        run = ageval.run(lambda said: [slots.invoke({"when": each}) for each in asked], [case])
        return run.result(case.id).typical.output

    return answers


QUERIES = FROM_THE_CLOCK | {
    "words": lambda now: f"what is free on {now.date()} in the morning",
    "SQL": lambda now: f"select * from slots where day = '{now.date()}'",
    "JSON": lambda now: json.dumps({"day": str(now.date())}),
}


@pytest.mark.parametrize("name", QUERIES)
def test_a_look_up_is_answered_about_the_day_that_it_asks_about(name, told):
    argument, now = QUERIES[name], datetime.now()
    then = now - timedelta(days=40)

    def answer(time):
        day = time + timedelta(days=1)
        return {f"{day:%Y-%m-%d}": [f"{day:%A, %d %B %Y} at 9:00"], "built": "1999-01-12"}

    case = looked_up(then, ({"when": argument(then)}, answer(then)))
    asked = [argument(now), argument(then), argument(now + timedelta(days=2))]
    assert told(case, *asked) == [answer(now), answer(then), "It really ran."]


@pytest.mark.parametrize("offsets", [(1, 2), (2, 1)])
@pytest.mark.parametrize("moved", [0, 1])
def test_days_in_a_row_keep_their_own_answers_on_the_next_day(offsets, moved, told):
    then = datetime.now() - timedelta(days=1)

    def day(offset):
        return str(then.date() + timedelta(days=offset))

    case = looked_up(then, *[({"when": day(each)}, f"{each} on {day(each)}") for each in offsets])
    expected = [f"{each} on {day(each + moved)}" for each in offsets]
    assert told(case, *[day(each + moved) for each in offsets]) == expected


def test_a_look_up_of_a_day_that_the_user_named_answers_no_other(told):
    now = datetime.now()
    then = now - timedelta(days=40)
    case = looked_up(then, ({"when": str(then.date())}, "9:00"), said=f"On {then.date()}?")
    assert told(case, str(then.date()), str(now.date())) == ["9:00", "It really ran."]


@pytest.mark.parametrize("name", ["slots", "book"])
@pytest.mark.parametrize("form", ["{}", "report-{}.csv"])
@pytest.mark.parametrize("days", [2, 60])
def test_a_date_that_the_user_typed_is_in_the_stub_as_it_is(name, form, days):
    day = date.today() + timedelta(days=days)
    args = {"when": form.format(day)}
    case = looked_up(datetime.now(), (args, "9:00"), said=f"On {day}.", name=name)
    assert case.stubs == {name: {"when": args, "returns": "9:00"}}


def test_the_reply_to_an_effect_has_the_day_that_was_booked():
    now = datetime.now()
    then = now - timedelta(days=40)

    def arguments(time):
        return {"room": 1, "when": {"start": f"{time.date()}T09:00"}}

    case = looked_up(then, (arguments(then), f"Booked for {then.date()}."), name="book")
    attempt = ageval.run(lambda said: book.invoke(arguments(now)), [case]).result(case.id).typical
    assert (attempt.status, attempt.output) == ("pass", f"Booked for {now.date()}.")


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be set here")
def test_a_stub_answers_what_the_check_allows_in_another_time_zone(monkeypatch):
    now = datetime.now(timezone.utc)
    hours = 13 if now.hour >= 12 else -13  # so that it is another day there
    case = booked(str(now.date() - timedelta(days=40)), now - timedelta(days=40))
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", f"AAA{-hours:+}")
            time.tzset()
            assert status(case, room=1, when=str(date.today())) == "pass"
    finally:
        time.tzset()


def test_a_replay_may_ask_about_the_day_of_its_recording():
    then = datetime.now().astimezone() - timedelta(days=40)

    def answer(days, is_replay):
        rule = StubRule(when={"day": str(then.date())}, returns=str(then.date()), recorded=then)
        asked = {"day": str(then.date() + timedelta(days=days))}
        moved = move_rule(rule, asked, time.time(), is_replay)
        return moved and moved.returns == asked["day"]

    assert [answer(days, True) for days in (-1, 10, 40, 41)] == [None, True, True, None]
    assert answer(10, False) is None


@pytest.mark.parametrize(
    "form", ["%Y-%m-%dT09:00", "%m/%d/%Y", "%d.%m.%Y", "%Y.%m.%d", "%a %d %b %Y", "%A, %B %d, %Y"]
)
def test_a_moved_date_keeps_its_form(form):
    for number in range(365):
        old = date(2026, 7, 1) + timedelta(days=number)
        new, near = old + timedelta(days=45), timedelta(days=31)
        moved = move_dates(old.strftime(form), new - old, old - near, old + near)
        assert moved in (new.strftime(form), new.strftime(form.replace("%b", "%B")))


FIRST, SECOND = "23ee6db1-a3a1-493e-b6ed-ea7a1ca4cce9", "2b152cc7-c899-4df0-91f5-a2b1abfa7b9e"


@tool
def refund(order: str, request_id: str = ""):
    """Pay an order back."""
    order = str(uuid.uuid4())  # a tool's own ids free no argument
    raise AssertionError(order)


def refunded(args, said="Refund my order", found=None, threads=("t",), look_ups=None):
    """The statuses of a refund's case, with its own arguments and with another id in them."""

    def turn():
        calls = [ObservedCall("slots", {"when": 1}, status="ran", result=found)] * bool(found)
        return ThreadTurn(said, calls=[*calls, ObservedCall("refund", args, status="ran")])

    look_ups = replace(look_ups or LookUps(), patterns=["slots"])
    [case] = cases_from({name: turn() for name in threads}, look_ups=look_ups)
    case = replace(case, stubs={"refund": case.stubs["refund"]})
    other = {name: value.replace(FIRST, SECOND) for name, value in args.items()}
    runs = [ageval.run(partial(call_refund, each), [case]) for each in (args, other)]
    return [run.result(case.id).status for run in runs]


def call_refund(args, said):
    return refund.invoke(args)


PINNED, FREE = ["pass", "fail"], ["pass", "pass"]


@pytest.mark.parametrize("form", [FIRST, FIRST.upper(), FIRST.replace("-", "")])
def test_an_id_that_the_thread_was_given_is_pinned_whatever_its_name(form):
    drawing = LookUps(drawn_names=["order"])
    assert refunded({"order": FIRST}, f"Refund {form}", look_ups=drawing) == PINNED
    assert refunded({"order": f"orders/{FIRST}"}, found=[form], look_ups=drawing) == PINNED
    assert refunded({"order": "7", "request_id": FIRST}, found=[form]) == PINNED


def test_an_id_from_a_source_that_the_thread_does_not_show_is_pinned():
    assert refunded({"order": FIRST}) == PINNED
    assert refunded({"order": FIRST, "request_id": FIRST}) == PINNED


def test_a_one_time_key_and_the_threads_own_id_are_free():
    assert refunded({"order": "7", "request_id": FIRST}) == FREE
    assert refunded({"order": FIRST}, threads=[FIRST]) == FREE


def test_a_key_that_other_threads_or_the_target_have_too_is_pinned():
    args, settings = {"order": "7", "request_id": FIRST}, {"prompt": f"Send {FIRST}."}
    assert refunded(args, threads="ab") == PINNED
    assert refunded(args, look_ups=knowing(lambda: settings)) == PINNED


def new_id():
    return uuid.uuid4().hex


def assigns(state):
    state["order"] = f"order-{new_id()}"


MAKE_ONE_UP = {
    "a key": lambda state: refund.invoke({"order": str(uuid.uuid4())}),
    "a keyword": lambda state: state.update(order=uuid.uuid4().hex),
    "a helper": assigns,
    "a prompt": lambda state: "Be brief. Use a new UUID as the `order`.",
    "a description": lambda state: "Args:\n  order: a random UUID",
}
READ_ONE = {
    "beside a call's id": lambda state: {"args": {"order": state.order}, "id": uuid.uuid4().hex},
    "with a fallback": lambda state: {"order": state.order or str(uuid.uuid4())},
    "in a tool": lambda state: refund.invoke(state),
    "in a prompt": lambda state: "Refund the order. Use a new UUID for each request_id.",
}


@pytest.mark.parametrize("name", MAKE_ONE_UP | READ_ONE)
def test_an_id_is_free_if_the_target_makes_one_up_under_its_name(name):
    look_ups = knowing((MAKE_ONE_UP | READ_ONE)[name])
    assert refunded({"order": FIRST}, look_ups=look_ups) == (PINNED if name in READ_ONE else FREE)


def test_a_look_up_of_such_an_id_answers_no_other(told):
    case = looked_up(datetime.now(), ({"when": FIRST}, "9:00"))
    assert told(case, FIRST, SECOND) == ["9:00", "It really ran."]


def test_values_keep_a_request_that_was_turned_down_though_it_names_no_tool():
    def turn(said, *tools):
        return ThreadTurn(said, calls=[ObservedCall(name, {}, status="ran") for name in tools])

    turns = {
        "asks": turn("What did order 1 cost?", "find"),
        "asks too": turn("What did order 2 cost?", "find"),
        "paid": turn("My money back for order 1!", "find", "refund"),
        "turned down": turn("My money back for order 2!", "find"),
    }
    cases = cases_from(turns, values=True, look_ups=LookUps(["find"]))
    assert {case.id for case in cases} == {"asks", "paid", "turned down"}
