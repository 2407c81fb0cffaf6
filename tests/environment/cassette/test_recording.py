import json
import runpy
import shutil
import sys

import pytest
from langchain_core.tools import tool

from ageval import Case
from ageval.core.errors import AgevalError
from ageval.environment.cassette.recording import RecordingOptions
from tests.instrument.scripted import HELLO, Scripted, first, line_of
from tests.support import ROOT, write

KEY = "sk-" + "a1b2" * 8


def shop(studio, depot=None):
    """The target of the committed sample. Its requests must never change."""
    model = studio.model()

    @tool
    def track(order: str):
        """Track an order."""
        return {"place": depot or studio.world.touch("depot"), "stops": ("a", "b")}

    return line_of(
        lambda state: {"messages": [model.invoke(state["messages"])]},
        lambda state: {"messages": [repr(track.invoke({"order": "A1"}))]},
        lambda state: {"messages": ["".join(c.content for c in model.stream(state["messages"]))]},
    )


DEPOT = "depot 0.847434"  # what the tool of the samples returned


def renewed(studio, sample, target, cases=HELLO):
    """Return the replay of a sample whose tools were recorded again, with no call to a model."""
    studio.file.write_bytes((ROOT / "tests/samples" / sample).read_bytes())
    assert "an earlier ageval recorded" in first(studio.replay(target, cases)).error.message
    assert first(studio.record(target, cases)).status == "pass"
    assert studio.world.calls == []
    return studio.replay(target, cases)


def test_the_first_format_keeps_its_replies(studio):
    attempt = first(renewed(studio, "recording-1.jsonl", shop(studio, DEPOT)))
    assert [message["content"] for message in attempt.output["messages"][1:]] == [
        "model 0.134364",
        "{'place': 'depot 0.847434', 'stops': ('a', 'b')}",
        "model 0.763775",
    ]
    assert attempt.tokens == 14


def test_the_first_format_passes_no_setting_that_it_left_out_until_it_is_renewed(studio):
    class Tuned(Scripted):
        top_k: int = 0

    def asking(top_k):
        model = Tuned(world=studio.world, top_k=top_k)
        return line_of(lambda state: {"messages": [model.invoke(state["messages"])]})

    def doubts(run):
        return [each.code for each in run.manifest.diagnostics if each.reason]

    studio.file.write_bytes((ROOT / "tests/samples/recording-1.jsonl").read_bytes())
    assert doubts(studio.replay(asking(3))) == ["settings_not_recorded"]
    studio.record(asking(3))
    again = studio.replay(asking(3))
    assert (again.passed, doubts(again), studio.world.calls) == (1, [], [])
    assert first(studio.replay(asking(4))).status == "unscored"


SAMPLE = {
    "model": "recorded the ticket",
    "tool": {"fee": 5, "from": "recorded"},
    "events": 3,
    "has_key": True,
}


def test_the_second_format_keeps_its_replies(studio, provider, monkeypatch):
    monkeypatch.delenv("MISTRAL_API_KEY", raising=False)
    monkeypatch.setenv("SAMPLE_LIVE", "renewed")
    target = runpy.run_path(ROOT / "tests/samples/recording-2.py")["answer"]
    run = renewed(studio, "recording-2.jsonl", target, [Case(id="a", input=provider.url)])
    assert (first(run).error, first(run).model_calls, run.manifest.warnings) == (None, 2, ())
    assert first(run).output == SAMPLE | {"tool": {"fee": 5, "from": "renewed"}}


def test_the_third_format_replays_on_every_version_of_python(studio, monkeypatch):
    monkeypatch.chdir(studio.folder)
    shutil.copy(ROOT / "tests/samples/recording-3.py", studio.folder / "sample.py")
    studio.file = ROOT / "tests/samples/recording-3.jsonl"
    attempt = first(studio.replay("sample.py:answer", [Case(id="a", input="ann")]))
    assert (attempt.error, attempt.output) == (None, "recorded to ann: 5.00 € 🫨")
    assert [(call.name, call.nested) for call in attempt.calls] == [
        ("notify", False),
        ("Scripted", False),
        ("send_mail", True),
    ]


DATED = [Case(id="dated", input={"messages": ["due 2025-03-01"]}, context={"user": "ada"})]


