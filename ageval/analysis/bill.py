"""The dollars of some attempts, by node and by model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ageval.analysis.prices import Prices
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.records import Attempt, Call
from ageval.core.values import canonical_json

Amounts = dict[str, float | None]  # None: some call's price is unknown


@dataclass
class Bill:
    """What was paid for models."""

    prices: Prices
    is_remote: bool = False  # so that to see no call is not to know that there was none
    nodes: Amounts = field(default_factory=dict)
    models: Amounts = field(default_factory=dict)
    unpriced: set[str] = field(default_factory=set)

    def add(self, attempt: Attempt, weight: float = 1, cache_hits: bool = True) -> None:
        for node, call in _model_calls(attempt):
            if call.from_cache and not cache_hits:
                continue
            amount = self.prices.dollars(call)
            if amount is None and call.tokens is not None and not self.prices.of(call):
                self.unpriced.add(call.name)
            for amounts, key in ((self.nodes, node), (self.models, call.name)):
                known = amounts.get(key, 0.0)
                amounts[key] = None if known is None or amount is None else known + amount * weight

    @property
    def total(self) -> float | None:
        if None in self.models.values() or (self.is_remote and not self.models):
            return None
        return _rounded(sum(each or 0.0 for each in self.models.values()))

    def by(self, kind: str) -> Amounts:
        """`node` or `model`, the costliest first. The node "" stands for calls outside any."""
        amounts = self.nodes if kind == "node" else self.models
        ranked = sorted(amounts.items(), key=lambda item: (-(item[1] or 0), item[0]))
        return {name: _rounded(amount) for name, amount in ranked}


def _model_calls(attempt: Attempt) -> Iterator[tuple[str, Call]]:
    for step in attempt.steps:
        for call in step.calls:
            if call.kind == "model":
                yield step.node, call
    yield from (("", call) for call in attempt.outside if call.kind == "model")


def _rounded(amount: float | None) -> float | None:
    return amount and round(amount, 12)


def note_on_prices(models: Iterable[str]) -> list[Diagnostic]:
    """Name the models that have no price, if there are any."""
    if not (names := sorted(models)):
        return []
    text = (
        f"No price is known for {', '.join(names)}, so dollars are unknown. In ageval.toml, give "
        f"[prices.{canonical_json(names[0])}] an input and an output price, for a million tokens."
    )
    return [note("no_price", text)]
