"""Setting a harvest up with the project's look-ups, and saying afterwards what became of them."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.errors import AgevalError
from ageval.core.read_only_names import sounds_read_only
from ageval.core.settings import SETTINGS_FILE, Project
from ageval.core.tools import is_listed, read_only_setting_line
from ageval.datasets.harvest.look_ups import LookUps
from ageval.targets.spec import named_targets


@contextmanager
def open_look_ups(
    project: Project, stub_all: bool, warn: Callable[[Diagnostic], None]
) -> Iterator[LookUps]:
    """Yield what is known of the look-ups, with the project's target loaded if it has one."""
    settings = project.settings
    may_run = not (stub_all or settings.unstubbed == "refuse")
    # What the project answers itself stays so.
    stubbed = {
        tool for tool, rules in settings.stubs.items() if not all(rule.only_runs for rule in rules)
    }
    look_ups = LookUps(settings.read_only_tools, may_run=may_run, answered_by_project=stubbed)
    targets = [settings.target] if settings.target else list(named_targets(project))
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # the target may print
        try:
            if len(targets) == 1:
                from ageval.workflows.harvest.trials import load_look_ups  # it imports LangChain

                look_ups = load_look_ups(look_ups, project, targets[0], stack)
        except AgevalError as error:
            text = f"Every look-up keeps its stub, as {targets[0]} did not load. {error}"
            warn(note("look_ups_not_tried", text))
        yield look_ups


def advise_on_look_ups(cases: Sequence[Case], look_ups: LookUps) -> Iterator[str]:
    """Yield lines on the look-ups that the new cases run, and on the tools that may be others."""
    if running := sorted({name for case in cases for name in case.meta.get("look_ups", ())}):
        yield (
            f"These only read, and still answer as they did, so the cases run and test them: "
            f"{', '.join(running)}. --stub-look-ups prevents that."
        )
    stubbed = {name for case in cases for name in case.stubs}.difference(look_ups.names)
    unlisted = sorted(name for name in stubbed if not is_listed(name, look_ups.patterns))
    if guesses := list(filter(sounds_read_only, unlisted)):
        yield (
            "The cases require each call to a tool that may have effects. If these only read, "
            f"free them in {SETTINGS_FILE}: {read_only_setting_line(guesses, look_ups.patterns)}"
        )
