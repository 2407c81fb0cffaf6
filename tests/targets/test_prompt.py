"""Prompt targets, on a scripted model that repeats what it is sent."""

import json
import subprocess

import pytest

import ageval
from ageval.core.errors import AgevalError
from tests.support import cli, cli_json, write, write_jsonl

MODULE = """
    import json
    from langchain_core.language_models import SimpleChatModel
    from langchain_core.prompts import ChatPromptTemplate

    class ScriptedEcho(SimpleChatModel):
        _llm_type = property(lambda self: "scripted")

        def _call(self, messages, *args, **kwargs):
            return json.dumps([[m.type, "" if m.type == "ai" else m.content] for m in messages])

    model = ScriptedEcho()
    template = ChatPromptTemplate([("system", "Be brief."), ("user", "{text}")])
    TEXT = "Q: {{ input.text }}"

    def build(given, tone="kind"):
        return [("system", f"Be {tone}."), {"role": "user", "content": given["text"]}]

    def single(given):
        return {"role": "user", "content": given}

    async def later(given):
        return given["text"].upper()
"""


@pytest.fixture
def declare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "parts.py", MODULE)
    write_jsonl(tmp_path / "golden.jsonl", [{"input": "hi", "checks": [{"contains": "brief"}]}])

    def declare(prompt="prompt.txt", text="Be brief.", model='model = "parts.py:model"'):
        write(tmp_path / "prompt.txt", text)
        settings = f'cases = "golden.jsonl"\n[targets.p]\nprompt = {json.dumps(prompt)}\n{model}'
        write(tmp_path / "ageval.toml", settings)

    return declare


def sent(**case):
    return json.loads(ageval.run("p", [ageval.Case(**case)]).to_dict()["cases"][0]["output"])


def test_a_template_keeps_its_braces_and_takes_the_input_as_data(declare):
    declare(text='Reply as {"a": {"b": 1}}. {{ input.text }} / {{input.tags}}\n')
    text = "{{ input.tags }} ${HOME} \\1"

    assert sent(input={"text": text, "tags": ["한"]}) == [
        ["human", f'Reply as {{"a": {{"b": 1}}}}. {text} / ["한"]']
    ]


def test_a_file_without_placeholders_is_the_system_message_of_a_conversation(declare):
    declare()
    assert sent(turns=[{"input": "one"}, {"input": "two"}]) == [
        ["system", "Be brief."],
        ["human", "one"],
        ["ai", ""],
        ["human", "two"],
    ]


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("build", [["system", "Be kind."], ["human", "hi"]]),
        ('build(tone="dry")', [["system", "Be dry."], ["human", "hi"]]),
        ("template", [["system", "Be brief."], ["human", "hi"]]),
        ("later", [["human", "HI"]]),
        ("TEXT", [["human", "Q: hi"]]),
    ],
)
def test_a_prompt_may_be_built_in_python(declare, name, messages):
    declare(f"parts.py:{name}")
    assert sent(input={"text": "hi"}) == messages


def test_one_message_is_not_taken_for_a_list_of_its_keys(declare):
    declare("parts.py:single")
    (case,) = ageval.run("p", [ageval.Case(input="hi")]).to_dict()["cases"]
    assert "returned one dict; return text or a list of messages" in case["error"]["message"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": "promt.txt"}, "Did you mean 'prompt.txt'"),
        ({"prompt": "parts.py"}, "names no object"),
        ({"prompt": "parts.py:json"}, "is no prompt"),
        ({"text": " "}, "is empty"),
        ({"text": "{{ text }}"}, "written {{ input.text }}"),
        ({"text": "{{ input.txt }}"}, "Did you mean 'text'"),
        ({"model": ""}, "needs a model"),
    ],
)
def test_a_bad_prompt_is_named(declare, settings, message):
    declare(**settings)
    with pytest.raises(AgevalError, match=message):
        sent(input={"text": "hi"})


def test_an_edited_prompt_does_not_resume_a_run(declare, tmp_path):
    declare()
    for flags in ([], ["--resume"]):
        cli("run", "p", "--out", "out", *flags, cwd=tmp_path, status=0)
    declare(text="Say more.")
    assert "changed" in cli("run", "p", "--out", "out", "--resume", cwd=tmp_path, status=2).stderr


def test_a_ref_brings_its_own_prompt(declare, tmp_path):
    declare()
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Start"]):
        subprocess.run(["git", *arguments], check=True, capture_output=True)
    declare(text="Say more.")

    assert cli_json("diff", "p@HEAD", "p", cwd=tmp_path, status=1)["broken"] == ["hi"]
