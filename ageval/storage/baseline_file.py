"""The baseline's file, laid out so that git shows little and merges well.

Each case is a block of short lines between two that never change, so neighbours do not conflict.
Its last line is a digest of the rest, so two different changes to one case always do. Blocks are in
the order of their ids' digests, which keeps two new cases with similar names apart. A prompt or a
tool's definition is written once, and stays below the case that brought it.
"""

import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ageval.analysis.run import Run
from ageval.core.errors import AgevalError
from ageval.core.records import Attempt, CaseResult, Manifest, codec, to_data
from ageval.core.values import digest
from ageval.storage.baseline import texts_named
from ageval.storage.conflicts import MARKERS
from ageval.storage.files import (
    case_from_record,
    case_record,
    check_format,
    json_line,
    report_damage,
)

Row = dict[str, Any]
_CALLS = ("model", "tool", "retriever")
_WITH_FIELDS = ("trial", "check", "step", *_CALLS, "message")
_OF_A_CALL: tuple[str, ...] = ("defaults", "result", "given")
_OF_ANY_SCORE = ("check", "passed", "scale")


def rows_of(attempts: list[Row]) -> Iterator[Row]:
    first, *others = (list(_rows(each)) for each in attempts)
    yield from first
    usual = list(map(_as_in_a_later_trial, first))
    for trial, rows in enumerate(others, 2):
        if list(map(_kind, rows)) != list(map(_kind, usual)):
            yield from ({"trial": trial, "whole": True}, *rows)
            continue
        yield {"trial": trial}
        for (_, nth), row, other in zip(_places(rows), rows, usual, strict=True):
            yield from [row | {"nth": nth}] if row != other else ()


def attempts_of(rows: list[Row]) -> list[Row]:
    trials: list[list[Row]] = [[]]
    for row in rows:
        if _kind(row) == "trial":
            trials.append([] if row.get("whole") else list(map(_as_in_a_later_trial, trials[0])))
        elif "nth" in row:
            at = _places(trials[-1]).index((_kind(row), row["nth"]))
            trials[-1][at] = _without(row, "nth")
        else:
            trials[-1].append(row)
    return list(map(_attempt, trials))


def _kind(row: Row) -> str:
    """Its first key as it was written, though a formatter may have sorted them since."""
    return next(key for key in (*_WITH_FIELDS, *row) if key in row and key != "nth")


def _places(rows: list[Row]) -> list[tuple[str, int]]:
    """Each row as the nth of its kind, which a new row of another kind does not shift."""
    seen: Counter[str] = Counter()
    places = []
    for kind in map(_kind, rows):
        seen[kind] += 1
        places.append((kind, seen[kind]))
    return places


def _without(row: Row, *keys: str) -> Row:
    return {key: value for key, value in row.items() if key not in keys}


def _as_in_a_later_trial(row: Row) -> Row:
    if _kind(row) == "check":
        return {key: value for key, value in row.items() if key in _OF_ANY_SCORE}
    return _without(row, "digests")


def _rows(attempt: Row) -> Iterator[Row]:
    yield {"status": attempt["status"]}
    yield from attempt.get("scores", ())
    yield from _call_rows(attempt.get("outside", ()))
    for step in attempt.get("steps", ()):
        yield {"step": step["node"]} | _without(step, "node", "calls")
        yield from _call_rows(step.get("calls", ()))
    for message in attempt.get("transcript", ()):
        yield {"message": message.get("role")} | _without(message, "role")
    rest = _without(attempt, "case", "trial", "status", "scores", "outside", "steps", "transcript")
    yield from ({key: value} for key, value in rest.items())


def _call_rows(calls: list[Row]) -> Iterator[Row]:
    for call in calls:
        yield {call["kind"]: call["name"]} | _without(call, "kind", "name", *_OF_A_CALL)
        yield from ({key: call[key]} for key in _OF_A_CALL if key in call)


