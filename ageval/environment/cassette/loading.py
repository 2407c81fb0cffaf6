"""The calls that a target makes as it is loaded, such as those that embed its documents."""

from collections.abc import Iterator
from contextlib import contextmanager

from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.redaction import Redactor
from ageval.core.secrets import known_secrets
from ageval.environment.cassette.dependencies import Dependencies
from ageval.environment.cassette.file import Replay, set_lines
from ageval.environment.cassette.moments import note_fresh_uuids
from ageval.environment.cassette.session import keys_in_use
from ageval.environment.cassette.tape import Cassette
from ageval.instrument.chain import Interception
from ageval.instrument.patches import intercepting
from ageval.instrument.requests import Request

_LOADING = Case(id="(loading)", input={})


@contextmanager
def loading_on(replay: Replay, tools: Dependencies, lines: list[str]) -> Iterator[None]:
    """Record or replay the models and effects of this block, as if they were a case's.

    What it adds to the recording is appended to `lines`.
    """
    note_fresh_uuids()
    tape = Cassette(replay, Redactor(replay.redact, known_secrets()), _LOADING, 0, tools)

    def link(request: Request) -> Interception:
        is_model = request.kind == "model"
        is_taped = replay.recording.is_complete if is_model else tape.is_effect(request)
        return (yield from tape.link(request)) if is_taped else (yield None)

    try:
        with intercepting([link]), tape.block_network():
            yield
    except Exception:
        if tape.miss is None:  # or else a client has wrapped it in an error of its own
            raise
    if tape.miss:
        raise AgevalError(f"As the target was loaded, there was a {tape.miss}")
    if replay.records:
        tape.settle_outages(is_scored=True)
        lines += [*tape.lines(), *set_lines(keys=keys_in_use())]
