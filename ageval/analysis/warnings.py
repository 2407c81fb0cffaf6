"""A diff's warnings: what a reviewer should know, though it decides no verdict."""

from collections.abc import Iterator, Sequence

from ageval.analysis.bill import unpriced_warning
from ageval.analysis.comparison import Comparison
from ageval.analysis.unknown_names import doubtful_names
from ageval.records import Manifest
from ageval.values import MISSING, brief, plural

_NAMED = 3


def warnings_about(comparison: Comparison) -> Iterator[str]:
    old, new = comparison.old.summary, comparison.new.summary
    yield from (*old.manifest.warnings, *new.manifest.warnings, *new.quarantined.values())
    if not (old.overall.checked or new.overall.checked):
        yield "No case has a check: paths and cost only."
    if None in (old.usage.tokens, new.usage.tokens):
        yield "Tokens were not judged in the cases where a model reported none."
    yield from unpriced_warning(set().union(*(side.bill.unpriced for side in comparison.totals)))
    if comparison.changes.unrecorded:
        yield (
            "A side was stored without its prompts and its tools' arguments, so changes to them "
            "cannot be seen. Once you accept again, with `ageval accept`, diffs will explain more."
        )
    yield from _mismatches(old.manifest, new.manifest)
    yield from doubtful_names(old.spelling, new.spelling)
    yield from (*_pauses(comparison), *_redefined(comparison))
    yield from (*_worlds(comparison), *new.turn_warnings)
    yield from _critical_failures(comparison)
    if comparison.worsened:
        yield f"Known to fail, and now in a new way: {some_cases(comparison.worsened)}."


def _pauses(comparison: Comparison) -> Iterator[str]:
    for (node, waits), cases in comparison.pause_changes.items():
        change = "now waits" if waits else "no longer waits"
        yield (
            f"The target {change} at an interrupt in {node}, in {some_cases(cases)}. "
            "To block on that, add a `paused_at` check."
        )


def _redefined(comparison: Comparison) -> Iterator[str]:
    for name, cases in sorted(comparison.redefined.items()):
        yield f"The sides differ in what a `{name}` check names, in {some_cases(cases)}."


def _worlds(comparison: Comparison) -> Iterator[str]:
    for name, cases in sorted(comparison.reseeded.items()):
        yield f"The sides differ in {name}, which makes the world of {some_cases(cases)}."
    if changes := comparison.world_changes:
        path, *values = changes[min(changes)]
        old, new = ("nothing" if each is MISSING else brief(each) for each in values)
        yield (
            f"The world changed in {some_cases(sorted(changes))}, as in {path or 'all of it'}: "
            f"{old} → {new}. To block on that, add a `world` check."
        )


def _critical_failures(comparison: Comparison) -> Iterator[str]:
    known = comparison.still_failing.difference(comparison.unaccepted)
    failing = sorted(case_id for case_id in known if comparison.new.cases[case_id].critical)
    if failing:
        yield f"Critical and failing: {some_cases(failing)}. A case blocks only once it has passed."


def some_cases(cases: Sequence[str]) -> str:
    names = ", ".join(brief(case_id, 40) for case_id in cases[:_NAMED])
    return f"{plural(len(cases), 'case')} ({names}{', …' * (len(cases) > _NAMED)})"


def _mismatches(old: Manifest, new: Manifest) -> list[str]:
    """Differences between the sides that are no change to the target."""
    warnings = []
    if old.scoring is None and "refusal_markers" in (new.scoring or ()):
        warnings.append(
            "The old side does not say which settings it was scored with. If refusal_markers "
            "has changed since, that alone can move scores. `ageval accept` records them."
        )
    if old.langgraph and new.langgraph and old.langgraph != new.langgraph:
        warnings.append(
            f"The sides ran on different versions of langgraph ({old.langgraph}, then "
            f"{new.langgraph}), which alone can change paths and calls."
        )
    declared = (old.dependencies, new.dependencies)
    if None not in declared and (differ := set(declared[0] or ()) ^ set(declared[1] or ())):
        warnings.append(
            f"The sides declare different dependencies ({', '.join(sorted(differ))}), but each ran "
            "on the installed ones."
        )
    return warnings
