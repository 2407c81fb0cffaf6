"""Telling a changed path or look-up from a model's chance.

Two attempts of an unchanged agent seldom take the same steps, so a difference between two attempts
says nothing yet. A *trait* is one thing that can be read off any attempt: how often it ran a node,
took an edge or called a tool, which tool it called first, and which values it gave an argument. A
trait *separates* a case if all of its new attempts are on one side of it, and all of its old ones
on the other. Traits do not depend on where they occur, so a new look-up separates a case whatever
else comes and goes around it.

A separating trait is confirmed:

1. In a case that was repeated so often that luck cannot explain it. The more cases differ at all,
   the more attempts that takes. Cases that are separated by the same trait support each other.
   A case that has no such support needs more attempts if the trait comes and goes in any case.
2. In every case that it separates, if those far outnumber the cases in which it comes and goes,
   and either rule 1 holds for some of them or a sign test over the cases rules out luck.
3. At once, if it is a node that only one side's graph has.

A case is *exact* if no model had a say: it called none, or the sides got the very same replies.
Its differences need no confirming, and are not weighed here.

Invariants:

- A trait that no longer separates a case never does again, so reruns at a case end.
- Only the attempts count, so stored runs give the same decisions. Reruns choose which cases to
  repeat, but luck is counted over all cases that differ, so that choice cannot bias it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise, product
from typing import Any, Literal, NamedTuple

from ageval.analysis.changes import Change
from ageval.analysis.comparability import has_model_as_user, never_parted
from ageval.analysis.effects.calls import Effect, flatten_arguments, may_move_with_the_day
from ageval.analysis.flips import MAX_ATTEMPTS
from ageval.analysis.paths import NodeRenames
from ageval.analysis.statistics import MIN_REPEATS, chance_of_at_least
from ageval.analysis.trajectory import lacks_records
from ageval.analysis.value_diff import differing_fields, summarize_fields
from ageval.core.records import START, Attempt, Call, CaseResult, Manifest
from ageval.core.text import is_free_text
from ageval.core.values import MISSING, canonical_json
from ageval.core.volatile import mask_clock, mask_random_ids

TraitKind = Literal["call", "node", "request", "edge", "argument", "order"]
PATH_TRAITS: tuple[TraitKind, ...] = ("node", "edge")
CALL_TRAITS: tuple[TraitKind, ...] = ("call", "request", "argument", "order")

_FALSE_CHANGES = 0.02  # expected in a diff of two equal versions, at most
# Three stored trials now and then all have one whim, and every later diff meets that same luck.
_FALSE_CHANGES_IN_A_WHIM = 0.001
# How much likelier than a case of unknown rate a case is to be separated by luck, if its attempts
# are seen to differ. The case itself has only its two directions.
_WEIGHT_OF_OTHER_CASE = 6
_WEIGHT_OF_OWN_CASE = 2
_OUTNUMBERING = 2  # times the cases in which a trait comes and goes
_CASES_TO_GIVE_UP = 2  # whose reruns took a trait back


class Trait(NamedTuple):
    """One thing that can be read off any attempt."""

    kind: TraitKind  # a `request` is a call that a model asked for, and that never ran
    name: str  # of a node or a tool
    detail: str = ""  # the next node, the later tool, or the path of the argument


class Shift(NamedTuple):
    """The way in which a trait separates a case."""

    trait: Trait
    direction: int  # 1 for more of it, -1 for less, and 0 for other values of an argument


@dataclass
class _AttemptTraits:
    """The traits of one attempt."""

    counts: Counter[Trait] = field(default_factory=Counter)
    values: dict[Trait, dict[str, Any]] = field(default_factory=dict)  # each by its JSON
    nodes: dict[str, str | None] = field(default_factory=dict)  # a tool → the node that chose it
    is_cut_short: bool = False  # ageval refused a call, so it may have meant to make more
    started: float = 0.0
    utc_offset: int = 0

    @classmethod
    def read(cls, attempt: Attempt, with_calls: bool) -> "_AttemptTraits":
        traits = cls(is_cut_short=any(call.stub == "refused" for call in attempt.calls))
        traits.started, traits.utc_offset = attempt.started, attempt.utc_offset
        traits.counts.update(Trait("node", node) for node in attempt.path)
        traits.counts.update(Trait("edge", *edge) for edge in pairwise((START, *attempt.path)))
        if with_calls:
            traits._add_calls(attempt)
        return traits

    def _add_calls(self, attempt: Attempt) -> None:
        ran: Counter[str] = Counter()
        requested: Counter[str] = Counter()
        by_node = [(step.node, step.calls) for step in attempt.steps if not step.aside]
        for node, calls in (*by_node, (None, attempt.outside)):
            for call in calls:
                if call.kind == "model":
                    for request in (attempt.reply_to(call) or {}).get("tool_calls", ()):
                        requested[request["name"]] += 1
                        self.nodes.setdefault(request["name"], node)
                    continue
                ran[call.name] += 1
                self.nodes.setdefault(call.name, node)
                for path, value in flatten_arguments(mask_clock(call.args, attempt.started)):
                    values = self.values.setdefault(Trait("argument", call.name, path), {})
                    values[canonical_json(value)] = value
        for tool, count in ran.items():
            self.counts[Trait("call", tool)] = count
        for tool, count in (requested - ran).items():
            self.counts[Trait("request", tool)] = count
        self.counts.update(Trait("order", *tools) for tools in combinations(ran, 2))


@dataclass
class _CaseTraits:
    """What the attempts of one case show."""

    old_attempts: int
    new_attempts: int
    # The traits that separate it. One that is about a call has the change that describes it.
    shifts: dict[Shift, Change | None] = field(default_factory=dict)
    rewordings: set[Shift] = field(default_factory=set)  # those in free text or a random id
    varying: set[Trait] = field(default_factory=set)  # within a side
    taken_back: set[Shift] = field(default_factory=set)  # they separated only its trials

    @classmethod
    def compare(cls, old: Sequence[_AttemptTraits], new: Sequence[_AttemptTraits]) -> "_CaseTraits":
        case = cls(len(old), len(new))
        attempts = (*old, *new)
        for trait in {trait for attempt in attempts for trait in attempt.counts}:
            if trait.kind != "order" or _all_call(attempts, trait.name, trait.detail):
                case._compare_counts(trait, old, new)
        # A tool that one side never calls has no arguments to compare.
        on_both_sides = _tools_called(old) & _tools_called(new)
        for trait in {trait for attempt in attempts for trait in attempt.values}:
            if trait.name in on_both_sides:
                case._compare_values(trait, old, new)
        return case

    def _compare_counts(
        self, trait: Trait, old: Sequence[_AttemptTraits], new: Sequence[_AttemptTraits]
    ) -> None:
        before = {attempt.counts[trait] for attempt in old}
        after = {attempt.counts[trait] for attempt in new}
        if len(before) > 1 or len(after) > 1:
            self.varying.add(trait)
        gained, lost = min(after) - max(before), min(before) - max(after)
        if gained <= 0 and lost <= 0:
            return
        if any(attempt.is_cut_short for attempt in (old if gained > 0 else new)):
            return
        change = None
        if trait.kind == "call":
            node = (new if gained > 0 else old)[0].nodes[trait.name]
            tool = trait.name
            change = Change("decision", node, tool, [tool] * lost, [tool] * gained)
        self.shifts[Shift(trait, 1 if gained > 0 else -1)] = change

    def _compare_values(
        self, trait: Trait, old: Sequence[_AttemptTraits], new: Sequence[_AttemptTraits]
    ) -> None:
        moved = _moved_with_the_day(trait, old, new)

        def values_of(attempt: _AttemptTraits) -> dict[str, Any]:
            values = attempt.values.get(trait, {})
            return {key: value for key, value in values.items() if key not in moved}

        before, after = list(map(values_of, old)), list(map(values_of, new))
        if any(values.keys() != side[0].keys() for side in (before, after) for values in side):
            self.varying.add(trait)
        lost, gained = _value_only_in(before, after), _value_only_in(after, before)
        if lost is MISSING and gained is MISSING:
            return
        shift = Shift(trait, (gained is not MISSING) - (lost is not MISSING))
        node = (old if gained is MISSING else new)[0].nodes[trait.name]
        # An attempt that never called the tool must not hide the value that all others gave.
        old_given, new_given = (
            [values_of(attempt) for attempt in side if _all_call([attempt], trait.name)]
            for side in (old, new)
        )
        lost, gained = _value_only_in(old_given, new_given), _value_only_in(new_given, old_given)
        fields = list(differing_fields(lost, gained, trait.detail))
        if not fields:  # one of them was stored cut short
            return
        self.shifts[shift] = Change("arguments", node, trait.name, *summarize_fields(fields))
        texts = [value for value in (lost, gained) if isinstance(value, str)]
        if any(is_free_text(trait.detail, text) or mask_random_ids(text) != text for text in texts):
            self.rewordings.add(shift)

    @property
    def luck(self) -> float:
        """The chance that a trait of unknown rate separates so many attempts in a given way."""
        attempts = self.old_attempts + self.new_attempts
        return 1 / ((attempts + 1) * math.comb(attempts, self.new_attempts))


def _moved_with_the_day(
    trait: Trait, old: Sequence[_AttemptTraits], new: Sequence[_AttemptTraits]
) -> set[str]:
    """Return the values that one side alone has only because it ran on another day."""
    before, after = (
        {
            key: Effect(Call("tool", "", {"date": value}), None, each.started, each.utc_offset)
            for each in side
            for key, value in each.values.get(trait, {}).items()
            if may_move_with_the_day(value)
        }
        for side in (old, new)
    )
    moved = set()
    for old_key, new_key in product(before, after):
        if not after[new_key].differs_from(before[old_key]):
            moved |= {old_key, new_key}
    return moved - (before.keys() & after.keys())


def _tools_called(side: Sequence[_AttemptTraits]) -> set[str]:
    return {trait.name for attempt in side for trait in attempt.counts if trait.kind == "call"}


def _all_call(attempts: Sequence[_AttemptTraits], *tools: str) -> bool:
    return all(attempt.counts[Trait("call", tool)] for attempt in attempts for tool in tools)


def _value_only_in(side: list[dict[str, Any]], other_side: list[dict[str, Any]]) -> Any:
    """Return a value that every attempt of a side has and none of the other, or else `MISSING`."""
    for key, value in side[0].items():
        if all(key in values for values in side) and not any(
            key in values for values in other_side
        ):
            return value
    return MISSING


class TraitEvidence:
    """Gathers the traits of a diff's cases.

    A `Comparison` adds the cases one by one, and reruns add them again with more attempts. The
    `Gate` calls `weigh`, and so does each round of reruns.
    """

    def __init__(self, old: Manifest, new: Manifest, renames: NodeRenames) -> None:
        self._is_remote = old.remote or new.remote  # so its models may be out of sight
        self._renames = renames
        old_nodes = set(renames.apply_to_structure(old.structure).nodes)
        new_nodes = set(new.structure.nodes)
        self._unshared_nodes = old_nodes ^ new_nodes if old_nodes and new_nodes else set()
        self._cases: dict[str, _CaseTraits] = {}  # the inexact ones whose attempts differ

    def add(self, old: CaseResult, new: CaseResult) -> None:
        """Add a case, or replace what is known about one."""
        if self._is_exact(old, new):
            return
        old_attempts = [self._renames.apply_to_attempt(attempt) for attempt in _scored(old)]
        new_attempts = _scored(new)
        first, *others = map(_steps_taken, old_attempts + new_attempts)
        if not (old_attempts and new_attempts) or all(other == first for other in others):
            return
        with_calls = not (lacks_records(old.typical) or lacks_records(new.typical))
        before = [_AttemptTraits.read(attempt, with_calls) for attempt in old_attempts]
        after = [_AttemptTraits.read(attempt, with_calls) for attempt in new_attempts]
        case = _CaseTraits.compare(before, after)
        if old.reruns or new.reruns:
            trials = _CaseTraits.compare(before[: len(old.trials)], after[: len(new.trials)])
            case.taken_back = trials.shifts.keys() - case.shifts.keys()
        self._cases[new.case.id] = case

    def _is_exact(self, old: CaseResult, new: CaseResult) -> bool:
        if self._is_remote or has_model_as_user(new.case):
            return False
        attempts = old.attempts + new.attempts
        calls_a_model = any(attempt.model_calls for attempt in attempts)
        return not calls_a_model or never_parted(old, new)

    def shifts(self, old: CaseResult, attempts: Sequence[Attempt]) -> set[Shift]:
        """Return the ways in which attempts at a case, on any mix of the sides, are unlike old."""
        with_calls = not any(map(lacks_records, (old.typical, *attempts)))
        before, after = (
            [_AttemptTraits.read(self._renames.apply_to_attempt(item), with_calls) for item in side]
            for side in (_scored(old), attempts)
        )
        return set(_CaseTraits.compare(before, after).shifts)

    def weigh(self) -> "TraitVerdicts":
        return TraitVerdicts(self._cases, self._unshared_nodes)


def _scored(result: CaseResult) -> list[Attempt]:
    return [attempt for attempt in result.attempts if attempt.status != "unscored"]


def _steps_taken(attempt: Attempt) -> tuple[Any, ...]:
    """Return what an attempt's traits are read from, for a quick test that two have the same."""
    calls = []
    for call in attempt.calls:
        requests = (attempt.reply_to(call) or {}).get("tool_calls", ())
        calls.append((call.name, call.args, len(requests)))
    return attempt.path, calls


