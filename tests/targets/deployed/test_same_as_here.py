"""A graph does on a real LangGraph server what it does here, and is seen to."""

import importlib.util
import json
import shutil

import httpx
import pytest

import ageval
from tests.graphs import assert_as_listed
from tests.support import SHARED, require
from tests.targets.deployed.support import PROJECT, TEXT, deploy, only, run_of, says
from tests.targets.services import Raw, serving

ZOO = SHARED / "zoo" / "expected.jsonl"
LINES = [json.loads(x) for x in ZOO.read_text().splitlines()] if ZOO.exists() else []
SETTINGS = {"model": "small", "other": 1}
FORMS = [{}, {"context": SETTINGS}, {"config": {"configurable": SETTINGS}}]
CONVENTIONS = [
    *(
        (name, TEXT | form)
        for name in ("settings", "from_config", "from_ambient")
        for form in FORMS
    ),
    *((name, TEXT) for name in ("ids", "indexed", "handled", "cached", "durable", "from_both")),
]
OTHERS = [
    *(("settings", TEXT | form) for form in FORMS),
    *((name, TEXT) for name in ("indexed", "handled", "durable", "from_both")),
    *((name, TEXT) for name in ("timed", "asks_inside", "asks_twice", "stops")),
    ("asks_inside", TEXT | {"resume": [False]}),
    ("asks_twice", TEXT | {"resume": [1]}),
    ("asks_twice", TEXT | {"resume": [1, 2]}),
    ("stops", TEXT | {"resume": [True, "never asked"]}),
    ("remembers", {"turns": [TEXT, TEXT]}),
    *((name, says()) for name in ("clerk", "polite", "manager", "searching", "with_mcp")),
    *((name, says()) for name in ("reviewed", "paying", "failing", "forgiving", "cut_off")),
    ("reviewed", says() | {"resume": [{"decisions": [{"type": "approve"}]}]}),
    ("reviewed", says() | {"resume": [{"decisions": [{"type": "reject", "message": "No"}]}]}),
    ("paying", says() | {"resume": ["yes"]}),
    ("swarm", {"turns": [says(), says()]}),
]


@pytest.fixture
def served(server, project):
    """The server's own project is the current folder, so its graphs can also run here."""
    require(importlib.util.find_spec("langgraph_swarm"), "the extra `agents` is not installed")
    shutil.copytree(PROJECT, project, dirs_exist_ok=True)
    return server


def seen(attempt):
    calls = [(c.kind, c.name, c.args, c.result, c.tokens, c.batch, c.nested) for c in attempt.calls]
    steps = [(s.node, s.entries, s.written, s.order, s.ended, s.agent) for s in attempt.steps]
    error = attempt.error and (attempt.error.kind, attempt.error.node)
    ending = attempt.status, error, attempt.paused_at, attempt.output
    return ending, steps, calls


@pytest.mark.parametrize(("name", "case"), CONVENTIONS)
def test_the_output_here_is_the_one_that_the_server_answers_with(served, name, case):
    with httpx.Client(base_url=served, trust_env=False, timeout=120) as client:
        thread = client.post("/threads", json={}).json()["thread_id"]
        answer = client.post(f"/threads/{thread}/runs/wait", json={"assistant_id": name, **case})
    assert "answer" in answer.json()
    assert only(name, case).output == answer.json()


@pytest.mark.parametrize(("name", "case"), OTHERS)
def test_a_deployed_graph_is_recorded_as_it_is_here(served, name, case):
    here, there = run_of(name, case), run_of(deploy(served, name), case)
    assert seen(there.result("a").typical) == seen(here.result("a").typical)
    diff = ageval.diff(here, there).to_dict()
    assert (diff["changes"], diff["causes"]) == ([], [])
    assert not any(diff["structure"].values())


@pytest.mark.parametrize(
    "line", [x for x in LINES if x["needs"] != "0.2"], ids=lambda line: line["case"]["id"]
)
def test_every_line_of_the_zoo_is_exact_when_deployed(server, line):
    name = f"zoo_{line['target'].partition(':')[2]}"
    run = ageval.run(deploy(server, name), [line["case"]]).to_dict()
    assert_as_listed(run, line)


def provider(status, message):
    """OpenAI's API, as far as one failure or one streamed reply takes."""

    def respond(request):
        if status != 200:
            return Raw(json.dumps({"error": {"message": message}}), status)
        choice = {"index": 0, "delta": {"role": "assistant", "content": message}}
        usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
        chunks = [
            {"choices": [choice | {"finish_reason": "stop"}]},
            {"choices": [], "usage": usage},
        ]
        body = "".join(f"data: {json.dumps(each)}\n\n" for each in chunks) + "data: [DONE]\n\n"
        return Raw(body, headers={"Content-Type": "text/event-stream"})

    return serving(respond)


@pytest.mark.parametrize(
    ("status", "message", "copes", "expected"),
    [
        (200, "hello", "not", ("pass", None, 7)),
        (429, "slow down", "not", ("unscored", "quota", 0)),
        (401, "bad key", "not", ("unscored", "login", 0)),
        (500, "oops", "not", ("unscored", "connection", 0)),
        (400, "no such parameter", "not", ("error", "raised", 0)),
        (400, "context_length_exceeded", "not", ("error", "raised", 0)),
        (503, "down", "swallows", ("unscored", "connection", 0)),
        (503, "down", "falls back", ("pass", None, 10)),
    ],
)
def test_an_outage_behind_the_server_is_told_from_a_fault(
    server, monkeypatch, status, message, copes, expected
):
    monkeypatch.setattr("ageval.execution.jobs.RETRIES", 0)
    with provider(status, message) as api:
        case = says() | {"config": {"configurable": {"provider": api.url, "copes": copes}}}
        attempt = only(deploy(server, "on_provider"), case)
    tokens = sum(call.tokens for call in attempt.calls)
    assert (attempt.status, attempt.error and attempt.error.kind, tokens) == expected
    if attempt.error and copes == "not":
        assert message in attempt.error.message
