"""A time that is read once, at import or on first use, does not break a provider's cache."""

from datetime import datetime
from functools import cache

import pytest
from langchain_core.messages import SystemMessage
from langchain_core.prompts import ChatPromptTemplate

import ageval
from ageval.analysis.hotspots.summary import Hotspots
from ageval.instrument import held_times
from tests.analysis.hotspots.agent import RULE, Scripted, cases, run_with_clock
from tests.analysis.hotspots.test_shift import DAY, MINUTE, both_diffs
from tests.instrument.scripted import line_of

POLICY = "".join(map(RULE.format, range(100)))


def with_prompt(prompt):
    model = Scripted(look_ups=0)

    def node(state):
        model.invoke([SystemMessage(prompt() + POLICY), *state["messages"]])

    return line_of(node)


def in_a_text():
    text = f"It is {datetime.now():{MINUTE}}. "
    return with_prompt(lambda: text)


def in_a_template():
    template = ChatPromptTemplate.from_template("It is {time}. ")
    template = template.partial(time=datetime.now().isoformat(timespec="minutes"))
    return with_prompt(template.format)


def in_a_datetime():
    loaded = datetime.now()
    return with_prompt(lambda: f"It is {loaded:{MINUTE}}. ")


def in_a_cache():
    return with_prompt(cache(lambda: f"It is {datetime.now():{MINUTE}}. "))


def in_a_cached_datetime():
    first_use = cache(lambda: datetime.now())
    return with_prompt(lambda: f"It is {first_use():%Y-%m-%d %H:%M:%S}. ")


def in_a_variable_beside_a_log():
    text, log = None, []

    def prompt():
        nonlocal text
        text = text or f"It is {datetime.now().isoformat()}. "
        log.append(f"Sent: {text}")
        return text

    return with_prompt(prompt)


@pytest.mark.parametrize(
    "build",
    [
        *(in_a_text, in_a_template, in_a_datetime),
        *(in_a_cache, in_a_cached_datetime, in_a_variable_beside_a_log),
    ],
)
def test_a_time_that_is_read_once_does_not_block(build):
    old, new = (ageval.run(graph, cases()) for graph in (with_prompt(str), build()))
    for diff in both_diffs(old, new):
        assert (diff.verdict, diff.cost["cacheable"]["new"] > 0.7) == ("pass", True)
    assert Hotspots(new).findings == []


def test_a_time_of_loading_does_not_excuse_a_clock_beside_it():
    loaded = datetime.now()
    banner = f"Started at {loaded}"
    graph = with_prompt(lambda: f"It is {datetime.now():{MINUTE}}. {banner}, or {loaded}")
    assert held_in_each_attempt(graph) == [(str(loaded),)] * 4
    run = run_with_clock(MINUTE, loaded.minute or 1, held=lambda _: (str(loaded),))
    assert run.to_dict()["cacheable"] < 0.01


def held_in_each_attempt(graph):
    return [result.typical.held_times for result in ageval.run(graph, cases()).results()]


@pytest.mark.parametrize("place", ["log", "last prompt", "last use"])
def test_a_clock_whose_readings_are_kept_is_still_a_clock(place):
    log, last = [], {}

    def prompt():
        now = datetime.now()
        text = f"It is {now:{MINUTE}}. "
        if place == "log":
            log.append(text)
        else:
            last[place] = text if place == "last prompt" else now
        return text

    assert held_in_each_attempt(with_prompt(prompt))[1:] == [()] * 3


def test_a_target_that_sends_no_time_is_not_searched(monkeypatch):
    searched = []
    monkeypatch.setattr(held_times, "parts_of", lambda value: searched.append(value) or ())
    held_in_each_attempt(with_prompt(str))
    assert not searched
    held_in_each_attempt(in_a_text())
    assert searched


def test_processes_that_loaded_in_different_minutes_still_repeat_each_other():
    run = run_with_clock("%Y-%m-%d %H:%M", seconds_apart=100, held=lambda time: (time,))
    assert run.to_dict()["cacheable"] == pytest.approx(0.75, abs=0.01)


def test_a_fixed_time_of_today_is_no_clock():
    new = run_with_clock("%Y-%m-%d 17:30")
    assert [diff.verdict for diff in both_diffs(run_with_clock(DAY), new)] == ["pass", "pass"]
