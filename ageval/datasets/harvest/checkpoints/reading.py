"""From the checkpoints of a thread to its turns."""

from collections import defaultdict
from collections.abc import Iterable

from ageval.datasets.harvest.checkpoints.rows import Checkpoint, Task, Write, histories
from ageval.datasets.harvest.errors import error_in, handled_in
from ageval.datasets.harvest.messages import Message, messages_in
from ageval.datasets.harvest.pairing import Pairing
from ageval.datasets.harvest.threads import Thread, ToolCall, Turn, Unusable

_SIGNALS = ("__error__", "__error_source_node__", "__interrupt__", "__resume__")
_NOT_STATE = ("__", "branch:", "start:", "join:")
_NO_SUCH_TOOL = " is not a valid tool, try one of ["


def thread_of(name: str, rows: list[Checkpoint], writes: Iterable[Write]) -> Thread:
    spaces = histories(rows, writes)
    history = spaces.pop("", [])
    if not history or history[0].metadata.get("source") != "input" or history[0].parent:
        raise Unusable(
            'its first input is not stored, as after pruning, `update_state` or `durability="exit"`'
        )
    reader = _Reader(spaces)
    turns = [reader.turn(each) for each in _by_turn(history)]
    if not turns:
        raise Unusable("its state was edited with `update_state`, which a case cannot do")
    return Thread(name, turns, history[0].metadata)


def _by_turn(history: list[Checkpoint]) -> list[list[Checkpoint]]:
    """Up to the turn in which the state was edited from outside."""
    turns: list[list[Checkpoint]] = []
    for checkpoint in history:
        source = checkpoint.metadata.get("source")
        if source == "update":
            return turns[:-1] if turns[-1][-1].nodes else turns
        if source == "input":
            turns.append([])
        turns[-1].append(checkpoint)
    return turns


class _Reader:
    """Walks the turns of one thread, and the subgraphs within them."""

    def __init__(self, subgraphs: dict[str, list[Checkpoint]]) -> None:
        self._pairing = Pairing()
        self._inside: dict[str, list[tuple[str, list[Checkpoint]]]] = defaultdict(list)
        for namespace, history in sorted(subgraphs.items(), key=lambda each: each[1][0].id):
            # Such as `outer:ID|inner:ID|1`, where a number counts the graphs that one task ran.
            owner = next((part for part in namespace.split("|")[::-1] if ":" in part), "")
            node, _, task = owner.partition(":")
            if "lc_tool_call_id" not in history[0].metadata:
                self._inside[task].append((node, history))

    def turn(self, history: list[Checkpoint]) -> Turn:
        turn, last = Turn(history[0].input, calls=self._pairing.begin_turn()), history[-1]
        self._graph(turn, history, "")
        if turn.ending == "done" and (last.nodes or last.tasks or last is history[0]):
            turn.ending = "unfinished"
        return turn

    def _graph(self, turn: Turn, history: list[Checkpoint], prefix: str) -> None:
        for checkpoint in history:
            if checkpoint.metadata.get("source") == "input":
                for task in checkpoint.tasks:
                    self._pairing.skip([m for _, value in task.writes for m in messages_in(value)])
            elif checkpoint.tasks or checkpoint is not history[-1]:
                self._superstep(turn, checkpoint, prefix, is_last=checkpoint is history[-1])

    def _superstep(self, turn: Turn, checkpoint: Checkpoint, prefix: str, is_last: bool) -> None:
        turn.nodes += [prefix + node for node in checkpoint.nodes]
        tasks, answered = checkpoint.tasks, len(turn.answers)
        for task in sorted(tasks, key=lambda each: (_is_stuck(each), each.node)):
            self._task(turn, task, prefix, is_last)
        was_asked = any(task.wrote(signal) for task in tasks for signal in _SIGNALS)
        if checkpoint.was_resumed and not was_asked and len(turn.answers) == answered:
            turn.answers.append(True)  # `interrupt_before` asks nothing: any answer goes on

    def _task(self, turn: Turn, task: Task, prefix: str, is_last: bool) -> None:
        answers = task.answers
        # The stub of a tool stands for all that is inside it: interrupts and sub-agents too.
        runs_tools = bool(self._pairing.open) and "tool" in task.node.lower().rpartition(".")[2]
        runs_tools &= task.node == "tools" or not (answers or task.wrote("__interrupt__"))
        if not runs_tools:
            before = len(turn.answers)
            for node, history in self._inside.get(task.id, ()):
                self._graph(turn, history, f"{prefix}{node}/")
                if not (history[-1].tasks or _is_stuck(task)):  # they left by `Command.PARENT`
                    turn.nodes += [f"{prefix}{node}/{each}" for each in history[-1].nodes]
            if len(turn.answers) == before:  # or they are the subgraph's, once more
                turn.answers += answers
        for channel, value in task.writes:
            for call, message in self._pairing.read(channel, value):
                _settle(call, message, task, runs_tools)
                call.answers = answers if runs_tools else []
                call.steers = _steers(task, channel) if runs_tools else task.id in self._inside
        if is_last and _is_stuck(task):
            self._end(turn, task, prefix, runs_tools)

    def _end(self, turn: Turn, task: Task, prefix: str, runs_tools: bool) -> None:
        errors = task.wrote("__error__")
        if turn.ending != "done" or (errors and str(errors[0]).startswith("ParentCommand(")):
            return
        turn.last_node = prefix + task.node if task.node else ""
        if not errors:
            turn.ending = "unfinished" if runs_tools else "paused"
            return
        turn.ending, turn.error = "error", error_in(str(errors[0]))
        for call in self._pairing.open.values() if runs_tools else ():
            call.fate, call.raised, call.failed = "ran", turn.error, True


def _is_stuck(task: Task) -> bool:
    """Whether it raised or paused, and never got further."""
    return all(channel in _SIGNALS for channel, _ in task.writes)


def _steers(task: Task, messages: str) -> bool:
    others = {channel for channel, _ in task.writes} - {messages, task.node}
    return not all(channel.startswith(_NOT_STATE) for channel in others)


def _settle(call: ToolCall, answer: Message, task: Task, runs_tools: bool) -> None:
    """A reviewer or a middleware may answer in a tool's place, with a message much like its own."""
    content, was_reviewed = answer["content"], bool(task.answers) and not runs_tools
    raised = handled_in(content)
    failed = bool(raised) or answer.get("status") == "error"
    if failed and (was_reviewed or _NO_SUCH_TOOL in str(content)):
        return
    call.fate = "unsure" if was_reviewed or (failed and not runs_tools) else "ran"
    call.result, call.raised, call.failed = content, raised, failed
