"""An attempt's requests to models, each as its texts and their shares of the reported tokens.

A provider says only how many tokens a whole request had. They are shared out like this:

1. A text that the attempt has sent to this model before keeps the tokens that it had then.
2. The tokens that are left go to the new messages, in proportion to their estimated sizes. In a
   tool loop that is one reply and its results, so a large result is measured and not guessed.
3. Where that cannot be, as in a first call, all the texts share in proportion to their sizes.
4. Tokens far beyond those sizes are `unknown`: the record does not hold what they were for.
"""

import math
import re
import string
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from ageval.analysis.hotspots.clocks import AttemptClock
from ageval.core.answers import content_text
from ageval.core.instructions import split_off_paragraphs
from ageval.core.nested import parse_if_json
from ageval.core.records import CAPTURE_FULL, Attempt, Call, ModelInput, Step
from ageval.core.tools import named_tools
from ageval.core.values import as_list, canonical_json, digest, format_call

PartKind = Literal[
    "prompt", "tool_definition", "tool_result", "input", "history", "output", "unknown"
]
MESSAGE_KINDS = ("input", "history", "tool_result")

# Estimates, in tokens. Only their ratios matter, except to say what is `unknown`.
_PER_BYTE = 0.22
_PER_SYMBOL = 0.4  # more, for a digit or a punctuation mark
_PER_WIDE_BYTE = 0.25  # more, for each byte of a character after its first
_PER_DEFINITION_BYTE = 0.25  # providers rewrite a tool's JSON, mostly with fewer symbols
_PER_MESSAGE = 4
_PER_MEDIA_BLOCK = 800
_SYMBOLS = (string.digits + string.punctuation).encode()
_MEDIA_TYPE = re.compile("(input_)?(image|audio|video|file|document|media)(_url)?")
_BLOCKS_READ_ELSEWHERE = ("text", "tool_use", "tool_call", "function_call")
_OPAQUE_KEYS = {"signature", "encrypted_content", "extras"}  # long, and no measure of tokens
_WITHOUT_DIGITS = str.maketrans("", "", string.digits)

# Texts take at most so many times their estimate. A log or a stream is known to leave things out.
_MOST_IF_RECORDED = 2.0
_MOST_IF_PARTLY_RECORDED = 1.25
_LEAST_FOR_NEW_MESSAGES = 0.1


@dataclass(slots=True, eq=False)
class RequestText:
    """One text of a request. The calls of an attempt that carry a message share its object."""

    kind: PartKind
    name: str
    content: str
    size: float  # its estimated tokens
    key: str  # what a cache compares: all of a text that `is_divisible`, and else a digest
    identity: Any  # the same for texts that have the same tokens, as prompts do with another time
    asked: str = ""  # for a tool's result, the call that it answers

    @property
    def is_divisible(self) -> bool:
        """Whether its start may be repeated without the rest, as that of a template is."""
        return self.kind in ("prompt", "input")


@dataclass(slots=True, eq=False)
class SentRequest:
    """One call to a model, with its texts in the order in which a cache reads them."""

    step: Step
    call: Call
    texts: list[RequestText]
    keys: tuple[str, ...]  # of those texts
    tokens: list[int] = field(default_factory=list)  # of each text
    unknown: int = 0  # the other input tokens
    repeated: int = 0  # the input tokens that repeat an earlier request; see `cacheable.py`

    @property
    def input_tokens(self) -> int:
        return self.call.input_tokens or 0


def read_requests(
    attempt: Attempt, texts: Mapping[str, Any], masks_clocks: bool = False
) -> list[SentRequest]:
    """Return an attempt's calls that reported tokens, with those shared out among their texts."""
    steps = (*attempt.steps, Step("", calls=attempt.outside))
    calls = [(step, call) for step in steps for call in step.calls if call.tokens]
    if not calls:
        return []
    reader = _TextReader(attempt, texts, masks_clocks)
    most = _MOST_IF_RECORDED if attempt.capture_level == CAPTURE_FULL else _MOST_IF_PARTLY_RECORDED
    sharers: dict[str, _TokenSharer] = defaultdict(lambda: _TokenSharer(most))
    requests = []
    for step, call in calls:
        sent = reader.read(call.given) if call.given and call.input_tokens else []
        request = SentRequest(step, call, sent, tuple([text.key for text in sent]))
        sharers[call.name].share(request)
        requests.append(request)
    return requests


