"""How the effects of a case's new attempts differ from those of all its old ones.

Effects are compared tool by tool, whatever their order and whatever was looked up between them.
A count or a value that any old attempt gave is no difference. Nor is free text, or an id that is
seen to be new in every attempt. What is left is a `SuspectedChange`, which may still be chance.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

from ageval.analysis.effects.calls import AttemptEffects, Effect
from ageval.analysis.statistics import MIN_REPEATS, PassCount
from ageval.core.records import CAPTURE_FULL, Attempt, CaseResult
from ageval.core.text import is_named_as_prose, is_title
from ageval.core.values import MISSING, canonical_json

ToolArgument = tuple[str, str]  # a tool, and the path of one of its arguments
Calls = list[Effect]  # of one tool in one attempt
# An argument's path and its new value, or else None and whether there are more calls than before.
Fact = tuple[str | None, Any]
EffectTopic = tuple[str, str | None, Any]  # a tool, and a fact without an argument's value
# Each new call → the old one that is the most like it, and the paths where they differ.
_Pairing = dict[Effect, tuple[Effect, list[str]]]

_MAX_PAIRS = 2500  # that are searched for the closest; more calls are paired in sorted order


@dataclass
class KnownArguments:
    """What a set's cases have shown of its tools' arguments. It spares each case its own reruns."""

    fresh_ids: set[ToolArgument] = field(default_factory=set)  # a new id in every attempt
    free_text: set[ToolArgument] = field(default_factory=set)  # so a single word there is that too

    def learn_from(self, case: "CaseEffects") -> bool:
        """Note what a case shows, and return whether any of that was new."""
        known_before = len(self.fresh_ids) + len(self.free_text)
        self.free_text.update(case.free_text())
        if not case.are_all_alike:
            self.fresh_ids.update(case.fresh_ids())
        return len(self.fresh_ids) + len(self.free_text) > known_before


@dataclass(frozen=True)
class ChangedArgument:
    """An argument of a new call whose value no old attempt gave."""

    old: Effect
    new: Effect
    path: str

    @property
    def values(self) -> tuple[Any, Any]:
        """Its old value and its new one. Either may be `MISSING`."""
        return (
            self.old.arguments.get(self.path, MISSING),
            self.new.arguments.get(self.path, MISSING),
        )


@dataclass(frozen=True)
class EffectDifference:
    """How one new attempt's calls to a tool differ from those of every old attempt."""

    old: Calls  # of the old attempt that is the most like it
    new: Calls
    has_other_count: bool
    arguments: list[ChangedArgument]
    unpaired: Calls  # the calls that came or went
    lacks_a_call: bool  # that every old attempt made
    repeats_a_call: bool  # more often than any old attempt did

    @property
    def facts(self) -> set[Fact]:
        """What is new in it, in a form that is equal where two attempts differ in the same way."""
        facts: set[Fact] = {
            (argument.path, argument.new.value(argument.path)) for argument in self.arguments
        }
        if self.has_other_count:
            facts.add((None, len(self.new) > len(self.old)))
        return facts

    def topics(self, tool: str) -> set[EffectTopic]:
        """Return what it is about in whichever case it shows: an argument, or the calls' number."""
        return {(tool, path, value if path is None else None) for path, value in self.facts}


@dataclass(frozen=True)
class SuspectedChange:
    """A difference in one tool's effects, with the evidence that its case's attempts hold."""

    tool: str
    difference: EffectDifference  # the most common one among the new attempts
    old_attempts: int
    old_evidence: int  # how many of those speak against the new behaviour
    new_attempts: int
    agreeing: int  # new attempts that did as an old one did
    is_steady: bool  # the attempts of each side all did the same
    never_repeats: bool  # no two new attempts share a wrong value
    may_be_fresh_id: bool  # only ids differ, and neither the case nor a tool supplied them
    trials: tuple[int, ...]  # of the new attempts that did as no old one did
    # If it may be a rare effect that a baseline is unsure of, the share of its marked attempts.
    unsettled_share: float = 0

    @property
    def differing(self) -> int:
        """How many new attempts did as no old one did."""
        return self.new_attempts - self.agreeing

    @property
    def is_unsettled(self) -> bool:
        return self.unsettled_share > 0

    @property
    def topics(self) -> set[EffectTopic]:
        return self.difference.topics(self.tool)


