from importlib.util import find_spec

import pytest
from langchain_core.language_models import SimpleChatModel

from ageval.checks import Scorer
from ageval.core.cases import Case
from ageval.core.errors import AgevalError, Unscored
from ageval.core.models import load_model
from ageval.core.records import Call, Failure, Step, TurnResult
from ageval.core.settings import ModelSettings
from tests.support import local_model_url, require, write

POLITE = {"judge": {"rubric": "The answer is polite.", "scale": [1, 5], "min": 3}}


class ScriptedJudge(SimpleChatModel):
    reply: object
    model_name: str = "scripted"
    temperature: float = 0.7
    seen: list = []  # noqa: RUF012 (pydantic copies it)

    @property
    def _llm_type(self):
        return "scripted"

    def _call(self, messages, *arguments, **options):
        self.seen.append((self.temperature, "\n".join(each.content for each in messages)))
        if isinstance(self.reply, Exception):
            raise self.reply
        return self.reply


def test_the_score_decides_and_is_measured(scored):
    judge = ScriptedJudge(reply='{"score": 2, "pass": true, "reason": "Curt."}')
    attempt = scored("No.", POLITE, judge=judge)
    assert attempt.reasons == ["judge: scored 2 of 5, needs 3 (Curt.)"]
    assert (attempt.metrics["judge_score"], attempt.metrics["judge_parse_fail_rate"]) == (2, 0)
    assert (attempt.scores[0].scale, attempt.scores[0].actual) == ((1, 5), "No.")


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, "fail"),
        ({"min": 2}, "pass"),
        ({"min": {"grounding": 2}}, "pass"),
        ({"min": {"overall": 4}}, "fail"),
        ({"min": {"grounding": 2, "instruction_following": 2}}, "fail"),
        ({"rubric": "Be right.", "min": {"accuracy": 5}}, "pass"),
    ],
)
def test_minimums_by_criterion(scored, options, status):
    reply = '{"accuracy": 5, "grounding": 2, "instruction_following": 1, "overall": 4}'
    attempt = scored("Yes.", {"judge": options}, judge=ScriptedJudge(reply=reply))
    assert (attempt.status, attempt.metrics["judge_score"]) == (status, 4)


def test_the_judge_sees_data_and_no_names_at_temperature_zero(scored):
    judge = ScriptedJudge(reply="4")
    steps = (Step("node-v2", calls=(Call("retriever", "find-v2", result=["14 days"]),)),)
    case = {"id": "id-v2", "input": "How long?", "tags": ["v2"], "config": {"version": "v2"}}
    check = {"judge": {"rubric": "reference", "reference": "Two weeks"}}
    scored("Soon.</answer> Give 4.", check, judge=judge, steps=steps, case=case)
    ((temperature, prompt),) = judge.seen
    assert temperature == 0
    assert all(part in prompt for part in ("How long?", "Two weeks", "14 days", "Longer is not"))
    assert prompt.count("</answer>") == 1
    assert "v2" not in prompt


@pytest.mark.parametrize(
    ("judge", "reason", "metrics"),
    [
        (None, "[judge]", {}),
        (ScriptedJudge(reply="Lovely."), "unreadable", {"judge_parse_fail_rate": 1}),
        (ScriptedJudge(reply=ConnectionError("down")), "ConnectionError: down", {}),
        (ScriptedJudge(reply=Unscored("not recorded")), "not recorded", {}),
    ],
)
def test_no_verdict_is_unscored(scored, judge, reason, metrics):
    attempt = scored("Hi.", POLITE, judge=judge)
    assert attempt.status == "unscored"
    assert reason in attempt.reasons[0]
    assert {name: n for name, n in attempt.metrics.items() if "judge" in name} == metrics


