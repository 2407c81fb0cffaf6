"""One attempt: playing a case on a target, and recording what happens."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING

from langsmith import tracing_context

from ageval.calls.caches import cache_kept_from_repeats, repeating
from ageval.calls.outages import failure_of, retry_after
from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.recorder.handler import Abandoned, Recorder, recording
from ageval.records import Attempt, Call, Failure, Manifest, Reply, Step
from ageval.redaction import Redactor, known_secrets
from ageval.running.executors.timeouts import within
from ageval.running.plan import Description, Plan
from ageval.running.replaying import playing, stand_in_keys, tape_for
from ageval.targets.base import Target
from ageval.targets.langgraph.graph import NeedsEventLoop
from ageval.targets.loading import label_of, opened, overridden_settings, source_digest
from ageval.targets.names import declared_dependencies, target_settings
from ageval.values import plain

if TYPE_CHECKING:
    from ageval.calls.recording.tape import Tape

RETRIES = 3
LONGEST_WAIT = 120  # seconds; a service that asks for more is not waited for
_FIRST_WAIT = {"connection": 0.25, "quota": 0.5}


@contextmanager
def open_player(plan: Plan) -> Iterator["Player"]:
    with (
        untraced(plan),
        stand_in_keys(plan),
        opened(plan.target, plan.project, plan.working_tree) as target,
        cache_kept_from_repeats(),
    ):
        yield Player(target, plan)


@contextmanager
def untraced(plan: Plan) -> Iterator[None]:
    """Threads that play cases must inherit this context."""
    with nullcontext() if plan.project.settings.langsmith else tracing_context(enabled=False):
        yield


class Player:
    """The stage of this process."""

    def __init__(self, target: Target, plan: Plan) -> None:
        self._target, self._plan = target, plan
        self.width = plan.concurrency
        self.description = _describe(target, plan)
        self._redactor = Redactor(plan.project.settings.redact, self.description.secrets)

    def play(self, case: Case, trial: int) -> Attempt:
        if not trial:
            return self._play(case, trial)
        with repeating():
            return self._play(case, trial)

    def _play(self, case: Case, trial: int) -> Attempt:
        tape = tape_for(self._plan.replay, self._redactor, case, trial)
        for retries in range(RETRIES + 1):
            tried = self._try(case, tape)
            wait = tried.seconds_to_retry(retries)
            if wait is None or retries == RETRIES:
                break
            time.sleep(wait)
        if tape is None:
            return tried.attempt(trial)
        if tape.miss:  # the graph may have caught it
            tried.miss(tape.miss)
        return replace(tried.attempt(trial), recorded=tape.lines())

    def _try(self, case: Case, tape: "Tape | None") -> "_Try":
        with suppress(NeedsEventLoop), playing(tape):
            return _Try(self._target, case, self._plan.timeout)
        with playing(tape):
            return _Try(self._target, case, self._plan.timeout)


def _describe(target: Target, plan: Plan) -> Description:
    text, project = plan.target, plan.project
    manifest = Manifest(
        label_of(text),
        structure=target.structure(),
        remote=target.remote,
        langgraph=version("langgraph"),
    )
    if not isinstance(text, str):
        return Description(manifest, known_secrets())
    manifest = replace(
        manifest,
        dependencies=declared_dependencies(project.root),
        source=source_digest(text, project),
        warnings=tuple(overridden_settings(text, project)),
    )
    secrets = known_secrets(plain(target_settings(text, project)))
    return Description(manifest, secrets + target.secrets())


class _Try:
    """One try at an attempt. Only a failing service earns a retry."""

    def __init__(self, target: Target, case: Case, timeout: float | None) -> None:
        self._case, self._recorder = case, Recorder()
        self._steps: list[Step] = []
        self._outside: list[Call] = []
        self._replies: list[Reply] = []
        self._answered = 0
        self._failure: Failure | None = None
        self._cause: BaseException | None = None
        self._started, clock = time.time(), time.perf_counter()
        token = recording.set(self._recorder)
        try:
            within(timeout, lambda: self._play(target), self._abandon)
        except (KeyboardInterrupt, NeedsEventLoop, AgevalError):
            raise
        except BaseException as error:  # a target's `sys.exit` ends its case, not the run
            self._fail(error, timeout)
        finally:
            recording.reset(token)
            self._recorder.abandoned = self._failure is not None
        self._ms = round((time.perf_counter() - clock) * 1e6) / 1000
        if self._recorder.call_errors:
            self._notice_caught_failure()

    def _abandon(self) -> None:
        self._recorder.abandoned = True

    def _play(self, target: Target) -> None:
        for ending in target.play(self._case):
            if self._recorder.abandoned:
                return
            steps, calls, paused_at = self._collect()
            self._answered += ending.answered
            self._replies.append(
                Reply(plain(ending.output), steps, calls, paused_at or ending.paused_at)
            )

    def _collect(self, error: BaseException | None = None) -> tuple[int, int, str | None]:
        steps, node = self._recorder.take(error)
        calls = self._recorder.root.take_calls() if self._recorder.root.calls else ()
        self._steps += steps
        self._outside += calls
        return len(steps), len(calls), node

    def _fail(self, error: BaseException, timeout: float | None) -> None:
        self._recorder.abandoned = True
        node = self._collect(error)[2]
        self._cause = error
        if isinstance(error, Abandoned):
            self._failure = Failure(f"timed out after {timeout:g} s", node, "timeout")
        else:
            self._failure = failure_of(error, node)

    def _notice_caught_failure(self) -> None:
        """A fallback or a `ToolNode` may swallow a service's failure, and the case look wrong."""
        for error, node in self._recorder.call_errors:
            failure = failure_of(error, node)
            if failure.kind != "raised" and (not self._failure or self._failure.kind == "raised"):
                self._failure, self._cause = failure, error

    def miss(self, error: BaseException) -> None:
        nodes = (node for each, node in self._recorder.call_errors if each is error)
        self._failure = failure_of(error, next(nodes, None))

    def seconds_to_retry(self, retries: int) -> float | None:
        """None if it must not be retried, as after a tool, which may have changed the world."""
        if not self._failure or not self._cause or self._recorder.called_tool:
            return None
        if self._failure.kind not in _FIRST_WAIT:
            return None
        back_off: float = _FIRST_WAIT[self._failure.kind] * 2**retries * random.uniform(1, 1.25)
        wait = max(back_off, retry_after(self._cause) or 0)
        return wait if wait <= LONGEST_WAIT else None

    def attempt(self, trial: int) -> Attempt:
        last = self._replies[-1] if self._replies and not self._failure else Reply()
        return Attempt(
            self._case.id,
            "unscored",
            trial,
            output=last.output,
            steps=tuple(self._steps),
            outside=tuple(self._outside),
            error=self._failure,
            paused_at=last.paused_at,
            unasked=0 if self._failure else len(self._case.resume) - self._answered,
            replies=tuple(self._replies) if self._case.turns else (),
            started=self._started,
            ms=self._ms,
        )
