"""What attempts cost: their calls and tokens, and their dollars by node and by model.

An amount that is not known is None, and so is any sum that it is part of.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ageval.analysis.prices import Prices, Source, sum_if_known
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.records import Attempt, Call, total_tokens
from ageval.core.values import canonical_json

DollarAmounts = dict[str, float | None]

_WHOLE_FROM = 100
_DOLLAR_DIGITS = 12  # enough to drop only the error of floating point


def round_count(count: Any) -> Any:
    """Return a mean over trials as a whole number where it is one, and else to three places."""
    if count is None or isinstance(count, int):
        return count
    is_whole = abs(count - round(count)) < 1e-6
    return round(count) if is_whole else round(count, 3)


def format_count(count: float) -> str:
    """Return a count or a mean of counts, with a decimal only if it is small and needs one."""
    places = 1 if abs(count) < _WHOLE_FROM else 0
    return f"{count:,.{places}f}".removesuffix(".0")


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


@dataclass
class CostBreakdown:
    """The dollars that some attempts paid for models, by node and by model."""

    prices: Prices
    is_remote: bool = False  # if so, seeing no call does not mean that there was none
    nodes: DollarAmounts = field(default_factory=dict)  # "" stands for calls outside any node
    models: DollarAmounts = field(default_factory=dict)
    unpriced: set[str] = field(default_factory=set)  # the models that have no price
    only_billed: set[str] = field(default_factory=set)  # those that state a cost, and have no price
    sources: dict[str, Source] = field(default_factory=dict)  # who answered, by the name asked for
    differs_from_list: bool = False  # a cache or the provider's own figure set some call's cost

    def add(self, attempt: Attempt, weight: float = 1) -> None:
        for node, call in _model_calls_by_node(attempt):
            amount = self.prices.dollars(call)
            if amount is None and self.prices.lacks_price(call):
                self.unpriced.add(call.name)
            if call.billed is not None or call.cached_tokens or call.usage:
                listed = self.prices.uncached(call)
                self.differs_from_list |= listed is not None and listed != amount
                if listed is None and amount is not None:
                    self.only_billed.add(call.name)
            if call.answered_by or call.provider:
                self.sources[call.name] = Source(call.answered_by, call.provider, call.tier)
            self.nodes[node] = add_if_known(self.nodes.get(node, 0.0), amount, weight)
            self.models[call.name] = add_if_known(self.models.get(call.name, 0.0), amount, weight)

    @property
    def total(self) -> float | None:
        if self.is_remote and not self.models:
            return None
        return round_dollars(sum_if_known(list(self.models.values())))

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
