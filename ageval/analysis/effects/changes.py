"""Changed effects as entries among a diff's changes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ageval.analysis.changes import Change
from ageval.analysis.changes.parts import Field, shown
from ageval.analysis.effects.calls import Effect
from ageval.analysis.effects.differences import Lead


def changes_of(lead: Lead) -> Iterator[Change]:
    """Yield a `decision` for another number of calls, and `arguments` for each changed call."""
    difference = lead.difference
    if difference.has_other_count:
        node = (difference.unpaired or difference.new or difference.old)[0].node
        old, new = [lead.tool] * len(difference.old), [lead.tool] * len(difference.new)
        yield Change("decision", node, lead.tool, old, new, effect=True)
    fields: dict[Effect, list[Field]] = defaultdict(list)
    for argument in difference.arguments:
        fields[argument.new].append((argument.path, *argument.values))
    for effect, changed in fields.items():
        yield Change("arguments", effect.node, lead.tool, *shown(changed), effect=True)


def marked(changes: Sequence[Change], leads: Sequence[Lead]) -> list[Change]:
    """Mark those of a case's changes that tell of one of its changed effects."""
    effects = [change for lead in leads for change in changes_of(lead)]
    return [
        replace(change, effect=True) if any(_tells_of(change, each) for each in effects) else change
        for change in changes
    ]


def merged(changes: Sequence[Change], leads: Sequence[Lead], is_steady: bool) -> list[Change]:
    """Return a case's changes, which stop at its first difference, with every changed effect."""
    own = marked(changes, leads)
    for lead in leads:
        # One attempt cannot tell which of a call's arguments a model merely words in other ways.
        is_told = _tells_all_of if lead.new_attempts > 1 or is_steady else _tells_of
        own += [new for new in changes_of(lead) if not any(is_told(old, new) for old in own)]
    return own


def _tells_of(change: Change, effect: Change) -> bool:
    if change.kind != effect.kind:
        return False
    if change.kind == "arguments":
        return change.tool == effect.tool
    gained = change.new.count(effect.tool) - change.old.count(effect.tool)
    return bool(gained * (len(effect.new) - len(effect.old)) > 0)


def _tells_all_of(change: Change, effect: Change) -> bool:
    if not _tells_of(change, effect):
        return False
    if change.kind == "decision":
        return change.tool == effect.tool
    if not (isinstance(change.new, dict) and isinstance(effect.new, dict)):
        return bool(change.new == effect.new)
    paths = effect.old | effect.new
    return all(path in change.old | change.new for path in paths) and all(
        change.new.get(path) == effect.new.get(path) for path in paths
    )