class CaseEffects:
    """The effects of one case's attempts, on both sides."""

    def __init__(self, old: CaseResult, new: CaseResult, read_only_tools: Collection[str]) -> None:
        attempts = old.attempts + new.attempts
        is_fully_captured = all(
            attempt.capture_level == CAPTURE_FULL for attempt in attempts if attempt.calls
        )
        if not is_fully_captured:
            # What a library says of a tool also holds where that was not recorded.
            read_only_tools = {*read_only_tools, *_declared_read_only(attempts)}

        def collect(attempt: Attempt) -> AttemptEffects:
            return AttemptEffects.from_attempt(attempt, read_only_tools, is_fully_captured)

        self.old = list(map(collect, old.attempts))
        self.new = list(map(collect, new.attempts))
        self._all = self.old + self.new
        self.tools = sorted({tool for attempt in self._all for tool in attempt.by_tool})
        self._case = new.case
        if not is_fully_captured:
            _drop_unmarked_failures(self.old, new.attempts)

    @cached_property
    def are_all_alike(self) -> bool:
        """Whether all attempts made the very same calls, which spares most cases the comparison."""
        first, *others = map(_raw_calls, self._all)
        return all(other == first for other in others)

    @property
    def lacks_arguments(self) -> bool:
        """Whether a side was stored without its arguments, or a redacted one without its digest."""
        for effect in self._effects():
            if effect.call.args is None:
                return True
            for path, digest in effect.digests.items():
                if digest is None and not effect.is_free_text(path):
                    return True
        return False

    def _effects(self) -> Iterator[Effect]:
        for attempt in self._all:
            yield from attempt

    def _calls_to(self, tool: str) -> tuple[list[Calls], list[Calls]]:
        """Return the calls of each old attempt, and of each new one, that is evidence about it."""
        return _calls_by_attempt(self.old, tool), _calls_by_attempt(self.new, tool)

    def free_text(self) -> Iterator[ToolArgument]:
        """Yield the arguments that hold prose, and the titles that the old side makes up."""
        for effect in self._effects():
            tool = effect.call.name
            for path, value in effect.arguments.items():
                if effect.is_free_text(path) and is_named_as_prose(path):
                    yield tool, path
                elif is_title(path) and " " in str(value):
                    old_side = _calls_by_attempt(self.old, tool)
                    if _varies(old_side, path) and not self._is_supplied(tool, path):
                        yield tool, path

    def fresh_ids(self) -> Iterator[ToolArgument]:
        """Yield the arguments that are seen to hold another id in every attempt of a side."""
        for tool in self.tools:
            for side in self._calls_to(tool):
                for path in self._never_repeated_paths(tool, side):
                    if self._is_invented_id(tool, path):
                        yield tool, path

    def suspected_changes(self, known: KnownArguments) -> list[SuspectedChange]:
        """Return one for each tool that some new attempt used as no old one did."""
        changes = [self._suspected_change(tool, known) for tool in self.tools]
        return [change for change in changes if change]

    def _suspected_change(self, tool: str, known: KnownArguments) -> SuspectedChange | None:
        """Compare with all old attempts, or only the settled ones if the rest would excuse it."""
        change = self._change_from(self.old, tool, known)
        settled = [attempt for attempt in self.old if tool not in attempt.attempt.unsettled]
        if len(settled) == len(self.old):
            return change
        if settled:
            if change and change.differing > change.agreeing:
                return change
            change = self._change_from(settled, tool, known)
        return change and replace(change, unsettled_share=1 - len(settled) / len(self.old))

    def _change_from(
        self, old: list[AttemptEffects], tool: str, known: KnownArguments
    ) -> SuspectedChange | None:
        old_side, new_side = _calls_by_attempt(old, tool), _calls_by_attempt(self.new, tool)
        if not (old_side and new_side):
            return None
        ignored = self._ignored_paths(tool, known)
        new_attempts = [attempt for attempt in self.new if attempt.is_evidence_about(tool)]
        differences, trials = [], []
        for calls, attempt in zip(new_side, new_attempts, strict=True):
            if difference := _find_difference(old_side, calls, ignored, attempt.is_cut_short):
                differences.append(difference)
                trials.append(attempt.attempt.trial)
        if not differences:
            return None
        cut_short = sum(attempt.is_cut_short for attempt in self.new)
        if not any(new_side) and cut_short > len(new_side):
            # Most attempts were stopped first, so the few without a call are not typical.
            return None
        if not any(difference.has_other_count for difference in differences):
            # An attempt that did not call the tool says nothing of its arguments.
            old_side = [calls for calls in old_side if calls]
            new_side = [calls for calls in new_side if calls]
        facts = Counter(fact for difference in differences for fact in difference.facts)
        typical = max(differences, key=lambda found: max(facts[fact] for fact in found.facts))
        only_ids_differ = not typical.has_other_count and all(
            self._is_invented_id(tool, argument.path) for argument in typical.arguments
        )
        return SuspectedChange(
            tool,
            typical,
            old_attempts=len(old_side),
            old_evidence=_count_old_evidence(old_side, differences, facts, ignored),
            new_attempts=len(new_side),
            agreeing=len(new_side) - len(differences),
            is_steady=_are_alike(old_side, ignored) and _are_alike(new_side, ignored),
            never_repeats=len(differences) > 1 and max(facts.values()) == 1,
            may_be_fresh_id=only_ids_differ,
            trials=tuple(trials),
        )

    def agreement(self, known: KnownArguments) -> PassCount:
        """Return how many of both sides' trials did as the first one did, and of how many."""
        trials = [effects for effects in self._all if not effects.attempt.rerun]
        ignored_by_tool = {tool: self._ignored_paths(tool, known) for tool in self.tools}

        def agrees(trial: AttemptEffects) -> bool:
            return all(
                _are_alike([trials[0].by_tool.get(tool, []), trial.by_tool.get(tool, [])], ignored)
                for tool, ignored in ignored_by_tool.items()
            )

        return sum(map(agrees, trials)), len(trials)

    def odd_trials(self, known: KnownArguments) -> tuple[set[EffectTopic], set[EffectTopic]]:
        """Return the topics on which an old trial is like no other old one, and a new trial is."""
        old_topics: set[EffectTopic] = set()
        new_topics: set[EffectTopic] = set()
        old_trials = [effects for effects in self.old if not effects.attempt.rerun]
        new_trials = [effects for effects in self.new if not effects.attempt.rerun]
        for tool in self.tools:
            old_side = _calls_by_attempt(old_trials, tool)
            if len(old_side) < 2:
                continue
            ignored = self._ignored_paths(tool, known)
            for index, calls in enumerate(old_side):
                others = old_side[:index] + old_side[index + 1 :]
                if difference := _find_difference(others, calls, ignored):
                    old_topics |= difference.topics(tool)
            for calls in _calls_by_attempt(new_trials, tool):
                if difference := _find_difference(old_side, calls, ignored):
                    new_topics |= difference.topics(tool)
        return old_topics, new_topics

    def tools_that_vary_on_old_side(self, known: KnownArguments) -> set[str]:
        if len(self.old) < 2:
            return set()
        return {
            tool
            for tool in self.tools
            if not _are_alike(_calls_by_attempt(self.old, tool), self._ignored_paths(tool, known))
        }

    def old_passes_vary_in_values(self, known: KnownArguments) -> bool:
        """Return whether two passing old attempts made as many calls, with other arguments."""
        passing = [effects for effects in self.old if effects.attempt.status == "pass"]
        if len(passing) < 2:
            return False
        for tool in self.tools:
            by_count: dict[int, list[Calls]] = defaultdict(list)
            for calls in _calls_by_attempt(passing, tool):
                by_count[len(calls)].append(calls)
            ignored = self._ignored_paths(tool, known)
            if not all(_are_alike(attempts, ignored) for attempts in by_count.values()):
                return True
        return False

    def _ignored_paths(self, tool: str, known: KnownArguments) -> set[str]:
        """Return the paths of the arguments that are free text, or new in every attempt."""
        old_side, new_side = self._calls_to(tool)
        old_attempts = sum(1 for calls in old_side if calls)
        unique_in_old = self._never_repeated_paths(tool, old_side)
        # A single old attempt cannot show that an argument varies, so the new ones must.
        unique = self._never_repeated_paths(tool, new_side) if old_attempts == 1 else unique_in_old
        ignored = {path for path in unique if self._is_generated(tool, path)}
        if old_attempts >= MIN_REPEATS:
            ignored.update(path for path in unique_in_old if _varies(new_side, path))
        for name, path in known.fresh_ids:
            is_fresh_here = name == tool and self._is_invented_id(tool, path)
            if is_fresh_here and not _repeats_a_value(old_side, path, self._constants(tool, path)):
                ignored.add(path)
        return ignored | {path for name, path in known.free_text if name == tool}

    def _constants(self, tool: str, path: str) -> set[str | None]:
        """Return the values that every attempt gives an argument, though another call's vary."""
        old_side, new_side = self._calls_to(tool)
        values = [_values_in(calls, path) for calls in old_side + new_side if calls]
        return set.intersection(*values) if values else set()

    def _varying_uses(self, tool: str, path: str) -> Iterator[tuple[AttemptEffects, Effect]]:
        """Yield the calls that give an argument a value which not every attempt gives it."""
        constants = self._constants(tool, path)
        for attempt in self._all:
            for effect in attempt.by_tool.get(tool, ()):
                if path in effect.arguments and effect.value(path) not in constants:
                    yield attempt, effect

    def _never_repeated_paths(self, tool: str, side: Sequence[Calls]) -> set[str]:
        """Return the paths that several attempts of a side have, each with values of its own."""
        if len(side) < 2:
            return set()
        paths: set[str] = set()
        for calls in side:
            for effect in calls:
                paths.update(effect.arguments)
        varying = [path for path in paths if _varies(side, path)]
        return {
            path
            for path in varying
            if not _repeats_a_value(side, path, self._constants(tool, path))
        }

    def _is_generated(self, tool: str, path: str) -> bool:
        """Return whether an argument always holds an id or a result that only its attempt had.

        A booking that every attempt could look up is none, so choosing among those is watched.
        """
        for attempt, effect in self._varying_uses(tool, path):
            text = str(effect.arguments[path])
            if text in self._case_json:
                return False
            if not (effect.has_id_at(path) or attempt.tool_returned(text, before=effect)):
                return False
            if any(other.tool_returned(text) for other in self._all if other is not attempt):
                return False
        return True

    def _is_supplied(self, tool: str, path: str) -> bool:
        """Return whether the case or another tool gave a value that an argument has."""
        for attempt, effect in self._varying_uses(tool, path):
            text = str(effect.arguments[path])
            if text in self._case_json or attempt.tool_returned(text, before=effect):
                return True
        return False

    def _is_invented_id(self, tool: str, path: str) -> bool:
        """Return whether an argument always holds an id that no case and no look-up supplied."""
        are_ids = all(effect.has_id_at(path) for _, effect in self._varying_uses(tool, path))
        return are_ids and not self._is_supplied(tool, path)

    @cached_property
    def _case_json(self) -> str:
        return canonical_json(self._case.to_dict())


