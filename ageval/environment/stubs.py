"""Stubs: answering tools and retrievers by the user's rules, and refusing those that have none.

The interceptor comes first. Below it are the matching of a call's arguments against a rule's
`when`, and the building of the exception that a rule's `raises` names.
"""

import builtins
import json
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from langchain_core.documents import Document
from langchain_core.tools import BaseTool, ToolException
from langgraph.types import Command
from pydantic import BaseModel

from ageval.core.compat import mcp_error, tool_output
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import Unscored, suggest
from ageval.core.read_only_names import advice_on_read_only, sounds_read_only
from ageval.core.records import Call
from ageval.core.references import is_users_file
from ageval.core.settings import StubRule, Stubs
from ageval.core.text import is_free_text
from ageval.core.tools import ToolCode, is_known_read_only, is_listed, read_only_setting_line
from ageval.core.values import MISSING, as_list, lookup, safe_copy, to_plain, values_match
from ageval.environment.dated_rules import dated_arguments, move_rule
from ageval.environment.results import append_to_result
from ageval.instrument.chain import Interception
from ageval.instrument.outages import INJECTED
from ageval.instrument.recorder.handler import current_recorder
from ageval.instrument.requests import Request

# `Class`, `module.Class` or `module.name`, and then perhaps a colon and a message.
_CLASS_AND_MESSAGE = re.compile(r"((?:\w+\.)*[A-Z]\w*|(?:\w+\.)+\w+)(?::\s*(.*))?", re.DOTALL)
_NOT_APPENDED = "The result of {} has no place for text, so its stub's `append` added none."
_UNVOUCHED = (
    "{} was refused, as {}, and its harvested stub would hide that. Set `target` in ageval.toml, "
    "delete the case and harvest again. To keep the stub, remove the case's tag `observed`"
)


class Refused(Unscored):
    """Raised in place of a call that no rule allows."""


