"""One try at an attempt: sending a case to a target, and recording what happens."""

import math
import random
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ageval.core.cases import Case
from ageval.core.compat import recovers_by_itself
from ageval.core.errors import AgevalError
from ageval.core.records import CAPTURE_NONE, UNSEEN_MODEL, Attempt, Call, Failure, Step, TurnResult
from ageval.core.references import is_users_file
from ageval.core.values import safe_copy, to_plain
from ageval.environment.scene import AttemptEnvironment
from ageval.execution.forks import ending_forks
from ageval.execution.timeouts import call_with_timeout, on_one_thread
from ageval.instrument.background import (
    BackgroundWork,
    wait_for_background,
    work_in_other_processes,
)
from ageval.instrument.chain import Interceptor
from ageval.instrument.context import Abandoned, AttemptLifetime
from ageval.instrument.following import (
    follow_hand_overs,
    noting,
    recording,
    retry_policy,
    stand_ins,
)
from ageval.instrument.outages import (
    failure_from_error,
    is_outage,
    outage_kind,
    raise_if_caused_by_proxy,
    related_errors,
    retry_after,
    was_turned_away,
)
from ageval.instrument.patches import intercepting
from ageval.instrument.reach import holds_open_channel
from ageval.instrument.recorder import unattributed
from ageval.instrument.recorder.handler import Recorder
from ageval.instrument.retries import with_retries
from ageval.instrument.side_effects import SideEffects
from ageval.instrument.tracebacks import located
from ageval.targets.base import Target
from ageval.targets.langgraph.graph import NeedsEventLoop

RETRIES = 3
LONGEST_WAIT = 120  # seconds; a service that asks for more is not waited for
_FIRST_WAIT = {"connection": 0.25, "quota": 0.5}


