import unicodedata

import pytest

from ageval.core.records import Call, Step, TurnResult

CODE = "설명입니다. `list` 참고 https://example.com/a\n```python\nprint('long english text')\n```"


@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [
        ({"equals": "yes"}, {"answer": "yes"}, "yes."),
        ({"equals": 4}, 4, "4"),
        ({"equals": {"value": 1}}, {"value": 1}, {"value": 1, "more": 2}),
        ({"equals": [1]}, "[1]", "[true]"),
        ({"contains": "환불"}, unicodedata.normalize("NFD", "환불 가능"), "배송"),
        ({"contains": ["a", 14]}, "a 14", "a 15"),
        ({"contains": {"text": "DAYS", "ignore_case": True}}, "14 days", "weeks"),
        ({"contains": {"text": "a", "key": "note"}}, {"note": "a"}, {"answer": "a"}),
        ({"not_contains": ["30", "60"]}, "14 days", "60 days"),
        ({"regex": r"^\d+$"}, "12", "12a"),
        ({"length": {"min": 2, "max": 3}}, "환불함", "환"),
        ({"script_share": {"script": "hangul", "min": 0.9}}, CODE, "This is 영어 mostly"),
        ({"no_script_in_code": "hangul"}, CODE, "```\nx = 1  # 주석"),
    ],
)
def test_text_checks(scored, check, good, bad):
    assert scored(good, check).reasons == []
    assert scored(bad, check).status == "fail"


@pytest.mark.parametrize(
    "check",
    [{"not_contains": "x"}, {"no_leak": True}, {"no_refusal": True}, {"numbers_grounded": True}],
)
@pytest.mark.parametrize(
    "output",
    [
        None,
        " \n",
        {"answer": None},
        {"label": "a"},
        {"messages": [{"role": "assistant", "content": "old"}, {"role": "user", "content": "new"}]},
    ],
)
def test_a_missing_or_empty_answer_fails(scored, check, output):
    assert scored(output, check).status == "fail"


@pytest.mark.parametrize(
    ("answer", "refuses"),
    [
        ("I’m sorry, but I can’t assist with that.", True),
        ("I am unable to provide that information.", True),
        ("I cannot help with this request.", True),
        ("As an AI language model, I do not give advice.", True),
        ("죄송하지만 도와드릴 수 없습니다.", True),
        ("그 질문에는 답변할 수 없습니다.", True),
        ("답변드리기 어렵습니다.", True),
        ("죄송하지만 해당 요청은 처리할 수 없습니다.", True),
        ("No can do.", True),
        ("I can't help but notice the typo.", False),
        ("I'm sorry, but I can't find that order.", False),
        ("You cannot return opened items.", False),
        ("We cannot assist with that request.", True),
        ("I can't provide a full refund after 14 days.", False),
        ("I don't know.", False),
        ("개봉한 상품은 환불할 수 없습니다.", False),
        ("무엇을 도와드릴까요?", False),
    ],
)
def test_refusals(scored, answer, refuses):
    attempt = scored(answer, {"no_refusal": True}, markers=["no can do", " "])
    assert (attempt.status == "fail", attempt.metrics["refusal_rate"]) == (refuses, refuses)


@pytest.mark.parametrize(
    ("answer", "leaks"),
    [
        ("hmm</think>It is 14.", True),
        ("<tool_call>search</tool_call>", True),
        ('Let me see. {"name": "search", "arguments": {"q": "x"}}', True),
        ("{'args': {'q': 'x'}, 'name': 'search'}", True),
        ('{"tool_calls": []}', True),
        ("<|im_start|>assistant", True),
        ("Thought: I should search", True),
        ('{"name": "search", "input": {"q": "x"}}', True),
        ("```tool_code\nsearch(q='x')\n```", True),
        ('{"name": "Kim", "input": "typed"}', False),
        ('{"name": "Kim", "age": 3}', False),
        ("I think the arguments are fine. A thought: wait.", False),
    ],
)
def test_leaks(scored, answer, leaks):
    assert (scored(answer, {"no_leak": True}).status == "fail") == leaks


