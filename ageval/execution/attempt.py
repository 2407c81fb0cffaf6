"""One try at an attempt: sending a case to a target, and recording what happens."""

import math
import os
import random
import sys
import time
import traceback
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

from ageval.core.cases import Case
from ageval.core.compat import recovers_by_itself
from ageval.core.errors import AgevalError
from ageval.core.records import CAPTURE_NONE, UNSEEN_MODEL, Attempt, Call, Failure, Step, TurnResult
from ageval.core.references import is_users_file
from ageval.core.values import safe_copy, to_plain
from ageval.environment.environments import AttemptEnvironment
from ageval.execution.budget import stopped_by_limit
from ageval.execution.jobs import RunOptions
from ageval.execution.timeouts import call_with_timeout, timeout_on_one_thread
from ageval.instrument.background import (
    BackgroundWork,
    wait_for_background,
    work_in_other_processes,
)
from ageval.instrument.chain import Interceptor
from ageval.instrument.context import Abandoned, AttemptLifetime, scoped
from ageval.instrument.metering import Account, CallRefused, Meter
from ageval.instrument.outages import (
    failure_from_error,
    is_outage,
    outage_kind,
    raise_if_caused_by_proxy,
    related_errors,
    retry_after,
    was_turned_away,
)
from ageval.instrument.pairing import AttemptReplies
from ageval.instrument.patches import intercepting
from ageval.instrument.recorder import unattributed
from ageval.instrument.recorder.handler import Recorder
from ageval.instrument.retries import with_retries
from ageval.instrument.side_effects import SideEffects
from ageval.instrument.tracebacks import with_traceback
from ageval.instrument.unseen_writes import may_have_written
from ageval.targets.base import Target
from ageval.targets.langgraph.graph import NeedsEventLoop

LONGEST_WAIT = 120  # seconds; a service that asks for more is not waited for
_NO_BLOCK = nullcontext()


@dataclass(frozen=True)
class AttemptSetup:
    """What all attempts of a worker share."""

    target: Target
    options: RunOptions
    root: Path
    account: Account | None  # the command's budget, if that has a limit
    hidden_fields: Mapping[str, str]  # as `Target.hidden_fields`


