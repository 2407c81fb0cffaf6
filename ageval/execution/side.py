"""A side: a loaded variant, whose attempts are scored, redacted and stored as they end.

Every attempt of every command goes through `Side.run_jobs`.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any

from ageval.analysis.prices import Prices
from ageval.analysis.run import Run
from ageval.analysis.spending import Spending
from ageval.checks import Scorer
from ageval.checks.registry import written_checks
from ageval.core.cases import Case
from ageval.core.conversations import pack
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError
from ageval.core.file_stamps import CHANGED
from ageval.core.records import (
    UNSEEN_MODEL,
    Attempt,
    Failure,
    Score,
    take_out_texts,
)
from ageval.core.redaction import MASK, Redactor
from ageval.core.tools import is_listed
from ageval.core.values import canonical_json, nfc, to_plain
from ageval.execution.budget import Budget, stopped_by_limit
from ageval.execution.jobs import (
    AttemptResult,
    Executor,
    InterceptorFactory,
    Job,
    PairedReplies,
    Plan,
)
from ageval.execution.pairing import ReplyStore
from ageval.execution.progress import Progress
from ageval.execution.recording import cassette_for_checks, using_cassette
from ageval.execution.timeouts import call_with_timeout, in_background
from ageval.instrument.context import Abandoned, AttemptLifetime, scoped
from ageval.instrument.outages import failure_from_error
from ageval.instrument.patching import keep_patches_while
from ageval.storage.runs import RunFolder, StorageOptions, open_run_folder

FAILURES_IN_A_ROW = 10
CRITICAL_TRIALS = 5  # with a noisy target, where one trial would often miss a rare failure
MANY_CASES = 20_000  # beyond which memory matters more than the time to compress attempts
_LARGEST_BATCH = 64  # jobs

_NOTHING_TO_RESUME = "The run was complete, so these are its earlier results."
_UNATTRIBUTED = (
    "A thread called {} outside any attempt, where it is neither counted nor checked. "
    "Have the node that needs it start that thread or task, and wait for it."
)

# Opens the variant in new processes, with a hash seed.
Restart = Callable[[str], AbstractContextManager[Executor]]


class Side:
    """One side of a diff, or the only one of a run. It grows its `run` by running jobs.

    A `Session` opens it. Its executor makes the attempts, and it does the rest in this process.
    """

    def __init__(
        self,
        executor: Executor,
        plan: Plan,
        scorer: Scorer,
        redactor: Redactor,
        progress: Progress,
        budget: Budget,
    ) -> None:
        info = executor.target_info
        self.run = Run(replace(info.manifest))
        self.spent = Spending(is_remote=info.manifest.remote)  # by this command
        self.run.spent = self.spent
        self.spec = plan.spec
        self.world = plan.world
        self.inventory = info.inventory
        self.displaced = info.displaced
        self.redactor = redactor
        self.budget = budget
        self.old_run: Run | None = None  # the other side's, whose judge's verdicts may be reused
        self.reuses = plan.options.reuse
        # While attempts are paired, the old side has the first, and the new side the second.
        self.gives_to: ReplyStore | None = None
        self.takes_from: ReplyStore | None = None
        self.restart: Restart | None = None  # None where no other process can load the target
        self.files: dict[str, str] = {}  # of the project, that the target opened → their stamps
        self.missing_files: set[str] = set()  # of which its commit's copy had no version

        self._executor = executor
        self._plan = plan
        self._scorer = scorer
        self._progress = progress
        recorded = plan.replay.recording if plan.replay else ()
        self._has_masked_replies = any(MASK in str(entry.value) for entry in recorded)
        self._folder: RunFolder | None = None
        self._lock = threading.Lock()
        self._is_closed = False
        self._is_hopeless = False
        self._outages: list[Failure] = []  # of one kind, in a row
        self._unattributed: set[str] = set()
        self._unredacted_cases: dict[str, Case] = {}
        self._has_revised_cases = False

    @property
    def stopped(self) -> bool:
        """Whether it makes no more attempts: it is closed, has given up, or is at a limit."""
        return self._is_closed or self._is_hopeless or self.budget.is_reached

    @property
    def width(self) -> int:
        """How many attempts it makes at once."""
        return self._executor.width

    def add_cases(self, cases: Sequence[Case]) -> None:
        """Add cases to the run, and load all that their checks need."""
        self._scorer.prepare(cases)
        self.run.manifest.judge = self._scorer.judge_name
        for case in cases:
            stored = self.redactor.case(case)
            self.run.add_case(stored, case.fingerprint())
            if stored is not case:
                self._unredacted_cases[stored.id] = case

    def store_in(self, storage: StorageOptions, root: Path, old: bool) -> None:
        """Take a folder for the run. When resuming, take the attempts that it holds too."""
        if not (storage.keep or storage.out):
            return
        if storage.resume:  # the stored cases take their place, perhaps with more masks
            self._unredacted_cases = self.run.cases | self._unredacted_cases
        target_root = self.spec.root if self.spec else None
        self._folder = open_run_folder(self.run, root, storage, target_root)
        is_resumed = storage.resume and not self._folder.was_stopped_by_limit
        if is_resumed and not old and not self.run.summary.inconclusive:
            self.report(note("nothing_to_resume", _NOTHING_TO_RESUME))

    def report(self, *diagnostics: Diagnostic) -> None:
        """Add diagnostics to the run. A doubt is stored at once, so that it outlives a kill."""
        for diagnostic in diagnostics:
            self.run.manifest.report(replace(diagnostic, text=self.redactor.text(diagnostic.text)))
        has_doubt = any(diagnostic.reason for diagnostic in diagnostics)
        if has_doubt and self._folder and not self._is_closed:
            self._folder.save_manifest()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        judge = self._scorer.judge_name or ""
        model = judge.partition(":")[2] or judge
        if model and model in self.run.summary.models:
            text = f"The judge, {model}, is the model under test, and may favour its answers."
            self.report(note("judge_is_target", text))
        if self._folder:
            self._folder.close(with_cases=self._has_revised_cases)

    # Which attempts to make

    def job(
        self,
        case_id: str,
        trial: int,
        *,
        rerun: bool = False,
        interceptors: tuple[InterceptorFactory, ...] = (),
    ) -> Job:
        """Return the job of one attempt at a case of the run."""
        case = self._unredacted_cases.get(case_id) or self.run.cases[case_id]
        return Job(case_id, case, trial, rerun, interceptors)

    def complete(self, trials: int | None = None) -> Run:
        """Make the trials that the run lacks, and return it. `trials` sets a new number of them."""
        manifest = self.run.manifest
        if trials:
            manifest.trials = trials
            if self._folder:
                self._folder.save_manifest()
        self._run_trials(manifest.required_trials)
        if any(map(needs_more_trials, self.run.cases.values())) and self.run.summary.noisy:
            self._run_trials(self._critical_trials, first=manifest.trials)
        return self.run

    def _critical_trials(self, case: Case) -> int:
        """Return a critical case's trials. Nobody asked for them, so a replay may make fewer."""
        if not needs_more_trials(case):
            return 0
        recorded = self._plan.replay.most_trials(case.id) if self._plan.replay else None
        return min(CRITICAL_TRIALS, recorded or CRITICAL_TRIALS)

    def _run_trials(self, trials_of: Callable[[Case], int], first: int = 0) -> None:
        """Make the missing trials, a whole pass at a time, so that no two are back to back."""
        scored = self.run.scored_trials()
        cases = self.run.cases.values()

        def missing_trials() -> Iterator[tuple[str, int]]:
            for trial in range(first, max(map(trials_of, cases), default=0)):
                for case in cases:
                    if trial < trials_of(case) and (case.id, trial) not in scored:
                        yield case.id, trial

        jobs = (self.job(case_id, trial) for case_id, trial in missing_trials())
        self.run_jobs(jobs, self.run.manifest.target, total=sum(1 for _ in missing_trials()))

    @contextmanager
    def in_new_process(self, hash_seed: str) -> Iterator[None]:
        """Run this block's jobs in a process that has made no attempt, if there can be one."""
        first = self._executor
        with ExitStack() as stack:
            stack.callback(setattr, self, "_executor", first)
            try:
                if self.restart and not self.stopped:
                    self._executor = stack.enter_context(self.restart(hash_seed))
            except AgevalError as error:  # the first one may hold a port or a lock
                self.restart = None
                text = f"Reruns shared the first process, since another did not start. {error}"
                self.report(note("no_new_process", text))
            first.target_info.require_same_code(self._executor.target_info)
            yield

    # Running them

    def run_jobs(self, jobs: Iterable[Job], label: str = "", total: int | None = None) -> None:
        """Run jobs, and add each attempt to the run as it ends, unless the side stops early.

        `label` is shown beside the progress. With their `total`, the jobs are made only as needed.
        """
        if total is None:
            jobs = list(jobs)
            total = len(jobs)
        try:
            self._run_lanes(iter(jobs), label, total)
        finally:
            if total:
                self.report(*self.budget.diagnostics())
        self.budget.require_enforceable()

    def _run_lanes(self, remaining: Iterator[Job], label: str, total: int) -> None:
        finished = count(1)

        def report_progress() -> None:
            if self._progress.report:
                self._progress.report(label, next(finished), total)

        lane_count = min(self.width, total)
        if lane_count <= 1:
            self._run_lane(remaining, report_progress)
            return
        lanes = [
            in_background(lambda: self._run_lane(remaining, report_progress))
            for _ in range(lane_count)
        ]
        try:
            for lane in wait(lanes, return_when=FIRST_EXCEPTION).done:
                lane.result()
        except BaseException:
            # An object's attempts in flight go on, and their tools must still meet their stubs.
            keep_patches_while(lambda: not all(lane.done() for lane in lanes))
            raise

    def _run_lane(self, remaining: Iterator[Job], report_progress: Callable[[], None]) -> None:
        """Run one job after another, from those that all lanes share.

        A lone lane offers its executor several at once, to save a child the wait between two quick
        attempts. What is not taken must be sent again, so it offers more only when all were taken.
        """
        waiting: list[Job] = []
        batch_size = 1
        while not (self.stopped or self._progress.cancelled.is_set()):
            with self._lock:
                waiting += map(self._pair, islice(remaining, max(batch_size - len(waiting), 0)))
            if not waiting:
                return
            batch = _until_checks_run_code(waiting[:batch_size])
            taken = 0
            for result in self._executor.run_batch(batch):
                self._finish(batch[taken], result)
                report_progress()
                taken += 1
            del waiting[:taken]
            if self.width == 1:
                grows = taken == len(batch) and not result.must_be_stored_first
                batch_size = min(2 * taken, _LARGEST_BATCH) if grows else taken

    def _pair(self, job: Job) -> Job:
        """Have a job keep its replies for the new side, or offer it the old side's."""
        job.keeps_replies = self.gives_to is not None
        job.offered = self.takes_from.take(job) if self.takes_from else None
        return job

    def _finish(self, job: Job, result: AttemptResult) -> None:
        """Score an attempt, and add it to the run."""
        self._record(result.recorded)
        self._take_findings(result)
        attempt = result.attempt
        if self.width == 1 and not attempt.error:
            self._progress.waiting.add(attempt.ms / 1000, result.cpu)
        attempt.case = job.case_id
        attempt.rerun = job.rerun
        judges_replies = b""
        if self.budget.is_limited and checks_run_code(job.case):
            judges_replies = self._score_within_budget(job, attempt)
        elif self._scorer.uses_judge(job.case):
            judges_replies = self._score_with_judge(job, attempt)
        else:
            self._score(job, attempt)
        if self.gives_to:
            self.gives_to.put(job, PairedReplies(attempt.pair, result.replies, judges_replies))
        if self._progress.scored:
            self._progress.scored(attempt)
        self.redactor.learn(self._executor.target_info.secrets)  # a cluster's come late
        was_stopped = attempt.error and attempt.error.kind == "budget"
        if not (was_stopped and job.rerun):  # `--resume` would not replace it, as it does a trial
            self._store(attempt)
        self._add_spending(result)  # last, since it may have to load the table of prices

    def _add_spending(self, result: AttemptResult) -> None:
        prices = Prices(self.run.manifest.prices)
        with self._lock:
            self.spent.add_attempt(result.attempt, prices)
            for earlier in result.earlier_tries:
                self.spent.add_try(earlier, prices)
            if result.unrecorded_model_calls or UNSEEN_MODEL in result.unattributed:
                self.spent.target.add_unrecorded(result.unrecorded_model_calls)

    def _record(self, lines: tuple[str, ...]) -> None:
        if lines and self._plan.replay and self._plan.replay.file:
            self._plan.replay.file.append(lines)

    def _take_findings(self, result: AttemptResult) -> None:
        """Take what a worker has found besides the attempt: files, diagnostics and stray calls."""
        if result.packages:
            with self._lock:
                self.run.manifest.packages = self.run.manifest.packages | result.packages
        unattributed = set(result.unattributed) - self._unattributed
        if not (result.files or result.missing_files or result.diagnostics or unattributed):
            return
        with self._lock:
            self._unattributed |= unattributed
            for name in sorted(unattributed):
                self.report(self._unattributed_call(name))
            files = {}
            for name, stamp in result.files.items():
                known = self.files.get(name)
                if known != CHANGED:  # one process may only read what another wrote
                    files[name] = stamp if known in (None, stamp) else CHANGED
            self.files |= files
            self.missing_files.update(result.missing_files)
            self.report(*result.diagnostics)
            if self._folder and files and not self._is_closed:
                self._folder.append_file_stamps(files)

    def _unattributed_call(self, name: str) -> Diagnostic:
        """Describe a call in no attempt. Only a look-up that no check is about can leave a pass."""
        text = _UNATTRIBUTED.format(name)
        is_look_up = name in self.inventory.read_only or is_listed(name, self.world.read_only_tools)
        checks = (check for case in self.run.cases.values() for check in written_checks(case))
        if is_look_up and not any(_is_check_about(check, name) for check in checks):
            return note("stray_look_up", text)
        return doubt("unattributed_call", text, "unseen")

    # Scoring

    def _score(self, job: Job, attempt: Attempt) -> None:
        if self._plan.replay and checks_run_code(job.case):
            self._score_with_cassette(job, attempt)
        elif job.case.checks or job.case.turns:
            self._score_with_timeout(job.case, attempt)
        else:
            self._scorer.score(job.case, attempt, masked=self._has_masked_replies)

    def _score_within_budget(self, job: Job, attempt: Attempt) -> bytes:
        """Do as `_score_with_judge` does. An attempt whose checks meet the limit is unscored."""
        from ageval.instrument.metering import Meter  # which imports LangChain

        with Meter(self.budget) as meter:
            replies = self._score_with_judge(job, attempt)
        if meter.is_stopped:
            attempt.error = stopped_by_limit()
            self._scorer.score(job.case, attempt)
        return replies

    def _score_with_judge(self, job: Job, attempt: Attempt) -> bytes:
        """Score an attempt, with the judge's calls counted and paired. Return the replies kept."""
        from ageval.instrument.pairing import AttemptReplies  # which imports LangChain
        from ageval.instrument.recorder.harness import counting_as_harness

        replies = AttemptReplies(job.keeps_replies, job.offered.in_checks if job.offered else b"")
        with counting_as_harness(attempt), scoped(replies=replies):
            self._score(job, attempt)
        return replies.close()

    def _score_with_cassette(self, job: Job, attempt: Attempt) -> None:
        cassette = cassette_for_checks(self._plan, self.redactor, job.case, job.trial)
        with using_cassette(cassette):
            self._score_with_timeout(job.case, attempt)
        # A check may have caught a miss. The judge does so rightly, and asks in another form.
        if cassette.miss and attempt.status == "pass" and "judge_score" not in attempt.metrics:
            attempt.status = "unscored"
            attempt.error = failure_from_error(cassette.miss, None)
        self._record(cassette.lines())

    def _score_with_timeout(self, case: Case, attempt: Attempt) -> None:
        copy = replace(attempt)  # an abandoned check may go on writing to it
        earlier = self._old_scores(attempt)
        try:
            with AttemptLifetime():  # so that a thread which a check starts has its context
                call_with_timeout(
                    self._plan.options.timeout,
                    lambda: self._scorer.score(case, copy, earlier, self._has_masked_replies),
                )
        except Abandoned:
            attempt.error = Failure("a check or the judge timed out", kind="timeout")
            self._scorer.score(case, attempt)
        else:
            attempt.status = copy.status
            attempt.scores = copy.scores
            attempt.metrics = copy.metrics
            attempt.harness = copy.harness

    def _old_scores(self, attempt: Attempt) -> Sequence[Score]:
        """Return the old side's scores for the same trial, which may spare a call to the judge."""
        old = self.old_run
        if not (old and self.reuses and self._scorer.judge_name):
            return ()
        if attempt.rerun or attempt.case not in old.cases:
            return ()
        trials = old.result(attempt.case).trials
        return trials[attempt.trial].scores if attempt.trial < len(trials) else ()

    # Storing

    def set_aside(self, attempt: Attempt, why: Failure) -> None:
        """Make an attempt unscored, so that it stays in the run and is no evidence."""
        self._store(replace(attempt, status="unscored", error=why))

    def _store(self, attempt: Attempt) -> None:
        """Redact an attempt, and add it to the run and to the run's folder."""
        attempt.texts = tuple([text for text in attempt.texts if text.digest not in self.run.texts])
        # Only an attempt shows that a value which its case expects is a secret.
        line, revised_case = self.redactor.line_and_case(attempt, self.run.cases[attempt.case])
        texts: dict[str, Any] = {}
        if attempt.texts:  # they are redacted with their attempt, whose secrets they may repeat
            line, texts = take_out_texts(line)
        line = pack(line)
        with self._lock:
            if self._is_closed:
                return
            if revised_case:
                self._unredacted_cases.setdefault(attempt.case, self.run.cases[attempt.case])
                self.run.cases[attempt.case] = revised_case
                self._has_revised_cases = True
            if self._folder:
                self._folder.append(line, texts)
            self.run.texts.update(texts)
            self.run.add_line(attempt.case, line, compressed=self.run.total > MANY_CASES)
            self._stop_if_hopeless(attempt.error)

    def _stop_if_hopeless(self, failure: Failure | None) -> None:
        """Stop early when going on could only fail in the same way."""
        if failure is None or failure.kind not in ("login", "connection", "quota"):
            self._outages = []
            return
        self._outages = [earlier for earlier in self._outages if earlier.kind == failure.kind]
        self._outages.append(failure)
        in_a_row = len(self._outages)
        if self.stopped or (failure.kind != "login" and in_a_row < FAILURES_IN_A_ROW):
            return
        self._is_hopeless = True
        cause = "a login failure"
        if in_a_row > 1:
            cause = f"{in_a_row} {failure.kind} failures in a row"
        text = f"The run stopped early after {cause}: {failure.message}"
        self.report(note("stopped_early", text))


def checks_run_code(case: Case) -> bool:
    """Return whether scoring a case calls the judge or a function of the user's."""
    if not (case.checks or case.turns):
        return False
    return any("judge" in check or "python" in check for check in written_checks(case))


def _until_checks_run_code(jobs: list[Job]) -> list[Job]:
    """Return the jobs up to the first whose checks are slow, or may look at what it left behind."""
    for index, job in enumerate(jobs):
        if checks_run_code(job.case):
            return jobs[: index + 1]
    return jobs


def needs_more_trials(case: Case) -> bool:
    """Return whether a case gets `CRITICAL_TRIALS` with a noisy target."""
    return case.critical and not (case.trials or case.quarantine)


def _is_check_about(check: dict[str, Any], name: str) -> bool:
    """Return whether a check names a tool or node, or counts all calls."""
    if not check.keys().isdisjoint(("budget", "tools", "effects")):
        return True
    return bool(re.search(rf'["/]{re.escape(nfc(name))}["/]', canonical_json(to_plain(check))))
