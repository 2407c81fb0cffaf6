"""Holds an installed package's diff of evalkit's two versions to what evalkit itself finds."""

import json
import sys
from importlib.resources import files
from pathlib import Path

import ageval
import evalkit

for module in (ageval, evalkit):
    assert Path(module.__file__).is_relative_to(sys.prefix), f"{module.__file__} is not installed"
assert files("ageval").joinpath("py.typed").is_file()
assert sys.argv[1] == "1", f"a regression exits 1, not {sys.argv[1]}"

(broken,) = evalkit.compare()["newly_broken"]
diff = json.loads(Path("diff.json").read_text(encoding="utf-8"))
assert diff["verdict"] == "regression"
assert diff["broken"] == [broken]
assert broken in Path("diff.html").read_text(encoding="utf-8")
print("The installed package names the broken case:", broken)
