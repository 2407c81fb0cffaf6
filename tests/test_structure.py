"""What keeps the package easy to find one's way in. `make lint` checks its layers."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from tests.support import ROOT


@pytest.fixture(scope="module")
def modules():
    trees = {}
    for path in (ROOT / "ageval").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        trees[name] = ast.parse(path.read_text("utf-8"))
    return trees


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def test_no_two_classes_share_a_name(modules):
    classes = [node for tree in modules.values() for node in nodes(tree, ast.ClassDef)]
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []


def test_no_modules_import_each_other_even_late_or_for_types(modules):
    imports = {name: set() for name in modules}
    for name, tree in modules.items():
        for node in nodes(tree, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                imports[name].add(submodule if submodule in modules else node.module)
    order = list(TopologicalSorter(imports).static_order())  # a circle raises, and is named
    assert order.index("ageval.core.records") < order.index("ageval.api")


@pytest.mark.parametrize("page", ["ARCHITECTURE.md", "CONTRIBUTING.md"])
def test_the_files_and_classes_that_a_page_names_exist(page, modules):
    quoted = re.findall(r"`([^`\s]+)`", (ROOT / page).read_text("utf-8"))
    paths = [text for text in quoted if "/" in text]
    missing = [
        path for path in paths if not any(ROOT.glob(path)) and not any(ROOT.glob(f"*/{path}"))
    ]
    assert paths and missing == []

    defined = set()
    for tree in modules.values():
        defined |= {node.name for node in nodes(tree, ast.ClassDef)}
        defined |= {node.id for node in nodes(tree, ast.Name) if isinstance(node.ctx, ast.Store)}
    classes = {text.partition(".")[0] for text in quoted if re.match(r"[A-Z][a-z]", text)}
    assert classes - defined == set()
