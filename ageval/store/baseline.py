"""The baseline: a run cut down to one sorted line for each case, to be committed and reviewed.

After the cases comes a line for each distinct text that their models were given, and for each
passage of a long one. No line depends on another case's.
"""

import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ageval.analysis.changes import lacks_records
from ageval.analysis.changes.masks import without_clock
from ageval.analysis.run import Run
from ageval.analysis.scoring import of_the_world
from ageval.analysis.worlds import steady_world
from ageval.analysis.writes import write_digest
from ageval.answers import answer_of
from ageval.errors import AgevalError
from ageval.records import Attempt, Manifest, Reply, Result, Score, Step
from ageval.store.baseline_calls import CallKeeper, kept_transcript
from ageval.store.baseline_texts import packed, unpacked
from ageval.store.cases import case_from, case_record
from ageval.store.files import check_format, codec, json_line, reading, to_data

FORMAT = 2
_ACCEPT_AGAIN = "Restore it from git, or delete it and run `ageval accept`."
_PASSAGE = re.compile(r'{\s*"text":\s*"#')
_LEADING = ("id", "status", "passed", "path", "counts", "scores", "error")


def baseline_manifest(manifest: Manifest) -> Manifest:
    """Without times, ids, or anything else of the moment."""
    kept = ("structure", "remote", "judge", "langgraph", "scoring", "hash_seed")
    return Manifest(manifest.target, **{name: getattr(manifest, name) for name in kept})


def baseline_attempts(result: Result, keeper: CallKeeper) -> list[Attempt]:
    """The typical attempt with digests of its writes, then the others, which show what varies."""
    scored = [attempt for attempt in result.attempts if attempt.status != "unscored"]
    everything = replace(result, trials=scored or result.trials[:1], reruns=[])
    typical = everything.typical
    others = [attempt for attempt in everything.trials if attempt is not typical]
    attempts = [_cut_down(each, each is typical, keeper) for each in (typical, *others)]
    for other in attempts[1:]:
        other.world = None if other.world == attempts[0].world else other.world
    return [replace(attempt, trial=trial) for trial, attempt in enumerate(attempts)]


def _cut_down(attempt: Attempt, is_typical: bool, keeper: CallKeeper) -> Attempt:
    def step(each: Step) -> Step:
        digests = {key: write_digest(each.writes[key], attempt.started) for key in each.writes}
        digests = dict(sorted((each.digests | digests).items())) if is_typical else {}
        calls = keeper.calls(each.calls, attempt.started)
        return replace(each, writes={}, ms=0.0, calls=calls, digests=digests)

    def score(each: Score) -> Score:
        return each if is_typical else Score(each.check, each.passed, scale=each.scale)

    return Attempt(
        attempt.case,
        attempt.status,
        steps=tuple(step(each) for each in attempt.steps if not each.aside),
        outside=keeper.calls(attempt.outside, attempt.started),
        scores=tuple(map(score, attempt.scores)),
        metrics=attempt.metrics,
        # Line numbers move with any edit, and the baseline should not.
        error=attempt.error and replace(attempt.error, file=None, line=None, traceback=()),
        sight=attempt.sight,
        paused_at=attempt.paused_at,
        transcript=kept_transcript(attempt),
        world=steady_world(attempt),
        seeds=attempt.seeds,
        out_of_turns=attempt.out_of_turns,
        **(_conversation(attempt) if is_typical and attempt.said else {}),
    )


def _conversation(attempt: Attempt) -> dict[str, Any]:
    """What a simulated user said is in no case, so it is kept, with the answers."""
    answers = (without_clock(answer_of(each.output), attempt.started) for each in attempt.replies)
    said = without_clock(list(attempt.said), attempt.started)
    return {"said": tuple(said), "replies": tuple(map(Reply, answers))}


def baseline_lines(baseline: Run) -> Iterator[str]:
    """In the oldest format that holds it, so that a file with no calls in it never changes."""
    is_plain = all(
        lacks_records(each.typical) or not each.typical.calls for each in baseline.results()
    )
    has_world = of_the_world(baseline.manifest) or any(c.world for c in baseline.cases.values())
    version = 1 if is_plain and not (baseline.texts or has_world) else FORMAT
    yield json_line({"format": version, "kind": "baseline", **to_data(baseline.manifest)})
    passages: dict[str, Any] = {}
    for case_id in sorted(baseline.cases):
        line = _line(baseline.result(case_id))
        yield json_line(line if version == 1 else _shortened(line, passages))
    for name, value in sorted(baseline.texts.items()):
        parts = packed(value, passages) if _is_prompt(value) else value
        yield json_line({"text": name, "value" if parts is value else "parts": parts})
    for name, passage in sorted(passages.items()):
        yield json_line({"text": name, "value": passage})


