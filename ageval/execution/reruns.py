"""Which attempts to repeat, so that noise is not taken for a change, nor a change for noise.

Each round of reruns gets a new process and another hash seed. So a cache that the first attempt
filled cannot make a break look flaky, nor the order of a set make noise look like a break.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import pairwise

from ageval.analysis.diff import Diff
from ageval.analysis.effects.verdicts import ChangedEffect
from ageval.analysis.flips import MAX_ATTEMPTS, MAX_ATTEMPTS_IF_RARE, Flip
from ageval.analysis.gate import Gate
from ageval.analysis.metrics import MetricDelta
from ageval.analysis.statistics import MIN_REPEATS
from ageval.core.diagnostics import doubt, note
from ageval.core.records import Attempt, CaseResult, Failure
from ageval.core.values import brief
from ageval.execution.jobs import Job
from ageval.execution.side import Side

BUDGET = 300  # or the number of cases, if that is more
_SAMPLE = 5  # cases that stand for the rest, when the question is whether a target is noisy
_MEASURE_ATTEMPTS = 8
_FEW_CASES = 2
_SEEDS = 8  # against a stored run whose own is unknown, each halves the chance of a false alarm
_TELLING = 5  # attempts in each kind of process, all alike, that show state to be the cause
_AT_ONCE = 10  # flips in hand, so that a budget that runs out has still decided some
_OF_A_KIND = 2  # changed effects in hand that are about the same argument
_WITNESSES = 50  # settled flips that may support those in hand; more would only slow each round

_KEEPS_STATE = "The target keeps state between attempts, so its passes there do not count."
_ONLY_WARM = "{} fails after other cases, and passes in a new process. " + _KEEPS_STATE
_ONLY_COLD = "{} fails in every new process, and passes when it is repeated. " + _KEEPS_STATE
_MAY_BE_STATE = (
    "A case failed only at its first attempt, which a cache could explain. Give the target as "
    'text, such as "agent.py:graph", and each rerun gets a new process.'
)
_FELL_BACK = (
    "A model failed in a rerun and a fallback answered, so that rerun does not count. "
    "Repeat the diff when the model is back."
)

Sides = Sequence[Side | None]


def confirm(diff: Diff, sides: Sides, most: int | None, again: Callable[[], Diff]) -> Diff:
    """`again` compares the two sides as they now stand."""
    budget = max(BUDGET, diff.new.total) if most is None else most
    reruns = _Reruns(sides, budget, diff.old.manifest.hash_seed)
    for step in (
        *(reruns.look_for_noise, reruns.settle_flips, reruns.look_for_state),
        reruns.settle_flips,  # those that proved to be no noise
        reruns.settle_effects,
        *(reruns.repeat_moves, reruns.settle_moves, reruns.repeat_changes),
        *(reruns.settle_flips, reruns.settle_effects),  # those that these put in doubt again
    ):
        before = reruns.progress
        step(diff)
        diff = again() if reruns.progress != before else diff
    return diff


class _Reruns:
    """The steps of confirming a diff, and the attempts that are left for them."""

    def __init__(self, sides: Sides, budget: int, first_seed: str | None) -> None:
        self._old, self._new = sides
        self._live = [side for side in sides if side]
        self.budget = budget
        self._first_seed = first_seed
        # The old side's order of sets is unknown, and the new side can try others.
        self._unseeded = bool(self._new and self._new.restart and not (self._old or first_seed))
        self._warm: set[str] = set()  # cases that the new side reruns in its first process

    @property
    def progress(self) -> tuple[int, ...]:
        """What changes whenever a step makes an attempt or reports something."""
        return self.budget, *(len(side.run.manifest.diagnostics) for side in self._live)

    def look_for_noise(self, diff: Diff) -> None:
        """A target that seems deterministic may call a model where no callback sees it."""
        if not diff.gate.comparison.noisy:
            flipped = sorted(diff.gate.real_flips)
            sample = [case for case in flipped if not diff.new.cases[case].critical]
            if sample:  # a fix is as likely to be luck, but a fix alone blocks nothing
                attempts = _SEEDS if self._unseeded else MIN_REPEATS
                self._top_up((sample + diff.fixed)[:_SAMPLE], attempts)

    def settle_flips(self, diff: Diff) -> None:
        gate, flips = diff.gate, dict(diff.gate.comparison.flips)
        # What would leave the verdict open comes first.
        waiting = sorted(self._unsettled(gate, flips), key=lambda c: (c not in gate.open_flips, c))
        settled = deque(sorted(gate.real_flips.difference(waiting)), _WITNESSES)
        while waiting and self.budget:
            turns = {case: self._whose_turn(case, flips[case]) for case in waiting[:_AT_ONCE]}
            for side in self._live:
                self._rerun(side, [case for case, turn in turns.items() if turn is side])
            flips |= {case: self._flip(diff, case) for case in turns}
            unsettled = self._unsettled(gate, {case: flips[case] for case in (*settled, *turns)})
            going_on = [case for case, turn in turns.items() if turn and case in unsettled]
            settled += (case for case in turns if case not in going_on)
            waiting = going_on + waiting[_AT_ONCE:]

    def _unsettled(self, gate: Gate, flips: Mapping[str, Flip]) -> set[str]:
        alone = {case for case, flip in flips.items() if gate.is_worth_rerunning(case, flip)}
        if self._unseeded:  # one unlucky order of a set fails many cases at once
            return alone
        if "broken" not in gate.policy.fail_on:  # the metrics decide, and need these attempts
            return alone
        return alone - gate.broken_together(flips)

    def look_for_state(self, diff: Diff) -> None:
        """A case may seem flaky because it fails only in a new process, or only in a used one."""
        if not (side := self._new):
            return
        first_only = []
        for case in diff.flaky:
            first, *later = side.run.result(case).attempts
            always_passed = all(each.status == "pass" for each in diff.old.result(case).attempts)
            if always_passed and _fails(first) and later and all(a.status == "pass" for a in later):
                if side.restart:
                    self._tell_state_from_noise(side, case, diff)
                elif not (side.run.manifest.remote or diff.new.summary.models):
                    first_only.append(case)
        # Nothing else varied, so state explains those cases as well as noise does.
        if first_only and first_only == diff.flaky and not diff.old.summary.noisy:
            side.report(doubt("may_keep_state", _MAY_BE_STATE))
        elif first_only:
            side.report(note("failed_once", _MAY_BE_STATE))

    def _tell_state_from_noise(self, side: Side, case: str, diff: Diff) -> None:
        # Later trials are made in the first process, and reruns in new ones.
        fails_warm = len(side.run.result(case).trials) == 1
        for warm in [fails_warm, not fails_warm] * (_TELLING - 1):
            self._warm = self._warm | {case} if warm else self._warm - {case}
            made = len(side.run.result(case).attempts)
            if warm and fails_warm:
                self._lead_up_to(side, case)
            # Under another seed, the order of a set would pass for state.
            self._rerun(side, [case], side.run.manifest.hash_seed)
            *_, last = attempts = side.run.result(case).attempts
            as_foretold = _fails(last) if warm == fails_warm else last.status == "pass"
            if len(attempts) == made or not as_foretold:
                self._warm.discard(case)
                return
        self._warm = self._warm | {case} if fails_warm else self._warm - {case}
        why = (_ONLY_WARM if fails_warm else _ONLY_COLD).format(brief(case))
        side.report(note("keeps_state", why))
        for attempt in (each for each in attempts if each.status == "pass"):
            if attempt.rerun:
                side.set_aside(attempt, Failure(why, kind="aside"))
            else:  # made again, in its place
                with side.in_new_process(self._seed(attempt.trial)):
                    side.run_jobs([side.job(case, attempt.trial)], "confirming")

    def _lead_up_to(self, side: Side, case: str) -> None:
        """Repeat the case that ran before it, whose leavings may be what fails it."""
        before = next((one for one, other in pairwise(side.run.cases) if other == case), None)
        if before and self.budget > 1 and not side.run.cases[before].critical:
            self.budget -= 1
            planned = side.job(before, len(side.run.result(before).attempts), rerun=True)
            side.run_jobs([planned], "confirming")

    def settle_effects(self, diff: Diff) -> None:
        """Rerun the cases with a changed effect, until each is known to be real or chance."""
        gate, verdicts = diff.gate, diff.gate.comparison.effects
        effects = gate.effects
        if effects and verdicts.is_steady:  # a model may be called where no callback sees it
            sample = [each.case for each in _in_hand(effects)][:_SAMPLE]
            self._top_up(list(dict.fromkeys(sample)), MIN_REPEATS)
            effects = self._reweigh(diff, sample)
        while self.budget:
            turns = {each: self._turn_for(each, gate) for each in effects}
            due = _in_hand([each for each in effects if turns[each]])
            if not due:
                return
            for side in self._live:
                cases = (each.case for each in due if turns[each] is side)
                self._rerun(side, list(dict.fromkeys(cases)))
            effects = self._reweigh(diff, [each.case for each in due])

    def _reweigh(self, diff: Diff, cases: Sequence[str]) -> list[ChangedEffect]:
        gate, verdicts = diff.gate, diff.gate.comparison.effects
        for case in set(cases):
            verdicts.add(*self._results(diff, case))
        return gate.judged(verdicts.weigh(gate.real_flips))

    def _turn_for(self, effect: ChangedEffect, gate: Gate) -> Side | None:
        """Return the side whose next attempt would tell the most, or None if none is needed."""
        lead, steady = effect.suspected, gate.comparison.effects.is_steady
        if effect.decision == "real" or (effect.decision == "approved" and steady):
            return None
        decides = effect.decision == "unconfirmed" and gate.policy.watches_effects
        most = MAX_ATTEMPTS if decides else MIN_REPEATS
        sides = [self._new, self._old]
        if effect.is_corroborated:
            sides = [self._new]
        elif lead.never_repeats and lead.old_attempts == 1 and not self._old:
            most = MIN_REPEATS  # no number of them can show whether the old side varied too
        able = [side for side in sides if side and _can_rerun(side, effect.case, most)]
        if effect.decision == "unconfirmed" and lead.may_be_fresh_id and lead.new_attempts == 1:
            return next(iter(able), None)
        return min(able, key=lambda side: len(side.run.result(effect.case).attempts), default=None)

    def repeat_moves(self, diff: Diff) -> None:
        for movement in _open_movements(diff):
            self._top_up(_worst_of(movement, diff), MIN_REPEATS)

    def settle_moves(self, diff: Diff) -> None:
        """A move that lasted through the repeats needs a larger sample if its values vary.

        So does a cost that rose in only a case or two, since a model often makes one more look-up
        three times in a row.
        """
        for movement in _open_movements(diff):
            cases = _worst_of(movement, diff)
            if not movement.steady or (movement.is_cost and len(cases) <= _FEW_CASES):
                self._top_up(cases, _MEASURE_ATTEMPTS)

    def repeat_changes(self, diff: Diff) -> None:
        """One attempt cannot tell a changed tool call from a model's whim, or a random id."""
        self._top_up(diff.gate.comparison.changes.worth_repeating(MIN_REPEATS), MIN_REPEATS)

    def _flip(self, diff: Diff, case: str) -> Flip:
        return diff.gate.comparison.flip_between(*self._results(diff, case))

    def _results(self, diff: Diff, case: str) -> tuple[CaseResult, CaseResult]:
        """Return what each side knows of a case by now."""
        old = self._old.run if self._old else diff.old
        new = self._new.run if self._new else diff.new
        return old.result(case), new.result(case)

    def _whose_turn(self, case: str, flip: Flip) -> Side | None:
        """The side with fewer attempts, while it has any left and its service answers."""
        limits = MAX_ATTEMPTS, MAX_ATTEMPTS_IF_RARE if flip.new[0] else MAX_ATTEMPTS
        sides = zip((self._old, self._new), limits, strict=True)
        able = [side for side, most in sides if side and _can_rerun(side, case, most)]
        return min(able, key=lambda side: len(side.run.result(case).attempts), default=None)

    def _top_up(self, cases: Sequence[str], attempts: int) -> None:
        for _ in range(attempts):
            for side in self._live:
                self._rerun(side, [case for case in cases if _can_rerun(side, case, attempts)])

    def _rerun(self, side: Side, cases: Sequence[str], seed: str | None = None) -> None:
        results = [side.run.result(case) for case in cases[: self.budget]]
        self.budget -= len(results)
        rounds: dict[int | None, list[Job]] = defaultdict(list)
        for result in results:
            is_warm = side is self._new and result.case.id in self._warm
            planned = side.job(result.case.id, len(result.attempts), rerun=True)
            rounds[None if is_warm else len(result.reruns)].append(planned)
        for number, batch in rounds.items():
            with (
                nullcontext() if number is None else side.in_new_process(seed or self._seed(number))
            ):
                side.run_jobs(batch, "confirming")
        for result in results:
            for rerun in side.run.result(result.case.id).reruns[len(result.reruns) :]:
                is_scored = rerun.status != "unscored"
                if is_scored and _fell_back(rerun) and not any(map(_fell_back, result.trials)):
                    side.set_aside(rerun, Failure(_FELL_BACK, kind="other"))
                    side.report(note("rerun_fell_back", _FELL_BACK))

    def _seed(self, number: int) -> str:
        """The old side's comes first, so that only the code differs."""
        number %= MIN_REPEATS if self._first_seed or self._old else _SEEDS  # each costs an import
        return self._first_seed if self._first_seed and not number else str(1000 + number)


