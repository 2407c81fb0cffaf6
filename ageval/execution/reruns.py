"""Which attempts to repeat, so that noise is not taken for a change, nor a change for noise.

The method
----------
A diff starts from one attempt at each case on each side. That is cheap, and says little about a
model that answers differently each time. Instead of repeating every case, `confirm` repeats only
those on which the verdict hangs, until the gate can decide them. It takes these steps in order, and
compares the two runs again after each step that has changed something:

1. Look for noise. If neither side seems to call a model, repeat a few of the flipped cases all the
   same, since a model may be called where no callback sees it.
2. Settle the flips. Repeat each case that passed on one side and failed on the other, on the side
   with fewer attempts, until the gate has no more use for attempts at it.
3. Look for state. A case that failed once and passed ever after looks flaky, but may fail in every
   new process, or only after other cases. Try it in both kinds of process, turn about.
4. Settle the changed effects, as the flips were settled. One that showed only once gets a longer
   look, since a fault may strike in only some attempts.
5. Repeat the worst cases of a metric or cost that moved.
6. Confirm fixes, paths and look-ups. Unless they would block, each has a small allowance, and is
   given up after a few cases that prove to be chance.
7. Settle flips and effects once more, since the later attempts may have put some in doubt.

Where a case's trials were paired, so are its reruns: both sides make one, and the new side gets the
old side's fresh replies. The cases of such a round are chosen before either side runs.

Invariants
----------
- Reruns only gather evidence. The gate, in `analysis`, alone says what it means, so the stored runs
  give the same verdict again without running anything.
- No attempt is deleted. One that is no evidence is set aside, with the reason.
- Each rerun is paid for from one budget, and each case has a limit on each side, so this ends. What
  is undecided by then stays undecided, and is not taken for a pass.
- A case's nth rerun is made in a new process, with the nth hash seed, on both sides alike. So a
  cache that the first attempt filled cannot make a break look flaky, nor the order of a set make
  noise look like a break. Only step 3 departs from this, on purpose.
- A stored side is never run, and a side that has stopped early is not run again.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from ageval.analysis.comparability import at_common_capture_level
from ageval.analysis.diff import Diff
from ageval.analysis.effects.verdicts import ChangedEffect
from ageval.analysis.flips import MAX_ATTEMPTS, MAX_ATTEMPTS_IF_RARE, Flip
from ageval.analysis.gate import Gate
from ageval.analysis.metrics import MetricDelta
from ageval.analysis.statistics import MIN_REPEATS
from ageval.analysis.traits import CALL_TRAITS, PATH_TRAITS
from ageval.core.diagnostics import doubt, note
from ageval.core.records import Attempt, CaseResult, Failure
from ageval.core.values import brief
from ageval.execution.jobs import Job
from ageval.execution.pairing import can_pair, paired
from ageval.execution.side import Side

BUDGET = 300  # attempts, or the number of cases if that is more
_SAMPLE_SIZE = 5  # cases that stand for the rest
_ATTEMPTS_TO_MEASURE = 8  # at a case whose metric or cost varies
_FEW_CASES = 2
_MOST_SEEDS = 8  # if a stored run's own is unknown, each halves the chance of a false alarm
_FIRST_RERUN_SEED = 1000
# Of the rounds after the first, which uses the old side's.
OTHER_SEEDS = [str(_FIRST_RERUN_SEED + number) for number in range(1, MIN_REPEATS)]
_ATTEMPTS_TO_SHOW_STATE = 5  # in each kind of process, all alike
_AT_ONCE = 10  # flips or effects in a round, so that a budget that runs out has still decided some
_EFFECTS_OF_A_KIND = 2  # in a round, that are about the same argument
_MOST_SUPPORTING = 50  # settled flips that may support a round's; more would only slow each round
_MOST_LOST_RERUNS = 2  # of one case on one side, after which its service is taken to be down
# Attempts in a diff, on both sides together, for what would not block as it stands.
ALLOWANCE_FOR_OCCASIONAL_EFFECTS = 60
ALLOWANCE_FOR_FIXES = 30
ALLOWANCE_FOR_STEPS = 24  # paths and look-ups
_CASES_TO_GIVE_UP = 3  # that prove to be chance, after which the rest probably are too
_ATTEMPTS_TO_LIST = 20  # at a fix, or at an effect that does not block
# Only an old attempt can show that an effect is a whim, and a common one shows soon. So the old
# side goes first: at an effect that has come and gone, and for longer at any if whims are common.
_OLD_ATTEMPTS_FIRST = 4
_OLD_ATTEMPTS_FIRST_AMONG_WHIMS = 12
_LABEL = "confirming"

_KEEPS_STATE = "The target keeps state between attempts, so its passes there do not count."
_FAILS_IN_USED_PROCESS = "{} fails after other cases, and passes in a new process. " + _KEEPS_STATE
_FAILS_IN_NEW_PROCESS = (
    "{} fails in every new process, and passes when it is repeated. " + _KEEPS_STATE
)
_MAY_BE_STATE = (
    "A case failed only at its first attempt, which a cache could explain. Give the target as "
    'text, such as "agent.py:graph", and each rerun gets a new process.'
)
_FELL_BACK = (
    "A model failed in a rerun and a fallback answered, so that rerun does not count. "
    "Repeat the diff when the model is back."
)


def most_reruns(cases: int, asked: int | None) -> int:
    """Return the most attempts that confirming a diff of so many cases may take."""
    return max(BUDGET, cases) if asked is None else asked


def confirm(
    diff: Diff,
    old: Side | None,
    new: Side | None,
    budget: int | None,
    compare_again: Callable[[], Diff],
) -> Diff:
    """Rerun what a diff leaves in doubt, and return the diff that results.

    A side that is a stored run is None. `compare_again` compares the two runs as they now stand.
    """
    reruns = _Reruns(old, new, most_reruns(diff.new.total, budget), diff.old.manifest.hash_seed)
    steps = (
        reruns.look_for_noise,
        reruns.settle_flips,
        reruns.look_for_state,
        reruns.settle_flips,  # those that proved to be no noise
        reruns.settle_effects,
        reruns.repeat_moved_metrics,
        reruns.measure_moved_metrics,
        reruns.confirm_fixes,
        reruns.confirm_steps,
        reruns.repeat_changed_calls,
        reruns.settle_blocking_steps,
        reruns.settle_blocking_steps,  # a case whose path proved to be chance may have other calls
        reruns.settle_flips,
        reruns.settle_effects,
    )
    for step in steps:
        before = reruns.state()
        step(diff)
        if reruns.state() != before:
            diff = compare_again()
    return diff


class _Reruns:
    """The steps of confirming a diff, and the budget of attempts that is left for them."""

    def __init__(
        self, old: Side | None, new: Side | None, budget: int, old_seed: str | None
    ) -> None:
        self._old = old
        self._new = new
        self._live_sides = [side for side in (old, new) if side]
        self._budget = budget
        self._left_for_occasional = ALLOWANCE_FOR_OCCASIONAL_EFFECTS
        self._old_seed = old_seed
        # The old side's order of sets is unknown, and the new side can try others.
        self._is_old_seed_unknown = bool(new and new.restart and not (old or old_seed))
        self._in_first_process: set[str] = set()  # the cases that the new side reruns there

    def state(self) -> tuple[int, ...]:
        """Return a value that changes whenever a step makes an attempt or reports something."""
        return self._budget, *(len(side.run.manifest.diagnostics) for side in self._live_sides)

    # Flips

    def look_for_noise(self, diff: Diff) -> None:
        """Repeat a few flipped cases of a target that seems deterministic."""
        if diff.gate.comparison.noisy:
            return
        flipped = sorted(diff.gate.real_flips)
        sample = [case for case in flipped if not diff.new.cases[case].critical]
        if sample:  # a fix is as likely to be luck, but a fix alone blocks nothing
            attempts = _MOST_SEEDS if self._is_old_seed_unknown else MIN_REPEATS
            self._top_up((sample + diff.fixed)[:_SAMPLE_SIZE], attempts)

    def settle_flips(self, diff: Diff) -> None:
        """Rerun the flipped cases, a few at a time, until each is known to be real or chance."""
        gate = diff.gate
        flips = dict(gate.comparison.flips)
        # What would leave the verdict open comes first.
        waiting = sorted(
            self._unsettled(gate, flips), key=lambda case: (case not in gate.open_flips, case)
        )
        settled = deque(sorted(gate.real_flips.difference(waiting)), _MOST_SUPPORTING)
        while waiting and self._budget:
            cases = waiting[:_AT_ONCE]
            next_sides = {case: self._side_for_flip(case, flips[case]) for case in cases}
            self._run_round(next_sides.items())
            for case in cases:
                flips[case] = gate.comparison.flip_between(*self._latest_results(diff, case))
            unsettled = self._unsettled(gate, {case: flips[case] for case in (*settled, *cases)})
            continuing = [case for case in cases if next_sides[case] and case in unsettled]
            settled += (case for case in cases if case not in continuing)
            waiting = continuing + waiting[_AT_ONCE:]

    def _unsettled(self, gate: Gate, flips: Mapping[str, Flip]) -> set[str]:
        """Return the cases that need more attempts. Several that broke together may need none."""
        cases = {case for case, flip in flips.items() if gate.is_worth_rerunning(case, flip)}
        if self._is_old_seed_unknown:  # one unlucky order of a set fails many cases at once
            return cases
        if "broken" not in gate.policy.fail_on:  # the metrics decide, and need these attempts
            return cases
        return cases - gate.broken_together(flips)

    def _side_for_flip(self, case: str, flip: Flip) -> Side | None:
        """Return the side with fewer attempts at a case, of those that can make another."""
        new_passes = flip.new[0]
        able = []
        if self._old and _can_rerun(self._old, case, MAX_ATTEMPTS):
            able.append(self._old)
        if self._new and _can_rerun(
            self._new, case, MAX_ATTEMPTS_IF_RARE if new_passes else MAX_ATTEMPTS
        ):
            able.append(self._new)
        return _with_fewest_attempts(able, case)

    # State

    def look_for_state(self, diff: Diff) -> None:
        """Find the cases that seem flaky because they fail only in a new process, or a used one."""
        side = self._new
        if not side:
            return
        suspects = []  # that cannot be tried in a new process
        for case in diff.flaky:
            if not _failed_only_at_first(diff.old.result(case), side.run.result(case)):
                continue
            if side.restart:
                self._tell_state_from_noise(side, case)
            elif not (side.run.manifest.remote or diff.new.summary.models):
                suspects.append(case)
        if not suspects:
            return
        if suspects == diff.flaky and not diff.old.summary.noisy:
            # Nothing else varied, so state explains those cases as well as noise does.
            side.report(doubt("may_keep_state", _MAY_BE_STATE))
        else:
            side.report(note("failed_once", _MAY_BE_STATE))

    def _tell_state_from_noise(self, side: Side, case: str) -> None:
        """Try a case in each kind of process. If one kind always fails it, discount its passes."""
        # Later trials were made in the first process, and reruns in new ones. So if there were no
        # later trials, the passes came from new processes, and the first is the suspect.
        fails_when_used = len(side.run.result(case).trials) == 1
        for _ in range(_ATTEMPTS_TO_SHOW_STATE - 1):
            for expects_failure in (True, False):
                in_first_process = fails_when_used == expects_failure
                if in_first_process and fails_when_used:
                    self._rerun_previous_case(side, case)
                if not self._ends_as_expected(side, case, in_first_process, expects_failure):
                    self._in_first_process.discard(case)
                    return

        self._choose_process(case, first=fails_when_used)
        text = _FAILS_IN_USED_PROCESS if fails_when_used else _FAILS_IN_NEW_PROCESS
        reason = text.format(brief(case))
        side.report(note("keeps_state", reason))
        for attempt in side.run.result(case).attempts:
            if attempt.status != "pass":
                continue
            if attempt.rerun:
                side.set_aside(attempt, Failure(reason, kind="aside"))
            else:  # a trial is made again, and replaced
                with side.in_new_process(self._seed_for_round(attempt.trial)):
                    side.run_jobs([side.job(case, attempt.trial)], _LABEL)

    def _ends_as_expected(
        self, side: Side, case: str, in_first_process: bool, expects_failure: bool
    ) -> bool:
        """Rerun a case in one kind of process, and return whether it ran and ended as expected."""
        self._choose_process(case, first=in_first_process)
        count_before = len(side.run.result(case).attempts)
        # Under another seed, the order of a set would pass for state.
        self._rerun(side, [case], side.run.manifest.hash_seed)
        attempts = side.run.result(case).attempts
        if len(attempts) == count_before:
            return False
        return _fails(attempts[-1]) if expects_failure else attempts[-1].status == "pass"

    def _choose_process(self, case: str, first: bool) -> None:
        """Have a case's next reruns made in the side's first process, or else in new ones."""
        if first:
            self._in_first_process.add(case)
        else:
            self._in_first_process.discard(case)

    def _rerun_previous_case(self, side: Side, case: str) -> None:
        """Repeat the case that ran before this one, since what it leaves may be what fails it."""
        previous = {later: earlier for earlier, later in pairwise(side.run.cases)}.get(case)
        if previous and self._budget > 1 and not side.run.cases[previous].critical:
            self._budget -= 1
            trial = len(side.run.result(previous).attempts)
            side.run_jobs([side.job(previous, trial, rerun=True)], _LABEL)

    # Effects

    def settle_effects(self, diff: Diff) -> None:
        """Rerun the cases with a changed effect, until each is known to be real or chance."""
        gate = diff.gate
        effects = gate.effects + gate.occasional_effects
        # A model may be called where no callback sees it, so a steady target is repeated too.
        if effects and gate.comparison.effects.is_steady:
            sample = [effect.case for effect in _effects_for_round(effects)][:_SAMPLE_SIZE]
            self._top_up(_distinct(sample), MIN_REPEATS)
            effects = self._reweigh_effects(diff, sample)
        while self._budget:
            next_sides = {effect: self._side_for_effect(effect, gate) for effect in effects}
            waiting = [effect for effect in effects if next_sides[effect]]
            # What would leave the verdict open comes first.
            urgent = [effect for effect in waiting if effect.decision != "occasional"]
            if not (urgent or (waiting and self._left_for_occasional > 0)):
                return
            due = _effects_for_round(urgent or sorted(waiting, key=_is_unremarkable))
            spent = self._run_round((effect.case, next_sides[effect]) for effect in due)
            if not urgent:
                self._left_for_occasional -= spent
            effects = self._reweigh_effects(diff, [effect.case for effect in due])

    def _reweigh_effects(self, diff: Diff, cases: Sequence[str]) -> list[ChangedEffect]:
        """Return all the changed effects, given the latest attempts at these cases."""
        gate = diff.gate
        verdicts = gate.comparison.effects
        for case in _distinct(cases):
            verdicts.add(*self._latest_results(diff, case))
        return gate.judged(verdicts.weigh(gate.real_flips))

    def _side_for_effect(self, effect: ChangedEffect, gate: Gate) -> Side | None:
        """Return the side whose next attempt would tell the most, or None if none is needed."""
        if effect.decision == "real":
            return None
        if effect.decision == "approved" and gate.comparison.effects.is_steady:
            return None
        if effect.decision == "occasional":
            return self._side_for_occasional(effect, gate)
        if effect.decision == "unconfirmed" and self._old_goes_first(effect, gate):
            return self._old
        suspected = effect.suspected
        is_unconfirmed = effect.decision == "unconfirmed"
        limit = MIN_REPEATS if effect.is_evident else _ATTEMPTS_TO_LIST
        if is_unconfirmed and gate.policy.watches_effects:
            limit = MAX_ATTEMPTS
        sides = [self._new, self._old]
        if effect.is_corroborated:
            sides = [self._new]
        elif suspected.never_repeats and suspected.old_attempts == 1 and not self._old:
            limit = MIN_REPEATS  # no number of them can show whether the old side varied too
        able = [side for side in sides if side and _can_rerun(side, effect.case, limit)]
        if able and is_unconfirmed and suspected.may_be_fresh_id and suspected.new_attempts == 1:
            return able[0]
        return _with_fewest_attempts(able, effect.case)

    def _old_goes_first(self, effect: ChangedEffect, gate: Gate) -> bool:
        """Return whether an effect is probably a whim that the old side has yet to show."""
        if not (self._old and gate.policy.watches_effects) or effect.is_corroborated:
            return False
        can_rerun = _can_rerun(self._old, effect.case, _OLD_ATTEMPTS_FIRST_AMONG_WHIMS)
        return can_rerun and gate.comparison.effects.whims_are_common

    def _side_for_occasional(self, effect: ChangedEffect, gate: Gate) -> Side | None:
        """Return the side that is the likelier to show an effect again, if that would matter."""
        comparison = gate.comparison
        # A case that fails anyway goes wrong in many ways, and its checks already say so.
        fails = effect.case in comparison.still_failing or effect.case in gate.flaky
        if not gate.policy.watches_effects or (fails and comparison.effects.whims_are_common):
            return None
        if self._old_goes_first(effect, gate):
            return self._old
        if self._old and _can_rerun(self._old, effect.case, _OLD_ATTEMPTS_FIRST):
            return self._old
        would_matter = self._old or effect.deserves_a_look
        if would_matter and self._new and _can_rerun(self._new, effect.case, MAX_ATTEMPTS):
            return self._new
        return None

    # Fixes, paths and look-ups

    def confirm_fixes(self, diff: Diff) -> None:
        """Rerun the cases that now pass, a few at a time, until each is a fix or luck."""
        gate = diff.gate
        fixes = dict(gate.comparison.fixes)
        undecided = gate.open_fixes
        allowance = ALLOWANCE_FOR_FIXES
        while undecided and allowance > 0:
            sides = {case: self._next_side(case, _ATTEMPTS_TO_LIST) for case in sorted(undecided)}
            cases = [case for case, side in sides.items() if side][:_SAMPLE_SIZE]
            spent = self._run_round((case, sides[case]) for case in cases)
            if not spent:
                return
            allowance -= spent
            for case in cases:
                old, new = self._latest_results(diff, case)
                fixes[case] = Flip.between(new, old)
            undecided = gate.undecided_fixes(fixes)
            confirmed = gate.decide_fixes(fixes)
            lucky = gate.open_fixes - undecided - confirmed
            # One that has never yet wavered is finished first.
            if len(lucky) >= _CASES_TO_GIVE_UP and not confirmed:
                undecided = {case for case in undecided.intersection(cases) if fixes[case].is_clean}

    def confirm_steps(self, diff: Diff) -> None:
        """Rerun the cases with another path or other calls, the most promising first."""
        gate = diff.gate
        evidence = gate.comparison.traits
        differing = gate.comparison.changes.cases_with_candidates | set(
            gate.comparison.path_changes
        )
        # The report of a broken case or a changed effect needs nothing more.
        differing -= gate.real_flips | gate.cases_with_effects("real")
        traits = gate.traits
        taken_back_before = len(traits.cases_taken_back)
        allowance = ALLOWANCE_FOR_STEPS
        while allowance > 0:
            if len(traits.cases_taken_back) - taken_back_before >= _CASES_TO_GIVE_UP:
                break
            case = traits.next_to_repeat(differing)
            spent = self._run_round([(case, self._next_side(case, MAX_ATTEMPTS))]) if case else 0
            if not (case and self._budget):
                break
            if not spent:
                differing.remove(case)
            allowance -= spent
            evidence.add(*self._comparable_results(diff, case))
            traits = evidence.weigh()

    def settle_blocking_steps(self, diff: Diff) -> None:
        """Rerun the cases whose path or calls would block, until each is confirmed or chance."""
        gate = diff.gate
        evidence = gate.comparison.traits
        kinds_by_case = dict.fromkeys(gate.unconfirmed & gate.open_calls, CALL_TRAITS)
        kinds_by_case |= dict.fromkeys(gate.unconfirmed & gate.open_paths, PATH_TRAITS)
        waiting = sorted(kinds_by_case)
        while waiting and self._budget:
            sides = {case: self._next_side(case, MAX_ATTEMPTS) for case in waiting[:_AT_ONCE]}
            self._run_round(sides.items())
            for case in sides:
                evidence.add(*self._comparable_results(diff, case))
            traits = evidence.weigh()
            waiting = [
                case
                for case in waiting
                if sides.get(case, True) and traits.is_open(case, kinds_by_case[case])
            ]

    def repeat_changed_calls(self, diff: Diff) -> None:
        """Repeat the differences that one attempt cannot tell from a random id."""
        self._top_up(diff.gate.comparison.changes.worth_repeating(diff.gate.traits), MIN_REPEATS)

    # Metrics and costs

    def repeat_moved_metrics(self, diff: Diff) -> None:
        """Repeat the worst cases of each metric or cost whose move may be noise."""
        for delta in _doubtful_deltas(diff):
            self._top_up(_worst_cases(delta, diff), MIN_REPEATS)

    def measure_moved_metrics(self, diff: Diff) -> None:
        """Take a larger sample of a move that lasted through the repeats, if its values vary.

        Do so too for a cost that rose in only a case or two, since a model often makes one more
        look-up three times in a row.
        """
        for delta in _doubtful_deltas(diff):
            cases = _worst_cases(delta, diff)
            if not delta.steady or (delta.is_cost and len(cases) <= _FEW_CASES):
                self._top_up(cases, _ATTEMPTS_TO_MEASURE)

    # Making the attempts

    def _latest_results(self, diff: Diff, case: str) -> tuple[CaseResult, CaseResult]:
        """Return what each side knows of a case by now, which may be more than the diff does."""
        old = self._old.run if self._old else diff.old
        new = self._new.run if self._new else diff.new
        return old.result(case), new.result(case)

    def _top_up(self, cases: Sequence[str], attempts: int) -> None:
        """Rerun the cases until each live side has this many attempts at each."""
        for _ in range(attempts):
            self._run_round(
                (case, side)
                for side in self._live_sides
                for case in cases
                if _can_rerun(side, case, attempts)
            )

    def _comparable_results(self, diff: Diff, case: str) -> tuple[CaseResult, CaseResult]:
        return at_common_capture_level(*self._latest_results(diff, case))

    def _next_side(self, case: str, limit: int) -> Side | None:
        """Return the side with fewer attempts at a case, of those that have fewer than `limit`."""
        able = [side for side in self._live_sides if _can_rerun(side, case, limit)]
        return _with_fewest_attempts(able, case)

    def _run_round(self, wanted: Iterable[tuple[str, Side | None]]) -> int:
        """Rerun each case on its side, and a paired case on both. Return the attempts made."""
        sides_by_case: dict[str, set[Side]] = defaultdict(set)
        for case, side in wanted:
            if side:
                sides_by_case[case].update(self._live_sides if self._is_paired(case) else [side])
        budget_before = self._budget
        with paired(self._old, self._new):
            for side in self._live_sides:
                self._rerun(side, [case for case, sides in sides_by_case.items() if side in sides])
        return budget_before - self._budget

    def _is_paired(self, case: str) -> bool:
        """Return whether a case's trials shared replies, and both sides can make another pair."""
        old, new = self._old, self._new
        if not (old and new and can_pair(old, new)):
            return False
        if not all(_can_rerun(side, case, MAX_ATTEMPTS) for side in (old, new)):
            return False
        return old.run.result(case).trials[0].is_paired_with(new.run.result(case).trials[0])

    def _rerun(self, side: Side, cases: Sequence[str], seed: str | None = None) -> None:
        """Make one more attempt at each case, as far as the budget goes."""
        results = [side.run.result(case) for case in cases[: self._budget]]
        self._budget -= len(results)
        # The jobs of one round share a new process. None stands for the side's first process.
        rounds: dict[int | None, list[Job]] = defaultdict(list)
        for result in results:
            job = side.job(result.case.id, len(result.attempts), rerun=True)
            in_first_process = side is self._new and result.case.id in self._in_first_process
            rounds[None if in_first_process else len(result.reruns)].append(job)
        for number, jobs in rounds.items():
            if number is None:
                side.run_jobs(jobs, _LABEL)
            else:
                with side.in_new_process(seed or self._seed_for_round(number)):
                    side.run_jobs(jobs, _LABEL)
        for result in results:
            _set_aside_fallbacks(side, result)

    def _seed_for_round(self, number: int) -> str:
        """Return a round's hash seed. The old side's comes first, so that only the code differs."""
        # Each seed costs a launcher, and so an import of LangGraph.
        number %= MIN_REPEATS if self._old_seed or self._old else _MOST_SEEDS
        if self._old_seed and number == 0:
            return self._old_seed
        return str(_FIRST_RERUN_SEED + number)


