"""Reading a judge's reply. Where it could mean two things it is unreadable: nothing is guessed."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ageval.checks.judge.rubrics import OVERALL, SCORE, Rubric

_THOUGHT = "(?:think|thinking|thought|reasoning)"
_UP_TO_END_OF_THOUGHT = re.compile(rf"\A.*</{_THOUGHT}>", re.DOTALL | re.IGNORECASE)
_UNFINISHED_THOUGHT = re.compile(rf"<{_THOUGHT}>.*", re.DOTALL | re.IGNORECASE)
_THOUGHTS = re.compile(rf"<({_THOUGHT})>.*?</\1>", re.DOTALL | re.IGNORECASE)

_NUMBER = r"-?\d+(?:\.\d+)?"
_GRADE = (
    rf"(?P<value>{_NUMBER})(?![\d%]|[.,]\d|e[+-]?\d)"
    rf"(?:\**[ ]*(?:/|\(?out of)[ ]*(?P<top>{_NUMBER}))?"
)
# After a number, these make it a range or a level of the rubric, not a verdict.
_NO_VERDICT = re.compile(
    r"[ *\"]*(?:(?:[-–~]|to|or)[ ]*\d|=|(?:means|if|when|indicates|would|requires|is for)\b)",
    re.IGNORECASE,
)
_WORDS = r"(?:score|rating|grade|점수|평점)"
_COLON = r"[ *_]*(?:\([^()\n]*\))?[ *_]*[:=：][\s*_\[\"']*"
_BOUND = r"(?:max|maximum|min|minimum|passing|perfect|highest|lowest|possible|example|confidence)"
_PLAIN_LABEL = rf"(?<![\w-]){_WORDS}{_COLON}(?!(?<=\n)1\. +\S)"  # not a list's first item
_IN_A_SENTENCE = rf"\b{_WORDS}(?: is|(?P<of> of)|,|는|은)[ *]+"
_GIVES = r"(?:giv|gave|assign|award|rate|deserv|earn|get|receiv|merit|warrant|has\b|with\b)"
_GIVEN = re.compile(rf"\b{_GIVES}\w* (?:[\w*]+ ){{1,5}}\**\Z", re.IGNORECASE)
_DOUBT = r"(?:not|cannot|never|hardly|if|unless|only|could|might|(?<!\bI )would)"
_DOUBT_BEFORE = re.compile(rf"(?:n['’]t\b|\b{_DOUBT}\b|\bto {_GIVES})[^.!?\n;,]*\Z", re.IGNORECASE)
_DOUBT_AFTER = re.compile(r"[^.!?\n]{0,8}(?:아니|아닙|않|못)")
_FINAL = re.compile(r"\b(?:final|최종)\b[^.{}]{0,40}\Z", re.IGNORECASE)
_UP_TO_REASON = re.compile(rf'\s*(?:```json\s*)?\{{\s*(?:"[^"]+":\s*{_NUMBER},\s*)+"reason"')
# "Clarity score: 4", "Clarity - score: 4" and "Score (clarity): 4" each grade only a part.
_OF_THE_WHOLE = (
    r"(?:the|a|an|my|its|this|with|and|so|final|overall|total|answer|answer's|good|최종)"
)
_PART_BEFORE = re.compile(
    rf"\b(?!{_OF_THE_WHOLE}\b)[a-z][\w']*(?: \d)?[*_]*(?: ?[:–-])?[ *_]+\Z", re.IGNORECASE
)
_PART_WITHIN = re.compile(r"\((?![^)]*\d|overall|final)[^)]*\)")
_ANOTHER_NUMBER = re.compile(rf"[\]*]*(?:,| and)? +[\[*]*{_NUMBER}[\]*.]*[ ]*(?:\n|\Z)")
_SECOND_ANSWER = re.compile(r"\b(?:[Aa]ssistant|Answer|Response|Model|Output) \(?[2Bb]\b\D{0,30}\d")
_ALONE = re.compile(rf"[\s*\[]*{_GRADE}[*\]]*점?\.?[ ]*(?:\([^()\n]*\))?[ ]*(?:\r?\n|\Z)")


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        name = _normal(key)
        found[name] = value if found.get(name, value) == value else None
    return found


_decoder = json.JSONDecoder(strict=False, object_pairs_hook=_unambiguous)


class Unreadable(Exception):
    """The reply states no score on the rubric's scale."""


