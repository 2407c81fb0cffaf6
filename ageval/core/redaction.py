"""Keeping API keys, passwords and whatever else the user names, out of all that is stored."""

import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import is_dataclass
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pydantic_core import SchemaValidator, core_schema, to_json

from ageval.core import secrets as passwords
from ageval.core.cases import Case, derive_case_id
from ageval.core.errors import AgevalError
from ageval.core.records import SAFE, Attempt, Failure, Score, decode_attempt, encode_attempt
from ageval.core.secrets import Password
from ageval.core.settings import RedactSettings
from ageval.core.values import HiddenKey, as_list, canonical_json, digest, to_plain


def redactable_fields(record: Any) -> Iterator[tuple[Any, str]]:
    """Each record and field that can hold a user's values, in this record or one inside it."""
    for name in _unsafe_fields(record.__class__):
        value = getattr(record, name)
        items = value.values() if isinstance(value, dict) else as_list(value)
        if inner := [item for item in items if is_dataclass(item)]:
            for item in inner:
                yield from redactable_fields(item)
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


# Everything below these keys is data that is compared with the target's, where a key is a path.
_DATA = ("expect", "equals", "world", "args", "when", "values")
# The arguments that say what a check looks for at its `key`.
_SOUGHT = ("text", "pattern", "value", "values", "schema", "sources", "reference")
_EXPECTING = ("expect", "checks")


class ExpectedSecrets:
    """Masks the values that are expected of secret fields, and keeps each with its field's name."""

    def __init__(self, is_secret: Callable[[str, Any], bool], mask: str) -> None:
        self._is_secret, self._mask = is_secret, mask
        self.found: list[tuple[str, Any]] = []

    def mask_case(self, fields: dict[str, Any]) -> dict[str, Any]:
        masked = map_expectations(fields, lambda name, value: self._mask_arguments(value, name))
        if "stubs" in fields:
            masked["stubs"] = self._mask_arguments(fields["stubs"])
        return masked

    def mask_data(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.mask_data(item) for item in data]
        if isinstance(data, dict):
            return {
                path: self._mask if self.finds(path, item) else self.mask_data(item)
                for path, item in data.items()
            }
        return data

    def _mask_arguments(self, given: Any, name: str = "") -> Any:
        if name in _DATA:
            return self.mask_data(given)
        if isinstance(given, list):
            return [self._mask_arguments(item) for item in given]
        if not isinstance(given, dict):
            return given
        path = given["key"] if isinstance(given.get("key"), str) else ""
        masked = {}
        for inner, item in given.items():
            is_secret = path and inner in _SOUGHT and self.finds(path, item)
            masked[inner] = self._mask if is_secret else self._mask_arguments(item, inner)
        return masked

    def finds(self, path: str, value: Any) -> bool:
        """Return whether a path leads through a secret field, and if so keep the value."""
        names = [name for name in path.split(".") if self._is_secret(name, value)]
        self.found += [(name, value) for name in names]
        return bool(names)


