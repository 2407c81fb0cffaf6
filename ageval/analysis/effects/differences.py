"""How the effects of a case's new attempts differ from those of all its old ones.

Effects are compared tool by tool, whatever their order and whatever was looked up between them.
A count or a value that any old attempt gave is no difference. What is left is a `Lead`, which may
still be chance.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import Any

from ageval.analysis.effects.calls import AttemptEffects, Effect
from ageval.analysis.movements import REPEATS
from ageval.core.records import CAPTURE_FULL, Attempt, CaseResult
from ageval.core.text import is_named_as_prose, is_title
from ageval.core.values import MISSING, canonical_json

Argument = tuple[str, str]  # a tool, and the path of one of its arguments
Calls = list[Effect]  # of one tool in one attempt
_MOST_PAIRS = 2500  # that are searched for the closest; more calls are paired in sorted order


@dataclass
class Arguments:
    """What a set's cases have shown of its tools' arguments. It spares each case its own reruns."""

    fresh_ids: set[Argument] = field(default_factory=set)  # seen with a new id in every attempt
    free_text: set[Argument] = field(default_factory=set)  # so a single word there is that too

    def learn_from(self, case: "CaseEffects") -> bool:
        """Return whether the case showed anything new."""
        before = len(self.fresh_ids) + len(self.free_text)
        self.free_text.update(case.free_text())
        if not case.are_all_alike:
            self.fresh_ids.update(case.fresh_ids())
        return len(self.fresh_ids) + len(self.free_text) > before


@dataclass(frozen=True)
class ChangedArgument:
    """An argument of a new call whose value no old attempt gave. A value may be `MISSING`."""

    old: Effect
    new: Effect
    path: str

    @property
    def values(self) -> tuple[Any, Any]:
        return (
            self.old.arguments.get(self.path, MISSING),
            self.new.arguments.get(self.path, MISSING),
        )


@dataclass(frozen=True)
class Difference:
    """How one new attempt's calls to a tool differ from those of every old attempt."""

    old: Calls  # of the old attempt that is the most like it
    new: Calls
    has_other_count: bool
    arguments: list[ChangedArgument]
    unpaired: Calls  # the calls that came or went
    lacks_a_call: bool  # that every old attempt made
    repeats_a_call: bool  # more often than any old attempt did

    @property
    def facts(self) -> set[tuple[str | None, Any]]:
        """Each path with its new value. None stands for the number of calls."""
        facts: set[tuple[str | None, Any]] = {
            (each.path, each.new.value(each.path)) for each in self.arguments
        }
        if self.has_other_count:
            facts.add((None, len(self.new) > len(self.old)))
        return facts


@dataclass(frozen=True)
class Lead:
    """A difference in one tool's effects, with the evidence that its case's attempts hold."""

    tool: str
    difference: Difference
    old_attempts: int
    old_evidence: int  # how many of those speak against the new behaviour
    new_attempts: int
    agreeing: int  # new attempts that did as an old one did
    is_steady: bool  # the attempts of each side all did the same
    never_repeats: bool  # no two new attempts share a wrong value
    may_be_fresh_id: bool  # only ids differ, and neither the case nor a tool supplied them

    @property
    def topics(self) -> set[tuple[Any, ...]]:
        """What it is about, in whichever case it shows."""
        facts = self.difference.facts
        return {(self.tool, path, value if path is None else None) for path, value in facts}


