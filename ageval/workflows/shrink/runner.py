"""Running the forms of a case on both versions, under the guard."""

from dataclasses import replace
from pathlib import Path

from ageval.analysis.diff import Diff
from ageval.analysis.statistics import MIN_REPEATS
from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.values import plural
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.guarded_runs import ran_past_guard, refused_by_guard, why_unguardable
from ageval.execution.session import Session
from ageval.execution.tool_names import require_stubs_to_fit
from ageval.execution.variant import Variant
from ageval.targets.checkout.spares import SpareCopies
from ageval.workflows.blame.search import OutOfBudget
from ageval.workflows.blame.subsets import make_guard, session_for_mixes
from ageval.workflows.diff import compare
from ageval.workflows.failures import FailureMode
from ageval.workflows.shrink.parts import Size
from ageval.workflows.shrink.search import Version


class FormRunner:
    """Makes each attempt at a form in a process of its own, so that none leaves state to the next.

    A form keeps its case's id, by which the guard knows the effects that it may repeat.
    """

    def __init__(
        self,
        diff: Diff,
        case: Case,
        failure: FailureMode,
        session: Session,
        budget: int,
        scratch: Path,
        live_tools: bool,
    ) -> None:
        """`diff` is of that one case, and shows it broken."""
        self.attempts = 0
        self.refused_tools: set[str] = set()
        self.failure = failure

        (case_id,) = diff.new.cases
        guard = None if live_tools else make_guard(diff, {case_id: case}, session)
        self._case = case
        self.budget = budget
        self._progress = session.progress
        self._session = replace(
            session_for_mixes(session, diff, [case_id]),
            guard=guard,
            storage=None,
            spares=SpareCopies(scratch),
        )
        self._policy = replace(diff.gate.policy, fail_on=("broken",))
        # With one trial, an unlucky old attempt would reject a form that is broken.
        self._trials = MIN_REPEATS if diff.gate.comparison.noisy else 1
        self._replies_file = scratch / "replies.jsonl" if diff.new.summary.models else None
        self._next_trials: dict[tuple[Variant, str], int] = {}

    def use(self, old: Variant, new: Variant) -> None:
        """Run later forms on these versions. Raise if their tools could not be kept safe."""
        self._versions = {"old": old, "new": new}
        golden = GoldenSet([self._case])
        with self._session.open(old, golden) as old_side, self._session.open(new, golden) as side:
            require_stubs_to_fit(golden, old_side, side)
            for opened in (old_side, side):
                problem = why_unguardable(opened.world, opened.inventory, [self._case])
                if problem and self._session.guard:
                    raise AgevalError(
                        f"A shorter case may have other effects. {problem} "
                        "Allow that with --live-tools."
                    )

    def try_form(self, version: Version, form: Case, reuse: bool) -> bool:
        """Make one attempt, and return whether the version does as it does on the whole case."""
        if self.attempts >= self.budget:
            raise OutOfBudget
        self.attempts += 1
        session, variant = self._session, self._versions[version]
        trial = 0
        if reuse and self._replies_file:
            session = session.reusing_replies(self._replies_file)
            # A trial's number decides which earlier reply it may be given.
            trial = self._next_trials.get((variant, form.fingerprint()), 0)
            self._next_trials[variant, form.fingerprint()] = trial + 1

        session.budget.check()
        with session.open(variant, GoldenSet([form])) as side:
            (case_id,) = side.run.cases
            side.run_jobs([side.job(case_id, trial)])
        session.budget.check()
        attempt = side.run.result(case_id).typical
        if self._progress.report:
            size = Size.of(form)
            label = f"shrink: trying {plural(size.turns, 'turn')}, {size.characters:,} characters"
            self._progress.report(label, self.attempts, self.budget)

        if guard := self._session.guard:
            self.refused_tools |= refused_by_guard(attempt, side.world, form)
            # A node may answer with a plain function where a LangChain tool has the same name.
            plain = guard.plain_functions | ran_past_guard(attempt, side.world, form)
            self._session = replace(self._session, guard=replace(guard, plain_functions=plain))
        if version == "old":
            return attempt.status == "pass"
        return self.failure.occurs_in(attempt, form)

    def confirm(self, form: Case, reruns: int | None) -> Diff | None:
        """Return a diff on fresh replies, if its gate finds the form broken in the same way."""
        # One failure breaks a critical case, which says too little about a form of it.
        golden = GoldenSet([replace(form, critical=False)])
        session = replace(self._session, progress=self._progress, trials=self._trials)
        old, new = self._versions["old"], self._versions["new"]
        diff = compare(old, new, golden, session, self._policy, reruns)
        session.budget.check()
        if not diff.broken or diff.gate.comparison.lost_checks:
            return None
        attempts = diff.new.result(diff.broken[0]).attempts
        alike = sum(self.failure.occurs_in(attempt, form) for attempt in attempts)
        return diff if alike * 2 > len(attempts) else None
