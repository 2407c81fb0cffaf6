"""What a check looks at: a whole attempt, or one turn of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ageval.checks.judge.model import Judge
from ageval.checks.refusals import Refusals
from ageval.core.answers import find_answer
from ageval.core.cases import Case
from ageval.core.errors import Unscored
from ageval.core.records import CAPTURE_NONE, Attempt, Score
from ageval.core.values import to_plain


@dataclass(slots=True)
class Subject:
    """What a check is given: the case, the attempt or turn, and the means to judge them."""

    case: Case
    whole: Attempt
    attempt: Attempt  # `whole`, or one turn's share of it
    refusals: Refusals
    judge: Judge | None = None
    earlier: Sequence[Score] = ()
    turn: int | None = None  # counted from 1
    masked: bool = False  # its values were stored or recorded, so some may be masks

    @property
    def output(self) -> Any:
        return self.attempt.output

    @property
    def watched(self) -> Attempt:
        """The attempt, for a check of its steps or calls, which must not pass for want of sight."""
        if self.attempt.sight == CAPTURE_NONE:
            raise Unscored(
                "the nodes and calls inside a service are not seen. Make the graph or its "
                "LangGraph server the target, or choose the other cases with --tag"
            )
        return self.attempt

    @property
    def expect(self) -> dict[str, Any]:
        return self.case.turns[self.turn - 1].expect if self.turn else self.case.expect

    @property
    def inputs(self) -> list[Any]:
        """What the target had been told by then, turn by turn."""
        return [to_plain(each) for each in [*self.case.inputs, *self.whole.said][: self.turn]]

    @property
    def world(self) -> Any:
        """What the fixture says was left, after the last turn."""
        if self.whole.world is None:
            raise Unscored(
                "the attempt has no world. Have the fixture return one, and run the case again"
            )
        return self.whole.world

    @property
    def conversation(self) -> Any:
        """The input, after the exchanges that led up to it if there were any."""
        *before, last = self.inputs
        exchanges = [
            {"input": said, "answer": find_answer(reply.output)}
            for said, reply in zip(before, self.whole.replies, strict=False)
        ]
        return [*exchanges, {"input": last}] if before else last

    @property
    def evidence(self) -> list[Any]:
        """What tools and retrievers had returned by then."""
        found = []
        for part in list(turns_of(self.whole))[: self.turn] or [self.whole]:
            found += [call.result for call in part.calls if call.result is not None]
            # A service shows no calls: its sources are all that is known of what it retrieved.
            if not part.steps and isinstance(part.output, dict) and part.output.get("sources"):
                found.append(part.output["sources"])
        return found


def turns_of(attempt: Attempt) -> Iterator[Attempt]:
    """Each turn of a conversation, as an attempt of its own."""
    step = call = 0
    for reply in attempt.replies:
        yield replace(
            attempt,
            output=reply.output,
            steps=attempt.steps[step : step + reply.steps],
            outside=attempt.outside[call : call + reply.calls],
            paused_at=reply.paused_at,
            replies=(),
        )
        step, call = step + reply.steps, call + reply.calls