# The texts


def message_text(message: Mapping[str, Any]) -> str:
    """Return a message's words and tool calls, as a person would read them."""
    content = message.get("content")
    lines = [content_text(content) if isinstance(content, str | list | None) else str(content)]
    for block in content if isinstance(content, list) else ():
        if _is_media(block):
            lines.append(f"[{block['type']}]")
        elif isinstance(block, dict) and block.get("type") not in _BLOCKS_READ_ELSEWHERE:
            lines.append(canonical_json({key: block[key] for key in block.keys() - _OPAQUE_KEYS}))
    lines += _calls_asked_in(message).keys()
    return "\n".join(filter(None, lines))


def message_size(message: Mapping[str, Any], text: str) -> float:
    """Estimate the tokens of a message with this `message_text`."""
    return _text_size(text) + _PER_MESSAGE + _PER_MEDIA_BLOCK * len(_media_blocks(message))


def media_digest(message: Mapping[str, Any]) -> str:
    """Return what tells a message's images, sounds and files from others, or "" if it has none."""
    media = _media_blocks(message)
    return digest(media) if media else message.get("media", "")


def _media_blocks(message: Mapping[str, Any]) -> list[Any]:
    content = message.get("content")
    return list(filter(_is_media, content)) if isinstance(content, list) else []


def _is_media(block: Any) -> bool:
    return isinstance(block, dict) and bool(_MEDIA_TYPE.fullmatch(str(block.get("type"))))


def _calls_asked_in(message: Mapping[str, Any]) -> dict[str, str]:
    """Return each tool call that a message asks for, written out, with the name of its tool."""
    return {
        format_call(call["name"], call.get("args")): call["name"]
        for call in message.get("tool_calls") or ()
    }


def _text_size(text: str) -> float:
    data = text.encode(errors="replace")
    symbols = len(data) - len(data.translate(None, _SYMBOLS))
    wide_bytes = len(data) - len(text)
    return len(data) * _PER_BYTE + symbols * _PER_SYMBOL + wide_bytes * _PER_WIDE_BYTE


@lru_cache(maxsize=256)
def _measure_prompt(text: str) -> tuple[float, str]:
    """Return a prompt's size, and its identity, which a clock or a counter does not change."""
    return _text_size(text) + _PER_MESSAGE, text.translate(_WITHOUT_DIGITS)


@lru_cache(maxsize=1024)
def _definition_text(definition: str, key: str) -> RequestText:
    name = ", ".join(name for name, _ in named_tools(parse_if_json(definition)))
    size = len(definition.encode(errors="replace")) * _PER_DEFINITION_BYTE
    return RequestText("tool_definition", name, definition, size, key, definition)


class _TextReader:
    """Turns the `ModelInput`s of one attempt into texts."""

    def __init__(self, attempt: Attempt, texts: Mapping[str, Any], masks_clocks: bool) -> None:
        self._texts = texts
        self._clock = AttemptClock(attempt)
        self._masks_clocks = masks_clocks
        self._messages = list(self._read_messages(attempt.transcript))
        self._definitions: dict[tuple[str, str], list[RequestText]] = {}

    def read(self, given: ModelInput) -> list[RequestText]:
        """Return the definitions, then the instructions, and then the messages."""
        texts: list[RequestText] = []
        for start, stop in given.history:
            texts += self._messages[start:stop]
        for position, prompt in self._read_instructions(given):
            texts.insert(position, prompt)
        setup = given.tools, given.settings
        if setup not in self._definitions:
            self._definitions[setup] = list(self._read_definitions(given))
        return self._definitions[setup] + texts

    def _read_definitions(self, given: ModelInput) -> Iterator[RequestText]:
        # The record lacks the tools' order, so they are repeated all together or not at all.
        for name in as_list(self._texts.get(given.tools) or None):
            yield _definition_text(str(self._texts.get(name, "")), given.tools)
        for setting, value in self._texts.get(given.settings, {}).items():
            if isinstance(value, str) and '"properties"' in value:  # the schema of an answer
                size = len(value) * _PER_DEFINITION_BYTE
                yield RequestText("prompt", setting, value, size, value, value)

    def _read_instructions(self, given: ModelInput) -> Iterator[tuple[int, RequestText]]:
        """Yield each system message with the number of messages before it, the last one first."""
        content = self._texts.get(given.instructions) or ""
        key = self._clock.as_compared(content, given.clock, self._masks_clocks)
        for position, paragraphs in reversed(given.later_instructions):
            content, later_content = split_off_paragraphs(content, paragraphs)
            key, later_key = split_off_paragraphs(key, paragraphs)
            yield position, _prompt_text(later_content, later_key)
        if content:
            yield 0, _prompt_text(content, key)

    def _read_messages(self, transcript: Sequence[Any]) -> Iterator[RequestText]:
        unanswered: dict[str, str] = {}
        for index, message in enumerate(transcript):
            role, content = message.get("role"), message_text(message)
            # A baseline keeps the size of a message that it shortens, and a digest of its media.
            size = message.get("size") or message_size(message, content)
            media_key = media_digest(message)
            text = RequestText("input", "user", content, size, "", index)
            if role == "assistant":
                text.kind, text.name = "history", "assistant"
                unanswered = _calls_asked_in(message)
            elif role in ("tool", "function"):
                text.kind = "tool_result"
                text.asked, text.name = _take_answered(unanswered, message.get("name"))
            if not text.is_divisible:
                text.key = digest([role, content, media_key])
            else:
                words = content_text(message.get("content")) if media_key else content
                text.key = self._clock.as_compared(words, message.get("clock"), self._masks_clocks)
                if media_key:  # it follows the words, and is as long as its share of the tokens
                    length = (size - _text_size(words)) / _PER_BYTE
                    text.key += media_key * math.ceil(length / len(media_key))
            yield text