class AttemptStubs:
    """The stubs of one attempt, with how often each rule has been used.

    `AttemptEnvironment` puts `intercept` first among its interceptors. It is thread-safe.
    """

    def __init__(
        self,
        stubs: Stubs,
        refuses: bool,
        warn: Callable[[Diagnostic], None],
        read_only_tools: Sequence[str] = (),
        spares_look_ups: bool = False,
        read_code: Callable[[Request], ToolCode] = lambda request: ToolCode(),
        harvested: Collection[str] = (),
        is_replay: bool = False,
    ) -> None:
        """`harvested` names the tools whose stubs no person has written or read."""
        self._stubs = stubs
        self._read_code = read_code
        self._harvested = harvested
        self._is_replay = is_replay
        self._started = time.time()
        self._have_dates_moved: bool | None = None  # in the last call that a dated rule answered
        self.refuses = refuses  # whether every call that no rule fits is refused
        self._spares_look_ups = spares_look_ups  # from that
        self._warn = warn
        self._read_only_tools = read_only_tools
        self._uses: Counter[tuple[str, int]] = Counter()  # by tool name and index of the rule
        # A call that is entered again after an interrupt keeps the rules that it was given.
        self._rules_by_call: dict[object, list[StubRule]] = {}
        self._lock = threading.Lock()
        self.refusals: list[Refused] = []

    def intercept(self, request: Request) -> Interception:
        """Answer a call by its rule, refuse it, or pass it on."""
        if request.kind == "model":
            return (yield None)
        recorder = current_recorder()
        running = recorder.running_call(request.name) if recorder else None
        call = running.call if running else Call(request.kind, request.name)
        identity = (running.first or running) if running else object()
        rules = self._choose_rules(request, identity)
        return (yield from self._follow_rules(rules, request, call))

    def _follow_rules(self, rules: list[StubRule], request: Request, call: Call) -> Interception:
        """Get a call's result as its last rule says, and add to it what any of them appends."""
        rule = rules[-1] if rules and not rules[-1].only_appends else None
        if rule is None and self._needs_rule(request):
            if not self._only_delegates(request):
                call.stub = "refused"
                raise self.refuse(self._explain_refusal(request))
            call.read_only = True
        if rule and (hidden := self._hidden_by(rule, request)):
            call.stub = "refused"
            raise self.refuse(_UNVOUCHED.format(request.name, hidden))
        if rule is None or rule.runs:
            result = yield None
        else:
            call.stub = "answered"
            result = _stubbed_result(rule, request)
            call.failed = rule.error
        if rule and rule.raises:
            has_failed = call.failed or getattr(result, "status", None) == "error"
            call.lost = (rule.runs or rule.has_result) and not has_failed
            raise self._error_for(rule.raises, request)
        for text in filter(None, [rule.append for rule in rules]):
            result = self._append(result, text, request, call)
        return result

    def _append(self, result: Any, text: str, request: Request, call: Call) -> Any:
        appended = append_to_result(result, text, request)
        if appended is result:
            self._warn(note("not_appended", _NOT_APPENDED.format(request.name)))
        return appended

    def has_stub(self, name: str) -> bool:
        return name in self._stubs

    def always_runs(self, name: str) -> bool:
        """Return whether the rules let a tool really run, whatever its arguments."""
        rules = self._stubs.get(name)
        if not rules:
            is_spared = self._spares_look_ups and is_listed(name, self._read_only_tools)
            return is_spared or not self.refuses
        fits_every_call = any(not rule.when and not rule.times for rule in rules)
        return fits_every_call and all(rule.only_runs for rule in rules)

    def stubbed_tools(self) -> list[str]:
        """Return the tools that have a stub which may keep a call from really running."""
        return [name for name in self._stubs if not self.always_runs(name)]

    def only_reads(self, request: Request) -> bool:
        """Return whether a call is known to have no effects."""
        if request.kind == "retriever" or is_listed(request.name, self._read_only_tools):
            return True
        return is_known_read_only(request.callee)

    def refuse(self, reason: str) -> Refused:
        """Return the error to raise. The attempt is unscored even if the target catches it."""
        refusal = Refused(reason)
        self.refusals.append(refusal)
        return refusal

    def _needs_rule(self, request: Request) -> bool:
        """Return whether a call is refused if no rule fits it."""
        if self.refuses and not self._spares_look_ups:
            return True
        return (self.refuses or self._has_answers(request.name)) and not self.only_reads(request)

    def _only_delegates(self, request: Request) -> bool:
        """Return whether a call may run as a look-up, since each effect in it meets these rules."""
        if not self._spares_look_ups or self.has_stub(request.name):
            return False
        return self._read_code(request).only_delegates

    def _hidden_by(self, rule: StubRule, request: Request) -> str | None:
        """Return what a harvested rule leaves out, so that its case could pass wrongly."""
        if request.name not in self._harvested or not rule.has_result or rule.error:
            return None
        code = self._read_code(request)
        if code.has_unseen_tools:
            return "what it imports as it runs may be a sub-agent that has effects"
        if code.hides_effects(self._read_only_tools):
            return "it runs a sub-agent that has effects"
        if code.returns_command and rule.update is None:
            return "it may change the state or the route"
        return None

    def _has_answers(self, name: str) -> bool:
        return not all(rule.only_appends for rule in self._stubs.get(name, ()))

    def _choose_rules(self, request: Request, identity: object) -> list[StubRule]:
        """Return the rules that fit a call and have uses left, up to the first that answers it."""
        rules = self._stubs.get(request.name, ())
        fitting = self._fitting_rules(rules, request)
        is_missed = not (fitting or self._spares_look_ups) and self._has_answers(request.name)
        if is_missed and not self._needs_rule(request):
            self._warn(note("stub_missed", _explain_real_run(request, rules)))
        with self._lock:
            earlier = self._rules_by_call.get(identity)
            if earlier and all(rule in fitting.values() for rule in earlier):
                return earlier
            chosen = []
            for index, rule in fitting.items():
                if not rule.times or self._uses[request.name, index] < rule.times:
                    self._uses[request.name, index] += 1
                    chosen.append(rule)
                    if not rule.only_appends:
                        break
            self._rules_by_call[identity] = chosen
            return chosen

    def _fitting_rules(self, rules: Sequence[StubRule], request: Request) -> dict[int, StubRule]:
        """Return the rules that fit a call, by their index, each with its dates as of this run."""
        fitting, has_moved = {}, {}
        for index, rule in enumerate(rules):
            dated = dated_arguments(rule)
            if fits(rule.when, request):
                fitting[index] = rule
            elif dated and fits({key: rule.when[key] for key in rule.when.keys() - dated}, request):
                asked = {path: lookup(_named_arguments(request), path) for path in dated}
                if MISSING in asked.values():
                    continue
                if moved := move_rule(rule, asked, self._started, self._is_replay):
                    fitting[index] = moved
            if dated and index in fitting:
                has_moved[index] = fitting[index] is not rule
        # A day may be one rule's as it is, and another's once moved. An attempt keeps to one way.
        if has_moved and self._have_dates_moved not in has_moved.values():
            self._have_dates_moved = next(iter(has_moved.values()))
        way = self._have_dates_moved
        return {index: rule for index, rule in fitting.items() if has_moved.get(index, way) == way}

    def _error_for(self, raises: str, request: Request) -> Exception:
        """Return the error that a rule raises, in the form that the real callee would use."""
        if warning := _unknown_class_warning(raises):
            self._warn(note("unknown_exception", warning))
        error = stub_error(raises)
        # An MCP server reports its tool's failure in a form of its own. Names are compared
        # because the class may have been combined with others of the same name.
        if type(error).__name__ == ToolException.__name__:
            error = mcp_error(request.callee, str(error)) or error
        return _mark_as_stubbed(error)

    def _explain_refusal(self, request: Request) -> str:
        """Return why a call was refused, with a stub to paste that is both JSON and YAML."""
        is_left_to_code = self._spares_look_ups and not self.has_stub(request.name)
        if is_left_to_code and self._read_code(request).runs_sub_agent:
            setting = read_only_setting_line([request.name], self._read_only_tools)
            return (
                f"{request.name} was refused, as it runs a sub-agent and may have effects of its "
                f"own. If it has none but its sub-agent's tools, set {setting}"
            )
        arguments = _named_arguments(request)
        when = {key: value for key, value in arguments.items() if not is_free_text(key, value)}
        rule = {"when": when, "returns": "..."} if when else {"returns": "..."}
        stub = json.dumps({request.name: rule}, ensure_ascii=False)
        why = "no rule is left that fits it" if self.has_stub(request.name) else "it has no stub"
        message = (
            f'{request.name} was refused, as {why}. Add "stubs": {stub} to the case, or let it '
            'run with {"runs": true}'
        )
        if self.refuses and not self._spares_look_ups:  # so listing the tool would not help
            return message
        if sounds_read_only(request.name):
            message += f". {advice_on_read_only([request.name], self._read_only_tools)}"
        typo = _unknown_argument(request, self._stubs.get(request.name, ()))
        return f"{message}. {typo}" if typo else message