@dataclass(frozen=True)
class Reply:
    """What a judge said, and whether its length limit cut it off."""

    text: str
    is_cut: bool = False

    def finished_text(self) -> str:
        """The text. Of one that was cut off, only JSON that got as far as its reason counts."""
        if self.is_cut and not _UP_TO_REASON.match(without_thoughts(self.text)):
            raise Unreadable("it was cut off at its length limit (raise max_tokens)")
        return self.text


@dataclass(frozen=True)
class Verdict:
    """The scores that a reply states, with its reason."""

    scores: dict[str, float]  # by criterion
    reason: str = ""


def read_verdict(reply: str, rubric: Rubric, shown: str = "") -> Verdict:
    """Read JSON, else JSON within prose, else labelled scores. `shown` is the judge's prompt."""
    data = _whole_object(reply)
    if data is None:
        reply = without_thoughts(reply)
        data = _whole_object(reply)
    if data is None:
        data, reply = _object_in_prose(_without_echo(reply, rubric.text), rubric, shown)
    if data is None:
        if _SECOND_ANSWER.search(reply):
            raise Unreadable("it grades two answers")
        stated = {name: _labelled(reply, name, rubric, shown) for name in rubric.criteria}
        return Verdict(_on_scale(stated, rubric), " ".join(reply.split()))
    reason = data.get("reason") or data.get("reasoning") or data.get("explanation")
    scores = _on_scale(_stated(data, rubric), rubric)
    return Verdict(scores, reason if isinstance(reason, str) else "")