class CaseEffects:
    """The effects of one case's attempts, on both sides."""

    def __init__(self, old: CaseResult, new: CaseResult, read_only_tools: Collection[str]) -> None:
        attempts = old.attempts + new.attempts
        is_recent = all(attempt.sight == CAPTURE_FULL for attempt in attempts if attempt.calls)
        if not is_recent:  # what a library says of a tool also holds where that was not stored
            known = (call.name for attempt in attempts for call in attempt.calls if call.read_only)
            read_only_tools = {*read_only_tools, *known}
        self.old, self.new = (
            [AttemptEffects.of(attempt, read_only_tools, is_recent) for attempt in side.attempts]
            for side in (old, new)
        )
        self.tools = sorted({tool for each in self.old + self.new for tool in each.by_tool})
        self._case = new.case
        if not is_recent:
            _drop_unmarked_failures(self.old, new.attempts)

    @cached_property
    def are_all_alike(self) -> bool:
        """A quick test that spares most cases the comparison."""
        first, *others = (
            [(e.call.name, e.call.args, e.call.defaults, e.call.masked) for e in each]
            for each in self.old + self.new
        )
        return all(each == first for each in others)

    def _calls_to(self, tool: str) -> tuple[list[Calls], list[Calls]]:
        old, new = (
            [each.by_tool.get(tool, []) for each in side if each.tells_of(tool)]
            for side in (self.old, self.new)
        )
        return old, new

    def free_text(self) -> Iterator[Argument]:
        """Yield the arguments that hold prose, and the titles that the old side makes up."""
        for effect in (effect for attempt in self.old + self.new for effect in attempt):
            for path in effect.arguments:
                if effect.is_free_text(path) and is_named_as_prose(path):
                    yield effect.call.name, path
                elif is_title(path) and " " in str(effect.arguments[path]):
                    olds, _ = self._calls_to(effect.call.name)
                    if _varies(olds, path) and not self._is_supplied(effect.call.name, path):
                        yield effect.call.name, path

    def fresh_ids(self) -> set[Argument]:
        """Return the arguments that are seen to hold another id in every attempt of a side."""
        fresh: set[Argument] = set()
        for tool in self.tools:
            for side in self._calls_to(tool):
                paths = (
                    path for path in self._never_repeated(tool, side) if self._is_minted(tool, path)
                )
                fresh.update((tool, path) for path in paths)
        return fresh

    def leads(self, known: Arguments) -> list[Lead]:
        leads = (self._lead(tool, known) for tool in self.tools)
        return [lead for lead in leads if lead]

    def _lead(self, tool: str, known: Arguments) -> Lead | None:
        olds, news = self._calls_to(tool)
        if not (olds and news):
            return None
        ignored = self._ignored_paths(tool, known)
        attempts = [each for each in self.new if each.tells_of(tool)]
        found = [
            _difference(olds, calls, ignored, attempt.is_cut_short)
            for calls, attempt in zip(news, attempts, strict=True)
        ]
        if not (differences := [each for each in found if each]):
            return None
        if not any(each.has_other_count for each in differences):
            # An attempt that did not call the tool says nothing of its arguments.
            olds, news = [calls for calls in olds if calls], [calls for calls in news if calls]
        facts = Counter(fact for each in differences for fact in each.facts)
        shown = max(differences, key=lambda each: max(facts[fact] for fact in each.facts))
        return Lead(
            tool,
            shown,
            len(olds),
            _evidence(olds, differences, facts, ignored),
            new_attempts=len(news),
            agreeing=len(news) - len(differences),
            is_steady=_are_alike(olds, ignored) and _are_alike(news, ignored),
            never_repeats=len(differences) > 1 and max(facts.values()) == 1,
            may_be_fresh_id=not shown.has_other_count
            and all(self._is_minted(tool, each.path) for each in shown.arguments),
        )

    def _ignored_paths(self, tool: str, known: Arguments) -> set[str]:
        """Return the paths of the arguments that are free text, or new in every attempt."""
        olds, news = self._calls_to(tool)
        in_old, old_attempts = self._never_repeated(tool, olds), sum(map(bool, olds))
        # A single old attempt cannot show that an argument varies, so the new ones must.
        suspects = self._never_repeated(tool, news) if old_attempts == 1 else in_old
        volatile = {path for path in suspects if self._is_generated(tool, path)}
        if old_attempts >= REPEATS:
            volatile.update(path for path in in_old if _varies(news, path))
        for name, path in known.fresh_ids:
            is_minted = name == tool and self._is_minted(tool, path)
            if is_minted and not _repeats(olds, path, self._constants(tool, path)):
                volatile.add(path)
        return volatile | {path for name, path in known.free_text if name == tool}

    def _uses(self, tool: str, path: str) -> Iterator[tuple[AttemptEffects, Effect]]:
        """Yield the calls that give an argument a value which not every attempt gives it."""
        constants = self._constants(tool, path)
        for attempt in self.old + self.new:
            for effect in attempt.by_tool.get(tool, ()):
                if path in effect.arguments and effect.value(path) not in constants:
                    yield attempt, effect

    def _constants(self, tool: str, path: str) -> set[str | None]:
        """Return the values that every attempt gives an argument, though another call's vary."""
        olds, news = self._calls_to(tool)
        values = [{effect.value(path) for effect in calls} for calls in olds + news if calls]
        return set.intersection(*values) if values else set()

    def _never_repeated(self, tool: str, side: Sequence[Calls]) -> set[str]:
        """Return the paths that several attempts of a side have, each with values of its own."""
        if len(side) < 2:
            return set()
        paths = {path for calls in side for effect in calls for path in effect.arguments}
        varying = (path for path in paths if _varies(side, path))
        return {path for path in varying if not _repeats(side, path, self._constants(tool, path))}

    def _is_generated(self, tool: str, path: str) -> bool:
        """Return whether an argument always holds an id or a result that only its attempt had.

        A booking that every attempt could look up is none, so choosing among those is watched.
        """
        for attempt, effect in self._uses(tool, path):
            text = str(effect.arguments[path])
            if text in self._given or not (
                effect.has_id_at(path) or attempt.was_told(text, effect)
            ):
                return False
            if any(other.was_told(text) for other in self.old + self.new if other is not attempt):
                return False
        return True

    def _is_supplied(self, tool: str, path: str) -> bool:
        """Return whether the case or another tool gave a value that an argument has."""
        for attempt, effect in self._uses(tool, path):
            text = str(effect.arguments[path])
            if text in self._given or attempt.was_told(text, effect):
                return True
        return False

    @cached_property
    def _given(self) -> str:
        return canonical_json(self._case.to_dict())

    def _is_minted(self, tool: str, path: str) -> bool:
        """Return whether an argument always holds an id that no case and no look-up supplied."""
        are_ids = all(effect.has_id_at(path) for _, effect in self._uses(tool, path))
        return are_ids and not self._is_supplied(tool, path)

    def agreement(self, known: Arguments) -> tuple[int, int]:
        """Return how many of both sides' trials did as the first one did, and of how many."""
        trials = [each for each in self.old + self.new if not each.attempt.rerun]
        ignored = {tool: self._ignored_paths(tool, known) for tool in self.tools}

        def agrees(trial: AttemptEffects) -> bool:
            return all(
                _are_alike([each.by_tool.get(tool, []) for each in (trials[0], trial)], paths)
                for tool, paths in ignored.items()
            )

        return sum(map(agrees, trials)), len(trials)

    @property
    def lacks_arguments(self) -> bool:
        """Whether a side was stored without its arguments, or a redacted one without its digest."""
        for effect in (effect for attempt in self.old + self.new for effect in attempt):
            unknown = (path for path, digest in effect.digests.items() if digest is None)
            if effect.call.args is None or not all(map(effect.is_free_text, unknown)):
                return True
        return False


