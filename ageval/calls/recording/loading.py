"""What a target does as it is loaded, such as embedding its documents or starting a server."""

from collections.abc import Iterator
from contextlib import contextmanager

from ageval.calls.chain import Passing
from ageval.calls.patches import linked
from ageval.calls.recording.commands import Command, noting_commands
from ageval.calls.recording.file import Replay, set_lines
from ageval.calls.recording.moments import note_fresh_uuids
from ageval.calls.recording.session import keys_in_use
from ageval.calls.requests import Request
from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.redaction import Redactor, known_secrets

_LOADING = Case(id="(loading)", input={})


class Loading:
    """One loading of a target. Its calls to models are recorded as if they were a case's."""

    def __init__(self, replay: Replay | None) -> None:
        self._replay = replay
        self.commands: set[Command] = set()
        self._lines: list[str] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        if (replay := self._replay) is None:
            yield
            return
        from ageval.calls.recording.tape import Tape

        note_fresh_uuids()
        tape = Tape(replay, Redactor(replay.redact, known_secrets()), _LOADING, trial=0)

        def link(request: Request) -> Passing:
            is_taped = request.kind == "model" and replay.recording.is_complete
            return (yield from tape.link(request)) if is_taped else (yield None)

        try:
            with linked([link]), noting_commands(self.commands), tape.sealing():
                yield
        except Exception:
            if tape.miss is None:  # or else a client has wrapped it in an error of its own
                raise
        if tape.miss:
            raise AgevalError(f"As the target was loaded, there was a {tape.miss}")
        if replay.records:
            tape.settle_outages(is_scored=True)
            self._lines = [*tape.lines(), *set_lines(keys=keys_in_use())]

    def take_lines(self) -> list[str]:
        """What it adds to the recording, once."""
        lines, self._lines = self._lines, []
        return lines
