"""Conversations on disk, in a size that grows with their length and not with its square.

A turn's output mostly repeats the one before, so it is stored as `output_pieces`, each of which is
`[start, stop]` for those parts of the earlier value, `{"new": part}`, or `{"key", "pieces"}` for a
key whose own value is built so. Lines are packed after redaction and unpacked as they are read,
so nothing else meets a piece.
"""

from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json, to_json

_PIECES = "output_pieces"
_TEXT_PART = 80  # characters


def pack(line: bytes) -> bytes:
    """An encoded attempt, without what each turn repeats."""
    if b'"replies":' not in line:
        return line
    attempt, earlier = from_json(line), None
    for reply in attempt.get("replies", ()):
        output = reply.get("output")
        if pieces := _shorter_pieces(earlier, output):
            del reply["output"]
            reply[_PIECES] = pieces
        earlier = output
    return to_json(attempt)


def unpack(line: bytes) -> bytes:
    if _PIECES.encode() not in line:
        return line
    attempt, earlier = from_json(line), None
    for reply in attempt.get("replies", ()):
        if _PIECES in reply:
            reply["output"] = _build(earlier, reply.pop(_PIECES))
        earlier = reply.get("output")
    return to_json(attempt)


def _shorter_pieces(old: Any, new: Any) -> list[Any]:
    """No pieces, where the value itself is as short."""
    if type(old) is not type(new) or not isinstance(new, dict | list | str):
        return []
    pieces = _pieces(old, new)
    return pieces if len(to_json(pieces)) < len(to_json(new)) else []


def _pieces(old: Any, new: Any) -> list[Any]:
    # Compared as JSON: to Python, 1 equals True, and the order of keys is nothing.
    known = [to_json(part) for part in _parts(old)]
    places = {text: place for place, text in reversed(list(enumerate(known)))}
    pieces: list[Any] = []
    following = len(known)  # the place after the last piece, if that is a slice
    for part in _parts(new):
        text = to_json(part)
        if known[following : following + 1] == [text]:
            following = pieces[-1][1] = following + 1
        elif text in places:
            following = places[text] + 1
            pieces.append([places[text], following])
        else:
            following = len(known)
            pieces.append(_unknown_piece(old, part))
    return pieces


def _unknown_piece(old: Any, part: Any) -> dict[str, Any]:
    if isinstance(part, dict):
        [(key, value)] = part.items()
        if pieces := _shorter_pieces(old.get(key), value):
            return {"key": key, "pieces": pieces}
    return {"new": part}


def _build(old: Any, pieces: list[Any]) -> Any:
    parts = _parts_from(old, pieces)
    if isinstance(old, dict):
        return {key: value for part in parts for key, value in part.items()}
    return "".join(parts) if isinstance(old, str) else [item for [item] in parts]


def _parts_from(old: Any, pieces: list[Any]) -> Iterator[Any]:
    known = _parts(old)
    for piece in pieces:
        if isinstance(piece, list):
            yield from (known[place] for place in range(*piece))
        elif "key" in piece:
            yield {piece["key"]: _build(old[piece["key"]], piece["pieces"])}
        else:
            yield piece["new"]


def _parts(value: Any) -> list[Any]:
    """Small values of the same type, which add up to this one."""
    if isinstance(value, dict):
        return [{key: item} for key, item in value.items()]
    size = _TEXT_PART if isinstance(value, str) else 1
    return [value[start : start + size] for start in range(0, len(value), size)]
