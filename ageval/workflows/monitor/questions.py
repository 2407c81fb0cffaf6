"""Telling a new question from a repeat, and having a model write new ones."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ageval.checks.judge.replies import strip_thoughts
from ageval.checks.subject import extract_json
from ageval.core.nested import leaves
from ageval.core.values import digest, to_plain

LENT = "from_golden"  # in a probe's meta: the keys of its input that are a golden case's

_AT_ONCE = 20
_FRUITLESS_ASKS = 3
_RECENT = 10  # earlier questions shown to the model
_ITEM = re.compile(r"^(?:\d{1,3}[.)]|[-*•]|Q\d*[:.])\s+")
_ROLES = frozenset({"user", "human", "assistant", "ai", "system"})


def texts_in(inputs: Any) -> list[str]:
    found = (str(leaf) for leaf in leaves(to_plain(inputs)) if leaf is not None)
    return [text for text in found if text not in _ROLES]


def question_of(inputs: Sequence[Any], meta: dict[str, Any]) -> str:
    """A probe's texts, without those that the golden set lent it."""
    if lent := meta.get(LENT):
        inputs = [{key: value for key, value in inputs[0].items() if key not in lent}]
    return " / ".join(texts_in(list(inputs)))


def probe_id(inputs: Any) -> str:
    """The same for questions that differ only in case, spacing or punctuation."""
    text = unicodedata.normalize("NFKC", " ".join(texts_in(inputs))).casefold()
    kept = (
        letter
        for at, letter in enumerate(text)
        if unicodedata.category(letter)[0] not in "PZC" or _inside_number(text, at)
    )
    return "probe-" + digest("".join(kept), 5)


def _inside_number(text: str, at: int) -> bool:
    """1.5 is not 15."""
    return text[at] != " " and text[at - 1 : at].isdigit() and text[at + 1 : at + 2].isdigit()


def ids_within(inputs: Any) -> set[str]:
    """A question repeats an input if it is the whole of it, or any one of its texts."""
    return {probe_id(inputs), *map(probe_id, texts_in(inputs))}


def write_questions(
    ask: Callable[[str], str], topic: str, count: int, earlier: Sequence[str], seen: set[str]
) -> list[str]:
    """Up to `count` questions that are not in `seen`, to which they are added."""
    written: list[str] = []
    fruitless = 0
    while (wanted := count - len(written)) and fruitless < _FRUITLESS_ASKS:
        prompt = _prompt(topic, min(wanted, _AT_ONCE), [*earlier, *written][-_RECENT:])
        before = len(written)
        for question in questions_in(ask(prompt)):
            if len(written) < count and (name := probe_id(question)) not in seen:
                seen.add(name)
                written.append(question)
        fruitless += len(written) == before
    return written


def _prompt(topic: str, count: int, earlier: Sequence[str]) -> str:
    avoid = "".join(f"- {question}\n" for question in earlier)
    return (
        f"{topic}\n"
        + (f"These were asked already, so ask about something else:\n{avoid}" if avoid else "")
        + f"Write {count} new, varied questions that a real user would ask in this category. "
        "Reply with a numbered list, one question on each line, with no answers."
    )


def questions_in(reply: str) -> Iterator[str]:
    """The texts of a JSON list, or the lines that are items of a list or end as questions do."""
    reply = strip_thoughts(reply)
    data = extract_json(reply)
    data = data.get("questions") if isinstance(data, dict) else data
    items = data if isinstance(data, list) else _items(reply)
    for item in items:
        text = item.get("question") if isinstance(item, dict) else item
        if isinstance(text, str) and _is_usable(text := " ".join(text.split())):
            yield text


def _items(reply: str) -> Iterator[str]:
    for line in reply.splitlines():
        text, marked = _ITEM.subn("", line.strip())
        text = text.strip("*, ")
        if text[:1] in '"“' and text[-1:] in '"”':
            text = text[1:-1]
        if marked or text.endswith(("?", "？", "؟")):
            yield text


def _is_usable(text: str) -> bool:
    return sum(map(str.isalpha, text)) > 2 and len(text) <= 500 and not text.endswith(":")
