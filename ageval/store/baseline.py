"""The baseline: a run cut down to one sorted line for each case, to be committed and reviewed.

After the cases comes a line for each distinct text that their models were given.
"""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ageval.analysis.run import Run
from ageval.analysis.writes import write_digest
from ageval.errors import AgevalError
from ageval.records import Attempt, Manifest, Result, Score, Step
from ageval.store.baseline_calls import CallKeeper, kept_transcript
from ageval.store.cases import case_from, case_record
from ageval.store.files import check_format, codec, json_line, reading, to_data

FORMAT = 2
_ACCEPT_AGAIN = "Restore it from git, or delete it and run `ageval accept`."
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
        error=attempt.error,
        paused_at=attempt.paused_at,
        transcript=kept_transcript(attempt),
    )


def baseline_lines(baseline: Run) -> Iterator[str]:
    yield json_line({"format": FORMAT, "kind": "baseline", **to_data(baseline.manifest)})
    for case_id in sorted(baseline.cases):
        yield json_line(_line(baseline.result(case_id)))
    for name, value in sorted(baseline.texts.items()):
        yield json_line({"text": name, "value": value})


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


def parse_baseline(data: bytes, place: str) -> Run:
    with reading(place, _ACCEPT_AGAIN):
        text = io.StringIO(data.decode("utf-8-sig"), newline=None)
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    baseline = None
    for number, line in lines:
        if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
            raise AgevalError(f"{place}:{number} holds a merge conflict. {_ACCEPT_AGAIN}")
        with reading(f"{place}:{number}", _ACCEPT_AGAIN):
            record = json.loads(line, parse_constant=lambda _: None)  # NaN is not JSON
            if baseline is None:
                check_format(record, FORMAT, place)
                baseline = Run(codec(Manifest).validate_python(record))
            elif "text" in record:
                baseline.texts[record["text"]] = record["value"]
            else:
                _add_line(baseline, record)
    if baseline is None:
        raise AgevalError(f"{place} is empty. {_ACCEPT_AGAIN}")
    baseline.location = place
    return baseline


def _add_line(baseline: Run, line: dict[str, Any]) -> None:
    case = case_from(line, id=line["id"])
    if case.id in baseline.cases:
        raise ValueError(f"{case.id!r} is there twice")
    baseline.add_case(case, line["fingerprint"])
    for trial, fields in enumerate([line, *line.get("others", ())]):
        baseline.add(codec(Attempt).validate_python(fields | {"case": case.id, "trial": trial}))
