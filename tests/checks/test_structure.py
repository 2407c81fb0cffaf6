import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ageval.checks import problems
from ageval.core.records import Call, Step
from tests.support import write

SCHEMA = {
    "type": "object",
    "properties": {"kind": {"enum": ["tense", "article"]}, "n": {"type": "integer"}},
    "required": ["kind"],
}
MODEL = """
    from typing import Literal
    from pydantic import BaseModel

    class Finding(BaseModel):
        kind: Literal["tense", "article"]
        n: int = 0
"""


@pytest.mark.parametrize("schema", [SCHEMA, "schema.json", "shapes.py:Finding"])
@pytest.mark.parametrize(
    ("output", "fault"),
    [
        ('{"kind": "tense"}', None),
        ('Here:\n```json\n{"kind": "tense"}\n```\nDone.', None),
        ('```json\n{"kind": "tense", "note": "```x```"}\n```', None),
        ({"kind": "article"}, None),
        ('{"kind": "spelling"}', "kind: "),
        ('{"kind": "tense", "n": "3"}', "n: "),
        ('{"kind": "tense"', "not JSON"),
        ('{"kind": "tense", "n": NaN}', "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
        ("", "not JSON"),
    ],
)
def test_json_schema(scored, tmp_path, schema, output, fault):
    write(tmp_path / "schema.json", json.dumps(SCHEMA))
    write(tmp_path / "shapes.py", MODEL)
    attempt = scored(output, {"json_schema": schema})
    assert attempt.metrics["schema_pass_rate"] == (fault is None)
    assert attempt.status == ("fail" if fault else "pass")
    assert fault is None or fault in attempt.reasons[0]


def test_a_schema_can_describe_the_text_at_a_key(scored):
    vocabulary = {"json_schema": {"schema": {"enum": ["a", "1"]}, "key": "label"}}
    assert [scored({"label": x}, vocabulary).status for x in "a1b"] == ["pass", "pass", "fail"]
    typeless = {"json_schema": {"schema": {"required": ["x"]}, "key": "label"}}
    assert scored({"label": "prose"}, typeless).status == "fail"


def test_a_schemas_reference_is_never_fetched(scored):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        attempt = scored("{}", {"json_schema": {"$ref": f"http://127.0.0.1:{server.server_port}"}})
        server.shutdown()
    assert (attempt.status, requests) == ("unscored", [])


@pytest.mark.parametrize(
    ("wanted", "got", "f1"),
    [
        ([], [], 1),
        (["a", "b"], ["b", "a", "a"], 1),
        ([1], [1.0], 1),
        (["a", "b"], ["a", "c"], 0.5),
        ([], ["a"], 0),
        ([1], [True], 0),
        ([], None, 0),
        (["a"], "a", 0),
    ],
)
def test_sets(scored, wanted, got, f1):
    exact = scored({"kinds": got}, {"set_equals": {"key": "kinds", "values": wanted}})
    assert exact.metrics == {"exact_match": f1 == 1, "set_f1": f1}
    near = scored({"kinds": got}, {"set_f1": {"key": "kinds", "values": wanted, "min": 0.5}})
    assert (near.metrics, near.status) == ({"set_f1": f1}, "pass" if f1 >= 0.5 else "fail")


def test_unparseable_text_is_not_an_empty_set(scored):
    check = {"set_equals": {"key": "kinds", "values": []}}
    assert scored('{"kinds": []}', check).status == "pass"
    assert scored("No errors!", check).metrics["set_f1"] == 0


@pytest.mark.parametrize(
    ("tolerance", "output", "status"),
    [
        ({"within": 0.1}, 1.1, "pass"),
        ({"within": 0.1}, " 0.95\n", "pass"),
        ({"within": 0.1}, 1.11, "fail"),
        ({"relative": 0.5}, {"answer": 1.5}, "pass"),
        ({"within": 9}, True, "fail"),
        ({"within": 9}, "nan", "fail"),
    ],
)
def test_close_to(scored, tolerance, output, status):
    assert scored(output, {"close_to": {"value": 1, **tolerance}}).status == status


OWN = """
    def short(answer, limit=5):
        return len(answer) <= limit, f"{len(answer)} is too long"
    def sees(input, meta, path, tool_calls, output):
        output.clear()
        return (input, meta, path, tool_calls[0]["args"]) == ("question", 7, ["a"], {"q": 1})
    def asserts(output):
        assert output == 1, "not one"
        return True
    def raises(output):
        return output["nope"]
    def forgets(output):
        pass
    def misnamed(anser):
        return True
"""


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("short(limit=9)", "pass", ""),
        ("short", "fail", "python: short: 6 is too long"),
        ("sees", "pass", ""),
        ("asserts", "fail", "not one"),
        ("raises", "unscored", "raises broke: KeyError"),
        ("forgets", "unscored", "returned null"),
    ],
)
def test_users_function(scored, tmp_path, name, status, reason):
    write(tmp_path / "own.py", OWN)
    steps = (Step("a", calls=(Call("tool", "find", {"q": 1}),)),)
    attempt = scored(
        {"answer": "sixsix"}, {"python": f"own.py:{name}"}, steps=steps, case={"meta": 7}
    )
    assert (attempt.status, attempt.output) == (status, {"answer": "sixsix"})
    assert reason in attempt.scores[0].reason


def test_a_function_that_cannot_be_called_is_found_early(tmp_path):
    write(tmp_path / "own.py", OWN)
    assert "Did you mean 'answer'?" in problems({"python": "own.py:misnamed"}, tmp_path)[0]
    assert "cannot be called" in problems({"python": "own.py:short(most=1)"}, tmp_path)[0]
