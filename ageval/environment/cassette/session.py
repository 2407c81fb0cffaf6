"""A side's use of a recording, from opening the file to closing it."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import AgevalError
from ageval.core.redaction import MASK, Redactor
from ageval.core.settings import Project
from ageval.environment.cassette.file import RecordingFile, Replay, read_recording

# Their clients refuse to be built without a key, though a replay sends nothing.
_SERVICES = (
    *("OPENAI", "AZURE_OPENAI", "ANTHROPIC", "GOOGLE", "GROQ", "MISTRAL", "COHERE", "DEEPSEEK"),
    *("FIREWORKS", "TOGETHER", "XAI", "OPENROUTER", "PPLX", "TAVILY", "GEMINI"),
)
_KEYS = [f"{service}_API_KEY" for service in _SERVICES]
REMOTE = "server remote"  # among the dependencies of an MCP tool


@dataclass(frozen=True)
class RecordingOptions:
    """What `--record` or `--replay` asks for."""

    path: Path
    records: bool
    is_internal: bool = False  # a command's own, to ask each request once: the user is not told

    @contextmanager
    def open(self, project: Project, label: str, old: bool) -> Iterator[Replay]:
        """The recording, as the side of that label uses it."""
        settings = project.settings
        _check_masks(settings.replay.mask)
        target = Redactor(settings.redact).text(label)
        side = (settings.replay, settings.redact, settings.read_only_tools, target, old)
        if not self.records:
            yield Replay(read_recording(self.path), *side)
            return
        file = RecordingFile(self.path, project)
        try:
            yield Replay(file.tidy(), *side, file, is_internal=self.is_internal)
        finally:
            file.tidy()


def _check_masks(patterns: Iterable[str]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise AgevalError(
                f"The replay mask {pattern!r} is no regular expression: {error}. Fix it."
            ) from None


def placeholder_keys(replay: Replay | None, real: Collection[str]) -> dict[str, str]:
    """Variables for a replay, in place of the keys that are not among the `real` ones."""
    if replay is None or replay.records:
        return {}
    # A key that was not set for the recording might switch on a provider that it never used.
    had = replay.recording.keys if replay.recording.is_complete else _KEYS
    return {name: "unused" for name in _KEYS if name in had and name not in real}


def keys_in_use() -> list[str]:
    """The names of the providers' keys that are set."""
    return [name for name in _KEYS if os.environ.get(name)]


def recording_notes(replay: Replay, is_remote: bool) -> Iterator[Diagnostic]:
    """Yield what there is to know about a recording before any call is answered from it."""
    recording = replay.recording
    if is_remote:
        text = "The target is a service: it is called live, and only the judge is not."
        yield note("service_not_recorded", text)
    if not (recording.is_complete or replay.records):
        yield note(
            "first_recording_format",
            "This recording began in format 1, so a replay makes live calls to the models of other "
            "clients and of plain threads where it lacks them. Run with --record to add those.",
        )
    remote = (e for e in recording if REMOTE in recording.depends.get(e.depends or "", ()))
    names = {recording.requests.get(entry.request, {}).get("name", "") for entry in remote}
    if tools := sorted(filter(replay.answers, names)):
        yield note(
            "remote_tools_replayed",
            f"The results of {', '.join(tools)} are those that a remote MCP server gave when they "
            "were recorded. To ask it again, run with --record.",
        )
    if cases := sorted({each.case for each in recording if MASK in str(each.value)}):
        more = f" and {len(cases) - 3:,} more" if cases[3:] else ""
        yield note(
            "redacted_replies",
            f"Recorded replies were redacted for {', '.join(cases[:3])}{more}. "
            f"The graph sees {MASK} there, and a check that reads it cannot decide.",
        )
