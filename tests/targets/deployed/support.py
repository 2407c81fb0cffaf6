"""Naming deployed graphs in a project, and inputs for them."""

import json
from pathlib import Path

import ageval

PROJECT = Path(__file__).with_name("python")
TEXT = {"input": {"text": "x"}}


def says(text="hi"):
    return {"input": {"messages": [{"role": "user", "content": text}]}}


def deploy(server, graph, *lines, name="deployed"):
    """Add a target to the ageval.toml of the current folder."""
    with Path("ageval.toml").open("a") as file:
        table = [f"[targets.{name}]", f"server = {json.dumps(server)}", f'graph = "{graph}"']
        print(*table, *lines, sep="\n", file=file)
    return name


def run_of(target, case, **options):
    return ageval.run(target, [{"id": "a"} | case], **options)


def only(target, case, **options):
    return run_of(target, case, **options).result("a").typical