class Try:
    """One try at an attempt, made as it is constructed.

    An outage of a model or a retriever is retried where it happens. The whole attempt earns another
    try only if nothing shows that this one has done anything.
    """

    def __init__(
        self,
        target: Target,
        case: Case,
        scene: AttemptEnvironment,
        links: Sequence[Interceptor],
        timeout: float | None,
        root: Path,
    ) -> None:
        self._lender, self._footprints = AttemptLifetime(), SideEffects()
        self._target = target
        self._has_given_up = False  # on a call, after all its retries
        self._root, self._scene, self._sight = root, scene, target.sight
        self._case, self._recorder, self._hidden = case, Recorder(), target.hidden_fields()
        if hidden := self._hidden:
            self._recorder.on_writes = lambda writes: scene.keep_secret(_marked(writes, hidden))
        self._steps: list[Step] = []
        self._outside: list[Call] = []
        self._replies: list[TurnResult] = []
        self._answered = 0
        self._failure: Failure | None = None
        self._cause: BaseException | None = None
        self.outages: list[BaseException] = []  # of its calls, and not recovered from
        self.recovered: set[str] = set()  # the models, tools and retrievers whose outage was
        self.left_running: list[BackgroundWork] = []
        self.in_other_processes: list[BackgroundWork] = []
        self._deadline = math.inf
        self._seconds_waited = 0.0  # by ageval, so they are no part of the target's time
        self._ms, self._lasted = 0.0, 0
        self._started, clock = time.time(), time.perf_counter()
        with scene.with_fixture(lambda: on_one_thread(timeout), self._abandon) as given:
            self.given = given or case  # with what its fixture added
            if given:
                self._go(target, given, links, timeout)
        self._lasted = round((time.perf_counter() - clock) * 1000) if scene.takes_time else 0
        if (fault := scene.fault) and self.can_be_scored:
            self._failure = located(failure_from_error(fault, None), fault, root)

    def _go(
        self, target: Target, case: Case, links: Sequence[Interceptor], timeout: float | None
    ) -> None:
        clock = time.perf_counter()
        self._deadline = clock + (timeout or math.inf)
        unattributed.recorders.add(self._recorder)
        follow_hand_overs()
        token, isolation = recording.set(self._recorder), stand_ins.set({})
        retrying = retry_policy.set(self._seconds_to_retry_call)
        try:
            with (
                intercepting(links),
                self._scene.guard_indirect_calls(),
                noting(self._footprints),
                self._lender,
            ):
                call_with_timeout(timeout, lambda: self._converse(target, case), self._abandon)
        except (KeyboardInterrupt, AgevalError):
            raise
        except BaseException as error:  # a target's `sys.exit` ends its case, not the run
            self._fail(error, timeout)
        finally:
            recording.reset(token)
            stand_ins.reset(isolation)
            retry_policy.reset(retrying)
            self._recorder.abandoned, self._recorder.is_over = self._failure is not None, True
        seconds = time.perf_counter() - clock - self._scene.users_seconds - self._seconds_waited
        self._ms = round(max(seconds, 0) * 1e6) / 1000
        self._notice_caught_failure()

    def _abandon(self) -> None:
        self._recorder.abandoned = True

    def _converse(self, target: Target, case: Case) -> None:
        with closing(target.start(case)) as conversation, ending_forks():
            send = with_retries(conversation.send, only_if=target.may_send_again)
            for given in self._scene.inputs(self._replies):
                try:
                    ending = send(safe_copy(given))
                except Exception:
                    self._wait_for_background()
                    raise
                if self._recorder.abandoned:
                    return
                self._wait_for_background()
                steps, calls, paused_at = self._collect()
                self._answered += ending.answered
                self._replies.append(
                    TurnResult(to_plain(ending.output), steps, calls, paused_at or ending.paused_at)
                )

    def _seconds_to_retry_call(self, error: Exception, retries: int) -> float | None:
        """Return how long to wait before a failed call is made again, or None if it is not."""
        if self._has_given_up or self._recorder.abandoned or self._recorder.is_over:
            return None
        if (wait := _back_off(error, outage_kind(error), retries)) is None:
            return None
        if retries == RETRIES:
            self._has_given_up = True  # or a model inside another would multiply the retries
            return None
        if time.perf_counter() + wait > self._deadline or self._target_recovers():
            return None
        self._seconds_waited += wait
        return wait

    def _target_recovers(self) -> bool:
        """Return whether the failing call is inside a retry or a fallback of the target's own."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        return any(map(recovers_by_itself, frames)) or self._recorder.is_in_fallbacks()

    def _wait_for_background(self) -> None:
        """Let the threads and tasks of a turn end, without running into the time-out."""
        if self._target.remote or self._recorder.abandoned:
            return
        began = time.perf_counter()
        self.in_other_processes = work_in_other_processes(self._lender)
        self.left_running = wait_for_background(self._lender, (self._deadline - began) / 2)
        self._seconds_waited += time.perf_counter() - began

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
            raise_if_caused_by_proxy(error)
            mended = [each.error for each in self._recorder.recoveries.failed if each.recovered]
            self._failure = located(failure_from_error(error, node, mended), error, self._root)

    def _notice_caught_failure(self) -> None:
        """A `try` or a `ToolNode` may swallow a service's failure, and the case look wrong."""
        mended: list[BaseException] = []
        for failed in list(self._recorder.recoveries.failed):
            error = failed.error
            raise_if_caused_by_proxy(error)
            if failed.recovered and is_outage(error):
                mended.append(error)
                self.recovered.add(f"{failed.placed.call.kind} {failed.placed.call.name}")
                continue
            failure = failure_from_error(
                error, failed.placed.node, [e for e in mended if e is not error]
            )
            if failure.kind != "raised":
                self.outages.append(error)
                if self.can_be_scored:
                    self._failure, self._cause = located(failure, error, self._root), error

    @property
    def can_be_scored(self) -> bool:
        return not self._failure or self._failure.kind == "raised"

    @property
    def remote_graphs(self) -> list[str]:
        return sorted(self._recorder.remote_graphs)

    def of_lasting_threads(self) -> set[str]:
        """Return what ran in a thread or task that lives on, and so may have served others."""
        calls, nodes = self._recorder.calls_in_lasting_tasks(), set()
        if self._lender.left_one_running():
            calls += self._recorder.calls_in_own_threads
            calls += [call for call in self.attempt(0).calls if call.threaded]
            nodes = {step.node.rpartition("/")[2] for step in self._steps if step.threaded}
        return nodes | {UNSEEN_MODEL if call.kind == "model" else call.name for call in calls}

    def miss(self, error: BaseException, cause: str | None = None) -> None:
        failed = self._recorder.recoveries.failed
        nodes = (each.placed.node for each in failed if each.error is error)
        self._failure = failure_from_error(error, next(nodes, None))
        self._failure.cause = cause

    def review(self) -> None:
        """Hold it to the rules of its world. Whatever followed a refused call is owed to that."""
        self._scene.review(call for step in self._steps for call in step.calls)
        self._scene.review(self._outside)
        if refusal := self._scene.refusal:
            self.miss(refusal)
            self._failure = self._failure and replace(self._failure, kind="refused")

    def seconds_to_retry(self, retries: int) -> float | None:
        """Return how long to wait before the attempt starts again, or None if it must not."""
        if not self._failure or not self._cause or self._has_given_up or self._has_acted():
            return None
        if isinstance(self._cause, NeedsEventLoop):
            return None if self._footprints.connections else 0
        if self._failure.kind not in _FIRST_WAIT or not self._failed_harmlessly(self._cause):
            return None
        return _back_off(self._cause, self._failure.kind, retries)

    def _has_acted(self) -> bool:
        """Return whether anything ran, but for the start of the one node that failed."""
        if self._replies or self._recorder.called_tool or self._footprints.has_written:
            return True
        if self.in_other_processes or self.left_running:
            return True
        is_one_node = len({step.depth for step in self._steps}) == len(self._steps)
        return not is_one_node or any(step.ended != "raised" for step in self._steps)

    def _failed_harmlessly(self, error: BaseException) -> bool:
        """Return whether the request that failed was the only one, and changed nothing itself."""
        if self._sight == CAPTURE_NONE:
            return isinstance(error, Exception) and self._target.may_send_again(error)
        if self._target.remote:  # its stream shows what ran
            return True
        failed, causes = self._recorder.recoveries.failed, related_errors(error)
        if self._footprints.connections > max(len(failed), 1) or holds_open_channel(error):
            return False
        # With no tool called, a failed call was to a model or a retriever.
        is_of_call = any(each.error is cause for each in failed for cause in causes)
        if is_of_call:
            return not self._footprints.requests
        if was_turned_away(error):
            return self._footprints.requests <= 1
        has_sent = self._footprints.connections or self._footprints.requests
        return not has_sent and _is_raised_by_user(error)

    def _mark_hidden_fields(self) -> None:
        for step in self._steps:
            step.writes = _marked(step.writes, self._hidden)
        for reply in (each for each in self._replies if isinstance(each.output, dict)):
            reply.output = _marked(reply.output, self._hidden)

    def attempt(self, trial: int) -> Attempt:
        if self._hidden:
            self._mark_hidden_fields()
        last = self._replies[-1] if self._replies and not self._failure else TurnResult()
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
            replies=tuple(self._replies) if self._case.is_conversation else (),
            transcript=tuple(self._recorder.transcript.messages),
            texts=tuple(self._recorder.transcript.texts.values()),
            sight=self._sight,
            started=self._started,
            ms=self._ms,
            lasted=self._lasted,
            **self._scene.recorded(),
        )


def _back_off(error: BaseException, kind: str | None, retries: int) -> float | None:
    """Return the seconds before the next retry, or None if this is no outage to wait for."""
    if kind not in _FIRST_WAIT:
        return None
    back_off: float = _FIRST_WAIT[kind] * 2**retries * random.uniform(1, 1.25)
    wait = max(back_off, retry_after(error) or 0)
    return wait if wait <= LONGEST_WAIT else None


def _is_raised_by_user(error: BaseException) -> bool:
    """Return whether the project's own code raised an error, with no client's error behind it."""
    tracebacks = (traceback.extract_tb(each.__traceback__) for each in related_errors(error))
    return all(is_users_file(frames[-1].filename) for frames in tracebacks if frames)


def _marked(state: dict[str, Any], hidden: Mapping[str, str]) -> dict[str, Any]:
    """A state also hides what is merely long, such as its messages: only a lone value is secret."""
    return {
        key if isinstance(value, dict | list) else hidden.get(key, key): value
        for key, value in state.items()
    }
