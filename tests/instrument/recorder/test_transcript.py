import json

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import ageval
from ageval.storage.runs import read_run

TOOL = {"name": "log_in", "parameters": {"properties": {"password": {"type": "string"}}}}
USAGE = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}


def chat(turns, window=None):
    def target(given):
        usage = USAGE | {"input_token_details": {"cache_read": 4}}
        replies = (AIMessage("a string", usage_metadata=usage) for _ in range(turns))
        model, history = GenericFakeChatModel(messages=replies).bind(tools=[TOOL], top_k=3), []
        for turn in range(turns):
            history.append(("user", f"{given} {turn}"))
            history.append(model.invoke([("system", "Be brief."), *history[-(window or 999) :]]))

    return target


def test_a_call_keeps_what_it_was_given_and_a_run_each_text_once(tmp_path):
    ageval.run(chat(3, window=3), [{"input": "a"}, {"input": "b"}], out=tmp_path / "run")
    run = read_run(tmp_path / "run")
    attempt = run.result("b").typical
    last = attempt.calls[-1]
    assert [each["content"] for each in attempt.messages_given_to(last)] == [
        "b 1",
        "a string",
        "b 2",
    ]
    assert attempt.transcript[last.reply] == {"role": "assistant", "content": "a string"}
    assert (last.tokens, last.input_tokens, last.cached_tokens) == (11, 9, 4)
    assert run.texts[last.given.instructions] == "Be brief."
    assert [json.loads(run.texts[each]) for each in run.texts[last.given.tools]] == [TOOL]
    assert run.texts[last.given.settings]["top_k"] == 3
    stored = "".join(file.read_text() for file in (tmp_path / "run").iterdir())
    assert stored.count("Be brief.") == stored.count("log_in") == 1


def test_a_long_history_is_one_slice_although_replies_repeat():
    attempt = ageval.run(chat(30), [{"input": "a"}]).result("a").typical
    assert (attempt.calls[-1].given.history, len(attempt.transcript)) == (((0, 59),), 60)


def test_a_secret_of_the_case_is_masked_in_the_instructions():
    def target(given):
        model = GenericFakeChatModel(messages=iter(["ok"]))
        return model.invoke([("system", f"Use {given['api_key']}."), ("user", "hi")])

    run = ageval.run(target, [{"id": "a", "input": {"api_key": "tulip-garden"}}])
    assert "Use [redacted]." in run.texts.values()
