"""Running mixes of two versions, each in a copy of the repository and a process of its own."""

import ast
import os
import pickle
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, groupby
from pathlib import Path

from ageval.analysis.diff import Diff
from ageval.analysis.flips import FALSE_ALARMS, Flip
from ageval.analysis.run import Run
from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.file_stamps import CHANGED, WRITTEN
from ageval.core.records import Attempt, Failure, SharedText
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.cassette.recording import read_recording
from ageval.environment.guarded_runs import ran_past_guard, refused_by_guard, why_unguardable
from ageval.environment.repeats import repeatable_calls
from ageval.environment.validation import StubValidator
from ageval.environment.world import Guard, Inventory
from ageval.execution.doubts import displaced_code_warnings
from ageval.execution.jobs import InterceptorFactory
from ageval.execution.progress import Progress
from ageval.execution.session import Session
from ageval.execution.side import Side
from ageval.execution.variant import Variant
from ageval.targets.checkout.files import FileChanges, FileOverrides
from ageval.workflows.blame.edits import EditSet
from ageval.workflows.blame.history import GitHistory
from ageval.workflows.blame.journal import Observations, SearchJournal
from ageval.workflows.blame.minimize import Outcome
from ageval.workflows.blame.search import OLD_VERSION, Mix, OutOfBudget
from ageval.workflows.blame.statements import parse_python
from ageval.workflows.blame.texts import Edit, words
from ageval.workflows.blame.why import MixAttempts

# A mix may hang. It gets a multiple of the time that the two versions took, and some seconds more.
_TIMEOUT_FACTOR = 5
_EXTRA_SECONDS = 10
_EXTRA_SECONDS_WITH_MODELS = 60
_MAX_CACHE_GROUPS = 3  # that are tried one by one, where they cannot all be withheld together
_SETTINGS_FILE = re.compile(r"(^|/)(ageval\.toml|langgraph\.json|[^/]*\.env[^/]*)$")

# Says whether an attempt on a mix went as on the old version, as on the new, or as on neither.
Classifier = Callable[[Attempt], Outcome]

_MixAndCase = tuple[EditSet, Mix, str]  # the empty mix is another version in each set of edits


@dataclass(frozen=True)
class BlamedCase:
    """A case whose culprit is wanted, and how to tell the outcome of an attempt at it."""

    case: Case
    classify: Classifier


