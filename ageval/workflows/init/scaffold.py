"""Choosing a project's graph, and writing the settings and the golden set if it lacks them."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ageval.core.errors import AgevalError
from ageval.core.read_only_names import sounds_read_only
from ageval.core.relative_paths import relative_path
from ageval.core.settings import SETTINGS_FILE, Project, Settings
from ageval.core.tools import is_listed, read_only_setting_line
from ageval.core.values import plural
from ageval.environment.world import Inventory
from ageval.targets.spec import named_targets, resolve_spec
from ageval.workflows.init.discovery import find_graphs, find_output_keys
from ageval.workflows.init.samples import starter_cases, without_keys

_DEFAULT_CASES_FILE = "golden.jsonl"
_CASES_SUFFIXES = (".jsonl", ".json", ".yaml", ".yml")
_SAMPLE_STUB = '{ returns = "done" }  # or { runs = true }'


def initialize(project: Project, target: str | None) -> Iterator[str]:
    """Set the project up, and yield lines that say what was done.

    Nothing is overwritten, and nothing is written if the graph does not load.
    """
    root = project.root
    graphs = _candidate_graphs(project, target)
    graph, *other_graphs = graphs
    also_found = f" (also found: {', '.join(other_graphs)})" if other_graphs else ""
    yield f"Target: {graph}{also_found}"
    if other_graphs:
        yield f"To test another, change `target` in {SETTINGS_FILE}, and run `ageval init` again."

    cases_file = project.settings.cases or _find_cases_file(root)
    has_cases = (root / cases_file).exists()
    has_settings = (root / SETTINGS_FILE).exists()
    schema, inventory = _inspect_target(graph, project)
    tools = _group_tools(inventory, project.settings.read_only_tools)
    if has_cases:
        yield f"Kept {cases_file}."
    else:
        yield _write_cases(root, cases_file, schema)
    if has_settings:
        yield f"Kept {SETTINGS_FILE}."
        yield from _advise_on_settings(project.settings, cases_file, graph, tools)
    else:
        _create_file(root / SETTINGS_FILE, _settings_text(cases_file, graphs, tools))
        yield f"Wrote {SETTINGS_FILE}."
        yield from _describe_tools(tools, f"correct and uncomment this line in {SETTINGS_FILE}")
        yield from _suggest_refusing(tools, f"uncomment its lines in {SETTINGS_FILE}")


# The target


def _candidate_graphs(project: Project, target: str | None) -> list[str]:
    """Return the target that was typed or set, or else every one found, the likeliest first."""
    chosen = _relative_to_root(target, project.root) if target else project.settings.target
    if chosen:
        return [chosen]
    graphs = list(named_targets(project)) or find_graphs(project.root)
    if not graphs:
        raise AgevalError(
            f"Found no graph in {project.root}. Name yours: ageval init path/file.py:name"
        )
    return graphs


def _relative_to_root(target: str, root: Path) -> str:
    """Return a typed target with its path from the project's folder, as the settings need it."""
    stem, separator, name = target.partition(".py:")
    if not (separator and Path(f"{stem}.py").is_file()):
        return target
    return Path(relative_path(stem, root)).as_posix() + separator + name


def _inspect_target(name: str, project: Project) -> tuple[dict[str, Any], Inventory]:
    """Load a target, and return its input's schema and its tools."""
    from ageval.environment.inventory import take_inventory
    from ageval.targets.loading import imported_source_digests, open_target

    unrelated_files = set(imported_source_digests())  # those of a program that calls this command
    with open_target(resolve_spec(name, project)) as target:
        schema = target.input_schema()
        output_keys = find_output_keys(imported_source_digests().keys() - unrelated_files)
        inventory = take_inventory(target)
    # A graph may declare its whole state as its input, outputs included.
    return without_keys(schema, output_keys), inventory


# Its tools


@dataclass(frozen=True)
class _ToolGroups:
    """The names of a target's tools, by what is known or guessed about their effects.

    A name is only a hint: `get_ticket` may open one. So a guess is written as a comment, and the
    tool counts as having effects until the user uncomments it.
    """

    read_only: list[str]  # as their library or the settings say
    guessed_read_only: list[str]
    with_effects: list[str]
    listed_in_settings: Collection[str]

    @property
    def names(self) -> list[str]:
        return sorted([*self.read_only, *self.guessed_read_only, *self.with_effects])

    @property
    def suggested_setting(self) -> str:
        return read_only_setting_line(self.guessed_read_only, self.listed_in_settings)

    @property
    def needs_confirming(self) -> bool:
        return bool(self.guessed_read_only or self.with_effects)


def _group_tools(inventory: Inventory, listed_in_settings: Collection[str]) -> _ToolGroups:
    tools = _ToolGroups([], [], [], listed_in_settings)
    for name in sorted(inventory.tools):
        if name in inventory.read_only or is_listed(name, listed_in_settings):
            tools.read_only.append(name)
        elif sounds_read_only(name):
            tools.guessed_read_only.append(name)
        else:
            tools.with_effects.append(name)
    return tools


