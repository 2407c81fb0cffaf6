"""Loads evalkit in each way that a grader may. It needs only langgraph, so CI also runs it bare."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BY_PATH = """
import importlib.util
spec = importlib.util.spec_from_file_location("graded", {file!r})
evalkit = importlib.util.module_from_spec(spec)
spec.loader.exec_module(evalkit)
"""
CHECK = """
import sys
assert evalkit.PROFILE == {{}}
assert evalkit.compare()["newly_broken"] == [evalkit.GOLDEN[2][0]]
assert sys.modules["ageval"].__file__.startswith({checkout!r})
"""

with tempfile.TemporaryDirectory() as scratch:
    parent = Path(scratch).resolve()
    checkout, elsewhere = parent / "ageval", parent / "elsewhere"
    shutil.copytree(ROOT / "ageval", checkout / "ageval")
    shutil.copy(ROOT / "evalkit.py", checkout)
    elsewhere.mkdir()
    by_path = BY_PATH.format(file=str(checkout / "evalkit.py"))
    files = sorted(parent.rglob("*"))
    for way, folder, code in [
        ("from the root", checkout, "import evalkit"),
        ("by path", elsewhere, by_path),
        ("beside a folder named ageval", parent, by_path),
        ("after that folder was imported", parent, "import ageval" + by_path),
        ("as a module of that folder", parent, "from ageval import evalkit"),
    ]:
        program = code + CHECK.format(checkout=str(checkout))
        printed = subprocess.check_output([sys.executable, "-EB", "-c", program], cwd=folder)
        assert not printed and sorted(parent.rglob("*")) == files, way
        print("evalkit loads", way)