def _is_prompt(text: Any) -> bool:
    """Not a tool's definition, which is JSON and the same for every case."""
    return isinstance(text, str) and not text.startswith("{")


def _line(result: Result) -> dict[str, Any]:
    """What a reviewer reads comes first. `passed`, `path` and `counts` are only for reading."""
    typical, attempts = result.trials[0], result.trials
    counts = ("node_calls", "model_calls", "tool_calls", "tokens")
    passes = sum(attempt.status == "pass" for attempt in attempts)
    line: dict[str, Any] = _fields(typical) | {
        "id": result.case.id,
        "passed": f"{passes} of {len(attempts)}",
        "path": typical.path,
        "counts": {name: count for name in counts if (count := getattr(typical, name)) != 0},
        **case_record(result.case, result.fingerprint),
    }
    line["case"] = {name: item for name, item in line["case"].items() if name not in ("id", "meta")}
    if len(attempts) > 1:
        line["others"] = [_fields(attempt) for attempt in attempts[1:]]
    return {name: line[name] for name in _LEADING if name in line} | line


def _fields(attempt: Attempt) -> dict[str, Any]:
    return {
        name: value for name, value in to_data(attempt).items() if name not in ("case", "trial")
    }


def _shortened(line: dict[str, Any], passages: dict[str, Any]) -> dict[str, Any]:
    """With long messages packed, and `null` for what another attempt did as the first did."""
    for attempt in (line, *line.get("others", ())):
        for message in attempt.get("transcript", ()):
            if "content" in message:
                message["content"] = packed(message["content"], passages)
    for items, at, first in _counterparts(line):
        items[at] = None if items[at] == first else items[at]
    return line


def _restored(line: dict[str, Any], passages: Mapping[str, Any]) -> dict[str, Any]:
    for items, at, first in _counterparts(line):
        items[at] = first if items[at] is None else items[at]
    for attempt in (line, *line.get("others", ())):
        for message in attempt.get("transcript", ()):
            if "content" in message:
                message["content"] = unpacked(message["content"], passages)
    return line


def _counterparts(line: dict[str, Any]) -> Iterator[tuple[list[Any], int, Any]]:
    """Each place in the other attempts' lists, with what the first has there."""
    for other in line.get("others", ()):
        for name in ("steps", "outside", "transcript"):
            for at, item in enumerate(line.get(name, [])[: len(other.get(name, ()))]):
                yield other[name], at, {key: item[key] for key in item if key != "digests"}


def parse_baseline(data: bytes, place: str) -> Run:
    with reading(place, _ACCEPT_AGAIN):
        text = io.StringIO(data.decode("utf-8-sig"), newline=None)
    lines = [(number, line) for number, line in enumerate(text, 1) if line.strip()]
    baseline, passages = None, {}
    # Passages are written last, and needed first.
    for number, line in lines[:1] + sorted(lines[1:], key=lambda each: not _is_passage(each[1])):
        if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
            raise AgevalError(f"{place}:{number} holds a merge conflict. {_ACCEPT_AGAIN}")
        with reading(f"{place}:{number}", _ACCEPT_AGAIN):
            record = json.loads(line, parse_constant=lambda _: None)  # NaN is not JSON
            if baseline is None:
                check_format(record, FORMAT, place)
                baseline = Run(codec(Manifest).validate_python(record))
            elif _is_passage(line):
                passages[record["text"]] = record["value"]
            elif "parts" in record:
                baseline.texts[record["text"]] = unpacked(record["parts"], passages)
            elif "text" in record:
                baseline.texts[record["text"]] = record["value"]
            else:
                _add_line(baseline, _restored(record, passages))
    if baseline is None:
        raise AgevalError(f"{place} is empty. {_ACCEPT_AGAIN}")
    baseline.location = place
    return baseline


def _is_passage(line: str) -> bool:
    return bool(_PASSAGE.match(line))


def _add_line(baseline: Run, line: dict[str, Any]) -> None:
    case = case_from(line, id=line["id"])
    if case.id in baseline.cases:
        raise ValueError(f"{case.id!r} is there twice")
    baseline.add_case(case, line["fingerprint"])
    for trial, fields in enumerate([line, *line.get("others", ())]):
        baseline.add(codec(Attempt).validate_python(fields | {"case": case.id, "trial": trial}))