class InjectedRule(AttemptStubs):
    """One rule that `stress` puts ahead of an attempt's own. It marks each call that it strikes.

    It allows nothing: a call that it passes on, also by `runs`, meets the stubs and the guard next.
    """

    def __init__(self, tool: str, rule: StubRule, spared: int) -> None:
        """The rule applies once it has let `spared` calls pass that it fits."""
        passing = [StubRule(when=rule.when, runs=True, times=spared)] if spared else []
        super().__init__({tool: (*passing, rule)}, refuses=False, warn=lambda _diagnostic: None)

    def _follow_rules(self, rules: list[StubRule], request: Request, call: Call) -> Interception:
        if not rules or rules[0].only_runs:
            return (yield None)
        try:
            result = yield from super()._follow_rules(rules, request, call)
        except Exception:
            # A call that failed by itself, or was refused, never met the rule.
            call.troubled = call.lost or not (rules[0].runs or rules[0].append)
            raise
        call.troubled |= not rules[0].append
        return result

    def _append(self, result: Any, text: str, request: Request, call: Call) -> Any:
        appended = super()._append(result, text, request, call)
        call.troubled = appended is not result
        return appended

    def _needs_rule(self, request: Request) -> bool:
        return False


def _stubbed_result(rule: StubRule, request: Request) -> Any:
    """Return what a rule returns, in the form that the real callee would use."""
    if violation := _schema_violation(request):
        raise _mark_as_stubbed(mcp_error(request.callee, violation) or ToolException(violation))
    result, artifact = safe_copy(rule.returns), safe_copy(rule.artifact)
    if request.kind == "retriever":
        return [_as_document(item) for item in as_list(result)]
    if rule.error or artifact is not None or rule.update:
        status = "error" if rule.error else "success"
        result = tool_output(result, artifact, request.call_id, request.name, status)
    if rule.update:
        messages = {"messages": [result]} if request.call_id else {}
        result = Command(update=messages | safe_copy(rule.update))
    if request.callee.response_format != "content":
        return result, artifact
    return result


