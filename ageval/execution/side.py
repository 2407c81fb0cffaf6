"""A side: a loaded variant, whose attempts are scored, redacted and stored as they end."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from ageval.analysis.run import Run
from ageval.checks import Scorer
from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import AgevalError
from ageval.core.file_stamps import CHANGED
from ageval.core.records import Attempt, Failure, Score, decode_attempt, encode_attempt
from ageval.core.redaction import MASK, Redactor
from ageval.execution.jobs import AttemptResult, Executor, Job, Plan, require_same_code
from ageval.execution.progress import Progress
from ageval.execution.recording import checking_on, tape_for
from ageval.execution.threads import in_background
from ageval.execution.timeouts import call_with_timeout
from ageval.execution.unseen import tell_of_unseen
from ageval.instrument.context import Abandoned
from ageval.instrument.outages import failure_from_error
from ageval.storage.runs import RunFolder, StorageOptions, open_run_folder
from ageval.targets.spec import Spec

FAILURES_IN_A_ROW = 10
CRITICAL_TRIALS = 5  # with a noisy target, where one trial would often miss a rare failure
MANY_CASES = 20_000  # beyond which memory matters more than the time to compress attempts
_NOTHING_TO_RESUME = "The run was complete, so these are its earlier results."

# Opens the variant in new processes, with a hash seed.
Restart = Callable[[str], AbstractContextManager[Executor]]


class Side:
    """One side of a diff, or the only one of a run. It grows its `run` by making attempts."""

    def __init__(
        self, executor: Executor, plan: Plan, scorer: Scorer, redactor: Redactor, progress: Progress
    ) -> None:
        self._executor, self._plan, self._progress = executor, plan, progress
        self._scorer, self.redactor = scorer, redactor
        recorded = plan.replay.recording if plan.replay else ()
        self._masked = any(MASK in str(entry.value) for entry in recorded)
        self._folder: RunFolder | None = None
        self._lock = threading.Lock()
        self._failures: list[Failure] = []  # of one kind, in a row
        self._closed = self.stopped = False
        self.against: Run | None = None  # the other side, whose judge's verdicts may be reused
        self.run = Run(replace(executor.description.manifest))
        self.spec = plan.target if isinstance(plan.target, Spec) else None
        self.world, self.inventory = plan.world, executor.description.inventory
        self.displaced = executor.description.displaced
        self.restart: Restart | None = None  # None where no other process can load it
        self.files: dict[str, str] = {}  # of the project, that the target opened: their stamps
        self.lacked: set[str] = set()  # by its commit's copy
        self._unseen: set[str] = set()
        self._unredacted: dict[str, Case] = {}
        self._has_revised_cases = False

    @property
    def width(self) -> int:
        """How many attempts it makes at once."""
        return self._executor.width

    def add_cases(self, cases: Sequence[Case]) -> None:
        self._scorer.prepare(cases)
        self.run.manifest.judge = self._scorer.judge_name
        for case in cases:
            stored = self.redactor.case(case)
            self.run.add_case(stored, case.fingerprint())
            if stored is not case:
                self._unredacted[stored.id] = case

    def store_in(self, storage: StorageOptions, root: Path, old: bool) -> None:
        """Take the run's folder, with what it holds when resuming."""
        if not (storage.keep or storage.out):
            return
        if storage.resume:  # the stored cases take their place, perhaps with more masks
            self._unredacted = self.run.cases | self._unredacted
        self._folder = open_run_folder(
            self.run, root, storage, self.spec.root if self.spec else None
        )
        if storage.resume and not old and not self.run.summary.inconclusive:
            self.report(note("nothing_to_resume", _NOTHING_TO_RESUME))

    def complete(self, trials: int | None = None) -> Run:
        """Make the trials that the run lacks: a whole pass at a time, so none is back to back."""
        self.run.manifest.trials = trials or self.run.manifest.trials
        if trials and self._folder:
            self._folder.save_manifest()
        self._make_trials(self.run.manifest.required_trials)
        if any(map(_needs_more_trials, self.run.cases.values())) and self.run.summary.noisy:
            first = self.run.manifest.trials
            self._make_trials(self._critical_trials, first)
        return self.run

    def _critical_trials(self, case: Case) -> int:
        """Nobody asked for these by number, so a replay makes only those that it holds."""
        if not _needs_more_trials(case):
            return 0
        recorded = self._plan.replay and self._plan.replay.most_trials(case.id)
        return min(CRITICAL_TRIALS, recorded or CRITICAL_TRIALS)

    def _make_trials(self, trials_of: Callable[[Case], int], first: int = 0) -> None:
        done, cases = self.run.scored_trials(), self.run.cases.values()

        def lacking() -> Iterator[Job]:
            for trial in range(first, max(map(trials_of, cases), default=0)):
                for case in cases:
                    if trial < trials_of(case) and (case.id, trial) not in done:
                        yield self.job(case.id, trial)

        self.run_jobs(lacking(), self.run.manifest.target, sum(1 for _ in lacking()))

    @contextmanager
    def afresh(self, hash_seed: str) -> Iterator[None]:
        """In this block, attempts are made in a process that has made none, if there can be one."""
        first = self._executor
        with ExitStack() as stack:
            stack.callback(setattr, self, "_executor", first)
            try:
                if self.restart:
                    self._executor = stack.enter_context(self.restart(hash_seed))
            except AgevalError as error:  # it may hold a port or a lock
                self.restart = None
                text = f"Reruns shared the first process, since another did not start. {error}"
                self.report(note("no_new_process", text))
            require_same_code(first.description, self._executor.description)
            yield

    def set_aside(self, attempt: Attempt, why: Failure) -> None:
        """It stays in the run, and is no evidence."""
        self._keep(replace(attempt, status="unscored", error=why))

    def job(
        self, case_id: str, trial: int, *, rerun: bool = False, interceptors: tuple = ()
    ) -> Job:
        case = self._unredacted.get(case_id) or self.run.cases[case_id]
        return Job(case_id, case, trial, rerun, interceptors)

    def run_jobs(self, planned: Iterable[Job], label: str = "", total: int | None = None) -> None:
        total = len(planned) if total is None else total
        queue, finished = iter(planned), 0

        def work() -> None:
            nonlocal finished
            while not (self.stopped or self._progress.cancelled.is_set()):
                with self._lock:
                    each = next(queue, None)
                if each is None:
                    return
                self._make(each)
                finished += 1
                if self._progress.report:
                    self._progress.report(label, finished, total)

        if (width := min(self._executor.width, total)) <= 1:
            return work()
        lanes = [in_background(work) for _ in range(width)]
        for lane in wait(lanes, return_when=FIRST_EXCEPTION).done:
            lane.result()
        return None

    def _make(self, planned: Job) -> None:
        case = planned.case
        played = self._executor.play(planned)
        self._take_note(played)
        attempt = played.attempt
        if self.width == 1 and not attempt.error:
            self._progress.waiting.add(attempt.ms / 1000, played.cpu)
        attempt.case, attempt.rerun = planned.case_id, planned.rerun
        if case.checks or case.turns:
            tape = tape_for(self._plan, self.redactor, case, planned.trial)  # for the judge
            with checking_on(tape):
                self._score_in_time(case, attempt)
            # A check may have caught a miss. The judge does so rightly, and asks in another form.
            judged = "judge_score" in attempt.metrics
            if tape and tape.miss and attempt.status == "pass" and not judged:
                attempt.status, attempt.error = "unscored", failure_from_error(tape.miss, None)
            self._record(tape.lines() if tape else ())
        else:
            self._scorer.score(case, attempt, masked=self._masked)
        self.redactor.learn(self._executor.description.secrets)  # a cluster's come late
        self._keep(attempt)

    def _keep(self, attempt: Attempt) -> None:
        attempt.texts = tuple([each for each in attempt.texts if each.digest not in self.run.texts])
        # Only an attempt shows that a value which its case expects is a secret.
        line, revised = self.redactor.line_and_case(attempt, self.run.cases[attempt.case])
        texts = {}
        if attempt.texts:  # they are redacted with their attempt, whose secrets they may repeat
            redacted = decode_attempt(line)
            texts = {each.digest: each.value for each in redacted.texts}
            line = encode_attempt(replace(redacted, texts=()))
        with self._lock:
            if self._closed:
                return
            if revised:
                self._unredacted.setdefault(attempt.case, self.run.cases[attempt.case])
                self.run.cases[attempt.case] = revised
                self._has_revised_cases = True
            if self._folder:
                self._folder.append(line, texts)
            self.run.texts.update(texts)
            self.run.add_line(attempt.case, line, compressed=self.run.total > MANY_CASES)
            self._watch(attempt.error)

    def _take_note(self, played: AttemptResult) -> None:
        self._record(played.recorded)
        unseen = set(played.unseen) - self._unseen
        if not (played.files or played.lacked or played.diagnostics or unseen):
            return
        with self._lock:
            self._unseen |= unseen
            tell_of_unseen(self, unseen)
            # One process may only read what another wrote.
            files = {n: s for n, s in played.files.items() if self.files.get(n) != CHANGED}
            files |= {n: CHANGED for n in files if self.files.get(n, files[n]) != files[n]}
            self.files |= files
            self.lacked.update(played.lacked)
            self.report(*played.diagnostics)
            if self._folder and files and not self._closed:
                self._folder.append_file_stamps(files)

    def _record(self, lines: tuple[str, ...]) -> None:
        if lines and self._plan.replay and self._plan.replay.file:
            self._plan.replay.file.keep(lines)

    def _score_in_time(self, case: Case, attempt: Attempt) -> None:
        scored = replace(attempt)  # an abandoned check may go on writing to it
        earlier = self._earlier_scores(attempt)
        try:
            call_with_timeout(
                self._plan.options.timeout,
                lambda: self._scorer.score(case, scored, earlier, self._masked),
            )
        except Abandoned:
            attempt.error = Failure("a check or the judge timed out", kind="timeout")
            self._scorer.score(case, attempt)
        else:
            attempt.status, attempt.scores = scored.status, scored.scores
            attempt.metrics = scored.metrics

    def _earlier_scores(self, attempt: Attempt) -> Sequence[Score]:
        other = self.against
        if other and self._scorer.judge_name and not attempt.rerun and attempt.case in other.cases:
            trials = other.result(attempt.case).trials
            return trials[attempt.trial].scores if attempt.trial < len(trials) else ()
        return ()

    def _watch(self, failure: Failure | None) -> None:
        """Stop early when going on could only fail in the same way."""
        if failure is None or failure.kind not in ("login", "connection", "quota"):
            self._failures = []
            return
        self._failures = [each for each in self._failures if each.kind == failure.kind] + [failure]
        count = len(self._failures)
        if not self.stopped and (failure.kind == "login" or count >= FAILURES_IN_A_ROW):
            self.stopped = True
            what = "a login failure" if count == 1 else f"{count} {failure.kind} failures in a row"
            text = f"The run stopped early after {what}: {failure.message}"
            self.report(note("stopped_early", text))

    def report(self, *diagnostics: Diagnostic) -> None:
        """Add diagnostics to the run. A doubt is stored at once, so that it outlives a kill."""
        redact = self.redactor.text
        self.run.manifest.report(*(replace(each, text=redact(each.text)) for each in diagnostics))
        if any(each.reason for each in diagnostics) and self._folder and not self._closed:
            self._folder.save_manifest()

    def close(self) -> None:
        with self._lock:
            self._closed = self.stopped = True
        judge = (self._scorer.judge_name or "").partition(":")[2] or self._scorer.judge_name
        if judge and judge in self.run.summary.models:
            text = f"The judge, {judge}, is the model under test, and may favour its answers."
            self.report(note("judge_is_target", text))
        if self._folder:
            self._folder.close(with_cases=self._has_revised_cases)


def _needs_more_trials(case: Case) -> bool:
    return case.critical and not (case.trials or case.quarantine)
