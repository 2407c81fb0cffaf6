"""Telling what a file is from its first bytes, whatever its name."""

import codecs
import re
from enum import Enum
from pathlib import Path

from ageval.core.errors import AgevalError, suggest

_HEAD_BYTES = 1 << 20


class Kind(Enum):
    """A kind of file. Its value completes "The file is …"."""

    SQLITE = "a SQLite database"
    OTLP = "OTLP JSON"
    LANGSMITH = "an export of LangSmith"
    LANGFUSE = "an export of Langfuse"
    CHATS = "a log of chat messages"
    GOLDEN = "a golden set"
    PACKED = "compressed"
    ZIP = "a zip archive or a workbook"
    PARQUET = "a Parquet file"
    DUMP = "a dump of a Postgres database"
    BINARY = "binary data, such as OTLP's protobuf"
    JSON = "JSON of no kind that ageval knows"
    TEXT = "text that is not JSON, such as CSV"
    EMPTY = "empty"

    @property
    def advice(self) -> str:
        """What to do with such a file, if there is one thing."""
        return _ADVICE.get(self, "")


_ADVICE = {
    **dict.fromkeys(
        (Kind.SQLITE, Kind.OTLP, Kind.LANGSMITH, Kind.LANGFUSE),
        "To make cases of its threads, use `ageval harvest`.",
    ),
    **dict.fromkeys((Kind.PACKED, Kind.ZIP), "Unpack it, or save it as JSON."),
    **dict.fromkeys((Kind.PARQUET, Kind.BINARY), "Export the data as JSON."),
    Kind.CHATS: "To make a run of it, use `ageval import`.",
    Kind.GOLDEN: "Pass it as --cases.",
    Kind.DUMP: "Restore it, and give `ageval harvest` the database's address.",
}
_MAGIC = {
    Kind.SQLITE: (b"SQLite format 3\0",),
    Kind.PACKED: (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"BZh9", b"\xfd7zXZ"),
    Kind.ZIP: (b"PK\x03\x04",),
    Kind.PARQUET: (b"PAR1",),
    Kind.DUMP: (b"PGDMP", b"--\n-- PostgreSQL database dump"),
}
_KEYS = {  # JSON is of the first kind for which it has a key of each group
    Kind.OTLP: ("resourceSpans|resource_spans|scopeSpans|instrumentationLibrarySpans",),
    Kind.LANGSMITH: ("run_type", "trace_id|dotted_order|parent_run_id"),
    Kind.LANGFUSE: (
        "traceId|trace_id|timestamp",
        "parent_?[oO]bservation_?[iI]d|htmlPath|bookmarked",
    ),
    Kind.GOLDEN: ("input|turns", "checks|expect"),
    Kind.CHATS: ("role", "content"),
}


def kind_of(path: Path) -> Kind:
    head = _head(path)
    if kind := next((kind for kind, starts in _MAGIC.items() if head.startswith(starts)), None):
        return kind
    text = head.decode(encoding_of(path), errors="replace").strip()
    if re.search(r"[\x00-\x08]", text[:1000]):
        return Kind.BINARY
    keys = set(re.findall(r'(?<!\\)"(\w+)"\s*:', text))
    if not re.search(r"^\s*[\[{]", text[:1000]) and not re.search(r"^\{.*\}\s*$", text, re.M):
        is_golden = re.search(r"^[ -]*(input|turns):", text, re.MULTILINE)
        return Kind.GOLDEN if is_golden else Kind.TEXT if text else Kind.EMPTY
    for kind, groups in _KEYS.items():
        if all(any(re.fullmatch(group, key) for key in keys) for group in groups):
            return kind
    return Kind.JSON


def encoding_of(path: Path) -> str:
    """By its byte-order mark. PowerShell's `>` writes UTF-16."""
    head = _head(path)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-16-le" if head.startswith((b"{\0", b"[\0")) else "utf-8-sig"


def _head(path: Path) -> bytes:
    if not path.exists():
        beside = [each.name for each in path.parent.glob(f"*{path.suffix}") if each.is_file()]
        fix = suggest(path.name, beside) or "Check the path."
        raise AgevalError(f"There is no file {path}. {fix}")
    if not path.is_file():
        raise AgevalError(f"{path} is not a file. Name one file.")
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise AgevalError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
