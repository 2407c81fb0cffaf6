from importlib.util import find_spec

import pytest

from tests.environment.till import edit
from tests.support import OLD_LANGGRAPH, cli, cli_json, require

pytestmark = pytest.mark.skipif(OLD_LANGGRAPH, reason="create_agent came with LangChain 1.0")


def test_a_wrong_amount_breaks_on_its_rows_also_in_a_replay(example):
    require(find_spec("langchain"), "the models extra is not installed")
    desk = example("helpdesk")
    accepted = cli("accept", "--record", "calls.jsonl", "--concurrency", 4, cwd=desk, status=0)
    assert "7 cases, 7 passing" in accepted.stdout

    edit(desk / "desk.py", "select id, cents", "select id, cents / 100")
    diff = cli_json("diff", "--replay", "calls.jsonl", cwd=desk, status=1)

    assert diff["broken"] == ["approved", "changes-her-mind", "times-out-once"]
    assert [cause["kind"] for cause in diff["causes"]] == ["world"]