def _explain_real_run(request: Request, rules: tuple[StubRule, ...]) -> str:
    advice = _unknown_argument(request, rules)
    if not advice:
        advice = 'If that is meant, end its rules with {"runs": true}.'
    return (
        f"A call fitted no `when` of the stub for {request.name}, which only reads, so it really "
        f"ran. {advice}"
    )


def _unknown_argument(request: Request, rules: tuple[StubRule, ...]) -> str | None:
    """Return a message about the first key of a `when` that is no argument of the tool."""
    names = argument_names(request.callee)
    if names is None:
        return None
    for rule in rules:
        for key in rule.when:
            if key.partition(".")[0] not in names:
                return f"It has no argument {key!r}. {suggest(key, names)}".strip()
    return None


def _as_document(item: Any) -> Document:
    """Return a document made from a text, or from the form in which reports show documents."""
    if isinstance(item, Document):
        return item
    text = item
    metadata: dict[str, Any] = {}
    if isinstance(item, dict):
        text = item.get("content", item.get("page_content"))
        metadata = item.get("metadata") or {}
    if not isinstance(text, str):
        return Document(json.dumps(item, ensure_ascii=False))
    return Document(text, metadata=metadata)


# Matching arguments


def argument_names(callee: Any) -> set[str] | None:
    """Return the names of a tool's or a retriever's arguments, or None if it may take any."""
    if not isinstance(callee, BaseTool):
        return {"query"}
    with suppress(Exception):  # pydantic cannot describe every type
        schema: Any = callee.args_schema or callee.get_input_schema()
        if isinstance(schema, dict):
            takes_any = schema.get("additionalProperties") or "properties" not in schema
            return None if takes_any else set(schema["properties"])
        names = {*callee.args, *getattr(schema, "model_fields", ())}
        allows_extra = getattr(schema, "model_config", {}).get("extra") == "allow"
        return None if allows_extra or "kwargs" in names else names
    return None


def fits(when: dict[str, Any], request: Request) -> bool:
    """Return whether a call has the arguments that a rule's `when` asks for.

    A value may fit as the caller gave it, or as the tool would get it: converted, or by default.
    """
    given = _named_arguments(request)
    unmatched = {key: value for key, value in when.items() if not _has_value(given, key, value)}
    if not unmatched:
        return True
    parsed = _parse_arguments(given, request.callee)
    return all(_has_value(parsed, key, value) for key, value in unmatched.items())


def _named_arguments(request: Request) -> dict[str, Any]:
    """Return a call's arguments by name, as the caller gave them."""
    if request.kind == "retriever":
        return {"query": request.content["query"]}
    given = request.content["arguments"]
    if isinstance(given, dict):
        return given
    names = list(request.callee.args)  # a lone value is the tool's first argument
    return {names[0]: given} if names else {}


def _has_value(arguments: dict[str, Any], path: str, expected: Any) -> bool:
    actual = lookup(arguments, path)
    return actual is not MISSING and values_match(expected, actual)


def _parse_arguments(given: dict[str, Any], callee: Any) -> Any:
    """Return the arguments as the tool would get them, or none if its schema rejects them."""
    with suppress(Exception):
        schema = callee.tool_call_schema
        if isinstance(schema, dict):
            return _coerce(given, schema)
        parsed = schema(**given)
        return to_plain(parsed if issubclass(schema, BaseModel) else parsed.dict())  # or pydantic 1
    return {}


