"""The ways in which projects hand data to a tool. A recording hides an edit in none of them."""

import subprocess
import textwrap

import pytest
from langgraph import prebuilt

from ageval import Case
from tests.instrument.scripted import first
from tests.support import write

CASES = [Case(id="a", input={"text": "a"})]
HEAD = """
import asyncio, functools, importlib, json, os, queue, sqlite3, sys, threading, time, uuid
from pathlib import Path
from string import Template
from typing import Annotated, Any, TypedDict
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
"""
CALLED = "\ndef answer(_): return look.invoke({})\n"
WITH_STATE = """
    class State(MessagesState):
        text: str
        tier: str
        draft: str
    def greet(state):
        ask = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": uuid.uuid4().hex}])
        return {"tier": "OLD", "draft": "SPARE", "messages": [ask]}
    answer = (
        StateGraph(State).add_node(greet).add_node("tools", ToolNode([look]))
        .add_node("say", lambda state: {"text": state["messages"][-1].content})
        .add_edge(START, "greet").add_edge("greet", "tools").add_edge("tools", "say").compile()
    )
"""

# The edit turns OLD into NEW, in every file. One that turns SPARE into OTHER is harmless.
PROJECTS = {
    "a link in a table": """
        PAGES = {"returns": {"url": "https://shop.example/OLD"}}
        @tool
        def look():
            "Look."
            return PAGES["returns"]
    """,
    "a key in a file's table": {
        "pages.json": '[{"key": "OLD"}]',
        "shop.py": """
            PAGES = json.loads(Path("pages.json").read_text())
            @tool
            def look():
                "Look."
                return PAGES[0]
        """,
    },
    "a factory's argument that is named like an address": """
        def make(help_url):
            @tool
            def look():
                "Look."
                return help_url
            return look
        look = make("https://shop.example/OLD")
    """,
    "a table of functions": """
        def low(): return 1
        def high(): return 2
        RATES = {"low": low, "high": high, "usual": {"O" "LD": low, "N" "EW": high}["OLD"]}
        @tool
        def look():
            "Look."
            return RATES["usual"]()
    """,
    "a database that a function fills": """
        def fill(rows):
            rows.execute("create table t as select 'OLD' as word")
        rows = sqlite3.connect(":memory:", check_same_thread=False)
        fill(rows)
        ROUTE = "SPARE"
        @tool
        def look():
            "Look."
            return rows.execute("select word from t").fetchone()[0]
    """,
    "a database that a cursor fills": """
        rows = sqlite3.connect(":memory:", check_same_thread=False)
        cursor = rows.cursor()
        cursor.execute("create table t as select 'OLD' as word")
        @tool
        def look():
            "Look."
            return rows.execute("select word from t").fetchone()[0]
    """,
    "a database that a function sets up": """
        rows = None
        def set_up():
            global rows
            rows = sqlite3.connect(":memory:", check_same_thread=False)
            rows.execute("create table t as select 'OLD' as word")
        set_up()
        @tool
        def look():
            "Look."
            return rows.execute("select word from t").fetchone()[0]
    """,
    "a library's object in a closure": """
        def make():
            word = "OLD"
            template = Template(word)
            @tool
            def look():
                "Look."
                return template.substitute()
            return look
        look = make()
    """,
    "a library's object in a table": """
        TEMPLATES = {"en": Template("OLD")}
        @tool
        def look():
            "Look."
            return TEMPLATES["en"].substitute()
    """,
    "a library's object in a tool's field": """
        class Look(BaseTool):
            name: str = "look"
            description: str = "Look."
            wrapper: Any
            def _run(self):
                return self.wrapper.substitute()
        look = Look(wrapper=Template("OLD"))
    """,
    "a setting of a library's wrapper": """
        from langchain_core.example_selectors import LengthBasedExampleSelector as Selector
        from langchain_core.prompts import PromptTemplate
        class Look(BaseTool):
            name: str = "look"
            description: str = "Look."
            wrapper: Any
            def _run(self):
                return self.wrapper.max_length
        prompt = PromptTemplate.from_template("")
        most = ord("OLD"[0])
        TOOLS = [Look(wrapper=Selector(examples=[], example_prompt=prompt, max_length=most))]
        def answer(_): return TOOLS[0].invoke({})
    """,
    "a class's attribute that is set later": """
        class Config:
            word = None
        Config.word = "OLD"
        @tool
        def look():
            "Look."
            return Config.word
    """,
    "a module that is found by name": {
        "desks/refund.py": "WORD = 'OLD'",
        "shop.py": """
            @tool
            def look():
                "Look."
                return importlib.import_module("desks." + "refund").WORD
        """,
    },
    "a variable that the code sets": """
        os.environ["SHOP_SET"] = "OLD"
        @tool
        def look():
            "Look."
            return os.environ["SHOP_SET"]
    """,
    "a variable of the file that langgraph.json names": {
        "langgraph.json": '{"graphs": {}, "env": "shop.env"}',
        "shop.env": "SHOP_WORD=OLD",
        "shop.py": """
            @tool
            def look():
                "Look."
                return os.environ["SHOP_WORD"]
        """,
    },
    "a file that native code reads": {
        "word.txt": "OLD",
        "shop.py": """
            import ctypes
            @tool
            def look():
                "Look."
                c, word = ctypes.CDLL(None), ctypes.create_string_buffer(4)
                c.read(opened := c.open("word.txt".encode(), 0), word, 3)
                c.close(opened)
                return word.value.decode()
        """,
    },
    "a subclass that is never named": """
        class Rule: ...
        class Flat(Rule):
            def word(self): return "OLD"
            def other(self): return "SPARE"
        @tool
        def look():
            "Look."
            return [rule().word() for rule in Rule.__subclasses__()]
    """,
    "a cache that a node filled": """
        @functools.singledispatch
        def word(of): ...
        @word.register
        def _(of: int): return "OLD"
        def compute(): return word(1)
        cached = functools.cache(compute)
        @tool
        def look():
            "Look."
            return cached()
        def answer(_): return "SPARE" and cached() and look.invoke({})
    """,
    "a variable that another tool set lazily": """
        WORD = None
        def build(): return "OLD"
        def word():
            global WORD
            WORD = WORD or build()
            return WORD
        @tool
        def warm():
            "Warm."
            return bool(word())
        @tool
        def look():
            "Look."
            return word()
        def answer(_): return warm.invoke({}) and look.invoke({})
    """,
    "a variable that a node sets": """
        SETTINGS = {}
        def choose(word): SETTINGS["word"] = word
        def route(): return "SPARE"
        @tool
        def look():
            "Look."
            return SETTINGS["word"]
        def answer(_):
            choose("OLD")
            return look.invoke({})
    """,
    "a vector store that a node fills": """
        from langchain_core.embeddings import DeterministicFakeEmbedding
        from langchain_core.vectorstores import InMemoryVectorStore
        store = InMemoryVectorStore(DeterministicFakeEmbedding(size=2))
        def fill(): store.add_texts(["OLD"])
        def route(): return "SPARE"
        def answer(_):
            fill()
            return store.as_retriever().invoke("x")[0].page_content
    """,
    "a node that a factory defines beside the tool": """
        def build():
            word = "OLD"
            @tool
            def look():
                "Look."
                return word
            def answer(_): return "SPARE" and look.invoke({})
            return answer
        answer = build()
    """,
    "a tool that a node builds": """
        def make(word):
            @tool
            def look():
                "Look."
                return word
            return look
        def answer(_): return make("OLD").invoke({})
    """,
    "a worker thread that serves a queue": """
        jobs, results = queue.Queue(), queue.Queue()
        class Job:
            def __call__(self): return "OLD"
        def work():
            results.put(jobs.get()())
        threading.Thread(target=work, daemon=True).start()
        @tool
        def look():
            "Look."
            jobs.put(Job())
            return results.get()
    """,
    "a task of an async tool": """
        class Job:
            async def __call__(self): return await asyncio.to_thread(str, self)
            def __str__(self): return "OLD"
        def route(): return "SPARE"
        @tool
        async def look():
            "Look."
            return await asyncio.create_task(Job()())
        async def answer(_): return route() and await look.ainvoke({})
    """,
    "a module that is read by reflection": {
        "words.py": "WORD = 'OLD'",
        "shop.py": """
            import words as table
            @tool
            def look():
                "Look."
                return getattr(table, "word".upper())
        """,
    },
    "a constant under another name": {
        "words.py": "WORD = 'OLD'\nPROMPT = 'SPARE'",
        "shop.py": """
            from words import PROMPT, WORD as TEXT
            @tool
            def look():
                "Look."
                return TEXT
            def answer(_): return PROMPT and look.invoke({})
        """,
    },
    "the state": """
    @tool
    def look(state: Annotated[dict, InjectedState]):
        "Look."
        return state["tier"]
    """
    + WITH_STATE,
    "a key of the state": """
    @tool
    def look(tiers: Annotated[Any, InjectedState("tier")]):
        "Look."
        return tiers[0]
    """
    + WITH_STATE.replace('"OLD"', '["OLD"]'),
    "the runtime's state": """
    from langgraph.prebuilt import ToolRuntime
    @tool
    def look(runtime: ToolRuntime):
        "Look."
        return runtime.state["tier"]
    """
    + WITH_STATE,
}


