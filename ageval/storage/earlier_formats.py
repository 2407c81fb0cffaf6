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

What an earlier recorder did not see cannot be supplied afterwards. Such a field is left at its
default, and the attempt's capture level tells the analysis not to compare it.
"""

from collections.abc import Iterable
from typing import Any

from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.records import decode_attempt, encode_attempt
from ageval.core.redaction import Redactor
from ageval.core.secrets import Password, is_secret_key
from ageval.core.values import digest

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
