"""Checking a world against its target, so that no misspelt stub lets a real tool run.

`StubValidator` is used before and after every run. `validate_world` is what `ageval validate` does.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from ageval.analysis.run import Run
from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import AgevalError, suggest
from ageval.core.nested import parse_if_json
from ageval.core.settings import SETTINGS_FILE, CaseWorld, Project, StubRule, locate_setting
from ageval.core.text import join_shortened
from ageval.core.tools import is_listed, named_tools
from ageval.core.values import brief, lookup
from ageval.environment.world import Inventory, World, missing_from_project
from ageval.targets.spec import named_targets, resolve_spec

_TYPO_SIMILARITY = 0.9  # how alike two names are if one letter was dropped, added or changed
_PLACES_SHOWN = 3
_PATHS_TO_ARGUMENTS = (  # in a tool's definition, as each provider has it
    "parameters.properties",
    "input_schema.properties",
    "inputSchema.json.properties",
)


@dataclass(frozen=True)
class _WrittenStub:
    """The rules under one tool's name, with the place where they are written."""

    place: str
    name: str
    rules: tuple[StubRule, ...]

    @property
    def answers(self) -> bool:
        """Return whether any rule answers in place of the tool, rather than letting it run."""
        return not all(rule.only_runs for rule in self.rules)


