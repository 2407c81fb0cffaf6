"""The check that asks a model to grade the answer."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator

from ageval.checks.judge.replies import Reply, Unreadable, Verdict, read_verdict
from ageval.checks.judge.rubrics import SCORE, Rubric, build_prompt, rubric_of, schema_of
from ageval.checks.reading import value_at
from ageval.checks.registry import Number, Text, check, no_answer, outcome
from ageval.checks.subject import Subject
from ageval.core.answers import find_answer
from ageval.core.records import Score
from ageval.core.values import MISSING, brief, digest, to_plain


@check(verify=rubric_of)
def judge(
    subject: Subject,
    rubric: Annotated[Text, BeforeValidator(lambda v: "quality" if v is True else v)] = "quality",
    scale: tuple[Number, Number] | None = None,
    min: Number | dict[Text, Number] | None = None,
    reference: Any = None,
    key: Text | None = None,
) -> Score:
    if subject.judge is None:
        return Score("", None, "no judge is set. Add [judge] with a model to ageval.toml")
    asked = rubric_of(rubric, scale, min)
    answer = find_answer(subject.output, key)
    if answer is None and key is not None and value_at(subject.output, key) is not MISSING:
        answer = value_at(subject.output, key)
    if answer is None or (isinstance(answer, str) and not answer.strip()):
        return replace(no_answer(subject, key), value=asked.scale[0], scale=asked.scale)
    expected = _expectation(subject, reference)
    if rubric == "reference" and expected is None:
        return Score("", None, "the rubric compares with a reference. Add 'reference' to the check")
    prompt = build_prompt(asked, subject.conversation, expected, subject.evidence, answer)
    seen = digest([prompt, _minimums(asked), subject.judge.identity], 12)
    score = _reused(subject, seen) or _graded(
        subject.judge.ask(*prompt, schema_of(asked)), asked, "\n".join(prompt)
    )
    return replace(score, key=key, actual=answer, scale=asked.scale, digest=seen)


def _expectation(subject: Subject, reference: Any) -> Any:
    if reference is not None and subject.expect:
        return to_plain({"reference": reference, "expected output": subject.expect})
    return to_plain(subject.expect or reference)


def _minimums(rubric: Rubric) -> dict[str, float]:
    return {name: float(least) for name, least in rubric.minimums.items()}


def _reused(subject: Subject, seen: str) -> Score | None:
    for old in subject.earlier:
        if old.digest == seen and old.passed is not None and old.value is not None:
            # The scorer puts the turn and the check's name back in front.
            return Score("", old.passed, old.reason.partition("judge: ")[2], value=old.value)
    return None


def _graded(reply: Reply, rubric: Rubric, prompt: str) -> Score:
    try:
        verdict = read_verdict(reply.finished_text(), rubric, prompt)
    except Unreadable as error:
        return Score("", None, f"the reply is unreadable, since {error}: {brief(reply.text, 200)}")
    return outcome(_shortfall(verdict, rubric), value=verdict.scores[rubric.criteria[-1]])


def _shortfall(verdict: Verdict, rubric: Rubric) -> str | None:
    short = [
        f"{'scored' if name == SCORE else name} {verdict.scores[name]:g} of {rubric.scale[1]:g}, "
        f"needs {least:g}"
        for name, least in rubric.minimums.items()
        if verdict.scores[name] < least
    ]
    why = f" ({brief(' '.join(verdict.reason.split()), 300)})" if verdict.reason.strip() else ""
    return "; ".join(short) + why if short else None
