"""How a recording knows a request: all that it asks, without secrets, masks and moments."""

import re
import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from ageval.core.cases import Case
from ageval.core.redaction import MASK, Redactor
from ageval.core.values import canonical_json, digest, lookup, to_plain
from ageval.environment.cassette.file import Replay
from ageval.environment.cassette.moments import HIDDEN, Moments
from ageval.instrument.requests import MODEL_NAMES, Request
from ageval.storage.earlier_formats import FirstFormatRedactor

_MASKED = "[masked]"
_SCHEMAS = ("parameters", "settings")  # the parts of a request that may hold one


class Identities:
    """The digests of one attempt's requests, and the forms in which its data may be stored."""

    def __init__(self, replay: Replay, redactor: Redactor, case: Case, trial: int) -> None:
        self._replay, self._redactor = replay, redactor
        self._case, self._trial = case, trial
        self._echoes = redactor.echoes(case.to_dict())
        self._stored_case = canonical_json(redactor.case_for_recording(case).to_dict())
        self._lock = threading.Lock()
        self.renewals: dict[str, str] = {}  # requests of format 1 that it used → today's digests
        self.unverified: set[str] = set()  # the models among those that have settings it left out
        self.moments = Moments(replay.recording.moments, replay.records)
        self._is_dated = self.moments.learn(self._stored_case)  # its own text will be hidden

    @cached_property
    def case_digest(self) -> str:
        return _digest_of(self._case, self._replay.settings.mask)

    @cached_property
    def _as_first_released(self) -> "Identities":
        redactor = FirstFormatRedactor(self._redactor)
        return Identities(self._replay, redactor, self._case, self._trial)

    def identify(self, request: Request, **more: Any) -> tuple[str, dict[str, Any]]:
        """Its digest and what it asks: in the form that the recording knows, or else today's."""
        recording = self._replay.recording
        reported = {"kind": request.kind, "name": request.name, **request.content, **more}
        whole = _whole(request, reported)
        found, asked = self._identify(request, whole, self.moments.hidden)
        if (found, self._trial) in recording.entries:
            return found, asked
        dated = self._identify(request, whole)[0]  # a fixed date, which happens to be today's
        if (dated, self._trial) in recording.entries:
            return dated, asked
        if recording.is_complete:
            return found, asked
        return self._in_first_format(request, reported, found) or found, asked

    def _in_first_format(
        self, request: Request, reported: dict[str, Any], whole: str
    ) -> str | None:
        """Return the digest by which format 1 knew a request, if that holds a reply to it.

        It left out some of a model's settings. Recording again ties the reply to today's.
        """
        recording = self._replay.recording
        for identities in (self, self._as_first_released):  # the second kept passwords
            old = identities._identify(request, reported)[0]
            renewed_as = recording.renewals.get(old)
            if (old, self._trial) not in recording.entries or whole not in (renewed_as or [whole]):
                continue
            if request.kind == "model" and not renewed_as:
                self.renewals[old] = whole
                self.unverified.update([request.name] if request.unreported else ())
            return old
        return None

    def _identify(
        self, request: Request, asked: dict[str, Any], hide: Callable[[str], str] = str
    ) -> tuple[str, dict[str, Any]]:
        asked = _with_names(self._masked(self.redacted_request(asked), hide), asked)
        if self._hides_case(request, canonical_json(asked)):
            asked["case"] = self.case_digest
        # A redacted number comes back as text, in quotes.
        return digest(canonical_json(asked).replace(f'\\"{MASK}\\"', MASK), 10), asked

    def digest_data(self, data: Any) -> str:
        """Return a digest of plain data that is the same in every run of the same code."""
        return digest(self._masked(self.redacted(data), self.moments.hidden))

    def _hides_case(self, request: Request, text: str) -> bool:
        """Whether the request of another case, or of this one before an edit, may look the same."""
        # Any tool can reach these through `get_config`, `get_runtime` or `get_store`.
        given = self._case.config or self._case.context or self._case.tests_memory
        configured = request.kind != "model" and bool(given)
        dated = self._is_dated and HIDDEN in text
        return request.sees_case or configured or dated or MASK in text or _MASKED in text

    def _masked(self, data: Any, hide: Callable[[str], str]) -> Any:
        if isinstance(data, dict):
            return {key: self._masked(item, hide) for key, item in data.items()}
        if isinstance(data, list):
            return [self._masked(item, hide) for item in data]
        for pattern in self._replay.settings.mask if isinstance(data, str) else ():
            data = re.sub(pattern, lambda match: match[0] and _MASKED, data)
        return hide(data) if isinstance(data, str) else data

    def redacted_request(self, asked: dict[str, Any]) -> dict[str, Any]:
        """What a tool's schema says under a chosen key, such as "string", is no secret."""
        redacted = {
            part: self._redactor.data(data) if part in _SCHEMAS else self.redacted(data)
            for part, data in asked.items()
        }
        return _with_names(redacted, asked)

    def redacted(self, data: Any) -> Any:
        with self._lock:
            self._echoes = echoes = self._echoes | self._redactor.echoes(data)
        return self._redactor.data(data, echoes, self._stored_case)


def _whole(request: Request, reported: dict[str, Any]) -> dict[str, Any]:
    """All that a model is sent. Tools are sorted, since some libraries keep them in a set."""
    if request.kind != "model":
        return reported
    parameters = dict(reported["parameters"])
    if isinstance(parameters.get("tools"), list):
        parameters["tools"] = sorted(parameters["tools"], key=_name_of_tool)
    return reported | {"parameters": parameters, "settings": request.unreported}


def _name_of_tool(tool: Any) -> tuple[str, str]:
    return str(lookup(tool, "function.name")), str(lookup(tool, "name"))


def _digest_of(case: Case, masks: Iterable[str]) -> str:
    """Of what the target is given, and of what a mask would hide of the judge's reference."""
    expected = canonical_json(to_plain([case.expect, case.checks, case.turns]))
    hidden = [match[0] for mask in masks for match in re.finditer(mask, expected) if match[0]]
    return digest([case.input_digest(), hidden])


def _with_names(hidden: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """Names stay whole: a pattern for dates would make gpt-4o-2024-05-13 and -08-06 one model."""
    given = asked.get("parameters", {})
    names = {key: given[key] for key in MODEL_NAMES if isinstance(given.get(key), str)}
    parameters = {"parameters": hidden["parameters"] | names} if names else {}
    return {**hidden, "name": asked["name"], **parameters}
