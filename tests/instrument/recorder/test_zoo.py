import importlib.util
import json

import pytest

import ageval
from tests.graphs import assert_as_listed
from tests.support import OLD_LANGGRAPH, SHARED, require, shared

EXPECTED = SHARED / "zoo" / "expected.jsonl"
LINES = [json.loads(x) for x in EXPECTED.read_text().splitlines()] if EXPECTED.exists() else []
LINES = [x for x in LINES if x["needs"] in ("any", "0.2" if OLD_LANGGRAPH else "1.x")]


def test_the_zoo_is_there():
    shared("zoo/expected.jsonl")
    assert len(LINES) >= 35


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("line", LINES, ids=lambda line: line["case"]["id"])
def test_every_line_is_exact(line):
    if line["target"].endswith(":prebuilt_agent"):
        require(importlib.util.find_spec("langchain"), "langchain is not installed")
    run = ageval.run(str(SHARED / "zoo" / line["target"]), [line["case"]]).to_dict()
    assert_as_listed(run, line)
    for name in ("model_calls", "tool_calls", "tokens"):
        assert sum(row.get(name, 0) for row in run["ledger"].values()) == run[name]