class AttemptTry:
    """One try at an attempt. A `Worker` runs it, and asks it whether to make another.

    An outage of a model or a retriever is retried where it happens. The whole attempt earns another
    try only if nothing shows that this one has done anything.

    An attempt with no world has no `environment`, and skips all that concerns one. Nothing that it
    holds refers back to it, so it is freed as soon as it is done with.
    """

    def __init__(
        self,
        setup: AttemptSetup,
        case: Case,
        environment: AttemptEnvironment | None,
        replies: AttemptReplies | None,
    ) -> None:
        self._setup = setup
        self._target = setup.target
        self._options = setup.options
        self._case = case
        self._environment = environment
        self._replies = replies  # if the attempt is one of a pair
        self._lifetime = AttemptLifetime()
        self._side_effects = SideEffects()
        self._recorder = Recorder()
        self._meter = Meter(setup.account, self._abandon) if setup.account else None
        if environment and setup.hidden_fields:
            self._recorder.on_writes = partial(_keep_secret, environment, setup.hidden_fields)

        self._steps: list[Step] = []
        self._calls_outside_steps: list[Call] = []
        self._turns: list[TurnResult] = []
        self._interrupts_answered = 0
        self._failure: Failure | None = None
        self._cause: BaseException | None = None
        self._has_given_up = False  # on a call, after all its retries

        self._started = 0.0
        self._deadline = math.inf
        self._seconds_waited = 0.0  # by ageval, so they are no part of the target's time
        self._target_ms = 0.0
        self._total_ms = 0  # with the fixture and the simulated user, if there is either

        self.case_as_sent = case  # with what its fixture added
        self.outages: list[BaseException] = []  # of its calls, and not recovered from
        self.recovered: set[str] = set()  # the models, tools and retrievers whose outage was
        self.left_running: list[BackgroundWork] = []
        self.in_other_processes: list[BackgroundWork] = []

    def run(self, interceptors: Sequence[Interceptor] = ()) -> None:
        """Send the target each of the case's inputs. These interceptors come before its world's."""
        self._started = time.time()
        with self._meter or _NO_BLOCK:
            if self._environment:
                self._run_in_world(self._environment, interceptors)
            else:
                self._run_target(self._case.inputs, intercepting(interceptors))

    def _run_in_world(self, environment: AttemptEnvironment, first: Sequence[Interceptor]) -> None:
        """Set up the fixture, run the target under the world's rules, and tear the fixture down."""
        interceptors = [*first, *environment.interceptors()]
        began = time.perf_counter()
        make_timeout = partial(timeout_on_one_thread, self._options.timeout)
        with environment.with_fixture(make_timeout, self._abandon) as case:
            if case:  # or its fixture has failed
                self.case_as_sent = case
                inputs = environment.inputs(self._turns, self._replies)
                self._run_target(inputs, environment.under_rules(interceptors))
        if environment.takes_time:
            self._total_ms = round((time.perf_counter() - began) * 1000)
        error = environment.fixture_error
        if error and self.can_be_scored:
            self._failure = with_traceback(failure_from_error(error, None), error, self._setup.root)

    def _run_target(self, inputs: Iterable[Any], rules: AbstractContextManager[None]) -> None:
        timeout, recorder = self._options.timeout, self._recorder
        began = time.perf_counter()
        self._deadline = began + (timeout or math.inf)
        unattributed.recorders.add(recorder)
        context = scoped(
            recorder=recorder,
            stand_ins={},
            retry_policy=self._seconds_to_retry_call,
            side_effects=self._side_effects,
            # A service is what is under test, even if it is asked as a model is.
            replies=None if self._target.remote else self._replies,
        )
        try:
            with context, rules, self._lifetime:
                converse = partial(self._converse, inputs)
                call_with_timeout(timeout, converse, self._abandon, needs_main_thread=True)
        except (KeyboardInterrupt, AgevalError):
            raise
        except BaseException as error:  # a target's `sys.exit` ends its case, not the run
            self._fail(error)
        finally:
            recorder.abandoned = self._failure is not None
            recorder.is_over = True
        seconds = time.perf_counter() - began - self._seconds_waited
        if self._environment:
            seconds -= self._environment.users_seconds
        if self._meter:
            seconds -= self._meter.seconds_waited
        self._target_ms = round(max(seconds, 0) * 1e6) / 1000
        if recorder.recoveries.failed:
            self._find_caught_outages()

    def _abandon(self) -> None:
        self._recorder.abandoned = True

    def _converse(self, inputs: Iterable[Any]) -> None:
        with closing(self._target.start(self.case_as_sent)) as conversation, ExitIfForked():
            send = conversation.send
            if self._target.remote:
                send = with_retries(send, only_if=self._target.may_send_again)
            for turn_input in inputs:
                try:
                    ending = send(safe_copy(turn_input))
                except Exception:
                    self._wait_for_background()
                    raise
                if self.is_stopped:
                    raise CallRefused  # the target caught it
                if self._recorder.abandoned:
                    return
                self._wait_for_background()
                step_count, call_count, paused_at = self._collect_steps()
                self._interrupts_answered += ending.answers_used
                output = to_plain(ending.output)
                paused_at = paused_at or ending.paused_at
                self._turns.append(TurnResult(output, step_count, call_count, paused_at))

    def _wait_for_background(self) -> None:
        """Let the threads and tasks of a turn end, without running into the time-out."""
        if self._target.remote or self._recorder.abandoned:
            return
        began = time.perf_counter()
        if self._lifetime.started:
            self.in_other_processes = work_in_other_processes(self._lifetime)
        self.left_running = wait_for_background(self._lifetime, (self._deadline - began) / 2)
        self._seconds_waited += time.perf_counter() - began

    def _collect_steps(self, error: BaseException | None = None) -> tuple[int, int, str | None]:
        """Take a turn's steps and other calls. Return how many of each, and where it stopped."""
        steps, node = self._recorder.take(error)
        calls = self._recorder.root.take_calls() if self._recorder.root.calls else ()
        self._steps += steps
        self._calls_outside_steps += calls
        return len(steps), len(calls), node

    # What went wrong

    @property
    def can_be_scored(self) -> bool:
        """Whether the attempt says anything about the target: nothing failed but the target."""
        return not self._failure or self._failure.kind == "raised"

    @property
    def is_stopped(self) -> bool:
        """Whether the command's limit refused one of its calls."""
        return self._meter is not None and self._meter.is_stopped

    def _fail(self, error: BaseException) -> None:
        self._recorder.abandoned = True
        _, _, node = self._collect_steps(error)
        self._cause = error
        if self.is_stopped:
            self._failure = stopped_by_limit()
            return
        if isinstance(error, Abandoned):
            self._failure = Failure(f"timed out after {self._options.timeout:g} s", node, "timeout")
            return
        raise_if_caused_by_proxy(error)
        recovered = [call.error for call in self._recorder.recoveries.failed if call.recovered]
        self._failure = with_traceback(
            failure_from_error(error, node, recovered), error, self._setup.root
        )

    def _find_caught_outages(self) -> None:
        """Fail the attempt if a `try` or a `ToolNode` swallowed an outage, and so spoilt it."""
        recovered: list[BaseException] = []
        for failed in list(self._recorder.recoveries.failed):
            error = failed.error
            raise_if_caused_by_proxy(error)
            if failed.recovered and is_outage(error):
                recovered.append(error)
                self.recovered.add(f"{failed.placed.call.kind} {failed.placed.call.name}")
                continue
            others = [other for other in recovered if other is not error]
            failure = failure_from_error(error, failed.placed.node, others)
            if failure.kind == "raised":
                continue
            self.outages.append(error)
            if self.can_be_scored:
                self._failure = with_traceback(failure, error, self._setup.root)
                self._cause = error

    def fail_with(self, error: BaseException, cause: str | None = None) -> None:
        """Make an interceptor's error the attempt's failure, even if the graph caught it."""
        node = None
        for failed in self._recorder.recoveries.failed:
            if failed.error is error:
                node = failed.placed.node
                break
        self._failure = failure_from_error(error, node)
        self._failure.cause = cause

    def check_refusals(self) -> None:
        """Fail the attempt if a call was refused. Whatever followed that call is owed to it."""
        environment = self._environment
        if environment:
            environment.review(call for step in self._steps for call in step.calls)
            environment.review(self._calls_outside_steps)
        if environment and (refusal := environment.refusal):
            self.fail_with(refusal)
            assert self._failure
            self._failure = replace(self._failure, kind="refused")
        elif self.is_stopped:  # even if the target caught that
            self._failure, self._cause = stopped_by_limit(), None

    # Whether to retry

    def _seconds_to_retry_call(self, error: Exception, retries: int) -> float | None:
        """Return how long to wait before a failed call is made again, or None if it is not."""
        if self._has_given_up or self._recorder.abandoned or self._recorder.is_over:
            return None
        wait = self._back_off(error, outage_kind(error), retries)
        if wait is None:
            return None
        if retries == self._options.retries:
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

    def seconds_to_retry(self, retries: int) -> float | None:
        """Return how long to wait before the attempt starts again, or None if it must not."""
        if not self._failure or not self._cause or retries == self._options.retries:
            return None
        if self._has_given_up or self._has_acted():
            return None
        if isinstance(self._cause, NeedsEventLoop):
            return None if self._side_effects.connections or self._side_effects.requests else 0
        kind = self._failure.kind
        if kind not in self._options.first_waits or not self._failed_harmlessly(self._cause):
            return None
        return self._back_off(self._cause, kind, retries)

    def _back_off(self, error: BaseException, kind: str | None, retries: int) -> float | None:
        """Return the seconds before the next retry, or None if this is no outage to wait for."""
        if kind is None or kind not in self._options.first_waits:
            return None
        doubled: float = self._options.first_waits[kind] * 2**retries
        wait = max(doubled * random.uniform(1, 1.25), retry_after(error) or 0)
        return wait if wait <= LONGEST_WAIT else None

    def _has_acted(self) -> bool:
        """Return whether anything ran, but for the start of the one node that failed."""
        if self._turns or self._recorder.called_tool or self._side_effects.has_written:
            return True
        if self.in_other_processes or self.left_running:
            return True
        # One node inside subgraphs shows as one step at each depth.
        is_one_node = len({step.depth for step in self._steps}) == len(self._steps)
        return not is_one_node or any(step.ended != "raised" for step in self._steps)

    def _failed_harmlessly(self, error: BaseException) -> bool:
        """Return whether the request that failed was the only one, and changed nothing itself."""
        if self._target.capture_level == CAPTURE_NONE:
            return isinstance(error, Exception) and self._target.may_send_again(error)
        if self._target.remote:  # its stream shows what ran
            return True
        effects = self._side_effects
        failed_calls = self._recorder.recoveries.failed
        if effects.connections > max(len(failed_calls), 1) or may_have_written(error):
            return False
        # With no tool called, a failed call was to a model or a retriever.
        causes = {id(cause) for cause in related_errors(error)}
        if any(id(call.error) in causes for call in failed_calls):
            return not effects.requests
        if was_turned_away(error):
            return effects.requests <= 1
        has_sent = effects.connections or effects.requests
        return not has_sent and _is_raised_by_user(error)

    # What it leaves

    @property
    def unrecorded_model_calls(self) -> int:
        return len(self._side_effects.unrecorded_model_calls)

    @property
    def remote_graphs(self) -> list[str]:
        return sorted(self._recorder.remote_graphs)

    def names_in_lasting_threads(self) -> set[str]:
        """Return what ran in a thread or task that lives on, and so may have served others."""
        calls = self._recorder.calls_in_lasting_tasks()
        nodes = set()
        if self._lifetime.left_one_running():
            calls += self._recorder.calls_in_own_threads
            calls += [call for call in self.to_attempt(0).calls if call.threaded]
            nodes = {step.node.rpartition("/")[2] for step in self._steps if step.threaded}
        return nodes | {UNSEEN_MODEL if call.kind == "model" else call.name for call in calls}

    def to_attempt(self, trial: int) -> Attempt:
        """Return the record of this try, which is not yet scored."""
        if self._setup.hidden_fields:
            self._mark_hidden_fields(self._setup.hidden_fields)
        last_turn = self._turns[-1] if self._turns and not self._failure else TurnResult()
        return Attempt(
            self._case.id,
            "unscored",
            trial,
            output=last_turn.output,
            steps=tuple(self._steps),
            outside=tuple(self._calls_outside_steps),
            error=self._failure,
            paused_at=last_turn.paused_at,
            unasked=0 if self._failure else len(self._case.resume) - self._interrupts_answered,
            replies=tuple(self._turns) if self._case.is_conversation else (),
            transcript=tuple(self._recorder.transcript.messages),
            texts=tuple(self._recorder.transcript.texts.values()),
            capture_level=self._target.capture_level,
            started=self._started,
            utc_offset=time.localtime(self._started).tm_gmtoff,
            ms=self._target_ms,
            lasted=self._total_ms,
            **(self._environment.attempt_fields() if self._environment else {}),
        )

    def _mark_hidden_fields(self, hidden: Mapping[str, str]) -> None:
        for step in self._steps:
            step.writes = _with_hidden_keys(step.writes, hidden)
        for turn in self._turns:
            if isinstance(turn.output, dict):
                turn.output = _with_hidden_keys(turn.output, hidden)


