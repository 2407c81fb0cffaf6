"""The baseline's file, laid out so that git shows small diffs and merges them well.

Every line is a JSON object. A header and the graph's structure come first, then a *block* for each
case:

    {"id": "refund-1"}
    {"of": "refund-1", "case": {...}, "fingerprint": "..."}
    {"of": "refund-1", "status": "pass"}
    {"of": "refund-1", "step": "agent", ...}
    {"of": "refund-1", "tool": "refund", "args": {...}}
    {"of": "refund-1", "seal": "9f2c1ab0"}

- A block lies between lines that never change, so edits to neighbouring cases do not conflict.
- Its last line is a digest of the rest, so two different edits to one case always do conflict.
- Blocks are in the order of their ids' digests, which keeps apart new cases with similar names.
- An attempt is cut into *rows*: one for each check, step, call and message. A row's first key says
  what kind it is. After the first attempt, only the rows that differ from it are written.
- A prompt or a tool's definition is written once, and stays below the case that brought it.
- A long text is cut into *passages*, each of which is also written once. So a template that is
  filled in for many cases takes little room.
"""

import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ageval.analysis.run import Run
from ageval.core.errors import AgevalError
from ageval.core.records import Attempt, CaseResult, Manifest, codec, to_data
from ageval.core.text import split_sentences
from ageval.core.values import digest
from ageval.storage.earlier_formats import read_one_line_case
from ageval.storage.files import (
    case_from_record,
    case_record,
    check_format,
    json_line,
    report_damage,
)

FORMAT = 3

Row = dict[str, Any]
NumberedRow = tuple[int, Row]  # with its line number

_ACCEPT_AGAIN = "Restore it from git, or delete it and run `ageval accept`."
_CONFLICT_MARKERS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")
_LABEL_LENGTH = 24  # how much of a case's id is repeated on each of its lines
_SEAL_LENGTH = 8

_CALL_KINDS = ("model", "tool", "retriever")
_KINDS_WITH_SEVERAL_KEYS = ("trial", "check", "step", *_CALL_KINDS, "message")
_CALL_KEYS_ON_OWN_ROW = ("defaults", "result", "given")
_SCORE_KEYS_IN_LATER_TRIALS = ("check", "passed", "scale")

_PASSAGE_PREFIX = "#"  # marks the name of a passage
_LONG_TEXT = 200  # characters; a longer text is cut into lines, and a longer line into sentences
_SHORT_PASSAGE = 30  # characters; up to this, a passage takes less room in place than by name


class Baseline(Run):
    """A run that was read from a baseline file."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.is_baseline = True
        # For each text and passage, the case below which it stands. Rewriting keeps it there.
        self.text_locations: dict[str, str] = {}


def referenced_texts(attempt: Attempt, texts: Mapping[str, Any]) -> Iterator[str]:
    """Yield the digests of the instructions, settings and tools that its models were given."""
    for call in attempt.calls:
        if given := call.given:
            tool_digests = texts.get(given.tools, ())
            for text_digest in (given.instructions, given.settings, given.tools, *tool_digests):
                if text_digest:
                    yield text_digest


# Writing the file


def baseline_lines(baseline: Run, old: Baseline | None = None) -> Iterator[str]:
    """Yield the lines of a baseline's file. `old` is the file that they replace."""
    header = to_data(baseline.manifest)
    structure = header.pop("structure", {})
    yield json_line({"format": FORMAT, "kind": "baseline", **header})
    for key, value in structure.items():
        yield json_line({"graph": {key: value}})

    case_ids = sorted(baseline.cases, key=lambda case_id: (digest(case_id), case_id))
    old_locations = old.text_locations if old else {}
    blocks: dict[str, list[str]] = {}
    text_rows: dict[str, Row] = {}
    texts_below: dict[str, list[str]] = defaultdict(list)
    for case_id in case_ids:
        blocks[case_id], used = _write_block(baseline.result(case_id), baseline.texts)
        for name in used:
            if name not in text_rows:
                location = old_locations.get(name, case_id)
                texts_below[location if location in baseline.cases else case_id].append(name)
        text_rows |= used

    for case_id in case_ids:
        yield ""
        yield from blocks[case_id]
        if texts_below[case_id]:
            yield ""
        for name in texts_below[case_id]:
            yield json_line({"text": name, **text_rows[name]})


