import json
from importlib.util import find_spec

import pytest

from ageval.workflows.monitor.questions import parse_questions, probe_id, write_questions
from tests.support import cli, cli_json, local_model_url, require, write, write_jsonl


def script(project, *replies):
    """A scripted model, which gives these replies in turn."""
    model = "from langchain_core.language_models import FakeListChatModel as Scripted\n"
    write(project / "author.py", f"{model}model = Scripted(responses={list(replies)!r})")


def questions(document):
    return [(probe["category"], probe["question"]) for probe in document["probes"]]


def test_near_identical_questions_are_one():
    assert probe_id("How do I pay?") == probe_id({"text": " how  do i PAY！"})
    assert probe_id("환불 되나요?") == probe_id([{"role": "user", "content": "환불되나요"}])
    assert len({probe_id(text) for text in ("1.5 kg?", "15 kg?", "कम?", "काम?")}) == 4


@pytest.mark.parametrize(
    "reply",
    [
        "Sure, here they are:\n1. Where is it?\n2) **Tell me more**\nHope that helps.",
        '<think>Is this one?</think>```json\n["Where is it?", 3, "Tell me more"]\n```',
        '{"questions": [{"question": "Where is it?"}, "Tell me more"]}',
        'Where is it?\n- "Tell me more"\n- Examples:\n3. ???',
    ],
)
def test_questions_are_read_from_the_usual_replies(reply):
    assert list(parse_questions(reply)) == ["Where is it?", "Tell me more"]


@pytest.mark.parametrize(("reply", "found", "asks"), [("asdf", 0, 3), ("Why not?", 1, 4)])
def test_a_weak_model_is_given_up_on(reply, found, asks):
    prompts = []
    written = write_questions(lambda prompt: prompts.append(prompt) or reply, "", 5, [], set())
    assert (len(written), len(prompts)) == (found, asks)


def test_probes_are_new_even_flagged_by_category_and_no_gate(project):
    cli("accept", cwd=project, status=0)
    helping = "1. how do i PAY\n2. Where is it?\n3. Does it crash?\n4. Is there more?"
    script(project, helping, "1. Where is it\n2. Any news?\n3. Who won?")
    first = cli_json("probe", "--count", 4, cwd=project, status=0)
    assert questions(first) == [
        *[("help", "Where is it?"), ("help", "Does it crash?")],
        *[("news", "Any news?"), ("news", "Who won?")],
    ]
    assert [probe["status"] for probe in first["probes"]] == ["pass", "error", "fail", "pass"]
    good, flagged = first["probes"][0], first["probes"][2]
    assert (good["answer"], good["sources"]) == ("See the guide.", ["guide.md"])
    assert good["ms"] > 0 and good["origin"] == "model-labelled"
    assert first["new_paths"] == [{"path": ["read", "news"], "probes": [flagged["id"]]}]

    second = cli_json("probe", "--count", 4, cwd=project, status=0)
    assert questions(second) == [("help", "Is there more?")]
    assert "news: the model wrote 0 of 2" in second["warnings"][1]
    assert [run["categories"]["help"]["errors"] for run in second["runs"]] == [1, 0]
    assert len(cli_json("history", cwd=project)["runs"]) == 1
    assert "over 2 runs" in cli("history", "--probes", cwd=project, status=0).stdout


def test_junk_sends_nothing_and_says_so(project):
    script(project, "I cannot help with that.")
    shown = cli("probe", cwd=project, status=0).stdout
    assert "nothing was sent" in shown and "wrote 0 of 10" in shown


def test_traffic_gives_questions_and_never_expectations(project):
    rows = ["How do I pay?,help,x", "Any news?,news,x", "ANY NEWS,news,x", "Old news?,,x"]
    write(project / "log.csv", "\n".join(["message,tags,reply", *rows]))
    arguments = ("probe", "--from", "log.csv", "--input", "question=message")
    document = cli_json(*arguments, cwd=project, status=0)
    assert questions(document) == [("news", "Any news?"), ("other", "Old news?")]
    assert [probe["status"] for probe in document["probes"]] == ["fail", "pass"]
    assert cli_json(*arguments, cwd=project, status=0)["probes"] == []


def test_empty_rows_are_left_out_and_a_tag_matches_in_any_case(project):
    rows = [{"text": text, "tags": ["News"]} for text in (None, " ", "Any news?")]
    write_jsonl(project / "log.jsonl", rows)
    document = cli_json("probe", "--from", "log.jsonl", "--input", "question=text", cwd=project)
    assert questions(document) == [("news", "Any news?")]
    assert document["probes"][0]["status"] == "fail"
    assert "Left out as empty: 2 of 3 in log.jsonl." in document["warnings"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", [], "holds no questions"),
        ("Why?", ["--input", "text"], "has no columns"),
        ("Why?", ["--report", "log.txt"], "would overwrite log.txt"),
    ],
)
def test_a_mistake_with_a_traffic_file_is_named(project, text, flags, message):
    log = write(project / "log.txt", text)
    assert message in cli("probe", "--from", "log.txt", *flags, cwd=project, status=2).stderr
    assert log.read_text() == text


