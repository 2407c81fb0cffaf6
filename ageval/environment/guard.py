"""What may really run in code that nobody wrote, such as a mix of two versions or a mutant.

A look-up may run. An effect runs only by a stub's `runs`, in a fixture's world, or as the repeat
of an effect that a written version made. Each kind of tool is stopped at the last moment at which
that is possible: a LangChain tool as it is called, a plain function at the model's reply that asks
for it, and a provider's own tool at the request that offers it.
"""

import gc
import inspect
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.tools import BaseTool

from ageval.core.cases import Case
from ageval.core.compat import all_tool_functions, current_run_id
from ageval.core.records import Call
from ageval.core.settings import Stubs
from ageval.core.tools import (
    is_hosted_search,
    is_known_read_only,
    is_listed,
)
from ageval.core.values import as_list, lookup, to_plain
from ageval.environment.repeats import RepeatBudget
from ageval.environment.stubs import Refused, fits
from ageval.environment.world import Guard, Inventory, World
from ageval.instrument.chain import Interception
from ageval.instrument.context import current_context
from ageval.instrument.provider_formats import reply_message
from ageval.instrument.provider_http import HttpReply
from ageval.instrument.recorder.handler import Recorder, current_recorder
from ageval.instrument.requests import Request

# The prefixes of the types of tool that a provider never runs itself, but asks the client to run.
_CLIENT_TOOL_TYPES = (
    *("function", "custom", "namespace", "object", "computer", "local_shell", "apply_patch"),
    *("bash", "text_editor", "memory"),
)
_GEMINI_CODE_KEYS = ("code_execution", "codeExecution")
_GEMINI_MCP_KEYS = ("mcp_servers", "mcpServers")
_FIRST_HTTP_ERROR = 400
_structured_outputs: set[str] = set()  # the names that a parser has been found for


class AttemptGuard:
    """Enforces a `Guard` in one attempt. It intercepts after the stubs and before the cassette."""

    def __init__(self, guard: Guard, world: World, inventory: Inventory, case: Case) -> None:
        self._guard = guard
        self._world = world
        self._inventory = inventory
        self._stubs = world.stubs_for(case)
        self._repeats = RepeatBudget(guard.repeatable.get(case.id, ()), guard.redact)
        # By tool: the calls that were let through at a reply, and may yet reach a LangChain tool.
        self._approved: dict[str, deque[object]] = defaultdict(deque)
        self._model_refusal: Refused | None = None
        # What it raised in place of calls. With any, the attempt ends as `refused`.
        self.refusals: list[Refused] = []

    def intercept(self, request: Request) -> Interception:
        """Pass a call on, or raise `Refused` if it could lead to an effect that is not allowed."""
        if request.kind == "tool":
            self._check_tool(request)
        # The HTTP request of a LangChain model has passed here already, as that model's call.
        if request.kind != "model" or (request.direct and current_context().in_model):
            return (yield None)
        if self._model_refusal:  # or a client's retries would pay for the same reply again
            raise self._model_refusal
        for name in _hosted_effects(request):
            if not self._user_allows(Request("tool", name, {"arguments": {}})):
                raise self._refuse_at_model(Call("tool", name, {}))
        reply = yield None
        for call in requested_tool_calls(reply):
            self._check_requested_call(call)
        return reply

    def _check_tool(self, request: Request) -> None:
        """Refuse a call to a LangChain tool, unless it may run."""
        if self._world.fixture or is_known_read_only(request.callee) or self._user_allows(request):
            return
        recorder = current_recorder()
        running = recorder.running_call(request.name) if recorder else None
        call = running.call if running else Call("tool", request.name, request.content["arguments"])
        if call.read_only:  # the stubs have found that it only runs a sub-agent
            return
        is_written = not any(map(self._is_unwritten, _own_functions(request.callee)))
        # After an interrupt, a node enters its tools again, and each is still one call.
        identity = (running.first or running) if running else object()
        if approved := self._approved[request.name]:
            identity = approved.popleft()
        forms = (call, _without_injected(call, request))
        if is_written and any(self._repeats.take(form, identity) for form in forms):
            return
        refusal = self._refuse(request.name)
        if running:
            call.stub = "refused"
        else:
            _record_refused(call, refusal)
        raise refusal

    def _check_requested_call(self, call: Call) -> None:
        """Refuse a model's tool call that a plain function would answer, unless it may run."""
        request = Request("tool", call.name, {"arguments": call.args})
        if self._world.fixture or self._user_allows(request):
            return
        is_plain = call.name in self._guard.plain_functions | self._inventory.plain_functions
        if not is_plain and is_handled_by_langchain(call.name, self._inventory):
            return
        identity = object()
        # Which function will answer cannot be seen, so none may be unwritten.
        if self._guard.unwritten or not self._repeats.take(call, identity):
            raise self._refuse_at_model(call)
        self._approved[call.name].append(identity)

    def _user_allows(self, request: Request) -> bool:
        return user_allows_call(request, self._stubs, self._world.read_only_tools)

    def _is_unwritten(self, function: Any) -> bool:
        code = function.__code__
        path = Path(code.co_filename).as_posix()
        return any(
            path.endswith(f"/{name}") and code.co_firstlineno in lines
            for name, lines in self._guard.unwritten.items()
        )

    def _refuse(self, name: str) -> Refused:
        refusal = Refused(f"{name} was refused, as it may have effects that nobody asked for")
        self.refusals.append(refusal)
        return refusal

    def _refuse_at_model(self, call: Call) -> Refused:
        """Refuse a tool at the model that would lead to it, and every later call to a model."""
        self._model_refusal = self._refuse(call.name)
        _record_refused(call, self._model_refusal)
        return self._model_refusal