def _write_block(result: CaseResult, texts: Mapping[str, Any]) -> tuple[list[str], dict[str, Row]]:
    """Return a case's lines, and a row for each passage and text that they refer to."""
    passages: dict[str, str] = {}
    text_rows: dict[str, Row] = {}
    for trial in result.trials:
        for name in referenced_texts(trial, texts):
            if name in texts and name not in text_rows:
                text_rows[name] = _text_row(texts[name], passages)

    attempts = [to_data(trial) for trial in result.trials]
    for attempt in attempts:
        for message in attempt.get("transcript", ()):
            if "content" in message:
                message["content"] = _split_into_passages(message["content"], passages)

    record = case_record(result.case, result.fingerprint)
    record["case"] = _without(record["case"], "id", "meta")
    rows = [record, *_attempts_to_rows(attempts)]
    rows.append({"seal": digest(rows)[:_SEAL_LENGTH]})

    label = result.case.id[:_LABEL_LENGTH]
    lines = [json_line({"id": result.case.id})]
    lines += [json_line({"of": label, **row}) for row in rows]
    passage_rows = {name: {"value": passage} for name, passage in passages.items()}
    return lines, passage_rows | text_rows


def _text_row(value: Any, passages: dict[str, str]) -> Row:
    # A tool's definition is JSON, and is the same for every case, so only prompts are cut up.
    is_prompt = isinstance(value, str) and not value.startswith("{")
    if is_prompt and len(value) > _LONG_TEXT:
        return {"parts": _split_into_passages(value, passages)}
    return {"value": value}


# Reading the file


def parse_baseline(data: bytes, place: str) -> Baseline:
    """Parse the content of a baseline file. `place` is what messages call the file."""
    rows = _parse_lines(data, place)
    if not rows:
        raise AgevalError(f"{place} is empty. {_ACCEPT_AGAIN}")
    (header_number, header), *body = rows
    check_format(header, FORMAT, place)
    with report_damage(f"{place}:{header_number}", _ACCEPT_AGAIN):
        structure: Row = {}
        for _, row in body:
            structure.update(row.get("graph", {}).items())
        baseline = Baseline(codec(Manifest).validate_python({"structure": structure} | header))
        passages = _read_texts(baseline, body)

    for number, block in sorted(_group_into_blocks(body, place), key=_block_id):
        with report_damage(f"{place}:{number}", _ACCEPT_AGAIN):
            _read_block(baseline, block, passages)
    baseline.location = place
    return baseline


def _parse_lines(data: bytes, place: str) -> list[NumberedRow]:
    with report_damage(place, _ACCEPT_AGAIN):
        lines = io.StringIO(data.decode("utf-8-sig"), newline=None)
    rows = []
    for number, line in enumerate(lines, 1):
        if line.startswith(_CONFLICT_MARKERS):
            raise AgevalError(
                f"{place}:{number} holds a merge conflict. Resolve it with: ageval accept"
            )
        if line.strip():
            with report_damage(f"{place}:{number}", _ACCEPT_AGAIN):
                value = json.loads(line, parse_constant=lambda _: None)  # NaN is not JSON
                rows.append((number, dict(value.items())))  # raises unless it is an object
    return rows


def _read_texts(baseline: Baseline, body: list[NumberedRow]) -> dict[str, str]:
    """Add the file's texts to the baseline, and return the passages by name."""
    case_above = ""
    text_rows: dict[str, Row] = {}
    for _, row in body:
        case_above = row.get("id", case_above)
        name = row.get("text")
        if name and name not in text_rows:
            text_rows[name] = row
            baseline.text_locations[name] = case_above

    passages = {name: row["value"] for name, row in text_rows.items() if _is_passage_name(name)}
    for name, row in text_rows.items():
        if name in passages:
            continue
        parts = row.get("parts", ())
        if not parts:
            baseline.texts[name] = row["value"]
        elif all(part in passages for part in parts if _is_passage_name(part)):
            baseline.texts[name] = _join_passages(parts, passages)
    return passages