def _in_hand(effects: list[ChangedEffect]) -> list[ChangedEffect]:
    """Choose those to rerun next: a few of each kind, since one that is real supports the rest."""
    chosen: list[ChangedEffect] = []
    kinds: Counter[frozenset[object]] = Counter()
    for effect in effects:
        kind = frozenset(effect.suspected.topics)
        kinds[kind] += 1
        is_short = effect.is_corroborated or effect.decision == "approved"
        if is_short or (kinds[kind] <= _OF_A_KIND and len(chosen) < _AT_ONCE):
            chosen.append(effect)
    return chosen


def _fails(attempt: Attempt) -> bool:
    return attempt.status in ("fail", "error")


def _fell_back(attempt: Attempt) -> bool:
    """Whether a model failed, and never answered that request itself."""
    calls = [call for call in attempt.calls if call.kind == "model"]
    answered = [(call.name, call.given) for call in calls if not call.error]
    failed = ((call.name, call.given) for call in calls if call.error)
    return bool(answered) and any(each not in answered for each in failed)


def _open_movements(diff: Diff) -> Iterator[MetricDelta]:
    gate = diff.gate
    for movement in gate.moved:
        # A judge may be noisy where the target is not. `exact_match` moves only by flips.
        may_be_noise = gate.comparison.noisy or movement.name == "judge_score"
        is_open = may_be_noise and movement.name != "exact_match" and gate.blocks_on(movement)
        if is_open and not movement.significant:
            yield movement


def _worst_of(movement: MetricDelta, diff: Diff) -> list[str]:
    """A flip's metrics follow its status, which has had its reruns."""
    flips = () if movement.is_cost else diff.gate.comparison.flips
    return [case for case in movement.worst_cases if case not in flips][:_SAMPLE]


def _can_rerun(side: Side, case: str, most: int) -> bool:
    result = side.run.result(case)
    lost = (each for each in result.reruns if each.status == "unscored")
    # A refused call is evidence of an effect, and an attempt that was set aside did run.
    failures = sum(not (each.error and each.error.kind in ("refused", "aside")) for each in lost)
    return not side.stopped and len(result.attempts) < most and failures < 2
