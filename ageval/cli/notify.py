"""`--notify`, for `run` and `diff`."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ageval.core.errors import AgevalError, describe_error
from ageval.core.settings import Project, find_project
from ageval.core.values import to_plain
from ageval.targets.variables import all_variable_sets, read_env_file, with_variables
from ageval.workflows.monitor.alerts import VARIABLE, Notifier

if TYPE_CHECKING:
    from ageval.analysis.diff import Diff
    from ageval.analysis.run import Run


def notifying(command: Callable[..., int]) -> Callable[..., int]:
    """Give a command the option. It tells its result to `notify_about`."""

    @click.option(
        "--notify",
        multiple=True,
        metavar="URL",
        help=f"Alert this Apprise URL when something is wrong. Or set {VARIABLE}.",
    )
    @wraps(command)
    def wrapper(*arguments: Any, notify: tuple[str, ...], **flags: Any) -> int:
        project = _project()
        if not (urls := [url for url in notify if url.strip()] or _from_variable(project)):
            return command(*arguments, **flags)
        notifier, failure = Notifier(urls), None
        with with_variables({VARIABLE: " ".join(urls)}):  # where redaction learns of it
            try:
                return command(*arguments, **flags)
            except Exception as error:
                failure = error
                raise
            finally:
                _send(notifier, project, failure)

    return wrapper


def notify_about(subject: "Run | Diff") -> None:
    click.get_current_context().meta["subject"] = subject


def _project() -> Project:
    """Bad settings are for the command to refuse, and are themselves worth an alert."""
    try:
        return find_project()
    except AgevalError:
        return Project(Path.cwd())


def _from_variable(project: Project) -> list[str]:
    variables = os.environ if VARIABLE in os.environ else read_env_file(project.root / ".env")
    return variables.get(VARIABLE, "").split()


def _send(notifier: Notifier, project: Project, failure: Exception | None) -> None:
    from ageval.reports.alert import failure_alert, result_alert

    context = click.get_current_context()
    message = result_alert(context.meta["subject"]) if "subject" in context.meta else None
    if failure and not message:
        is_ours = isinstance(failure, AgevalError | click.ClickException)
        cause = _redacted(str(failure) if is_ours else describe_error(failure), project)
        message = failure_alert(context.info_name or "", project.root.name, cause)
    for warning in notifier.send(*message) if message else ():
        click.echo(f"Warning: {warning}", err=True)


def _redacted(text: str, project: Project) -> str:
    from ageval.core.redaction import Redactor

    try:
        return Redactor(project.settings.redact, _secrets(project)).text(text)
    except AgevalError as error:  # what cannot be redacted is not sent
        return str(error)


def _secrets(project: Project) -> list[str]:
    """Those of every target, since the one that failed has taken its variables away again."""
    from ageval.core.secrets import known_secrets

    secrets = list(known_secrets(to_plain(project.settings)))
    for variables in all_variable_sets(project):
        with with_variables(variables):
            secrets += known_secrets()
    return secrets
