import asyncio
import operator
import time
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import LLM
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from ageval import Case
from tests.instrument.scripted import first, line_of, story

DATE = r"\d{4}-\d\d-\d\d"
HIDING_DATES = [{"replay": {"mask": [DATE]}}, {"redact": {"patterns": [DATE]}}]


def asking(model, prompt="Be brief."):
    return line_of(lambda s: {"messages": [model.invoke([("system", prompt), *s["messages"]])]})


@pytest.mark.parametrize("way", ["invoke", "batch", "stream", "ainvoke", "astream", "cut short"])
def test_each_way_to_call_a_model_is_one_call_with_the_recorded_tokens(studio, way):
    model = studio.model(cache=False)
    ways = {
        "invoke": lambda state: model.invoke(state["messages"]).content,
        "batch": lambda state: model.batch([state["messages"]])[0].content,
        "stream": lambda state: "".join(each.content for each in model.stream(state["messages"])),
        "cut short": lambda state: next(model.stream(state["messages"])).content,
    }

    async def node(state, config):
        if way == "ainvoke":
            return {"messages": [await model.ainvoke(state["messages"], config)]}
        chunks = [each.content async for each in model.astream(state["messages"], config)]
        return {"messages": ["".join(chunks)]}

    attempt = studio.both(
        line_of((lambda s: {"messages": [ways[way](s)]}) if way in ways else node)
    )
    assert (attempt.status, attempt.model_calls) == ("pass", 1)
    assert attempt.tokens == (None if way == "cut short" else 7)


def test_a_text_model_is_replayed(studio):
    class Completing(LLM):
        _llm_type = property(lambda self: "scripted")

        def _call(self, prompt, stop=None, run_manager=None, **kwargs):
            return studio.world.touch(prompt)

    assert studio.both(lambda given: Completing().invoke("go")).output.startswith("go 0.")


def test_trials_and_repeats_each_get_their_own_reply_at_any_concurrency(studio):
    model = studio.model()
    cases = [Case(id=f"c{n}", input="same") for n in range(6)]

    def twice(text):
        return [model.invoke(text).content for _ in range(2)]

    live = studio.record(twice, cases, trials=3, concurrency=4)
    assert len({reply for each in story(live) for reply in each[4]}) == 36
    assert story(studio.replay(twice, cases[::-1], trials=3).only(["c2"])) == story(
        live.only(["c2"])
    )
    assert story(studio.replay(twice, cases, trials=3, concurrency=5)) == story(live)


def test_equal_requests_made_at_once_keep_their_nodes(studio):
    model, delays = studio.model(), [0.0, 0.05]

    class State(TypedDict):
        votes: Annotated[list, operator.add]

    def vote(number):
        time.sleep(delays[number])
        return {"votes": [[number, model.invoke("vote").content]]}

    builder = StateGraph(State).add_node(vote)
    builder.add_conditional_edges(START, lambda _: [Send("vote", 0), Send("vote", 1)])
    cases = [Case(id="a", input={"votes": []})]
    live = studio.record(builder, cases)
    delays.reverse()
    assert story(studio.replay(builder, cases)) == story(live)


def test_a_trial_or_a_repeat_that_was_not_recorded_is_never_a_copy(studio):
    model = studio.model()
    studio.record(lambda _: model.invoke("go").content)
    trials = studio.replay(lambda _: model.invoke("go").content, trials=2).result("hello").trials
    assert [each.status for each in trials] == ["pass", "unscored"]
    assert "not recorded for attempt 2" in trials[1].error.message
    repeated = first(studio.replay(lambda _: [model.invoke("go"), model.invoke("go")]))
    assert "more often than was recorded" in repeated.error.message


def test_another_route_target_and_case_still_hit(studio):
    model = studio.model()
    live = studio.record(lambda _: model.invoke("go").content)
    edited = line_of(lambda _: {"messages": []}, lambda _: {"messages": [model.invoke("go")]})
    replayed = studio.replay(edited, [Case(id="renamed", input={"messages": []})])
    assert first(replayed).output["messages"][0]["content"] == first(live).output


def test_a_changed_prompt_or_parameter_is_shown_against_the_nearest_request(studio):
    studio.record(asking(studio.model(), "Quite another matter."))
    studio.record(asking(studio.model(), "Be brief and kind."))
    missed = first(studio.replay(asking(studio.model(), "Be brief and rude.")))
    assert (missed.status, missed.error.node) == ("unscored", "n0")
    assert "messages.0.content: Be brief and kind. → Be brief and rude." in missed.error.message
    colder = first(studio.replay(asking(studio.model(temperature=0), "Be brief and kind.")))
    assert "parameters.temperature: 1.0 → 0.0" in colder.error.message


def test_a_miss_that_the_graph_catches_is_unscored(studio):
    model = studio.model()
    studio.record(asking(model))

    def careful(_):
        try:
            return model.invoke("new", {"callbacks": []})
        except Exception:
            return "sorry"

    assert first(studio.replay(careful)).status == "unscored"


def test_recording_again_pays_only_for_what_changed(studio):
    model = studio.model()

    def graph(last):
        return lambda _: [model.invoke("first").content, model.invoke(last).content]

    studio.record(graph("second"))
    before = studio.file.read_bytes()
    studio.record(graph("second"))
    assert (len(studio.world.calls), studio.file.read_bytes()) == (2, before)
    studio.record(graph("changed"))
    assert len(studio.world.calls) == 3
    assert [studio.replay(graph(last)).passed for last in ("second", "changed")] == [1, 1]


