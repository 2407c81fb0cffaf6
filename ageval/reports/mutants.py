"""The page of `ageval mutate`, from its JSON. It leads with what to do."""

import json
from collections import Counter, defaultdict
from itertools import takewhile

from ageval.core.values import brief, plural
from ageval.reports import wording
from ageval.reports.history import Data
from ageval.reports.page import Card, Grid, Page

_WORDS = {
    "caught": "caught",
    "unchecked": "unchecked",
    "unreached": "unreached",
    "no_effect": "of no effect",
}


def mutants_page(document: Data) -> Page:
    mutants = document["mutants"]
    of = {status: [each for each in mutants if each["status"] == status] for status in _WORDS}
    counts = ", ".join(f"{len(of[key]):,} {word}" for key, word in _WORDS.items() if of[key])
    score = "" if document["score"] is None else f"score {document['score']:.0%}: "
    idle = [[m["node"] or "", m["text"]] for m in of["no_effect"] if m["kind"] == "prompt"]
    kinds = Counter((each["kind"], each["status"]) for each in mutants)
    by_kind = [
        [kind, *(wording.count(kinds[kind, status]) for status in _WORDS)]
        for kind in dict.fromkeys(each["kind"] for each in mutants)
    ]
    return Page(
        document,
        "MUTATE",
        score + counts if mutants else "no fault can be planted in this target",
        cards=_cards(of["unchecked"]),
        grids=[
            Grid(
                "No case gets there, so add one", ["Fault"], [[_fault(m)] for m in of["unreached"]]
            ),
            Grid("Sentences that made no difference to these cases", ["Node", "Sentence"], idle),
            Grid("By kind", ["Kind", "Caught", "Unchecked", "Unreached", "No effect"], by_kind),
        ],
        notes=[
            f"{len(mutants):,} of {plural(document['faults'], 'fault')} planted in "
            f"{document['target']}, in {plural(document['attempts'], 'attempt')}."
        ],
    )


def _cards(unchecked: list[Data]) -> list[Card]:
    """One for each check to paste, those that catch most first."""
    alike: dict[tuple[str, str], list[Data]] = defaultdict(list)
    for each in unchecked:
        advice, place = each["suggestion"] or each["turn_suggestion"] or {}, each["cases"][0]
        check = json.dumps(advice["check"], ensure_ascii=False) if advice else ""
        alike[f"turn {advice['turn']} of {place}" if "turn" in advice else place, check].append(
            each
        )
    ranked = sorted(alike.items(), key=lambda item: (not item[0][1], -len(item[1])))
    return [
        Card(
            f"Add to the checks of {case}"
            if check
            else f"No check that was tried on {case} sees this",
            check,
            [f"{_fault(each)}: {_change(each['change'])}" for each in mutants],
        )
        for (case, check), mutants in ranked
    ]


def _fault(mutant: Data) -> str:
    node, tool, text = mutant["node"], mutant["tool"], mutant["text"]
    spoilt = "is emptied" if text == "emptied" else "has its numbers changed"
    model = "the model" if node in (None, "model") else node
    return {
        "prompt": f'the prompt loses "{wording.clip(text or "", 160)}"',
        "tool_definition": f"{tool} is withheld from {model}",
        "tool_result": f"the result of {tool} {spoilt}",
        "route": f"after {node}, the route goes {text}",
        "node": f"the update of {node} is dropped",
    }[mutant["kind"]]


def _change(change: Data) -> str:
    old, new = change["old"], change["new"]
    if isinstance(old, list) and isinstance(new, list):
        shared = list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))
        if (cut := len(shared) - 1) > 1:  # show the fork
            old, new = ["…", *old[cut:]], ["…", *new[cut:]]
    return f"{change['in']} {wording.shift(old, new, _value)}"


def _value(value: object) -> str:
    if isinstance(value, list):
        return wording.clip(", ".join(brief(each) for each in value), 60) or "none"
    if isinstance(value, str):
        return f'"{wording.clip(value, 60)}"'
    return "none" if value is None else brief(value, 60)