def _attempt(rows: list[Row]) -> Row:
    attempt: Row = {"scores": [], "outside": [], "steps": [], "transcript": []}
    calls = attempt["outside"]
    for row in rows:
        kind = _kind(row)
        if kind == "check":
            attempt["scores"].append(row)
        elif kind == "step":
            attempt["steps"].append({"node": row[kind], "calls": (calls := [])} | row)
        elif kind in _CALLS:
            calls.append({"kind": kind, "name": row[kind]} | row)
        elif kind in _OF_A_CALL:
            calls[-1] |= row
        elif kind == "message":
            role = {"role": row[kind]} if row[kind] else {}
            attempt["transcript"].append(role | _without(row, kind))
        else:
            attempt |= row
    return attempt


_LONG = 200  # characters of a text that is worth splitting, and of a line
_SHORT = 30  # of a passage that costs less in place than by name
_SENTENCE_END = re.compile(r"(?<=[.!?] )")


def packed(text: str, passages: dict[str, Any]) -> str | list[str]:
    """A list of short passages and the `#digest`s of the others, which go into `passages`."""
    if len(text) <= _LONG:
        return text
    parts = []
    for line in text.splitlines(keepends=True):
        for passage in filter(None, _SENTENCE_END.split(line) if len(line) > _LONG else [line]):
            if len(passage) > _SHORT or passage.startswith("#"):
                passages[name := f"#{digest(passage.encode().hex())}"] = passage
                parts.append(name)
            else:
                parts.append(passage)
    return parts


def unpacked(text: str | list[str], passages: Mapping[str, Any]) -> str:
    if isinstance(text, str):
        return text
    return "".join(passages.get(part, "…") if part.startswith("#") else part for part in text)


FORMAT = 3  # since 3, a call says whether it was an effect, and what its masks hide
_ACCEPT_AGAIN = "Restore it from git, or delete it and run `ageval accept`."
_LABEL = 24  # characters of a case's id, on each of its lines
Numbered = list[tuple[int, Row]]


class Baseline(Run):
    """A run that was read from such a file."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.is_baseline = True
        self.homes: dict[str, str] = {}  # a text's name → the case below which it stands


def baseline_lines(baseline: Run, old: Baseline | None = None) -> Iterator[str]:
    """`old` is the file that these lines replace."""
    header = to_data(baseline.manifest)
    structure = header.pop("structure", {})
    yield json_line({"format": FORMAT, "kind": "baseline", **header})
    yield from (json_line({"graph": {key: value}}) for key, value in structure.items())
    ids = sorted(baseline.cases, key=lambda case_id: (digest(case_id), case_id))
    texts: dict[str, Row] = {}
    blocks, shelves = {}, defaultdict(list)
    for case_id in ids:
        blocks[case_id], own = _block(baseline.result(case_id), baseline.texts)
        for name in (name for name in own if name not in texts):
            home = old.homes.get(name) if old else None
            shelves[home if home in baseline.cases else case_id].append(name)
        texts |= own
    for case_id in ids:
        yield from ("", *blocks[case_id])
        if shelves[case_id]:
            yield from ("", *(json_line({"text": n, **texts[n]}) for n in shelves[case_id]))


def _block(result: CaseResult, texts: Mapping[str, Any]) -> tuple[list[str], dict[str, Row]]:
    """A case's lines, and the texts and passages that they name."""
    passages: dict[str, Any] = {}
    named = {}
    for name in (name for each in result.trials for name in texts_named(each, texts)):
        if name in texts and name not in named:
            parts = packed(value, passages) if _is_prompt(value := texts[name]) else value
            named[name] = {"value" if parts is value else "parts": parts}
    attempts = list(map(to_data, result.trials))
    for message in (each for attempt in attempts for each in attempt.get("transcript", ())):
        if "content" in message:
            message["content"] = packed(message["content"], passages)
    record = case_record(result.case, result.fingerprint)
    fields = {key: value for key, value in record.pop("case").items() if key not in ("id", "meta")}
    rows = [{"case": fields, **record}, *rows_of(attempts)]
    label = result.case.id[:_LABEL]
    lines = [json_line({"of": label, **row}) for row in (*rows, {"seal": digest(rows)[:8]})]
    own = {name: {"value": passage} for name, passage in passages.items()} | named
    return [json_line({"id": result.case.id}), *lines], own


