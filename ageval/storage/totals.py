"""`totals.json`: the little that `ageval history` needs of a run, so that it reads no attempts."""

import json
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

from ageval.analysis.run import Run
from ageval.analysis.summary import tidy
from ageval.core.errors import AgevalError
from ageval.core.records import Status, codec, to_data
from ageval.storage.files import check_format, json_line, write_atomically

FORMAT = 1
TOTALS = "totals.json"


@dataclass
class Totals:
    """A stored run's scores and cost."""

    golden: str  # a digest of the cases' ids and fingerprints
    total: int
    passed: int
    accuracy: float | None
    judge_score: float | None
    cost: dict[str, int | float | None]
    not_passing: dict[str, Status]
    incomplete: bool
    size: int = 0  # of the files that these were taken from: they are stale once it differs
    verdict: str | None = None  # of the first diff that had the run as its new side


def compute_totals(run: Run) -> Totals:
    summary = run.summary
    node_calls = tidy(summary.ledger.hotspots()["total_calls"])
    return Totals(
        golden=_golden_digest(run.fingerprints),
        total=summary.total,
        passed=summary.passed,
        accuracy=summary.accuracy,
        judge_score=summary.overall.means.get("judge_score"),
        cost={"node_calls": node_calls, **summary.usage.to_dict(), "dollars": summary.bill.total},
        not_passing=summary.not_passing,
        incomplete=bool(summary.incomplete),
    )


def _golden_digest(fingerprints: dict[str, str]) -> str:
    """A case at a time: one text of them all would be a large run's peak of memory."""
    whole = blake2b(digest_size=6)
    for case_id in sorted(fingerprints):
        whole.update(f"{case_id}\0{fingerprints[case_id]}\0".encode())
    return whole.hexdigest()


def save_totals(folder: Path, totals: Totals) -> None:
    """The run is whole without them, so a failure to write them is no error."""
    with suppress(OSError, AgevalError):
        totals.size = _size(folder)
        write_atomically(folder / TOTALS, [json_line({"format": FORMAT, **to_data(totals)})])


def load_totals(folder: Path) -> Totals | None:
    """None where they are missing, unreadable or stale, as after a kill."""
    try:
        data = json.loads((folder / TOTALS).read_bytes())
        check_format(data, FORMAT, folder / TOTALS)
        totals: Totals = codec(Totals).validate_python(data)
        return totals if totals.size == _size(folder) else None
    except (OSError, ValueError):
        return None


def _size(folder: Path) -> int:
    return sum((folder / name).stat().st_size for name in ("cases.jsonl", "attempts.jsonl"))
