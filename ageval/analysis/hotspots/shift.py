"""Where the cost moved between the two sides of a diff, and whether the cacheable share collapsed.

Both sides are measured over the same cases, in the same order. A collapse is weighed as any other
cost is: by the tokens that no cache could serve, case by case, against their noise.
"""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

from ageval.analysis.comparability import at_common_capture_level, without_refused_trials
from ageval.analysis.hotspots.cacheable import MIN_CACHED_TOKENS, RequestIndex
from ageval.analysis.hotspots.clocks import has_unclear_clock
from ageval.analysis.hotspots.profile import Charge, PartName, TokenProfile, price_request
from ageval.analysis.hotspots.requests import SentRequest, read_requests
from ageval.analysis.metrics import MetricDelta, ValueReader, if_finished
from ageval.analysis.prices import Prices
from ageval.analysis.run import Run
from ageval.core.records import CAPTURE_FULL, Attempt, CaseResult

_MAX_FALL = 0.2  # of the cacheable share
_WORD = re.compile(r"\w+")


class _MeasuredCase:
    """The input tokens of one case on one side. The means are of the trials that finished."""

    def __init__(self, result: CaseResult, requests: Mapping[int, list[SentRequest]]) -> None:
        self.result = result
        self.uncached_tokens = {  # by the attempt's identity
            id(attempt): _uncached_tokens(requests[attempt.trial]) for attempt in result.attempts
        }
        finished = [
            requests[trial.trial]
            for trial in result.trials
            if not trial.error and trial.status != "unscored"
        ]
        count = len(finished) or 1
        self.input_tokens = sum(map(_input_tokens, finished)) / count
        self.served_tokens = sum(map(_served_tokens, finished)) / count


@dataclass
class CacheDelta(MetricDelta):
    """How the input tokens that no provider's cache could serve moved, and the cacheable share."""

    old_share: float = 0.0
    new_share: float = 0.0
    # The input tokens of the cases that had anything to lose.
    old_input: float = 0.0
    new_input: float = 0.0

    @property
    def is_cost(self) -> bool:
        return True

    def add_requests(self, old: _MeasuredCase, new: _MeasuredCase) -> None:
        """Add a case, unless no cache could have served any of it, as with the very first one."""
        if not (old.served_tokens and new.input_tokens):
            return
        uncached = old.uncached_tokens | new.uncached_tokens
        self.add(old.result, new.result, if_finished(lambda attempt: uncached[id(attempt)]))
        self.old_input += old.input_tokens
        self.new_input += new.input_tokens

    def threshold(self, thresholds: Mapping[str, float]) -> float:
        return thresholds.get(self.name, _MAX_FALL)

    def _allowed_harm(self, thresholds: Mapping[str, float]) -> float:
        return self.threshold(thresholds) / 2 * self.new_input

    def exceeds_threshold(self, thresholds: Mapping[str, float]) -> bool:
        """Return whether the share fell too far, and a provider's cache would really serve less.

        The share also falls when a constant prompt gets shorter, or a model needs fewer calls.
        Neither leaves more tokens uncached.
        """
        threshold = self.threshold(thresholds)
        if round(self.old_share - self.new_share, 9) <= threshold or not self.new_input:
            return False
        fall_in_served = self.new / self.new_input - self.old / self.old_input
        return fall_in_served > threshold / 2 and super().exceeds_threshold(thresholds)

    def describe(self) -> str:
        return (
            f"the cacheable share of the input fell from {self.old_share:.0%} to "
            f"{self.new_share:.0%} (+{self.new - self.old:,.0f} tokens that no cache can serve)"
        )


@dataclass
class _MeasuredSide:
    """One side, as its cases are read."""

    run: Run
    masks_clocks: bool
    index: RequestIndex = field(default_factory=RequestIndex)
    profile: TokenProfile = field(default_factory=TokenProfile)
    is_known: bool = True

    def add(self, result: CaseResult, prices: Prices) -> _MeasuredCase:
        """Measure all of a case's attempts, and add its trials to the profile."""
        requests = {
            attempt.trial: read_requests(attempt, self.run.texts, self.masks_clocks)
            for attempt in result.attempts
        }
        self.index.add_case(list(requests.values()))
        for trial in result.trials:
            priced = [price_request(request, prices) for request in requests[trial.trial]]
            self.profile.add(trial, priced, result.weight)
        return _MeasuredCase(result, requests)

    @property
    def cacheable(self) -> float | None:
        return self.profile.cacheable.value if self.is_known else None


