"""Diagnostics: what ageval has to say beside its results, each with a code.

A pass is a claim that ageval saw everything. So a diagnostic is one of two things: a note, which
cannot bear on the verdict, or a doubt, which forbids a pass. docs/reference/diagnostics.md lists
every code, and a test holds that page to the calls of `note` and `doubt` in the source.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

# Why a doubt makes a verdict inconclusive: a side may not be the version that it names, something
# ran where ageval could not see it, something that the user asked to check was not checked, or
# the sides were scored under other settings.
Reason = Literal["unfaithful", "unseen", "unchecked", "settings"]


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One remark. Programs read its code, and people read its text."""

    code: str
    text: str
    reason: Reason | None = None  # None for a note
    cases: tuple[str, ...] = ()  # those whose scores it puts in doubt, if it is about some

    def to_dict(self) -> dict[str, Any]:
        kind = "doubt" if self.reason else "note"
        return {"code": self.code, "kind": kind, "reason": self.reason, "text": self.text}


def note(code: str, text: str) -> Diagnostic:
    """Make a diagnostic that is worth knowing, and that cannot make a verdict wrong."""
    return Diagnostic(code, text)


def doubt(code: str, text: str, reason: Reason = "unfaithful") -> Diagnostic:
    """Make a diagnostic that forbids a pass. Its text ends with a remedy of one line."""
    return Diagnostic(code, text, reason)


def note_texts(diagnostics: Iterable[Diagnostic]) -> list[str]:
    return list(dict.fromkeys(each.text for each in diagnostics if not each.reason))


def doubt_texts(diagnostics: Iterable[Diagnostic]) -> list[str]:
    return list(dict.fromkeys(each.text for each in diagnostics if each.reason))
