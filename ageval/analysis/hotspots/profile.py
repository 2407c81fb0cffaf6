"""The tokens and dollars of each part of the requests, for one pass over the cases."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, repeat, zip_longest
from typing import Any, NamedTuple

from ageval.analysis.costs import add_if_known, round_count, round_dollars
from ageval.analysis.hotspots.cacheable import CacheableShare
from ageval.analysis.hotspots.requests import (
    PartKind,
    RequestText,
    SentRequest,
    message_text,
)
from ageval.analysis.prices import Prices
from ageval.core.records import Attempt, Call
from ageval.core.text import clip

_SAMPLE_LENGTH = 4000  # characters
_SAMPLES_SHOWN = 12
_SAMPLES_KEPT = 200  # of one part; past twice as many, the cheapest are dropped


@dataclass(slots=True)
class Charge:
    """Some tokens, and what they cost. The dollars are None once any of them has no price."""

    tokens: float = 0
    dollars: float | None = 0.0

    def add(self, other: "Charge", weight: float = 1) -> None:
        self.tokens += other.tokens * weight
        self.dollars = add_if_known(self.dollars, other.dollars, weight)

    def to_dict(self) -> dict[str, Any]:
        return {"tokens": round_count(self.tokens), "dollars": round_dollars(self.dollars)}


@dataclass(slots=True)
class PricedRequest:
    """A request, with what each of its tokens cost."""

    sent: SentRequest
    dollars: list[float] | None  # of its `unknown` tokens, each of its texts, and its output

    def charge_for(self, index: int) -> Charge:
        """Return the tokens and dollars of one of its texts."""
        return Charge(self.sent.tokens[index], self._dollars_at(index + 1))

    def charge_between(self, start: int, stop: int) -> Charge:
        """Return the tokens and dollars of its texts from `start` up to `stop`."""
        stop = max(start, stop)
        dollars = sum(self.dollars[start + 1 : stop + 1]) if self.dollars else None
        return Charge(sum(self.sent.tokens[start:stop]), dollars)

    @property
    def unknown(self) -> Charge:
        call = self.sent.call
        tokens = (call.tokens or 0) if call.input_tokens is None else self.sent.unknown
        return Charge(tokens, self._dollars_at(0))

    @property
    def output(self) -> Charge:
        tokens = (self.sent.call.tokens or 0) - sum(self.sent.tokens) - self.unknown.tokens
        return Charge(tokens, self._dollars_at(-1))

    @property
    def whole(self) -> Charge:
        return Charge(self.sent.call.tokens or 0, sum(self.dollars) if self.dollars else None)

    def _dollars_at(self, index: int) -> float | None:
        return self.dollars[index] if self.dollars else None


def price_request(request: SentRequest, prices: Prices) -> PricedRequest:
    """Share a call's dollars by its tokens. Those that the provider had cached come first."""
    call = request.call
    dollars = prices.split(call)
    if dollars is None:
        return PricedRequest(request, None)
    weights: list[float] = [request.unknown, *request.tokens]
    if call.cached_tokens:
        paid = 1 - _cache_discount(call, prices)
        ends = list(accumulate(weights))
        whole = bisect_right(ends, call.cached_tokens)  # how many were cached in full
        if whole < len(weights):
            uncached = ends[whole] - call.cached_tokens
            weights[whole] = uncached + (weights[whole] - uncached) * paid
        weights[:whole] = [weight * paid for weight in weights[:whole]]
    total = sum(weights)
    shares = [dollars.input * weight / total for weight in weights] if total else [dollars.input]
    shares += [0.0] * (len(weights) - len(shares))
    return PricedRequest(request, [*shares, dollars.output])


def _cache_discount(call: Call, prices: Prices) -> float:
    """Return the share of a token's price that a call saved on each of its cached ones."""
    listed = replace(call, billed=None, usage=None)
    paid, full = prices.split(listed), prices.split(replace(listed, cached_tokens=0))
    if not (paid and full and full.input and call.input_tokens):
        return 0.0
    return min(1.0, (1 - paid.input / full.input) * call.input_tokens / call.cached_tokens)


class PartName(NamedTuple):
    """What tells one part of the requests from the others."""

    node: str  # "" for calls outside any node
    kind: PartKind
    name: str


@dataclass(slots=True)
class TextSample:
    """One of the texts of a part."""

    text: str
    case: str  # the first that had it
    charge: Charge = field(default_factory=Charge)
    calls: float = 0  # that carried it


