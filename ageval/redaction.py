"""Keeping API keys, and whatever else the user names, out of all that is stored."""

import os
import re
import threading
from collections.abc import Collection, Iterable, Iterator
from dataclasses import is_dataclass, replace
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pydantic_core import SchemaValidator, core_schema, to_json

from ageval.cases import Case, name_after
from ageval.errors import AgevalError
from ageval.records import SAFE, Attempt, Failure, Score, decode, encode
from ageval.settings import RedactSettings
from ageval.values import as_list, digest, plain

MASK = "[redacted]"

_SECRET_KEY = re.compile(r"api[_-]?key|(access|auth|refresh)_token|secret_key|client_secret", re.I)
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_|$)|^AGEVAL_NOTIFY$", re.I)
_TOKENS = {  # how one starts → how it goes on
    "sk-|xox[abpr]-|tvly-": r"[\w-]{16,}",
    "gsk_|hf_|ghp_|gho_|lsv2_|github_pat_": r"\w{20,}",
    "AKIA": r"[0-9A-Z]{16}\b",
    "AIza": r"[\w-]{30,}",
    "Bearer ": r"[\w.~+/=-]{16,}",
}
_SECRET_TEXT = "|".join(rf"\b(?:{start}){rest}" for start, rest in _TOKENS.items())
# Every attempt is searched with this, and pydantic's engine is many times quicker than `re`.
_may_hold_secret = SchemaValidator(
    core_schema.str_schema(pattern="|".join([*_TOKENS, f"(?i:{_SECRET_KEY.pattern})"]))
).isinstance_python
_SHORTEST_SECRET = 8
_SHORTEST_ECHO = 3  # a shorter value under a chosen key is masked there, but not hunted elsewhere


def known_secrets(settings: Any = None) -> tuple[str, ...]:
    """The values of this process's secret variables, and of secret keys in a target's settings."""
    values = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    values += _values_under(settings, frozenset())
    words = (value for value in values if len(value) >= _SHORTEST_SECRET)
    return tuple(word for word in words if not (word.startswith("/") and os.path.lexists(word)))


def _is_chosen(key: str, keys: frozenset[str]) -> bool:
    return key.lower() in keys or bool(_SECRET_KEY.search(key))


def _values_under(data: Any, keys: frozenset[str], chosen: bool = False) -> Iterator[str]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield from _values_under(item, keys, chosen or _is_chosen(key, keys))
    elif isinstance(data, list | tuple):
        for item in data:
            yield from _values_under(item, keys, chosen)
    elif chosen and data is not None and not isinstance(data, bool):
        yield str(data)