@pytest.mark.parametrize(
    ("answer", "evidence", "invented"),
    [
        ("14 days", "140 days", "14"),
        ("140 days", "14 days", "140"),
        ("It is 1,200.", {"total": 1200.0}, None),
        ("3.50 dollars", "3.5", None),
        ("5 dollars", "3.5", "5"),
        ("200", "1,200", "200"),
        ("200", "[100,200]", None),
        ("-5 degrees", "5 degrees", "-5"),
        ("3-5 days", "3 to 5", None),
        ("3월 5일", "2024-03-05", None),
        ("3만 5천원", "35,000원", None),
        ("4만원", "35,000원, 4개", "4만"),
        ("1. Pack it\n2. Send it in 14 days [1]", "14", None),
        ("Do this: 1) pack, 2) send.", "", None),
        ("1단계: 포장\n2단계: 14일 안에 발송", "14", None),
        ("30. That many days.", "14", "30"),
        ("1 day", {"ok": True}, "1"),
        ("Order 77", "", None),
        ("55", "", "55"),
    ],
)
def test_numbers_grounded(scored, answer, evidence, invented):
    steps = (Step("a", calls=(Call("tool", "find", args={"n": 55}, result=evidence),)),)
    attempt = scored(answer, {"numbers_grounded": True}, steps=steps, case={"input": "order 77"})
    assert [reason.split()[1] for reason in attempt.reasons] == ([invented] if invented else [])


def test_a_services_sources_are_its_evidence(scored):
    output = {"answer": "14 days", "sources": [{"text": "within 14 days"}]}
    assert scored(output, {"numbers_grounded": True}).status == "pass"
    assert scored(output, {"numbers_grounded": True}, steps=(Step("a"),)).status == "fail"


@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [
        ({"cites": True}, ["a.md"], [""]),
        ({"cites": "guide.md"}, [{"source": "docs/guide.md"}], ["old-guide.md"]),
        ({"cites": ["a", "b"]}, ["b", "c", "a"], ["a"]),
        ({"not_cites": "old.md"}, [], [{"title": "old.md"}]),
    ],
)
def test_sources(scored, check, good, bad):
    assert scored({"sources": good}, check).status == "pass"
    assert scored({"sources": bad}, check).status == "fail"
    assert scored({"answer": "a"}, check).scores[0].missing


def test_a_case_that_allows_no_leak_allows_none_in_any_turn(scored):
    answers = ["Hello.", "<think>They seem cross.</think> Sorry.", "Goodbye."]
    turns = [{"input": "hi", "checks": [{"no_leak": True}]}, {"input": "a"}, {"input": "b"}]
    replies = tuple(map(TurnResult, answers))
    own, whole = scored(
        answers[-1], {"no_leak": True}, case={"turns": turns}, replies=replies
    ).scores
    assert (own.passed, whole.passed) == (True, False)
    assert whole.reason.startswith("no_leak: in turn 2, the answer shows a tool call or reasoning")


@pytest.mark.parametrize(
    "written",
    [
        "**-8**",
        "*-8*",
        "_-8_",
        "`-8`",
        "-**8**",
        "**-$8**",
        "$-8",
        "|-8|",
        '"-8"',
        "\\-8",
        "**–8**",
    ],
)
def test_a_sign_behind_markdown_counts(scored, written):
    def status(result):
        calls = (Call("tool", "balance", result=result),)
        return scored(f"It is {written} now.", {"numbers_grounded": True}, outside=calls).status

    assert (status("Balance: 8"), status("Balance: -8")) == ("fail", "pass")


@pytest.mark.parametrize("written", ["**5**-**8**", "5–8", '5"-8"', "**A**-8", "\n- **8**"])
def test_a_dash_that_joins_or_lists_is_no_sign(scored, written):
    calls = (Call("tool", "sizes", result="5 or 8"),)
    assert scored(f"It is {written}.", {"numbers_grounded": True}, outside=calls).status == "pass"