def _declared_read_only(attempts: list[Attempt]) -> Iterator[str]:
    for attempt in attempts:
        yield from (call.name for call in attempt.calls if call.read_only)


def _drop_unmarked_failures(old: list[AttemptEffects], new: list[Attempt]) -> None:
    """Remove the old calls that failed, which below `CAPTURE_FULL` have no error status.

    A call with the same result as a new one that failed has failed too.
    """
    failures = set()
    for attempt in new:
        for call in attempt.calls:
            if call.failed:
                failures.add((call.name, canonical_json(call.result)))
    if not failures:
        return
    for old_attempt in old:
        for tool, calls in old_attempt.by_tool.items():
            calls[:] = [
                effect
                for effect in calls
                if (tool, canonical_json(effect.call.result)) not in failures
            ]


def _raw_calls(attempt: AttemptEffects) -> list[tuple[Any, ...]]:
    calls = [effect.call for effect in attempt]
    return [(call.name, call.args, call.defaults, call.masked) for call in calls]


def _calls_by_attempt(side: list[AttemptEffects], tool: str) -> list[Calls]:
    return [attempt.by_tool.get(tool, []) for attempt in side if attempt.is_evidence_about(tool)]


def _values_in(calls: Calls, path: str) -> set[str | None]:
    return {effect.value(path) for effect in calls}


