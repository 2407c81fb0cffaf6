"""Writing an accepted run to the project's baseline file, which may hold a merge conflict.

`storage.accept` decides which entries to replace. This module reads, locks and writes the file.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from locket import lock_file

from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.core.errors import AgevalError
from ageval.core.settings import Project
from ageval.datasets.golden.loading import load_golden_set
from ageval.storage.accept import Acceptance, accept
from ageval.storage.baseline_file import Baseline, baseline_lines, parse_baseline
from ageval.storage.conflicts import split_conflict
from ageval.storage.files import report_write_errors, write_atomically
from ageval.storage.find import read_baseline
from ageval.storage.runs import make_ageval_folder


@dataclass(frozen=True)
class BaselineUpdate:
    """What accepting a run did to the baseline file."""

    acceptance: Acceptance
    replaced: list[Baseline]  # what the file held, as `read_baselines` returns it
    policy: Policy

    @property
    def resolves_conflict(self) -> bool:
        return len(self.replaced) > 1

    @property
    def changes_header(self) -> bool:
        return any(old.manifest != self.acceptance.baseline.manifest for old in self.replaced)


def read_baselines(project: Project) -> list[Baseline]:
    """Return what the baseline file holds: nothing, one baseline, or both parents of a conflict."""
    name = project.settings.baseline
    path = project.root / name
    if not path.exists():
        return []
    parents = split_conflict(path.read_bytes()) if path.is_file() else None
    if parents:
        return [parse_baseline(parent, name) for parent in parents]
    return [read_baseline(path, name)]


def accept_stored_run(
    project: Project, run: Run, at_start: list[Baseline], case_ids: Sequence[str]
) -> BaselineUpdate:
    """Accept a stored run, or only some of its cases.

    The run may be an old one, or one of another file, so the entries of today's golden cases stay
    even if it lacks them.
    """
    try:
        golden_ids = [case.id for case in load_golden_set(None, project).cases or ()]
    except AgevalError:
        golden_ids = []  # the next diff will say what is wrong with the golden set
    return accept_run(project, run, at_start, case_ids, golden_ids)


def accept_run(
    project: Project,
    run: Run,
    at_start: list[Baseline],
    case_ids: Sequence[str] = (),
    ids_to_keep: Sequence[str] = (),
) -> BaselineUpdate:
    """Update the baseline file from a run. `at_start` is what it held when the command began."""
    path = project.root / project.settings.baseline
    policy = Policy.from_settings(project.settings)
    with report_write_errors(path), lock_file(make_ageval_folder(project.root) / "accept.lock"):
        # Another `accept` may have written the file meanwhile, and the cases that it added stay.
        current = read_baselines(project)
        added_meanwhile = _case_ids(current) - _case_ids(at_start)
        kept_ids = [*ids_to_keep, *added_meanwhile]
        acceptance = accept(run, _undisputed_entries(current), case_ids, policy, kept_ids)
        update = BaselineUpdate(acceptance, current, policy)
        if not current or update.resolves_conflict or acceptance.changes or update.changes_header:
            previous = current[0] if current else None
            write_atomically(path, baseline_lines(acceptance.baseline, previous))
    return update


def _undisputed_entries(baselines: list[Baseline]) -> Run | None:
    """Return the baseline or, for a conflict, the entries on which both parents agree."""
    if not baselines:
        return None
    if len(baselines) == 1:
        return baselines[0]
    ours, theirs = baselines
    shared_ids = ours.cases.keys() & theirs.cases.keys()
    return ours.only(
        {case_id for case_id in shared_ids if ours.result(case_id) == theirs.result(case_id)}
    )


def _case_ids(baselines: list[Baseline]) -> set[str]:
    case_ids: set[str] = set()
    for baseline in baselines:
        case_ids.update(baseline.cases)
    return case_ids
