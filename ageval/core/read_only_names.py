"""Guessing from their names which tools only read, in order to advise the user.

A tool that is listed as read-only really runs where it would have been refused, and its calls block
no diff. So a line to paste is offered only for a name that speaks of reading. No guess ever counts
until the user confirms it.
"""

import re
from collections.abc import Iterable

from ageval.core.tools import read_only_setting_line

_READING_VERBS = {
    *("calculate", "count", "describe", "fetch", "find", "get", "list", "look"),
    *("lookup", "read", "retrieve", "search", "show", "view"),
}
# These verbs read only with some objects: `track_event` and `check_in` write.
_READING_OBJECTS = {
    "track": {"delivery", "flight", "order", "package", "parcel", "shipment"},
    "check": {"availability", "balance", "eligibility", "inventory", "status", "stock", "weather"},
}
_CONJUNCTIONS = {"and", "or", "then"}  # as in get_or_create_user
_PARTICLES = {"in", "out", "off"}  # as in check_out_inventory
_WORD_IN_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def sounds_read_only(name: str) -> bool:
    """Return whether a tool's name starts with a verb for reading, and names no second action."""
    words = [word.lower() for word in _WORD_IN_NAME.findall(name)]
    if not words or _CONJUNCTIONS.intersection(words):
        return False
    verb, *rest = words
    if verb in _READING_OBJECTS:
        return bool(rest) and rest[-1] in _READING_OBJECTS[verb] and rest[0] not in _PARTICLES
    return verb in _READING_VERBS


def advice_on_read_only(names: Iterable[str], read_only_tools: Iterable[str]) -> str:
    """Return a sentence that tells how to list those of the tools that sound read-only."""
    guesses = list(dict.fromkeys(filter(sounds_read_only, names)))
    if not guesses:
        return "Only a tool that changes nothing belongs in `read_only_tools`."
    condition = f"{guesses[0]} only reads" if len(guesses) == 1 else "these tools only read"
    line = read_only_setting_line(guesses, read_only_tools)
    return f"If {condition}, put this at the top of ageval.toml: {line}"