def lay_out(folder, project, **words):
    for name, text in (project if isinstance(project, dict) else {"shop.py": project}).items():
        text = textwrap.dedent(text)
        if name == "shop.py":
            text = HEAD + text + CALLED * ("answer" not in text)
        for old, new in words.items():
            text = text.replace(old, new)
        write(folder / name, text)


def answer_in(run):
    attempt = first(run)
    assert attempt.error is None
    return attempt.output["text"] if "messages" in str(attempt.output) else attempt.output


@pytest.mark.parametrize("name", PROJECTS)
def test_an_edit_to_what_a_tool_reads_is_seen(studio, monkeypatch, name):
    if name == "the runtime's state" and not hasattr(prebuilt, "ToolRuntime"):
        pytest.skip("this LangGraph has no ToolRuntime")
    monkeypatch.chdir(studio.folder)
    monkeypatch.setenv("SHOP_SET", "")  # so that it is put back
    lay_out(studio.folder, PROJECTS[name])
    subprocess.run("git init -q && git add -A", shell=True, check=True)
    before = answer_in(studio.record("shop.py:answer", CASES))
    lay_out(studio.folder, PROJECTS[name], SPARE="OTHER")
    assert answer_in(studio.replay("shop.py:answer", CASES)) == before
    lay_out(studio.folder, PROJECTS[name], OLD="NEW")
    assert first(studio.replay("shop.py:answer", CASES)).status == "unscored"
    after = answer_in(studio.record("shop.py:answer", CASES))
    assert after == answer_in(studio.run("shop.py:answer", CASES)) != before


