"""How a side uses its recording: while its target loads, in its attempts, and in their checks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from ageval.calls.clients.hooks import watch_clients
from ageval.calls.patches import linked
from ageval.calls.recording.loading import Loading
from ageval.calls.recording.session import replay_warnings
from ageval.cases import Case
from ageval.diagnostics import Diagnostic, note
from ageval.following import Lender
from ageval.opened_files import OpenedFiles
from ageval.recorder.clients import count
from ageval.redaction import Redactor
from ageval.running.executors.base import Description, Plan
from ageval.settings.targets import TargetSettings
from ageval.targets.spec import Spec
from ageval.targets.variables import committed_variables
from ageval.values import plain

if TYPE_CHECKING:
    from ageval.calls.recording.dependencies import Dependencies
    from ageval.calls.recording.tape import Tape
    from ageval.running.side import Side


class Taping:
    """The recording as the process that holds the target uses it. It is idle without one."""

    def __init__(self, plan: Plan, files: OpenedFiles) -> None:
        self._plan, self._files = plan, files
        self._loading = Loading(plan.replay)

    def close(self) -> None:
        """Stop observing the target."""

    def loading(self) -> AbstractContextManager[object]:
        """Return the block in which the target is loaded."""
        return self._loading.watching()

    def loaded(self, description: Description) -> None:
        """Get ready for attempts, once the target and its world are loaded."""
        if not (replay := self._plan.replay):
            return
        from ageval.calls.recording.dependencies import Dependencies

        spec = self._plan.target if isinstance(self._plan.target, Spec) else None
        settings = spec.settings if spec else TargetSettings()
        config = plain([settings.config, settings.context])
        variables = committed_variables(spec) if spec else {}
        self._redactor = Redactor(replay.redact, description.secrets)
        self._tools = Dependencies(
            replay.recording, self._files, config, variables, self._loading.commands
        )

    def tape_for(self, case: Case, trial: int) -> "Tape | None":
        if not self._plan.replay:
            return None
        return tape_for(self._plan, self._redactor, case, trial, self._tools)

    def finish(self, tape: "Tape") -> tuple[tuple[str, ...], list[Diagnostic]]:
        """Return the lines that an attempt adds to the recording, and what it has to report."""
        lines = (*self._loading.take_lines(), *tape.lines())
        return lines, [note("edited_beside_replayed", text) for text in tape.warnings()]


def tape_for(
    plan: Plan, redactor: Redactor, case: Case, trial: int, tools: "Dependencies | None" = None
) -> "Tape | None":
    if plan.replay is None:
        return None
    from ageval.calls.recording.tape import Tape

    return Tape(plan.replay, redactor, case, trial, tools)


@contextmanager
def checking_on(tape: "Tape | None") -> Iterator[None]:
    """The calls that checks make in this block are recorded or replayed, as a target's are."""
    if tape:
        watch_clients(count)
    with linked([tape.link] if tape else []), tape.sealing() if tape else nullcontext(), Lender():
        yield


def introduce_recording(side: "Side", plan: Plan) -> None:
    """Say what there is to know about a side's recording, before its first attempt."""
    texts = replay_warnings(plan.replay, side.run.manifest.remote)
    side.report(*(note("recording", text) for text in texts))