def _without_injected(call: Call, request: Request) -> Call:
    """Return a call without the state that its graph injected, as it is recorded once it ends.

    Before version 1, langchain-core reports that state among the arguments of a starting call.
    """
    if not request.injected or not isinstance(call.args, dict):
        return call
    kept = request.content["arguments"]
    return replace(call, args={name: value for name, value in call.args.items() if name in kept})


def user_allows_call(request: Request, stubs: Stubs, read_only_tools: Sequence[str]) -> bool:
    """Return whether the user has listed a tool as read-only, or has a rule that runs this call."""
    if is_listed(request.name, read_only_tools):
        return True
    return any(rule.runs and fits(rule.when, request) for rule in stubs.get(request.name, ()))


def record_tool_start(recorder: Recorder, name: str, arguments: Any) -> UUID:
    """Tell the recorder of a tool call that LangChain will never report, and return its run id."""
    run_id = uuid4()
    recorder.on_tool_start(
        {"name": name}, "", run_id=run_id, parent_run_id=current_run_id(), inputs=arguments
    )
    return run_id


def _record_refused(call: Call, refusal: Refused) -> None:
    """Record a call that was refused before LangChain saw it, so that checks see it."""
    recorder = current_recorder()
    if recorder is None:
        return
    run_id = record_tool_start(recorder, call.name, call.args)
    if running := recorder.running_call(call.name):
        running.call.stub = "refused"
        running.call.read_only = False
        running.call.nested = False
    recorder.on_tool_error(refusal, run_id=run_id)


def _own_functions(tool: Any) -> Iterator[Any]:
    """Yield the Python functions that are a tool's own, with those that they wrap."""
    pending = list(all_tool_functions(tool))
    seen: set[int] = set()
    while pending:
        value = pending.pop()
        if id(value) in seen or not callable(value):
            continue
        seen.add(id(value))
        pending.append(getattr(value, "__wrapped__", None))
        if inspect.isfunction(value):
            yield value
            # A decorator that does not use `wraps` still holds its function in a closure.
            pending += gc.get_referents(*(value.__closure__ or ()))
        elif inspect.ismethod(value):
            pending.append(value.__func__)
        elif isinstance(value, partial):
            pending.append(value.func)
        else:
            pending.append(inspect.getattr_static(type(value), "__call__", None))