class SubsetRunner:
    """Runs the old version with subsets of the edits, as the `MixRunner` of a `CulpritSearch`.

    It keeps to the budget, guards the tools, and collects what the report needs to know about the
    mixes. Call `start_from` before the first attempt.
    """

    def __init__(
        self,
        diff: Diff,
        new: Variant,
        cases: Mapping[str, BlamedCase],
        session: Session,
        budget: int,
        journal: SearchJournal,
        live_tools: bool,
    ) -> None:
        self.noisy = diff.gate.comparison.noisy
        self.journal = journal
        self.attempts = 0
        self.mix_attempts = MixAttempts()
        self.variants: set[tuple[str | None, Mix]] = set()  # each mix that ran, with its commit
        self.opened_files: set[str] = set()  # by any mix, from the project's folder
        self.refused_tools: set[str] = set()
        self.refused_in_old: set[str] = set()  # by the cases' own rules, in an unmixed version
        self.last_error: str | None = None  # of the latest mix that could not be run
        self.displaced_code: list[str] = []  # why the latest mix may not have been that version
        # The ignored files that each mix builds for itself, from the top of the repository.
        self.caches: frozenset[str] = frozenset()

        self._diff = diff
        self._new = new
        self._cases = cases
        self._budget = budget
        self._limit = budget  # for now, which may be lower
        self._whole_range: tuple[GitHistory, EditSet] | None = None
        self._errors: dict[tuple[EditSet, str], Failure] = {}  # with all of the edits applied
        self._report = session.progress.report
        self._command = "blame"  # for the progress
        self._reliability = diff.gate.reliability
        self._session = session_for_mixes(session, diff, list(cases))
        self._short_timeout = _short_timeout(session, diff, list(cases))
        self._replies_file = journal.replies_file
        self._unrecorded_model_calls = 0
        self._next_trials: Counter[_MixAndCase] = Counter()
        written_cases = {case_id: blamed.case for case_id, blamed in cases.items()}
        self._guard = None if live_tools else make_guard(diff, written_cases, session)
        self._refusals: dict[_MixAndCase, set[str]] = {}  # in the latest attempt
        self._not_run: set[tuple[EditSet, Mix]] = set()
        self._possible_caches: set[str] = set()  # newer than the old version, and read by a mix
        self._tried_as_caches: set[str] = set()
        self._written_files: set[str] = set()  # by the latest mixes

    def start_from(self, history: GitHistory, edits: EditSet) -> None:
        """Make later mixes from the history's old commit and these edits.

        The first call gives the whole range, and later ones may give versions within it.
        """
        self._whole_range = self._whole_range or (history, edits)
        self._history = history
        self._edits = edits
        self._old = replace(self._new, commit=history.old_commit)
        self._edits_left = len(edits.all)  # in the smallest mix that broke a case

    @property
    def new_version(self) -> Mix:
        """The mix of all the edits."""
        return frozenset(self._edits.all)

    @property
    def attempts_left(self) -> int:
        return self._limit - self.attempts

    @contextmanager
    def limited_to(self, attempts: int) -> Iterator[None]:
        """Raise `OutOfBudget` sooner, once this many more attempts have been made."""
        outer_limit = self._limit
        self._limit = min(outer_limit, self.attempts + attempts)
        try:
            yield
        finally:
            self._limit = outer_limit

    def for_cases(
        self, cases: Mapping[str, BlamedCase], session: Session, budget: int, command: str
    ) -> "SubsetRunner":
        """Return a runner of the same mixes for another command, and for any cases of the diff."""
        journal, live_tools = self.journal, self._guard is None
        runner = SubsetRunner(self._diff, self._new, cases, session, budget, journal, live_tools)
        runner.start_from(self._history, self._edits)
        runner.caches = self.caches
        runner._command = command
        runner._guard = self.guard_for(OLD_VERSION, {key: cases[key].case for key in cases})
        return runner

    @cached_property
    def pass_rates(self) -> dict[str, float]:
        """The new version's pass rate in each case that it breaks only now and then."""
        rates = {}
        for case in self._cases.keys() & {*self._diff.broken, *self._diff.other_effects}:
            classify = self._cases[case].classify
            new = Counter(map(classify, self._diff.new.result(case).attempts))
            is_mixed = self.noisy and new["passes"] and new["breaks"]
            if is_mixed and "breaks" not in map(classify, _old_attempts(self._diff, case)):
                rates[case] = new["passes"] / (new["passes"] + new["breaks"])
        return rates

    @property
    def is_replayed(self) -> bool:
        """Whether `--replay` keeps every model's reply from being fresh."""
        return bool(self._session.recording and self._diff.new.summary.models)

    @property
    def model_calls(self) -> int:
        """How many calls reached a model, and were not answered with an earlier reply."""
        if not self._replies_file.exists():
            return self._unrecorded_model_calls
        replies = read_recording(self._replies_file)
        recorded = sum(replies.requests[entry.request]["kind"] == "model" for entry in replies)
        return self._unrecorded_model_calls + recorded

    # What the search asks

    def attempt(
        self,
        mix: Mix,
        cases: Sequence[str],
        reuse: bool,
        interceptors: tuple[InterceptorFactory, ...] = (),
    ) -> list[Outcome]:
        """Make one new attempt at each case, or raise `OutOfBudget`."""
        if not self._edits.is_well_formed(mix):
            return ["unresolved" for _ in cases]
        if len(cases) > self.attempts_left or self._session.budget.is_reached:
            raise OutOfBudget
        self.attempts += len(cases)
        is_every_edit = bool(mix) and len(mix) == len(self._edits.all) and not interceptors
        if is_every_edit:
            self.variants.add((self._history.new_commit, OLD_VERSION))
        else:
            self.variants.add((self._old.commit, mix))
        try:
            session = self._reusing_session() if reuse else self._session
            run, attempts = self._run(mix, cases, session, interceptors)
        except AgevalError as error:
            self.last_error = str(error)
            self._not_run.add((self._edits, mix))
            return ["unresolved" for _ in cases]

        for case, attempt in attempts.items():
            if is_every_edit and attempt.error:
                self._errors[self._edits, case] = attempt.error
        outcomes = [self._classify(mix, case, attempts[case]) for case in cases]
        if not interceptors:
            self.mix_attempts.add(self._edits, mix, run, outcomes)
        if "breaks" in outcomes:
            self._edits_left = min(self._edits_left, len(mix))
        if self._report:
            state = f"{self._edits_left:,} edits left, {self.model_calls:,} model calls"
            self._report(f"{self._command}: {state}", self.attempts, self._budget)
        return outcomes

    def shortlists(self, case: str) -> list[Mix]:
        """Return the edits that the traceback and the diff point at, and those in files read."""
        edits, root = self._edits.all, self._session.project.root
        in_opened_files = _edits_in_opened_files(edits, self.opened_files, root, self._history.top)
        return [
            frozenset(edit for edit in edits if self.raises(edit, case)),
            _edits_matching_changes(edits, self._diff, case) & in_opened_files,
            _edits_in_failing_code(edits, self._diff, case) & in_opened_files,
            in_opened_files,
        ]

    def raises(self, edit: Edit, case: str) -> bool:
        """Return whether, with every edit applied, a case raises in an edit's statement."""
        error = self._errors.get((self._edits, case))
        if not (error and error.file and error.line and edit.new and edit.kind == "text"):
            return False
        is_in_file = (
            self._history.top / edit.file == self._session.project.root.resolve() / error.file
        )
        return is_in_file and error.line in self._edits.lines_of_statement(edit)

    def is_beyond_luck(self, flip: Flip) -> bool:
        return not self.noisy or self._reliability.lucky_drops(flip.old, flip.new) <= FALSE_ALARMS

    def was_refused(self, mix: Mix, case: str) -> bool:
        return bool(self._refusals.get((self._edits, mix, case)))

    def could_not_run(self, mix: Mix) -> bool:
        return (self._edits, mix) in self._not_run

    def withhold_caches(self, case: str) -> bool:
        """Find the ignored files that the two versions build for themselves when they are missing.

        What the diff or an earlier run left in such a cache would answer for the code of every mix.
        So later mixes do not get them. Return whether any was found.
        """
        untried = sorted(self._possible_caches - self._tried_as_caches)
        if not untried:
            return False
        self._tried_as_caches.update(untried)
        if self._withhold_if_rebuilt(untried, case):
            return True
        # Some may be data that the target cannot do without, so try one kind of file at a time.
        by_kind = groupby(untried, lambda name: (Path(name).parent, Path(name).suffix))
        groups = [list(names) for _, names in by_kind]
        if len(groups) == 1:
            return False
        found_any = False
        for names in groups[:_MAX_CACHE_GROUPS]:
            if self._withhold_if_rebuilt(names, case):
                found_any = True
        return found_any

    def _withhold_if_rebuilt(self, names: Sequence[str], case: str) -> bool:
        """Run both versions without some files, and return whether any of those is a cache.

        A file is one if a version rebuilds it, and both versions still behave as in the diff.
        """
        known_caches = self.caches
        self.caches = known_caches.union(names)
        self._written_files = set()
        try:
            if self.attempt(OLD_VERSION, [case], reuse=True) != ["passes"]:
                return False
            if self.attempt(frozenset(self._edits.all), [case], reuse=True) != ["breaks"]:
                return False
        finally:
            self.caches = known_caches
        rebuilt = self._written_files.intersection(names)
        self.caches |= rebuilt
        return bool(rebuilt)

    # Running one mix

    def variant_of(self, mix: Mix) -> Variant:
        """Return a mix as a variant that a session can open."""
        return replace(self._old, overrides=FileOverrides(self._edits.mix(mix), self.caches))

    def _classify(self, mix: Mix, case: str, attempt: Attempt) -> Outcome:
        if self.was_refused(mix, case):
            return "unresolved"
        return self._cases[case].classify(attempt)

    def _reusing_session(self) -> Session:
        """Return a session in which a model is asked each request once, over all the mixes."""
        if self._session.recording or not self._diff.new.summary.models:
            return self._session
        return self._session.reusing_replies(self._replies_file)

    def _run(
        self,
        mix: Mix,
        cases: Sequence[str],
        session: Session,
        interceptors: tuple[InterceptorFactory, ...],
    ) -> tuple[Run, dict[str, Attempt]]:
        """Return a mix's run with one attempt at each case. Raise if it may not run."""
        written = [self._cases[case].case for case in cases]
        entry = self.journal.next_entry(
            self.variant_of(mix),
            [case.fingerprint() for case in written],
            session.recording is None,
            self._guard is None,
            pickle.dumps(interceptors),
        )
        stored = self.journal.read(entry)
        run, observed = stored or self._run_patiently(mix, cases, session, interceptors, entry)
        if not stored:
            self.journal.finish(entry, run, observed)
        self._set_load_timeout(observed.load_seconds)

        # A classifier may need what the models were given.
        texts = tuple(SharedText(*item) for item in run.texts.items())
        attempts = {}
        for case, result, refused in zip(cases, run.results(), observed.refused_tools, strict=True):
            attempts[case] = replace(result.typical, texts=texts)
            if session.recording:
                self._next_trials[self._edits, mix, case] += 1
            else:
                self._unrecorded_model_calls += attempts[case].model_calls
            self._refusals[self._edits, mix, case] = set(refused)
            self.refused_tools.update(refused)
            if not (mix or refused):
                calls = result.typical.calls
                self.refused_in_old.update(call.name for call in calls if call.stub == "refused")
        if self._guard:
            plain_functions = self._guard.plain_functions.union(observed.unguarded_tools)
            self._guard = replace(self._guard, plain_functions=plain_functions)
        for diagnostic in run.manifest.diagnostics:
            if diagnostic.reason == "unfaithful":  # what ran may not have been this mix
                raise AgevalError(diagnostic.text)
        self.opened_files.update(observed.opened_files)
        self._written_files.update(observed.written_files)
        self._possible_caches.update(observed.possible_caches)
        self.displaced_code = observed.displaced_code
        return run, attempts

    def _run_patiently(
        self,
        mix: Mix,
        cases: Sequence[str],
        session: Session,
        interceptors: tuple[InterceptorFactory, ...],
        entry: Path,
    ) -> tuple[Run, Observations]:
        """Run a mix under the short time-out, until that has once cut a model's reply off."""
        if self._short_timeout:
            options = replace(session.options, timeout=self._short_timeout)
            hurried = replace(session, options=options)
            run, observed = self._load_and_run(mix, cases, hurried, interceptors, entry)
            if not any(_timed_out_on_a_model(result.typical) for result in run.results()):
                return run, observed
            self._short_timeout = None
        return self._load_and_run(mix, cases, session, interceptors, entry)

    def _load_and_run(
        self,
        mix: Mix,
        cases: Sequence[str],
        session: Session,
        interceptors: tuple[InterceptorFactory, ...],
        entry: Path,
    ) -> tuple[Run, Observations]:
        session = replace(session, guard=self.guard_for(mix))
        golden = GoldenSet([self._cases[case].case for case in cases])
        started = time.monotonic()
        with session.open(self.variant_of(mix), golden) as side:
            load_seconds = time.monotonic() - started
            self.require_safe_to_run(side, golden)
            self.journal.keep(side, entry)
            # A trial's number decides which earlier reply it may be given.
            jobs = [
                side.job(
                    id_in_run, self._next_trials[self._edits, mix, case], interceptors=interceptors
                )
                for case, id_in_run in zip(cases, side.run.cases, strict=True)
            ]
            made = side.run.scored_trials()  # before the command was stopped
            missing = [job for job in jobs if (job.case_id, job.trial) not in made]
            side.run_jobs(missing or jobs[-1:])  # only an attempt shows which files are read
        if session.budget.is_reached:  # some attempts were cut short, or never made
            raise OutOfBudget
        return side.run, _observe(side, golden, load_seconds, is_guarded=bool(self._guard))

    def _set_load_timeout(self, first_load_seconds: float) -> None:
        """Limit how long later mixes may take to load, unless there is a limit already."""
        options = self._session.options
        if options.load_timeout is None:
            timeout = _TIMEOUT_FACTOR * first_load_seconds + _EXTRA_SECONDS
            self._session = replace(self._session, options=replace(options, load_timeout=timeout))

    # Guarding its tools

    def guard_for(self, mix: Mix, cases: Mapping[str, Case] | None = None) -> Guard | None:
        """Return the guard for a mix, which knows the functions in it that nobody wrote.

        It is for the blamed cases, unless other `cases` of the diff are given, by their ids there.
        """

        def versions_of(name: str) -> Iterator[bytes]:
            assert self._whole_range
            history, edits = self._whole_range
            sources = (self._edits, edits, history)
            return chain.from_iterable(source.versions_of(name) for source in sources)

        if self._guard is None:
            return None
        guard = self._guard
        if cases is not None:
            wider = make_guard(self._diff, cases, self._session)
            guard = replace(wider, plain_functions=wider.plain_functions | guard.plain_functions)
        unwritten = _find_unwritten_functions(self._edits.mix(mix), versions_of)
        return replace(guard, unwritten=unwritten)

    def require_safe_to_run(self, side: Side, golden: GoldenSet) -> None:
        """Raise if a tool of the mix could get past the guard, or past the stub meant for it."""
        cases = golden.required()
        if self._guard:
            problem = why_unguardable(side.world, side.inventory, cases)
            if problem:
                raise AgevalError(f"{problem} Allow that with --live-tools.")
        if side.world.stubs or any(case.stubs or side.world.refuses(case) for case in cases):
            StubValidator(side.world, cases).require_for_mix(side.inventory, self._new_inventory)

    @cached_property
    def _new_inventory(self) -> Inventory:
        """The new version's tools. A mix may have one under its old name, which has no stub."""
        golden = GoldenSet([blamed.case for blamed in self._cases.values()])
        with self._session.open(self._new, golden) as side:
            return side.inventory


