import pytest

from ageval import Case
from ageval.core.settings import Settings
from ageval.datasets.golden.advice import advise
from tests.support import cli, write, write_jsonl


def case(text, label=None, **fields):
    return {"input": {"text": text}, "expect": {"label": label} if label else {}, **fields}


def test_problems_exit_2_each_with_its_line(tmp_path):
    write(tmp_path / "g.jsonl", '{"input": 1}\n{\n{"input": 2, "expcet": {}}\n')
    errors = cli("validate", "g.jsonl", cwd=tmp_path, status=2).stderr
    assert "line 2: not valid JSON" in errors
    assert "line 3: unknown field 'expcet'" in errors


def test_weaknesses_warn_and_exit_0(tmp_path):
    cases = [case("a", "x"), case("a", "x"), case("b", "x"), case("b", "y"), case("c")]
    write_jsonl(tmp_path / "g.jsonl", [*cases, case("b", "z", config={"mode": 2})])
    said = cli("validate", "g.jsonl", cwd=tmp_path, status=0).stdout
    assert "lines 1, 2: duplicate input, which" in said
    assert "lines 3, 4: duplicate input with contradicting expectations: label is x or y" in said
    assert "line 5: no check" in said
    assert said.endswith("g.jsonl is valid: 6 cases, 3 warnings.\n")


def test_a_table_that_expects_one_value(tmp_path):
    (tmp_path / "g.csv").write_bytes("text;category\n가;환불\n나;환불\n".encode("cp949"))
    flags = ["--input", "text", "--expect", "label=category", "--encoding", "cp949"]
    said = cli("validate", "g.csv", *flags, cwd=tmp_path, status=0).stdout
    assert "expects only one value (label is 환불)" in said


def test_the_projects_set_is_the_default_and_its_graph_is_not_loaded(tmp_path):
    assert "Name the file" in cli("validate", cwd=tmp_path, status=2).stderr
    settings = 'cases = "g.csv"\ninput = ["text"]\ntarget = "absent.py:graph"\n'
    write(tmp_path / "ageval.toml", settings + "checks = [{ no_leak = true }]")
    write(tmp_path / "g.csv", "text\na\nb\n")
    (tmp_path / "sub").mkdir()
    assert "2 cases, 0 warnings" in cli("validate", cwd=tmp_path / "sub", status=0).stdout
    write(tmp_path / "ageval.toml", settings + "checks = [{ no_leek = true }]")
    assert "ageval.toml: unknown check" in cli("validate", cwd=tmp_path, status=2).stderr


def test_sets_are_compared_whatever_their_order(tmp_path):
    def wants(text, *values):
        return {"input": text, "checks": [{"set_equals": {"key": "errors", "values": values}}]}

    write_jsonl(tmp_path / "one.jsonl", [wants("a", "x", "y"), wants("b", "y", "x")])
    write_jsonl(tmp_path / "clash.jsonl", [wants("a", "x"), wants("a", "y")])
    assert "only one value (errors is" in cli("validate", "one.jsonl", cwd=tmp_path).stdout
    assert "contradicting" in cli("validate", "clash.jsonl", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("checks", "warns"),
    [
        ([{"tools": ["refund"]}], True),
        ([{"forbidden_tools": ["refund"]}], True),
        ([{"tools": [{"name": "refund", "args": {"amount": 7}}]}], False),
        ([{"tools": {"names": [{"name": "refund", "args": {"amount": 7}}]}}], False),
        ([{"contains": "done"}], False),
    ],
)
def test_a_set_that_checks_no_argument_of_a_tool(checks, warns):
    assert bool(advice_on_arguments({"checks": checks}, {})) == warns


def advice_on_arguments(fields, settings):
    case = Case(id="a", **{"input": "Hi"} | fields)
    advice = [text for _, text in advise([case], Settings(**settings))]
    return "".join(text for text in advice if "no case checks any argument of a tool" in text)


STUB_BY_AMOUNT = {"refund": {"when": {"amount": 7}, "returns": "ok"}}


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"checks": [{"world": {"cents": 700}}]}, {}),
        ({"checks": [{"python": "checks.py:paid"}]}, {}),
        ({"checks": [{"close_to": {"key": "paid", "value": 7, "within": 0.1}}]}, {}),
        ({"input": None, "turns": [{"input": "Hi", "checks": [{"world": {"cents": 700}}]}]}, {}),
        ({"expect": {"paid": 7}}, {}),
        ({"expect": {"messages.1.tool_calls.0.args.to": "Ann"}}, {}),
        ({"stubs": STUB_BY_AMOUNT}, {}),
        ({}, {"stubs": STUB_BY_AMOUNT}),
        ({}, {"checks": [{"python": "checks.py:paid"}]}),
        ({}, {"checks": [{"tools": {"name": "refund", "args": {"amount": 7}}}]}),
    ],
)
def test_every_way_of_checking_an_amount_counts(fields, settings):
    stubbed = {"stubs": {"refund": {"returns": "ok"}}, "expect": {"done": True}}
    assert advice_on_arguments(stubbed, {})
    assert not advice_on_arguments(stubbed | fields, settings)


def test_the_advice_on_arguments_knows_whether_a_diff_blocks_on_effects():
    fields = {"checks": [{"tools": ["refund"]}]}
    assert "unless a diff sees it change" in advice_on_arguments(fields, {})
    assert "would pass. " in advice_on_arguments(fields, {"fail_on": ["broken"]})


def test_a_warning_quotes_no_secret_and_a_doubt_is_told_apart(tmp_path):
    cases = [{"input": "a", "expect": {"user.password": f"tulip-{n}"}} for n in (1, 2)]
    write_jsonl(tmp_path / "g.jsonl", [*cases, {"inputs": "b", "evaluators": ["Own"]}])
    said = cli("validate", "g.jsonl", cwd=tmp_path, status=0).stdout
    assert "user.password is [redacted] or [redacted]" in said
    assert "No run of it can pass until you fix 1 warning:\n  g.jsonl, line 3" in said
