"""Every diagnostic has a code, which is always a note or always a doubt, and is documented."""

import ast
import re
from collections import defaultdict

from tests.support import ROOT


def kinds_in_source():
    """Return each code with the kinds that it is made as: `note`, or the reason of a doubt."""
    kinds = defaultdict(set)
    for path in (ROOT / "ageval").rglob("*.py"):
        text = path.read_text("utf-8")
        for node in ast.walk(ast.parse(text)) if "ageval.core.diagnostics import" in text else ():
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("note", "doubt"):
                code, _, *reason = [*node.args, *(each.value for each in node.keywords)]
                assert isinstance(code, ast.Constant), f"{path}:{node.lineno} computes its code"
                default = "note" if node.func.id == "note" else "unfaithful"
                kinds[code.value].add(reason[0].value if reason else default)
    return kinds


def test_the_reference_lists_each_code_with_its_one_kind():
    page = (ROOT / "docs/reference/diagnostics.md").read_text("utf-8")
    documented = {}
    for section in page.split("\n#")[1:]:
        reason = re.match(r"#+ .*`(\w+)`", section)
        for code in re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE):
            documented[code] = {reason[1] if reason else "note"}
    assert documented == kinds_in_source()