class StubValidator:
    """Compares the stubs of a golden set with the tools of the versions that it runs on."""

    def __init__(
        self,
        world: World,
        cases: Sequence[Case],
        case_places: Sequence[str] = (),
        project_places: Mapping[str, str] | None = None,
        is_object: bool = False,
    ) -> None:
        """Collect the stubs. The places say where each case and each project stub is written.

        A target that `is_object` may have nothing to do with the project whose stubs it obeys.
        """
        project_places = project_places or {}
        self._stubs = [
            _WrittenStub(project_places.get(name, SETTINGS_FILE), name, rules)
            for name, rules in world.stubs.items()
        ]
        self._optional = list(self._stubs) if is_object else []
        for index, case in enumerate(cases):
            if not case.stubs:
                continue
            place = case_places[index] if case_places else f"case {brief(case.id)!r}"
            for name, rules in CaseWorld.from_case(case).stubs.items():
                self._stubs.append(_WrittenStub(place, name, rules))
        self._read_only_tools = world.read_only_tools
        self._some_cases_refuse = any(map(world.refuses, cases))
        # The stubs of each case in which a tool that has none really runs.
        self._open_cases = [world.stubs_for(case) for case in cases if not world.refuses(case)]

    def require(self, label: str, own: Inventory, other: Inventory | None = None) -> None:
        """Raise if a stub cannot do its job on the target called `label`, before anything runs.

        `other` holds the tools of a diff's other version, whose names are no misspellings.
        """
        problems = list(self._unstoppable_tools(label, own))
        if not (own.is_remote and problems):
            problems += self._mismatches(label, own, other)
            if other:
                problems += self._renamed_tools(label, own, other)
        if problems:
            raise AgevalError("\n".join(problems))

    def require_for_mix(self, own: Inventory, new: Inventory) -> None:
        """Raise if a tool could get past its stub in a mix of two versions.

        The diff has checked the stubs' names, so one that fits no tool here is for an edited one.
        """
        label = "That mix of edits"
        problems = [*self._unstoppable_tools(label, own), *self._renamed_tools(label, own, new)]
        if problems:
            raise AgevalError("\n".join(problems))

    def outdated_stubs(self, label: str, own: Inventory) -> Iterator[Diagnostic]:
        """Report the stubs that fit only the baseline, and are errors once it is replaced."""
        for problem in self._mismatches(label, own, None):
            yield note("outdated_stub", f"Update this before you accept the change: {problem}")

    def unused_stubs(self, inventories: Sequence[Inventory]) -> Iterator[Diagnostic]:
        """After a run, report the stubs that could not be checked before it and fit no tool."""
        known = {name for inventory in inventories for name in inventory.tools}
        for name in dict.fromkeys(stub.name for stub in self._stubs):
            if name in known:
                continue
            text = f"The stub for {name} fits no tool that was seen, so it answered nothing. "
            text = (text + suggest(name, known)).strip()
            if self._is_misspelt(name, known):  # so the real tool may have answered instead
                yield doubt("misspelt_stub", text)
            else:
                yield note("unused_stub", text)

    def _unstoppable_tools(self, label: str, own: Inventory) -> Iterator[str]:
        """Yield a problem for each rule that no interceptor could enforce."""
        if own.is_remote:
            answering = [] if own.tools else [stub for stub in self._stubs if stub.answers]
            if answering or self._some_cases_refuse:
                rule = f"the stub for {answering[0].name}" if answering else 'unstubbed = "refuse"'
                yield (
                    f"{label} runs its tools in another process, where {rule} cannot stop them. "
                    "Name the graph itself as the target, or remove that."
                )
        for name in sorted(own.plain_functions):
            stubs = [stub for stub in self._stubs if stub.name == name]
            is_look_up = name in own.read_only or is_listed(name, self._read_only_tools)
            is_refused = self._some_cases_refuse and not (stubs or is_look_up)
            if is_refused or any(stub.answers for stub in stubs):
                yield (
                    f"{name} cannot be stubbed or refused, as the code that answers tool calls "
                    "reaches a plain function for it. Have that code call only the tool, with "
                    '`invoke`, or give it only the rule {"runs": true}.'
                )
        for name in sorted(own.opaque):
            stubs = [stub for stub in self._stubs if stub.name == name]
            if any(stub.answers for stub in stubs) or (self._some_cases_refuse and not stubs):
                yield (
                    f"{name} cannot be stubbed or refused, as its class replaces `invoke` or "
                    "`run`, or its `run` is kept in a variable. Put its work in `_run` and keep "
                    '`invoke` instead, or give it only the rule {"runs": true}.'
                )

    def _mismatches(self, label: str, own: Inventory, other: Inventory | None) -> list[str]:
        """Return each distinct way in which stubs do not fit, with the places where it occurs."""
        places: dict[str, list[str]] = {}
        for stub in self._stubs:
            # A project's stub may be for another target, unless it misspells a tool of this one.
            if stub in self._optional and not self._is_misspelt(stub.name, own.tools):
                continue
            if problem := _mismatch(stub, label, own, other):
                places.setdefault(problem, []).append(stub.place)
        return [
            f"{join_shortened(found, _PLACES_SHOWN)}: {problem}"
            for problem, found in places.items()
        ]

    def _renamed_tools(self, label: str, own: Inventory, other: Inventory) -> Iterator[str]:
        """Yield a problem for each new tool that may be a stubbed one under another name."""
        removed = sorted(other.tools.keys() - own.tools.keys())
        added = own.tools.keys() - other.tools.keys()
        old_names: dict[str, str] = {}
        for stubs in self._open_cases:
            for old_name in removed:
                if not all(rule.only_runs for rule in stubs.get(old_name, ())):
                    old_names = dict.fromkeys(added - stubs.keys(), old_name) | old_names
        for name, old_name in sorted(old_names.items()):
            yield (
                f"{label} lacks the stubbed tool {old_name}, and has {name} instead, which "
                f'would really run. Give {name} a stub too, or the rule {{"runs": true}}, or set '
                'unstubbed = "refuse".'
            )

    def _is_misspelt(self, name: str, tools: Collection[str]) -> bool:
        """Return whether a stub's name is nearly that of a tool which has no stub."""
        unstubbed = set(tools) - {stub.name for stub in self._stubs}
        return bool(get_close_matches(name, unstubbed, cutoff=_TYPO_SIMILARITY))


def _mismatch(
    stub: _WrittenStub, label: str, own: Inventory, other: Inventory | None
) -> str | None:
    """Return what is wrong with a stub's name or with the arguments that it names, if anything."""
    sides = [own, other] if other else [own]
    if stub.name in own.tools:
        signatures = [side.tools[stub.name] for side in sides if stub.name in side.tools]
        return _unknown_argument(stub, signatures)
    if any(side.is_open or stub.name in side.tools for side in sides):
        return None
    resembles_tool = bool(get_close_matches(stub.name, own.tools))
    if not (stub.answers or resembles_tool):
        return None  # it may allow a tool that a node or the provider runs
    advice = suggest(stub.name, own.tools)
    if not resembles_tool:
        advice = f"A plain function or a provider's tool cannot be stubbed. {advice}".strip()
    return (
        f"the stub for {stub.name!r} fits no tool or retriever of {label}. {advice} "
        "If the tool was removed on purpose, remove its stub."
    )


def _unknown_argument(stub: _WrittenStub, signatures: list[set[str] | None]) -> str | None:
    """Return a message about the first key of a `when` that no version of the tool takes."""
    known: set[str] = set()
    for arguments in signatures:
        if arguments is None:  # it may take any
            return None
        known |= arguments
    for rule in stub.rules:
        for key in rule.when:
            if key not in known and key.partition(".")[0] not in known:
                advice = suggest(key, known)
                return f"{stub.name} has no argument {key!r} for `when`. {advice}".strip()
    return None