def _is_prompt(text: Any) -> bool:
    """Not a tool's definition, which is JSON and the same for every case."""
    return isinstance(text, str) and not text.startswith("{")


def parse_baseline(data: bytes, place: str) -> Baseline:
    if not (records := list(_records(data, place))):
        raise AgevalError(f"{place} is empty. {_ACCEPT_AGAIN}")
    (number, header), *rest = records
    check_format(header, FORMAT, place)
    with report_damage(f"{place}:{number}", _ACCEPT_AGAIN):
        graph = {key: item for _, each in rest for key, item in each.get("graph", {}).items()}
        baseline = Baseline(codec(Manifest).validate_python({"structure": graph} | header))
        passages = _read_texts(baseline, rest)
    for block in sorted(_blocks(rest, place), key=lambda each: str(each[0][1]["id"])):
        with report_damage(f"{place}:{block[0][0]}", _ACCEPT_AGAIN):
            _add_case(baseline, [row for _, row in block], passages)
    baseline.location = place
    return baseline


def _records(data: bytes, place: str) -> Iterator[tuple[int, Row]]:
    with report_damage(place, _ACCEPT_AGAIN):
        text = io.StringIO(data.decode("utf-8-sig"), newline=None)
    for number, line in enumerate(text, 1):
        if line.startswith(MARKERS):
            raise AgevalError(
                f"{place}:{number} holds a merge conflict. Resolve it with: ageval accept"
            )
        if line.strip():
            with report_damage(f"{place}:{number}", _ACCEPT_AGAIN):
                record = json.loads(line, parse_constant=lambda _: None)  # NaN is not JSON
                yield number, dict(record.items())


def _read_texts(baseline: Baseline, records: Numbered) -> dict[str, Any]:
    """Returns the passages."""
    home, found = "", {}
    for _, record in records:
        home = record.get("id", home)
        if (name := record.get("text")) and name not in found:
            found[name], baseline.homes[name] = record, home
    passages = {name: each["value"] for name, each in found.items() if name.startswith("#")}
    for name in found.keys() - passages.keys():
        parts = found[name].get("parts", ())
        if all(each in passages for each in parts if each.startswith("#")):
            baseline.texts[name] = unpacked(parts, passages) if parts else found[name]["value"]
    return passages


def _blocks(records: Numbered, place: str) -> list[Numbered]:
    blocks: list[Numbered] = []
    for number, record in records:
        if "id" in record:
            blocks.append([(number, record)])
        elif "of" in record and blocks:
            blocks[-1].append((number, record))
        elif not record.keys() & {"text", "graph"}:
            raise AgevalError(f"{place}:{number} is damaged (it is of no case). {_ACCEPT_AGAIN}")
    return blocks


def _add_case(baseline: Run, block: list[Row], passages: Mapping[str, Any]) -> None:
    opening, *rows = ({key: item for key, item in row.items() if key != "of"} for row in block)
    if "fingerprint" in opening:  # format 1: all of it on one line
        record, attempts = opening, [opening, *opening.get("others", ())]
    elif len(rows) > 2 and "seal" in rows[-1]:
        record, attempts = rows[0], attempts_of(rows[1:-1])
    else:
        raise ValueError(f"{opening['id']!r} is cut short")
    case = case_from_record(record, id=opening["id"])
    if case.id in baseline.cases:
        raise ValueError(f"{case.id!r} is there twice")
    baseline.add_case(case, record["fingerprint"])
    for trial, fields in enumerate(attempts):
        transcript = [
            each | {"content": unpacked(each["content"], passages)} if "content" in each else each
            for each in fields.get("transcript", ())
        ]
        own = {"case": case.id, "trial": trial, "transcript": transcript}
        baseline.add(_with_known_texts(codec(Attempt).validate_python(fields | own), baseline))


def _with_known_texts(attempt: Attempt, baseline: Run) -> Attempt:
    """One branch may drop a prompt that another's new case still names. Then it was not seen."""
    if any(name not in baseline.texts for name in texts_named(attempt, baseline.texts)):
        for call in attempt.calls:
            call.given = None
    return attempt
