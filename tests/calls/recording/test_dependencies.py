"""A recording never hides an edit to a tool."""
# ruff: noqa: E501

import sqlite3
from contextlib import closing

import pytest

from ageval import Case
from tests.calls.scripted import first
from tests.support import ROOT, write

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


EDITS = {
    "fee": lambda shop: edit(shop, "shop.py", "[doubled(FEE),", "[-doubled(FEE),"),
    "FEE": lambda shop: edit(shop, "shop.py", "FEE = 5", "FEE = 9"),
    "doubled": lambda shop: edit(shop, "shop.py", "n * 2", "n * 3"),
    "TAX": lambda shop: edit(shop, "rules.py", "7", "8"),
    "RATES": lambda shop: edit(shop, "rates.json", "1", "2"),
    "file policy.txt": lambda shop: edit(shop, "policy.txt", "kind", "rude"),
    "Till": lambda shop: edit(shop, "shop.py", "tip + 1", "tip + 2"),
    "till": lambda shop: edit(shop, "shop.py", "Till(3)", "Till(4)"),
    "late.py": lambda shop: edit(shop, "late.py", "11", "12"),
    "file shop.db": change_row,
    "file notes": lambda shop: write(shop.folder / "notes/two.md", ""),
    "$ZONE": lambda shop: shop.settings["targets"]["shop"].update(env={"ZONE": "us"}),
    "store": lambda shop: edit(shop, "shop.py", "14 days", "7 days"),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_a_miss_on_replay_and_runs_again_on_record(shop, name):
    EDITS[name](shop)
    missed = first(shop.replay("shop", CASES))
    assert missed.status == "unscored" and f"depends on {name}," in missed.error.message
    again = first(shop.record("shop", CASES)).output
    assert again == first(shop.run("shop", CASES)).output != shop.live


def test_what_a_tool_does_not_depend_on_may_change(shop):
    for old, new in (('"left"', '"right"'), ("a comment", "another"), ("The fee.", "A fee.")):
        edit(shop, "shop.py", old, new)
    edit(shop, "rules.py", "OTHER = 1", "OTHER = 2")
    replayed = shop.replay("shop", CASES, trials=2)
    assert first(replayed).error is None
    assert [each.output for each in replayed.result("a").trials] == [shop.live] * 2
    assert ((shop.folder / "ran.log").read_text(), replayed.manifest.warnings) == ("ran ran ", ())


def test_both_versions_of_a_tool_stay_in_the_recording(shop):
    EDITS["FEE"](shop)
    shop.record("shop", CASES)
    edit(shop, "shop.py", "FEE = 9", "FEE = 5")
    assert first(shop.replay("shop", CASES)).output == shop.live


def test_a_recording_of_the_first_format_says_what_it_cannot_see(studio):
    studio.file = ROOT / "tests/samples/recording-1.jsonl"
    warnings = studio.replay(lambda _: "no call").manifest.warnings
    assert (
        "the results of track, so an edit to the code or data of a tool is not seen" in warnings[0]
    )
