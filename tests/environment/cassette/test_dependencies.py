"""A recording never hides an edit to a tool."""
# ruff: noqa: E501

import sqlite3
import sys
import textwrap
from contextlib import closing
from importlib.util import module_from_spec, spec_from_file_location

import pytest

from ageval import Case
from tests.instrument.scripted import first
from tests.support import write

CASES = [Case(id="a", input="a")]
SHOP = """
    import functools, json, os, sqlite3, time
    from pathlib import Path
    from langchain_core.embeddings import DeterministicFakeEmbedding
    from langchain_core.tools import tool
    from langchain_core.vectorstores import InMemoryVectorStore
    import rules

    HERE = Path(__file__).parent
    FEE = 5
    STARTED = time.time()
    API_KEY = os.environ.get("OPENAI_API_KEY")
    RATES = json.loads((HERE / "rates.json").read_text())
    CALLS = []
    ROUTE = "left"
    rows = sqlite3.connect(HERE / "shop.db", check_same_thread=False)
    store = InMemoryVectorStore.from_texts(["Returns take 14 days."], DeterministicFakeEmbedding(size=4))

    def doubled(n):
        return n * 2

    @functools.cache
    def policy():
        return (HERE / "policy.txt").read_text()

    class Till:
        def __init__(self, tip):
            self.tip, self.opened = tip, time.time()
        def total(self):
            return self.tip + 1

    till = Till(3)

    @tool
    def warm() -> str:
        "Read the policy first."
        return policy()

    @tool
    def fee() -> list:
        "The fee."
        from late import LATE
        CALLS.append((STARTED, API_KEY))
        with open(HERE / "ran.log", "a") as log:
            log.write("ran ")
        with rows:
            rows.execute("insert into audit values (?)", [time.time()])
        price = rows.execute("select price from prices").fetchone()[0]
        notes = sorted(each.name for each in (HERE / "notes").iterdir())
        return [doubled(FEE), rules.TAX, RATES, policy(), till.total(), LATE, price, notes, os.getenv("ZONE")]

    def answer(_):
        # a comment
        return [ROUTE and "ok", warm.invoke({}), fee.invoke({}), store.as_retriever().invoke("x")[0].page_content]
"""


@pytest.fixture
def shop(studio, monkeypatch):
    files = {"shop.py": SHOP, "rules.py": "TAX = 7\nOTHER = 1", "late.py": "LATE = 11"}
    files |= {"rates.json": '{"eur": 1}', "policy.txt": "be kind", "notes/one.md": ""}
    for name, text in files.items():
        write(studio.folder / name, text)
    with closing(sqlite3.connect(studio.folder / "shop.db")) as rows:
        rows.executescript("create table audit (at); create table prices as select 20 as price")
    monkeypatch.chdir(studio.folder)
    studio.settings = {"targets": {"shop": {"graph": "shop.py:answer", "env": {"ZONE": "eu"}}}}
    studio.live = first(studio.record("shop", CASES, trials=2)).output
    return studio


def edit(shop, name, old, new):
    text = (shop.folder / name).read_text()
    assert old in text
    (shop.folder / name).write_text(text.replace(old, new))


def change_row(shop):
    with closing(sqlite3.connect(shop.folder / "shop.db")) as rows:
        rows.executescript("update prices set price = 21")


TOP = "the top level of shop.py"
# Each edit, with what the miss names.
EDITS = {
    "fee": ("shop.py:fee", lambda shop: edit(shop, "shop.py", "[doubled(FEE),", "[-doubled(FEE),")),
    "FEE": (TOP, lambda shop: edit(shop, "shop.py", "FEE = 5", "FEE = 9")),
    "doubled": ("shop.py:doubled", lambda shop: edit(shop, "shop.py", "n * 2", "n * 3")),
    "TAX": ("the top level of rules.py", lambda shop: edit(shop, "rules.py", "7", "8")),
    "RATES": ("the file rates.json", lambda shop: edit(shop, "rates.json", "1", "2")),
    "policy": ("the file policy.txt", lambda shop: edit(shop, "policy.txt", "kind", "rude")),
    "Till": ("shop.py:Till.total", lambda shop: edit(shop, "shop.py", "tip + 1", "tip + 2")),
    "till": (TOP, lambda shop: edit(shop, "shop.py", "Till(3)", "Till(4)")),
    "late": ("the top level of late.py", lambda shop: edit(shop, "late.py", "11", "12")),
    "rows": ("the file shop.db", change_row),
    "notes": ("the file notes", lambda shop: write(shop.folder / "notes/two.md", "")),
    "ZONE": ("the target variables", lambda shop: shop.settings["targets"]["shop"].update(env={"ZONE": "us"})),
    "store": (TOP, lambda shop: edit(shop, "shop.py", "14 days", "7 days")),
}  # fmt: skip


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_a_miss_on_replay_and_runs_again_on_record(shop, name):
    cause, make_edit = EDITS[name]
    make_edit(shop)
    missed = first(shop.replay("shop", CASES))
    assert missed.status == "unscored" and f"depends on {cause}," in missed.error.message
    again = first(shop.record("shop", CASES)).output
    assert again == first(shop.run("shop", CASES)).output != shop.live