@pytest.mark.parametrize(
    "write_to_it",
    ["SETTINGS.update(word='other')", "own = SETTINGS; own['word'] = 1", "settings()['word'] = 1"],
)
def test_a_node_that_begins_to_set_what_a_tool_reads_is_seen(studio, monkeypatch, write_to_it):
    project = """
        SETTINGS = {"word": "usual"}
        def settings(): return SETTINGS
        @tool
        def look():
            "Look."
            return settings()["word"]
        def answer(_):
            pass
            return look.invoke({})
    """
    monkeypatch.chdir(studio.folder)
    lay_out(studio.folder, project)
    studio.record("shop.py:answer", CASES)
    lay_out(studio.folder, project.replace("pass", write_to_it))
    assert "the code that writes to" in first(studio.replay("shop.py:answer", CASES)).error.message


# An edit to a graph's routing replays, unless a tool's result may depend on it.

GRAPH = """
    class State(TypedDict):
        text: str
    def plain(state): return {"text": "plain"}
    def gold(state): return {"text": "gold"}
    def ask(state): return {"text": f"{state['text']} {look.invoke({})}"}
    builder = StateGraph(State)
    builder.add_node(plain).add_node(gold).add_node(ask)
    builder.add_conditional_edges(START, lambda state: "plain" if len(state) else "ask")
    builder.add_edge("plain", "ask").add_edge("gold", "ask")
    answer = builder.compile()
"""
TOOL = """
    TIERS = {"tier": "none"}
    @tool
    def look():
        "Look."
        return TIERS["tier"]
"""
REROUTED = {'"plain" if': '"gold" if'}


@pytest.fixture
def replay_after(studio, monkeypatch):
    def replay(project, edits):
        monkeypatch.chdir(studio.folder)
        lay_out(studio.folder, project)
        answer_in(studio.record("shop.py:answer", CASES))
        lay_out(studio.folder, project, **edits)
        return first(studio.replay("shop.py:answer", CASES))

    return replay


def test_a_new_route_replays_with_the_imports_and_patterns_that_it_needs(replay_after):
    edits = REROUTED | {
        "import AIMessage": "import AIMessage, HumanMessage\nimport re\nWORD = re.compile('.+')",
        "def gold(state)": "def gold(state: State)",
        '{"text": "gold"}': '{"text": WORD.match(HumanMessage("gold").content)[0]}',
    }
    assert replay_after(TOOL + GRAPH, edits).output == {"text": "gold none"}


def test_a_router_whose_choices_are_classes_replays(replay_after):
    project = """
    from langchain_core.language_models import GenericFakeChatModel
    class Billing(TypedDict):
        reason: str
    def answer(_):
        reply = AIMessage("", tool_calls=[{"name": "Billing", "args": {}, "id": "1"}])
        return GenericFakeChatModel(messages=iter([reply])).invoke("Route.").tool_calls[0]["name"]
    """
    assert replay_after(project, {}).output == "Billing"


def test_a_new_route_is_a_miss_for_a_tool_that_reads_what_a_node_sets(replay_after):
    graph = GRAPH.replace("def gold(state): ", "def gold(state): TIERS['tier'] = 'gold'; ")
    assert replay_after(TOOL + graph, REROUTED).status == "unscored"


def test_a_new_route_is_a_miss_for_a_tool_that_runs_the_graph(replay_after):
    project = GRAPH.replace("answer =", "inner =").replace(" {look.invoke({})}", "")
    project += """
    @tool
    def look():
        "Look."
        return inner.invoke({"text": ""})["text"]
    """
    assert replay_after(project, REROUTED).status == "unscored"
