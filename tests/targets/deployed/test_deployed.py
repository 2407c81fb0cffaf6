"""Naming a deployed graph, comparing two, and what cannot be done to one."""

import json
import subprocess
import threading
from uuid import uuid4

import httpx
import pytest
from langgraph.graph import MessagesState
from langgraph.pregel.remote import RemoteGraph

import ageval
from ageval import AgevalError
from tests.graphs import chain
from tests.support import cli, cli_json, write, write_jsonl
from tests.targets.deployed.support import TEXT, deploy, only, run_of, says
from tests.targets.services import Raw, serving

APPROVE = {"type": "approve"}
REMOTE = """
from langgraph.pregel.remote import RemoteGraph
graph = RemoteGraph("clerk", url={!r})
def build(): return graph
def for_each(config): return graph
"""


def warned(run, words):
    return any(words in each.text for each in run.manifest.diagnostics)


def commit():
    for words in ("init -q", "add -A", "-c user.name=t -c user.email=t@example.com commit -qm x"):
        subprocess.run(["git", *words.split()], check=True)


def test_staging_is_compared_with_production(server, project):
    deploy(server, "clerk", name="production")
    deploy(server, "polite", name="staging")
    deploy(server, "manager", name="broken")
    write_jsonl(project / "g.jsonl", [{"id": "a", "checks": [{"tools": ["refund"]}]} | says()])
    diff = cli_json("diff", "production", "staging", "--cases", "g.jsonl", cwd=project, status=0)
    changes = [(each["kind"], each["old"], each["new"]) for each in diff["changes"]]
    assert changes == [("prompt", "Be kind.", "Be polite.")]
    done = cli("diff", "production", "broken", "--cases", "g.jsonl", cwd=project, status=1)
    assert "delegate" in done.stdout


@pytest.mark.parametrize("name", ["graph", "build", "for_each"])
def test_a_remote_graph_is_seen_inside_and_takes_no_stub(server, project, name):
    write(project / "remote.py", REMOTE.format(server))
    case = says() | {"checks": [{"forbidden_tools": ["refund"]}]}
    run = run_of(f"remote.py:{name}", case)
    attempt = run.result("a").typical
    assert (attempt.status, attempt.path) == ("fail", ("model", "tools", "model"))
    assert run.manifest.remote and warned(run, "its store is the server's")
    with pytest.raises(AgevalError, match="runs its tools in another process"):
        run_of(f"remote.py:{name}", says() | {"stubs": {"refund": {"returns": "done"}}})


def test_a_remote_graph_keeps_its_config(server):
    graph = RemoteGraph("from_config", url=server).with_config(configurable={"model": "small"})
    assert only(graph, TEXT).output["answer"] == "small"


@pytest.mark.parametrize(("given", "answer"), [("'small'", "small"), ("['small']", None)])
def test_a_fixture_can_send_a_text_but_no_object(server, project, given, answer):
    target, settings = deploy(server, "from_config"), project / "ageval.toml"
    settings.write_text('fixture = "world.py:own"\n' + settings.read_text())
    yielded = f'{{"config": {{"configurable": {{"model": {given}}}}}}}'
    (project / "world.py").write_text(f"def own(): yield {yielded}")
    write_jsonl(project / "g.jsonl", [TEXT])
    (result,) = cli_json("run", target, "--cases", "g.jsonl", cwd=project)["cases"]
    assert result["status"] == ("pass" if answer else "unscored")
    assert (result["output"] or {}).get("answer") == answer


def test_a_remote_graph_inside_a_target_is_said_to_be_unseen(server):
    remote = RemoteGraph("clerk", url=server)
    for target in (chain(MessagesState, ask=remote), remote.with_retry()):
        assert warned(run_of(target, says()), "calls a RemoteGraph")


def test_an_assistant_is_named_by_its_id(server):
    wanted = {"graph_id": "settings", "context": {"model": "tuned"}}
    made = httpx.post(f"{server}/assistants", json=wanted, trust_env=False, timeout=120).json()
    run = run_of(deploy(server, made["assistant_id"]), TEXT | {"context": {"modle": "x"}})
    assert "tuned" in run.result("a").typical.output["answer"][0]
    assert run.manifest.structure.nodes == ("work",) and warned(run, "no field 'modle'")


def test_the_output_has_only_the_keys_that_a_caller_gets(server):
    attempt = only(deploy(server, "reviewed"), says() | {"resume": [{"decisions": [APPROVE]}]})
    written = {key for step in attempt.steps for key in step.writes}
    assert attempt.output.keys() == {"messages"} < written


def test_coverage_comes_from_the_servers_drawing(server):
    case = {"input": {"text": "Hello"}}
    declared = run_of(deploy(server, "zoo_conditional"), case).manifest.structure
    assert ("classify", "billing") in declared.conditional and not declared.open_routers
    bare = run_of(deploy(server, "zoo_bare_router", name="bare"), case).manifest.structure
    assert bare.open_routers == ("classify",) and "billing" in bare.nodes


def test_a_thread_is_deleted_unless_the_config_names_it(server):
    client = httpx.Client(base_url=server, trust_env=False, timeout=120)
    mark, named = str(uuid4()), str(uuid4())
    target = deploy(server, "remembers")
    assert only(target, {"input": {"text": mark}}).status == "pass"
    only(target, {"input": {"text": mark}, "config": {"configurable": {"thread_id": named}}})
    with client:
        left = client.post("/threads/search", json={"values": {"text": mark}}).json()
    assert [each["thread_id"] for each in left] == [named]


