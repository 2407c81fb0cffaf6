"""What a turn did, and which differences between turns are only chance.

A model looks things up in ever new ways, and now and then does the wrong thing. A case that
expected either would fail on the very agent that made it. So chance is taken out in three steps:

1. A `Behaviour` leaves out the order and the number of nodes and look-ups.
2. Where the same conversation met the same results and still went another way, only its usual
   outcome counts. A thread with another is never made a case.
3. Behaviours that differ only in their look-ups are merged, if the same words led to both, or if
   one merely combines look-ups that others show.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from ageval.core.values import canonical_json, digest, to_plain
from ageval.core.volatile import mask_clock, mask_random_ids
from ageval.datasets.harvest.arguments import ThreadArguments
from ageval.datasets.harvest.credentials import own_config
from ageval.datasets.harvest.look_ups import LookUps
from ageval.datasets.harvest.threads import (
    ObservedCall,
    ThreadTurn,
    TrafficThread,
    error_class_name,
)

_SOME_LOOK_UP = ("*",)
_NUMBER_OR_CODE = re.compile(r"\b[^\W\d]*\d\w*")
# Past this many different threads, the others are only counted, which bounds the memory.
_MAX_COMPARED_THREADS = 10_000
_OFTEN = 0.25  # of a conversation's threads. A rarer outcome is taken for a mistake


@dataclass(frozen=True)
class Behaviour:
    """What tells one turn from another.

    A follow-up relies on the thread's memory, so it differs from a first turn that does the same.
    """

    nodes: tuple[str, ...]  # sorted, each once
    effects: tuple[str, ...]  # sorted
    look_ups: tuple[str, ...]  # sorted, each once. Beside an effect, only whether there was any
    failed_tools: tuple[str, ...]
    ending: str
    is_follow_up: bool = False
    was_resumed: bool = False

    @cached_property
    def key(self) -> str:
        """A digest that identifies it. Golden sets store this, so it must stay the same."""
        tools = [self.effects, self.look_ups, self.failed_tools]
        return digest([self.nodes, *tools, self.ending, self.is_follow_up, self.was_resumed])

    @cached_property
    def family(self) -> "Behaviour":
        """What it has in common with the behaviours that differ only in their look-ups."""
        return replace(self, look_ups=())

    @property
    def went_wrong(self) -> bool:
        return self.ending not in ("done", "paused")

    @property
    def is_error(self) -> bool:
        return bool(self.failed_tools) or self.went_wrong


def list_behaviours(thread: TrafficThread, look_ups: LookUps) -> list[Behaviour]:
    """Return the behaviour of each turn."""
    behaviours = []
    for position, turn in enumerate(thread.turns):
        calls = turn.made_calls
        effects = sorted(call.name for call in calls if not (call.failed or look_ups.include(call)))
        read = tuple(sorted({call.name for call in calls if look_ups.include(call)}))
        behaviour = Behaviour(
            nodes=tuple(sorted(set(turn.nodes))),
            effects=tuple(effects),
            look_ups=_SOME_LOOK_UP if effects and read else read,
            failed_tools=tuple(sorted({call.name for call in calls if call.failed})),
            ending=_ending(turn),
            is_follow_up=position > 0,
            was_resumed=bool(turn.answers),
        )
        behaviours.append(behaviour)
    return behaviours


def list_routes(thread: TrafficThread) -> list[str]:
    """Return a digest of each turn's exact nodes and tools, which no setting changes.

    Golden sets store these too, so they must stay the same.
    """
    routes = []
    for position, turn in enumerate(thread.turns):
        failed = sorted(call.name for call in turn.made_calls if call.failed)
        routes.append(
            digest([turn.nodes, tools_in_order(turn), failed, _ending(turn), position > 0])
        )
    return routes


def tools_in_order(turn: ThreadTurn) -> tuple[str, ...]:
    tools: list[str] = []
    for _, batch in groupby(turn.made_calls, attrgetter("batch")):
        tools.extend(sorted(call.name for call in batch))
    return tuple(tools)


def digest_wording(said: object) -> str:
    """Return a digest of what a user said, without its numbers and codes."""
    return digest(_NUMBER_OR_CODE.sub("", canonical_json(to_plain(said)).lower()))


def _ending(turn: ThreadTurn) -> str:
    return f"{turn.ending} {error_class_name(turn.error)}".strip()


@dataclass(frozen=True, slots=True)
class TurnSummary:
    """A turn, as far as it is compared with others. Every text is a digest, or empty if unknown."""

    behaviour: Behaviour
    route: str
    conversation: str = ""  # the config, and all inputs and answers up to this turn's
    wording: str = ""  # its input, without numbers and codes
    outcome: str = ""  # the family of its behaviour, and the arguments of its effects
    results: frozenset[tuple[str, str]] = frozenset()  # each call so far, with its result
    last_call: str = ""

    def met_other_results(self, other: "TurnSummary") -> bool:
        """Return whether a call of both had different results, which may explain the outcomes."""
        shared = {call for call, _ in self.results} & {call for call, _ in other.results}
        fail_alike = self.behaviour.failed_tools == other.behaviour.failed_tools
        if fail_alike and self.last_call == other.last_call:
            shared.discard(self.last_call)  # no call followed from it
        return any(call in shared for call, _ in self.results ^ other.results)

    @property
    def situation(self) -> object:
        """What turns share in which the same further effect is in order.

        Without an effect, the turn may be waiting for consent, so only its own words count.
        """
        return self.behaviour.effects or self.conversation


@dataclass(slots=True)
class AlikeThreads:
    """Threads that went the same way, with the id of the first."""

    id: str
    turns: tuple[TurnSummary, ...]
    count: int = 0


@dataclass
class TrafficSummary:
    """Counts the threads of some traffic, and then says what in them is more than chance."""

    look_ups: LookUps
    _threads: dict[tuple[TurnSummary, ...], AlikeThreads] = field(default_factory=dict)
    _behaviours: dict[Behaviour, Behaviour] = field(default_factory=dict)  # one object for each
    _threads_by_id: Counter[str] = field(default_factory=Counter)  # for ids that look random

    def add(self, thread_id: str, thread: TrafficThread) -> tuple[TurnSummary, ...]:
        """Count a thread, and return a summary of each of its turns."""
        behaviours = list_behaviours(thread, self.look_ups)
        shared = [self._behaviours.setdefault(behaviour, behaviour) for behaviour in behaviours]
        turns = tuple(map(TurnSummary, shared, list_routes(thread)))
        if len(self._threads) < _MAX_COMPARED_THREADS:
            turns = tuple(self._add_details(thread, turns))
        self._threads.setdefault(turns, AlikeThreads(thread_id, turns)).count += 1
        return turns

    def _add_details(
        self, thread: TrafficThread, summaries: tuple[TurnSummary, ...]
    ) -> Iterator[TurnSummary]:
        arguments = ThreadArguments(thread, self.look_ups)
        self._threads_by_id.update(arguments.fresh_ids.keys())
        conversation = digest(own_config(thread))
        results = set()
        for turn, summary in zip(thread.turns, summaries, strict=True):
            said = canonical_json(to_plain([turn.input, turn.answers]))
            conversation = digest(conversation + said)
            effects, identity = [], ""
            for call in turn.made_calls:
                is_look_up = self.look_ups.include(call)
                # A search in other words finds other things, which is still the model's chance.
                chosen = call.args if is_look_up else arguments.stable(call)
                identity = digest([call.name, to_plain(chosen)])
                results.add((identity, _digest_result(call, turn.started)))
                if not (call.failed or is_look_up):
                    effects.append(identity)
            yield replace(
                summary,
                conversation=conversation,
                wording=digest_wording(turn.input),
                outcome=digest([summary.behaviour.family.key, sorted(effects)]),
                results=frozenset(results),
                last_call=identity,
            )

    def repeated_ids(self) -> set[str]:
        """Return the arguments that look random, but came in several threads and so are not."""
        return {text for text, count in self._threads_by_id.items() if count > 1}

    def _repeated_turns(self) -> Iterator[tuple[list[TurnSummary], Counter[str]]]:
        """Yield the turns that end the same conversation, and how often each outcome came."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        turns_by_conversation = defaultdict(list)
        for threads in self._threads.values():
            for turn in threads.turns:
                if turn.conversation and not turn.behaviour.went_wrong:
                    counts[turn.conversation][turn.outcome] += threads.count
                    turns_by_conversation[turn.conversation].append(turn)
        for conversation, turns in turns_by_conversation.items():
            yield turns, counts[conversation]

    def further_effects(self) -> dict[object, set[str]]:
        """Return, by a turn's situation, the tools that often follow in it by chance."""
        further: dict[object, set[str]] = defaultdict(set)
        for turns, counts in self._repeated_turns():
            by_outcome = {turn.outcome: turn for turn in turns}
            for outcome, count in counts.items():
                if count < counts.total() * _OFTEN:
                    continue
                fuller = by_outcome[outcome]
                made = Counter(fuller.behaviour.effects)
                for turn in by_outcome.values():
                    fewer = Counter(turn.behaviour.effects)
                    if fewer < made and not turn.met_other_results(fuller):
                        further[turn.situation].update(made - fewer)
        return further

    def usual_threads(self) -> list[AlikeThreads]:
        """Return the threads in which no turn had its outcome by chance."""
        by_chance = set()
        for turns, counts in self._repeated_turns():
            usual: dict[str, TurnSummary] = {}  # by outcome
            for turn in sorted(turns, key=lambda turn: -counts[turn.outcome]):
                rivals = [other for outcome, other in usual.items() if outcome != turn.outcome]
                if all(map(turn.met_other_results, rivals)):
                    usual.setdefault(turn.outcome, turn)
                else:
                    by_chance.add(turn)
        return [each for each in self._threads.values() if by_chance.isdisjoint(each.turns)]