def _can_rerun(side: Side, case: str, limit: int) -> bool:
    """Return whether a side has attempts left for a case, and its service still answers."""
    result = side.run.result(case)
    lost = 0
    for rerun in result.reruns:
        # A refused call is evidence of an effect, and an attempt that was set aside did run.
        did_run = rerun.error and rerun.error.kind in ("refused", "aside")
        if rerun.status == "unscored" and not did_run:
            lost += 1
    return not side.stopped and len(result.attempts) < limit and lost < _MOST_LOST_RERUNS


def _with_fewest_attempts(sides: Iterable[Side], case: str) -> Side | None:
    return min(sides, key=lambda side: len(side.run.result(case).attempts), default=None)


def _distinct(cases: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(cases))


def _fails(attempt: Attempt) -> bool:
    return attempt.status in ("fail", "error")


def _failed_only_at_first(old: CaseResult, new: CaseResult) -> bool:
    """Return whether the new side's first attempt failed, and all others on both sides passed."""
    first, *later = new.attempts
    if not (later and _fails(first)):
        return False
    return all(attempt.status == "pass" for attempt in (*old.attempts, *later))


def _set_aside_fallbacks(side: Side, earlier: CaseResult) -> None:
    """Set aside a case's newest reruns that a fallback model answered, unless a trial's did too."""
    newest = side.run.result(earlier.case.id).reruns[len(earlier.reruns) :]
    for rerun in newest:
        if rerun.status == "unscored" or not _fell_back(rerun):
            continue
        if not any(map(_fell_back, earlier.trials)):
            side.set_aside(rerun, Failure(_FELL_BACK, kind="other"))
            side.report(note("rerun_fell_back", _FELL_BACK))


