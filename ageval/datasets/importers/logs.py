"""Logs of OpenAI-style conversations, as a run."""

import json
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from ageval.analysis.run import Run
from ageval.core.answers import content_text
from ageval.core.cases import Case
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import Attempt, Call, Manifest, Score, Step
from ageval.core.redaction import Redactor
from ageval.core.values import MISSING, as_list, brief, digest, lookup, nfc, to_plain
from ageval.datasets.golden.documents import parse_json, read_json, read_jsonl
from ageval.datasets.golden.source import Source
from ageval.datasets.importers.kinds import Kind, kind_of

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
# As Anthropic, Bedrock, LangChain's blocks and the JavaScript clients write them.
_OTHER_CALLS = ("tool_use", "toolUse", "tool_call", "tool-call", "toolCalls", "toolInvocations")
_VERDICTS = {
    **dict.fromkeys(("1", "1.0", "true", "pass", "passed"), True),
    **dict.fromkeys(("0", "0.0", "false", "fail", "failed"), False),
}

Message = dict[str, Any]


@dataclass(frozen=True)
class Keys:
    """Where a record holds each part. Each is named after its flag, and may be a dotted path."""

    id: str
    trial: str | None
    passed: str
    messages: str


@dataclass(frozen=True)
class _Logged:
    """One conversation of a log, as an attempt."""

    line: int
    opening: str  # what the user said first
    attempt: Attempt


def import_logs(path: Path, keys: Keys, redactor: Redactor, encoding: str = "utf-8") -> Run:
    try:
        tasks = _read_tasks(Source(path, encoding), keys)
    except AgevalError:
        _refuse_other_kind(path)
        raise
    trials = min(map(len, tasks.values()))  # a log cannot be resumed, so it lacks none
    run = Run(Manifest(redactor.text(path.name), trials=trials, remote=True))
    for name, logged in tasks.items():
        ordered = [logged[trial] for trial in sorted(logged, key=lambda t: (type(t) is str, t))]
        case = redactor.case(Case(id=name, input=ordered[0].opening or name))
        # A task is known by its id alone: a simulated user words it differently in each trial.
        run.add_case(case, digest(["logged", name]))
        for number, each in enumerate(ordered):
            each.attempt.case, each.attempt.trial = case.id, number
            run.add_line(case.id, redactor.line(each.attempt))
    return run


def _refuse_other_kind(path: Path) -> None:
    """What a file is says more than what each of its lines lacks."""
    kind = kind_of(path)
    if kind not in (Kind.CHATS, Kind.JSON, Kind.EMPTY):
        fix = kind.advice or "Save it as a JSON array or JSONL."
        raise AgevalError(f"{path} is {kind.value}, not a log of conversations. {fix}")


def _read_tasks(source: Source, keys: Keys) -> dict[str, dict[float | str, _Logged]]:
    tasks: dict[str, dict[float | str, _Logged]] = {}
    is_jsonl = source.path.suffix.lower() in (".jsonl", ".ndjson")
    with source.reading():
        for line, record in read_jsonl(source) if is_jsonl else read_json(source):
            try:
                name, trial, passed, messages = _parts(record, keys)
                logged = tasks.setdefault(_label(name, "id"), {})
                trial = len(logged) if keys.trial is None else _trial(trial)
                if trial in logged:
                    raise AgevalError(
                        f"task {brief(name)} has this trial already, on line {logged[trial].line}. "
                        "Remove one, or check --id and --trial."
                    )
                logged[trial] = _logged(line, _verdict(passed), _messages(to_plain(messages)))
            except AgevalError as error:
                source.problem(line, str(error))
    source.raise_problems()
    if not tasks:
        raise AgevalError(f"{source.path} is empty: it holds no conversations. Name another file.")
    return tasks


def _parts(record: Any, keys: Keys) -> Iterator[Any]:
    if not isinstance(record, dict):
        raise AgevalError("a record must be an object, with one conversation in it.")
    for flag, key in zip(vars(keys), astuple(keys), strict=True):
        value = None if key is None else lookup(record, key)
        if value is MISSING:
            raise AgevalError(f"there is no {key!r}, which --{flag} names. {suggest(key, record)}")
        yield value