def _digest_result(call: ObservedCall, started: float) -> str:
    """Return a digest without the ids and times that are new in every thread."""
    result = mask_clock(to_plain([call.result, call.raised]), started)
    return digest(mask_random_ids(canonical_json(result)))


def merge_behaviours(usual: list[AlikeThreads]) -> dict[str, Behaviour]:
    """Return, by the key of each behaviour, the one that it counts as."""
    votes: dict[tuple[object, Behaviour], Counter[Behaviour]] = defaultdict(Counter)
    for threads in usual:
        for turn in threads.turns:
            behaviour = turn.behaviour
            votes[turn.wording or behaviour, behaviour.family][behaviour] += threads.count
    winners: dict[Behaviour, Counter[Behaviour]] = defaultdict(Counter)  # by family
    beaten_by: dict[Behaviour, Behaviour] = {}
    for counts in votes.values():
        winner = max(counts, key=lambda each: (counts[each], -len(each.look_ups)))
        winners[winner.family][winner] += counts.total()
        beaten_by |= dict.fromkeys(counts, winner)
    merged: dict[Behaviour, Behaviour] = {}
    for counts in winners.values():
        merged |= _merge_combinations(counts)
    return {each.key: merged.get(each) or merged[winner] for each, winner in beaten_by.items()}


def _merge_combinations(counts: Counter[Behaviour]) -> dict[Behaviour, Behaviour]:
    """Merge each behaviour of a family that adds to a simpler one only what others show."""
    tools = {behaviour: set(behaviour.look_ups) for behaviour in counts}
    kept: list[Behaviour] = []
    shown: set[str] = set()
    merged = {}
    for behaviour in sorted(counts, key=lambda each: (len(tools[each]), -counts[each])):
        simpler = [other for other in kept if tools[other] and tools[other] < tools[behaviour]]
        if simpler and tools[behaviour] <= shown:
            merged[behaviour] = simpler[-1]
        else:
            merged[behaviour] = behaviour
            kept.append(behaviour)
            shown |= tools[behaviour]
    return merged