def test_a_probe_gets_the_other_keys_that_every_golden_case_gives(project):
    write(project / "zoned.py", "def ask(input): return f\"Zone {input['zone']}.\"")
    inputs = [{"question": "a", "zone": 7, "coupon": "x"}, {"question": "b", "zone": 8}]
    write_jsonl(project / "golden.jsonl", [{"input": each} for each in inputs])
    write(project / "log.csv", "question\nWhere is it?")
    arguments = ("probe", "zoned.py:ask", "--from", "log.csv", "--input", "question")
    (probe,) = cli_json(*arguments, cwd=project, status=0)["probes"]
    assert (probe["question"], probe["answer"]) == ("Where is it?", "Zone 7.")
    cli("promote", probe["id"], cwd=project, status=0)
    case = json.loads((project / "golden.jsonl").read_text().splitlines()[-1])
    assert case["input"] == {"question": "Where is it?", "zone": 7}
    assert case["meta"]["from_golden"] == ["zone"]
    assert cli_json(*arguments, cwd=project, status=0)["probes"] == []


def test_an_unanswered_probe_is_sent_again(project):
    write(project / "log.txt", "Where is it?")
    write(project / "down.py", "def ask(input): raise ConnectionError('no route')")
    down = cli_json("probe", "down.py:ask", "--from", "log.txt", cwd=project, status=0)
    again = cli_json("probe", "--from", "log.txt", cwd=project, status=0)
    assert [each["probes"][0]["status"] for each in (down, again)] == ["unscored", "pass"]
    assert cli_json("history", "--probes", cwd=project)["runs"] == again["runs"]


@pytest.mark.parametrize(
    ("arguments", "check", "message"),
    [(["--category", "new"], "cites", "Did you mean 'news'"), ([], "cite", "Did you mean 'cites'")],
)
def test_mistakes_are_named(project, arguments, check, message):
    script(project, "Why?")
    settings = project / "ageval.toml"
    write(settings, settings.read_text().replace("cites", check))
    assert message in cli("probe", *arguments, cwd=project, status=2).stderr


def test_an_unclear_input_key_is_not_guessed(project):
    script(project, "Why?")
    write_jsonl(project / "golden.jsonl", [{"input": {"question": "a", "user": "b"}}])
    assert 'input = "KEY"' in cli("probe", cwd=project, status=2).stderr


def test_a_flag_becomes_a_guarded_case_once(project):
    script(project, "1. Any news?\n2. Who won?")
    probes = cli_json("probe", "--category", "news", "--count", 2, cwd=project)["probes"]
    golden = project / "golden.jsonl"
    before = golden.read_bytes()
    cli("promote", "--flagged", "--ticket", "BUG-1", "--tag", "nightly", cwd=project, status=0)
    after = golden.read_bytes()
    assert after.startswith(before)
    case = json.loads(after.removeprefix(before))
    assert case.pop("meta").items() >= {("origin", "model-labelled"), ("model", "author.py:model")}
    assert case == {
        "id": probes[0]["id"],
        "input": {"question": "Any news?"},
        "checks": [{"cites": True}],
        "tags": ["news", "nightly"],
        "ticket": "BUG-1",
    }
    assert cli_json("run", cwd=project)["cases"][-1]["status"] == "fail"
    write(golden, after.decode().replace(case["id"], "renamed"))
    assert "already, as renamed" in cli("promote", case["id"], cwd=project, status=0).stderr
    assert len(golden.read_bytes().splitlines()) == 3
    assert "There is no probe" in cli("promote", "probe-0", cwd=project, status=2).stderr

    table = write(project / "golden.json", '[{"input": "a"}]')
    printed = cli("promote", case["id"], "--cases", table, cwd=project, status=0).stdout
    assert json.loads(printed)["id"] == case["id"] and table.read_text() == '[{"input": "a"}]'


def test_a_real_model_writes_probes(project):
    require(find_spec("langchain_openai"), "the models extra is not installed")
    model = f'"openai:smol360"\nbase_url = "{local_model_url()}"\n'
    options = "options = { max_tokens = 80, temperature = 0 }"
    settings = project / "ageval.toml"
    write(settings, settings.read_text().replace('"author.py:model"', model + options))
    document = cli_json("probe", "--count", 2, cwd=project, status=0)
    assert 1 <= len(document["probes"]) <= 2
    assert {probe["origin"] for probe in document["probes"]} == {"model-labelled"}