class Redactor:
    """Checks see the real values. A value under a chosen key is also masked where it is echoed."""

    def __init__(self, settings: RedactSettings, secrets: Iterable[str] = ()) -> None:
        self._keys = frozenset(key.lower() for key in settings.keys)
        try:
            self._patterns = [re.compile(each) for each in (_SECRET_TEXT, *settings.patterns)]
        except re.error as error:
            raise AgevalError(
                f"The redact pattern {error.pattern!r} is no regular expression: {error}. Mend it."
            ) from None
        self._secrets: set[str] = set()
        self._encoded: list[bytes] = []
        self._learning = threading.Lock()
        self.learn((*secrets, *known_secrets()))
        self._always = bool(settings.keys or settings.patterns)
        self._of_case: dict[str, set[str]] = {}

    def learn(self, secrets: Collection[str]) -> None:
        if not self._secrets.issuperset(secrets):
            with self._learning:
                known = self._secrets.union(secrets)
                self._encoded = [to_json(plain(secret))[1:-1] for secret in known]
                self._secrets = known

    def text(self, text: str, echoes: Iterable[str] = ()) -> str:
        for secret in sorted({*self._secrets, *echoes}, key=len, reverse=True):
            text = text.replace(secret, MASK)
        for pattern in self._patterns:
            text = pattern.sub(lambda match: MASK if match[0] else "", text)
        return text

    def data(self, data: Any, echoes: Iterable[str] = ()) -> Any:
        """A redacted copy of plain data."""
        return self._scrub(data, {*echoes, *self.echoes(data)})

    def case(self, case: Case) -> Case:
        """The case itself if it holds nothing to hide."""
        fields = case.to_dict()
        if not self._suspect(to_json(fields)):
            return case
        echoes = self.echoes(fields)
        hidden = {name: self._scrub(value, echoes) for name, value in fields.items()}
        if hidden == fields:
            return case
        stored = Case(**hidden)
        # A name cut short may hold half a secret, and two cases may differ only in theirs.
        named_after_secret = stored.inputs != plain(case.inputs) and case.id.startswith(
            name_after(case.inputs)
        )
        if named_after_secret or stored.id != case.id:
            name = name_after(stored.inputs) if named_after_secret else stored.id
            stored = replace(stored, id=f"{name} #{digest(case.id, 3)}")
        self._of_case[stored.id] = echoes
        return stored

    def line(self, attempt: Attempt) -> bytes:
        """The attempt, encoded for storing."""
        line = encode(attempt)
        if not (self._of_case.get(attempt.case) or self._suspect(line)):
            return line
        attempt = decode(line)
        places = list(_users_data(attempt))
        echoes = self.echoes([getattr(*place) for place in places])
        echoes |= self._of_case.get(attempt.case, set())
        for score in attempt.scores:
            if score.key and any(_is_chosen(key, self._keys) for key in score.key.split(".")):
                score.expected = score.actual = MASK
                score.reason = score.reason and f"{score.key}: the values differ, and are redacted"
        hidden = self._hidden_in([getattr(*place) for place in places]) | echoes
        for record, name in places:
            value = getattr(record, name)
            if isinstance(record, Score | Failure) and isinstance(value, str):
                value = _without_stumps(value, hidden)
            setattr(record, name, self._scrub(value, echoes))
        return encode(attempt)

    def _hidden_in(self, data: Any) -> set[str]:
        texts = list(_values_under(data, self._keys, chosen=True))
        matches = (match for each in self._patterns for t in texts for match in each.finditer(t))
        return {match[0] for match in matches} | self._secrets

    def _suspect(self, line: bytes) -> bool:
        return self._always or _may_hold_secret(line) or any(map(line.count, self._encoded))

    def echoes(self, data: Any) -> set[str]:
        """The values under chosen keys, which are to be masked wherever else they appear."""
        return {each for each in _values_under(data, self._keys) if len(each) >= _SHORTEST_ECHO}

    def _scrub(self, data: Any, echoes: set[str]) -> Any:
        if isinstance(data, dict):
            return {
                self.text(key): MASK if _is_chosen(key, self._keys) else self._scrub(item, echoes)
                for key, item in data.items()
            }
        if isinstance(data, list | tuple):
            return type(data)(self._scrub(item, echoes) for item in data)
        if type(data) is int and self.text(str(data), echoes) == MASK:
            return MASK
        return self.text(data, echoes) if isinstance(data, str) else data


def _without_stumps(text: str, secrets: Collection[str]) -> str:
    """A reason cuts a long value short with "…", perhaps in the middle of a secret."""
    pieces = text.split("…")
    for place, piece in enumerate(pieces):
        cut_before, cut_after = place > 0, place < len(pieces) - 1
        for secret in secrets:
            if cut_before and cut_after and len(piece) >= _SHORTEST_ECHO and piece in secret:
                piece = MASK
            if cut_after and (size := _overlap(piece, secret)):
                piece = piece[:-size] + MASK
            if cut_before and (size := _overlap(secret, piece)):
                piece = MASK + piece[size:]
        pieces[place] = piece
    return "…".join(pieces)


def _overlap(first: str, second: str) -> int:
    """How much of the end of one text is the start of the other."""
    sizes = range(min(len(first), len(second)), _SHORTEST_ECHO - 1, -1)
    return next((size for size in sizes if first.endswith(second[:size])), 0)


def _users_data(record: Any) -> Iterator[tuple[Any, str]]:
    """Each record and field that can hold a user's values, in this record or one inside it."""
    for name in _unsafe_fields(record.__class__):
        value = getattr(record, name)
        items = value.values() if isinstance(value, dict) else as_list(value)
        if inner := [item for item in items if is_dataclass(item)]:
            for item in inner:
                yield from _users_data(item)
        elif value:
            yield record, name


@cache
def _unsafe_fields(kind: type) -> list[str]:
    hints = get_type_hints(kind, include_extras=True)
    return [name for name, hint in hints.items() if _can_hold_text(hint)]


def _can_hold_text(hint: Any) -> bool:
    parts = get_args(hint)
    if SAFE in parts or get_origin(hint) is Literal:
        return False
    if parts:
        return any(map(_can_hold_text, parts))
    return hint not in (int, float, bool, NoneType, ...)