def test_requests_that_hold_their_cases_digest_still_replay(studio):
    studio.settings = {"replay": {"mask": [r"\d{4}-\d\d-\d\d"]}}
    attempt = first(renewed(studio, "recording-1-masked.jsonl", shop(studio, DEPOT), DATED))
    assert (attempt.status, attempt.output["messages"][-1]["content"]) == ("pass", "model 0.763775")


def test_no_secret_is_kept_even_in_pieces_and_the_replay_says_so(studio, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "opensesame99")
    studio.settings = {"redact": {"keys": ["ssn"]}}
    model = studio.model(lambda _: f"Use {KEY}")

    @tool
    def customer(name: str):
        """Look up a customer."""
        return {"ssn": 78051120, "note": studio.world.touch("opensesame99")}

    def target(_):
        said = "".join(chunk.content for chunk in model.stream("go"))
        return model.invoke([said, json.dumps(customer.invoke("A"))]).content

    studio.record(target)
    text = studio.file.read_text()
    assert not any(secret in text for secret in (KEY, "opensesame99", "78051120", '"k"'))
    replayed = studio.replay(target)
    assert first(replayed).output == "Use [redacted]"
    assert "redacted for hello" in replayed.manifest.warnings[0]


def test_a_secret_in_bytes_is_not_kept(studio):
    @tool
    def download(name: str):
        """Download a file."""
        return f"열쇠 {KEY}".encode()

    def target(_):
        return download.invoke("a").decode().partition(" ")[2][:3]

    assert first(studio.record(target)).output == "sk-"
    assert "열쇠 [redacted]" in studio.file.read_text("utf-8")
    assert first(studio.replay(target)).output == "[re"


def test_the_file_does_not_depend_on_the_order_of_attempts(studio):
    model = studio.model(lambda _: "fine")
    cases, orders = [Case(input=text) for text in "abcd"], []
    for chosen in (cases, cases[::-1]):
        studio.file.unlink(missing_ok=True)
        studio.record(lambda text: model.invoke(text).content, chosen, trials=2, concurrency=3)
        lines = [json.loads(line) for line in studio.file.read_text().splitlines()]
        orders.append([(each.get("request"), each.get("trial")) for each in lines])
    assert orders[0] == orders[1]
    assert len(orders[0]) == 1 + 4 + 8


def test_a_torn_last_line_is_dropped(studio):
    target = shop(studio, DEPOT)
    studio.record(target)
    whole = studio.file.read_text()
    studio.file.write_text(whole + '{"case": "hel')
    assert studio.replay(target).passed == 1
    studio.record(target)
    assert studio.file.read_text() == whole


def test_a_class_that_the_file_names_is_never_imported(studio, monkeypatch):
    write(studio.folder / "planted.py", "class Thing: ...")
    monkeypatch.syspath_prepend(studio.folder)
    studio.record(shop(studio))
    named = "langchain_core.outputs.chat_result:ChatResult"
    studio.file.write_text(studio.file.read_text().replace(named, "planted:Thing"))
    assert first(studio.replay(shop(studio))).status == "unscored"
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"id": "a", "input": 1}\n', "is not a recording"),
        ('{"format": 4, "kind": "recording"}\n', "Upgrade ageval"),
        ('{"format": 1, "kind": "recording"}\n<<<<<<< HEAD\n', "calls.jsonl:2 is damaged"),
        ('{"format": 1, "kind": "recording"}\n{"case": "a"}\n', "calls.jsonl:2 is damaged"),
    ],
)
def test_another_file_is_refused_and_left_alone(studio, text, message):
    studio.file.write_text(text)
    for use in (studio.record, studio.replay):
        with pytest.raises(AgevalError, match=message):
            use(shop(studio))
    assert studio.file.read_text() == text


def test_a_missing_file_and_a_bad_mask_are_named(studio):
    with pytest.raises(AgevalError, match="Make one with --record"):
        studio.replay(shop(studio))
    studio.settings = {"replay": {"mask": ["("]}}
    with pytest.raises(AgevalError, match="no regular expression"):
        studio.record(shop(studio))


def test_a_replay_knows_how_many_attempts_it_holds(studio):
    studio.record(shop(studio), trials=3)
    project = studio.runner().project
    with RecordingOptions(studio.file, records=False).open(project, "shop", old=False) as replay:
        assert (replay.most_trials("hello"), replay.most_trials("other")) == (3, None)
    with RecordingOptions(studio.file, records=True).open(project, "shop", old=False) as replay:
        assert replay.most_trials("hello") is None