# Reading a model's request and reply, before any of their tools has run


def _hosted_effects(request: Request) -> Iterator[str]:
    """Yield the names of the offered tools that the provider would run itself, except searches."""
    parameters = request.unreported | request.content.get("parameters", {})
    for server in as_list(parameters.get("mcp_servers")):  # Anthropic's form
        allowed = lookup(server, "tool_configuration.allowed_tools")
        if isinstance(allowed, list):
            yield from allowed
        else:
            yield server.get("name") or "mcp"
    for tool in as_list(parameters.get("tools")):
        if isinstance(tool, dict):
            yield from (name for name in _hosted_names(tool) if not is_hosted_search(name))


def _hosted_names(tool: dict[str, Any]) -> list[str]:
    """Return the names of what the provider runs for one tool definition, if anything."""
    kind = tool.get("type")
    if not isinstance(kind, str):
        names = ["code_execution" for key in _GEMINI_CODE_KEYS if tool.get(key) is not None]
        for key in _GEMINI_MCP_KEYS:
            names += [server.get("name") or "mcp" for server in as_list(tool.get(key))]
        return names
    # An `mcp_toolset` only refers to one of the `mcp_servers`.
    if kind.startswith(_CLIENT_TOOL_TYPES) or kind == "mcp_toolset":
        return []
    if kind == "shell":
        return [kind] if "container" in str(lookup(tool, "environment.type")) else []
    if kind == "mcp":
        allowed = tool.get("allowed_tools")
        return allowed if isinstance(allowed, list) else [tool.get("server_label") or kind]
    return [tool.get("name") or kind]


def requested_tool_calls(reply: Any) -> list[Call]:
    """Return the tool calls in a model's reply: an HTTP reply, a result, or a stream's chunks."""
    requested: list[Any] = []
    if isinstance(reply, HttpReply):
        if reply.status < _FIRST_HTTP_ERROR:
            requested = reply_message(reply).get("tool_calls", [])
    elif isinstance(reply, ChatResult):
        for generation in reply.generations:
            requested += getattr(generation.message, "tool_calls", [])
    elif isinstance(reply, list) and reply and isinstance(reply[0], ChatGenerationChunk):
        message = sum((chunk.message for chunk in reply[1:]), reply[0].message)
        requested = getattr(message, "tool_calls", [])
    return [Call("tool", call["name"], to_plain(call["args"])) for call in requested]


def is_handled_by_langchain(name: str, inventory: Inventory) -> bool:
    """Return whether a tool call is for a LangChain tool, or is a model's structured output.

    Both may have been built a moment ago by the running node, and nothing in the request tells them
    from a plain function. So they are looked for among the objects of this process.
    """
    if name in inventory.tools or name in _structured_outputs:
        return True
    from langchain_core.output_parsers import BaseLLMOutputParser

    objects = gc.get_objects()
    # A proxy may run code when it is asked for its class, so `isinstance` is not used.
    classes = set(map(type, objects))
    parser_classes = {kind for kind in classes if BaseLLMOutputParser in kind.__mro__}
    parsers = (value for value in objects if type(value) in parser_classes)
    if any(name in _names_parsed_by(parser) for parser in parsers):
        _structured_outputs.add(name)
        return True
    if not inventory.is_open:
        return False
    tool_classes = {kind for kind in classes if BaseTool in kind.__mro__}
    tools = (value for value in objects if type(value) in tool_classes)
    return any(vars(tool).get("name") == name for tool in tools)


def _names_parsed_by(parser: Any) -> Iterator[Any]:
    """Yield the names of the tool calls that an output parser takes for structured output."""
    fields = vars(parser)
    yield fields.get("key_name")
    for schema in fields.get("tools") or fields.get("pydantic_schemas") or ():
        yield getattr(schema, "__name__", None)
        yield getattr(schema, "model_config", {}).get("title")