def _observe(side: Side, golden: GoldenSet, load_seconds: float, is_guarded: bool) -> Observations:
    """Return which files a mix read and wrote, and what the guard refused or missed in it."""
    assert side.spec and side.spec.checkout
    checkout = side.spec.checkout
    displaced = displaced_code_warnings(side)
    observed = Observations(load_seconds, list(side.files), [], [], displaced, [], [])
    for name, stamp in side.files.items():
        path = Path(os.path.normpath(side.spec.working_root.resolve() / name))
        from_top = os.path.relpath(path, checkout.original)
        if stamp in (CHANGED, WRITTEN):
            observed.written_files.append(from_top)
        if stamp != WRITTEN and checkout.is_newer(path):
            observed.possible_caches.append(from_top)
    for case, result in zip(golden.required(), side.run.results(), strict=True):
        refused = refused_by_guard(result.typical, side.world, case) if is_guarded else ()
        observed.refused_tools.append(sorted(refused))
        if is_guarded:  # a node may answer with a plain function where a tool has the same name
            observed.unguarded_tools += ran_past_guard(result.typical, side.world, case)
    return observed


def _timed_out_on_a_model(attempt: Attempt) -> bool:
    is_late = attempt.error and attempt.error.kind == "timeout"
    unanswered = (call.kind == "model" and call.reply is None for call in attempt.calls)
    return bool(is_late) and any(unanswered)


