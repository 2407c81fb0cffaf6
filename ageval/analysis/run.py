"""A run: the attempts of one target."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from ageval.analysis.flips import count
from ageval.analysis.summary import Summary, summarize
from ageval.core.answers import find_answer
from ageval.core.cases import Case
from ageval.core.records import (
    Attempt,
    CaseResult,
    Failure,
    Manifest,
    decode_attempt,
    encode_attempt,
)
from ageval.core.values import to_plain

FORMAT = 1  # of the JSON of a run and of a diff
_SCORE_KEYS = ("check", "key", "turn", "passed", "expected", "actual", "value", "reason")


class Run:
    """The attempts of one target on a golden set. `to_dict()` gives all of it as plain data."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.location: str | None = None  # how a command names it, once it is stored
        self.is_baseline = False
        self.whole: Run | None = None  # the run that this is a part of
        self.cases: dict[str, Case] = {}
        self.fingerprints: dict[str, str] = {}
        self.texts: dict[str, Any] = {}  # what its models were given, by digest
        # Kept as JSON and parsed when asked for: as objects they take four times the memory.
        self._lines: dict[str, bytes] = {}
        self._summary: Summary | None = None

    def __repr__(self) -> str:
        return f"<Run of {self.manifest.target}: {self.passed} of {self.total} passed>"

    @property
    def total(self) -> int:
        return len(self.cases)

    @property
    def passed(self) -> int:
        return self.summary.passed

    @property
    def summary(self) -> Summary:
        if self._summary is None:
            self._summary = summarize(self.manifest, self.results())
            self._summary.spelling.look_for_missing_keys(self.results())
        return self._summary

    def to_dict(self) -> dict[str, Any]:
        document = self.document()
        return document | {"cases": list(document["cases"])}

    def document(self) -> dict[str, Any]:
        """Its JSON, with `cases` as an iterator so that it can be streamed."""
        summary = self.summary
        return {
            "format": FORMAT,
            "id": self.manifest.id or None,
            "target": self.manifest.target,
            "total": summary.total,
            "passed": summary.passed,
            "metrics": summary.overall.means,
            "accuracy_interval": to_plain(summary.interval),
            "pass_hat_k": summary.pass_hat_k,
            "tags": {
                tag: {"total": each.cases, "passed": each.passed, "metrics": each.means}
                for tag, each in sorted(summary.tags.items())
            },
            "ledger": to_plain(summary.ledger.nodes),
            "hotspots": summary.ledger.hotspots(),
            **summary.usage.to_dict(),
            "dollars": summary.bill.total,
            **{f"dollars_by_{kind}": summary.bill.by(kind) for kind in ("node", "model")},
            "spent": {
                "attempts": summary.attempts,
                **summary.spent.to_dict(),
                "dollars": summary.spent_bill.total,
            },
            "coverage": {
                "nodes_missed": summary.nodes_missed,
                "edges_missed": to_plain(summary.edges_missed),
            },
            "doubts": summary.doubts,
            "warnings": summary.warnings,
            "diagnostics": [each.to_dict() for each in summary.diagnostics],
            "cases": ({"id": each.case.id, **result_document(each)} for each in self.results()),
        }

    def add_case(self, case: Case, fingerprint: str) -> None:
        self.cases[case.id] = case
        self.fingerprints[case.id] = fingerprint
        self._summary = None

    def add_line(self, case_id: str, line: bytes, compressed: bool = False) -> None:
        """Add an encoded attempt. It replaces an earlier one of the same trial."""
        lines = b"\n".join([*self._lines_of(case_id), line])
        self._lines[self.cases[case_id].id] = zlib.compress(lines, 1) if compressed else lines
        self._summary = None

    def add(self, attempt: Attempt) -> None:
        self.add_line(attempt.case, encode_attempt(attempt))

    def take_attempts(self, other: "Run") -> None:
        """Those of a run of the same cases, in place of its own."""
        self._lines, self.texts, self._summary = other._lines, other.texts, None

    def lines(self) -> Iterator[bytes]:
        """Every attempt, encoded."""
        return (line for case_id in self._lines for line in self._lines_of(case_id))

    def _lines_of(self, case_id: str) -> list[bytes]:
        if not (lines := self._lines.get(case_id)):
            return []
        return (lines if lines.startswith(b"{") else zlib.decompress(lines)).split(b"\n")

    def result(self, case_id: str) -> CaseResult:
        attempts = [decode_attempt(line) for line in self._lines_of(case_id)]
        if len(attempts) > 1:
            latest = {attempt.trial: attempt for attempt in attempts}
            attempts = [latest[trial] for trial in sorted(latest)]
        return CaseResult(
            self.cases[case_id],
            self.fingerprints[case_id],
            trials=[attempt for attempt in attempts if not attempt.rerun],
            reruns=[attempt for attempt in attempts if attempt.rerun],
        )

    def results(self) -> Iterator[CaseResult]:
        """In the golden set's order."""
        return map(self.result, self.cases)

    def scored_trials(self) -> set[tuple[str, int]]:
        """The (case, trial) pairs that need not be made again."""
        trials = (trial for case_id in self._lines for trial in self.result(case_id).trials)
        return {(each.case, each.trial) for each in trials if each.status != "unscored"}

    def only(self, case_ids: Collection[str]) -> "Run":
        """A copy with those of the cases that it has, to which attempts can be added."""
        part = self._copy({key: case for key, case in self.cases.items() if key in case_ids})
        part.whole = self.whole or self
        return part

    def renamed(self, ids: Mapping[str, str]) -> "Run":
        renamed = {old: replace(self.cases[old], id=new) for old, new in ids.items()}
        return self._copy(self.cases | renamed)

    def _copy(self, cases: Mapping[str, Case]) -> "Run":
        copy = Run(replace(self.manifest))
        copy.location, copy.texts, copy.is_baseline = self.location, self.texts, self.is_baseline
        for own_id, case in cases.items():
            copy.add_case(case, self.fingerprints[own_id])
            if own_id in self._lines:
                copy._lines[case.id] = self._lines[own_id]
        return copy


def _error_document(error: Failure) -> dict[str, Any]:
    place = {"file": error.file, "line": error.line, "traceback": list(error.traceback)}
    return {"node": error.node, "message": error.message, **place}


def _conversation_document(case: Case, attempt: Attempt) -> dict[str, Any]:
    pairs = zip_longest([*to_plain(case.inputs), *attempt.said], attempt.replies)
    turns = [
        {"input": given, "answer": reply and find_answer(reply.output)} for given, reply in pairs
    ]
    return {"turns": turns, "reached_max_turns": attempt.out_of_turns}


def result_document(result: CaseResult) -> dict[str, Any]:
    """The JSON of one case on one side."""
    attempt = result.typical
    error = attempt.error
    return {
        "status": result.status,
        "path": list(attempt.path),
        "output": attempt.output,
        "error": _error_document(error) if error else None,
        "paused_at": attempt.paused_at,
        "world": attempt.world,
        "conversation": _conversation_document(result.case, attempt) if result.case.user else None,
        "passed_trials": count(result.trials)[0],
        "trials": len(result.trials),
        "scores": [{key: getattr(each, key) for key in _SCORE_KEYS} for each in attempt.scores],
    }