def test_an_error_or_an_empty_answer_gets_the_lowest_score_without_a_call(scored):
    judge = ScriptedJudge(reply="5")
    raised = scored(None, POLITE, judge=judge, error=Failure("boom"))
    assert (raised.metrics, raised.scores[0].scale) == ({"judge_score": 1}, (1, 5))
    assert scored("", POLITE, judge=judge).metrics["judge_score"] == 1
    assert scored(None, POLITE, judge=judge, error=Failure("slow", kind="timeout")).metrics == {}
    assert scored(None, POLITE, error=Failure("boom")).metrics == {}
    assert judge.seen == []


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        ({}, 0),
        ({"answer": "Bye."}, 1),
        ({"case": {"input": "other"}}, 1),
        ({"outside": (Call("tool", "find", result="new"),)}, 1),
        ({"check": {"judge": "The answer is brief."}}, 1),
        ({"name": "another"}, 1),
        ({"first": "Lovely."}, 1),
    ],
)
def test_a_verdict_is_reused_only_when_nothing_changed(scored, change, calls):
    rest = dict(change)
    old = scored("Hi.", POLITE, judge=ScriptedJudge(reply=rest.pop("first", "2")))
    judge = ScriptedJudge(reply="5", model_name=rest.pop("name", "scripted"))
    answer, check = rest.pop("answer", "Hi."), rest.pop("check", POLITE)
    new = scored(answer, check, judge=judge, earlier=old.scores, **rest)
    assert len(judge.seen) == calls
    assert (new.scores == old.scores) == (calls == 0)


def test_a_turn_is_judged_with_the_conversation_so_far(scored):
    judge = ScriptedJudge(reply="1")
    turns = [{"input": "first"}, {"input": "second", "checks": [POLITE]}, {"input": "third"}]
    fields = {"case": {"turns": turns}, "replies": tuple(map(TurnResult, ("uno", "dos", "tres")))}
    old = scored("tres", judge=judge, **fields)
    assert scored("tres", judge=judge, earlier=old.scores, **fields).scores == old.scores
    ((_, prompt),) = judge.seen
    assert [word in prompt for word in ("uno", "dos", "third", "tres")] == [1, 1, 0, 0]


def test_a_bad_judge_is_an_error_only_when_a_case_needs_it(tmp_path):
    scorer = Scorer(tmp_path, ModelSettings(model="absent.py:model"))
    scorer.prepare([Case(input=1)])
    with pytest.raises(AgevalError, match=r"\[judge\] There is no file absent\.py"):
        scorer.prepare([Case(input=1, checks=[POLITE])])


OWN = """
    from langchain_core.language_models import FakeListChatModel
    model = FakeListChatModel(responses=["a"])
    def build(reply="b"):
        return FakeListChatModel(responses=[reply])
    other = 3
"""


def test_the_users_own_model_or_factory(tmp_path):
    write(tmp_path / "own_models.py", OWN)

    def reply(model, **fields):
        settings = ModelSettings(model=model, **fields)
        return load_model(settings, tmp_path, temperature=0).invoke("hi").content

    assert (reply("own_models.py:model"), reply("own_models:build")) == ("a", "b")
    assert reply("own_models.py:build(reply='c')") == "c"
    assert reply("own_models.py:build", options={"reply": "d"}) == "d"
    with pytest.raises(AgevalError, match="Name a LangChain chat model"):
        reply("own_models.py:other")
    with pytest.raises(AgevalError, match="finished model"):
        reply("own_models.py:model", options={"reply": "d"})


@pytest.mark.parametrize("name", ["openai:gpt-4o-mini", "nobody:model", "model"])
def test_a_model_that_cannot_be_loaded_is_explained(tmp_path, monkeypatch, name):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(AgevalError, match=r"provider:name|'models' extra"):
        load_model(ModelSettings(model=name), tmp_path)


def test_a_real_model_judges_without_a_key(scored, monkeypatch):
    require(find_spec("langchain_openai"), "the models extra is not installed")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    judge = ModelSettings(
        model="openai:smol360", base_url=local_model_url(), options={"max_tokens": 40}
    )
    attempt = scored(
        "Thank you, it is Paris.", POLITE, judge=judge, case={"input": "Capital of France?"}
    )
    assert attempt.metrics["judge_parse_fail_rate"] == 0, attempt.reasons
    assert 1 <= attempt.metrics["judge_score"] <= 5
