import pytest

from ageval.core.records import Call, TurnResult

SAID = "Write to [redacted] within 14 days. <think>"


@pytest.mark.parametrize(
    ("check", "live", "stored"),
    [
        ({"not_contains": "@example.com"}, "pass", "unscored"),
        ({"not_contains": "14 days"}, "fail", "fail"),
        ({"not_contains": "act"}, "fail", "unscored"),
        ({"contains": "14 days"}, "pass", "pass"),
        ({"contains": "red"}, "pass", "unscored"),
        ({"contains": "ann@"}, "fail", "unscored"),
        ({"regex": "^[^@]*$"}, "pass", "unscored"),
        ({"no_refusal": True}, "pass", "unscored"),
        ({"no_leak": True}, "fail", "fail"),
        ({"length": {"max": 50}}, "pass", "unscored"),
        ({"equals": SAID}, "pass", "unscored"),
        ({"not_cites": "hr.pdf"}, "pass", "unscored"),
        ({"cites": "Terms"}, "pass", "pass"),
        ({"not_contains": {"text": "@", "key": "label"}}, "pass", "pass"),
        ({"forbidden_tools": "refund"}, "pass", "pass"),
        ({"tools": {"name": "login", "args": {"user": "ann"}}}, "pass", "pass"),
        ({"tools": {"name": "login", "args": {"password": "x"}}}, "fail", "unscored"),
        ({"numbers_grounded": {"key": "label"}}, "fail", "unscored"),
    ],
)
def test_a_mask_decides_nothing(scored, check, live, stored):
    output = {"answer": SAID, "label": "7", "sources": [{"title": "Terms", "url": "[redacted]"}]}
    calls = (Call("tool", "login", {"user": "ann", "password": "[redacted]"}, "[redacted]"),)
    assert scored(output, check, outside=calls).status == live
    attempt = scored(output, check, outside=calls, masked=True)
    assert attempt.status == stored
    assert ("Run the case live" in "".join(attempt.reasons)) == (stored == "unscored")


@pytest.mark.parametrize(
    ("expect", "status"),
    [
        ({"user": "ann"}, "pass"),
        ({"secret": "[redacted]"}, "unscored"),
        ({"secret.a": 1}, "unscored"),
    ],
)
def test_expect(scored, expect, status):
    output = {"user": "ann", "secret": "[redacted]"}
    assert scored(output, case={"expect": expect}, masked=True).status == status


def test_a_mask_in_an_earlier_turn(scored):
    fields = {"case": {"turns": [{"input": 1}, {"input": 2}]}, "masked": True}
    replies = (TurnResult("[redacted]"), TurnResult("Bye."))
    assert scored("Bye.", {"no_leak": True}, replies=replies, **fields).status == "unscored"


def test_a_key_inside_a_redacted_value_is_not_taken_for_a_misspelt_one(scored):
    (score,) = scored({"secret": "[redacted]"}, case={"expect": {"secret.code": "x"}}).scores
    assert (score.missing, score.actual) == (False, "[redacted]")
