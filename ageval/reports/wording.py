"""How numbers, paths and outcomes are put in every report."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from ageval.core.records import END, START, CaseResult, Edge
from ageval.core.values import format_dollars

ABSENT = "–"
_NOT_SHARES = {"judge_score": ",.2f", "avg_length": ",.1f", "avg_latency_ms": ",.1f"}


def count(value: float | None) -> str:
    return ABSENT if value is None else f"{value:,.1f}".removesuffix(".0")


def money(amount: float | None) -> str:
    return "unknown" if amount is None else format_dollars(amount)


def share(value: float | None) -> str:
    if value is None:
        return ABSENT
    # Rounding must not turn "nearly all" into "all", nor "a few" into "none".
    return f"{min(max(value, 0.001), 0.999) if 0 < value < 1 else value:.1%}"


def metric(name: str, value: float | None) -> str:
    if value is None or name not in _NOT_SHARES:
        return share(value)
    return format(value, _NOT_SHARES[name])


def metric_change(name: str, delta: float | None) -> str:
    if name in _NOT_SHARES:
        return signed(delta, lambda size: metric(name, size))
    return signed(delta, lambda size: share(size).replace("%", " pt"))


def signed(delta: float | None, show: Callable[[float], str] = count) -> str:
    if delta is None or abs(delta) < 1e-9:
        return ""
    return ("+" if delta > 0 else "−") + show(abs(delta))


def shift(old: Any, new: Any, show: Callable[[Any], str] = count) -> str:
    return f"{show(old)} → {show(new)}"


def date(moment: str) -> str:
    """From ISO 8601."""
    return moment and f"{moment[:16].replace('T', ' ')} UTC"


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def some(items: Sequence[str], limit: int | None) -> str:
    """The first few, and how many more there are."""
    shown = items[:limit]
    more = len(items) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def node(name: str) -> str:
    for special, word in ((START, "start"), (END, "end")):
        if name.rpartition("/")[2] == special:
            return name.removesuffix(special) + word
    return name


def edge(pair: Edge) -> str:
    return shift(*pair, node)


def path(nodes: Sequence[str]) -> str:
    runs = ((name, len(list(repeats))) for name, repeats in groupby(nodes))
    return " › ".join(name if n == 1 else f"{name} ×{n}" for name, n in runs) or "no node"


def why_not(result: CaseResult) -> str:
    """Why a case does not pass, with the expected and the actual values. Empty if it does."""
    if result.status == "pass":
        return ""
    reasons, error = result.typical.reasons, result.typical.error
    if error and error.file:
        reasons[0] += f" ({error.file}:{error.line})"
    return "; ".join(reasons) or result.status