def map_expectations(fields: dict[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    """Return a case's fields, with its own and each turn's `expect` and `checks` changed."""
    changed = fields | {name: change(name, fields[name]) for name in _EXPECTING if name in fields}
    if "turns" in fields:
        changed["turns"] = [map_expectations(turn, change) for turn in fields["turns"]]
    return changed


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
    core_schema.str_schema(
        pattern="|".join([*_TOKENS, f"(?i:{_SECRET_KEY.pattern})", passwords.HINT])
    )
).isinstance_python
_MASKED_FIELD = f'":"{MASK}"'.encode()
_DIFFER = "the values differ, and are redacted"
_SHORTEST_SECRET = 8
_LONG_SECRET = 12  # characters, as of a card's number or an IBAN
_SHORTEST_ECHO = 3  # a shorter value under a chosen key is masked there, but not hunted elsewhere


def known_secrets(settings: Any = None) -> tuple[str, ...]:
    """The values of this process's secret variables, and of secret keys in a target's settings."""
    values = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    values += [*_values_under(settings, frozenset()), *_passwords_in(settings, frozenset())]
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


def _found_in(text: str, keys: frozenset[str]) -> list[re.Match[str]]:
    """The secrets that are written inside a text. A quick search rules most texts out."""
    if not (_may_hold_secret(text.encode(errors="replace")) or any(map(text.lower().count, keys))):
        return []
    return list(passwords.in_text(text, lambda key: _is_chosen(key, keys)))


def _passwords_in(data: Any, keys: frozenset[str]) -> Iterator[Password]:
    """Those that are worth masking wherever else they appear."""
    found: Iterable[str] = ()
    if isinstance(data, dict):
        fields = [
            item
            for key, item in data.items()
            if passwords.is_password(key, item)
            and (passwords.names_password(key) or passwords.may_be_secret(item))
        ]
        # A reason shows a field as JSON, where a hidden one's name has lost its mark.
        shown = [
            canonical_json({k: v})[1:-1] for k, v in data.items() if type(k) is HiddenKey and v
        ]
        found, data = _values_under(fields + shown, keys, chosen=True), list(data.values())
    if isinstance(data, list | tuple):
        for item in data:
            yield from _passwords_in(item, keys)
    elif isinstance(data, str):
        matches = _found_in(data, keys)
        found = (m["value"] for m in matches if not m["value"].isalpha())  # as postgres:postgres is
    yield from (Password(each) for each in found if passwords.is_worth_hunting(each))


class Redactor:
    """Makes the copies of cases, attempts and data that are stored, with masks for their secrets.

    Checks see the real values. A secret under a key is also masked where it is echoed.
    """

    def __init__(self, settings: RedactSettings, secrets: Iterable[str] = ()) -> None:
        self._settings = settings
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
                self._encoded = [to_json(to_plain(secret))[1:-1] for secret in known]
                self._secrets = known

    def as_first_released(self) -> "Redactor":
        """A redactor with the rules by which the requests of the first recordings were digested."""
        return _FirstRedactor(self._settings, [s for s in self._secrets if type(s) is not Password])

    def text(self, text: str, echoes: Iterable[str] = ()) -> str:
        text = passwords.without(_found_in(text, self._keys), text, MASK)
        return self._without_keys(text, echoes)

    def _without_keys(self, text: str, echoes: Iterable[str]) -> str:
        for secret in sorted({*self._secrets, *echoes}, key=len, reverse=True):
            text = text.replace(secret, MASK)
        for pattern in self._patterns:
            text = pattern.sub(lambda match: MASK if match[0] else "", text)
        return text

    def data(self, data: Any, echoes: Iterable[str] = (), stored: str = "") -> Any:
        """A redacted copy of plain data.

        A password that is in the `stored` text anyway, such as a case's prose, is masked in its
        field but not hunted: a replay could not find it there, and would make another request.
        """
        echoes = {*echoes, *self.echoes(data)}
        return self._scrub(data, {e for e in echoes if type(e) is not Password or e not in stored})

    def case(self, case: Case) -> Case:
        """Return the copy to store, or the case itself if it holds nothing to hide."""
        fields = case.to_dict()
        if not self._suspect(to_json(fields)):
            return case
        expected = self._expected_secrets({})
        masked = expected.mask_case(fields)
        return self._copy(case, masked, self.echoes(fields) | self._echoes_of(expected, {}))

    def masked_like(self, case: Case, earlier: Case) -> Case:
        """Return a stored case with the masks that attempts led to in an earlier copy of it.

        Those attempts are stored with masks, so they cannot show their secrets again.
        """
        now, then = (
            set(_values_under(each.to_dict(), self._keys, chosen=True)) for each in (case, earlier)
        )
        texts = {text for text in now - then if len(text) >= _SHORTEST_ECHO}
        return self._revised(case, {}, texts | self._of_case.get(case.id, set())) or case

    def text_about(self, text: str, cases: Iterable[Case]) -> str:
        """Return a text that may quote these cases, with masks for their secrets too."""
        stored = [self.case(case) for case in cases]
        echoes = {echo for case in stored for echo in self._of_case.get(case.id, ())}
        return self.text(_without_stumps(text, echoes), echoes)

    def case_as_recorded(self, case: Case) -> Case:
        """Return the copy on which a recording's digests rest, whose rules can never change."""
        fields = case.to_dict()
        if not self._suspect(to_json(fields)):
            return case
        return self._copy(case, fields, self.echoes(fields))

    def _copy(self, case: Case, fields: dict[str, Any], echoes: set[str]) -> Case:
        hidden = {name: self._scrub(value, echoes) for name, value in fields.items()}
        if hidden == case.to_dict():
            return case
        stored = _copy_of(case, hidden)
        # A name cut short may hold half a secret, and two cases may differ only in theirs.
        named_after_secret = stored.openings != to_plain(case.openings) and case.id.startswith(
            derive_case_id(case.openings)
        )
        if named_after_secret or stored.id != case.id:
            name = derive_case_id(stored.openings) if named_after_secret else stored.id
            stored = _copy_of(case, hidden | {"id": f"{name} #{digest(case.id, 3)}"})
        self._of_case[stored.id] = echoes
        return stored

    def line(self, attempt: Attempt) -> bytes:
        """Return the attempt, encoded for storing."""
        return self.line_and_case(attempt, None)[0]

    def line_and_case(self, attempt: Attempt, case: Case | None) -> tuple[bytes, Case | None]:
        """Also return a new copy of its stored case, if that expects one of the attempt's secrets.

        Only an attempt shows that a class hides a field, or that a text is a password.
        """
        line = encode_attempt(attempt)
        if not (self._of_case.get(attempt.case) or self._suspect(line)):
            return line, None
        attempt = deepcopy(attempt) if _may_hide_fields(line) else decode_attempt(line)
        places = list(redactable_fields(attempt))
        values = [getattr(*place) for place in places]
        echoes = self.echoes(values) | self._of_case.get(attempt.case, set())
        hidden_fields: dict[str, str] = {key: key for key in _hidden_keys(values)}
        revised = self._revised(case, hidden_fields, echoes) if case else None
        echoes |= self._of_case.get(attempt.case, set())
        for score in attempt.scores:
            self._mask_score(score, hidden_fields)
        hidden = self._hidden_in(values) | echoes
        for call in attempt.calls:
            if call.kind == "tool" and not call.masked:
                call.masked = tuple(self._mask_digests(call.args, self._scrub(call.args, echoes)))
        for record, name in places:
            value = getattr(record, name)
            if isinstance(record, Score | Failure) and isinstance(value, str):
                value = _without_stumps(value, hidden)
            setattr(record, name, self._scrub(value, echoes))
        return encode_attempt(attempt), revised

    def _mask_digests(self, real: Any, stored: Any) -> Iterator[str]:
        """Yield a digest for each redacted value, by sorted path, so that a change to it shows.

        One byte, or two for a long secret, is enough to see a change and too little to recover
        the value. The credentials of the environment are left out, since they differ between
        machines. A value that came redacted, as from a recording, has an empty digest.
        """
        if isinstance(stored, dict):
            originals = {self.text(key): item for key, item in real.items()}
            for key in sorted(stored):
                yield from self._mask_digests(originals[key], stored[key])
        elif isinstance(stored, list):
            for pair in zip(real, stored, strict=True):
                yield from self._mask_digests(*pair)
        elif isinstance(stored, str) and MASK in stored:
            if isinstance(real, float) and real.is_integer():
                real = int(real)
            text = real if isinstance(real, str) else canonical_json(real)
            is_known = MASK not in text
            for secret in sorted(self._secrets, key=len, reverse=True):
                text = text.replace(secret, MASK)
            masked_characters = len(text.replace(MASK, "")) - len(stored.replace(MASK, ""))
            is_long = not isinstance(real, dict | list) and masked_characters >= _LONG_SECRET
            yield digest(text, 2 if is_long else 1) if is_known else ""

    def _revised(self, case: Case, hidden: dict[str, str], echoes: set[str]) -> Case | None:
        if not (hidden or echoes):
            return None
        fields, expected = case.to_dict(), self._expected_secrets(hidden)
        masked = expected.mask_case(fields)
        echoes = echoes | self._echoes_of(expected, hidden)
        masked = map_expectations(masked, lambda _, part: self._scrub(part, echoes))
        if masked == fields:
            return None
        self._of_case[case.id] = echoes  # the reasons of its other attempts may quote them
        return _copy_of(case, masked)

    def _expected_secrets(self, hidden: dict[str, str]) -> ExpectedSecrets:
        return ExpectedSecrets(lambda name, value: self._hides(hidden.get(name, name), value), MASK)

    def _echoes_of(self, expected: ExpectedSecrets, hidden: dict[str, str]) -> set[str]:
        found = (pair for pair in expected.found if pair[1] != MASK)
        return self.echoes([{hidden.get(name, name): value} for name, value in found])

    def _mask_score(self, score: Score, hidden: dict[str, str]) -> None:
        """Mask the secret fields that a check read or expected, in its reason too."""
        secrets = self._expected_secrets(hidden)
        if score.key and secrets.finds(score.key, score.actual or score.expected):
            score.expected = score.actual = MASK
            if score.passed is False:
                score.reason = f"{score.key}: {_DIFFER}"
            return
        score.expected, score.actual = secrets.mask_data([score.expected, score.actual])
        # A reason is short, so even a value that would turn up by chance elsewhere is masked in it.
        texts = set(_values_under([value for _, value in secrets.found], self._keys, chosen=True))
        texts |= {canonical_json(text)[1:-1] for text in texts}
        texts = {text for text in texts if len(text) >= _SHORTEST_ECHO and text != MASK}
        if texts:
            score.reason = self.text(_without_stumps(score.reason, texts), texts)

    def _hidden_in(self, data: Any) -> set[str]:
        texts = list(_values_under(data, self._keys, chosen=True))
        matches = (match for each in self._patterns for t in texts for match in each.finditer(t))
        return {match[0] for match in matches} | self._secrets

    def _suspect(self, line: bytes) -> bool:
        known = any(map(line.count, self._encoded))
        known = known or _MASKED_FIELD in line
        return self._always or known or _may_hold_secret(line) or _may_hide_fields(line)

    def echoes(self, data: Any) -> set[str]:
        """The secrets in the data that are to be masked wherever else they appear."""
        return self._chosen_values(data).union(_passwords_in(data, self._keys))

    def _chosen_values(self, data: Any) -> set[str]:
        return {each for each in _values_under(data, self._keys) if len(each) >= _SHORTEST_ECHO}

    def _hides(self, key: str, value: Any) -> bool:
        return _is_chosen(key, self._keys) or passwords.is_password(key, value)

    def _scrub(self, data: Any, echoes: set[str]) -> Any:
        if isinstance(data, dict):
            return {
                self.text(key): MASK if self._hides(key, item) else self._scrub(item, echoes)
                for key, item in data.items()
            }
        if isinstance(data, list | tuple):
            return type(data)(self._scrub(item, echoes) for item in data)
        if type(data) is int and self.text(str(data), echoes) == MASK:
            return MASK
        return self.text(data, echoes) if isinstance(data, str) else data


class _FirstRedactor(Redactor):
    """Masks only what the first release did. For finding its recorded calls, never for storing."""

    def text(self, text: str, echoes: Iterable[str] = ()) -> str:
        return self._without_keys(text, echoes)

    def echoes(self, data: Any) -> set[str]:
        return self._chosen_values(data)

    def _hides(self, key: str, value: Any) -> bool:
        return _is_chosen(key, self._keys)

    def _scrub(self, data: Any, echoes: set[str]) -> Any:
        if isinstance(data, dict) and data.get("role") == "assistant":  # it kept no such field
            data = {key: item for key, item in data.items() if key != "refusal"}
        return super()._scrub(data, echoes)


def _may_hide_fields(line: bytes) -> bool:
    return any(map(line.count, HiddenKey.names))


def _copy_of(case: Case, fields: dict[str, Any]) -> Case:
    copy = Case(**fields)
    object.__setattr__(copy, "has_own_id", case.has_own_id)
    return copy


def _hidden_keys(data: Any) -> Iterator[HiddenKey]:
    """Yield the names of the fields that a class hides, or that were stored as masks."""
    if isinstance(data, dict):
        yield from (key for key in data if type(key) is HiddenKey)
        yield from (HiddenKey(key) for key, item in data.items() if item == MASK)
        data = list(data.values())
    for item in data if isinstance(data, list) else ():
        yield from _hidden_keys(item)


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