def _values_by_attempt(side: Sequence[Calls], path: str) -> list[set[str | None]]:
    """Return the values of an argument in each attempt that gave it any."""
    by_attempt = [_values_in(calls, path) - {None} for calls in side]
    return [values for values in by_attempt if values]


def _repeats_a_value(side: Sequence[Calls], path: str, constants: set[str | None]) -> bool:
    """Return whether two attempts gave an argument the same value, apart from the constants."""
    by_attempt = [values - constants for values in _values_by_attempt(side, path)]
    return sum(map(len, by_attempt)) > len(set().union(*by_attempt))


def _varies(side: Sequence[Calls], path: str) -> bool:
    by_attempt = _values_by_attempt(side, path)
    return any(values != by_attempt[0] for values in by_attempt)


def _are_alike(side: Sequence[Calls], ignored: set[str]) -> bool:
    """Return whether every attempt did as the first one did."""
    return not any(_find_difference(side[:1], calls, ignored) for calls in side[1:])


def _count_old_evidence(
    old_side: Sequence[Calls],
    differences: list[EffectDifference],
    facts: Counter[Fact],
    ignored: set[str],
) -> int:
    """Return how many old attempts speak against the new ones' differences."""
    all_share_a_fact = max(facts.values()) == len(differences)
    if len(old_side) == 1 or all_share_a_fact:
        return len(old_side)
    # New attempts that vary may all miss whichever call the first old attempt happened to make.
    if all(difference.lacks_a_call for difference in differences):
        return len(old_side) - 1
    if all(difference.repeats_a_call for difference in differences):
        return len(old_side)
    # An old attempt that is like no other shows that the side often does something new.
    count = 0
    for calls in old_side:
        if any(other is not calls and _are_alike([calls, other], ignored) for other in old_side):
            count += 1
    return count


