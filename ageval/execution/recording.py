"""How a side uses its recording: while its target loads, in its attempts, and in their checks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic
from ageval.core.errors import AgevalError
from ageval.core.records import Attempt
from ageval.core.redaction import Redactor
from ageval.core.references import parse_reference
from ageval.core.tools import is_listed
from ageval.core.values import to_plain
from ageval.environment.cassette.session import recording_notes
from ageval.execution.jobs import Plan, TargetInfo
from ageval.instrument.context import AttemptLifetime
from ageval.instrument.following import count, watch_clients
from ageval.instrument.opened_files import OpenedFiles
from ageval.instrument.patches import intercepting
from ageval.targets.spec import Spec
from ageval.targets.variables import committed_variables

# A run with no recording needs none of these, and starts sooner without them.
if TYPE_CHECKING:
    from ageval.environment.cassette.dependencies import Dependencies, TargetVersion
    from ageval.environment.cassette.tape import Cassette
    from ageval.execution.side import Side


class Taping:
    """The recording as the process that holds the target uses it. It is idle without one."""

    def __init__(self, plan: Plan, files: OpenedFiles) -> None:
        self._plan, self._files = plan, files
        self._tools: Dependencies | None = None
        self._lines: list[str] = []  # that loading adds to the recording

    def close(self) -> None:
        """Stop observing the target."""
        if self._tools:
            self._tools.close()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Load the target in this block."""
        if not (replay := self._plan.replay):
            yield
            return
        from ageval.environment.cassette.dependencies import Dependencies
        from ageval.environment.cassette.loading import loading_on

        self._tools = Dependencies(replay.recording, self._files, _version_of(self._plan))
        self._tools.start(observes=replay.records and replay.covers_tools)
        with loading_on(replay, self._tools, self._lines):
            yield
        if replay.covers_tools:
            self._tools.loaded()

    def loaded(self, description: TargetInfo) -> None:
        """Get ready for attempts, once the target and its world are loaded."""
        if replay := self._plan.replay:
            self._redactor = Redactor(replay.redact, description.secrets)

    def tape_for(self, case: Case, trial: int) -> "Cassette | None":
        if not (self._plan.replay and self._tools):
            return None
        from ageval.environment.cassette.tape import Cassette
        from ageval.instrument.recorder.excerpts import Excerpts

        return Cassette(self._plan.replay, self._redactor, case, trial, self._tools, Excerpts())

    def finish(
        self, tape: "Cassette", attempt: Attempt
    ) -> tuple[tuple[str, ...], list[Diagnostic]]:
        """Return the lines that an attempt adds to the recording, and what it has to report."""
        from ageval.environment.plain_functions import handling_lines

        of_loading, self._lines = self._lines, []
        lines = [*of_loading, *tape.lines()]
        if tape.replay.records and not tape.replay.is_internal:
            lines += handling_lines(tape, attempt)
        return tuple(lines), tape.doubts()


def _version_of(plan: Plan) -> "TargetVersion":
    from ageval.environment.cassette.dependencies import TargetVersion

    if not isinstance(spec := plan.target, Spec):
        return TargetVersion()
    reference = None
    with suppress(AgevalError):  # loading will say so
        reference = parse_reference(spec.settings.graph or "")
    config = to_plain([spec.settings.config, spec.settings.context])
    return TargetVersion(reference, config, committed_variables(spec))


def tape_for(plan: Plan, redactor: Redactor, case: Case, trial: int) -> "Cassette | None":
    """Return the tape for the checks of an attempt.

    Their code is not observed, so a tool that they call depends on the whole of its modules.
    """
    if plan.replay is None:
        return None
    from ageval.environment.cassette.dependencies import Dependencies, TargetVersion
    from ageval.environment.cassette.tape import Cassette

    tools = Dependencies(plan.replay.recording, OpenedFiles(plan.world.root), TargetVersion())
    return Cassette(plan.replay, redactor, case, trial, tools)


@contextmanager
def checking_on(tape: "Cassette | None") -> Iterator[None]:
    """The calls that checks make in this block are recorded or replayed, as a target's are."""
    if tape:
        watch_clients(count)
    with (
        intercepting([tape.link] if tape else []),
        tape.block_network() if tape else nullcontext(),
        AttemptLifetime(),
    ):
        yield


def introduce_recording(side: "Side", plan: Plan) -> None:
    """Say what there is to know about a side's recording, before its first attempt."""
    if not (replay := plan.replay) or replay.is_internal:
        return
    side.report(*recording_notes(replay, side.run.manifest.remote))
    if not (replay.records or plan.world.fixture):
        _refuse_unstoppable_effects(side, plan, replay.settings.live_tools)
    if replay.records and (names := _effects_without_stubs(side, plan)):
        print(
            f"Under --record, tools really run. These tools of {side.run.manifest.target} may have "
            f"effects and have no stub: {', '.join(names)}. Stub them, or list those that only "
            "read in read_only_tools.",
            file=sys.stderr,
            flush=True,
        )


def _refuse_unstoppable_effects(
    side: "Side", plan: Plan, live_tools: bool | tuple[str, ...]
) -> None:
    """A tool that goes around the chain cannot be replayed, and so would really run."""
    if live_tools is True:
        return
    unstoppable = side.inventory.opaque.difference(live_tools or ())
    for name in _effects_without_stubs(side, plan) if unstoppable else ():
        if name in unstoppable:
            raise AgevalError(
                f"{name} cannot be replayed and would really run, as its class replaces `invoke` "
                "or `run`, or its `run` is kept in a variable. Put its work in `_run`, or name it "
                "in read_only_tools or [replay] live_tools."
            )


def _effects_without_stubs(side: "Side", plan: Plan) -> list[str]:
    """Return the target's tools with effects that at least one case would let run."""
    world, inventory = plan.world, side.inventory
    names = {
        name
        for name in inventory.tools.keys() - inventory.read_only
        if not is_listed(name, world.read_only_tools)
    }
    cases = (case for case in side.run.cases.values() if not world.refuses(case))
    return sorted(set().union(*(names - world.stubs_for(case).keys() for case in cases)))
