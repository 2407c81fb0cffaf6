"""What could be saved: the findings of `ageval hotspots`.

Each kind is one function, which looks at one trial and yields the tokens at stake in it. Those add
up over the cases, and a finding is made only where they are a real share of the bill. So an agent
that now and then repeats a look-up, or reads one long page, gets none.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

from ageval.analysis.hotspots.cacheable import MIN_CACHED_TOKENS
from ageval.analysis.hotspots.profile import Charge, PricedRequest, TokenProfile
from ageval.analysis.hotspots.requests import MESSAGE_KINDS, RequestText, SentRequest
from ageval.core.records import Attempt, Call
from ageval.core.text import clip, common_prefix_length
from ageval.core.values import brief, canonical_json, format_call, plural

HotspotKind = Literal[
    "cache_break", "large_result", "unused_tool", "repeated_call", "growing_history"
]

# The share of all tokens that must be at stake.
_MIN_SHARE = {
    "cache_break": 0.1,
    "large_result": 0.05,
    "repeated_call": 0.02,
    "growing_history": 0.05,
}
_MIN_SHARE_OF_CASES = 0.2  # in which a call is repeated, if few tokens are at stake
_TURNS_THAT_MAY_LOOK_UP = 2  # the same thing, once each
_LARGE_RESULT_TOKENS = 1000
_MIN_REQUESTS_WITH_TOOL = 2
_LONG_CONVERSATION_CALLS = 8
_LONG_HISTORY_TOKENS = 1000
_RECENT_MESSAGES = 6  # a history's older ones are at stake
_CLAUSE = re.compile(r"[^\n.,]+[\n.,]*")
_QUOTE_CONTEXT = 40  # characters before a difference
_QUOTE_LENGTH = 80
_NO_NODE = "model"  # the name of a finding about calls outside any node, as in a log


@dataclass
class HotspotFinding:
    """One way to save tokens."""

    kind: HotspotKind
    name: str  # of the tool, or else of the node
    text: str = ""  # what is wrong, as the costliest case shows it
    advice: str = ""
    charge: Charge = field(default_factory=Charge)  # what is at stake in one pass
    tokens_by_case: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def cases(self) -> list[str]:
        """The cases that have it, the costliest first. An unused tool belongs to none."""
        return sorted(self.tokens_by_case, key=lambda case: -self.tokens_by_case[case])

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "name": self.name,
            **self.charge.to_dict(),
            "cases": self.cases,
            "text": f"{self.text} {self.advice}",
        }


class _Stake(NamedTuple):
    """What one occurrence of a finding wastes."""

    kind: HotspotKind
    name: str
    charge: Charge
    text: str
    advice: str


class FindingSearch:
    """Looks through trials, one at a time, for what could be saved."""

    def __init__(self) -> None:
        self._findings: dict[tuple[str, str], HotspotFinding] = {}
        self._largest_stakes: dict[tuple[str, str], float] = {}
        self._cases: set[str] = set()
        # By node and model: its first request in the latest case before this one that had any.
        self._earlier_requests: dict[tuple[str, str], SentRequest] = {}
        self._used_tools: set[str] = set()
        self._requests: Counter[str] = Counter()  # by node
        self._offers: Counter[tuple[str, str]] = Counter()  # by node and tool

    def add_case(
        self, trials: Sequence[tuple[Attempt, list[PricedRequest]]], weight: float
    ) -> None:
        """Add the trials of one case, each with its requests."""
        for attempt, requests in trials:
            self._cases.add(attempt.case)
            self._count_tools(attempt, requests)
            for stake in (
                *_cache_breaks(requests, self._earlier_requests),
                *_large_results(requests),
                *_repeated_tool_calls(attempt, requests),
                *_repeated_requests(attempt, requests),
                *_growing_histories(requests),
            ):
                self._add_stake(stake, attempt.case, weight)
        for _, requests in trials[:1]:
            for request in reversed(requests):
                self._earlier_requests[_sender(request.sent)] = request.sent

    def _add_stake(self, stake: _Stake, case_id: str, weight: float) -> None:
        key = stake.kind, stake.name
        finding = self._findings.setdefault(key, HotspotFinding(stake.kind, stake.name))
        finding.charge.add(stake.charge, weight)
        finding.tokens_by_case[case_id] += stake.charge.tokens * weight
        if stake.charge.tokens > self._largest_stakes.get(key, -1):
            self._largest_stakes[key] = stake.charge.tokens
            finding.text, finding.advice = stake.text, stake.advice

    def _count_tools(self, attempt: Attempt, requests: Sequence[PricedRequest]) -> None:
        self._used_tools.update(call.name for call in attempt.calls if call.kind == "tool")
        for message in attempt.transcript:  # the schema of an answer is asked for, and never runs
            self._used_tools.update(call["name"] for call in message.get("tool_calls") or ())
        for request in requests:
            node = request.sent.step.node
            tools = [text.name for text in request.sent.texts if text.kind == "tool_definition"]
            self._requests[node] += bool(tools)
            self._offers.update((node, tool) for tool in tools)

    def conclude(self, profile: TokenProfile, is_partial: bool) -> list[HotspotFinding]:
        """Return the findings that matter, the costliest first.

        A part of the golden set cannot show that a tool is of no use.
        """
        tokens = sum(part.charge.tokens for part in profile.parts.values())
        findings = [found for found in self._findings.values() if self._matters(found, tokens)]
        if not is_partial:
            findings += self._unused_tools(profile)
        return sorted(findings, key=lambda found: (-found.charge.tokens, found.kind, found.name))

    def _matters(self, finding: HotspotFinding, all_tokens: float) -> bool:
        if finding.charge.tokens > _MIN_SHARE[finding.kind] * all_tokens:
            return True
        is_common = len(finding.tokens_by_case) >= _MIN_SHARE_OF_CASES * len(self._cases)
        return finding.kind == "repeated_call" and is_common

    def _unused_tools(self, profile: TokenProfile) -> list[HotspotFinding]:
        findings: dict[str, HotspotFinding] = {}
        for (node, kind, tool), part in profile.largest_first():
            is_used = not self._used_tools.isdisjoint(tool.split(", "))
            if kind != "tool_definition" or is_used:
                continue
            if self._offers[node, tool] >= max(self._requests[node], _MIN_REQUESTS_WITH_TOOL):
                text = f"{tool} is described in every request{_of(node)}, and is never called."
                advice = "Remove it, or add a case that needs it."
                findings.setdefault(tool, HotspotFinding("unused_tool", tool, text, advice))
                findings[tool].charge.add(part.charge)
        return list(findings.values())


def _of(node: str) -> str:
    return f" of the node {node}" if node else ""


def _sender(request: SentRequest) -> tuple[str, str]:
    return request.step.node, request.call.name


def _by_sender(requests: Sequence[PricedRequest]) -> list[list[PricedRequest]]:
    """Return the requests that each node sent to each model."""
    grouped = defaultdict(list)
    for request in requests:
        grouped[_sender(request.sent)].append(request)
    return list(grouped.values())


# A text that changes, ahead of much that does not


def _cache_breaks(
    requests: Sequence[PricedRequest], of_earlier_case: dict[tuple[str, str], SentRequest]
) -> Iterator[_Stake]:
    for sent_by_one in _by_sender(requests):
        previous = of_earlier_case.get(_sender(sent_by_one[0].sent))
        for request in sent_by_one:
            if previous and (stake := _cache_break(request, previous)):
                yield stake
            previous = request.sent


def _cache_break(priced: PricedRequest, previous: SentRequest) -> _Stake | None:
    """Return what a request sends again after the place where it parts from the previous one."""
    request = priced.sent
    keys, previous_keys = request.keys, previous.keys
    index = common_prefix_length(keys, previous_keys)
    if index == min(len(keys), len(previous_keys)):
        return None
    changed, was = request.texts[index], previous.texts[index]
    known = set(previous_keys[index:])
    if changed.kind in MESSAGE_KINDS and changed.key in known:
        return None  # old messages were dropped, which is how a history is kept short

    charge, start = Charge(), sum(request.tokens[:index])
    for position, text in enumerate(request.texts[index:], index):
        tokens = request.tokens[position]
        sent_again = tokens * (1 if text.key in known else _share_in(text, previous))
        # An earlier request than the previous one may have had the same start.
        lost = min(sent_again, start + tokens - request.repeated)
        if position == index:
            lost = sent_again - max(0, request.repeated - start)
        if lost > 0:
            charge.add(priced.charge_for(position), lost / tokens)
        start += tokens
    charge.tokens = round(charge.tokens)
    if not charge.tokens or request.repeated + charge.tokens < MIN_CACHED_TOKENS:
        return None
    node = request.step.node
    if "tool_definition" in (changed.kind, was.kind):
        what = f"The tools{_of(node)} differ from one request to the next, and they come first."
        advice = "Offer the same tools each time, so that a cache can serve what follows."
    else:
        what = _describe_break(request, index, was)
        advice = "Move it after what stays the same."
    return _Stake("cache_break", node or _NO_NODE, charge, what, advice)


def _share_in(text: RequestText, other: SentRequest) -> float:
    """Return how much of a text another request has too, in a text of the same kind."""
    if text.kind == "tool_definition":
        return float(any(text.content == theirs.content for theirs in other.texts))
    namesakes = [theirs.key for theirs in other.texts if theirs.kind == text.kind]
    if not (text.is_divisible and text.key and namesakes):
        return 0
    clauses = {clause for key in namesakes for clause in _CLAUSE.findall(key)}
    shared = sum(len(clause) for clause in _CLAUSE.findall(text.key) if clause in clauses)
    same_end = common_prefix_length(text.key[::-1], namesakes[0][::-1])
    return max(shared, same_end) / len(text.key)


def _describe_break(request: SentRequest, index: int, was: RequestText) -> str:
    changed = request.texts[index]
    # The keys differ at a tick even where the contents do not.
    offset = common_prefix_length(changed.content, was.content)
    if changed.is_divisible:
        offset = min(offset, common_prefix_length(changed.key, was.key))
    line_start = changed.content.rfind("\n", 0, offset) + 1
    line_number = changed.content.count("\n", 0, offset) + 1
    quote_start = max(line_start, offset - _QUOTE_CONTEXT)
    quote = clip(changed.content[quote_start:].partition("\n")[0], _QUOTE_LENGTH)
    if quote_start > line_start:
        quote = "…" + quote
    if changed.kind == "prompt":
        place = "the system prompt"
    else:
        number = sum(text.kind in MESSAGE_KINDS for text in request.texts[: index + 1])
        place = f"message {number} ({changed.name})"
    share_before = offset / (len(changed.content) or 1)
    before = sum(request.tokens[:index]) + request.tokens[index] * share_before
    return (
        f'"{quote}" changes between requests{_of(request.step.node)}. It is on line {line_number} '
        f"of {place}, {round(before):,} tokens into {request.input_tokens:,}, and no cache can "
        "serve what follows it."
    )


# A large result that every later call carries


def _large_results(requests: Sequence[PricedRequest]) -> Iterator[_Stake]:
    for sent_by_one in _by_sender(requests):
        last = sent_by_one[-1].sent
        for text, tokens in zip(last.texts, last.tokens, strict=True):
            if text.kind != "tool_result" or tokens < _LARGE_RESULT_TOKENS:
                continue
            charge, calls = _carrying(text, sent_by_one)
            if calls > 1:
                what = (
                    f"{text.name} returns up to {tokens:,} tokens, and every later call carries "
                    f"them to the end: {plural(calls, 'call')} in the costliest case."
                )
                advice = "Return less, or clear the result once it has been read."
                yield _Stake("large_result", text.name, charge, what, advice)


def _carrying(text: RequestText, requests: Sequence[PricedRequest]) -> tuple[Charge, int]:
    """Return what was paid for a text, and how many calls carried it."""
    charge, calls = Charge(), 0
    for request in requests:
        if text in request.sent.texts:
            charge.add(request.charge_for(request.sent.texts.index(text)))
            calls += 1
    return charge, calls


# A call whose answer was already known


def _repeated_tool_calls(attempt: Attempt, requests: Sequence[PricedRequest]) -> Iterator[_Stake]:
    """Yield each call that gave the same result again. A later turn may check once more."""
    turns_by_call: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for turn, call in _calls_by_turn(attempt):
        is_hand_off = call.read_only and not call.args
        if call.kind != "model" and not (call.error or call.failed or is_hand_off):
            written = format_call(call.name, call.args)
            turns_by_call[call.name, written, canonical_json(call.result)].append(turn)
    for (tool, written, _), turns in turns_by_call.items():
        if len(turns) > min(len(set(turns)), _TURNS_THAT_MAY_LOOK_UP):
            text = f"{brief(written)} is called {len(turns)} times, with the same result."
            advice = "Keep the first result, or tell the model that it has it."
            charge = _cost_of_repeats(written, attempt, requests)
            yield _Stake("repeated_call", tool, charge, text, advice)


def _calls_by_turn(attempt: Attempt) -> Iterator[tuple[int, Call]]:
    """Yield each call with the number of its turn in the conversation."""
    step_ends = list(accumulate(reply.steps for reply in attempt.replies))
    for index, step in enumerate(attempt.steps):
        for call in step.calls:
            yield bisect_right(step_ends, index), call
    call_ends = list(accumulate(reply.calls for reply in attempt.replies))
    for index, call in enumerate(attempt.outside):
        yield bisect_right(call_ends, index), call


def _cost_of_repeats(written: str, attempt: Attempt, requests: Sequence[PricedRequest]) -> Charge:
    """Return what was paid for the later copies of a result, and for the calls that read them."""
    charge = Charge()
    seen: set[RequestText] = set()
    for request in requests:
        texts = request.sent.texts
        results = [index for index, text in enumerate(texts) if text.asked == written]
        copies = [
            later for earlier, later in pairwise(results) if texts[earlier].key == texts[later].key
        ]
        new_results = {text for text in texts if text.kind == "tool_result"} - seen
        seen |= new_results
        if new_results and new_results <= {texts[index] for index in copies}:
            charge.add(request.whole)  # without the repeat, there would be one call less
            continue
        for index in copies:
            charge.add(request.charge_for(index))
    return charge


def _repeated_requests(attempt: Attempt, requests: Sequence[PricedRequest]) -> Iterator[_Stake]:
    """Yield each request that was sent before and got the same reply, and so was no sampling."""
    earlier: dict[Any, Call] = {}
    for request in requests:
        sent, call = request.sent, request.sent.call
        first = earlier.setdefault((call.name, sent.keys), call)
        if sent.texts and first is not call and attempt.reply_to(first) == attempt.reply_to(call):
            name = sent.step.node or _NO_NODE
            text = f"{name} sends a request that was sent before, and gets the same reply."
            yield _Stake("repeated_call", name, request.whole, text, "Keep the first reply.")


# A history that is never cut


def _growing_histories(requests: Sequence[PricedRequest]) -> Iterator[_Stake]:
    for sent_by_one in _by_sender(requests):
        if len(sent_by_one) < _LONG_CONVERSATION_CALLS or not _only_grows(sent_by_one):
            continue
        first, last = sent_by_one[0].sent, sent_by_one[-1].sent
        growth = last.input_tokens - first.input_tokens
        added = zip(last.texts[len(first.texts) :], last.tokens[len(first.texts) :], strict=True)
        largest = max(tokens for _, tokens in added)
        # Growth that is mostly one result is a finding of another kind.
        if growth < max(_LONG_HISTORY_TOKENS, first.input_tokens, 2 * largest):
            continue
        charge = Charge()
        for request in sent_by_one:
            first_recent = len(request.sent.texts) - _RECENT_MESSAGES
            charge.add(request.charge_between(len(first.texts), first_recent))
        text = (
            f"The history{_of(last.step.node)} is never cut: requests grow from "
            f"{first.input_tokens:,} to {last.input_tokens:,} tokens in {len(sent_by_one)} calls "
            "of the costliest case."
        )
        advice = f"Trim or summarize what is older than the last {_RECENT_MESSAGES} messages."
        yield _Stake("growing_history", last.step.node or _NO_NODE, charge, text, advice)


def _only_grows(requests: Sequence[PricedRequest]) -> bool:
    lengths = [len(request.sent.texts) for request in requests]
    return all(earlier < later for earlier, later in pairwise(lengths))