def _describe_tools(tools: _ToolGroups, how_to_confirm: str) -> Iterator[str]:
    if tools.names:
        yield "\nTools"
    groups = {
        "Known to be read-only": tools.read_only,
        "Read-only, to judge by the name": tools.guessed_read_only,
        "Taken to have effects": tools.with_effects,
    }
    for label, names in groups.items():
        if names:
            yield f"  {label}: {', '.join(names)}"
    if tools.needs_confirming:
        yield "A changed call blocks a diff, unless its tool is read-only. A guess does not count."
        yield f"To confirm which tools only read, {how_to_confirm}:"
        yield f"  {tools.suggested_setting}"


def _suggest_refusing(tools: _ToolGroups, how_to_enable: str) -> Iterator[str]:
    if tools.names:
        yield f'With unstubbed = "refuse", no tool runs unless a rule allows it: {how_to_enable}.'


# The files


def _find_cases_file(root: Path) -> str:
    """Return the name of a golden file that is there already, or else the name for a new one."""
    for suffix in _CASES_SUFFIXES:
        if (root / f"golden{suffix}").exists():
            return f"golden{suffix}"
    return _DEFAULT_CASES_FILE


def _write_cases(root: Path, name: str, schema: dict[str, Any]) -> str:
    """Write starter cases, and return a line that tells the user what to do with them."""
    suffix = Path(name).suffix.lower()
    if suffix not in _CASES_SUFFIXES:
        raise AgevalError(
            f"{SETTINGS_FILE} names {name}, which is not there. Create it, or use .jsonl."
        )
    lines = [json.dumps(case, ensure_ascii=False) for case in starter_cases(schema)]
    # A JSON list is valid YAML too.
    text = "\n".join(lines) if suffix == ".jsonl" else "[\n" + ",\n".join(lines) + "\n]"
    _create_file(root / name, text + "\n")

    sentences = [f"Wrote {name} with {plural(len(lines), 'case')}."]
    if not schema.get("properties") and "$ref" not in schema:
        sentences.append("The target names no input keys, so check their shape.")
    sentences.append('Put in real inputs, and under "expect" what the output must hold.')
    return " ".join(sentences)


def _advise_on_settings(
    settings: Settings, cases_file: str, graph: str, tools: _ToolGroups
) -> Iterator[str]:
    """Yield what the user should add to a settings file that is there already."""
    if not settings.cases:
        yield f"Add this line at its top: cases = {_toml_string(cases_file)}"
    if not settings.target:
        yield f"Add this line at its top: target = {_toml_string(graph)}"
    elif settings.target != graph:
        yield (
            f"Its target is still {settings.target}, which other commands will run. "
            f"To test {graph}, change that line to: target = {_toml_string(graph)}"
        )
    yield from _describe_tools(tools, f"correct this line and put it at the top of {SETTINGS_FILE}")
    if settings.unstubbed == "run":
        yield from _suggest_refusing(tools, f"add that line at the top of {SETTINGS_FILE}")


def _settings_text(cases_file: str, graphs: list[str], tools: _ToolGroups) -> str:
    graph_by_name = _name_graphs(graphs)
    default_name = next(iter(graph_by_name))
    lines = [f"cases = {_toml_string(cases_file)}", f"target = {_toml_string(default_name)}"]
    if tools.needs_confirming:
        lines += [
            "",
            "# A call to any other tool is an effect, and a changed effect blocks a diff.",
            "# This list is a guess from the tools' names. Correct it, and then uncomment it.",
            f"# {tools.suggested_setting}",
        ]
    if tools.names:
        lines += ["", '# unstubbed = "refuse"', "", "# [stubs]"]
        lines += [f"# {_toml_key(tool)} = {_SAMPLE_STUB}" for tool in tools.names]
    for name, graph in graph_by_name.items():
        if name != graph:
            lines += ["", f"[targets.{name}]", f"graph = {_toml_string(graph)}"]
    return "\n".join(lines) + "\n"


def _name_graphs(graphs: list[str]) -> dict[str, str]:
    """Return the graphs by name. One that is known only by its place is named after its file."""
    graph_by_name: dict[str, str] = {}
    for graph in graphs:
        file, colon, _ = graph.partition(":")
        name = re.sub(r"[^A-Za-z0-9_-]", "_", Path(file).stem) if colon else graph
        if name in graph_by_name:
            name = f"{name}-{len(graph_by_name) + 1}"
        graph_by_name[name] = graph
    return graph_by_name


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml_string(name)


def _toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # a JSON string is a TOML string


def _create_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise AgevalError(
            f"{path} cannot be written: {error.strerror}. Check the folder."
        ) from None
