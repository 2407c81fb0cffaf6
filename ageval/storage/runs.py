"""A run's folder: `run.json`, `cases.jsonl`, and the files that only grow as attempts end."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from ageval.analysis.run import Run
from ageval.core.diagnostics import doubt, note
from ageval.core.errors import AgevalError
from ageval.core.file_stamps import CHANGED, WRITTEN, file_stamp
from ageval.core.records import Manifest, codec, decode_attempt, to_data
from ageval.core.redaction import MASK
from ageval.storage.conversations import pack, unpack
from ageval.storage.files import (
    case_from_record,
    case_record,
    check_format,
    json_line,
    report_damage,
    report_write_errors,
    write_atomically,
)
from ageval.storage.totals import compute_totals, save_totals

FORMAT = 3  # since 2, a turn's output may be stored in pieces; since 3, diagnostics have codes
MANIFEST_FILE, CASES, ATTEMPTS = "run.json", "cases.jsonl", "attempts.jsonl"
TEXTS, FILES = "texts.jsonl", "files.jsonl"
_APPENDING = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_RUN_AGAIN = "Delete the folder and run again."


def ageval_folder(root: Path) -> Path:
    return root / ".ageval"


def make_ageval_folder(root: Path) -> Path:
    folder = ageval_folder(root)
    if not (folder / ".gitignore").exists():
        write_atomically(folder / ".gitignore", ["*"])
    return folder


def run_folders(root: Path) -> list[Path]:
    """The project's stored runs, oldest first."""
    return sorted(each.parent for each in (ageval_folder(root) / "runs").glob(f"*/{MANIFEST_FILE}"))


def read_manifest(folder: Path) -> Manifest:
    with report_damage(folder / MANIFEST_FILE, _RUN_AGAIN):
        data = json.loads((folder / MANIFEST_FILE).read_bytes())
        check_format(data, FORMAT, folder / MANIFEST_FILE)
        manifest: Manifest = codec(Manifest).validate_python(data)
        manifest.report(*(note("earlier_warning", text) for text in data.get("warnings", ())))
        manifest.report(*(doubt("earlier_doubt", text) for text in data.get("doubts", ())))
    return manifest


def read_run(folder: Path) -> Run:
    run = Run(read_manifest(folder))
    run.location = _location(folder)
    with report_damage(folder / CASES, _RUN_AGAIN):
        for record in _case_lines(folder):
            run.add_case(case_from_record(record, id=record["case"]["id"]), record["fingerprint"])
    _read_attempts(folder, run)
    with report_damage(folder / TEXTS, _RUN_AGAIN):
        run.texts.update(map(json.loads, _whole_lines(folder / TEXTS)))
    return run


def read_case_records(folder: Path) -> Iterator[tuple[dict[str, Any], str]]:
    """Each case as plain data, with its fingerprint."""
    with report_damage(folder / CASES, _RUN_AGAIN):
        for record in _case_lines(folder):
            yield {"id": record["case"]["id"], **record["case"]}, record["fingerprint"]


def _case_lines(folder: Path) -> Iterator[Any]:
    with (folder / CASES).open("rb") as lines:
        yield from map(json.loads, lines)


def _location(folder: Path) -> str:
    is_kept = folder.parent.name == "runs" and folder.parent.parent.name == ".ageval"
    return folder.name if is_kept else str(folder)


def _read_attempts(folder: Path, run: Run) -> None:
    for number, line in enumerate(_whole_lines(folder / ATTEMPTS), 1):
        try:
            whole = unpack(line)
            run.add_line(decode_attempt(whole).case, whole)
        except (ValueError, LookupError, TypeError, AttributeError):
            fix = "Delete that line, and complete the run with --resume."
            raise AgevalError(f"{folder / ATTEMPTS}:{number} is damaged. {fix}") from None