def _old_attempts(diff: Diff, case: str) -> list[Attempt]:
    """Return the old side's attempts at a case. A baseline has none at one that was added."""
    return diff.old.result(case).attempts if case in diff.old.cases else []


def _attempts_in_diff(diff: Diff, case: str) -> list[Attempt]:
    return _old_attempts(diff, case) + diff.new.result(case).attempts


def _timeout(session: Session, diff: Diff, cases: list[str], extra_seconds: float) -> float:
    attempts = chain.from_iterable(_attempts_in_diff(diff, case) for case in cases)
    longest_seconds = max(attempt.lasted or attempt.ms for attempt in attempts) / 1000
    timeout = _TIMEOUT_FACTOR * longest_seconds + extra_seconds
    return min(timeout, session.options.timeout or timeout)


def _short_timeout(session: Session, diff: Diff, cases: list[str]) -> float | None:
    """Return a time-out with no room for a slow model, if an attempt would show that one was."""
    summary = diff.new.summary
    if not summary.models or summary.simulates or diff.new.manifest.judge:
        return None
    timeout = _timeout(session, diff, cases, _EXTRA_SECONDS)
    return None if timeout == session.options.timeout else timeout


def session_for_mixes(session: Session, diff: Diff, cases: list[str]) -> Session:
    """Return a session that records nothing, uses one process, and gives up on a mix sooner."""
    uses_models = diff.new.summary.noisy or diff.new.manifest.judge
    extra_seconds = _EXTRA_SECONDS_WITH_MODELS if uses_models else _EXTRA_SECONDS
    timeout = _timeout(session, diff, cases, extra_seconds)

    storage, recording = session.storage, session.recording
    if storage:
        storage = replace(storage, out=None, resume=False)
    if recording and recording.records:
        recording = None
    return replace(
        session,
        trials=1,
        options=replace(session.options, timeout=timeout, workers=0),
        storage=storage,
        recording=recording,
        progress=Progress(cancelled=session.progress.cancelled),
        hash_seed=diff.new.manifest.hash_seed or "1",
    )


