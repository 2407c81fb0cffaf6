"""Which attempts to repeat, so that noise is not taken for a change, nor a change for noise."""

from collections.abc import Callable, Iterator, Sequence

from ageval.analysis.diff import Diff
from ageval.analysis.flips import MOST_ATTEMPTS, Flip
from ageval.analysis.movements import REPEATS, Movement
from ageval.running.side import Planned, Side

BUDGET = 300  # or the number of cases, if that is more
_SAMPLE = 5  # cases that stand for the rest, when the question is whether a target is noisy
_MEASURE_ATTEMPTS = 8
_AT_ONCE = 10  # flips in hand, so that a budget that runs out has still decided some

Sides = Sequence[Side | None]


def confirm(diff: Diff, sides: Sides, most: int | None, again: Callable[[], Diff]) -> Diff:
    """`again` compares the two sides as they now stand."""
    budget = max(BUDGET, diff.new.total) if most is None else most
    reruns = _Reruns(sides, budget)
    steps = (reruns.look_for_noise, reruns.settle_flips, reruns.repeat_moves, reruns.settle_moves)
    for step in steps:
        before = reruns.budget
        step(diff)
        diff = again() if reruns.budget < before else diff
    return diff


class _Reruns:
    """The steps of confirming a diff, and the attempts that are left for them."""

    def __init__(self, sides: Sides, budget: int) -> None:
        self._old, self._new = sides
        self._live = [side for side in sides if side]
        self.budget = budget

    def look_for_noise(self, diff: Diff) -> None:
        """A target that seems deterministic may call a model where no callback sees it."""
        if not diff.gate.comparison.noisy:
            flipped = sorted(diff.gate.real_flips)
            sample = [case for case in flipped if not diff.new.cases[case].critical]
            if sample:  # a fix is as likely to be luck, but a fix alone blocks nothing
                self._top_up((sample + diff.fixed)[:_SAMPLE], REPEATS)

    def settle_flips(self, diff: Diff) -> None:
        waiting = sorted(diff.gate.open_flips)
        while waiting and self.budget:
            turns = {case: self._whose_turn(case) for case in waiting[:_AT_ONCE]}
            for side in self._live:
                self._rerun(side, [case for case, turn in turns.items() if turn is side])
            undecided = [
                case
                for case, turn in turns.items()
                if turn and diff.gate.decide(case, self._flip(diff, case)) == "unconfirmed"
            ]
            waiting = undecided + waiting[_AT_ONCE:]

    def repeat_moves(self, diff: Diff) -> None:
        for movement in _open_movements(diff):
            self._top_up(_worst_of(movement, diff), REPEATS)

    def settle_moves(self, diff: Diff) -> None:
        """A move that lasted through the repeats, but with other values, needs a larger sample."""
        for movement in _open_movements(diff):
            if not movement.steady:
                self._top_up(_worst_of(movement, diff), _MEASURE_ATTEMPTS)

    def _flip(self, diff: Diff, case: str) -> Flip:
        old = self._old.run if self._old else diff.old
        new = self._new.run if self._new else diff.new
        return Flip.between(old.result(case), new.result(case))

    def _whose_turn(self, case: str) -> Side | None:
        """The side with fewer attempts, while it has any left and its service answers."""
        able = [side for side in self._live if _can_rerun(side, case, MOST_ATTEMPTS)]
        return min(able, key=lambda side: len(side.run.result(case).attempts), default=None)

    def _top_up(self, cases: Sequence[str], attempts: int) -> None:
        for _ in range(attempts):
            for side in self._live:
                self._rerun(side, [case for case in cases if _can_rerun(side, case, attempts)])

    def _rerun(self, side: Side, cases: Sequence[str]) -> None:
        planned = [
            Planned(case, len(side.run.result(case).attempts), rerun=True)
            for case in cases[: self.budget]
        ]
        self.budget -= len(planned)
        side.attempt(planned, len(planned), "confirming")


def _open_movements(diff: Diff) -> Iterator[Movement]:
    gate = diff.gate
    for movement in gate.moved:
        # A judge may be noisy where the target is not. `exact_match` moves only by flips.
        may_be_noise = gate.comparison.noisy or movement.name == "judge_score"
        is_open = may_be_noise and movement.name != "exact_match" and gate.blocks_on(movement)
        if is_open and not movement.significant:
            yield movement


def _worst_of(movement: Movement, diff: Diff) -> list[str]:
    """A flip's metrics follow its status, which has had its reruns."""
    flips = () if movement.is_cost else diff.gate.comparison.flips
    return [case for case in movement.worst_cases if case not in flips][:_SAMPLE]


def _can_rerun(side: Side, case: str, most: int) -> bool:
    result = side.run.result(case)
    failures = sum(attempt.status == "unscored" for attempt in result.reruns)
    return not side.stopped and len(result.attempts) < most and failures < 2
