"""Reading the files that earlier versions of ageval wrote.

Each reader calls an upgrade from this module as it opens a file, so that the rest of the package
knows only today's records. This is also the only place that may read ageval's own English, where
an earlier format stored a message and today's stores a code or a field. `tests/samples` holds a
file of every format.

Runs and probes
    Format 1 stored each turn's output whole, which is still valid, and no dollars in its totals.
    Formats 1 and 2 stored warnings and doubts as bare texts, without codes.

Baselines
    Format 1 stored a whole case on one line. Formats 1 and 2 did not say whether a call was an
    effect, or keep digests of its redacted arguments.

Recordings
    Format 1 left out the calls of other clients and of plain threads, and some of a model's
    settings. Format 2 guessed a tool's dependencies from source code. Neither said which tool calls
    a plain function answered.

What an earlier recorder did not see cannot be supplied afterwards. Such a field is left at its
default, and the attempt's capture level tells the analysis not to compare it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.records import decode_attempt, encode_attempt
from ageval.core.redaction import Redactor
from ageval.core.secrets import Password, is_secret_key
from ageval.core.values import digest
from ageval.storage.files import json_line

_REPLAY_MISS = "replay miss: "


def diagnostics_from_texts(manifest: dict[str, Any]) -> list[Diagnostic]:
    """Return the warnings and doubts of a run of format 1 or 2, each with a code."""
    notes = [note("earlier_warning", text) for text in manifest.get("warnings", ())]
    doubts = [doubt("earlier_doubt", text) for text in manifest.get("doubts", ())]
    return notes + doubts


def upgrade_attempt(line: bytes) -> bytes:
    """Return an encoded attempt in which every replay miss has its `cause`.

    Before failures and scores had that field, only the message said that a replay had missed.
    """
    if _REPLAY_MISS.encode() not in line:
        return line
    attempt = decode_attempt(line)
    failure = attempt.error
    if failure and not failure.cause and _REPLAY_MISS in failure.message:
        failure.cause = digest([failure.node, failure.message])
    for score in attempt.scores:
        if score.passed is None and not score.cause and _REPLAY_MISS in score.reason:
            score.cause = digest(score.reason)
    return encode_attempt(attempt)


def upgrade_cost(cost: dict[str, Any]) -> dict[str, Any]:
    """Return the cost in a run's totals, with unknown dollars if the run counted none."""
    return cost if "dollars" in cost else {**cost, "dollars": None}


def read_one_line_case(line: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]] | None:
    """Return the case record and the attempts on a line of a baseline of format 1.

    That line held the case and its typical attempt side by side, and the other attempts under
    `others`. Return None for a line of a later format, which holds only the case's id.
    """
    if "fingerprint" not in line:
        return None
    return line, [line, *line.get("others", ())]


class FirstFormatRedactor(Redactor):
    """Masks only what a recording of format 1 did: API keys and the user's rules, no passwords.

    A recording knows a request by a digest of its redacted form, so finding a request in an old
    recording takes the old rules. Never use this for anything that is stored.
    """

    def __init__(self, current: Redactor) -> None:
        secrets = [secret for secret in current.secrets if type(secret) is not Password]
        super().__init__(current.settings, secrets)

    def text(self, text: str, echoes: Iterable[str] = ()) -> str:
        return self._mask_secrets_and_patterns(text, echoes)

    def echoes(self, data: Any) -> set[str]:
        return self._values_under_secret_keys(data)

    def _is_secret_field(self, key: str, value: Any) -> bool:
        return is_secret_key(key, self._keys)

    def _mask(self, data: Any, echoes: set[str]) -> Any:
        if isinstance(data, dict) and data.get("role") == "assistant":
            # Format 1 did not keep this field of a message.
            data = {key: item for key, item in data.items() if key != "refusal"}
        return super()._mask(data, echoes)


# Recordings of formats 1 and 2


@dataclass
class RecordingOrigin:
    """The format in which a recording was first written, and what it lacks for that reason.

    Recording again brings the header up to date, but the calls that are already there stay.
    """

    first_format: int
    # By the digest of a request in format 1: the whole requests that it was later tied to.
    renewals: dict[str, set[str]] = field(default_factory=dict)

    @property
    def has_all_calls(self) -> bool:
        """Whether it has every kind of call. Format 1 left out other clients and plain threads."""
        return self.first_format > 1

    @property
    def knows_plain_functions(self) -> bool:
        """Whether each of its attempts said which tool calls a plain function answered."""
        return self.first_format > 2

    def read_line(self, data: dict[str, Any]) -> bool:
        """Take a line if it exists only because of an earlier format, and return whether so."""
        if "on" in data:
            # Format 2 guessed dependencies from source code, and missed some, so they are dropped.
            return not data.get("observed")
        if "stands_for" in data:
            self.renewals.setdefault(data["request"], set()).add(data["stands_for"])
            return True
        return False

    def lines(self) -> Iterator[str]:
        """Yield the lines of the file that hold the renewals."""
        for old, requests in sorted(self.renewals.items()):
            yield from (_renewal_line(old, request) for request in sorted(requests))

    def replay_notes(self) -> Iterator[Diagnostic]:
        """Yield what the user should know before such a recording is replayed."""
        if not self.has_all_calls:
            yield note(
                "first_recording_format",
                "This recording began in format 1, so a replay makes live calls to the models of "
                "other clients and of plain threads where it lacks them. Run with --record to add "
                "those.",
            )


class Format1Requests:
    """The requests of a format 1 recording that one attempt has used.

    That format left some of a model's settings out of a request's digest. Recording again ties such
    a digest to the whole request, and from then on it answers no other.
    """

    def __init__(self, origin: RecordingOrigin) -> None:
        self._origin = origin
        self._renewals: dict[str, str] = {}
        self._unverified_models: set[str] = set()

    def may_answer(self, old: str, request: str) -> bool:
        """Return whether the replies under an old digest may answer this whole request."""
        tied_to = self._origin.renewals.get(old)
        return not tied_to or request in tied_to

    def note_model_call(self, old: str, request: str, model: str, has_settings: bool) -> None:
        """Note that an old digest answers a model, which `has_settings` that format 1 left out."""
        if self._origin.renewals.get(old):
            return
        self._renewals[old] = request
        if has_settings:
            self._unverified_models.add(model)

    def lines(self) -> list[str]:
        """Return the lines that tie each old digest to the request that it answered."""
        return [_renewal_line(old, request) for old, request in self._renewals.items()]

    def doubts(self) -> list[Diagnostic]:
        """Return a doubt if a model was replayed whose settings may have changed unseen."""
        if not self._unverified_models:
            return []
        models = ", ".join(sorted(self._unverified_models))
        text = (
            f"Format 1 of the recording left out some settings of {models}, so an edit to those "
            "would not be seen. Run once with --record, which reuses the replies."
        )
        return [doubt("settings_not_recorded", text)]


def _renewal_line(old: str, request: str) -> str:
    return json_line({"request": old, "stands_for": request})