@pytest.mark.parametrize("target", ["deployed", "remote.py:graph"])
def test_it_has_no_version_at_a_commit(server, project, target):
    deploy(server, "clerk")
    write(project / "remote.py", REMOTE.format(server))
    commit()
    with pytest.raises(AgevalError, match="no version at a commit"):
        ageval.diff(f"{target}@HEAD", target, [says()])


def test_a_replay_says_that_it_calls_the_server(server, project):
    deploy(server, "clerk")
    write_jsonl(project / "g.jsonl", [says() | {"checks": [{"tools": ["refund"]}]}])
    for flag in ("--record", "--replay"):
        options = "--cases", "g.jsonl", flag, "calls.jsonl"
        run = cli_json("run", "deployed", *options, cwd=project, status=0)
        assert run["cases"][0]["status"] == "pass"
        assert any("it is called live" in each for each in run["warnings"])


def test_a_variable_that_cannot_reach_it_is_named(server):
    lines = 'env = { MODEL = "small", TEAM = "blue" }', 'headers = { x-team = "${TEAM}" }'
    run = run_of(deploy(server, "remembers", *lines), TEXT)
    assert warned(run, "sets MODEL, which never reaches") and not warned(run, "sets TEAM")


def test_an_object_is_not_sent_as_its_repr(server):
    attempt = only(deploy(server, "remembers"), {"input": {"text": object()}})
    assert attempt.status == "unscored" and "only JSON data" in attempt.error.message


@pytest.mark.parametrize("which", ["server", "javascript_server"])
def test_an_unknown_graph_is_bad_set_up(request, which):
    with pytest.raises(AgevalError, match="has no such graph"):
        only(deploy(request.getfixturevalue(which), "nope"), TEXT)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('server = "http://127.0.0.1"', "needs the name of one of its graphs"),
        ('server = "127.0.0.1:2024"\ngraph = "a"', "names no server"),
        ('server = "http://127.0.0.1:x"\ngraph = "a"', "has a bad server"),
        ('server = "http://127.0.0.1/{{ input }}"\ngraph = "a"', "has a placeholder"),
        ('server = "${NO_SUCH_ADDRESS}"\ngraph = "a"', "Set it in the shell"),
        ('server = "http://127.0.0.1"\ngraph = "a"\nbody = 1', "body goes only with url"),
        ('url = "http://127.0.0.1"\ngraph = "a"', "address is its `server`"),
    ],
)
def test_bad_settings_name_their_fix(project, table, said):
    write(project / "ageval.toml", f"[targets.deployed]\n{table}")
    with pytest.raises(AgevalError, match=said):
        only("deployed", TEXT)


def mock_server(stream):
    """A server that makes threads, and answers a run with `stream()`."""

    def respond(request):
        if request.path.endswith("/runs/stream"):
            return stream()
        return {"thread_id": "t"} if request.path == "/threads" else Raw(status=404)

    return serving(respond)


def events(body):
    return Raw(body, headers={"Content-Type": "text/event-stream"})


BEGAN = {"event": "on_chain_start", "run_id": "1", "name": "graph", "parent_ids": []}
BEGINNING = f"event: events\ndata: {json.dumps(BEGAN)}\n\n"


@pytest.mark.parametrize(
    ("reply", "kind", "runs"),
    [
        (Raw("busy", 500), "connection", 2),
        (Raw("no", 403), "login", 1),
        (Raw("too large", 413), "other", 1),
        (events(""), "other", 1),
        (events("event: events\ndata: {\n\n"), "other", 1),
        (events(BEGINNING), "connection", 1),  # a tool may have run
    ],
)
def test_a_servers_failure_is_no_fault_of_the_graph(monkeypatch, reply, kind, runs):
    monkeypatch.setattr("ageval.execution.jobs.RETRIES", 1)
    with mock_server(lambda: reply) as service:
        attempt = only(deploy(service.url, "agent"), TEXT)
    assert (attempt.status, attempt.error.kind) == ("unscored", kind)
    assert sum(each.path.endswith("/stream") for each in service.requests) == runs


def test_a_run_that_hangs_is_given_up():
    over = threading.Event()

    def hanging():
        yield BEGINNING.encode()
        over.wait(60)

    with mock_server(lambda: events(hanging())) as service:
        attempt = only(deploy(service.url, "agent"), TEXT, timeout=1)
        over.set()
    assert (attempt.status, attempt.error.kind) == ("unscored", "timeout")


@pytest.mark.parametrize("reply", [Raw(status=404), Raw("<html>"), {"answer": "hi"}])
def test_another_kind_of_server_is_bad_set_up(reply):
    with serving(lambda _: reply) as service, pytest.raises(AgevalError, match="LangGraph server"):
        only(deploy(service.url, "agent"), TEXT)


def test_only_the_named_key_is_sent_and_none_is_stored(monkeypatch):
    monkeypatch.setenv("LANGSMITH_API_KEY", "not-for-this-server")
    monkeypatch.setenv("STAGING", "made-up-value")
    with serving(lambda request: Raw(f"{request.headers['x-api-key']}?", 401)) as service:
        run = run_of(deploy(service.url, "agent", 'headers = { x-api-key = "${STAGING}" }'), TEXT)
    assert {each.headers["x-api-key"] for each in service.requests} == {"made-up-value"}
    assert "not-for-this-server" not in "".join(str(each.headers) for each in service.requests)
    assert run.result("a").typical.error.kind == "login"
    assert "made-up-value" not in json.dumps(run.to_dict())