@lru_cache(maxsize=256)
def _prompt_text(content: str, key: str) -> RequestText:
    size, identity = _measure_prompt(content)
    return RequestText("prompt", "system", content, size, key, identity)


def _take_answered(unanswered: dict[str, str], tool: str | None) -> tuple[str, str]:
    """Remove the call that a result answers, and return it with its tool. Results come in order."""
    for call, name in unanswered.items():
        if tool in (None, name):
            del unanswered[call]
            return call, name
    return "", tool or "tool"


# Their tokens


class _TokenSharer:
    """Shares out the input tokens of one attempt's calls to one model, in their order."""

    def __init__(self, most_per_estimate: float) -> None:
        self._most_per_estimate = most_per_estimate
        self._tokens: dict[Any, int] = {}  # by the identity of a text that was sent before
        self._unknown: dict[str, int] = {}  # in each node's latest call

    def share(self, request: SentRequest) -> None:
        """Fill in a request's `tokens` and `unknown`."""
        tokens = self._share_growth(request) or self._share_all(request)
        request.tokens = tokens
        request.unknown = self._unknown[request.step.node] = request.input_tokens - sum(tokens)
        self._tokens.update(zip([text.identity for text in request.texts], tokens, strict=True))

    def _share_growth(self, request: SentRequest) -> list[int] | None:
        """Give the new messages what the known texts leave, if that can be right."""
        tokens = [self._tokens.get(text.identity, -1) for text in request.texts]
        new = {index: request.texts[index] for index, known in enumerate(tokens) if known < 0}
        if len(new) == len(tokens) or any(text.kind not in MESSAGE_KINDS for text in new.values()):
            return None
        known_tokens = sum(tokens) + len(new) + self._unknown.get(request.step.node, 0)
        growth = request.input_tokens - known_tokens
        sizes = [text.size for text in new.values()]
        if not new or growth < _LEAST_FOR_NEW_MESSAGES * sum(sizes):
            return None
        for index, share in zip(new, _share_by(sizes, growth, _MOST_IF_RECORDED), strict=True):
            tokens[index] = share
        return tokens

    def _share_all(self, request: SentRequest) -> list[int]:
        sizes = [self._tokens.get(text.identity, text.size) for text in request.texts]
        most = 1 if self._unknown.get(request.step.node) else self._most_per_estimate
        return _share_by(sizes, request.input_tokens, most)


def _share_by(sizes: Sequence[float], tokens: int, most_per_estimate: float) -> list[int]:
    """Return whole shares of some tokens. If those are too many, each text gets only its size."""
    total = sum(sizes)
    scale = tokens / total if 0 < tokens <= most_per_estimate * total else 1
    shares, given, running = [], 0, 0.0
    for size in sizes:
        running += size * scale
        shares.append(min(round(running), tokens) - given)
        given += shares[-1]
    return shares