def _label(value: Any, flag: str) -> str:
    if type(value) not in (str, int, float) or not str(value).strip():
        raise AgevalError(f"--{flag} finds {brief(value, 40)}. Give each record text or a number.")
    whole = type(value) is float and value.is_integer()
    return nfc(to_plain(str(int(value) if whole else value).strip()))


def _trial(value: Any) -> float | str:
    label = _label(value, "trial")
    return float(label) if label.isdecimal() else label


def _verdict(value: Any) -> bool | None:
    if value is None:
        return None
    if (text := str(value).strip().lower()) not in _VERDICTS:
        raise AgevalError(
            f"--passed finds {brief(value, 40)}. Write true or 1, false or 0, or null."
        )
    return _VERDICTS[text]


def _messages(value: Any) -> list[Message]:
    messages = parse_json(value) if isinstance(value, str) and value[:1] == "[" else value
    if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        raise AgevalError(f"--messages finds {brief(value, 40)}. Name a list of chat messages.")
    for message in messages:
        if message.get("role") not in _ROLES:
            role = brief(message.get("role"), 40)
            raise AgevalError(f"a message has the role {role}. {suggest(role, _ROLES)}")
    return messages


def _logged(line: int, passed: bool | None, messages: list[Message]) -> _Logged:
    steps = tuple(_steps(messages))
    reason = "" if passed else f"the log {'has no verdict' if passed is None else 'says it failed'}"
    attempt = Attempt(
        "",
        "unscored" if passed is None else "pass" if passed else "fail",
        output={"answer": next(reversed(_said(messages, "assistant")), "")},
        steps=steps,
        outside=tuple(Call("model", "model") for each in messages if each["role"] == "assistant"),
        scores=(Score("logged", passed, reason),),
    )
    return _Logged(line, next(iter(_said(messages, "user")), ""), attempt)


def _said(messages: list[Message], role: str) -> list[str]:
    texts = (content_text(each.get("content")) for each in messages if each["role"] == role)
    return [text for text in texts if text]


def _steps(messages: list[Message]) -> Iterator[Step]:
    """One for each tool call. Those that one reply asks for have no order, so they are sorted."""
    for batch, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        calls = [_call(asked, batch, messages[batch + 1 :]) for asked in _asked(message)]
        for rank, call in enumerate(sorted(calls, key=lambda each: each.name)):
            yield Step(call.name, calls=(call,), order="beside" if rank else "next")


def _asked(message: Message) -> list[Any]:
    calls = as_list(message.get("tool_calls") or message.get("function_call") or None)
    if not calls and (other := next(filter(_OTHER_CALLS.__contains__, _parts_of(message)), None)):
        raise AgevalError(
            f"a message calls a tool with {other!r}, which would be missing from the path. "
            "Convert the log to OpenAI's form, with 'tool_calls'."
        )
    return calls


def _parts_of(message: Message) -> Iterator[str]:
    """The names of its keys that are filled, and of its blocks."""
    for part in (message, *as_list(message.get("content"))):
        if isinstance(part, dict):
            yield from (str(part.get("type")), *filter(part.get, part))


def _call(asked: Any, batch: int, later: list[Message]) -> Call:
    function = asked.get("function", asked) if isinstance(asked, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    if not (function and name and isinstance(name, str)):
        raise AgevalError(f"the tool call {brief(asked, 40)} has no function name. Add one.")
    answers = (each for each in later if each["role"] in ("tool", "function"))
    answer = next((each for each in answers if each.get("tool_call_id") == asked.get("id")), {})
    arguments = function.get("arguments", function.get("args"))
    return Call("tool", name, _unpacked(arguments), _unpacked(answer.get("content")), batch=batch)


def _unpacked(value: Any) -> Any:
    """JSON within text is opened, so that redaction sees its keys."""
    try:
        is_packed = isinstance(value, str) and value.lstrip()[:1] in ("{", "[")
        return to_plain(json.loads(value)) if is_packed else value
    except (ValueError, RecursionError):
        return value
