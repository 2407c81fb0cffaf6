"""What a reviewer should know about a diff, though it decides no verdict."""

from collections.abc import Iterator, Sequence

from ageval.analysis.comparison import Comparison
from ageval.analysis.unknown_names import doubtful_names
from ageval.records import Manifest
from ageval.values import brief, plural

_NAMED = 3


def warnings_about(comparison: Comparison) -> Iterator[str]:
    old, new = comparison.old.summary, comparison.new.summary
    yield from (*old.manifest.warnings, *new.manifest.warnings, *new.quarantined.values())
    if not (old.overall.checked or new.overall.checked):
        yield "No case has a check: paths and cost only."
    if None in (old.usage.tokens, new.usage.tokens):
        yield "Tokens were not judged in the cases where a model reported none."
    yield from _mismatches(old.manifest, new.manifest)
    yield from doubtful_names(old.spelling, new.spelling)
    yield from _pauses(comparison)
    yield from _critical_failures(comparison)


def _pauses(comparison: Comparison) -> Iterator[str]:
    for (node, waits), cases in comparison.pause_changes.items():
        change = "now waits" if waits else "no longer waits"
        yield (
            f"The target {change} at an interrupt in {node}, in {_some(cases)}. "
            "To block on that, add a `paused_at` check."
        )


def _critical_failures(comparison: Comparison) -> Iterator[str]:
    old, new = comparison.old, comparison.new
    failing = [
        case_id
        for case_id, status in new.summary.not_passing.items()
        if new.cases[case_id].critical and status != "unscored"
        if case_id not in old.cases or case_id in comparison.still_failing
        if case_id not in new.summary.quarantined
    ]
    if failing:
        yield f"Critical and failing: {_some(failing)}. A case blocks only once it has passed."


def _some(cases: Sequence[str]) -> str:
    names = ", ".join(brief(case_id, 40) for case_id in cases[:_NAMED])
    return f"{plural(len(cases), 'case')} ({names}{', …' * (len(cases) > _NAMED)})"


def _mismatches(old: Manifest, new: Manifest) -> list[str]:
    """Differences between the sides that are no change to the target."""
    warnings = []
    if old.judge and new.judge and old.judge != new.judge:
        warnings.append(
            f"The judge differs between the sides ({old.judge}, then {new.judge}), so their scores "
            "are not comparable. Use `ageval rescore` or `ageval accept`."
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
