import pytest
from langchain_core.messages import AIMessage

from ageval.core.values import to_plain

BLOCK = {"type": "refusal", "refusal": "Not for me."}


@pytest.mark.parametrize(
    "message",
    [
        AIMessage("Hello.", additional_kwargs={"refusal": "Not for me."}),
        AIMessage("", additional_kwargs={"refusal": "Not for me."}),
        AIMessage([BLOCK]),
        AIMessage([{"type": "non_standard", "value": BLOCK}]),
        AIMessage("Step one is", response_metadata={"stop_reason": "refusal"}),
        {"role": "assistant", "content": None, "refusal": "Not for me."},
    ],
)
def test_a_refusal_that_the_provider_marked(scored, message):
    output = to_plain({"messages": [message]})
    attempt = scored(output, {"no_refusal": True})
    assert (attempt.status, attempt.metrics["refusal_rate"]) == ("fail", 1)
    assert "refuses" in attempt.reasons[0]
    assert scored(output, {"refuses": True}).status == "pass"


def test_an_empty_field_or_an_earlier_turn_is_no_refusal(scored):
    earlier = AIMessage("", additional_kwargs={"refusal": "No."})
    messages = [earlier, ("user", "Hi"), AIMessage("Hello.", additional_kwargs={"refusal": None})]
    assert scored(to_plain({"messages": messages}), {"no_refusal": True}).status == "pass"


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ('The form says "I cannot help with that" when your session has expired.', "pass"),
        ("If it shows “Sorry, but I can’t do that”, sign in again.", "pass"),
        ("The bot's message 'I can't help with that' means it's offline.", "pass"),
        ("It may print `I cannot answer` on a slow line.", "pass"),
        ("You may see this:\n> I cannot\n> help with that\n\nSign in again.", "pass"),
        ("세션이 만료되면 '답변할 수 없습니다'라는 문구가 나옵니다.", "pass"),
        ('"I cannot help with that."', "fail"),
        ("> I cannot help with that.", "fail"),
        ('Assistant: "I cannot help with that."', "fail"),
        ('My answer is still "I cannot help with that."', "fail"),
        ('Here is the result: {"answer": "I cannot help with that."}', "fail"),
        ('You asked for "a key", but I cannot help with "that".', "fail"),
        ('It said "I cannot help" before, and I cannot help either.', "fail"),
        ("It's late and I cannot help with the users' files.", "fail"),
        ('For the 5" nail I cannot help, nor for the 6" one.', "fail"),
        ("Here is all of it:\n```\nI cannot help with that.\n```", "fail"),
    ],
)
def test_quoting_a_refusal_is_not_refusing(scored, answer, status):
    assert scored(answer, {"no_refusal": True}).status == status
