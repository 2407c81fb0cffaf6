"""An HTTP target's request template. A case's text enters it only as data."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from ageval.core.errors import AgevalError
from ageval.core.settings import TargetSettings
from ageval.core.values import to_plain
from ageval.targets.templates import PLACEHOLDER, as_text, paths_in, value_of, written

_NAMES = ("input", "history", "messages", "session", "setup")
_VARIABLE = re.compile(r"\$\{(?P<variable>\w+)\}")
_SLOT = re.compile(f"{_VARIABLE.pattern}|{PLACEHOLDER.pattern}")
_SECRET_NAME = re.compile(r"key|token|secret|password", re.I)
_SHORTEST_SECRET = 8  # masking a shorter value, such as "en", would mangle answers


class RequestTemplate:
    """A target's url, headers and body, to be filled in for each turn."""

    def __init__(self, settings: TargetSettings, place: str) -> None:
        self._url, self._headers = settings.url or "", settings.headers
        self._body, self._place = to_plain(settings.body), place
        text = "\n".join(_texts([self._url, self._headers, self._body]))
        self._paths = paths_in(text, _NAMES, place)
        if not any(path.partition(".")[0] in ("input", "messages") for path in self._paths):
            raise AgevalError(
                f'{place} never sends the case. Add body = {{ message = "{written("input")}" }}.'
            )
        self._variables = {name: self._variable(name) for name in _VARIABLE.findall(text)}

    def _variable(self, name: str) -> str:
        if not (value := os.environ.get(name, "").strip()):
            raise AgevalError(f"{self._place} needs ${{{name}}}. Set it in the shell or in .env.")
        return value

    def secrets(self, setup: Mapping[str, Any]) -> tuple[str, ...]:
        """Every variable, and what the set-up made that is sent in a header or named as secret."""
        in_headers = PLACEHOLDER.findall("\n".join(self._headers.values()))
        made = (
            as_text(to_plain(value))
            for key, value in setup.items()
            if f"setup.{key}" in in_headers or _SECRET_NAME.search(str(key))
        )
        long = [
            each for each in (*self._variables.values(), *made) if len(each) >= _SHORTEST_SECRET
        ]
        return tuple({*long, *map(_quoted, long)})

    def check(self, setup: Mapping[str, Any]) -> None:
        """What the set-up made must fill its placeholders, and settle which server is asked."""
        values = {"setup": to_plain(setup)}
        for path in self._paths:
            if path.partition(".")[0] == "setup":
                value_of(path, values, self._place)
        from_case = (m for m in PLACEHOLDER.finditer(self._url) if not _is_fixed(m))
        first = next(from_case, None)
        start = self._fill_url(self._url[: first.start()] if first else f"{self._url}/", values)
        if not re.match(r"https?://[^/?#\s]+[/?]", start, re.I):
            raise AgevalError(
                f"{self._place} has the url {self._url}, which names no server. It must begin "
                "like https://host/, and a case cannot choose the host."
            )

    def fill(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of an httpx request."""
        headers = {name: self._fill_header(name, values) for name in self._headers}
        return {
            "method": "GET" if self._body is None else "POST",
            "url": self._fill_url(self._url, values),
            "headers": {name: value for name, value in headers.items() if value},
            "json": self._fill_data(self._body, values),
        }

    def _text(self, slot: re.Match[str], values: Mapping[str, Any]) -> str:
        if slot["variable"]:
            return self._variables[slot["variable"]]
        value = value_of(slot["path"], values, self._place)
        return "" if value is None else as_text(value)

    def _fill_url(self, url: str, values: Mapping[str, Any]) -> str:
        def fill(slot: re.Match[str]) -> str:
            is_address = _is_fixed(slot) and "?" not in url[: slot.start()]
            text = self._text(slot, values)
            return text if is_address else _quoted(text)

        return _SLOT.sub(fill, url)

    def _fill_header(self, name: str, values: Mapping[str, Any]) -> bytes:
        value = _SLOT.sub(lambda slot: self._text(slot, values), self._headers[name]).strip()
        if not (value.isprintable() and re.fullmatch(r"[\w.-]+", name, re.ASCII)):
            raise AgevalError(
                f"{self._place}: the header {name!r} would hold a line break or another "
                "character that a header cannot. Remove it, or send that text in the body."
            )
        return value.encode()

    def _fill_data(self, data: Any, values: Mapping[str, Any]) -> Any:
        if isinstance(data, dict):
            filled = {key: self._fill_data(item, values) for key, item in data.items()}
            return {key: item for key, item in filled.items() if item is not None}
        if isinstance(data, list):
            parts = [(item, self._fill_data(item, values)) for item in data]
            return [each for item, part in parts for each in (part if _spreads(item) else [part])]
        if not isinstance(data, str):
            return data
        if alone := PLACEHOLDER.fullmatch(data):
            return value_of(alone["path"], values, self._place)  # it keeps its JSON type
        return _SLOT.sub(lambda slot: self._text(slot, values), data)


def _spreads(item: Any) -> bool:
    """In a list, the conversation takes its place among the other messages."""
    alone = PLACEHOLDER.fullmatch(item) if isinstance(item, str) else None
    return bool(alone and alone["path"] in ("history", "messages"))


def _is_fixed(slot: re.Match[str]) -> bool:
    return not slot["path"] or slot["path"].partition(".")[0] == "setup"


def _quoted(text: str) -> str:
    # A bare ".." would climb out of the path.
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts(item)
    elif isinstance(data, str):
        yield data
