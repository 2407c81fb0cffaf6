"""What a case asks of its world that the project cannot give."""

from collections.abc import Iterator

from ageval.core.cases import Case
from ageval.core.settings import SETTINGS_FILE, CaseWorld, Settings
from ageval.environment.messages import NO_PLACE, place_in


def unmet(case: Case, settings: Settings, has_model: bool = False) -> Iterator[str]:
    """For a case whose world is well formed."""
    if not settings.fixture and any("world" in check for check in case.checks):
        yield f'the check `world` needs a fixture. Add fixture = "file.py:name" to {SETTINGS_FILE}.'
    if any("world" in check for turn in case.turns for check in turn.checks):
        yield "the world is known only after the last turn. Move `world` to the case's checks."
    user = CaseWorld.of(case).user if case.user else None
    if user and user.goal and not (has_model or settings.user or settings.judge):
        yield f"no model plays the user. Add [user] with a model to {SETTINGS_FILE}."
    if user and user.goal and case.inputs and place_in(case.inputs[0]) is None:
        yield f"{NO_PLACE}."
    if user and user.max_turns <= len(case.turns):
        yield "max_turns counts the case's own turns, so the user would never speak. Raise it."