class TraitVerdicts:
    """Which traits are confirmed in which cases, and where more attempts would tell."""

    def __init__(self, cases: dict[str, _CaseTraits], unshared_nodes: Collection[str]) -> None:
        self._cases = dict(cases)
        self._separated: dict[Shift, list[str]] = defaultdict(list)  # the most repeated case first
        self._varying: Counter[Trait] = Counter()  # in how many cases
        self._taken_back: Counter[Shift] = Counter()
        for case_id in sorted(cases, key=lambda case_id: (cases[case_id].luck, case_id)):
            case = cases[case_id]
            self._varying.update(case.varying)
            self._taken_back.update(case.taken_back)
            for shift in case.shifts:
                self._separated[shift].append(case_id)

        self._confirmed: dict[str, set[Shift]] = defaultdict(set)
        self._settled: set[Shift] = set()  # they need no more reruns to be shown
        for shift, case_ids in self._separated.items():
            is_certain = shift.trait.kind == "node" and shift.trait.name in unshared_nodes
            for case_id in case_ids if is_certain else self._confirmed_cases(shift):
                self._confirmed[case_id].add(shift)
            if is_certain:
                self._settled.add(shift)

    def _confirmed_cases(self, shift: Shift) -> list[str]:
        """Apply rules 1 and 2."""
        case_ids = self._separated[shift]
        against = self._cases_against(shift)
        by_repeats = self._confirmed_by_repeats(case_ids, comes_and_goes=against > 0)
        repeats = [self._cases[case_id].new_attempts for case_id in case_ids]
        repeated = sum(count > 1 for count in repeats)
        if len(case_ids) < _OUTNUMBERING * against or repeated < self._taken_back[shift]:
            if by_repeats:
                self._settled.add(shift)
            return by_repeats
        # Other values have no direction, so only repeats can show where they come and go.
        if not shift.direction:
            if by_repeats and repeated >= min(MIN_REPEATS, len(case_ids)):
                self._settled.add(shift)
                return case_ids
            return by_repeats
        luck = chance_of_at_least(len(case_ids), len(case_ids) + against, 0.5)
        is_widespread = luck * len(self._separated) <= _FALSE_CHANGES
        if by_repeats or (is_widespread and max(repeats) >= MIN_REPEATS):
            self._settled.add(shift)
        return case_ids if by_repeats or is_widespread else []

    def _confirmed_by_repeats(self, case_ids: list[str], comes_and_goes: bool) -> list[str]:
        """Return the most of these cases that luck would hardly separate all at once."""
        weight = _WEIGHT_OF_OWN_CASE + _WEIGHT_OF_OTHER_CASE * (len(self._cases) - 1)
        confirmed = 0
        for count, case_id in enumerate(case_ids, 1):
            case = self._cases[case_id]
            may_be_a_whim = comes_and_goes and count == 1 and case.new_attempts < MAX_ATTEMPTS
            bar = _FALSE_CHANGES_IN_A_WHIM if may_be_a_whim else _FALSE_CHANGES
            expected = weight * case.luck
            # This bounds the chance of so many, where `expected` come by luck on average.
            if count * math.log(expected) - math.lgamma(count + 1) <= math.log(bar):
                confirmed = count
        return case_ids[:confirmed]

    def _cases_against(self, shift: Shift) -> int:
        """Return in how many cases a trait comes and goes, or shifts the other way."""
        opposite = Shift(shift.trait, -shift.direction)
        opposing = self._separated.get(opposite, ()) if shift.direction else ()
        return self._varying[shift.trait] + len(opposing)

    def is_exact(self, case_id: str) -> bool:
        """Return whether a case's differences are no model's chance, and so stand as they are."""
        return case_id not in self._cases

    def confirmed(self, case_id: str, kinds: Collection[TraitKind]) -> list[Trait]:
        """Return the traits of these kinds that have changed in a case."""
        return [trait for trait, _ in self._confirmed.get(case_id, ()) if trait.kind in kinds]

    def changes(self, case_id: str) -> Iterator[Change]:
        """Yield a change for each confirmed trait of a case's calls, with their numbers first."""
        shifts = self._confirmed.get(case_id, ())
        for shift in sorted(shifts, key=lambda shift: (shift.trait.kind != "call", shift)):
            if change := self._cases[case_id].shifts[shift]:
                yield change

    def is_open(self, case_id: str, kinds: Collection[TraitKind]) -> bool:
        """Return whether a trait of these kinds separates a case, while none is confirmed."""
        if self.is_exact(case_id) or self.confirmed(case_id, kinds):
            return False
        case = self._cases[case_id]
        return any(trait.kind in kinds for trait, _ in case.shifts.keys() - case.rewordings)

    @property
    def cases_taken_back(self) -> set[str]:
        """The cases whose reruns left nothing to confirm."""
        return {
            case_id
            for case_id, case in self._cases.items()
            if case.taken_back and case.rewordings.issuperset(case.shifts)
        }

    def next_to_repeat(self, able: Collection[str]) -> str | None:
        """Return the case whose rerun is the likeliest to confirm something, of those given."""
        for shift in sorted(self._separated.keys() - self._settled, key=self._promise):
            case_ids = self._separated[shift]
            patience = 1 if self._is_rewording(shift) else _CASES_TO_GIVE_UP
            if self._taken_back[shift] >= patience:
                continue
            waiting = [case_id for case_id in case_ids if case_id in able]
            # Only a rerun is missing where a trait is confirmed in some cases, or in all.
            unconfirmed = [case for case in waiting if shift not in self._confirmed.get(case, ())]
            if len(unconfirmed) < len(waiting) and not shift.direction:
                waiting = [case for case in unconfirmed if self._cases[case].new_attempts == 1]
            # In a case that is known to have changed, another trait would add little.
            elif len(unconfirmed) == len(waiting):
                waiting = [case for case in waiting if case not in self._confirmed]
            if waiting:
                return waiting[0]
        return None

    def _promise(self, shift: Shift) -> tuple[Any, ...]:
        """Rank a trait: first those that separate many cases, and seldom come and go."""
        case_ids = self._separated[shift]
        # Each rerun that it has lasted through doubles its odds.
        lasted = self._cases[case_ids[0]].new_attempts - 1
        odds = len(case_ids) * 2**lasted / (1 + self._cases_against(shift))
        is_count = shift.trait.kind in ("call", "node")
        return self._is_rewording(shift), -odds, not is_count, shift

    def _is_rewording(self, shift: Shift) -> bool:
        return shift in self._cases[self._separated[shift][0]].rewordings
