"""The texts that models are given, as a baseline stores them: what cases share is written once.

A *passage* is a run of sentences that the same texts have in common. A constant prompt is one
passage, and so is a tool's definition. A template is a few passages, with each case's own words
between them. A case stores a text as *parts*: its own words, and the names of passages.

A passage keeps its name when it is edited, so an edit changes no line of any case. An edit also
changes the input tokens of every call that is given the passage. That difference is stored on the
edited sentence, and cases store their counts without it. So the counts stay true from edit to
edit, and the edits of two branches add up when git merges them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Any, Literal, NamedTuple

from ageval.core.nested import parse_if_json
from ageval.core.records import Attempt, Call
from ageval.core.text import split_sentences
from ageval.core.tools import named_tools
from ageval.core.values import digest
from ageval.storage.files import json_line

# `message` is a user's message, which may hold a prompt. `model` is the model that answered.
TextKind = Literal["prompt", "message", "tool", "settings", "model"]
TextPart = str | dict[str, str]  # a case's own words, or {"in": the name of a passage}

_NAME_DIGEST_BYTES = 2
_SHORT_MESSAGE = 30  # characters; users in many cases say "Thank you." without sharing a template
_LOST_PASSAGE = "…"


class GivenText(NamedTuple):
    """A text that a model was given, and its `label`: its kind and whose it is, as in `prompt:a`.

    Only texts with one label share passages. Two nodes may have a sentence in common by chance,
    and it must be possible to edit it in one of them.
    """

    label: str
    text: str


def _label(kind: TextKind, owner: str) -> str:
    return f"{kind}:{owner}" if owner else kind


def label_kind(label: str) -> str:
    return label.partition(":")[0]


def passage_label(name: str) -> str:
    return name.rpartition("#")[0]


def in_file_order(names: Iterable[str]) -> list[str]:
    """Return passages' names by label, and then by their numbers, which follow a template."""
    return sorted(names, key=lambda name: (passage_label(name), len(name), name))


def passage_names(parts: Iterable[TextPart]) -> list[str]:
    return [part["in"] for part in parts if not isinstance(part, str)]


@lru_cache(maxsize=256)
def sentences_of(text: str) -> tuple[str, ...]:
    """Cut a text up such that adding a sentence at its end leaves the others as they are."""
    return tuple(split_sentences(text, leading_space=True))


# The texts of an attempt


@dataclass
class CallTexts:
    """All the texts that belong to one call to a model."""

    call: Call
    node: str
    prompt: GivenText | None = None
    settings: GivenText | None = None
    model: GivenText | None = None
    tools: list[GivenText] = field(default_factory=list)
    messages: dict[int, GivenText] = field(default_factory=dict)  # by index in the transcript

    def __iter__(self) -> Iterator[GivenText]:
        yield from filter(None, (self.prompt, self.settings, self.model))
        yield from self.tools
        yield from self.messages.values()


def texts_of_calls(attempt: Attempt, texts: Mapping[str, Any]) -> Iterator[CallTexts]:
    """Yield the texts of each of a trimmed attempt's calls whose input was recorded."""
    messages: dict[int, GivenText] = {}  # each belongs to the first node that is given it
    calls_by_node = [(step.node, step.calls) for step in attempt.steps]
    for node, calls in (*calls_by_node, ("", attempt.outside)):
        for call in calls:
            if not call.given:
                continue
            found = CallTexts(call, node)
            if prompt := texts.get(call.given.instructions):
                found.prompt = GivenText(_label("prompt", node), prompt)
            if settings := texts.get(call.given.settings):
                found.settings = GivenText(_label("settings", node), json_line(settings))
            if call.answered_by:
                found.model = GivenText(_label("model", call.name), call.answered_by)
            definitions = [texts.get(name) for name in texts.get(call.given.tools, ())]
            found.tools = sorted(_tool_text(text) for text in definitions if text)
            for start, stop in call.given.history:
                for index, message in enumerate(attempt.transcript[start:stop], start):
                    if message.get("role") == "user" and message.get("content"):
                        text = GivenText(_label("message", node), message["content"])
                        found.messages[index] = messages.setdefault(index, text)
            yield found


def texts_of_attempt(attempt: Attempt, texts: Mapping[str, Any]) -> list[GivenText]:
    """Return the distinct texts of a trimmed attempt, in the order of their first use."""
    distinct: dict[GivenText, None] = {}
    for call_texts in texts_of_calls(attempt, texts):
        distinct |= dict.fromkeys(call_texts)
    return list(distinct)


@lru_cache(maxsize=256)
def _tool_text(definition: str) -> GivenText:
    names = [name for name, _ in named_tools(parse_if_json(definition))]
    return GivenText(_label("tool", min(names, default="")), definition)


# Passages


class StoredSentence(NamedTuple):
    """One line of a passage. A sentence that was removed stays, empty, to hold its `tokens`."""

    text: str
    tokens: int = 0  # what edits here have added to the input of each call that is given it


