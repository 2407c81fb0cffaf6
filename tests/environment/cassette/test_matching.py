"""A replay answers the same request of another moment, and never a request that changed."""

import re
import time
import uuid
from datetime import date, datetime, timedelta, timezone
from uuid import uuid4

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool

from ageval import Case
from ageval.environment.cassette import matching
from tests.instrument.provider import KEY, package
from tests.instrument.scripted import first


def bedrock(url, **settings):
    def client(service):
        login = {"aws_access_key_id": "x", "aws_secret_access_key": KEY}
        return package("boto3").client(service, "us-east-1", endpoint_url=url, **login)

    clients = {"client": client("bedrock-runtime"), "bedrock_client": client("bedrock")}
    kind = package("langchain_aws").ChatBedrockConverse
    return kind(model="anthropic.claude-3-haiku", region_name="us-east-1", **clients, **settings)


def ollama(url, **settings):
    return package("langchain_ollama").ChatOllama(model="m", base_url=url, **settings)


def gemini(url, **settings):
    kind = package("langchain_google_genai").ChatGoogleGenerativeAI
    json = {"response_mime_type": "application/json"}
    return kind(model="m", base_url=url, api_key=KEY, **json, **settings)


def anthropic(url, **settings):
    kind = package("langchain_anthropic").ChatAnthropic
    return kind(model="m", base_url=url, api_key=KEY, **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "name", "old", "new"),
    [
        (bedrock, "system", ["Be kind"], ["Be rude"]),
        (ollama, "num_predict", None, 1),
        (gemini, "response_schema", {"type": "string"}, {"type": "integer"}),
        (anthropic, "stop", ["a"], ["b"]),
        (anthropic, "default_headers", {"anthropic-beta": "a"}, {"anthropic-beta": "b"}),
    ],
)
def test_a_setting_that_a_model_does_not_report_is_matched(studio, provider, make, name, old, new):
    def asking(value, url=provider.url):
        model = make(url, **{name: value})
        return lambda _: model.invoke("hi").content

    assert studio.both(asking(old)).model_calls == 1
    assert KEY not in studio.file.read_text()
    assert first(studio.replay(asking(old, provider.url + "/moved"))).status == "pass"
    missed = first(studio.replay(asking(new)))
    assert missed.status == "unscored" and re.search(f"{name}|-beta", missed.error.message)


def test_a_tools_failure_is_not_its_success(studio):
    def telling(status):
        return lambda _: studio.model().invoke([ToolMessage("x", tool_call_id="1", status=status)])

    studio.record(telling("success"))
    assert first(studio.replay(telling("error"))).status == "unscored"


def test_the_order_of_tools_does_not_count(studio):
    def offering(*names):
        return lambda _: studio.model().invoke("hi", tools=[{"name": n} for n in names]).content

    studio.record(offering("a", "b"))
    assert first(studio.replay(offering("b", "a"))).status == "pass"
    assert first(studio.replay(offering("b", "c"))).status == "unscored"


def prompting(studio, write):
    return lambda _: studio.model().invoke(f"It is {write()}.").content


@pytest.fixture
def clock(monkeypatch):
    """The time, which `pass_days` moves as if for another process."""

    class Clock:
        ahead = 0

        def time(self):
            return time.time() + self.ahead

        def now(self, zone=None):
            return datetime.fromtimestamp(self.time(), zone)

        def pass_days(self, days):
            self.ahead += days * 86_400 + 61
            monkeypatch.setattr(matching, "_RUN_STARTED", self.time() - 120)

    monkeypatch.setattr(matching, "time", clock := Clock())
    return clock


READINGS = {
    "iso": lambda clock: clock.now().isoformat(),
    "zone": lambda clock: clock.now(timezone(timedelta(hours=9))).isoformat(),
    "date": lambda clock: clock.now().date(),
    "words": lambda clock: clock.now().strftime("%A, %B %d, %Y at %I:%M %p"),
    "short": lambda clock: clock.now().strftime("%a %b %d, %Y"),
    "ctime": lambda clock: clock.now().ctime(),
    "hour": lambda clock: clock.now().time(),
    "epoch": lambda clock: clock.time(),
    "uuid": lambda _: uuid4(),
    "hex": lambda _: uuid.uuid4().hex,
}


@pytest.mark.parametrize("name", READINGS)
def test_the_time_and_a_fresh_uuid_need_no_mask(studio, clock, name):
    target = prompting(studio, lambda: READINGS[name](clock))
    live = first(studio.record(target))
    clock.pass_days(40)
    assert first(studio.replay(target)).output == live.output


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2021-03-01", "2021-03-02"),
        (date.today(), date.today() + timedelta(days=2)),
        ("3f2b8c1e-5d4a-4b6f-9a7e-0c1d2e3f4a5b", "3f2b8c1e-5d4a-4b6f-9a7e-0c1d2e3f4a5c"),
    ],
    ids=["date", "today", "uuid"],
)
def test_any_other_date_or_uuid_is_data(studio, clock, old, new):
    studio.record(prompting(studio, lambda: old))
    assert first(studio.replay(prompting(studio, lambda: new))).status == "unscored"
    clock.pass_days(40)
    assert first(studio.replay(prompting(studio, lambda: old))).status == "pass"


def test_the_uuids_that_a_tool_makes_are_told_apart(studio):
    @tool
    def tickets():
        """Open two."""
        return [str(uuid4()), str(uuid4())]

    studio.both(prompting(studio, lambda: tickets.invoke({})[0]))
    missed = first(studio.replay(prompting(studio, lambda: tickets.invoke({})[1])))
    assert missed.status == "unscored"


@pytest.mark.parametrize("name", READINGS)
def test_a_reply_may_repeat_the_moment(studio, clock, name):
    model = studio.model(lambda messages: messages[0].content)

    def target(_):
        return bool(model.invoke("And: " + model.invoke(f"It is {READINGS[name](clock)}.").content))

    studio.record(target)
    clock.pass_days(40)
    assert first(studio.replay(target)).status == "pass"


@pytest.mark.parametrize("streamed", [False, True])
def test_a_model_that_picks_a_fresh_uuid_picks_the_new_one(studio, streamed):
    model = studio.model(lambda messages: messages[0].content.split()[1])

    def target(_):
        tasks = {str(uuid4()): name for name in ("wash", "dry", "fold")}
        replies = model.stream(" ".join(tasks)) if streamed else [model.invoke(" ".join(tasks))]
        return tasks["".join(each.content for each in replies)]

    assert first(studio.record(target)).output == first(studio.replay(target)).output == "dry"


def test_todays_date_in_a_case_or_a_result_does_not_pin_the_clock(studio, clock):
    @tool
    def ordered():
        """The day of the order."""
        return str(clock.now().date())

    def target(due):
        return studio.model().invoke(f"{due} {ordered.invoke({})} {clock.now().date()}").content

    def dated():
        return [Case(id="a", input=f"due {clock.now().date()}")]

    studio.record(target, cases := dated())
    clock.pass_days(40)
    assert first(studio.replay(target, cases)).status == "pass"
    assert first(studio.replay(target, dated())).status == "unscored"
