"""Joining a side to its recording."""

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING

from ageval.calls.outages import failure_of
from ageval.calls.recording.file import RecordingFile, Replay, read_recording
from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.redaction import MASK, Redactor
from ageval.running.plan import Options, Plan
from ageval.targets.loading import label_of
from ageval.targets.names import environment, project_variables

if TYPE_CHECKING:
    from ageval.calls.recording.tape import Tape

# Their clients refuse to be built without a key, though a replay sends nothing.
_SERVICES = (
    *("OPENAI", "AZURE_OPENAI", "ANTHROPIC", "GOOGLE", "GROQ", "MISTRAL", "COHERE", "DEEPSEEK"),
    *("FIREWORKS", "TOGETHER", "XAI", "OPENROUTER", "PPLX", "TAVILY"),
)


def open_replay(target: object, options: Options, stack: ExitStack) -> Replay | None:
    project = options.project
    if not (options.record or options.replay):
        return None
    _check_masks(project.settings.replay.mask)
    label = Redactor(project.settings.redact).text(label_of(target))
    side = (project.settings.replay, label, options.old_side)
    if options.replay:
        return Replay(read_recording(options.replay), *side, records=False)
    assert options.record
    file = RecordingFile(options.record, project)
    recording = file.tidy()
    stack.callback(file.tidy)
    return Replay(recording, *side, records=True, journal=None if options.scheduler else file.path)


def _check_masks(patterns: Iterable[str]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise AgevalError(
                f"The replay mask {pattern!r} is no regular expression: {error}. Mend it."
            ) from None


def stand_in_keys(plan: Plan) -> AbstractContextManager[None]:
    if plan.replay is None or plan.replay.records:
        return nullcontext()
    real = {**project_variables(plan.project, plan.working_tree), **os.environ}
    names = (f"{service}_API_KEY" for service in _SERVICES)
    return environment({name: "unused" for name in names if not real.get(name)})


def tape_for(replay: Replay | None, redactor: Redactor, case: Case, trial: int) -> "Tape | None":
    if replay is None:
        return None
    from ageval.calls.recording.tape import Tape

    return Tape(replay, redactor, case, trial, lambda e: failure_of(e, None).kind != "raised")


def playing(tape: "Tape | None") -> AbstractContextManager[None]:
    if tape is None:
        return nullcontext()
    from ageval.calls.patches import using  # only now is LangChain patched

    return using(tape)


def keep_calls(lines: tuple[str, ...], options: Options) -> None:
    if lines and options.record:
        RecordingFile(options.record, options.project).keep(lines)


def replay_warnings(replay: Replay | None, is_remote: bool) -> list[str]:
    if replay is None:
        return []
    warnings = []
    if is_remote:
        warnings.append("The target is a service: it is called live, and only the judge is not.")
    if cases := sorted({each.case for each in replay.recording if MASK in str(each.value)}):
        more = f" and {len(cases) - 3:,} more" if cases[3:] else ""
        warnings.append(
            f"Recorded replies were redacted for {', '.join(cases[:3])}{more}. "
            f"The graph and the checks see {MASK} there, so a case may pass that fails live."
        )
    return warnings