def _find_difference(
    old_side: Sequence[Calls], new: Calls, ignored: set[str], is_cut_short: bool = False
) -> EffectDifference | None:
    """Compare one attempt's calls to a tool with those of several old attempts.

    An attempt that was cut short may have too many calls, but not too few.
    """
    old_counts = {len(calls) for calls in old_side}
    has_other_count = len(new) > max(old_counts) if is_cut_short else len(new) not in old_counts
    pairings = [_pair_calls(calls, new, ignored) for calls in old_side]

    def distance(index: int) -> tuple[int, int]:
        differing_paths = sum(len(paths) for _, paths in pairings[index].values())
        return abs(len(old_side[index]) - len(new)), differing_paths

    closest = min(range(len(old_side)), key=distance)
    closest_calls, closest_pairing = old_side[closest], pairings[closest]
    arguments = _changed_arguments(new, [closest_pairing, *pairings])
    missing = [] if is_cut_short else _missing_calls(old_side, new, ignored)
    if not (has_other_count or arguments):
        if not missing:
            return None
        return EffectDifference(
            old=missing,
            new=[],
            has_other_count=True,
            arguments=[],
            unpaired=missing,
            lacks_a_call=True,
            repeats_a_call=False,
        )
    paired = set(closest_pairing) | {old for old, _ in closest_pairing.values()}
    return EffectDifference(
        old=closest_calls,
        new=new,
        has_other_count=has_other_count,
        arguments=arguments,
        unpaired=[effect for effect in (*closest_calls, *new) if effect not in paired],
        lacks_a_call=bool(missing),
        repeats_a_call=_repeats_a_call(old_side, new),
    )