def make_guard(diff: Diff, cases: Mapping[str, Case], session: Session) -> Guard:
    """Return the guard that lets a mix repeat what the two versions did in each case."""
    repeatable = {}
    plain_functions: set[str] = set()
    for case_id, case in cases.items():
        old, new = _old_attempts(diff, case_id), diff.new.result(case_id).attempts
        repeatable[case.id] = repeatable_calls(old, new)
        for attempt in old + new:
            plain_functions.update(call.name for call in attempt.calls if call.ran_as)
    return Guard(repeatable, {}, frozenset(plain_functions), session.project.settings.redact)


# Functions that are in no commit, and so that nobody wrote


def _find_unwritten_functions(
    files: FileChanges, versions_of: Callable[[str], Iterable[bytes]]
) -> dict[str, frozenset[int]]:
    """Return, for each file that has any, the first lines of the functions that no version has."""
    first_lines = {}
    for name, file in files:
        if file is None or not name.endswith(".py"):
            continue
        unwritten = set(_list_functions(file.content))
        for version in versions_of(name):
            written = {code for _, code in _list_functions(version)}
            unwritten = {(line, code) for line, code in unwritten if code not in written}
            if not unwritten:
                break
        if unwritten:
            first_lines[name] = frozenset(line for line, _ in unwritten)
    return first_lines