def _coerce(given: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Apply a JSON Schema as a lenient server does, to which "7" is a number."""
    declared = schema.get("properties", {})
    properties = {name: part for name, part in declared.items() if isinstance(part, dict)}
    defaults = {name: part["default"] for name, part in properties.items() if "default" in part}
    coerced = defaults | given
    for name, value in given.items():
        if isinstance(value, str) and name in properties and not _takes_text(properties[name]):
            with suppress(ValueError):
                coerced[name] = json.loads(value)
    return coerced


def _takes_text(schema: dict[str, Any]) -> bool:
    """Return whether a property's schema names the type "string", or no type at all."""
    options = [schema, *schema.get("anyOf", ())]
    types = [option.get("type") for option in options if isinstance(option, dict)]
    return not any(types) or any("string" in as_list(names) for names in types)


def _schema_violation(request: Request) -> str | None:
    """Return how a call's arguments break its tool's JSON Schema, if they do.

    LangChain leaves such a schema, as an MCP tool has, to the very code that a stub replaces.
    """
    schema = getattr(request.callee, "args_schema", None)
    if not isinstance(schema, dict):
        return None
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    given = _named_arguments(request)
    with suppress(Exception):  # a schema that is broken, or refers to one elsewhere, says nothing
        validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
        coerced = {name: value for name, value in _coerce(given, schema).items() if name in given}
        for error in validator.iter_errors(coerced):
            path = "".join(f"{part}: " for part in error.absolute_path)
            return f"Invalid arguments for {request.name}: {path}{error.message}"
    return None


# The errors of `raises`


def stub_error(raises: str) -> Exception:
    """Return the error for `Class: message`, `module.Class: message` or a bare message."""
    name, message = _parse_raises(raises)
    error_class = _find_error_class(name) or _invent_error_class(name)
    return _mark_as_stubbed(_instantiate(error_class, message))


def _mark_as_stubbed(error: Exception) -> Exception:
    """Mark an error as part of the case, so that it is never taken for an outage."""
    vars(error)[INJECTED] = True
    return error


def _unknown_class_warning(raises: str) -> str | None:
    """Return a warning if the target has not loaded the class, so that no `except` names it."""
    name, _ = _parse_raises(raises)
    if _find_error_class(name):
        return None
    warning = (
        f"A stub raises {name}, and the target has loaded no exception of that name, so only "
        "`except Exception` catches it."
    )
    class_name = name.rpartition(".")[2]
    others = {error_class.__name__ for error_class in _subclasses(Exception)} - {class_name}
    if get_close_matches(class_name, others):  # a list of all exceptions would not help
        warning += f" {suggest(class_name, others)}"
    return warning


def _parse_raises(raises: str) -> tuple[str, str]:
    """Return the name of the class, and the message."""
    match = _CLASS_AND_MESSAGE.fullmatch(raises.strip())
    if match is None:
        return "RuntimeError", raises
    return match[1], match[2] or ""


def _find_error_class(name: str) -> type[Exception] | None:
    """Look for a class among those that are loaded. A golden file must import nothing."""
    module, _, class_name = name.rpartition(".")
    found = getattr(sys.modules.get(module) if module else builtins, class_name, None)
    if isinstance(found, type) and issubclass(found, Exception):
        return found
    candidates = set()
    for candidate in _subclasses(Exception):
        if candidate.__name__ != class_name or not candidate.__module__.startswith(module):
            continue
        # Each of ageval's own stands in for one error, as a replayed one does, with its message.
        if not candidate.__module__.startswith("ageval."):
            candidates.add(candidate)
    return _combine(sorted(candidates, key=_precedence)) if candidates else None


def _precedence(error_class: type) -> tuple[bool, int, str]:
    """Return a key that sorts the user's classes before a library's, and each before its bases."""
    file = getattr(sys.modules.get(error_class.__module__), "__file__", None)
    is_users = bool(file and is_users_file(file))
    return not is_users, -len(error_class.__mro__), error_class.__module__


def _combine(classes: list[type[Exception]]) -> type[Exception]:
    """Return a class that derives from all of these, or the first if they cannot be combined.

    Several libraries have a `ReadTimeout`, and whichever the target names should catch it.
    """
    if len(classes) > 1:
        with suppress(TypeError):
            return type(classes[0].__name__, tuple(classes), {"__module__": __name__})
    return classes[0]


def _subclasses(base: type[Exception]) -> Iterator[type[Exception]]:
    subclass: type[Exception]
    for subclass in type.__subclasses__(base):
        yield subclass
        yield from _subclasses(subclass)


@lru_cache(maxsize=256)
def _invent_error_class(name: str) -> type[Exception]:
    return type(name.rpartition(".")[2], (Exception,), {"__module__": __name__})


def _instantiate(error_class: type[Exception], message: str) -> Exception:
    with suppress(Exception):
        return error_class(message) if message else error_class()
    # The constructor wants more than a message, as a client's error wants its response.
    namespace = {"__str__": lambda _: message, "__module__": __name__}
    subclass: type[Exception] = type(error_class.__name__, (error_class,), namespace)
    error = subclass.__new__(subclass)
    error.args = (message,)
    return error
