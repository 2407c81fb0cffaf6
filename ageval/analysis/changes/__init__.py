"""Changes: what happened differently inside the loop, and what the model was given differently."""

from ageval.analysis.changes.change import Change, ChangeGroup, group_changes
from ageval.analysis.changes.conduct import lacks_records
from ageval.analysis.changes.finder import ChangeFinder, Changes

__all__ = ["Change", "ChangeFinder", "ChangeGroup", "Changes", "group_changes", "lacks_records"]
