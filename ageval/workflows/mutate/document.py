"""The JSON of `ageval mutate`."""

import re
from typing import Any

from ageval.core.records import END
from ageval.core.redaction import MASK
from ageval.core.values import MISSING
from ageval.core.volatile import NOW
from ageval.environment.world import InjectedFault
from ageval.workflows.mutate.behaviour import split_turn
from ageval.workflows.mutate.mutate import Mutation
from ageval.workflows.mutate.verdicts import Mutant


def document_of(mutation: Mutation) -> dict[str, Any]:
    return {
        "format": 1,
        "target": mutation.target,
        "score": mutation.score,
        "faults": mutation.faults,
        "attempts": mutation.attempts,
        "mutants": list(map(_mutant, mutation.mutants)),
        "warnings": [each.text for each in mutation.diagnostics],
        "diagnostics": [each.to_dict() for each in mutation.diagnostics],
    }


def _mutant(mutant: Mutant) -> dict[str, Any]:
    fault = mutant.fault
    suggestion = {"case": mutant.cases[0], "check": mutant.check} if mutant.check else None
    return {
        "kind": fault.kind,
        "node": fault.node,
        "tool": fault.tool,
        "text": _text(fault),
        "status": mutant.status,
        "cases": mutant.cases,
        "change": mutant.change and _change(*mutant.change),
        "suggestion": None if mutant.turn else suggestion,
        "turn_suggestion": suggestion | {"turn": mutant.turn}
        if suggestion and mutant.turn
        else None,
    }


def _text(fault: InjectedFault) -> str | None:
    if fault.turn:
        return " → ".join(each.rpartition("/")[2].replace(END, "end") for each in fault.turn)
    return re.sub(f"{NOW}|{re.escape(MASK)}", "…", fault.text) or None


def _change(trait: tuple[str, ...], *values: Any) -> dict[str, Any]:
    old, new = (None if each is MISSING else each for each in values)
    turn, within = split_turn(trait)
    name = ".".join(filter(None, within[1:])) or within[0]
    return {"in": f"{name} of turn {turn}" if turn else name, "old": old, "new": new}
