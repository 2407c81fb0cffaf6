"""An outage that a graph recovers from is scored and replayed. One that it swallows is neither."""

import itertools
import re
import sys
from contextlib import suppress

import httpx
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda, RunnableParallel
from langchain_core.tools import ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy

from ageval import Case
from tests.instrument.provider import package
from tests.instrument.scripted import first, line_of
from tests.support import OLD_LANGGRAPH


@pytest.fixture(autouse=True)
def no_second_try(monkeypatch):
    monkeypatch.setattr("ageval.execution.jobs.FIRST_WAITS", {})


def unavailable(*_):
    httpx.Response(503, request=httpx.Request("POST", "http://127.0.0.1/unsent")).raise_for_status()


def failing(times, then=lambda *_: "fine"):
    numbers = itertools.count()
    return lambda *given: unavailable() if next(numbers) < times else then(*given)


def asking(model, prompt="hi"):
    return lambda state: {"messages": [model.invoke(prompt)]}


def forgiving(node):
    def forgive(state):
        with suppress(httpx.HTTPError):
            return node(state)
        return {"messages": [AIMessage("sorry")]}

    return forgive


def retried(node):
    builder = StateGraph(MessagesState)
    policy = RetryPolicy(initial_interval=0, jitter=False)  # by default it reads the status
    builder.add_node("ask", node, **{"retry" if OLD_LANGGRAPH else "retry_policy": policy})
    return builder.add_edge(START, "ask").compile()


def fallback_with_its_own_prompt(studio):
    spare = RunnableLambda(lambda text: f"Briefly: {text}") | studio.model()
    return line_of(asking(studio.model(unavailable).with_fallbacks([spare])))


def async_fallback_with_its_own_prompt(studio):
    spare = RunnableLambda(lambda text: f"Briefly: {text}") | studio.model()
    model = studio.model(unavailable).with_fallbacks([spare])

    async def ask(state):
        return {"messages": [await model.ainvoke("hi")]}

    return line_of(ask)


def with_retry(studio):
    return line_of(asking(studio.model(failing(2)).with_retry(wait_exponential_jitter=False)))


def retry_policy(studio):
    return retried(asking(studio.model(failing(2))))


def fallback_node(studio):
    return line_of(forgiving(asking(studio.model(unavailable))), asking(studio.model()))


def retried_tool(studio):
    fetch = failing(1)

    @tool
    def find(order: str):
        """Find an order."""
        return studio.world.touch("find") and fetch()

    return retried(lambda state: {"messages": [find.invoke("A1")]})


def retried_tool_with_a_model(studio):
    model = studio.model(failing(1))

    @tool
    def summarise(text: str):
        """Summarise."""
        return model.invoke(text).content

    return retried(lambda state: {"messages": [summarise.invoke("long")]})


def handling(studio, fetch):
    @tool
    def find(order: str):
        """Find an order."""
        try:
            return studio.world.touch("find") and fetch()
        except httpx.HTTPError as error:
            raise ToolException("503, try later") from error

    find.handle_tool_error = True
    return find


def handled_by_a_tool_that_is_asked_again(studio):
    find = handling(studio, failing(1))
    return line_of(lambda _: {"messages": [find.invoke("A1"), find.invoke("A1")]})


def agent(studio, model, name, *spares, tools=(), **settings):
    if OLD_LANGGRAPH:
        pytest.skip("this LangChain has no middleware")
    middleware = getattr(package("langchain.agents.middleware"), name)(*spares, **settings)
    return package("langchain.agents").create_agent(model, tools, middleware=[middleware])


def fallback_middleware(studio):
    return agent(studio, studio.model(unavailable), "ModelFallbackMiddleware", studio.model())


def retry_middleware(studio):
    return agent(studio, studio.model(failing(1)), "ModelRetryMiddleware", initial_delay=0)


@pytest.mark.parametrize(
    "make",
    [
        fallback_with_its_own_prompt,
        pytest.param(
            async_fallback_with_its_own_prompt,
            marks=pytest.mark.skipif(sys.version_info < (3, 11), reason="tasks take no context"),
        ),
        with_retry,
        retry_policy,
        fallback_node,
        retried_tool,
        retried_tool_with_a_model,
        fallback_middleware,
        retry_middleware,
    ],
)
def test_a_recovery_is_scored_and_a_replay_takes_the_same_way(studio, make):
    assert first(studio.run(make(studio))).status == "pass"
    attempt = studio.both(make(studio))
    assert attempt.status == "pass" and "503" in attempt.calls[0].error


def test_a_tool_that_handles_its_outage_recovers_when_it_is_asked_again(studio):
    assert studio.both(handled_by_a_tool_that_is_asked_again(studio)).status == "pass"


def test_a_tool_that_handles_an_error_of_its_own_is_scored(studio):
    def refuse():
        raise ToolException("no such order")

    assert studio.run(lambda _: handling(studio, refuse).invoke("A1")).passed == 1


