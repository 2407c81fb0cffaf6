"""The progress bar of a long run, on standard error."""

import sys
import time
from collections.abc import Callable
from typing import Any

import click

from ageval.running.progress import Progress

_QUICK = 1.0  # seconds; a run that ends sooner shows no progress bar


class _ProgressBar:
    """A bar that appears only once a run has proved slow."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._bar: Any = None

    def __call__(self, label: str, done: int, total: int) -> None:
        if self._bar is None and time.monotonic() - self._since > _QUICK:
            self._start()
        if self._bar is not None and self._bar.task_ids:
            self._bar.update(self._bar.task_ids[0], description=label, completed=done, total=total)

    def _start(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=Console(file=sys.__stderr__),
            transient=True,
            refresh_per_second=4,
        )
        self._bar.add_task("")
        self._bar.start()

    def stop(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def progress_bar() -> Callable[[str, int, int], None] | None:
    """None where nobody watches."""
    if not sys.stderr.isatty():
        return None
    context = click.get_current_context()
    bar = context.meta["progress"] = _ProgressBar()
    context.call_on_close(bar.stop)
    return bar


def stop_progress() -> None:
    if bar := click.get_current_context().meta.get("progress"):
        bar.stop()


def watched() -> Progress:
    """With a bar, and a last word on standard error if more concurrency would have helped."""
    progress = Progress(progress_bar())

    def advise() -> None:
        if advice := progress.waiting.advice:
            click.echo(advice, err=True)

    click.get_current_context().call_on_close(advise)
    return progress