def _group_into_blocks(body: list[NumberedRow], place: str) -> list[tuple[int, list[Row]]]:
    """Return each case's rows, with the number of its first line."""
    blocks: list[tuple[int, list[Row]]] = []
    for number, row in body:
        if "id" in row:
            blocks.append((number, [_without(row, "of")]))
        elif "of" in row and blocks:
            _, block = blocks[-1]
            block.append(_without(row, "of"))
        elif "text" not in row and "graph" not in row:
            raise AgevalError(f"{place}:{number} is damaged (it is of no case). {_ACCEPT_AGAIN}")
    return blocks


def _block_id(numbered_block: tuple[int, list[Row]]) -> str:
    _, block = numbered_block
    return str(block[0]["id"])


def _read_block(baseline: Run, block: list[Row], passages: Mapping[str, str]) -> None:
    """Add the case of one block, and its attempts, to the baseline."""
    id_row, *rows = block
    if one_line_case := read_one_line_case(id_row):
        record, attempts = one_line_case
    elif len(rows) > 2 and "seal" in rows[-1]:
        record, *attempt_rows, _seal = rows
        attempts = _rows_to_attempts(attempt_rows)
    else:
        raise ValueError(f"{id_row['id']!r} is cut short")

    case = case_from_record(record, id=id_row["id"])
    if case.id in baseline.cases:
        raise ValueError(f"{case.id!r} is there twice")
    baseline.add_case(case, record["fingerprint"])

    for trial, fields in enumerate(attempts):
        transcript = []
        for message in fields.get("transcript", ()):
            if "content" in message:
                message = message | {"content": _join_passages(message["content"], passages)}
            transcript.append(message)
        fields = fields | {"case": case.id, "trial": trial, "transcript": transcript}
        attempt = codec(Attempt).validate_python(fields)
        _forget_inputs_with_lost_texts(attempt, baseline.texts)
        baseline.add(attempt)


def _forget_inputs_with_lost_texts(attempt: Attempt, texts: Mapping[str, Any]) -> None:
    """Treat what an attempt's models were given as not seen, if the file lacks one of the texts.

    That happens in a merge, when one branch drops a prompt that the other's new case refers to.
    """
    if any(name not in texts for name in referenced_texts(attempt, texts)):
        for call in attempt.calls:
            call.given = None


# Attempts as rows


def _attempts_to_rows(attempts: list[Row]) -> Iterator[Row]:
    """Yield all the rows of the first attempt, and then what differs in each later one.

    A later attempt with the same kinds of rows gives only those that differ, each with `nth`, its
    position among the rows of its kind. Any other attempt is written `whole`.
    """
    first, *others = (list(_attempt_to_rows(attempt)) for attempt in attempts)
    yield from first
    template = _template_for_later_trials(first)
    template_kinds = [_row_kind(row) for row in template]
    for trial, rows in enumerate(others, 2):
        if [_row_kind(row) for row in rows] != template_kinds:
            yield {"trial": trial, "whole": True}
            yield from rows
            continue
        yield {"trial": trial}
        for (_, nth), row, template_row in zip(_row_positions(rows), rows, template, strict=True):
            if row != template_row:
                yield row | {"nth": nth}


def _rows_to_attempts(rows: list[Row]) -> list[Row]:
    """Return the attempts that `_attempts_to_rows` was given."""
    first: list[Row] = []
    trials = [first]
    for row in rows:
        current = trials[-1]
        if _row_kind(row) == "trial":
            trials.append([] if row.get("whole") else _template_for_later_trials(first))
        elif "nth" in row:
            index = _row_positions(current).index((_row_kind(row), row["nth"]))
            current[index] = _without(row, "nth")
        else:
            current.append(row)
    return [_rows_to_attempt(trial) for trial in trials]


