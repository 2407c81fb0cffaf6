"""What attempts cost: their calls and tokens, and their dollars by node and by model.

A price comes from `[prices]` in the settings, or else from the offline table of genai-prices.
An amount that is not known is None, and so is any sum that it is part of.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cache
from typing import Any

from ageval.core.diagnostics import Diagnostic, note
from ageval.core.records import Attempt, Call, Price, total_tokens
from ageval.core.values import canonical_json

DollarAmounts = dict[str, float | None]

_MILLION = 1_000_000
# Each length of input at which a provider's rates change is a multiple of this many tokens.
_TIER_TOKENS = 8_000
# One moment for all that this process compares. At noon, no night rate applies.
_PRICING_TIME = datetime.now(timezone.utc).replace(hour=12, minute=0)
_DOLLAR_DIGITS = 12  # enough to drop only the error of floating point


def round_count(count: Any) -> Any:
    """Return a mean over trials as a whole number where it is one, and else to three places."""
    if count is None or isinstance(count, int):
        return count
    is_whole = abs(count - round(count)) < 1e-6
    return round(count) if is_whole else round(count, 3)


@dataclass
class Usage:
    """The model calls, tool calls and tokens of some attempts."""

    model_calls: float = 0
    tool_calls: float = 0
    tokens: float | None = 0  # None once a model has not reported its own

    def add(self, calls: list[Call], weight: float = 1) -> None:
        if not calls:
            return
        self.model_calls += sum(call.kind == "model" for call in calls) * weight
        self.tool_calls += sum(call.counts_as_tool for call in calls) * weight
        self.tokens = add_if_known(self.tokens, total_tokens(calls), weight)

    def to_dict(self) -> dict[str, float | None]:
        return {name: round_count(value) for name, value in vars(self).items()}


def add_if_known(total: float | None, amount: float | None, weight: float = 1) -> float | None:
    if total is None or amount is None:
        return None
    return total + amount * weight


@dataclass(frozen=True)
class Prices:
    """The price list of one run or diff."""

    configured: Mapping[str, Price]  # the project's own, which outrank the table

    def price_for(self, call: Call) -> Price | None:
        tier = max(1, math.ceil((call.input_tokens or 0) / _TIER_TOKENS))
        return self.configured.get(call.name) or _listed_price(call.name, tier * _TIER_TOKENS)

    def dollars(self, call: Call) -> float | None:
        """Return what a model call cost.

        That is unknown if the model has no price, or did not report its input and output apart.
        """
        if call.tokens == 0:
            return 0.0
        if call.tokens is None or call.input_tokens is None:
            return None
        price = self.price_for(call)
        if price is None:
            return None
        cached_rate = price.input if price.cached_input is None else price.cached_input
        uncached_tokens = call.input_tokens - call.cached_tokens
        input_cost = uncached_tokens * price.input + call.cached_tokens * cached_rate
        output_cost = (call.tokens - call.input_tokens) * price.output
        return (input_cost + output_cost) / _MILLION

    def lacks_price(self, call: Call) -> bool:
        """Return whether a call reported its tokens, and its model has no price."""
        return call.tokens is not None and not self.price_for(call)

    def total(self, calls: list[Call]) -> float | None:
        """Return what the model calls among these cost together."""
        return _sum_if_known([self.dollars(call) for call in calls if call.kind == "model"])


def _sum_if_known(amounts: list[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if len(known) == len(amounts) else None


@cache
def _listed_price(model: str, input_tokens: int) -> Price | None:
    """Return the table's rates at that length of input: what one more token of each kind adds."""
    from genai_prices import Usage as TokenUsage
    from genai_prices import calc_price

    name = model.rpartition("/")[2]  # as in `openai/gpt-4o` and `models/gemini-2.5-pro`

    def cost(provider: str | None, **tokens: int) -> Any:
        usage = TokenUsage(**{"input_tokens": input_tokens, "output_tokens": 0} | tokens)
        found = calc_price(usage, name, provider_id=provider, genai_request_timestamp=_PRICING_TIME)
        return found.total_price * _MILLION

    for provider in (None, "aws"):  # the table knows Bedrock's names only when asked for them
        with suppress(LookupError):
            base = cost(provider)
            input_rate = base - cost(provider, input_tokens=input_tokens - 1)
            output_rate = cost(provider, output_tokens=1) - base
            cached_rate = cost(provider, cache_read_tokens=1) - base + input_rate
            if not (base or output_rate):
                return None
            return Price(float(input_rate), float(output_rate), float(cached_rate))
    return None


@dataclass
class CostBreakdown:
    """The dollars that some attempts paid for models, by node and by model."""

    prices: Prices
    is_remote: bool = False  # if so, seeing no call does not mean that there was none
    nodes: DollarAmounts = field(default_factory=dict)  # "" stands for calls outside any node
    models: DollarAmounts = field(default_factory=dict)
    unpriced: set[str] = field(default_factory=set)  # the models that have no price

    def add(self, attempt: Attempt, weight: float = 1) -> None:
        for node, call in _model_calls_by_node(attempt):
            amount = self.prices.dollars(call)
            if amount is None and self.prices.lacks_price(call):
                self.unpriced.add(call.name)
            self.nodes[node] = add_if_known(self.nodes.get(node, 0.0), amount, weight)
            self.models[call.name] = add_if_known(self.models.get(call.name, 0.0), amount, weight)

    @property
    def total(self) -> float | None:
        if self.is_remote and not self.models:
            return None
        return round_dollars(_sum_if_known(list(self.models.values())))

    def by(self, kind: str) -> DollarAmounts:
        """Return the amounts by "node" or by "model", the costliest first."""
        amounts = self.nodes if kind == "node" else self.models
        ranked = sorted(amounts, key=lambda name: (-(amounts[name] or 0), name))
        return {name: round_dollars(amounts[name]) for name in ranked}


def _model_calls_by_node(attempt: Attempt) -> Iterator[tuple[str, Call]]:
    for step in attempt.steps:
        for call in step.calls:
            if call.kind == "model":
                yield step.node, call
    for call in attempt.outside:
        if call.kind == "model":
            yield "", call


def round_dollars(amount: float | None) -> float | None:
    return None if amount is None else round(amount, _DOLLAR_DIGITS)


def missing_price_notes(models: Iterable[str]) -> list[Diagnostic]:
    """Return a note that names the models which have no price, if there are any."""
    names = sorted(models)
    if not names:
        return []
    text = (
        f"No price is known for {', '.join(names)}, so dollars are unknown. In ageval.toml, give "
        f"[prices.{canonical_json(names[0])}] an input and an output price, for a million tokens."
    )
    return [note("no_price", text)]
