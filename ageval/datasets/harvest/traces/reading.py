"""From the invocations of a thread to its turns."""

from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

from ageval.core.values import canonical_json
from ageval.datasets.harvest.errors import class_of, handled_in
from ageval.datasets.harvest.messages import Message, requests_in
from ageval.datasets.harvest.pairing import Pairing
from ageval.datasets.harvest.threads import Thread, ToolCall, Turn, Unusable
from ageval.datasets.harvest.traces.calls import arguments_of, call_id_of, settle
from ageval.datasets.harvest.traces.inputs import answers_in, is_resumption, key_of
from ageval.datasets.harvest.traces.invocations import Invocation
from ageval.datasets.harvest.traces.spans import Span, Unnamed, messages_within

_STEPS_BETWEEN_TURNS = 3  # from the last node of one to the first of the next
_PARTIAL = "some of its spans are not in the file"
_HIDDEN = "__REDACTED__"  # by OpenInference


def thread_of(name: str, invocations: list[Invocation], usual_key: str | None) -> Thread:
    _require_whole(invocations)
    reader, turns = _Reader(), list[Turn]()
    outputs = [each.root.output for each in invocations]
    for each in invocations:
        if not is_resumption(each.root.input):
            turns.append(reader.begin(_input(each.root.input, outputs, usual_key)))
        elif turns[-1].ending == "error" or (answers := answers_in(each.root.input)) is None:
            break
        else:
            reader.resume(answers)
        reader.read(each)
    return Thread(name, turns, invocations[0].root.metadata)


def _require_whole(invocations: list[Invocation]) -> None:
    """A case that was made of a part would expect what never happened."""
    first, steps = invocations[0], [each.steps for each in invocations if each.steps]
    has_gap = any(b - a > 1 for each in steps for a, b in pairwise(each))
    lacks_turn = any(b[0] - a[-1] > _STEPS_BETWEEN_TURNS for a, b in pairwise(steps))
    if has_gap or lacks_turn or not all(each.is_whole for each in invocations):
        raise Unusable(_PARTIAL)
    spans = (span for each in invocations for span in each.root.walk())
    if not first.root.input or any(_HIDDEN in (span.input, span.output) for span in spans):
        raise Unusable("the tracer was set to leave out inputs or outputs")
    if is_resumption(first.root.input) or (first.steps and not first.is_first):
        raise Unusable("it began before the file does")
    if _lacks_calls(invocations):
        raise Unusable(_PARTIAL)


def _lacks_calls(invocations: list[Invocation]) -> bool:
    """Whether the state has calls to tools, or answers, that no input and no node brought."""
    roots = [each.root for each in invocations if each.steps]
    brought = [[root.input, [span.output for span in root.walk()][1:]] for root in roots]
    return bool(_call_ids([root.output for root in roots[-1:]]) - _call_ids(brought))


def _call_ids(value: Any) -> set[tuple[str, Any]]:
    return {
        (message["role"], call_id)
        for message in messages_within(value)
        for call_id in (message.get("tool_call_id"), *(c["id"] for c in requests_in(message)))
        if call_id
    }


def _input(given: Any, outputs: list[Any], usual_key: str | None) -> Any:
    if not isinstance(given, Unnamed):
        return given
    if key := key_of(given, outputs) or usual_key:
        return {key: str(given)}
    raise Unusable("the tracer kept the text of its input, but not under which key")


class _Reader:
    """Walks the spans of one thread. After an interrupt, a node and its calls are seen again."""

    def __init__(self) -> None:
        self._pairing = Pairing()
        self._turn = Turn(None)
        self._entered: set[str] = set()  # namespaces
        self._reviewing: set[str] = set()  # those that were interrupted
        self._made: dict[str, ToolCall] = {}  # by namespace, name and arguments
        self._made_before: set[str] = set()  # in earlier invocations
        self._asking_tool: str | None = None
        self._answers_to_tools: dict[str, list[Any]] = {}

    def begin(self, given: Any) -> Turn:
        self._turn = Turn(given, calls=self._pairing.begin_turn())
        self._pairing.skip([*messages_within(given)])
        return self._turn

    def resume(self, answers: list[Any]) -> None:
        """The stub of a tool stands for all that is inside it: interrupts and sub-agents too."""
        if self._asking_tool:
            self._answers_to_tools.setdefault(self._asking_tool, []).extend(answers)
        else:
            self._turn.answers += answers

    def read(self, invocation: Invocation) -> None:
        turn, root = self._turn, invocation.root
        turn.ending, turn.last_node, self._asking_tool = "done", "", None
        self._made_before = set(self._made)
        self._inside(root, "")
        if not invocation.steps:
            self._written(root, knows_tools=False)
        if self._asking_tool or not root.has_ended:
            turn.ending = "unfinished"
        elif root.error and not root.was_interrupted:
            turn.ending, turn.error = "error", root.error

    def _inside(self, span: Span, namespace: str) -> None:
        for _, together in groupby(span.children, attrgetter("step")):
            children = list(together)
            nodes = [c for c in children if c.namespace not in ("", namespace) and not c.is_call]
            nodes.sort(key=_path)
            self._enter(nodes)
            for node in nodes:
                self._node(node)
            for child in children:
                if child.is_call:
                    self._call(child)
                elif child.namespace in ("", namespace):
                    self._inside(child, namespace)

    def _enter(self, nodes: list[Span]) -> None:
        for node in nodes:
            if node.namespace not in self._entered and not _path(node).endswith("__start__"):
                self._entered.add(node.namespace)
                self._turn.nodes.append(_path(node))

    def _node(self, node: Span) -> None:
        self._inside(node, node.namespace)
        self._written(node, knows_tools=True)
        if node.was_interrupted:
            self._reviewing.add(node.namespace)
            self._turn.ending, self._turn.last_node = "paused", self._turn.last_node or _path(node)

    def _call(self, span: Span) -> None:
        key = canonical_json([span.namespace, span.name, span.input])
        if span.was_interrupted:
            self._asking_tool = key
        elif key not in self._made_before or not span.namespace:
            args, earlier = arguments_of(span), self._made.get(key)
            call = self._made[key] = self._pairing.claim(span.name, args, call_id_of(span), earlier)
            call.answers = self._answers_to_tools.get(key, [])
            settle(call, span)

    def _written(self, span: Span, knows_tools: bool) -> None:
        """A plain function leaves no span, only its message."""
        spanned = {each.name for each in span.walk() if each.is_call}
        for call, answer in self._pairing.read("", [*messages_within(span.output)]):
            if call.raised and not class_of(call.raised):
                call.raised = handled_in(answer["content"]) or call.raised
            elif call.fate == "asked" and call.name not in spanned:
                _answered(call, answer, span.namespace in self._reviewing, knows_tools)


def _answered(call: ToolCall, answer: Message, was_reviewed: bool, knows_tools: bool) -> None:
    """A reviewer or a middleware may have answered in the tool's place."""
    failed = answer.get("status") == "error" or bool(handled_in(answer["content"]))
    if not (was_reviewed or (failed and knows_tools)):
        call.fate = "unsure" if failed else "ran"
        call.result, call.failed = answer["content"], failed


def _path(node: Span) -> str:
    parts = (part.partition(":") for part in node.namespace.split("|"))
    return "/".join(name for name, colon, _ in parts if colon)