def _changed_arguments(new: Calls, pairings: list[_Pairing]) -> list[ChangedArgument]:
    """Return the arguments that differ in every pairing, each with its old call in the first."""
    arguments = []
    for effect in new:
        partners = [pairing[effect] for pairing in pairings if effect in pairing]
        if not partners:
            continue
        old_effect, differing_paths = partners[0]
        for path in differing_paths:
            if all(path in paths for _, paths in partners):
                arguments.append(ChangedArgument(old_effect, effect, path))
    return arguments


def _repeats_a_call(old_side: Sequence[Calls], new: Calls) -> bool:
    """Return whether a familiar call is made more often than in any old attempt."""
    most_before: Counter[str] = Counter()
    for calls in old_side:
        most_before |= Counter(effect.key for effect in calls)
    counts = Counter(effect.key for effect in new)
    return any(0 < most_before[key] < count for key, count in counts.items())


def _missing_calls(old_side: Sequence[Calls], new: Calls, ignored: set[str]) -> Calls:
    """Return the calls that every old attempt made, and this one did not.

    Where some old attempts first made a call that the tool turned down, the number of calls and
    all of their values are familiar even without the call that did the work.
    """

    def is_among(effect: Effect, calls: Calls) -> bool:
        return any(ignored.issuperset(other.differs_from(effect)) for other in calls)

    first_attempt, *other_attempts = old_side
    if len(first_attempt) * len(new) > _MAX_PAIRS:
        return []
    new_keys = {effect.key for effect in new}
    missing = []
    for effect in first_attempt:
        is_still_made = effect.key in new_keys or is_among(effect, new)
        if not is_still_made and all(is_among(effect, calls) for calls in other_attempts):
            missing.append(effect)
    return missing


def _pair_calls(old: Calls, new: Calls, ignored: set[str]) -> _Pairing:
    """Pair the equal calls, and then the rest, those with the fewest differing arguments first."""
    unpaired_by_key: dict[str, Calls] = defaultdict(list)
    for effect in old:
        unpaired_by_key[effect.key].append(effect)
    pairing: _Pairing = {}
    for effect in new:
        if unpaired_by_key[effect.key]:
            pairing[effect] = unpaired_by_key[effect.key].pop(), []

    old_left = [effect for key in sorted(unpaired_by_key) for effect in unpaired_by_key[key]]
    new_left = [effect for effect in new if effect not in pairing]
    new_left.sort(key=lambda effect: effect.key)
    if len(old_left) * len(new_left) > _MAX_PAIRS:
        candidates = list(zip(old_left, new_left, strict=False))
    else:
        candidates = list(product(old_left, new_left))
    compared = []
    for before, after in candidates:
        paths = [path for path in after.differs_from(before) if path not in ignored]
        compared.append((paths, before, after))
    taken = set()
    for paths, before, after in sorted(compared, key=lambda candidate: len(candidate[0])):
        if after not in pairing and before not in taken:
            pairing[after] = before, paths
            taken.add(before)
    return pairing
