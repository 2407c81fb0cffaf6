"""What `ageval init` does: choose a graph, and write the files that a project lacks."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ageval.core.errors import AgevalError
from ageval.core.settings import SETTINGS_FILE, Project
from ageval.core.values import plural
from ageval.environment.world import Inventory
from ageval.targets.spec import named_targets, resolve_spec
from ageval.workflows.init.finding import find_graphs
from ageval.workflows.init.outputs import only_written
from ageval.workflows.init.samples import starter_cases, without_keys
from ageval.workflows.init.tools import SortedTools, sort_tools

_CASES = "golden.jsonl"
_RULE = '{ returns = "done" }  # or { runs = true }'
_FORMATS = (".jsonl", ".json", ".yaml", ".yml")


def start(project: Project, target: str | None) -> Iterator[str]:
    """Set the project up, saying what is done. Nothing is written if the graph does not load."""
    settings, root = project.settings, project.root
    chosen = _from_root(target, root) if target else settings.target
    graphs = [chosen] if chosen else [*named_targets(project)] or find_graphs(root)
    if not graphs:
        raise AgevalError(f"Found no graph in {root}. Name yours: ageval init path/file.py:name")
    others = f" (also found: {', '.join(graphs[1:])})" if graphs[1:] else ""
    yield f"Target: {graphs[0]}{others}"
    own = (f"golden{suffix}" for suffix in _FORMATS if (root / f"golden{suffix}").exists())
    cases = settings.cases or next(own, _CASES)
    has_cases, has_settings = (root / cases).exists(), (root / SETTINGS_FILE).exists()
    schema, inventory = _look_at(graphs[0], project)
    tools = sort_tools(inventory, settings.read_only_tools)
    yield f"Kept {cases}." if has_cases else _write_cases(root, cases, schema)
    if not has_settings:
        _create(root / SETTINGS_FILE, _settings_text(cases, graphs, tools))
        yield f"Wrote {SETTINGS_FILE}."
        yield from _list_tools(tools, f"correct and uncomment this line in {SETTINGS_FILE}")
        yield from _offer_to_refuse(tools, f"uncomment its lines in {SETTINGS_FILE}")
        return
    yield f"Kept {SETTINGS_FILE}."
    for key, value, has in (
        ("cases", cases, settings.cases),
        ("target", graphs[0], settings.target),
    ):
        if not has:
            yield f"Add this line at its top: {key} = {_quoted(value)}"
    yield from _list_tools(tools, f"correct this line and put it at the top of {SETTINGS_FILE}")
    if settings.unstubbed != "refuse":
        yield from _offer_to_refuse(tools, f"add that line at the top of {SETTINGS_FILE}")


def _list_tools(tools: SortedTools, how: str) -> Iterator[str]:
    if tools.names:
        yield "\nTools"
        yield from tools.describe()
    if tools.needs_confirming:
        yield "A changed call blocks a diff, unless its tool is read-only. A guess does not count."
        yield f"To confirm which tools only read, {how}:"
        yield f"  {tools.suggestion}"


def _offer_to_refuse(tools: SortedTools, how: str) -> Iterator[str]:
    if tools.names:
        yield f'With unstubbed = "refuse", no tool runs unless a rule allows it: {how}.'


def _from_root(target: str, root: Path) -> str:
    """A typed path starts where it was typed, and one in the settings at the project's folder."""
    file, separator, name = target.partition(".py:")
    if not (separator and Path(f"{file}.py").is_file()):
        return target
    return Path(os.path.relpath(file, root)).as_posix() + separator + name


def _look_at(name: str, project: Project) -> tuple[dict[str, Any], Inventory]:
    """Its input's schema and its tools. A graph may take its whole state: outputs are left out."""
    from ageval.environment.inventory import take_inventory
    from ageval.targets.loading import imported_source_digests, open_target

    with open_target(resolve_spec(name, project)) as target:
        schema, outputs = target.input_schema(), only_written(imported_source_digests())
        inventory = take_inventory(target)
    return without_keys(schema, outputs), inventory


def _write_cases(root: Path, name: str, schema: dict[str, Any]) -> str:
    cases = starter_cases(schema)
    lines = [json.dumps(case, ensure_ascii=False) for case in cases]
    if (suffix := Path(name).suffix.lower()) not in _FORMATS:
        raise AgevalError(
            f"{SETTINGS_FILE} names {name}, which is not there. Create it, or use .jsonl."
        )
    # A JSON list is valid YAML too.
    text = "\n".join(lines) if suffix == ".jsonl" else "[\n" + ",\n".join(lines) + "\n]"
    _create(root / name, text + "\n")
    shaped = schema.get("properties") or "$ref" in schema
    doubt = "" if shaped else " The target names no input keys, so check their shape."
    return (
        f"Wrote {name} with {plural(len(cases), 'case')}.{doubt} "
        'Put in real inputs, and under "expect" what the output must hold.'
    )


def _settings_text(cases: str, graphs: list[str], tools: SortedTools) -> str:
    """Graphs that are known only by their place get a name."""
    names: dict[str, str] = {}
    for graph in graphs:
        file, colon, _ = graph.partition(":")
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", Path(file).stem) if colon else graph
        names[f"{stem}-{len(names) + 1}" if stem in names else stem] = graph
    lines = [f"cases = {_quoted(cases)}", f"target = {_quoted(next(iter(names)))}"]
    if tools.needs_confirming:
        lines += [
            "",
            "# A call to any other tool is an effect, and a changed effect blocks a diff.",
            "# This list is a guess from the tools' names. Correct it, and then uncomment it.",
            f"# {tools.suggestion}",
        ]
    if tools.names:
        lines += ["", '# unstubbed = "refuse"', "", "# [stubs]"]
        lines += [f"# {_key(tool)} = {_RULE}" for tool in tools.names]
    for name, graph in names.items():
        if name != graph:
            lines += ["", f"[targets.{name}]", f"graph = {_quoted(graph)}"]
    return "\n".join(lines) + "\n"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # a JSON string is a TOML string


def _create(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise AgevalError(
            f"{path} cannot be written: {error.strerror}. Check the folder."
        ) from None