def _whole_lines(path: Path) -> Iterator[bytes]:
    """A last line with no end was torn by a kill or a full disk."""
    with suppress(FileNotFoundError), path.open("rb") as lines:
        yield from (line.rstrip() for line in lines if line.endswith(b"\n") and line.strip())


@dataclass(frozen=True)
class StorageOptions:
    """Where a run is written."""

    keep: bool = True  # among the project's runs, unless `out` names a folder
    out: Path | None = None
    resume: bool = False
    cwd: Path = field(default_factory=Path.cwd)  # where `out` starts: a target may move on


class RunFolder:
    """A run's folder, open for writing and locked against any other process."""

    def __init__(self, folder: Path, run: Run, cwd: Path) -> None:
        from locket import LockError, lock_file  # evalkit must load with nothing but LangGraph

        self.name, self.path, self._run = folder, cwd / folder, run
        self._lock = ExitStack()
        self._files: dict[str, int] = {}
        self._failure: OSError | None = None
        try:
            with report_write_errors(folder):
                self.path.mkdir(parents=True, exist_ok=True)
                self._lock.enter_context(lock_file(self.path / ".lock", timeout=0))
        except LockError:
            raise AgevalError(
                f"Another run is writing to {folder}. Wait, or use another."
            ) from None

    def start(self) -> None:
        run = self._run
        now = datetime.now(timezone.utc)
        run.manifest.id = self.path.name
        run.manifest.created = run.manifest.created or now.isoformat(timespec="milliseconds")
        self._save_cases()
        self.save_manifest()  # last: a folder without it is no run
        run.location = _location(self.name)
        self._write(ATTEMPTS, b"")

    def _save_cases(self) -> None:
        run = self._run
        records = (case_record(case, run.fingerprints[case.id]) for case in run.cases.values())
        write_atomically(self.path / CASES, (to_json(record).decode() for record in records))

    def resume(self, root: Path) -> None:
        """`root` is the project's folder, in the version that runs."""
        stored = read_run(self.path)
        if change := _change_since(stored, self._run) or _changed_file(self.path, root):
            raise AgevalError(
                f"Cannot resume {self.name}: {change} since it began. Run again without --resume."
            )
        manifest = self._run.manifest
        manifest.created = stored.manifest.created
        manifest.trials = max(manifest.trials, stored.manifest.trials)
        manifest.report(*(each for each in stored.manifest.diagnostics if each.reason))
        self._run.take_attempts(stored)
        for case in stored.cases.values():
            if MASK in str([case.expect, case.checks, case.turns]):  # an attempt may have added it
                self._run.cases[case.id] = replace(
                    self._run.cases[case.id],
                    expect=case.expect,
                    checks=case.checks,
                    turns=case.turns,
                )
        for name in (ATTEMPTS, TEXTS, FILES):
            with suppress(FileNotFoundError), (self.path / name).open("r+b") as file:
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        self.start()

    def save_manifest(self) -> None:
        data = {"format": FORMAT, **to_data(self._run.manifest)}
        write_atomically(self.path / MANIFEST_FILE, [json_line(data)])

    def append(self, line: bytes, texts: dict[str, Any]) -> None:
        """An attempt, after the texts that it is the first to name."""
        for pair in texts.items():
            self._write(TEXTS, to_json(pair) + b"\n")
        self._write(ATTEMPTS, pack(line) + b"\n")

    def note_files(self, stamps: dict[str, str]) -> None:
        """Those of the project that the target has opened."""
        self._write(FILES, json.dumps(stamps).encode() + b"\n")

    def _write(self, name: str, data: bytes) -> None:
        """Unbuffered, so that it outlives `kill -9`."""
        try:
            if self._failure:  # the last line may be torn, and must stay the last
                raise self._failure
            if name not in self._files:
                self._files[name] = os.open(self.path / name, _APPENDING, 0o666)
            while data:
                data = data[os.write(self._files[name], data) :]
        except OSError as error:
            self._failure = error
            raise AgevalError(
                f"Cannot write {self.name / name}: {error.strerror}. What has run is kept: "
                "make room, and repeat the command with --resume."
            ) from error

    def close(self, with_cases: bool = False) -> None:
        """`with_cases` writes the cases again, for masks that they gained during the run."""
        if self._files:
            with suppress(OSError, AgevalError):  # a full disk has been reported already
                for file in self._files.values():
                    os.fsync(file)
                if with_cases:
                    self._save_cases()
                self.save_manifest()
                save_totals(self.path, compute_totals(self._run))
        while self._files:
            os.close(self._files.popitem()[1])
        self._lock.close()


