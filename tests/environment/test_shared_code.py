"""A fixture and a target that share code: an edit there must be seen as the target's."""

import pytest

from tests.environment.till import edit
from tests.support import cli, cli_json, write_jsonl
from tests.targets.checkout.conftest import repo  # noqa: F401

pytestmark = pytest.mark.slow

AGENT = """
    from typing import TypedDict
    from langgraph.graph import START, StateGraph

    def lend(state, config):
        config["configurable"]["shelf"].lend()

    State = TypedDict("State", {"title": str})
    graph = StateGraph(State).add_node(lend).add_edge(START, "lend").compile()
"""
SHELF = """
    class Shelf:
        def __init__(self):
            self.loans = []

        def lend(self):
            self.loans.append(14)

    def lend(shelf):
        shelf.loans += [14]
"""
FIXTURE = """
    def library():
        shelf = Shelf()
        yield {"config": {"configurable": {"shelf": shelf}}}
        return {"loans": shelf.loans}
"""
CASE = {"id": "loan", "input": {"title": "Emma"}, "checks": [{"world": {"loans": [14]}}]}


@pytest.fixture
def library(repo):  # noqa: F811
    """Commits a project and its baseline, with the fixture in the given file."""

    def make(file):
        repo.put("agent.py", AGENT)
        repo.put("shelf.py", SHELF + FIXTURE * (file == "shelf.py"))
        if file != "shelf.py":
            repo.put(file, "\n    from shelf import Shelf\n" + FIXTURE)
        settings = f'target = "agent.py:graph"\ncases = "g.jsonl"\nfixture = "{file}:library"'
        repo.put("ageval.toml", settings)
        write_jsonl(repo.root / "g.jsonl", [CASE])
        cli("accept", cwd=repo.root, status=0)
        repo.commit()
        return repo

    return make


def blamed(root, *sides):
    (culprit,) = cli_json("blame", *sides, cwd=root, status=1)["blame"]["culprits"]
    return [(each["file"], each["new"].strip()) for each in culprit["edits"]]


def test_a_commit_that_ran_todays_class_from_the_fixtures_file_is_no_pass(library):
    root = library("shelf.py").root
    edit(root / "shelf.py", "append(14)", "append(1)")
    change = cli_json("diff", "agent.py:graph@HEAD", cwd=root, status=3)
    assert change["reasons"] == ["unfaithful"] and "today's shelf.py" in str(change["findings"])


def test_an_edit_to_the_fixture_alone_raises_no_doubt_of_the_commit(library):
    root = library("shelf.py").root
    edit(root / "shelf.py", '{"loans": shelf.loans}', '{"loans": []}')
    assert cli_json("diff", "agent.py:graph@HEAD", cwd=root)["still_failing"] == ["loan"]


def test_a_file_that_a_node_imports_as_it_runs_stays_the_commits_own(library):
    project = library("shelf.py")
    late = 'from shelf import lend; lend(config["configurable"]["shelf"])'
    edit(project.root / "agent.py", 'config["configurable"]["shelf"].lend()', late)
    project.commit()
    edit(project.root / "shelf.py", "[14]", "[1]")
    assert blamed(project.root, "agent.py:graph@HEAD") == [("shelf.py", "shelf.loans += [1]")]


def test_a_class_that_the_fixture_imports_and_hands_over_is_the_targets(library):
    root = library("world.py").root
    edit(root / "shelf.py", "self.loans = []", "self.loans = list()")
    assert cli_json("diff", cwd=root)["edited"] == []
    edit(root / "shelf.py", "append(14)", "append(1)")
    assert blamed(root) == [("shelf.py", "self.loans.append(1)")]


def test_rows_that_the_fixture_imports_are_the_cases_but_their_comments_are_not(library):
    project = library("shelf.py")
    project.put("rows.py", "LOANS = []")
    edit(project.root / "shelf.py", "class Shelf", "from rows import LOANS\nclass Shelf")
    edit(project.root / "shelf.py", "self.loans = []", "self.loans = list(LOANS)")
    cli("accept", cwd=project.root, status=0)
    project.commit()
    project.put("rows.py", "LOANS = []  # none yet")
    assert cli_json("diff", cwd=project.root)["edited"] == []
    project.put("rows.py", "LOANS = [7]")
    change = cli_json("blame", cwd=project.root, status=1)
    assert change["edited"] == ["loan"] and "Nothing is blamed for" in change["blame"]["notes"][0]


def diff_with_head(repo, status):  # noqa: F811
    return cli("diff", "agent.py:graph@HEAD", "agent.py:graph", cwd=repo.root, status=status).stdout


def test_a_fixture_that_suits_only_the_new_version_hides_no_break(library, repo):  # noqa: F811
    library("world.py")
    for file in ("agent.py", "world.py"):
        edit(repo.root / file, '"shelf"', '"books"')
    edit(repo.root / "shelf.py", "append(14)", "append(7)")
    assert "loan failed with today's world.py" in " ".join(diff_with_head(repo, 3).split())


def test_a_new_row_of_a_fixtures_data_is_no_doubt_beside_a_known_failure(library, repo):  # noqa: F811
    library("world.py")
    edit(repo.root / "world.py", "def library", "TITLES = ['Emma']\n\ndef library")
    write_jsonl(repo.root / "g.jsonl", [CASE, CASE | {"id": "known", "expect": {"title": "Kim"}}])
    repo.commit()
    edit(repo.root / "world.py", "'Emma'", "'Emma', 'Kim'")
    assert diff_with_head(repo, 0).startswith("PASS")


def test_a_check_that_suits_only_the_new_version_hides_no_break(library, repo):  # noqa: F811
    library("world.py")
    edit(repo.root / "shelf.py", "append(14)", "append(DAYS)")
    edit(repo.root / "shelf.py", "class Shelf", "DAYS = 14\n\nclass Shelf")
    repo.put("own.py", "from shelf import DAYS\ndef due(world): return world['loans'] == [DAYS]")
    checks = [{"python": "own.py:due"}, *CASE["checks"]]
    write_jsonl(repo.root / "g.jsonl", [CASE | {"checks": checks}])
    repo.commit()
    edit(repo.root / "shelf.py", "DAYS = 14", "DAYS = 7")
    # It blocks, because the case's other check held before.
    assert "a check whose code has changed" in " ".join(diff_with_head(repo, 1).split())
