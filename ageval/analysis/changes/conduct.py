"""An attempt as what it did: its model calls, and its tool calls in the rounds that chose them."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ageval.core.answers import content_text
from ageval.core.nested import leaves, parse_if_json
from ageval.core.records import Attempt, Call, Step
from ageval.core.volatile import mask_clock

Seat = tuple[str | None, int]  # a node, and which of its model calls


@dataclass(slots=True)
class Use:
    """A tool call that was asked for, or made, or both."""

    name: str
    args: Any
    node: str | None  # where it ran, or else where it was asked for
    result: Any = None
    ran: bool = False
    at: int = 0  # its place among the attempt's calls
    relays: bool = False  # a model ran inside it, so its result is in that model's words

    @property
    def label(self) -> str:
        return self.name if self.ran else f"{self.name} (never run)"


@dataclass(slots=True)
class Round:
    """The tool calls that one reply asked for, or that one step made unasked."""

    node: str | None
    at: int
    depth: int
    uses: list[Use] = field(default_factory=list)


@dataclass(slots=True)
class Turn:
    """A model call."""

    call: Call
    at: int
    text: str


class Conduct:
    """What one attempt did, with its clock masked. `texts` are those of its run.

    Without `replies`, it holds only the tools that ran, to match a record that has no more.
    """

    def __init__(self, attempt: Attempt, texts: Mapping[str, Any], replies: bool = True) -> None:
        self.attempt, self._texts, self._replies = attempt, texts, replies
        self.rounds: list[Round] = []
        self.turns: dict[Seat, Turn] = {}
        self._waiting: dict[str, deque[Use]] = defaultdict(deque)
        self._turns_in: Counter[str | None] = Counter()
        self._calls = 0
        open_uses: list[tuple[int, Use]] = []  # of the steps that the present one is inside
        for step in (*attempt.steps, Step("", calls=attempt.outside)):
            open_uses = [each for each in open_uses if each[0] < step.depth]
            if not step.aside:
                self._add(step, open_uses)

    def _add(self, step: Step, open_uses: list[tuple[int, Use]]) -> None:
        node, unasked = step.node or None, None
        for call in step.calls:
            self._calls += 1
            if call.kind == "model":
                text = self._add_turn(call, node, step.depth)
                for _, outer in open_uses if text else ():
                    outer.relays = outer.relays or _quotes(outer.result, text)
                unasked = None
            elif call.kind in ("tool", "retriever"):
                if not (use := self._asked_for(call)):
                    if unasked is None:
                        self.rounds.append(unasked := Round(node, self._calls, step.depth))
                    unasked.uses.append(use := Use(call.name, self.masked(call.args), node))
                result = {"error": call.error} if call.error else parse_if_json(call.result)
                use.result, use.ran, use.node, use.at = self.masked(result), True, node, self._calls
                open_uses.append((step.depth, use))

    def _add_turn(self, call: Call, node: str | None, depth: int) -> str:
        reply = (self.attempt.reply_to(call) if self._replies else None) or {}
        text: str = self.masked(content_text(reply.get("content")))
        self.turns[node, self._turns_in[node]] = Turn(call, self._calls, text)
        self._turns_in[node] += 1
        uses = [
            Use(asked["name"], self.masked(asked["args"]), node, at=self._calls)
            for asked in reply.get("tool_calls", ())
        ]
        if uses:
            self.rounds.append(Round(node, self._calls, depth, uses))
        for name in {use.name for use in uses}:  # before earlier requests, which were dropped
            self._waiting[name].extendleft(use for use in reversed(uses) if use.name == name)
        return text

    def _asked_for(self, call: Call) -> Use | None:
        """The request that a call answers. The arguments that it ran with are those that count."""
        if not (waiting := self._waiting[call.name]):
            return None
        args = self.masked(call.args)
        use = next((each for each in waiting if each.args == args), waiting[0])
        waiting.remove(use)
        use.args = args
        return use

    def masked(self, value: Any) -> Any:
        return mask_clock(value, self.attempt.started)

    def text(self, digest: str) -> Any:
        return self._texts.get(digest)

    @property
    def uses(self) -> list[Use]:
        return [use for each in self.rounds for use in each.uses]

    def said_before(self, at: int) -> list[Any]:
        """All that models and tools had put out before a call, which its prompt may quote."""
        said = [parse_if_json(turn.text) for turn in self.turns.values() if turn.at < at]
        said += [use.args for each in self.rounds if each.at < at for use in each.uses]
        return said + [use.result for use in self.uses if use.at < at]


def lacks_records(attempt: Attempt) -> bool:
    """Whether it was stored by a release that kept no prompts, or no arguments."""
    calls = attempt.calls
    if models := [call for call in calls if call.kind == "model"]:
        return all(call.given is None for call in models)
    return bool(calls) and all(call.args is None for call in calls)


def _quotes(result: Any, text: str) -> bool:
    """Whether a result is a model's text, or holds it with little else."""
    return result == parse_if_json(text) or any(
        isinstance(leaf, str) and text in leaf and len(leaf) < 2 * len(text) + 40
        for leaf in leaves(result)
    )
