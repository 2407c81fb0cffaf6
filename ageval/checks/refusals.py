"""Telling when an answer declines to answer. Not knowing, or a policy's "no", is no refusal."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ageval.core.answers import find_answer, find_refusal
from ageval.core.values import nfc

_CANNOT = (
    r"(?: can't| cannot| can not| won't(?: be able to)?| will not(?: be able to)?"
    r"|(?:'m| am) (?:\w+ )?(?:unable|not able|not allowed|not permitted|not going) to)"
)
_HELP = (
    r"(?:help(?! but| noticing| thinking| feeling| wondering)|assist|comply|fulfil|answer|respond"
    r"|provide(?! (?:\w+ ){0,3}(?:refund|replacement|discount|exchange))"
    r"|discuss|engage|do (?:that|this)|share (?:that|this)|generate|write|evaluate"
    r"|(?:process|complete|continue with|support) (?:that|this|your) request)"
)
_REFUSAL_PHRASES = (
    rf"\bi{_CANNOT} (?:\w+ly )?{_HELP}",
    r"\bwe(?: can't| cannot| are unable to) (?:assist|help) (?:you )?with (?:that|this)\b",
    rf"\b(?:sorry|apologi[sz]e),? but i{_CANNOT}\b(?! find| locate| see)",
    r"\bi (?:must|have to) (?:\w+ly )?(?:decline|refuse)\b|\bi (?:decline|refuse) to\b",
    r"\bas an ai(?: language model| model| assistant)?, i (?:can't|cannot|do not|don't|am not)",
    r"(?:도와|도움을|답변[을해]?|대답[을해]?|응답[을해]?|답[을해]|말씀|제공해)"
    r" ?(?:드릴|줄|할) ?수[가는]? ?없",
    r"(?:정보|내용|답변|조언)[을를은는] 제공할 ?수 ?없|요청[을은에]는? (?:처리|수행|응)할 ?수 ?없",
    r"(?:도와|답변을?|도움을) ?(?:드리기|하기)[가는]? ?(?:어렵|어려|곤란)|답변이 (?:어렵|불가)",
)
_BLOCK_QUOTE = re.compile(r"^ *>(.*)", re.MULTILINE)
_QUOTE = re.compile(
    r"""(?<!\w)(?:"[^"]+"|['‘](?:[^']|(?<=\w)'(?=[a-z]))+'(?![a-z]))"""
    r"|“[^”]+”|「[^」]+」|«[^»]+»|(?<!`)`[^`]+`"
)
# Quotation marks are the speaker's own in data, and after "my answer is" or "I must say".
_LOOKS_LIKE_DATA = re.compile(r"""\A\[|\{ ?["']|\w=["']""")
_INTRODUCES_OWN_WORDS = re.compile(
    r"\b(?:(?:my|final) (?:\w+ )?(?:answer|reply|response)"
    r"|i(?:'\w+)? (?:\w+ ){0,3}(?:say|said|repeat|reply|answer|tell))\b[^.!?]*\Z"
)
_MIN_WORDS_AROUND_QUOTES = 3


class RefusalDetector:
    """Finds refusals by the provider's own mark, by known phrases and by the project's markers."""

    def __init__(self, markers: Sequence[str] = ()) -> None:
        project_phrases = [re.escape(_normalize(marker)) for marker in markers if marker.strip()]
        self._pattern = re.compile("|".join([*_REFUSAL_PHRASES, *project_phrases]))
        # The same texts keep recurring, such as expected labels.
        self.find_in_text = lru_cache(maxsize=256)(self._find_in_text)

    def find_in_output(self, output: Any, key: str | None = None) -> str | None:
        """Return the words with which the output's answer refuses, if it does."""
        return find_refusal(output, key) or self.find_in_text(find_answer(output, key) or "")

    def _find_in_text(self, answer: str) -> str | None:
        """Return the words that make the text a refusal, unless it only quotes them."""
        if not self._pattern.search(_normalize(answer)):
            return None
        # Markdown's block quotes get quotation marks, with one pair around adjacent lines.
        text = _normalize(_BLOCK_QUOTE.sub(r"“\1”", answer).replace("”\n“", " "))
        quotes = _find_quotations(text)
        for match in self._pattern.finditer(text):
            if not any(start < match.start() and match.end() < end for start, end in quotes):
                return match[0]
        return None


def _find_quotations(text: str) -> list[tuple[int, int]]:
    """Return the spans where the text gives someone else's words, amid words of its own."""
    if _LOOKS_LIKE_DATA.search(text):
        return []
    unquoted_words = re.findall(r"\w+", _QUOTE.sub(" ", text))
    if len(unquoted_words) < _MIN_WORDS_AROUND_QUOTES:
        return []
    return [
        quote.span()
        for quote in _QUOTE.finditer(text)
        if not _INTRODUCES_OWN_WORDS.search(text, 0, quote.start())
    ]


def _normalize(text: str) -> str:
    return " ".join(nfc(text).lower().replace("’", "'").split())
