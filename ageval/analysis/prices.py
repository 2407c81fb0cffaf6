"""What a model call costs: by `[prices]`, or else by the offline table of genai-prices."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache
from typing import Any

from ageval.core.records import Call, Price

_MILLION = 1_000_000
_TIER = 8_000  # input tokens: each length at which a provider's rates change is a multiple of it
# One moment for all that this process compares. At noon, no night rate applies.
_TODAY = datetime.now(timezone.utc).replace(hour=12, minute=0)


@dataclass(frozen=True)
class Prices:
    """The price list of one run or diff."""

    own: Mapping[str, Price]

    def of(self, call: Call) -> Price | None:
        tier = max(1, -(-(call.input_tokens or 0) // _TIER))
        return self.own.get(call.name) or _listed(call.name, tier * _TIER)

    def dollars(self, call: Call) -> float | None:
        """None if the model has no price, or did not report its input and its output apart."""
        if call.tokens == 0:
            return 0.0
        if call.tokens is None or call.input_tokens is None or not (price := self.of(call)):
            return None
        cached = price.input if price.cached_input is None else price.cached_input
        read = (call.input_tokens - call.cached_tokens) * price.input + call.cached_tokens * cached
        return (read + (call.tokens - call.input_tokens) * price.output) / _MILLION

    def total(self, calls: list[Call]) -> float | None:
        amounts = [self.dollars(call) for call in calls if call.kind == "model"]
        return None if None in amounts else sum(each or 0.0 for each in amounts)


@cache
def _listed(model: str, length: int) -> Price | None:
    """The rates for a request of that length, as what one more token of each kind adds."""
    from genai_prices import Usage, calc_price

    name = model.rpartition("/")[2]  # as in `openai/gpt-4o` and `models/gemini-2.5-pro`

    def cost(provider: str | None, **tokens: int) -> Any:
        usage = Usage(**{"input_tokens": length, "output_tokens": 0} | tokens)
        found = calc_price(usage, name, provider_id=provider, genai_request_timestamp=_TODAY)
        return found.total_price * _MILLION

    for provider in (None, "aws"):  # the table knows Bedrock's names only when asked for them
        with suppress(LookupError):
            base = cost(provider)
            rate = base - cost(provider, input_tokens=length - 1)
            output = cost(provider, output_tokens=1) - base
            cached = cost(provider, cache_read_tokens=1) - base + rate
            return Price(float(rate), float(output), float(cached)) if base or output else None
    return None