def tools_seen_in(run: Run) -> Inventory:
    """Return the tools that a run's models were offered, and those that ran.

    Each has the arguments that a definition or a call shows.
    """
    tools: dict[str, set[str]] = defaultdict(set)
    offers: set[str] = set()  # each is the digest of a list of tool definitions
    for result in run.results():
        for attempt in result.attempts:
            for call in attempt.calls:
                if call.kind != "model":
                    tools[call.name].update(call.args if isinstance(call.args, dict) else ())
            offers.update(call.given.tools for call in attempt.calls if call.given)
    definition_digests: set[str] = set()
    for offer in offers:
        definition_digests.update(run.texts.get(offer, ()))
    for definition_digest in definition_digests:
        definition = parse_if_json(run.texts.get(definition_digest))
        if isinstance(definition, dict):  # redaction may have broken its JSON
            for name, tool in named_tools(definition):
                for path in _PATHS_TO_ARGUMENTS:
                    arguments = lookup(tool, path)
                    tools[name].update(arguments if isinstance(arguments, dict) else ())
    return Inventory(dict(tools))


def validate_world(project: Project, cases: Sequence[Case], places: Sequence[str]) -> list[str]:
    """Load the world's code and the target, and return warnings about them.

    Raise one error that lists every problem with its place. `places` are those of the cases.
    """
    problems = list(_loading_problems(project, cases, places))
    if problems:
        raise AgevalError("\n".join(problems))
    world = World.from_project(project, cases)
    targets = list(named_targets(project))
    target = project.settings.target
    if not target and len(targets) == 1:
        target = targets[0]
    has_names_to_check = world.intercepts or any(case.node for case in cases)
    if not (target and has_names_to_check):
        return []
    return _check_names(project, target, world, cases, places)


def _loading_problems(
    project: Project, cases: Sequence[Case], places: Sequence[str]
) -> Iterator[str]:
    """Yield what keeps the fixture or a case's user from being loaded."""
    settings, root = project.settings, project.root
    if settings.fixture:
        from ageval.environment.fixtures import load_fixture  # it imports LangChain

        try:
            load_fixture(settings.fixture, root)
        except AgevalError as error:
            yield f"{locate_setting(root, 'fixture')}: {error}"
    for case, place in zip(cases, places, strict=True):
        for problem in missing_from_project(case, settings):
            yield f"{place}: {problem}"
        if reference := (case.user or {}).get("python"):
            from ageval.environment.users import load_user  # it imports LangChain

            try:
                load_user(reference, root)
            except AgevalError as error:
                yield f"{place}: {error}"


def _check_names(
    project: Project, target: str, world: World, cases: Sequence[Case], places: Sequence[str]
) -> list[str]:
    """Raise if a case names a tool or a node that the target lacks. Warn if that is unknown."""
    try:
        inventory, nodes = _load_tools_and_nodes(project, target)
    except AgevalError as error:  # it may need keys that only a run has
        return [f"The names of stubs and nodes were not checked, as {target} did not load. {error}"]
    problems = list(_unknown_nodes(cases, places, nodes))
    project_places = {name: locate_setting(project.root, name) for name in world.stubs}
    try:
        StubValidator(world, cases, places, project_places).require(target, inventory)
    except AgevalError as error:
        problems.append(str(error))
    if problems:
        raise AgevalError("\n".join(problems))
    return []


def _load_tools_and_nodes(project: Project, target: str) -> tuple[Inventory, Sequence[str]]:
    from ageval.environment.inventory import take_inventory
    from ageval.targets.loading import open_target

    spec = resolve_spec(target, project)
    if spec.settings.url:  # opening a service would run its set-up
        return Inventory(is_remote=True), ()
    with open_target(spec) as loaded:
        return take_inventory(loaded), loaded.structure().nodes


def _unknown_nodes(
    cases: Sequence[Case], places: Sequence[str], nodes: Sequence[str]
) -> Iterator[str]:
    from ageval.targets.langgraph.one_node import unknown_node_message

    if not nodes:  # a factory may show none until a case gives it a config
        return
    for case, place in zip(cases, places, strict=True):
        if case.node and case.node not in nodes:
            yield f"{place}: {unknown_node_message(case.node, nodes)}"