def _template_for_later_trials(first: list[Row]) -> list[Row]:
    """Return the first attempt's rows, without the details that only a first attempt has."""
    template = []
    for row in first:
        if _row_kind(row) == "check":
            template.append({key: row[key] for key in row if key in _SCORE_KEYS_IN_LATER_TRIALS})
        else:
            template.append(_without(row, "digests"))
    return template


def _row_kind(row: Row) -> str:
    """Return the key that was first when the row was written. A formatter may have sorted them."""
    for key in _KINDS_WITH_SEVERAL_KEYS:
        if key in row:
            return key
    for key in row:
        if key != "nth":
            return key
    raise ValueError("one of its lines is empty")


def _row_positions(rows: list[Row]) -> list[tuple[str, int]]:
    """Return each row's kind and its number among that kind, which other kinds do not shift."""
    counts: Counter[str] = Counter()
    positions = []
    for row in rows:
        kind = _row_kind(row)
        counts[kind] += 1
        positions.append((kind, counts[kind]))
    return positions


def _attempt_to_rows(attempt: Row) -> Iterator[Row]:
    yield {"status": attempt["status"]}
    yield from attempt.get("scores", ())
    yield from _calls_to_rows(attempt.get("outside", ()))
    for step in attempt.get("steps", ()):
        yield {"step": step["node"]} | _without(step, "node", "calls")
        yield from _calls_to_rows(step.get("calls", ()))
    for message in attempt.get("transcript", ()):
        yield {"message": message.get("role")} | _without(message, "role")
    rest = _without(attempt, "case", "trial", "status", "scores", "outside", "steps", "transcript")
    for key, value in rest.items():
        yield {key: value}


def _calls_to_rows(calls: list[Row]) -> Iterator[Row]:
    for call in calls:
        yield {call["kind"]: call["name"]} | _without(call, "kind", "name", *_CALL_KEYS_ON_OWN_ROW)
        for key in _CALL_KEYS_ON_OWN_ROW:
            if key in call:
                yield {key: call[key]}


def _rows_to_attempt(rows: list[Row]) -> Row:
    attempt: Row = {"scores": [], "outside": [], "steps": [], "transcript": []}
    calls = attempt["outside"]  # those of the latest step, once there is one
    for row in rows:
        kind = _row_kind(row)
        if kind == "check":
            attempt["scores"].append(row)
        elif kind == "step":
            calls = []
            attempt["steps"].append({"node": row["step"], "calls": calls} | row)
        elif kind in _CALL_KINDS:
            calls.append({"kind": kind, "name": row[kind]} | row)
        elif kind in _CALL_KEYS_ON_OWN_ROW:
            calls[-1] |= row
        elif kind == "message":
            role = {"role": row["message"]} if row["message"] else {}
            attempt["transcript"].append(role | _without(row, "message"))
        else:
            attempt |= row
    return attempt


def _without(row: Row, *keys: str) -> Row:
    return {key: value for key, value in row.items() if key not in keys}


# Long texts as passages


def _split_into_passages(text: str, passages: dict[str, str]) -> str | list[str]:
    """Return a short text as it is, and a long one as a list of parts.

    A part is a short passage, or the name of a longer one, which is added to `passages`.
    """
    if len(text) <= _LONG_TEXT:
        return text
    parts = []
    for line in text.splitlines(keepends=True):
        line_passages = split_sentences(line) if len(line) > _LONG_TEXT else [line]
        for passage in line_passages:
            # A short passage that looks like a name must be given one too.
            if len(passage) > _SHORT_PASSAGE or _is_passage_name(passage):
                # Through hex, since `digest` would ignore the text's Unicode form.
                name = _PASSAGE_PREFIX + digest(passage.encode().hex())
                passages[name] = passage
                parts.append(name)
            else:
                parts.append(passage)
    return parts


def _join_passages(stored: str | list[str], passages: Mapping[str, str]) -> str:
    """Return the text that was split, with an ellipsis for any passage that a merge lost."""
    if isinstance(stored, str):
        return stored
    return "".join(passages.get(part, "…") if _is_passage_name(part) else part for part in stored)


def _is_passage_name(part: str) -> bool:
    return part.startswith(_PASSAGE_PREFIX)
