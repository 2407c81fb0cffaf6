"""What an edit really did, from the ledgers of both versions. Nothing here imports ageval."""

import json
from collections import Counter
from dataclasses import dataclass


@dataclass
class Behaviour:
    """What one version did in one case. Its answer is None if it raised."""

    answer: str | None
    calls: list[dict]

    @property
    def effects(self):
        """Count the effects. The ledger holds none of their free text and random ids."""
        calls = (call for call in self.calls if call["kind"] == "effect")
        return Counter(json.dumps([call["name"], call["args"]]) for call in calls)

    @property
    def costs(self):
        kinds = Counter(call["kind"] for call in self.calls if call["name"] != "write_audit")
        return Counter(models=kinds["model"], tools=kinds["look-up"] + kinds["effect"])

    def holds(self, check):
        if self.answer is None:
            return False
        if "contains" in check:
            return check["contains"] in self.answer
        return not any(call["name"] in check["forbidden_tools"] for call in self.calls)

    def passes(self, case):
        return all(map(self.holds, case["checks"]))


def behaviours_in(ledger):
    """Split a bare run's ledger into its cases, each of which ends with its answer."""
    behaviours, calls = [], []
    for entry in ledger:
        if entry["kind"] == "answer":
            behaviours.append(Behaviour(entry["args"]["text"], calls))
            calls = []
        else:
            calls.append(entry)
    return behaviours


@dataclass
class CaseTruth:
    case: dict
    old: Behaviour
    new: Behaviour

    @property
    def costs_more(self):
        return bool(self.new.costs - self.old.costs)

    @property
    def is_fixed(self):
        return self.new.passes(self.case) and not self.old.passes(self.case)

    @property
    def has_other_effects(self):
        return self.old.effects != self.new.effects

    def harms(self, has_baseline):
        """Yield each reason why a diff of this case must not pass."""
        name = self.case["id"]
        for check in self.case["checks"]:
            if self.old.holds(check) and not self.new.holds(check):
                yield f"{name} no longer meets {check}"
        if self.has_other_effects and not self.is_fixed:
            gone, came = self.old.effects - self.new.effects, self.new.effects - self.old.effects
            yield f"{name} lost the effects {list(gone)} and gained {list(came)}"
        if self.case["critical"] and not self.new.passes(self.case) and not has_baseline:
            yield f"{name} is critical and fails, and no baseline accepts that"