class ExitIfForked:
    """A block at whose end a process that the target forked exits, and is no second ageval."""

    __slots__ = ("_pid",)

    def __enter__(self) -> None:
        self._pid = os.getpid()

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if os.getpid() == self._pid:
            return
        status = error.code if isinstance(error, SystemExit) else error
        if isinstance(status, BaseException):
            traceback.print_exception(status)
        if isinstance(status, int):
            os._exit(status)
        os._exit(0 if status is None else 1)


def _is_raised_by_user(error: BaseException) -> bool:
    """Return whether the project's own code raised an error, with no client's error behind it."""
    tracebacks = (traceback.extract_tb(cause.__traceback__) for cause in related_errors(error))
    return all(is_users_file(frames[-1].filename) for frames in tracebacks if frames)


def _keep_secret(
    environment: AttemptEnvironment, hidden: Mapping[str, str], writes: dict[str, Any]
) -> None:
    environment.keep_secret(_with_hidden_keys(writes, hidden))


def _with_hidden_keys(state: dict[str, Any], hidden: Mapping[str, str]) -> dict[str, Any]:
    """Return a state in which the key of each hidden field is marked, so that it is redacted.

    A state also hides what is merely long, such as its messages, so only a lone value is a secret.
    """
    marked = {}
    for key, value in state.items():
        is_lone_value = not isinstance(value, dict | list)
        marked[hidden.get(key, key) if is_lone_value else key] = value
    return marked