class CostShift:
    """The parts and the cacheable share of both sides. They are worked out only when asked for."""

    def __init__(self, old: Run, new: Run, prices: Prices) -> None:
        masks_clocks = old.is_baseline or new.is_baseline
        self._sides = _MeasuredSide(old, masks_clocks), _MeasuredSide(new, masks_clocks)
        self._prices = prices
        self._case_ids: list[str] = []
        self._has_long_request = False

    def add(self, old: CaseResult, new: CaseResult) -> None:
        """Note a case whose costs can be compared."""
        calls = [call for attempt in old.trials + new.trials for call in attempt.calls]
        if longest := max((call.input_tokens or call.tokens or 0 for call in calls), default=0):
            self._case_ids.append(new.case.id)
            self._has_long_request |= longest >= MIN_CACHED_TOKENS

    @property
    def deltas(self) -> list[CacheDelta]:
        """The move that the gate is to weigh, if there can be one."""
        return [self._delta] if self._has_long_request and self._delta.cases else []

    @property
    def cacheable(self) -> dict[str, float | None]:
        old, new = self._measured_sides
        return {"old": old.cacheable, "new": new.cacheable}

    @cached_property
    def moves(self) -> list[dict[str, Any]]:
        """Each part whose tokens differ, with both sides' figures. The largest move is first."""
        if None in self.cacheable.values():
            return []
        old, new = (
            {name: part.charge for name, part in side.profile.largest_first()}
            for side in self._measured_sides
        )
        moves = [
            _move(name, old.get(name, Charge()), new.get(name, Charge())) for name in new | old
        ]
        moves = [move for move in moves if move["tokens"]["old"] != move["tokens"]["new"]]
        return sorted(moves, key=lambda move: -abs(move["tokens"]["new"] - move["tokens"]["old"]))

    @property
    def _measured_sides(self) -> tuple[_MeasuredSide, _MeasuredSide]:
        _ = self._delta
        return self._sides

    @cached_property
    def _delta(self) -> CacheDelta:
        """Read both sides, which also fills their profiles."""
        old_side, new_side = self._sides
        delta = CacheDelta("cacheable")
        for case_id in self._case_ids:
            results = [without_refused_trials(side.run.result(case_id)) for side in self._sides]
            for side, result in zip(self._sides, results, strict=True):
                side.is_known &= _can_be_measured(side.run, result)
            old, new = at_common_capture_level(*results)
            delta.add_requests(old_side.add(old, self._prices), new_side.add(new, self._prices))
        if old_side.cacheable is None or new_side.cacheable is None:
            return CacheDelta("cacheable")
        return replace(delta, old_share=old_side.cacheable, new_share=new_side.cacheable)

    def reader(self, case_id: str) -> ValueReader:
        """Return a reader of the tokens that no cache could serve, from one attempt at a case.

        Blame has no other attempts of a mix. So a first request is taken to repeat up to its first
        word that neither version sent in another case. The attempt must carry its `texts`.
        """
        other_cases = [other for other in self._case_ids if other != case_id]
        words: set[str] = set()
        for side, other in product(self._sides, other_cases[:1]):
            for request in _read_alone(side.run.result(other).typical, side.run.texts):
                for text in request.texts:
                    words.update(_WORD.findall(text.key))
        shared_texts = ChainMap(*(side.run.texts for side in self._sides))

        def read(attempt: Attempt) -> float:
            texts = shared_texts.new_child({text.digest: text.value for text in attempt.texts})
            requests = _read_alone(attempt, texts)
            for request in requests:
                request.repeated = max(request.repeated, _tokens_before_new_word(request, words))
            return _uncached_tokens(requests)

        return read


def _can_be_measured(run: Run, result: CaseResult) -> bool:
    """Return whether a case's record shows how long its texts were, and which of them repeat."""
    if run.is_baseline and all(0 <= trial.capture_level < CAPTURE_FULL for trial in result.trials):
        return False  # it shortened texts, and kept no sizes
    return not any(has_unclear_clock(trial, run.texts) for trial in result.trials)


def _move(name: PartName, old: Charge, new: Charge) -> dict[str, Any]:
    before, after = old.to_dict(), new.to_dict()
    figures = {key: {"old": before[key], "new": after[key]} for key in before}
    return {"kind": name.kind, "name": name.name, "node": name.node, **figures}


def _served_tokens(requests: Sequence[SentRequest]) -> float:
    """Return the tokens that a provider could serve from its cache, which holds no short start."""
    return sum(sent.repeated for sent in requests if sent.repeated >= MIN_CACHED_TOKENS)


def _uncached_tokens(requests: Sequence[SentRequest]) -> float:
    return _input_tokens(requests) - _served_tokens(requests)


def _input_tokens(requests: Sequence[SentRequest]) -> float:
    return sum(request.input_tokens for request in requests)


def _read_alone(attempt: Attempt, texts: Mapping[str, Any]) -> list[SentRequest]:
    requests = read_requests(attempt, texts, masks_clocks=True)
    RequestIndex().add_case([requests])
    return requests


def _tokens_before_new_word(request: SentRequest, known_words: set[str]) -> int:
    tokens = 0
    for text, share in zip(request.texts, request.tokens, strict=True):
        if text.kind != "tool_definition":  # a mix's own set of tools is as constant as any
            for word in _WORD.finditer(text.key):
                if word[0] not in known_words:
                    return tokens + round(share * word.start() / len(text.key))
        tokens += share
    return tokens
