"""The link that answers tools and retrievers by their rules, and refuses those that have none."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.tools import ToolException

from ageval.core.compat import mcp_error
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import Unscored, suggest
from ageval.core.records import Call
from ageval.core.settings import StubRule, Stubs
from ageval.core.text import is_free_text
from ageval.core.tools import is_known_read_only, is_listed, read_only_setting_line
from ageval.core.values import as_list, safe_copy
from ageval.environment.arguments import argument_names, arguments_of, fault_in, fits
from ageval.environment.faults import doubt_about, marked, planted
from ageval.instrument.chain import Interception
from ageval.instrument.following import recording
from ageval.instrument.requests import Request


class Refused(Unscored):
    """Raised in place of a call that no rule allows."""


class Stubbing:
    """The rules of one try, with how often each has answered. Safe to share between threads."""

    def __init__(
        self,
        stubs: Stubs,
        refuses: bool,
        warn: Callable[[Diagnostic], None],
        read_only_tools: Sequence[str] = (),
    ) -> None:
        self._stubs, self.refuses, self._warn = stubs, refuses, warn
        self._read_only_tools = read_only_tools
        self._used: Counter[tuple[str, int]] = Counter()
        self._chosen: dict[object, StubRule | None] = {}  # by call, which an interrupt may re-enter
        self._lock = threading.Lock()
        self.refused: list[Refused] = []

    def link(self, request: Request) -> Interception:
        if request.kind == "model":
            return (yield None)
        recorder = recording.get()
        run = recorder.running_call(request.name) if recorder else None
        call = run.call if run else Call(request.kind, request.name)
        rule = self._rule_for(request, (run.first or run) if run else object())
        if rule is None and self._needs_rule(request):
            call.stub = "refused"
            raise self.refuse(self._advice(request))
        if rule is None or rule.runs:
            return (yield None)
        call.stub = "answered"
        return self._answer(rule, request)

    def _needs_rule(self, request: Request) -> bool:
        """Return whether a call is refused if no rule fits it."""
        return self.refuses or (self.has_stub(request.name) and not self.only_reads(request))

    def has_stub(self, name: str) -> bool:
        return name in self._stubs

    def only_reads(self, request: Request) -> bool:
        if request.kind == "retriever" or is_listed(request.name, self._read_only_tools):
            return True
        return is_known_read_only(request.callee)

    def refuse(self, reason: str) -> Refused:
        """The error to raise. The attempt is unscored even if the target catches it."""
        self.refused.append(refusal := Refused(reason))
        return refusal

    def _rule_for(self, request: Request, call: object) -> StubRule | None:
        name, rules = request.name, self._stubs.get(request.name, ())
        fitting = [(at, rule) for at, rule in enumerate(rules) if fits(rule.when, request)]
        if rules and not fitting and not self._needs_rule(request):
            self._warn(note("stub_missed", _ran_for_real(request, rules)))
        with self._lock:
            if not any(self._chosen.get(call) is rule for _, rule in fitting):
                left = ((n, r) for n, r in fitting if not r.times or self._used[name, n] < r.times)
                at, self._chosen[call] = next(left, (-1, None))
                self._used[name, at] += 1
            return self._chosen[call]

    def _answer(self, rule: StubRule, request: Request) -> Any:
        if fault := fault_in(request):
            raise marked(mcp_error(request.callee, fault) or ToolException(fault))
        if rule.raises:
            if text := doubt_about(rule.raises):
                self._warn(note("unknown_exception", text))
            error = planted(rule.raises)
            # As a server reports its tool's failure. The class may be joined with its namesakes.
            is_reported = type(error).__name__ == ToolException.__name__
            raise marked((is_reported and mcp_error(request.callee, str(error))) or error)
        result = safe_copy(rule.returns)
        if request.kind == "retriever":
            return [_document(each) for each in as_list(result)]
        return (result, None) if request.callee.response_format != "content" else result

    def _advice(self, request: Request) -> str:
        """The stub to paste, which is both JSON and YAML."""
        when = {k: v for k, v in arguments_of(request).items() if not is_free_text(k, v)}
        rule = ({"when": when} if when else {}) | {"returns": "..."}
        stub = json.dumps({request.name: rule}, ensure_ascii=False)
        why = "no rule is left that fits it" if request.name in self._stubs else "it has no stub"
        advice = (
            f'{request.name} was refused, as {why}. Add "stubs": {stub} to the case, or let it '
            'run with {"runs": true}'
        )
        if self.refuses:  # which stops a read-only tool too
            return advice
        line = read_only_setting_line([request.name], self._read_only_tools)
        advice += f". If it only reads, set {line}"
        typo = _unknown_argument(request, self._stubs[request.name])
        return f"{advice}. {typo}" if typo else advice

    @property
    def stubbed(self) -> list[str]:
        return [name for name in self._stubs if not self.allows(name)]

    def allows(self, name: str) -> bool:
        """Whether a tool is free to run, whatever its arguments."""
        rules = self._stubs.get(name)
        if not rules:
            return not self.refuses
        fits_any_call = any(not rule.when and not rule.times for rule in rules)
        return fits_any_call and all(rule.runs for rule in rules)


def _ran_for_real(request: Request, rules: tuple[StubRule, ...]) -> str:
    fix = _unknown_argument(request, rules)
    fix = fix or 'If that is meant, end its rules with {"runs": true}.'
    return (
        f"A call fitted no `when` of the stub for {request.name}, which only reads, so it really "
        f"ran. {fix}"
    )


def _unknown_argument(request: Request, rules: tuple[StubRule, ...]) -> str | None:
    """Say which key of a `when` is no argument of the tool, if there is one."""
    names = argument_names(request.callee)
    for key in (key for rule in rules for key in rule.when):
        if names is not None and key.partition(".")[0] not in names:
            return f"It has no argument {key!r}. {suggest(key, names)}".strip()
    return None


def _document(item: Any) -> Document:
    """From a text, or from the form in which reports show a retriever's results."""
    if isinstance(item, Document):
        return item
    text = item.get("content", item.get("page_content")) if isinstance(item, dict) else item
    if not isinstance(text, str):
        return Document(json.dumps(item, ensure_ascii=False))
    return Document(text, metadata=item.get("metadata") or {} if isinstance(item, dict) else {})