class Passages:
    """The passages of one baseline, by name. It does not change: an edit makes another."""

    def __init__(self, lines: Mapping[str, tuple[StoredSentence, ...]] | None = None) -> None:
        self.lines = dict(lines or {})
        self._texts: dict[str, str] = {}
        self._tokens: dict[str, int] = {}
        # A label and a sentence → the passages that begin with it, the longest first.
        self._by_opening: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name in sorted(self.lines, key=lambda name: (-len(self.lines[name]), name)):
            sentences = self.sentences(name)
            self._texts[name] = "".join(sentences)
            self._tokens[name] = sum(line.tokens for line in self.lines[name])
            if sentences:
                self._by_opening[passage_label(name), sentences[0]].append(name)
        self.cut = lru_cache(maxsize=256)(self._cut)

    def sentences(self, name: str) -> tuple[str, ...]:
        return tuple(line.text for line in self.lines[name] if line.text)

    def text(self, name: str) -> str:
        """Return a passage's text, or an ellipsis for one that a merge has lost."""
        return self._texts.get(name, _LOST_PASSAGE)

    def join(self, parts: Iterable[TextPart]) -> str:
        return "".join(part if isinstance(part, str) else self.text(part["in"]) for part in parts)

    def has_all(self, parts: Iterable[TextPart]) -> bool:
        return all(name in self.lines for name in passage_names(parts))

    def added_tokens(self, parts: Iterable[TextPart]) -> int:
        """Return the tokens that edits have added to a text."""
        return sum(self._tokens.get(name, 0) for name in passage_names(parts))

    def _cut(self, given: GivenText) -> list[TextPart]:
        """Return a text as parts, which `join` turns back into it."""
        parts: list[TextPart] = []
        for piece in self._match(given):
            if isinstance(piece, str) and parts and isinstance(parts[-1], str):
                parts[-1] += piece
            else:
                parts.append(piece)
        return parts

    def _match(self, given: GivenText) -> Iterator[TextPart]:
        """Yield a text's passages, and one by one the sentences that are in none."""
        sentences = sentences_of(given.text)
        position = 0
        while position < len(sentences):
            piece: TextPart = sentences[position]
            length = 1
            for name in self._by_opening.get((given.label, sentences[position]), ()):
                passage = self.sentences(name)
                if sentences[position : position + len(passage)] == passage:
                    piece, length = {"in": name}, len(passage)
                    break
            yield piece
            position += length

    def with_shared(self, cases_by_text: Mapping[GivenText, set[str]]) -> "Passages":
        """Return these passages, and a new one for whatever else the texts of several cases share.

        A text that is the only one with its label is a passage too, as other cases may yet use it.
        """
        texts_by_label: dict[str, dict[GivenText, set[str]]] = defaultdict(dict)
        for given, case_ids in cases_by_text.items():
            texts_by_label[given.label][given] = case_ids
        lines = dict(self.lines)
        counts = Counter(map(passage_label, lines))
        for label, texts in texts_by_label.items():
            for run in dict.fromkeys(self._shared_runs(label, texts)):
                if label_kind(label) != "message" or sum(map(len, run)) > _SHORT_MESSAGE:
                    counts[label] += 1
                    name = _unused_name(f"{label}#{counts[label]}", run, lines)
                    lines[name] = tuple(map(StoredSentence, run))
        return Passages(lines)

    def _shared_runs(
        self, label: str, texts: Mapping[GivenText, set[str]]
    ) -> Iterator[tuple[str, ...]]:
        """Yield each run of sentences that are in no passage yet, and all in the same texts."""
        holders: dict[str, list[int]] = defaultdict(list)  # a sentence → the texts that have it
        first_case: dict[str, str] = {}
        shared = set()
        is_only_text = len(texts) == 1 and label_kind(label) != "message"
        for number, (given, case_ids) in enumerate(texts.items()):
            for sentence in {piece for piece in self._match(given) if isinstance(piece, str)}:
                holders[sentence].append(number)
                if is_only_text or case_ids != {first_case.setdefault(sentence, min(case_ids))}:
                    shared.add(sentence)

        groups: dict[tuple[int, ...], int] = {}
        group_of = {
            sentence: groups.setdefault(tuple(holders[sentence]), len(groups))
            for sentence in shared
        }

        def group(piece: TextPart) -> int | None:
            return group_of.get(piece) if isinstance(piece, str) else None

        for given in texts:
            for number_of_group, run in groupby(self._match(given), key=group):
                if number_of_group is not None:
                    yield tuple(map(str, run))


def _unused_name(prefix: str, sentences: tuple[str, ...], taken: Mapping[str, Any]) -> str:
    """Name a new passage by its first wording, so that two branches do not give one name to two."""
    size = _NAME_DIGEST_BYTES
    while (name := f"{prefix}-{digest(sentences, size)}") in taken:
        size += 1
    return name
