"""`--record` and `--replay` as users type them, across processes."""

import json
import subprocess
import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

from tests.execution.test_dask import Dask, free_port
from tests.support import (
    cli,
    cli_json,
    command,
    environment,
    local_model_url,
    require,
    write,
    write_jsonl,
)

SCRIPTED = """
    import os
    from tests.instrument.scripted import Scripted, World

    class Logged(World):
        def touch(self, what):
            with open(os.environ["PAID"], "a") as file:
                file.write("x")
            return os.urandom(4).hex()

    model = Scripted(world=Logged())

    def agent(text):
        said = model.invoke(text).content
        if os.environ.get("COMMAND_TO_KILL"):
            os.kill(int(os.environ["COMMAND_TO_KILL"]), 9)
            os.kill(os.getpid(), 9)
        return {"said": said, "label": "refund"}
"""

REAL = """
    import os
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from pydantic import BaseModel

    model = ChatOpenAI(base_url=os.environ["URL"], model="smol360", temperature=0, max_tokens=48,
                       stream_usage=True)

    class Place(BaseModel):
        city: str

    @tool
    def weather(city: str):
        "Get the weather in a city."
        return f"{os.getpid()} degrees"

    def ask(state):
        return {"messages": [model.bind_tools([weather]).invoke(state["messages"])]}

    async def extract(state):
        place = await model.with_structured_output(Place).ainvoke("Name the city: Paris")
        return {"messages": [("user", f"Say hello to {place.city}.")]}

    def greet(state):
        chunks = model.stream(state["messages"][-1:], max_tokens=8)
        return {"messages": [("ai", "".join(chunk.content for chunk in chunks))]}

    graph = StateGraph(MessagesState).add_sequence(
        [ask, ("tools", ToolNode([weather])), extract, greet]
    ).add_edge(START, "ask")
"""


def scripted_project(folder):
    write(folder / "agent.py", SCRIPTED)
    cases = [{"id": name, "input": name, "expect": {"label": "refund"}} for name in "ab"]
    write_jsonl(folder / "golden.jsonl", cases)
    write(folder / "ageval.toml", 'cases = "golden.jsonl"')
    return {"cwd": folder, "PAID": str(folder / "paid")}


def outputs(folder):
    lines = (folder / "attempts.jsonl").read_text().splitlines()
    return {(a["case"], a.get("trial")): a["output"] for a in map(json.loads, lines)}


def test_workers_and_a_git_ref_record_to_one_file(tmp_path):
    place = scripted_project(tmp_path)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        subprocess.run(git, cwd=tmp_path, check=True, capture_output=True)
    diff = ("diff", "agent.py:agent@HEAD", "agent.py:agent", "--trials", 2)
    cli(*diff, "--record", "calls.jsonl", "--workers", 2, "--out", "live", status=0, **place)
    assert len((tmp_path / "paid").read_text()) == 8
    cli(*diff, "--replay", "calls.jsonl", "--out", "replayed", status=0, **place)
    assert len((tmp_path / "paid").read_text()) == 8
    assert outputs(tmp_path / "replayed") == outputs(tmp_path / "live")


def test_a_cluster_hands_its_calls_back(tmp_path, monkeypatch):
    place = scripted_project(tmp_path)
    monkeypatch.setenv("PAID", place["PAID"])
    with Dask(tmp_path) as dask:
        dask.add_workers(free_port())
        run = ("run", "agent.py:agent", "--scheduler", dask.address)
        cli(*run, "--record", "calls.jsonl", "--out", "live", status=0, **place)
        cli(*run, "--replay", "calls.jsonl", "--out", "replayed", status=0, **place)
    assert (tmp_path / "paid").read_text() == "xx"
    assert outputs(tmp_path / "replayed") == outputs(tmp_path / "live")


def test_a_kill_in_mid_attempt_loses_no_call(tmp_path):
    place = scripted_project(tmp_path)
    run = ("run", "agent.py:agent", "--record", "calls.jsonl")
    variables = environment(PAID=place["PAID"])
    # The target runs in a child, and kills both the command and itself.
    doomed = ["sh", "-c", 'COMMAND_TO_KILL=$$ exec "$@"', "sh", *command(*run)]
    assert subprocess.run(doomed, cwd=tmp_path, env=variables).returncode == -9
    assert (tmp_path / "paid").read_text() == "x"
    cli(*run, status=0, **place)
    assert (tmp_path / "paid").read_text() == "xx"


@contextmanager
def proxy_to(url):
    class Forward(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = urllib.request.Request(url + self.path, body)
            with urllib.request.urlopen(request, timeout=240) as reply:
                self.send_response(reply.status)
                self.send_header("Content-Type", reply.headers["Content-Type"])
                self.end_headers()
                self.wfile.write(reply.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_real_model_replays_with_no_server_and_no_key(tmp_path, monkeypatch):
    require(find_spec("langchain_openai"), "langchain-openai is not installed")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    write(tmp_path / "agent.py", REAL)
    question = {"messages": [["user", "What is the weather in Paris?"]]}
    checks = [{"judge": {"rubric": "Is it polite?", "scale": [1, 5], "min": 1}}]
    write_jsonl(tmp_path / "golden.jsonl", [{"id": "a", "input": question, "checks": checks}])
    run, key = ("run", "agent.py:graph", "--cases", "golden.jsonl"), "a-key-to-keep-out"
    with proxy_to(local_model_url()) as url:
        judge = f'model = "openai:smol360"\nbase_url = "{url}"\noptions = {{ max_tokens = 24 }}'
        write(tmp_path / "ageval.toml", f"[judge]\n{judge}")
        live = cli_json(*run, "--record", "calls.jsonl", cwd=tmp_path, URL=url, OPENAI_API_KEY=key)
    replayed = cli_json(*run, "--replay", "calls.jsonl", cwd=tmp_path, URL=url)
    assert (live["model_calls"], live["tool_calls"], live["tokens"] > 0) == (3, 1, True)
    for part in ("cases", "model_calls", "tool_calls", "tokens"):
        assert replayed[part] == live[part]
    recording = (tmp_path / "calls.jsonl").read_text()
    assert "Is it polite?" in recording
    assert key not in recording
