import json

import pytest
from jsonschema import Draft202012Validator

from ageval.datasets.golden.schema import case_schema
from tests.support import ROOT


def without_defaults(schema):
    """Only newer versions of pydantic spell this default out."""
    return {key: v for key, v in schema.items() if (key, v) != ("additionalProperties", True)}


def test_the_published_schema_is_current():
    texts = (ROOT / "docs/case.schema.json").read_text("utf-8"), json.dumps(case_schema())
    published, current = (json.loads(text, object_hook=without_defaults) for text in texts)
    assert published == current, "python -m ageval.datasets.golden.schema > docs/case.schema.json"


@pytest.mark.parametrize(
    ("record", "valid"),
    [
        ({"id": 1, "input": "a", "checks": [{"contains": "x"}], "tags": [2024]}, True),
        ({"turns": [{"input": "a", "expect": {"k": 1}}], "critical": True}, True),
        ({"input": "a", "expcet": {}}, False),
        ({"input": "a", "has_own_id": True}, False),
        ({"input": "a", "checks": [{"contians": "x"}]}, False),
        ({"input": "a", "turns": [{"input": "a"}]}, False),
        ({"turns": [{"input": "a", "id": "x"}]}, False),
        ({"id": "a"}, False),
        (
            {"input": "a", "node": "n", "store": [{"namespace": ["u"], "key": "k", "value": {}}]},
            True,
        ),
        ({"input": "a", "store": [{"namespace": ["u"], "key": "k", "valeu": {}}]}, False),
        ({"turns": [{"input": "a", "new_thread": True}], "user": {"goal": "g"}}, True),
    ],
)
def test_the_schema_and_the_reader_agree(load, refusal, record, valid):
    assert Draft202012Validator(case_schema()).is_valid(record) == valid
    assert (load if valid else refusal)("a.jsonl", json.dumps(record))
