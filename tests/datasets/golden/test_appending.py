from functools import partial

import pytest

from ageval.core.cases import Case
from ageval.datasets.golden.appending import append_cases
from ageval.datasets.golden.loading import read_golden

NEW = Case(id="new", input={"text": "환불: #1\n007", "n": "007"}, checks=[{"cites": True}])
SAFE = {
    "no final newline": ("a.jsonl", '{"input":   "a"}'),
    "windows": ("a.jsonl", '\ufeff{"input": "a"}\r\n\r\n{"input": "b"}'),
    "list": ("a.yaml", "# ours\n- input: a  # why"),
    "nested list": ("a.yml", "\ufeffcases:\r\n    -\r\n      input: a\r\n      tags:\r\n      - b"),
    "block text": ("a.yaml", "- input: |\n    a\n"),
}
UNSAFE = {
    "json": ("a.json", '[{"input": "a"}]'),
    "csv": ("a.csv", "input\na\n"),
    "flow list": ("a.yaml", "[{input: a}]\n"),
    "key after the list": ("a.yaml", "cases:\n- input: a\nname: set\n"),
    "list after the list": ("a.yaml", "cases:\n- input: a\nx-notes:\n- b\n"),
    "text that a newline would change": ("a.yaml", "- input: |\n    a"),
    "one case to a document": ("a.yaml", "input: a\n---\ninput: b\n"),
    "another tool's": ("a.yaml", "cases:\n- name: a\n  inputs: a\n"),
    "a name that would change": ("a.jsonl", '{"input": "new"}\n'),
}


def add(path, encoding="utf-8", **mapping):
    read = partial(read_golden, encoding=encoding, **mapping)
    return append_cases(path, encoding, read(path), [NEW], read)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("kind", SAFE)
def test_the_rest_stays_byte_for_byte(tmp_path, kind, encoding):
    name, text = SAFE[kind]
    (path := tmp_path / name).write_bytes(before := text.encode(encoding))
    assert add(path, encoding)
    assert path.read_bytes().startswith(before)
    assert read_golden(path, encoding=encoding).cases[-1] == NEW
    after = path.read_bytes().decode(encoding)
    assert after.count("\r\n") == (after.count("\n") if "\r" in text else 0)


@pytest.mark.parametrize("kind", UNSAFE)
def test_what_is_not_safe_is_left_alone(tmp_path, kind):
    name, text = UNSAFE[kind]
    (path := tmp_path / name).write_bytes(text.encode())
    assert not add(path)
    assert path.read_bytes() == text.encode()


def test_mapped_records_are_left_alone(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"text": "a"}\n')
    assert not add(path, input=["text"])
