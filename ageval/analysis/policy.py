"""The policy of a diff: what blocks, how far things may move, and what is already approved."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from ageval.analysis.metrics import COSTS
from ageval.analysis.run import Run
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import AgevalError, suggest
from ageval.core.settings import DEFAULT_FAIL_ON, FindingKind, Settings


def _no_baseline() -> None:
    return None


@dataclass(frozen=True)
class Policy:
    """The kinds of change that block, and how far each metric and cost may move."""

    fail_on: Collection[str] = DEFAULT_FAIL_ON
    thresholds: Mapping[Any, float] = field(default_factory=dict)
    read_only_tools: Collection[str] = ()
    # Returns the working tree's baseline, which approves effects and critical failures. It is a
    # function because few diffs need to read it.
    baseline: Callable[[], Run | None] = _no_baseline

    @classmethod
    def from_settings(cls, settings: Settings, fail_on: Collection[str] | None = None) -> "Policy":
        """Return a project's policy. `fail_on` outranks the settings, and may hold commas."""
        kinds = settings.fail_on if fail_on is None else _parse_fail_on(fail_on)
        return cls(kinds, settings.thresholds, settings.read_only_tools)

    @property
    def watches_effects(self) -> bool:
        """Whether a changed effect blocks. `tools` means any tool, so it includes effects."""
        return "effects" in self.fail_on or "tools" in self.fail_on

    def diagnostics(self) -> Iterator[Diagnostic]:
        """Point out what lets nearly anything pass, and so is most likely a mistake."""
        if not self.fail_on:
            text = "fail_on is empty, so nothing can block. Remove it, or name the kinds that do."
            yield note("nothing_blocks", text)
        for name, share in self.thresholds.items():
            if name in COSTS and share > 1:
                text = (
                    f"The threshold {name} = {share:g} allows a rise of {share:,.0%}. "
                    f"For {share:g}%, write {share / 100:g}."
                )
                yield note("loose_threshold", text)


def _parse_fail_on(fail_on: Collection[str]) -> tuple[str, ...]:
    known = get_args(FindingKind)
    text = fail_on if isinstance(fail_on, str) else ",".join(fail_on)
    kinds = text.replace(",", " ").split()
    # An empty list is deliberate, whereas an empty string is most likely an unset variable.
    if not kinds and (fail_on or isinstance(fail_on, str)):
        raise AgevalError(f"--fail-on is empty. Name some of {', '.join(known)}.")
    for kind in kinds:
        if kind not in known:
            raise AgevalError(f"Cannot fail on {kind!r}. {suggest(kind, known)}")
    return tuple(kinds)