def _change_since(stored: Run, run: Run) -> str | None:
    old, new = stored.manifest, run.manifest
    if (old.target, old.source, old.structure) != (new.target, new.source, new.structure):
        return "the target has changed"
    if stored.fingerprints != run.fingerprints:
        return "the cases have changed"
    return "the judge has changed" if old.judge != new.judge else None


def _changed_file(folder: Path, root: Path) -> str | None:
    with report_damage(folder / FILES, _RUN_AGAIN):
        lines = map(json.loads, _whole_lines(folder / FILES))
        stamps = {name: stamp for line in lines for name, stamp in line.items()}
    changed = (
        n for n, stamp in stamps.items() if stamp not in (CHANGED, WRITTEN, file_stamp(root / n))
    )
    return next((f"{name} has changed" for name in changed), None)


def open_run_folder(
    run: Run, root: Path, storage: StorageOptions, version: Path | None = None
) -> RunFolder:
    """Where `out` says, or else among the project's runs. With nothing to resume, it starts.

    `version` is the project's folder in the tree that runs, where that is not `root`.
    """
    latest = _latest(run.manifest, root) if storage.resume and not storage.out else None
    folder = RunFolder(storage.out or latest or new_run_folder(root), run, storage.cwd)
    try:
        if storage.resume and (folder.path / MANIFEST_FILE).exists():
            folder.resume(version or root)
            return folder
        _refuse_to_overwrite(folder)
        folder.start()
    except BaseException:
        folder.close()
        raise
    return folder


def _refuse_to_overwrite(folder: RunFolder) -> None:
    if (folder.path / MANIFEST_FILE).exists():
        raise AgevalError(
            f"{folder.name} already holds a run. Add --resume, or name another folder."
        )
    for name in (CASES, ATTEMPTS, TEXTS, FILES):
        file = folder.path / name
        evidence = file if name == ATTEMPTS else folder.path / CASES
        if file.exists() and not _left_by_a_failed_start(evidence):
            raise AgevalError(f"A run would overwrite {folder.name / name}. Name an empty folder.")


def _left_by_a_failed_start(file: Path) -> bool:
    with suppress(OSError, ValueError, TypeError), file.open("rb") as lines:
        return list(json.loads(lines.readline()))[:2] == ["case", "fingerprint"]
    return False


def _latest(wanted: Manifest, root: Path) -> Path | None:
    """Of the target's runs, or of those on the same side where a diff had it on both."""
    for folder in reversed(run_folders(root)):
        with suppress(AgevalError):
            found = read_manifest(folder)
            if (found.target, found.twin) == (wanted.target, wanted.twin):
                return folder
    return None


def new_run_folder(root: Path, kind: str = "runs") -> Path:
    """Named so as to sort by time."""
    now = datetime.now(timezone.utc)
    name = f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{os.urandom(2).hex()[:3]}"
    return make_ageval_folder(root) / kind / name


def save_run(run: Run, root: Path, out: Path | None = None) -> None:
    """Store a run that was not made attempt by attempt, such as an imported or a rescored one."""
    run.manifest = replace(run.manifest, created="")
    folder = open_run_folder(run, root, StorageOptions(out=out))
    try:
        for number, line in enumerate(run.lines()):
            folder.append(line, {} if number else run.texts)
    finally:
        folder.close()
