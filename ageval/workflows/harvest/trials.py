"""Finding out, for a harvest, which of the project's look-ups can take the place of their stubs.

A stub hides its tool's code and data from every later diff. But a look-up that runs must give what
the thread was given, or its case would fail at once. So each is tried, and its result compared.
"""

import gc
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool

from ageval.core.cases import Case
from ageval.core.nested import parse_if_json
from ageval.core.records import Attempt
from ageval.core.settings import Project
from ageval.core.tools import ToolCode, is_listed
from ageval.core.values import to_plain
from ageval.core.volatile import UUID
from ageval.datasets.harvest.look_ups import LookUps
from ageval.datasets.harvest.threads import ObservedCall
from ageval.environment.inventory import find_tools, objects_reachable_from, take_inventory
from ageval.environment.stubs import Refused
from ageval.environment.tool_code import read_tool_code
from ageval.environment.world import World
from ageval.execution.jobs import Job, Plan, RunOptions
from ageval.execution.worker import Worker, open_worker
from ageval.instrument.chain import Interception
from ageval.instrument.patches import installed, intercepting
from ageval.instrument.reach import parts_of
from ageval.instrument.requests import Request
from ageval.targets.langgraph.config import RunDefaults
from ageval.targets.loading import open_target
from ageval.targets.spec import TargetSpec, resolve_spec
from ageval.workflows.harvest.drawn_ids import find_drawn_names

_OPTIONS = RunOptions(timeout=10, retries=0)
_REFUSED = "{} was refused, as a harvest only looks things up"


def load_look_ups(look_ups: LookUps, project: Project, name: str, stack: ExitStack) -> LookUps:
    """Load a target for as long as the stack is open, and add what it shows of the look-ups."""
    settings = project.settings
    spec = resolve_spec(name, project)
    if not spec.settings.is_local_graph:
        return look_ups
    stack.enter_context(installed())
    with intercepting([partial(_refuse_while_loading, settings.read_only_tools)]):
        target = stack.enter_context(open_target(spec))
    inventory = take_inventory(target)
    listed = {tool for tool in inventory.tools if is_listed(tool, settings.read_only_tools)}
    look_ups = replace(look_ups, names=listed | inventory.read_only)
    look_ups = with_target_code(look_ups, target.tool_search_root())
    if not look_ups.may_run:
        look_ups.unavailable.update(listed - settings.stubs.keys() - inventory.opaque)
    # With a fixture, the tools need its world. And nothing could stop a call to an opaque tool.
    if not look_ups.may_run or settings.fixture or inventory.opaque or inventory.is_remote:
        return look_ups
    tools = {
        tool.name: tool
        for tool in find_tools(target)
        if tool.name in look_ups.names
        and tool.name not in look_ups.answered_by_project
        and not _needs_a_graph(tool)
    }
    # An effect's rule is left out, since it may say that the effect runs.
    world = World(
        stubs={tool: rules for tool, rules in settings.stubs.items() if tool in look_ups.names},
        unstubbed="refuse_effects",
        intercepts=True,
        read_only_tools=settings.read_only_tools,
    )
    worker = stack.enter_context(open_worker(Plan(_as_target(tools), name, _OPTIONS, world=world)))
    return replace(
        look_ups, answers_alike=_LookUpTrials(tools, look_ups, spec, worker).answers_alike
    )


def with_target_code(look_ups: LookUps, root: Any) -> LookUps:
    """Add what the code of a graph shows: what its tools may do, and which ids are made up."""
    objects = objects_reachable_from(root)
    code: dict[str, ToolCode] = {}
    for tool in objects:
        if issubclass(type(tool), BaseTool):
            own = read_tool_code(tool)
            code[tool.name] = code.get(tool.name, own) | own
    texts = {text for each in objects for text in _texts_in(each)}
    return replace(
        look_ups,
        code=code,
        constant_ids={match[0] for text in texts for match in UUID.finditer(text)},
        drawn_names=find_drawn_names(root, texts),
    )


def _texts_in(value: Any) -> Iterator[str]:
    """Yield the texts that an object holds, also in the plain data that no search enters."""
    for part in parts_of(value):
        if type(part) in (str, uuid.UUID):
            yield str(part)
        elif type(part) in (dict, tuple) and not gc.is_tracked(part):
            yield from _texts_in(part)


def _needs_a_graph(tool: BaseTool) -> bool:
    """Return whether a tool takes arguments that a graph injects, such as its state."""
    schema: Any = tool.tool_call_schema
    if isinstance(schema, dict):
        return False
    all_fields = getattr(tool.get_input_schema(), "model_fields", {})
    return not all_fields.keys() <= getattr(schema, "model_fields", {}).keys()


class _LookUpTrials:
    """Makes a thread's look-ups again. Inside them, no model and no effect may be called.

    Each is an attempt of a worker, so all that keeps a run from an effect holds here too.
    """

    def __init__(
        self, tools: dict[str, BaseTool], look_ups: LookUps, spec: TargetSpec, worker: Worker
    ) -> None:
        self._tools = tools
        self._look_ups = look_ups
        self._spec = spec
        self._worker = worker

    def answers_alike(self, call: ObservedCall, config: dict[str, Any]) -> bool:
        if call.name not in self._tools:
            return False
        attempt = self._attempt(call, config)
        kind = attempt.error.kind if attempt.error else None
        if kind == "refused" or any(made.kind == "model" for made in attempt.calls):
            del self._tools[call.name]
            return False
        if attempt.error:
            self._look_ups.unavailable.add(call.name)
            if kind != "raised":  # such as a time-out, which each later call would wait for
                del self._tools[call.name]
            return False
        if attempt.output is None:
            return False
        content, artifact, status = attempt.output
        expected = [parse_if_json(call.result), call.artifact, "success"]
        return [parse_if_json(content), artifact, status] == expected

    def _attempt(self, call: ObservedCall, config: dict[str, Any]) -> Attempt:
        request = {"type": "tool_call", "id": "harvest", "name": call.name, "args": call.args}
        case = Case(id=call.name, input=to_plain(request), config={"configurable": config})
        settings = self._spec.settings
        defaults = RunDefaults(settings.config, settings.context)
        case = replace(case, config={"configurable": defaults.settings_for(case)})
        job = Job(case.id, case, 0, interceptors=(lambda: nullcontext(_refuse_models),))
        return self._worker.run_attempt(job).attempt


def _as_target(tools: dict[str, BaseTool]) -> Runnable[Any, Any]:
    """Return a target that makes the call which is its input."""

    async def look_up(request: Any, config: RunnableConfig) -> list[Any] | None:
        reply = await tools[request["name"]].ainvoke(request, config)
        if not isinstance(reply, ToolMessage):  # a `Command`, which only a graph can follow
            return None
        return [reply.content, reply.artifact, reply.status]

    return RunnableLambda(look_up)


def _refuse_models(request: Request) -> Interception:
    if request.kind == "model":
        raise Refused(_REFUSED.format(request.name))
    return (yield None)


def _refuse_while_loading(read_only_tools: Collection[str], request: Request) -> Interception:
    """Refuse what a module's own demo would call. It may still embed, to build its index."""
    is_chat = request.kind == "model" and not request.direct
    is_effect = request.kind == "tool" and not is_listed(request.name, read_only_tools)
    if is_chat or is_effect:
        raise Refused(_REFUSED.format(request.name))
    return (yield None)
