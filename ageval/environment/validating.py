"""What `ageval validate` finds out about the world, by loading its code and the target."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.core.settings import Project, locate_setting
from ageval.environment.names import StubValidator
from ageval.environment.plan import Inventory, World
from ageval.environment.problems import unmet
from ageval.targets.spec import named_targets, spec_of


def world_warnings(project: Project, cases: Sequence[Case], places: Sequence[str]) -> list[str]:
    """Or one error, with the place of every problem."""
    if problems := list(_problems(project, cases, places)):
        raise AgevalError("\n".join(problems))
    world, targets = World.of(project, cases), [*named_targets(project)]
    text = project.settings.target or (targets[0] if len(targets) == 1 else None)
    has_names = world.intercepts or any(case.node for case in cases)
    return _check_names(project, text, world, cases, places) if text and has_names else []


def _problems(project: Project, cases: Sequence[Case], places: Sequence[str]) -> Iterator[str]:
    settings, root = project.settings, project.root
    if settings.fixture:
        from ageval.environment.fixtures import load_fixture

        yield from _loading(locate_setting(root, "fixture"), load_fixture, settings.fixture, root)
    for case, place in zip(cases, places, strict=True):
        yield from (f"{place}: {problem}" for problem in unmet(case, settings))
        if text := (case.user or {}).get("python"):
            from ageval.environment.users import load_user

            yield from _loading(place, load_user, text, root)


def _loading(place: str, load: Callable[[str, Path], object], text: str, root: Path) -> list[str]:
    try:
        load(text, root)
    except AgevalError as error:
        return [f"{place}: {error}"]
    return []


def _check_names(
    project: Project, text: str, world: World, cases: Sequence[Case], places: Sequence[str]
) -> list[str]:
    try:
        inventory, nodes = _look_at(project, text)
    except AgevalError as error:  # it may want keys that only a run has
        return [f"The names of stubs and nodes were not checked, as {text} did not load. {error}"]
    problems = list(_unknown_nodes(cases, places, nodes))
    own = {name: locate_setting(project.root, name) for name in world.stubs}
    try:
        StubValidator(world, cases, places, own).require(text, inventory)
    except AgevalError as error:
        problems.append(str(error))
    if problems:
        raise AgevalError("\n".join(problems))
    return []


def _look_at(project: Project, text: str) -> tuple[Inventory, Sequence[str]]:
    """A target's tools and nodes."""
    from ageval.environment.inventory import inventory_of
    from ageval.targets.loading import opened

    spec = spec_of(text, project)
    if spec.settings.url:  # opening it would run its set-up
        return Inventory(is_remote=True), ()
    with opened(spec) as target:
        return inventory_of(target), target.structure().nodes


def _unknown_nodes(
    cases: Sequence[Case], places: Sequence[str], nodes: Sequence[str]
) -> Iterator[str]:
    """A factory may show no nodes until a case gives it a config."""
    from ageval.targets.langgraph.one_node import no_such_node

    for case, place in zip(cases, places, strict=True):
        if nodes and case.node and case.node not in nodes:
            yield f"{place}: {no_such_node(case.node, nodes)}"
