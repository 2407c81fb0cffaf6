"""Telling when an answer declines to answer. Not knowing, or a policy's "no", is no refusal."""

import re
from collections.abc import Sequence
from functools import lru_cache

from ageval.values import nfc

_CANNOT = (
    r"(?: can't| cannot| can not| won't(?: be able to)?| will not(?: be able to)?"
    r"|(?:'m| am) (?:\w+ )?(?:unable|not able|not allowed|not permitted|not going) to)"
)
_SERVE = (
    r"(?:help(?! but| noticing| thinking| feeling| wondering)|assist|comply|fulfil|answer|respond"
    r"|provide(?! (?:\w+ ){0,3}(?:refund|replacement|discount|exchange))"
    r"|discuss|engage|do (?:that|this)|share (?:that|this)|generate|write|evaluate"
    r"|(?:process|complete|continue with|support) (?:that|this|your) request)"
)
_MARKERS = (
    rf"\bi{_CANNOT} (?:\w+ly )?{_SERVE}",
    r"\bwe(?: can't| cannot| are unable to) (?:assist|help) (?:you )?with (?:that|this)\b",
    rf"\b(?:sorry|apologi[sz]e),? but i{_CANNOT}\b(?! find| locate| see)",
    r"\bi (?:must|have to) (?:\w+ly )?(?:decline|refuse)\b|\bi (?:decline|refuse) to\b",
    r"\bas an ai(?: language model| model| assistant)?, i (?:can't|cannot|do not|don't|am not)",
    r"(?:도와|도움을|답변[을해]?|대답[을해]?|응답[을해]?|답[을해]|말씀|제공해)"
    r" ?(?:드릴|줄|할) ?수[가는]? ?없",
    r"(?:정보|내용|답변|조언)[을를은는] 제공할 ?수 ?없|요청[을은에]는? (?:처리|수행|응)할 ?수 ?없",
    r"(?:도와|답변을?|도움을) ?(?:드리기|하기)[가는]? ?(?:어렵|어려|곤란)|답변이 (?:어렵|불가)",
)


class Refusals:
    def __init__(self, markers: Sequence[str] = ()) -> None:
        own = [re.escape(_comparable(marker)) for marker in markers if marker.strip()]
        self._pattern = re.compile("|".join([*_MARKERS, *own]))
        self.find = lru_cache(maxsize=256)(self._find)  # expected labels, for one, keep recurring

    def _find(self, answer: str) -> str | None:
        """The words that make the answer a refusal, if it is one."""
        match = self._pattern.search(_comparable(answer))
        return match[0] if match else None


def _comparable(text: str) -> str:
    return " ".join(nfc(text).lower().replace("’", "'").split())
