"""Golden sets, and the commands that run them. Files are made in the current folder."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from benchmarks.measuring import AGEVAL, Command

HISTORY = 40  # messages before the agent's question

# Each with its label, and whether the router's first version gets it right.
_INQUIRIES = [
    ("환불 절차 알려 주세요", "환불", True),
    ("반품하고 싶어요", "환불", False),
    ("배송비 환불되나요", "환불", True),
    ("배송 언제 오나요", "배송", True),
    ("영수증 좀 보내 주세요", "기타", True),
    ("반품 배송비는 누가 내나요", "배송", True),
]


@dataclass(frozen=True)
class Workload:
    factory: str  # module:function
    cases: str  # the golden set's file
    passes: int
    steps: int  # of all the cases together

    def rival(self, name: str) -> Command:
        words = [sys.executable, "-m", "benchmarks.rivals", name, self.factory, self.cases]
        return Command(words, lambda printed: printed.split()[-1:] == [str(self.passes)])

    def ageval(self, *flags: str, out: Path | None = None, arguments: str = "") -> Command:
        out = out or new_folder()
        target = f"{self.factory}({arguments})"
        words = [AGEVAL, "run", target, "--cases", self.cases, "--out", str(out), *flags]
        return Command(words, lambda _: self._is_stored_in(out))

    def _is_stored_in(self, folder: Path) -> bool:
        passes = steps = 0
        with (folder / "attempts.jsonl").open("rb") as lines:
            for attempt in map(json.loads, lines):
                passes += attempt["status"] == "pass"
                steps += sum("writes" in step for step in attempt["steps"])
        return (passes, steps) == (self.passes, self.steps)


def new_folder() -> Path:
    return Path(mkdtemp(dir=Path.cwd()))


def repeated(run: Path, count: int) -> Path:
    """A stored run of `count` cases, copied from a small one: making it would take minutes."""
    folder = new_folder()
    shutil.copy(run / "run.json", folder)
    for name in ("cases.jsonl", "attempts.jsonl"):
        lines = (run / name).read_bytes().splitlines(keepends=True)
        with (folder / name).open("wb") as file:
            for number in range(count):
                place = number % len(lines)
                file.write(lines[place].replace(b"case %d" % place, b"case %d" % number))
    return folder


def _write(count: int, case: Callable[[int], tuple[Any, str]]) -> str:
    path = new_folder() / "golden.jsonl"
    with path.open("w", encoding="utf-8") as file:
        for number in range(count):
            given, label = case(number)
            record = {"id": f"case {number}", "input": given, "expect": {"label": label}}
            print(json.dumps(record, ensure_ascii=False), file=file)
    return str(path)


def router(count: int) -> Workload:
    """The three-step graph of `evalkit`. One case in six fails."""

    def case(number: int) -> tuple[Any, str]:
        text, label, _ = _INQUIRIES[number % len(_INQUIRIES)]
        return {"text": f"{text} case {number}"}, label

    passes = sum(_INQUIRIES[number % len(_INQUIRIES)][2] for number in range(count))
    return Workload("evalkit:build_graph", _write(count, case), passes, 3 * count)


def agent(count: int) -> Workload:
    """Model, tool, model, at the end of a long conversation."""

    def case(number: int) -> tuple[Any, str]:
        text = "I ordered a desk lamp and two shelves last week, and would like some news. " * 2
        history = [
            {"role": "assistant" if place % 2 else "user", "content": f"{text}({number}.{place})"}
            for place in range(HISTORY)
        ]
        question = {"role": "user", "content": f"Where is order A{number}"}
        return {"messages": [*history, question]}, "delivered"

    return Workload("benchmarks.subjects.agent:build", _write(count, case), count, 3 * count)


def conversation(turns: int) -> Workload:
    """One case of that many turns with the agent, whose output holds every message so far."""
    path = new_folder() / "golden.jsonl"
    questions = (f"Where is order A{number:03}" for number in range(turns))
    asked = [{"input": {"messages": [{"role": "user", "content": text}]}} for text in questions]
    case = {"id": "case 0", "turns": [each | {"expect": {"label": "delivered"}} for each in asked]}
    path.write_text(json.dumps(case), encoding="utf-8")
    return Workload("benchmarks.subjects.agent:build", str(path), 1, 3 * turns)


def load(name: str, count: int, amount: int, steps: int = 1) -> Workload:
    """A graph of `subjects.loads`, which takes `steps` steps for each case."""
    cases = _write(count, lambda _: ({"amount": amount}, "done"))
    return Workload(f"benchmarks.subjects.loads:{name}", cases, count, steps * count)
