"""Holding the stubs' names against a target's tools, so that no misspelling lets a tool run."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from ageval.analysis.run import Run
from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError, suggest
from ageval.core.nested import parse_if_json
from ageval.core.settings import SETTINGS_FILE, CaseWorld, StubRule
from ageval.core.tools import named_tools
from ageval.core.values import brief
from ageval.environment.plan import Inventory, World

_MISSPELT = 0.9  # how alike two names are if one letter was dropped, added or changed


@dataclass(frozen=True)
class _Stub:
    """The rules under one tool's name, with the place where they are written."""

    place: str
    name: str
    rules: tuple[StubRule, ...]

    @property
    def answers(self) -> bool:
        return not all(rule.runs for rule in self.rules)


class StubValidator:
    """The stubs of a golden set, beside the tools of the one or two versions that it runs on."""

    def __init__(
        self,
        world: World,
        cases: Sequence[Case],
        places: Sequence[str] = (),
        own: Mapping[str, str] | None = None,
        is_object: bool = False,
    ) -> None:
        """An error may name the cases' `places` in their file, and those of the project's `own`.

        A target that `is_object` may have nothing to do with the project whose stubs it obeys.
        """
        self._stubs = [
            _Stub((own or {}).get(n, SETTINGS_FILE), n, r) for n, r in world.stubs.items()
        ]
        self._optional = list(self._stubs) if is_object else []
        self._stubs += [
            _Stub(places[at] if places else f"case {brief(case.id)!r}", *each)
            for at, case in enumerate(cases)
            if case.stubs
            for each in CaseWorld.of(case).stubs.items()
        ]
        refusing = sum(map(world.refuses, cases))
        self._some_refuse, self._all_refuse = bool(refusing), refusing == len(cases)

    def require(self, label: str, own: Inventory, other: Inventory | None = None) -> None:
        """Before anything runs. A name that the other version has is no misspelling."""
        problems = list(self._unstoppable(label, own))
        if not (own.is_remote and problems):
            stubs = [stub for stub in self._stubs if self._must_fit(stub, own)]
            found = {_fault(stub, label, own, other): stub for stub in reversed(stubs)}
            problems += [f"{stub.place}: {text}" for text, stub in found.items() if text][::-1]
            problems += self._renamed(label, own, other) if other and not self._all_refuse else ()
        if problems:
            raise AgevalError("\n".join(problems))

    def _must_fit(self, stub: _Stub, own: Inventory) -> bool:
        """A project's stub may be for another target, unless it misspells a tool of this one."""
        return stub not in self._optional or self._misspells(stub.name, own.tools)

    def _unstoppable(self, label: str, own: Inventory) -> Iterator[str]:
        stubs = [stub for stub in self._stubs if stub.answers and not own.tools]
        if own.is_remote and (stubs or self._some_refuse):
            what = f"the stub for {stubs[0].name}" if stubs else 'unstubbed = "refuse"'
            yield (
                f"{label} runs its tools in another process, where {what} cannot stop them. Name "
                "the graph itself as the target, or remove that."
            )
        for name in sorted(own.opaque):
            stubs = [stub for stub in self._stubs if stub.name == name]
            if any(stub.answers for stub in stubs) or (self._some_refuse and not stubs):
                yield (
                    f"{name} cannot be stubbed or refused, as its class replaces `invoke` or "
                    "`run`, or its `run` is kept in a variable. Put its work in `_run` and keep "
                    '`invoke` instead, or give it only the rule {"runs": true}.'
                )

    def _renamed(self, label: str, own: Inventory, other: Inventory) -> Iterator[str]:
        """Under the name that only this version has, the stubbed tool would really run."""
        named = {stub.name for stub in self._stubs}
        gone = {stub.name for stub in self._stubs if stub.answers} - own.tools.keys()
        gone &= other.tools.keys()
        for name in sorted(own.tools.keys() - other.tools.keys() - named) if gone else ():
            yield (
                f"{label} lacks the stubbed tool {min(gone)}, and has {name} instead, which would "
                f'really run. Give {name} a stub too, or the rule {{"runs": true}}, or set '
                'unstubbed = "refuse".'
            )

    def unused_stubs(self, inventories: Sequence[Inventory]) -> Iterator[Diagnostic]:
        """After a run, report the names that could not be checked before it."""
        known = {name for each in inventories for name in each.tools}
        for name in dict.fromkeys(stub.name for stub in self._stubs if stub.name not in known):
            text = f"The stub for {name} fits no tool that was seen, so it answered nothing. "
            text = (text + suggest(name, known)).strip()
            if self._misspells(name, known):  # so the real tool may have answered instead
                yield doubt("misspelt_stub", text)
            else:
                yield note("unused_stub", text)

    unseen = unused_stubs

    def _misspells(self, name: str, tools: Collection[str]) -> bool:
        """Return whether a stub's name is all but that of a tool which has no stub."""
        unstubbed = set(tools) - {stub.name for stub in self._stubs}
        return bool(get_close_matches(name, unstubbed, cutoff=_MISSPELT))


def _fault(stub: _Stub, label: str, own: Inventory, other: Inventory | None) -> str | None:
    sides = [own, other] if other else [own]
    if stub.name in own.tools:
        return _unknown_argument(stub, [s.tools[stub.name] for s in sides if stub.name in s.tools])
    if any(side.is_open or stub.name in side.tools for side in sides):
        return None
    if not stub.answers and not get_close_matches(stub.name, own.tools):
        return None  # it may allow one that a node or the provider runs
    fix = suggest(stub.name, own.tools)
    if not fix.endswith("?"):
        fix = f"A plain function or a provider's tool cannot be stubbed. {fix}".strip()
    return f"the stub for {stub.name!r} fits no tool or retriever of {label}. {fix}"


def _unknown_argument(stub: _Stub, versions: list[set[str] | None]) -> str | None:
    known = {name for each in versions for name in each or ()}
    for key in (key for rule in stub.rules for key in rule.when if None not in versions):
        if known.isdisjoint((key, key.partition(".")[0])):
            return f"{stub.name} has no argument {key!r} for `when`. {suggest(key, known)}".strip()
    return None


def tools_seen_in(run: Run) -> Inventory:
    """The tools that a run's models were offered, and those that ran."""
    calls = (call for result in run.results() for each in result.attempts for call in each.calls)
    names: set[str] = set()
    offers: set[str] = set()
    for call in calls:
        names.update([call.name] if call.kind != "model" else ())
        offers.update([call.given.tools] if call.given else ())
    for text in {each for offer in offers for each in run.texts.get(offer, ())}:
        if isinstance(
            definition := parse_if_json(run.texts.get(text)), dict
        ):  # a mask may break it
            names.update(name for name, _ in named_tools(definition))
    return Inventory({name: set() for name in names})