def _normal(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def without_thoughts(reply: str) -> str:
    reply = _UP_TO_END_OF_THOUGHT.sub("", _THOUGHTS.sub("", reply))
    return _UNFINISHED_THOUGHT.sub("", reply)


def _without_echo(reply: str, rubric: str) -> str:
    """Drop the rubric's own sentences, which may name scores, where the judge repeats them."""
    for sentence in re.split(r"\n|(?<=[.;])\s+", rubric):
        if len(sentence.split()) > 2 and re.search(r"\d", sentence):
            reply = re.sub(re.escape(sentence.strip(" .;")), "…", reply, flags=re.IGNORECASE)
    return reply


def _whole_object(reply: str) -> dict[str, Any] | None:
    try:
        data = _decoder.decode(reply.strip().removeprefix("```json").strip("`").strip())
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def _objects(text: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    end = 0
    for opening in re.finditer(r'\{\s*"', text):
        if opening.start() >= end:
            try:
                data, end = _decoder.raw_decode(text, opening.start())
            except (ValueError, RecursionError):
                continue
            yield opening.start(), end, data


def _object_in_prose(text: str, rubric: Rubric, shown: str) -> tuple[dict[str, Any] | None, str]:
    """The object that holds the verdict, and the prose without any object."""
    found, final, prose = [], [], text
    for start, end, data in _objects(text):
        prose = prose.replace(text[start:end], "…")
        quoted = "".join(text[start:end].split()) in "".join(shown.split())
        is_part = re.search(r'":[\s\[]*\Z', text[max(0, start - 20) : start])  # of cut-off JSON
        if not (quoted or is_part) and any(
            value is not None for value in _stated(data, rubric).values()
        ):
            found.append(data)
            if _FINAL.search(text[max(0, start - 60) : start]):
                final.append(data)
    scores = [_stated(data, rubric) for data in final or found]
    if scores and not final and SCORE in rubric.criteria:
        labels = re.finditer(rf"^[#* ]*{_PLAIN_LABEL}{_GRADE}", prose, re.I | re.M)
        scores += [{SCORE: float(each["value"])} for each in labels if _is_verdict(each, shown)]
    found = final or found
    if any(each != scores[0] for each in scores):
        raise Unreadable("it gives different scores")
    return (found[-1] if found else None), prose


def _stated(data: dict[str, Any], rubric: Rubric) -> dict[str, Any]:
    if isinstance(data.get("scores"), dict):
        data = {**data["scores"], **data}
    values = {name: data.get(_normal(name)) for name in rubric.criteria}
    return {name: v.get(SCORE) if isinstance(v, dict) else v for name, v in values.items()}


def _labels(name: str) -> list[str]:
    """How a criterion's score may be introduced, the surest way first."""
    own = re.escape(_normal(name)).replace("_", "[ _-]")
    as_key = rf"[\"']{own}[\"']\s*:\s*[\"']?(?=[^\n]*[,}}]|[^\n]*\n)"  # of JSON that was cut off
    headline = rf"\b(?:(?:overall|final|최종)[ _]{_WORDS}|overall){_COLON}"
    if name != SCORE:
        named = rf"\b{own}(?:[ _]{_WORDS})?{_COLON}"
        return [as_key, named, headline] if name == OVERALL else [as_key, named]
    return [as_key, headline, _PLAIN_LABEL, _IN_A_SENTENCE]


def _labelled(text: str, name: str, rubric: Rubric, shown: str) -> str | None:
    for label in _labels(name):
        matches = re.finditer(label + _GRADE, text, re.IGNORECASE)
        if label == _IN_A_SENTENCE:
            matches = filter(_is_asserted, matches)
        found = [match for match in matches if _is_verdict(match, shown)]
        grades = {_number(_grade(match), rubric) for match in found}
        if len(grades) > 1 or any(_ANOTHER_NUMBER.match(text, match.end()) for match in found):
            raise Unreadable("it gives different scores")
        if found and label in (_PLAIN_LABEL, _IN_A_SENTENCE) and all(map(_is_of_a_part, found)):
            raise Unreadable("it scores only a part")
        if found:
            return _grade(found[0])
    alone = _ALONE.match(text) if name == SCORE else None
    another = alone and any(map(_ALONE.match, text[alone.end() :].splitlines()))
    return _grade(alone) if alone and not another else None


def _is_of_a_part(match: re.Match[str]) -> bool:
    before = match.string[max(0, match.start() - 40) : match.start()]
    return bool(_PART_BEFORE.search(before) or _PART_WITHIN.search(match[0]))


def _is_asserted(match: re.Match[str]) -> bool:
    """A sentence may name a score that it does not give: "it falls short of a score of 4"."""
    before = match.string[max(0, match.start() - 80) : match.start()]
    doubted = _DOUBT_BEFORE.search(before) or _DOUBT_AFTER.match(match.string, match.end())
    return not doubted and (not match["of"] or bool(_GIVEN.search(before)))


def _is_verdict(match: re.Match[str], shown: str) -> bool:
    text = match.string
    before = text[max(0, match.start() - 20) : match.start()]
    if _NO_VERDICT.match(text, match.end()) or re.search(rf"\b{_BOUND} \Z", before, re.IGNORECASE):
        return False
    # The answer under test may name a score for itself, and the judge may quote that.
    opens_line = not re.search(r"[^\s*#_-][^\n]*\Z", before)
    return opens_line or match[0].lower() not in shown.lower()


def _grade(match: re.Match[str]) -> str:
    return f"{match['value']}/{match['top']}" if match["top"] else match["value"]


def _number(value: Any, rubric: Rubric) -> float | None:
    if isinstance(value, str) and (match := re.fullmatch(_GRADE, value.strip())):
        if match["top"] and float(match["top"]) != rubric.scale[1]:
            raise Unreadable(f"{value} is on another scale")
        return float(match["value"])
    return value if type(value) in (int, float) else None


def _on_scale(stated: dict[str, Any], rubric: Rubric) -> dict[str, float]:
    low, high = rubric.scale
    scores = {}
    for name, value in stated.items():
        number = _number(value, rubric)
        if number is None:
            if name in rubric.minimums or name == rubric.criteria[-1]:
                raise Unreadable("it gives no score" + ("" if name == SCORE else f" for {name}"))
        elif low <= number <= high:
            scores[name] = float(number)
        else:
            raise Unreadable(f"{number} is outside the scale, {low:g} to {high:g}")
    return scores
