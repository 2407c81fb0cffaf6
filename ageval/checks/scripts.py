"""Checks of the writing system that the answer uses."""

import re
import unicodedata
from typing import Literal

from ageval.checks.registry import Share, text_check
from ageval.core.values import brief

Script = Literal[
    "hangul", "latin", "han", "kana", "cyrillic", "greek", "arabic", "hebrew", "thai", "devanagari"
]

_UNICODE_NAMES = {"han": ("CJK",), "kana": ("HIRAGANA", "KATAKANA")}
_CODE_BLOCK = re.compile(r"(`{3,}|~{3,}(?=\w*\n)).*?(?:\1|\Z)", re.DOTALL)
_NOT_PROSE = re.compile(r"`[^`\n]+`|https?://[!-~]+")


def _is_in(script: str, character: str) -> bool:
    name = unicodedata.name(character, "")
    return any(word in name for word in _UNICODE_NAMES.get(script, (script.upper(),)))


@text_check()
def script_share(answer: str, script: Script, min: Share = 0.5) -> str | None:
    prose = _NOT_PROSE.sub("", _CODE_BLOCK.sub("", answer))
    letters = [character for character in prose if character.isalpha()]
    if not letters:
        return f"the answer has no prose: {brief(answer)}"
    share = sum(_is_in(script, letter) for letter in letters) / len(letters)
    fault = f"{share:.1%} of the prose is {script}, needs {min:.1%}: {brief(answer)}"
    return fault if share < min else None


@text_check(finding_means=False)
def no_script_in_code(answer: str, script: Script) -> str | None:
    for block in _CODE_BLOCK.finditer(answer):
        for line in block[0].splitlines():
            if any(character.isalpha() and _is_in(script, character) for character in line):
                return f"a code block has {script}: {brief(line.strip())}"
    return None