def _drop_unmarked_failures(old: list[AttemptEffects], new: list[Attempt]) -> None:
    """An earlier release stored no error status. A call with the same result had one too."""
    failures = {(c.name, canonical_json(c.result)) for each in new for c in each.calls if c.failed}
    for attempt in old if failures else ():
        for tool, effects in attempt.by_tool.items():
            effects[:] = [
                e for e in effects if (tool, canonical_json(e.call.result)) not in failures
            ]


def _values_by_attempt(side: Sequence[Calls], path: str) -> list[set[str | None]]:
    values = ({effect.value(path) for effect in calls} - {None} for calls in side)
    return [each for each in values if each]


def _repeats(side: Sequence[Calls], path: str, constants: set[str | None]) -> bool:
    """Return whether two attempts gave an argument the same value, apart from the constants."""
    values = [each - constants for each in _values_by_attempt(side, path)]
    return sum(map(len, values)) > len(set().union(*values))


def _varies(side: Sequence[Calls], path: str) -> bool:
    values = _values_by_attempt(side, path)
    return any(each != values[0] for each in values)


def _are_alike(side: Sequence[Calls], ignored: set[str]) -> bool:
    return not any(_difference(side[:1], calls, ignored) for calls in side[1:])


def _evidence(
    side: Sequence[Calls], differences: list[Difference], facts: Counter[Any], ignored: set[str]
) -> int:
    """Return how many old attempts speak against the new ones' differences."""
    if len(side) == 1 or max(facts.values()) == len(differences):
        return len(side)
    # New attempts that vary may all miss whichever call the first old attempt happened to make.
    if all(each.lacks_a_call for each in differences):
        return len(side) - 1
    if all(each.repeats_a_call for each in differences):
        return len(side)
    # An old attempt that is like no other shows that the side often does something new.
    return sum(
        any(other is not calls and _are_alike([calls, other], ignored) for other in side)
        for calls in side
    )


