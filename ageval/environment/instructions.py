"""The sentences of a prompt that instruct a model, and the prompt without one of them.

`ageval mutate` lists them in the command's process, so this module imports no LangChain.
"""

import re
from collections.abc import Iterator

from ageval.analysis.value_diff import may_be_equal
from ageval.core.text import LIST_MARKER, sentence_spans

_LONE_TAG = re.compile(r"</?[\w -]+>")
_TITLE = re.compile(r"#+ \S+( \S+){0,3}(?<![.!?])|(\S+ ){0,3}\S+:")


def list_instructions(prompt: str) -> list[str]:
    """Return a prompt's sentences, each on one line. A short title instructs nothing."""
    sentences = [" ".join(prompt[start:stop].split()) for start, stop in _spans(prompt)]
    return [text for text in sentences if re.search(r"\w", text) and not _TITLE.fullmatch(text)]


def remove_instruction(prompt: str, sentence: str) -> str:
    """Return the prompt without a sentence. A mask in the sentence stands for any text."""
    for start, stop in reversed(list(_spans(prompt))):
        if may_be_equal(sentence, " ".join(prompt[start:stop].split())):
            prompt = prompt[:start] + prompt[stop:].lstrip(" ")
    return prompt


def _spans(prompt: str) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each sentence, without list markers and tags that stand alone."""
    for start, stop in sentence_spans(prompt, join_wrapped=True):
        if marker := LIST_MARKER.match(prompt, start):
            if marker.end() < stop:  # or else the item is empty
                yield marker.end(), stop
        elif not _LONE_TAG.fullmatch(prompt, start, stop):
            yield start, stop
