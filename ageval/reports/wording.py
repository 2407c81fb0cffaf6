"""How numbers, dates, paths and failures are worded, so that all reports word them alike."""

import json
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

from ageval.analysis.costs import format_count
from ageval.core.records import END, START, CaseResult, Edge
from ageval.core.text import cut_around_difference
from ageval.core.values import MISSING, format_dollars, plural

ABSENT = "–"
UNKNOWN = "unknown"
WORD_BY_STATUS = {"error": "raised", "fail": "failed", "unscored": "unscored"}
_METRIC_FORMATS = {"judge_score": ",.2f", "avg_length": ",.1f", "avg_latency_ms": ",.1f"}
_NEGLIGIBLE = 1e-9


def count(value: float | None) -> str:
    """Return a count, or a dash if it is not known."""
    return ABSENT if value is None else format_count(value)


def money(amount: float | None) -> str:
    """Return an amount of dollars. None stands for a price that is not known."""
    return UNKNOWN if amount is None else format_dollars(amount)


def spending(spent: Mapping[str, Any]) -> list[str]:
    """Return the line on what a command spent, or no line if it asked no model anything."""
    sentences = []
    for start, paid in (("Spent", spent), ("The judge and simulated users took", spent["harness"])):
        if not (paid["model_calls"] or paid["reused"]):
            continue
        calls = plural(paid["model_calls"], "model call")
        if paid["dollars"] is not None:
            sentence = f"{start} {money(paid['dollars'])} on {calls}"
        elif paid["tokens"] is not None:
            sentence = f"{start} {plural(paid['tokens'], 'token')} on {calls}"
        else:
            sentence = f"{start} {calls}"
        if paid["reused"]:
            sentence += (
                f"; {paid['reused']:,} more {'was' if paid['reused'] == 1 else 'were'} reused"
            )
        sentences.append(sentence + ".")
    return [" ".join(sentences)] if sentences else []


def percent(share: float | None) -> str:
    """Return a share from 0 to 1 as a percentage."""
    if share is None:
        return ABSENT
    if 0 < share < 1:
        # Rounding must not turn "nearly all" into "all", nor "a few" into "none".
        share = min(max(share, 0.001), 0.999)
    return f"{share:.1%}"


def metric(name: str, value: float | None) -> str:
    """Return a metric's value. Most metrics are shares, and are shown as percentages."""
    if value is None or name not in _METRIC_FORMATS:
        return percent(value)
    return format(value, _METRIC_FORMATS[name])


def metric_change(name: str, delta: float | None) -> str:
    """Return how far a metric moved, in percentage points if it is a share."""
    if name in _METRIC_FORMATS:
        return signed(delta, lambda size: metric(name, size))
    return signed(delta, lambda size: percent(size).replace("%", " pt"))


def is_change(delta: float | None) -> bool:
    """Return whether a difference is known, and more than an error of rounding."""
    return delta is not None and abs(delta) >= _NEGLIGIBLE


def signed(delta: float | None, show: Callable[[float], str] = count) -> str:
    """Return a difference with its sign, or "" if it is no change."""
    if delta is None or not is_change(delta):
        return ""
    sign = "+" if delta > 0 else "−"
    return sign + show(abs(delta))


def old_to_new(old: Any, new: Any, show: Callable[[Any], str] = count) -> str:
    """Return two values with an arrow between them."""
    return f"{show(old)} → {show(new)}"


def value_change(old: Any, new: Any, limit: int) -> str:
    """Return two plain values with an arrow between them, cut around their difference.

    A text stands in quotes, and `MISSING` is "(none)".
    """
    before, after = cut_around_difference(_in_full(old), _in_full(new), limit)
    return f"{_quote_if_text(old, before)} → {_quote_if_text(new, after)}"


def _in_full(value: Any) -> str:
    if value is MISSING:
        return "(none)"
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str, sort_keys=True)


def _quote_if_text(value: Any, shown: str) -> str:
    return f'"{shown}"' if isinstance(value, str) else shown


def minute(timestamp: str) -> str:
    """Return the date, hour and minute of a time in ISO 8601."""
    return timestamp[: len("2000-01-01T00:00")].replace("T", " ")


def date(timestamp: str) -> str:
    """Return `minute` with its time zone, or "" if the time is not known."""
    return f"{minute(timestamp)} UTC" if timestamp else ""


def short_commit(commit: str | None) -> str:
    """Return the first seven digits of a commit, or "" if there is none."""
    return (commit or "")[:7]


def node(name: str) -> str:
    """Return a node's name, with plain words for LangGraph's `__start__` and `__end__`."""
    own_name = name.rpartition("/")[2]
    if own_name == START:
        return name.removesuffix(START) + "start"
    if own_name == END:
        return name.removesuffix(END) + "end"
    return name


def edge(pair: Edge) -> str:
    """Return an edge as its two nodes with an arrow between them."""
    return old_to_new(*pair, node)


def path(nodes: Sequence[str]) -> str:
    """Return a path through the graph, in which a node that repeats is named once and counted."""
    parts = []
    for name, repeats in groupby(nodes):
        times = len(list(repeats))
        parts.append(name if times == 1 else f"{name} ×{times}")
    return " › ".join(parts) or "no node"


def failure_reason(result: CaseResult) -> str:
    """Return why a case does not pass, with the expected and actual values, or "" if it does."""
    if result.status == "pass":
        return ""
    reasons = result.typical.reasons
    error = result.typical.error
    if error and error.file:
        reasons[0] += f" ({error.file}:{error.line})"
    return "; ".join(reasons) or result.status
