"""A side's use of a recording, from opening the file to closing it."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ageval.calls.recording.file import RecordingFile, Replay, read_recording
from ageval.errors import AgevalError
from ageval.redaction import MASK, Redactor
from ageval.settings import Project

# Their clients refuse to be built without a key, though a replay sends nothing.
_SERVICES = (
    *("OPENAI", "AZURE_OPENAI", "ANTHROPIC", "GOOGLE", "GROQ", "MISTRAL", "COHERE", "DEEPSEEK"),
    *("FIREWORKS", "TOGETHER", "XAI", "OPENROUTER", "PPLX", "TAVILY", "GEMINI"),
)
_KEYS = [f"{service}_API_KEY" for service in _SERVICES]
REMOTE = "a remote MCP server"  # among a tool's dependencies


@dataclass(frozen=True)
class Session:
    """What `--record` or `--replay` asks for."""

    path: Path
    records: bool

    @contextmanager
    def open(self, project: Project, label: str, old: bool) -> Iterator[Replay]:
        """The recording, as the side of that label uses it."""
        settings = project.settings
        _check_masks(settings.replay.mask)
        side = (settings.replay, settings.redact, Redactor(settings.redact).text(label), old)
        if not self.records:
            yield Replay(read_recording(self.path), *side)
            return
        file = RecordingFile(self.path, project)
        try:
            yield Replay(file.tidy(), *side, file)
        finally:
            file.tidy()


def _check_masks(patterns: Iterable[str]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise AgevalError(
                f"The replay mask {pattern!r} is no regular expression: {error}. Mend it."
            ) from None


def stand_in_keys(replay: Replay | None, real: Collection[str]) -> dict[str, str]:
    """Variables for a replay, in place of the keys that are not among the `real` ones."""
    if replay is None or replay.records:
        return {}
    # A key that was not set for the recording might switch on a provider that it never used.
    had = replay.recording.keys if replay.recording.is_complete else _KEYS
    return {name: "unused" for name in _KEYS if name in had and name not in real}


def keys_in_use() -> list[str]:
    """The names of the providers' keys that are set."""
    return [name for name in _KEYS if os.environ.get(name)]


def replay_warnings(replay: Replay | None, is_remote: bool) -> list[str]:
    if replay is None:
        return []
    warnings = []
    if is_remote:
        warnings.append("The target is a service: it is called live, and only the judge is not.")
    requests = replay.recording.requests
    unchecked = (e for e in replay.recording if not e.depends and e.outcome != "delegated")
    asked = (requests.get(entry.request, {}) for entry in unchecked)
    if tools := sorted({each["name"] for each in asked if each.get("kind", "model") != "model"}):
        warnings.append(
            f"An earlier ageval recorded the results of {', '.join(tools)}, so an edit to the code "
            "or data of a tool is not seen. Delete the recording, and record again."
        )
    depends = replay.recording.depends
    remote = (e for e in replay.recording if REMOTE in depends.get(e.depends or "", ()))
    if tools := sorted({requests.get(entry.request, {}).get("name", "") for entry in remote}):
        warnings.append(
            f"The results of {', '.join(tools)} were recorded from {REMOTE}, so a change to that "
            "server is not seen. To call it, name them in [replay] live_tools."
        )
    if cases := sorted({each.case for each in replay.recording if MASK in str(each.value)}):
        more = f" and {len(cases) - 3:,} more" if cases[3:] else ""
        warnings.append(
            f"Recorded replies were redacted for {', '.join(cases[:3])}{more}. "
            f"The graph sees {MASK} there, and a check that reads it cannot decide."
        )
    return warnings