def test_what_a_tool_does_not_depend_on_may_change(shop):
    for old, new in (('"left"', '"right"'), ("a comment", "another"), ("The fee.", "A fee.")):
        edit(shop, "shop.py", old, new)
    edit(shop, "rules.py", "OTHER = 1", "OTHER = 2\nimport math\ndef spare(): return math.pi")
    edit(shop, "shop.py", "return [ROUTE and", "return [len(ROUTE) and")
    replayed = shop.replay("shop", CASES, trials=2)
    assert first(replayed).error is None
    assert [each.output for each in replayed.result("a").trials] == [shop.live] * 2
    assert ((shop.folder / "ran.log").read_text(), replayed.manifest.warnings) == ("ran ran ", ())


def test_both_versions_of_a_tool_stay_in_the_recording(shop):
    edit(shop, "shop.py", "FEE = 5", "FEE = 9")
    shop.record("shop", CASES)
    edit(shop, "shop.py", "FEE = 9", "FEE = 5")
    assert first(shop.replay("shop", CASES)).output == shop.live


PRICED = """
    import shoplib
    from langchain_core.tools import tool

    @tool
    def price() -> int:
        "The price."
        return shoplib.price()

    def answer(_):
        return price.invoke({})
"""


@pytest.fixture
def install(studio, monkeypatch):
    """Write a shop, and return a function that installs a version of the package that it uses."""
    site = studio.folder / "site-packages"

    def install(version, price):
        sys.modules.pop("shoplib", None)
        write(site / "shoplib.py", f"import os\ndef price(): return {price}")
        write(site / "shop_lib.dist-info/METADATA", f"Name: shop-lib\nVersion: {version}")
        write(site / "shop_lib.dist-info/RECORD", "shoplib.py,,")

    write(studio.folder / "shop.py", PRICED)
    install("1.0", 79)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(studio.folder)
    yield install
    sys.modules.pop("shoplib", None)


def test_another_version_of_a_package_that_a_tool_uses_is_a_miss(studio, install):
    studio.record("shop.py:answer", CASES)
    assert first(studio.replay("shop.py:answer", CASES)).output == 79
    install("2.0", 7900)
    assert "the package shoplib" in first(studio.replay("shop.py:answer", CASES)).error.message


def test_a_replay_gives_the_latest_result_of_those_that_hold(studio, install, monkeypatch):
    install("1.0", "int(os.environ['SERVICE'])")
    for price, extra in ((79, ""), (7900, "import atexit; atexit.__name__"), (5, ""), (6, None)):
        write(studio.folder / "shop.py", textwrap.dedent(PRICED) + (extra or ""))
        monkeypatch.setenv("SERVICE", str(price))
        assert first(studio.record("shop.py:answer", CASES)).output == price
        assert first(studio.replay("shop.py:answer", CASES)).output == price


TWO_GRAPHS = """
    from langchain_core.tools import tool

    def make(rate):
        @tool
        def fee() -> int:
            "The fee."
            return rate
        return fee

    low, high = make(1), make(2)
    def one(_): return low.invoke({})
    def same(_): return low.invoke({}) + 0
    def other(_): return high.invoke({})
    def built(rate):
        fee = make(rate)
        return lambda _: fee.invoke({})
    def by_input(rate): return make(rate).invoke({})
"""


def test_a_result_is_shared_only_by_targets_and_cases_with_the_same_tool(studio, monkeypatch):
    monkeypatch.chdir(studio.folder)
    write(studio.folder / "shop.py", TWO_GRAPHS)
    for name in ("one", "built(3)", "by_input"):
        studio.record(f"shop.py:{name}", CASES)
    for name, output in {"same": 1, "other": None, "built(3)": 3, "built(4)": None}.items():
        assert first(studio.replay(f"shop.py:{name}", CASES)).output == output
    assert first(studio.replay("shop.py:by_input", CASES)).output == "a"
    assert first(studio.replay("shop.py:by_input", [Case(id="a", input="b")])).status == "unscored"


@pytest.fixture
def inline_target(studio, monkeypatch):
    """A target that is an object, and so runs in this process, beside its profiler or tracer."""
    monkeypatch.chdir(studio.folder)
    write(studio.folder / "shop.py", TWO_GRAPHS)
    spec = spec_from_file_location("shop", studio.folder / "shop.py")
    shop = module_from_spec(spec)
    spec.loader.exec_module(shop)
    return shop.one


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="sys.monitoring has a slot for each tool")
def test_beside_a_profiler_every_function_counts(studio, inline_target):
    before = sys.getprofile()
    sys.setprofile(profiler := lambda *_: None)
    try:
        studio.record(inline_target, CASES)
        assert sys.getprofile() is profiler
    finally:
        sys.setprofile(before)
    edit(studio, "shop.py", "+ 0", "+ 1")
    assert "shop.py:same" in first(studio.replay(inline_target, CASES)).error.message


def test_a_tracer_keeps_working_as_those_of_coverage_and_debuggers_do(studio, inline_target):
    traced, before = set(), sys.gettrace()
    sys.settrace(lambda frame, *_: traced.add(frame.f_code.co_name))
    try:
        studio.record(inline_target, CASES)
    finally:
        sys.settrace(before)
    edit(studio, "shop.py", "+ 0", "+ 1")
    assert "fee" in traced and first(studio.replay(inline_target, CASES)).output == 1
