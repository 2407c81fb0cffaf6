"""The errors of a run, made again from the names and messages that a server gives."""

import ast
import builtins
import re
from collections.abc import Iterable
from typing import Any

from ageval.instrument.outages import KNOWN_KIND, kind_of_reply

_WITHHELD = "An internal error occurred"
# A name comes without its bases, so it is known by a part.
_OUTAGES = {
    "quota": re.compile("RateLimit|Throttl|ResourceExhausted"),
    "login": re.compile("Authentication|PermissionDenied|Credential"),
    "connection": re.compile("Connect|Timeout|Overloaded|ServerError|Unavailable|ReadError"),
}
_REQUESTS_FAULT = re.compile("BadRequest|Invalid|NotFound|Overflow|Validation")
_STATUS = re.compile(r"(?:^|Error code: |status code: )([45]\d\d)\b")


class Errors:
    """The errors of one run. Equal ones are one object, by which the recorder finds their node."""

    def __init__(self, kept: Iterable[str]) -> None:
        """`kept` are the reprs in the thread, which hold the messages that the stream withholds."""
        self._kept = dict(map(_name_and_message, kept))
        self._made: dict[tuple[str, str], BaseException] = {}

    def of(self, said: Any) -> BaseException:
        said = said if isinstance(said, dict) else {"message": said}
        name = str(said.get("error") or said.get("name") or "Error")
        message = str(said.get("message") or "")
        if (name, message) not in self._made:
            whole = self._kept.get(name, message) if message == _WITHHELD else message
            self._made[name, message] = _made(name, whole)
        return self._made[name, message]


def _name_and_message(written: str) -> tuple[str, str]:
    name, _, arguments = written.removesuffix(")").partition("(")
    try:
        return name, str(ast.literal_eval(arguments))
    except (ValueError, SyntaxError):
        return name, arguments


def _made(name: str, message: str) -> BaseException:
    error: BaseException = type(name, (Exception,), {})(message)
    kind = next((kind for kind, names in _OUTAGES.items() if names.search(name)), None)
    vars(error)[KNOWN_KIND] = kind
    if name == "NodeTimeoutError":
        vars(error)["node"] = "".join(message.split("'")[1:2])
    return error


def as_a_models(error: BaseException) -> BaseException:
    """A model's failure is an outage, unless it shows that the request was at fault."""
    name = type(error).__name__
    if status := _STATUS.search(str(error)):
        vars(error)[KNOWN_KIND] = kind_of_reply(int(status[1]), [{"message": str(error)}])
    elif not (
        vars(error).get(KNOWN_KIND) or _REQUESTS_FAULT.search(name) or name in vars(builtins)
    ):
        vars(error)[KNOWN_KIND] = "connection"
    return error