@dataclass
class RequestPart:
    """All that was charged for one part, and its costliest texts."""

    charge: Charge = field(default_factory=Charge)
    samples: dict[int, TextSample] = field(default_factory=dict)  # by a hash of the text

    def add_sample(self, sample: TextSample, identity: str, weight: float) -> None:
        kept = self.samples.get(hash(identity))
        if kept is None:
            if len(self.samples) >= 2 * _SAMPLES_KEPT:
                self.samples = dict(self._costliest()[:_SAMPLES_KEPT])
            kept = TextSample(clip(sample.text, _SAMPLE_LENGTH), sample.case)
            self.samples[hash(identity)] = kept
        kept.charge.add(sample.charge, weight)
        kept.calls += sample.calls * weight

    def _costliest(self) -> list[tuple[int, TextSample]]:
        return sorted(self.samples.items(), key=lambda item: -item[1].charge.tokens)

    @property
    def costliest_samples(self) -> list[TextSample]:
        return [sample for _, sample in self._costliest()[:_SAMPLES_SHOWN]]


class TokenProfile:
    """Adds up the requests of trials, part by part."""

    def __init__(self, keeps_texts: bool = False) -> None:
        self.parts: dict[PartName, RequestPart] = defaultdict(RequestPart)
        self.agents: dict[str, str] = {}  # the sub-agent that a node belongs to, if any
        self.cacheable = CacheableShare()
        self._keeps_texts = keeps_texts

    def add(self, attempt: Attempt, requests: Sequence[PricedRequest], weight: float) -> None:
        """Add one trial."""
        self.cacheable.add([request.sent for request in requests], weight)
        for (node, text), sample in _charge_texts(attempt, requests).items():
            part = self.parts[PartName(node, text.kind, text.name)]
            part.charge.add(sample.charge, weight)
            if self._keeps_texts:
                identity = text.identity if text.kind == "prompt" else text.content
                part.add_sample(sample, identity, weight)
        for request in requests:
            self._add_unknown_and_output(attempt, request, weight)

    def _add_unknown_and_output(
        self, attempt: Attempt, request: PricedRequest, weight: float
    ) -> None:
        step, call = request.sent.step, request.sent.call
        if step.agent:
            self.agents[step.node] = step.agent
        unknown, output = request.unknown, request.output
        if unknown.tokens:
            self.parts[PartName(step.node, "unknown", "unrecorded")].charge.add(unknown, weight)
        if output.tokens:
            part = self.parts[PartName(step.node, "output", call.name)]
            part.charge.add(output, weight)
            if self._keeps_texts and (reply := attempt.reply_to(call)):
                text = message_text(reply)
                part.add_sample(TextSample(text, attempt.case, output, 1), text, weight)

    def largest_first(self) -> Iterator[tuple[PartName, RequestPart]]:
        """Yield the parts that have any tokens."""
        for name in sorted(self.parts, key=lambda name: (-self.parts[name].charge.tokens, name)):
            if self.parts[name].charge.tokens:
                yield name, self.parts[name]


def _charge_texts(
    attempt: Attempt, requests: Sequence[PricedRequest]
) -> dict[tuple[str, RequestText], TextSample]:
    """Return what each node paid for each text, over all of its calls that carried it."""
    samples: dict[tuple[str, RequestText], TextSample] = {}
    for series in _growing_series(requests):
        last = series[-1].sent
        # A text has one position in all of these, so a column is added up with no loop in Python.
        tokens = zip_longest(*(request.sent.tokens for request in series), fillvalue=0)
        prices = [request.dollars[1:-1] for request in series if request.dollars]
        dollars = map(sum, zip_longest(*prices, fillvalue=0.0)) if prices else repeat(None)
        lengths = [len(request.sent.texts) for request in series]
        for index, text in enumerate(last.texts):
            key = last.step.node, text
            sample = samples.setdefault(key, TextSample(text.content, attempt.case))
            sample.charge.add(Charge(sum(next(tokens)), next(dollars)))
            sample.calls += len(series) - bisect_right(lengths, index)
    return samples


def _growing_series(requests: Sequence[PricedRequest]) -> list[list[PricedRequest]]:
    """Split requests into series, in each of which every request starts with the one before it."""
    found: list[list[PricedRequest]] = []
    latest: dict[tuple[str, bool], list[PricedRequest]] = {}  # by node, with a price or without
    for request in requests:
        key = request.sent.step.node, request.dollars is None
        earlier = latest[key][-1].sent.texts if key in latest else None
        if earlier is None or request.sent.texts[: len(earlier)] != earlier:
            latest[key] = []
            found.append(latest[key])
        latest[key].append(request)
    return found
