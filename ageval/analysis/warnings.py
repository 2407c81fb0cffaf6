"""The diagnostics that comparing two runs gives, beside those of each run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ageval.analysis.bill import note_on_prices
from ageval.analysis.comparison import Comparison
from ageval.analysis.summary import NO_CHECKS
from ageval.analysis.unknown_names import doubtful_names
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.records import Manifest
from ageval.core.values import MISSING, brief, plural

_NAMED = 3
RUN_IT_ANEW = (
    "Compare with its code, as in `ageval diff TARGET@REF`, or run `ageval accept` on that code"
)


def diagnostics_of(comparison: Comparison) -> Iterator[Diagnostic]:
    old, new = comparison.old.summary, comparison.new.summary
    yield from (*old.manifest.diagnostics, *new.manifest.diagnostics, *new.notes_on_quarantine)
    yield from _changed_settings(comparison)
    if not (old.overall.checked or new.overall.checked):
        yield NO_CHECKS
    if None in (old.usage.tokens, new.usage.tokens):
        yield note("no_tokens", "Tokens were not judged in the cases where a model reported none.")
    yield from note_on_prices(set().union(*(side.bill.unpriced for side in comparison.totals)))
    if comparison.changes.unrecorded:
        text = (
            "A side was stored without its prompts and its tools' arguments, so changes to them "
            "cannot be seen. Once you accept again, with `ageval accept`, diffs will explain more."
        )
        yield note("prompts_unrecorded", text)
    yield from _mismatches(old.manifest, new.manifest)
    yield from doubtful_names(old.spelling, new.spelling)
    yield from _pauses(comparison)
    yield from _redefined(comparison)
    yield from _worlds(comparison)
    yield from new.notes_on_turns


def _changed_settings(comparison: Comparison) -> Iterator[Diagnostic]:
    for setting, cases in comparison.swayed.items():
        ids = sorted(cases)
        text = (
            f"The setting {setting} has changed since the old side was scored, so the scores "
            f"of {some_cases(ids)} cannot be compared. {RUN_IT_ANEW}."
        )
        yield replace(doubt("setting_changed", text, "settings"), cases=tuple(ids))


def _pauses(comparison: Comparison) -> Iterator[Diagnostic]:
    for (node, waits), cases in comparison.pause_changes.items():
        change = "now waits" if waits else "no longer waits"
        text = (
            f"The target {change} at an interrupt in {node}, in {some_cases(cases)}. "
            "To block on that, add a `paused_at` check."
        )
        yield note("interrupt_changed", text)


def _redefined(comparison: Comparison) -> Iterator[Diagnostic]:
    for name, cases in sorted(comparison.redefined.items()):
        text = f"The sides differ in what a `{name}` check names, in {some_cases(cases)}."
        yield note("check_redefined", text)


def _worlds(comparison: Comparison) -> Iterator[Diagnostic]:
    for name, cases in sorted(comparison.reseeded.items()):
        text = f"The sides differ in {name}, which makes the world of {some_cases(cases)}."
        yield note("world_reseeded", text)
    if changes := comparison.world_changes:
        path, *values = changes[min(changes)]
        old, new = ("nothing" if each is MISSING else brief(each) for each in values)
        text = (
            f"The world changed in {some_cases(sorted(changes))}, as in {path or 'all of it'}: "
            f"{old} → {new}. To block on that, add a `world` check."
        )
        yield note("world_changed", text)


def some_cases(cases: Sequence[str]) -> str:
    names = ", ".join(brief(case_id, 40) for case_id in cases[:_NAMED])
    return f"{plural(len(cases), 'case')} ({names}{', …' * (len(cases) > _NAMED)})"


def _mismatches(old: Manifest, new: Manifest) -> Iterator[Diagnostic]:
    """Point out differences between the sides that are no change to the target."""
    if old.scoring is None and "refusal_markers" in (new.scoring or ()):
        text = (
            "The old side does not say which settings it was scored with. If refusal_markers "
            "has changed since, that alone can move scores. `ageval accept` records them."
        )
        yield note("settings_unrecorded", text)
    if old.langgraph and new.langgraph and old.langgraph != new.langgraph:
        text = (
            f"The sides ran on different versions of langgraph ({old.langgraph}, then "
            f"{new.langgraph}), which alone can change paths and calls."
        )
        yield note("langgraph_changed", text)
    declared = (old.dependencies, new.dependencies)
    if None not in declared and (differ := set(declared[0] or ()) ^ set(declared[1] or ())):
        text = (
            f"The sides declare different dependencies ({', '.join(sorted(differ))}), but each ran "
            "on the installed ones."
        )
        yield note("dependencies_differ", text)
