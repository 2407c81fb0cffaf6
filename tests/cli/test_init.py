import json
from datetime import date
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from ageval.core.read_only_names import sounds_read_only
from ageval.core.settings import find_project
from ageval.workflows.init.discovery import find_graphs, find_output_keys
from ageval.workflows.init.samples import starter_cases
from tests.support import cli, cli_json, write

CHAT = """
    from langgraph.graph import START, MessagesState, StateGraph

    def reply(state):
        open("ran", "w").close()
        return {"messages": [("ai", state["messages"][-1].content.upper())]}

    graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
"""
ROUTER = """
    from typing import TypedDict
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        label: str
        text: str
        tries: int
        seen: list[str]

    def route(state):
        return {"label": state["text"][0], "tries": state["tries"] + 1, "seen": state["seen"]}

    def build():
        builder = StateGraph(State)
        builder.add_node(route).add_edge(START, "route")
        return builder.compile()
"""


def first_input(folder):
    return json.loads((folder / "golden.jsonl").read_text("utf-8").splitlines()[0])["input"]


def assert_the_loop_works(folder):
    cli("accept", cwd=folder, status=0)
    assert cli_json("diff", cwd=folder, status=0)["still_failing"] == []


def test_a_declared_chat_agent(tmp_path):
    write(tmp_path / "src/chat.py", CHAT)
    write(tmp_path / "langgraph.json", '{"graphs": {"my chat": "./src/chat.py:graph"}}')
    said = cli("init", cwd=tmp_path, status=0).stdout
    assert "tools really run" in said
    assert "ageval accept" in said
    assert first_input(tmp_path)["messages"][0]["role"] == "user"
    assert not (tmp_path / "ran").exists()
    assert_the_loop_works(tmp_path)


def test_it_says_when_the_settings_keep_another_target(tmp_path):
    write(tmp_path / "chat.py", CHAT)
    graphs = {"demo": "./chat.py:graph", "desk": "./chat.py:graph"}
    write(tmp_path / "langgraph.json", json.dumps({"graphs": graphs}))
    assert "To test another, change `target`" in cli("init", cwd=tmp_path, status=0).stdout
    said = cli("init", "desk", cwd=tmp_path, status=0).stdout
    assert "Its target is still demo" in said and 'target = "desk"' in said
    assert "is still" not in cli("init", "demo", cwd=tmp_path, status=0).stdout


def test_a_factory_is_found_without_importing_other_files(tmp_path):
    write(tmp_path / "app/router.py", ROUTER)
    write(tmp_path / "deploy.py", "import langgraph\nopen('imported', 'w')")
    cli("init", cwd=tmp_path, status=0)
    given = first_input(tmp_path)
    assert given.pop("text")
    assert given == {"tries": 0, "seen": []}
    assert not (tmp_path / "imported").exists()
    assert_the_loop_works(tmp_path)


def test_the_text_goes_to_a_key_that_is_read(tmp_path):
    write(tmp_path / "router.py", ROUTER.replace("text", "complaint"))
    cli("init", cwd=tmp_path, status=0)
    assert first_input(tmp_path)["complaint"].startswith("Hello")


@pytest.mark.parametrize(
    ("base", "body", "outputs"),
    [
        ("TypedDict", "return {'out': 1, 'messages': []}", {"out"}),
        ("graph.MessagesState", "state['out'] = 1", {"out"}),
        ("TypedDict", "return Command(update=dict(out=1))", {"out"}),
        ("TypedDict", "return {}", set()),
        ("TypedDict", "return {'out': state['out'] + 1}", set()),
        ("TypedDict", "return {'out': state.get('out')}", set()),
        ("TypedDict", "state['out'] += 1", set()),
        ("TypedDict", "return {'out': 'So far: {out}'.format(**state)}", set()),
        ("BaseModel", "return {'out': 1}", set()),
    ],
)
def test_what_counts_as_an_output(tmp_path, base, body, outputs):
    state = write(tmp_path / "state.py", f"class State({base}):\n out: int\n messages: list")
    nodes = write(tmp_path / "nodes.py", f"def node(state):\n {body}\nprint(run()['out'])")
    assert find_output_keys([state, nodes]) == outputs


def test_a_path_typed_in_a_subfolder_is_written_from_the_root(tmp_path):
    write(tmp_path / "app/chat.py", CHAT)
    write(tmp_path / "langgraph.json", "{}")
    cli("init", "chat.py:graph", cwd=tmp_path / "app", status=0)
    assert 'graph = "app/chat.py:graph"' in (tmp_path / "ageval.toml").read_text()


def test_a_misspelt_target_is_not_written_beside_existing_cases(tmp_path):
    write(tmp_path / "chat.py", CHAT)
    write(tmp_path / "golden.jsonl", '{"input": "mine"}')
    assert "Did you mean 'graph'" in cli("init", "chat.py:grap", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "ageval.toml").exists()