def _fell_back(attempt: Attempt) -> bool:
    """Return whether a model failed, and never answered that request itself."""
    calls = [call for call in attempt.calls if call.kind == "model"]
    answered = [(call.name, call.given) for call in calls if not call.error]
    failed = [(call.name, call.given) for call in calls if call.error]
    return bool(answered) and any(request not in answered for request in failed)


def _is_unremarkable(effect: ChangedEffect) -> bool:
    return not effect.deserves_a_look


def _effects_for_round(effects: list[ChangedEffect]) -> list[ChangedEffect]:
    """Choose those to rerun next: a few of each kind, since one that is real supports the rest."""
    chosen: list[ChangedEffect] = []
    kinds: Counter[frozenset[object]] = Counter()
    for effect in effects:
        kind = frozenset(effect.suspected.topics)
        kinds[kind] += 1
        is_approved = effect.decision == "approved" and effect.is_evident
        needs_few_attempts = effect.is_corroborated or is_approved
        has_room = kinds[kind] <= _EFFECTS_OF_A_KIND and len(chosen) < _AT_ONCE
        if needs_few_attempts or has_room:
            chosen.append(effect)
    return chosen


def _doubtful_deltas(diff: Diff) -> Iterator[MetricDelta]:
    """Yield the moves of metrics and costs that would block, but may be noise."""
    gate = diff.gate
    for delta in gate.moved:
        if delta.name == "exact_match":  # it moves only by flips
            continue
        # A judge may be noisy where the target is not.
        may_be_noise = gate.comparison.noisy or delta.name == "judge_score"
        if may_be_noise and gate.blocks_on(delta) and not delta.significant:
            yield delta


def _worst_cases(delta: MetricDelta, diff: Diff) -> list[str]:
    """Return the cases that moved most. A flip's metrics follow its status, which had reruns."""
    flips = () if delta.is_cost else diff.gate.comparison.flips
    return [case for case in delta.worst_cases if case not in flips][:_SAMPLE_SIZE]