def _difference(
    olds: Sequence[Calls], new: Calls, ignored: set[str], is_cut_short: bool = False
) -> Difference | None:
    """Compare one attempt's calls to a tool with those of several old attempts."""
    counts = {len(calls) for calls in olds}
    has_other_count = len(new) > max(counts) if is_cut_short else len(new) not in counts
    pairings = [_paired(calls, new, ignored) for calls in olds]
    closest = min(
        range(len(olds)),
        key=lambda at: (
            abs(len(olds[at]) - len(new)),
            sum(len(paths) for _, paths in pairings[at].values()),
        ),
    )
    arguments = []
    for effect in new:
        pairs = [each[effect] for each in (pairings[closest], *pairings) if effect in each]
        for path in pairs[0][1] if pairs else ():
            if all(path in paths for _, paths in pairs):
                arguments.append(ChangedArgument(pairs[0][0], effect, path))
    gone = [] if is_cut_short else _gone(olds, new, ignored)
    if not (has_other_count or arguments):
        return Difference(gone, [], True, [], gone, True, False) if gone else None
    paired = {*pairings[closest], *(old for old, _ in pairings[closest].values())}
    unpaired = [effect for effect in (*olds[closest], *new) if effect not in paired]
    most = reduce(or_, (Counter(effect.key for effect in calls) for calls in olds))
    repeats = any(0 < most[key] < n for key, n in Counter(effect.key for effect in new).items())
    return Difference(olds[closest], new, has_other_count, arguments, unpaired, bool(gone), repeats)


def _gone(olds: Sequence[Calls], new: Calls, ignored: set[str]) -> Calls:
    """Return the calls that every old attempt made, and this one did not.

    Where some old attempts first made a call that the tool turned down, the number of calls and
    all of their values are familiar even without the call that did the work.
    """

    def is_among(effect: Effect, calls: Calls) -> bool:
        return any(ignored.issuperset(other.differs_from(effect)) for other in calls)

    if len(olds[0]) * len(new) > _MOST_PAIRS:
        return []
    made = {effect.key for effect in new}
    missing = (effect for effect in olds[0] if effect.key not in made and not is_among(effect, new))
    return [effect for effect in missing if all(is_among(effect, calls) for calls in olds[1:])]


def _paired(old: Calls, new: Calls, ignored: set[str]) -> dict[Effect, tuple[Effect, list[str]]]:
    """Give each new call the old one that is the most like it, and the paths where they differ."""

    def differing(before: Effect, after: Effect) -> list[str]:
        return [path for path in after.differs_from(before) if path not in ignored]

    by_key: dict[str, Calls] = defaultdict(list)
    for effect in old:
        by_key[effect.key].append(effect)
    pairs: dict[Effect, tuple[Effect, list[str]]] = {}
    for effect in new:
        if by_key[effect.key]:
            pairs[effect] = by_key[effect.key].pop(), []
    old_left = [effect for key in sorted(by_key) for effect in by_key[key]]
    new_left = sorted((effect for effect in new if effect not in pairs), key=lambda e: e.key)
    if len(old_left) * len(new_left) > _MOST_PAIRS:
        candidates = list(zip(old_left, new_left, strict=False))
    else:
        candidates = [(before, after) for before in old_left for after in new_left]
    compared = [(differing(before, after), before, after) for before, after in candidates]
    taken = set()
    for paths, before, after in sorted(compared, key=lambda each: len(each[0])):
        if after not in pairs and before not in taken:
            pairs[after] = before, paths
            taken.add(before)
    return pairs