def test_a_named_function(tmp_path):
    write(tmp_path / "plain.py", "def shout(text):\n    return text.upper()")
    assert "ageval init path/file.py:name" in cli("init", cwd=tmp_path, status=2).stderr
    cli("init", "plain.py:shout", cwd=tmp_path, status=0)
    assert_the_loop_works(tmp_path)


def test_nothing_is_overwritten(tmp_path):
    write(tmp_path / "chat.py", CHAT)
    files = {"ageval.toml": "# mine\n", "golden.jsonl": '{"input": "mine"}\n'}
    for name, text in files.items():
        write(tmp_path / name, text)
    said = cli("init", cwd=tmp_path, status=0).stdout
    assert {name: (tmp_path / name).read_text() for name in files} == files
    assert 'target = "chat.py:graph"' in said


def test_nothing_is_written_for_a_graph_that_does_not_load(tmp_path):
    write(tmp_path / "chat.py", CHAT + "    raise KeyError('MY_KEY')")
    assert "MY_KEY" in cli("init", cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.glob("*.toml")) + list(tmp_path.glob("*.jsonl"))


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (
            "b = StateGraph(S)\nsub = b.compile()\napp: G = b.compile().with_config()",
            ["app", "sub"],
        ),
        ("b = StateGraph(S)\nwords = re.compile('a')", ["b"]),
        ("helper = prebuilt.create_react_agent(model, tools)", ["helper"]),
        ("def make(model):\n g = b.compile()\n return g\nbot = make(1)", ["bot"]),
        ("async def make(config):\n yield b.compile()", ["make"]),
        ("@entrypoint()\ndef flow(text): ...", ["flow"]),
        ("def main():\n return b.compile().invoke({})", []),
        ("def broken(:", []),
    ],
)
def test_what_counts_as_a_graph(tmp_path, source, names):
    for folder in ("src", ".venv", "tests", "env"):
        write(tmp_path / folder / "a.py", "import langgraph\n" + source)
    write(tmp_path / "env/pyvenv.cfg", "")
    assert find_graphs(tmp_path) == [f"src/a.py:{name}" for name in names]


class Tier(Enum):
    GOLD = "gold"


class Customer(BaseModel):
    name: str = Field(min_length=2)
    since: date
    tier: Tier
    referrer: "Customer | None"


class Order(BaseModel):
    kind: Literal["order"]
    customers: list[Customer] = Field(min_length=1)
    amount: float = Field(gt=0)
    question: str
    language: str = "en"


@pytest.mark.parametrize("model", [Order, Customer])
def test_starter_inputs_fit_the_schema(model):
    cases = starter_cases(model.model_json_schema())
    assert len({repr(model.model_validate(case["input"])) for case in cases}) == 3


TOOLS = """
from langchain_core.tools import StructuredTool

def make(name, **options):
    return StructuredTool.from_function(lambda text: text, name=name, description=name, **options)

TOOLS = [make("find_order"), make("refund"), make("policy", metadata={"readOnlyHint": True})]

def answer(text):
    return [tool.invoke(text) for tool in TOOLS][-1]
"""


def test_a_guess_at_read_only_tools_counts_only_once_it_is_confirmed(tmp_path):
    write(tmp_path / "agent.py", TOOLS)
    said = cli("init", "agent.py:answer", cwd=tmp_path, status=0).stdout
    assert "Known to be read-only: policy\n" in said
    assert "to judge by the name: find_order\n" in said
    assert "Taken to have effects: refund\n" in said
    assert find_project(tmp_path).settings.read_only_tools == ()

    settings = tmp_path / "ageval.toml"
    write(settings, settings.read_text().replace("# read_only_tools", "read_only_tools"))
    assert find_project(tmp_path).settings.read_only_tools == ("find_order",)


def test_a_project_that_is_set_up_gets_a_line_to_paste(tmp_path):
    write(tmp_path / "agent.py", TOOLS)
    write(tmp_path / "golden.jsonl", '{"input": "hi"}')
    text = 'target = "agent.py:answer"\ncases = "golden.jsonl"\nread_only_tools = ["ref*"]\n'
    write(tmp_path / "ageval.toml", text)
    said = cli("init", cwd=tmp_path, status=0).stdout
    assert "Known to be read-only: policy, refund\n" in said
    assert 'read_only_tools = ["ref*", "find_order"]' in said
    assert (tmp_path / "ageval.toml").read_text() == text


def test_which_names_sound_read_only():
    reading = [
        "get_user",
        "searchFlights",
        "look-up",
        "ListOrders",
        "track_parcel",
        "checkOrderStatus",
    ]
    writing = ["get_or_create_user", "listen", "check_out", "save_search", "환불"]
    writing += ["track", "track_event", "track_order_placed", "check_out_inventory"]
    assert [name for name in reading + writing if sounds_read_only(name)] == reading
