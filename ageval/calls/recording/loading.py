"""The calls that a target makes as it is loaded, such as those that embed its documents."""

from collections.abc import Iterator
from contextlib import contextmanager

from ageval.calls.chain import Passing
from ageval.calls.patches import linked
from ageval.calls.recording.dependencies import Dependencies
from ageval.calls.recording.file import Replay, set_lines
from ageval.calls.recording.moments import note_fresh_uuids
from ageval.calls.recording.session import keys_in_use
from ageval.calls.recording.tape import Tape
from ageval.calls.requests import Request
from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.redaction import Redactor, known_secrets

_LOADING = Case(id="(loading)", input={})


@contextmanager
def loading_on(replay: Replay, tools: Dependencies, lines: list[str]) -> Iterator[None]:
    """Record or replay the models and effects of this block, as if they were a case's.

    What it adds to the recording is appended to `lines`.
    """
    note_fresh_uuids()
    tape = Tape(replay, Redactor(replay.redact, known_secrets()), _LOADING, 0, tools)

    def link(request: Request) -> Passing:
        is_model = request.kind == "model"
        is_taped = replay.recording.is_complete if is_model else tape.is_effect(request)
        return (yield from tape.link(request)) if is_taped else (yield None)

    try:
        with linked([link]), tape.sealing():
            yield
    except Exception:
        if tape.miss is None:  # or else a client has wrapped it in an error of its own
            raise
    if tape.miss:
        raise AgevalError(f"As the target was loaded, there was a {tape.miss}")
    if replay.records:
        tape.settle_outages(is_scored=True)
        lines += [*tape.lines(), *set_lines(keys=keys_in_use())]
