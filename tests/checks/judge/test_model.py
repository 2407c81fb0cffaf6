"""The judge, through OpenAI's real client, against a scripted server on loopback."""

import json
from importlib.util import find_spec

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from ageval.core.settings import ModelSettings
from tests.support import require
from tests.targets.services import Raw, serving

POLITE = {"judge": {"rubric": "The answer is polite.", "scale": [1, 10], "min": 1}}
VERDICT = '{"score": 4, "reason": "Fine."}'


@pytest.fixture
def judged(scored, monkeypatch):
    """The score, and the requests that it took. The server refuses the parameters `refused`."""
    require(find_spec("langchain_openai"), "the models extra is not installed")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def judge(text=VERDICT, ending="stop", refused=(), model="mine", **options):
        def respond(request):
            for name in request.body.keys() & set(refused):
                return Raw(json.dumps({"error": {"message": f"Unsupported: '{name}'"}}), 400)
            message = {"role": "assistant", "content": text}
            return {"choices": [{"index": 0, "message": message, "finish_reason": ending}]}

        with serving(respond) as server:
            settings = ModelSettings(model=f"openai:{model}", base_url=server.url, options=options)
            (score,) = scored("Hi.", POLITE, judge=settings).scores
        return score, [request.body for request in server.requests]

    return judge


def test_structured_output_is_asked_for(judged):
    score, (request,) = judged()
    asked = request["response_format"]["json_schema"]
    assert (score.value, request["temperature"], asked["strict"]) == (4, 0, True)
    assert asked["schema"]["required"] == ["score", "reason"]


@pytest.mark.parametrize(
    "refused", [["response_format"], ["temperature"], ["response_format", "temperature"]]
)
def test_what_a_server_refuses_is_left_out(judged, refused):
    score, requests = judged(refused=refused)
    assert score.value == 4
    assert {"response_format", "temperature"} - requests[-1].keys() == set(refused)


@pytest.mark.parametrize("model", ["o3", "o4-mini", "gpt-5-mini"])
def test_a_reasoning_model_is_sent_no_temperature(judged, model):
    _, (request,) = judged(model=model)
    assert "temperature" not in request


def test_the_users_own_temperature_is_never_dropped(judged):
    score, _ = judged(model="o3", refused=["temperature"], temperature=0.5)
    assert score.passed is None
    assert "Unsupported: 'temperature'" in score.reason


@pytest.mark.parametrize(
    ("text", "ending", "value"),
    [
        ("Score: 1", "stop", 1),
        ("Score: 1", "length", None),
        ('{"score": 1', "length", None),
        ('{"score": 1', "stop", None),
        ('{"score": 1, "reason": "It is', "length", 1),
    ],
)
def test_a_score_that_may_be_cut_off_is_unreadable(judged, text, ending, value):
    score, _ = judged(text, ending)
    assert score.value == value
    assert ("unreadable" in score.reason) == (value is None)


class ScriptedCaller(GenericFakeChatModel):
    """Gives structured output as a tool call, as Anthropic's models do."""

    def bind_tools(self, tools, **options):
        return self


@pytest.mark.parametrize(("ending", "value"), [("tool_use", 1), ("max_tokens", None)])
def test_a_verdict_in_a_tool_call(scored, ending, value):
    call = {"name": "verdict", "args": {"score": 1}, "id": "1"}
    reply = AIMessage("", tool_calls=[call], response_metadata={"stop_reason": ending})
    (score,) = scored("Hi.", POLITE, judge=ScriptedCaller(messages=iter([reply]))).scores
    assert score.value == value