@lru_cache(maxsize=256)
def _list_functions(source: bytes) -> tuple[tuple[int, str], ...]:
    """Return each function's first line, as its code object has it, and a dump of its code."""
    tree = parse_python(source)
    if tree is None:
        return ()
    functions: list[tuple[int, ast.AST]] = []
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Lambda):
            functions.append((node.lineno, node))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            # A tool's docstring is part of the prompt, and a mix of two of them runs the same code.
            if ast.get_docstring(node) is not None:
                del node.body[0]
            node.returns = None  # nor does it matter what it says that it returns
            decorator_lines = [decorator.lineno for decorator in node.decorator_list]
            functions.append((min([node.lineno, *decorator_lines]), node))
    # Only now are the docstrings gone from the functions within a function too.
    return tuple((line, ast.dump(node)) for line, node in functions)


# Which edits to try first. A wrong shortlist costs one attempt, and never changes the answer.


def _edits_matching_changes(edits: Sequence[Edit], diff: Diff, case: str) -> Mix:
    """Return the edits that mostly add or remove words in which the case's calls differ."""
    changed_words: set[str] = set()
    for group in diff.changes:
        if case in group.cases:
            changed_words |= _differing_words(str(group.change.old), str(group.change.new))
    matching = []
    for edit in edits:
        differing = _differing_words(edit.old, edit.new)
        if len(differing & changed_words) * 2 > len(differing):
            matching.append(edit)
    return frozenset(matching)


def _edits_in_failing_code(edits: Sequence[Edit], diff: Diff, case: str) -> Mix:
    """Return the edits in a function that has the name of a node or a tool that raised."""
    names: set[str | None] = set()
    for attempt in diff.new.result(case).attempts:
        names.update(call.name for call in attempt.calls if call.error)
        if attempt.error:
            names.add(attempt.error.node)
    return frozenset(edit for edit in edits if names.intersection(edit.definition.split(".")))


def _differing_words(old: str, new: str) -> set[str]:
    return words(old) ^ words(new)


def _edits_in_opened_files(
    edits: Sequence[Edit], opened: Collection[str], root: Path, top: Path
) -> Mix:
    """Return the edits of settings, of files that a mix read, and in folders that it listed."""
    opened_paths = {Path(os.path.relpath(root / name, top)) for name in opened}
    matching = []
    for edit in edits:
        paths = {Path(edit.file), Path(edit.old_file)}
        places = paths | {path.parent for path in paths}
        if places & opened_paths or _SETTINGS_FILE.search(edit.file):
            matching.append(edit)
    return frozenset(matching)