@pytest.mark.parametrize(
    ("mend", "verdict"),
    [
        (lambda model, spare: model.with_fallbacks([spare]), "inconclusive"),
        (lambda model, _: model.with_retry(wait_exponential_jitter=False), "regression"),
    ],
)
def test_a_fallback_that_answers_the_reruns_does_not_acquit_a_broken_model(studio, mend, verdict):
    def version(script):
        spare = studio.model(lambda _: "right").bind(stop=["spare"])
        model = mend(studio.model(script), spare)
        return lambda _: {"answer": model.invoke("hi").content}

    numbers = itertools.count()

    def wrong_and_then_shaky(_):
        number = next(numbers)
        return (
            "wrong"
            if number == 0 or (verdict == "regression" and number % 2 == 0)
            else unavailable()
        )

    cases = [Case(input="x", expect={"answer": "right"})]
    old = studio.run(version(lambda _: "right"), cases, trials=5)
    diff = studio.diff(old, version(wrong_and_then_shaky), cases)
    assert (diff.verdict, len(diff.broken)) == (verdict, verdict == "regression")


def test_a_fallback_may_drop_the_marks_for_anthropics_cache(studio):
    block = {"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}
    cases = [Case(input={"messages": [HumanMessage([block])]})]
    assert studio.run(fallback_middleware(studio), cases).passed == 1


def test_a_retried_node_may_word_its_request_anew(studio):
    model, numbers = studio.model(failing(1)), itertools.count()
    run = studio.run(retried(lambda state: asking(model, f"try {next(numbers)}")(state)))
    assert run.passed == 1
    assert "recovered from an outage of model Scripted" in run.manifest.warnings[0]


def another_question(studio):
    return line_of(forgiving(asking(studio.model(unavailable))), asking(studio.model(), "bye"))


def another_job_for_the_same_question(studio):
    router = studio.model(unavailable).bind(response_format={"type": "json_object"})
    return line_of(forgiving(asking(router)), asking(studio.model()))


def voters(studio):
    return {"a": forgiving(asking(studio.model(unavailable))), "b": asking(studio.model())}


def parallel_nodes(studio):
    builder = StateGraph(MessagesState)
    for name, node in voters(studio).items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile().with_config(max_concurrency=1)


def parallel_runnables(studio):
    both = RunnableParallel(voters(studio))
    return line_of(lambda state: both.invoke(state, {"max_concurrency": 1})["b"])


def swallowed_inside_a_fallbacks_first_choice(studio):
    steps = RunnableLambda(forgiving(asking(studio.model(unavailable))))
    steps |= asking(studio.model(), "bye")
    return line_of(steps.with_fallbacks([RunnableLambda(dict)]))


def a_fallback_that_fails_after_its_call(studio):
    spare = studio.model() | RunnableLambda(lambda reply: int(reply.content))
    return line_of(forgiving(asking(studio.model(unavailable).with_fallbacks([spare]))))


def handled_by_the_tool(studio):
    return line_of(lambda _: {"messages": [handling(studio, unavailable).invoke("A1")]})


def handled_by_an_async_tool(studio):
    async def find(_):
        return {"messages": [await handling(studio, unavailable).ainvoke("A1")]}

    return line_of(find)


def retries_that_run_out(studio):
    return agent(studio, studio.model(unavailable), "ModelRetryMiddleware", initial_delay=0)


def a_tool_that_is_asked_something_else(studio):
    @tool
    def find(order: str):
        """Find an order."""
        return unavailable() if order == "A1" else "found"

    return line_of(forgiving(lambda _: find.invoke("A1")), lambda _: {"messages": find.invoke("B")})


@pytest.mark.parametrize(
    "make",
    [
        another_question,
        another_job_for_the_same_question,
        parallel_nodes,
        parallel_runnables,
        swallowed_inside_a_fallbacks_first_choice,
        a_fallback_that_fails_after_its_call,
        handled_by_the_tool,
        handled_by_an_async_tool,
        retries_that_run_out,
        a_tool_that_is_asked_something_else,
    ],
)
def test_what_is_only_swallowed_is_unscored_and_not_recorded(studio, make):
    attempt = first(studio.record(make(studio)))
    assert (attempt.status, attempt.error.kind) == ("unscored", "connection")
    outage = re.compile(r"\b503,? ")  # a word of its own: a random id may hold the digits
    assert outage.search(attempt.error.message) and not outage.search(studio.file.read_text())


def test_a_later_turn_does_not_mend_an_earlier_one(studio):
    talk = Case(turns=[{"input": {"messages": [text]}} for text in ("one", "two")])
    graph = line_of(forgiving(asking(studio.model(failing(1)))))
    assert first(studio.run(graph, [talk])).status == "unscored"


def test_a_fault_after_a_recovery_is_the_agents_error(studio):
    def target(_):
        try:
            return studio.model(unavailable).invoke("hi")
        except httpx.HTTPError:
            return studio.model().invoke("hi").no_such_field

    for run in (studio.record(target), studio.replay(target)):
        assert first(run).status == "error" and "no_such_field" in first(run).error.message


def test_a_first_error_that_is_raised_again_was_not_recovered_from(studio):
    def target(_):
        try:
            return studio.model(unavailable).invoke("hi")
        except httpx.HTTPError:
            studio.model().invoke("hi")
            raise

    assert first(studio.run(target)).status == "unscored"


def test_a_version_that_no_longer_recovers_misses_until_it_is_recorded_again(studio):
    model = studio.model(failing(1))
    studio.record(line_of(asking(model.with_fallbacks([studio.model(temperature=0)]))))
    bare = line_of(asking(model))

    error = first(studio.replay(bare)).error

    assert error.kind == "other" and "no longer recovers from. Run with --record" in error.message
    assert (studio.record(bare).passed, studio.replay(bare).passed) == (1, 1)
