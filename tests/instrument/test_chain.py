import asyncio

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool

from ageval.instrument.patches import intercepting


@tool
def divide(by: int) -> float:
    """Divide twelve."""
    return 12 / by


def invoke(runnable, given, is_async):
    return asyncio.run(runnable.ainvoke(given)) if is_async else runnable.invoke(given)


@pytest.mark.parametrize("is_async", [False, True])
def test_interceptors_answer_pass_on_and_see_errors_in_order(is_async):
    seen = []

    def watching(request):
        try:
            result = yield
        except ZeroDivisionError:
            result = "caught"
        seen.append((request.kind, request.content.get("arguments")))
        return result

    def answering(request):
        if request.content.get("arguments") == {"by": 7}:
            return "answered"
        return (yield)

    with intercepting([watching, answering]):
        results = [invoke(divide, {"by": by}, is_async) for by in (4, 7, 0)]
        reply = invoke(FakeListChatModel(responses=["scripted"]), "hello", is_async)
    assert (results, reply.content) == ([3, "answered", "caught"], "scripted")
    assert seen == [("tool", {"by": 4}), ("tool", {"by": 7}), ("tool", {"by": 0}), ("model", None)]
    assert invoke(divide, {"by": 7}, is_async) == 12 / 7
