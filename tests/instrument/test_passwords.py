"""Passwords stay out of recordings, which replay all the same."""

import json

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from pydantic import BaseModel, Field

from ageval import Case
from tests.instrument.scripted import Scripted, first
from tests.support import ROOT

KIND = {"judge": {"rubric": "Is it kind?", "scale": [1, 5], "min": 3}}
SIGN_IN = [Case(id="a", input="My password is tulip-41", checks=[{"contains": "Welcome"}, KIND])]


class Account(BaseModel):
    plan: str
    pin: str = Field(repr=False)


class Structured(Scripted):
    """A scripted judge that has structured output."""

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools)


def judge_of(studio):
    return Structured(world=studio.world, script=lambda _: '{"score": 4, "reason": "Warm."}')


def agent(studio):
    call = {"name": "login", "args": {"password": "tulip-41"}, "id": "1"}
    asking = AIMessage("", tool_calls=[call])
    model = studio.model(lambda messages: "Welcome." if messages[1:] else asking)

    @tool
    def login(password: str):
        """Sign in."""
        studio.world.touch("login")
        return {"secret": "tulip-42", "db": "mysql://a:tulip-43@db", "passcode": 123456}

    def target(text):
        reply = model.bind(tools=[login]).invoke(text)
        result = login.invoke(reply.tool_calls[0]["args"])
        return model.invoke([text, reply, json.dumps(result)]).content

    return target


def test_a_recording_holds_no_password_and_replays(studio):
    studio.record(agent(studio), SIGN_IN, judge=judge_of(studio))
    text = studio.file.read_text().replace(SIGN_IN[0].input, "")
    assert not any(secret in text for secret in ("tulip", "123456"))
    assert first(studio.replay(agent(studio), SIGN_IN, judge=judge_of(studio))).status == "pass"


def test_a_recording_from_before_passwords_were_masked_and_verdicts_structured(studio):
    studio.file = ROOT / "tests/samples/recording-1-passwords.jsonl"
    studio.settings = {"replay": {"live_tools": ["login"]}}  # its old result cannot be verified
    run = studio.run(agent(studio), SIGN_IN, judge=judge_of(studio), replay=studio.file)
    attempt = first(run)
    assert studio.world.calls == ["login"]
    assert (attempt.status, attempt.metrics["judge_score"]) == ("pass", 4)


@pytest.mark.parametrize(
    ("check", "live"), [({"not_contains": "tulip"}, "fail"), ({"contains": "tulip"}, "pass")]
)
def test_a_hidden_field_is_not_recorded_and_its_mask_decides_nothing(studio, check, live):
    @tool
    def account(name: str):
        """Find an account."""
        return Account(plan="gold", pin="tulip-44")

    def target(name):
        return f"Your PIN is {account.invoke(name).pin}"

    cases = [Case(input="ann", checks=[check])]
    assert first(studio.record(target, cases)).status == live
    assert "tulip" not in studio.file.read_text()
    assert first(studio.replay(target, cases)).status == "unscored"
