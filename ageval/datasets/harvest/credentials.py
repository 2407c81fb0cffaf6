"""The credentials in a thread's config.

A golden set is committed, and a production config is where credentials travel. So these rules are
much wider than those of redaction: a harmless value that they catch is only named in a note.
"""

import re
from typing import Any

from ageval.core.redaction import MASK

_CREDENTIAL_NAME = re.compile(
    r"token(?!iz)|jwt|secret|passw|credential|cookie|bearer|authorization|signature|apikey"
)
# These words also name harmless settings, such as `sort_key: date`.
_AMBIGUOUS_WORDS = {
    "key",
    "keys",
    "auth",
    "oauth",
    "session",
    "cred",
    "creds",
    "pass",
    "pat",
    "sig",
}
_NUMERIC_WORDS = {"pin", "otp", "cvv", "cvc"}
_IDENTIFYING_WORDS = {"id", "ids", "uuid", "sha", "commit", "version", "model"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LABEL = re.compile(r"[a-z_]{1,15}")
_CREDENTIAL_TEXT = re.compile(
    r"\beyJ[\w-]+\.[\w-]+\.[\w-]*"  # a JSON web token
    r"|\A(?i:basic|bearer|token) \S{8,}\Z"
    r"|[?&](?i:sig|[\w-]*signature)="  # a signed URL
)
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16,}")
_SHORTEST_ECHO = 8


class Credentials:
    """Masks the credentials in a config, and keeps their paths and their texts."""

    def __init__(self) -> None:
        self.paths: list[str] = []
        self.texts: set[str] = set()  # long enough to be masked wherever else they appear

    def mask(self, value: Any, path: str = "") -> Any:
        if isinstance(value, dict):
            prefix = f"{path}." if path else ""
            return {key: self.mask(item, prefix + key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask(item, path) for item in value]
        if not _is_credential(path, value):
            return value
        self.paths.append(path)
        # A tool may be given the token of `Bearer TOKEN` without its scheme.
        texts = (str(value), str(value).partition(" ")[2])
        self.texts.update(text for text in texts if len(text) >= _SHORTEST_ECHO)
        return MASK


def _is_credential(path: str, value: Any) -> bool:
    if isinstance(value, bool) or not value:
        return False
    words = [word.lower() for word in _WORD.findall(path)]
    if _NUMERIC_WORDS.intersection(words):
        return True
    if not isinstance(value, str):
        return False
    if _CREDENTIAL_NAME.search(path.lower()) or _CREDENTIAL_TEXT.search(value):
        return True
    if _IDENTIFYING_WORDS.intersection(words[-1:]):
        return False
    has_ambiguous_name = not _AMBIGUOUS_WORDS.isdisjoint(words)
    return (has_ambiguous_name and not _LABEL.fullmatch(value)) or bool(_RANDOM.search(value))