def test_a_failing_service_is_not_recorded_and_a_retry_pays_once(studio):
    faults = [ConnectionError("down")]

    def script(messages):
        if messages[0].content == "second" and faults:
            raise faults.pop()
        return "fine"

    model = studio.model(script)
    attempt = studio.both(lambda _: [model.invoke(text).content for text in ("first", "second")])
    assert (attempt.status, len(studio.world.calls)) == ("pass", 3)


def test_masked_dates_match(studio):
    studio.settings = {"replay": {"mask": [DATE]}}
    studio.record(asking(studio.model(), "Today is 2025-01-01."))
    assert studio.replay(asking(studio.model(), "Today is 2026-02-03.")).passed == 1


@pytest.mark.parametrize(
    ("hiding", "shown"),
    [(HIDING_DATES[0], "m-2024-08-06 → m-2024-05-13"), (HIDING_DATES[1], "m-[redacted] →")],
)
def test_a_date_in_a_models_name_still_counts(studio, hiding, shown):
    def version(name):
        return asking(studio.model().bind(model=name))

    studio.settings = hiding
    studio.both(version("m-2024-08-06"))
    missed = first(studio.replay(version("m-2024-05-13")))
    assert f"parameters.model: {shown}" in missed.error.message


@pytest.mark.parametrize("hiding", HIDING_DATES)
@pytest.mark.parametrize("name", ["june", "another"])
def test_a_case_that_differs_only_in_hidden_text_has_its_own_reply(studio, hiding, name):
    model = studio.model(lambda messages: "full" if "12-31" in messages[0].content else "free")

    def book(text):
        return model.invoke(text).content

    studio.settings = hiding
    studio.record(book, [Case(id="june", input="On 2027-06-01?")])
    assert first(studio.replay(book, [Case(id=name, input="On 2027-06-01?")])).output == "free"
    later = [Case(id=name, input="On 2027-12-31?")]
    assert "the case is new or edited" in first(studio.replay(book, later)).error.message
    assert first(studio.record(book, later)).output == "full"


def test_a_masked_date_in_a_reference_still_counts(studio):
    def replay_or_record(use, day):
        cases = [Case(id="a", input="When?", checks=[{"judge": {"reference": day}}])]
        return first(use(lambda _: "On 2027-06-01.", cases, judge=judge)).status

    judge = studio.model(lambda _: '{"accuracy": 5, "grounding": 5, "overall": 5}')
    studio.settings = HIDING_DATES[0]
    assert replay_or_record(studio.record, "2027-06-01") == "pass"
    assert replay_or_record(studio.replay, "2027-06-01") == "pass"
    assert replay_or_record(studio.replay, "2027-12-31") == "unscored"


def test_a_noisy_diff_replays_with_its_reruns(studio):
    def version(rate):
        model = studio.model(lambda _: "yes" if studio.world.dice.random() < rate else "no")
        return lambda text: {"answer": model.invoke(text).content}

    cases = [Case(id=f"c{n}", input="same", expect={"answer": "yes"}) for n in range(6)]
    old, new = version(0.98), version(0.2)  # no request tells them apart
    live = studio.diff(old, new, cases, record=studio.file, concurrency=3)
    assert live.verdict == "regression"
    assert any(result.reruns for result in live.new.results())
    paid = len(studio.world.calls)
    replayed = studio.diff(old, new, cases, replay=studio.file)
    assert (replayed.verdict, replayed.broken) == (live.verdict, live.broken)
    assert (story(replayed.old), story(replayed.new)) == (story(live.old), story(live.new))
    assert len(studio.world.calls) == paid


@pytest.mark.parametrize(("trials", "verdict"), [(1, "inconclusive"), (5, "regression")])
def test_a_break_is_confirmed_only_by_trials_that_were_recorded(studio, trials, verdict):
    model = studio.model(lambda _: "yes")
    cases = [Case(input="go", expect={"answer": "yes"})]
    old = studio.record(lambda text: {"answer": model.invoke(text).content}, cases, trials=trials)
    change = studio.diff(
        old, lambda text: {"answer": model.invoke(text).content.upper()}, cases, replay=studio.file
    )
    assert (change.verdict, len(studio.world.calls)) == (verdict, trials)


def test_the_judge_is_replayed(studio):
    judge = studio.model(lambda _: '{"reason": "thin", "score": 2}')
    check = {"judge": {"rubric": "Is it kind?", "scale": [1, 5], "min": 3}}
    cases = [Case(id="a", input="hi", checks=[check])]
    attempt = studio.both(lambda text: text, cases, judge=judge, timeout=60)
    assert (attempt.status, attempt.scores[0].value) == ("fail", 2)
    missed = first(studio.replay(lambda text: "another answer", cases, judge=judge))
    assert missed.status == "unscored"
    assert "replay miss" in missed.reasons[0]


def test_outside_an_attempt_nothing_is_replayed(studio):
    model = studio.model()
    studio.both(lambda _: model.invoke("go").content)
    before = studio.file.read_bytes()
    assert model.invoke("go").content != asyncio.run(model.ainvoke("go")).content
    assert (len(studio.world.calls), studio.file.read_bytes()) == (3, before)
