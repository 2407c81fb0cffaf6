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
from ageval.datasets.golden.loading import GoldenSet, load_golden_set
from ageval.execution.session import Session
from ageval.execution.side import Side
from ageval.execution.variant import Variant
from ageval.storage.accept import Acceptance, accept
from ageval.storage.baseline_file import Baseline, baseline_lines, parse_baseline
from ageval.storage.conflicts import split_conflict, undisputed_part
from ageval.storage.files import report_write_errors, write_atomically
from ageval.storage.find import read_baseline
from ageval.storage.runs import make_ageval_folder
from ageval.storage.staleness import cases_to_repeat


@dataclass(frozen=True)
class BaselineUpdate:
    """What accepting a run did to the baseline file."""

    acceptance: Acceptance
    replaced: list[Baseline]  # what the file held, as `read_baselines` returns it
    policy: Policy
    changes_file: bool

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
        return [parse_baseline(parent, name, check_seals=False) for parent in parents]
    return [read_baseline(path, name)]


def run_for_baseline(
    session: Session, variant: Variant, golden: GoldenSet, baselines: list[Baseline]
) -> Run:
    """Run a variant for a baseline, and repeat the cases that chance alone may have changed."""
    old = _undisputed_entries(baselines)
    policy = Policy.from_settings(session.project.settings)

    def rerun(side: Side) -> None:
        if old is None or session.recording:  # a recording holds no further attempts
            return
        while not side.stopped and (case_ids := cases_to_repeat(old, side.run, policy)):
            trials = [len(side.run.result(case_id).attempts) for case_id in case_ids]
            jobs = [
                side.job(case_id, trial, rerun=True)
                for case_id, trial in zip(case_ids, trials, strict=True)
            ]
            side.run_jobs(jobs, "confirming")

    return session.run(variant, golden, for_baseline=True, rerun=rerun)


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
        lines = list(baseline_lines(acceptance.baseline, policy.read_only_tools))
        changes_file = not current or lines != path.read_text("utf-8-sig").split("\n")[:-1]
        if changes_file:
            write_atomically(path, lines)
    return BaselineUpdate(acceptance, current, policy, changes_file)


def _undisputed_entries(baselines: list[Baseline]) -> Baseline | None:
    """Return the baseline or, for a conflict, the entries on which both parents agree."""
    if not baselines:
        return None
    if len(baselines) == 1:
        return baselines[0]
    return undisputed_part(*baselines)


def _case_ids(baselines: list[Baseline]) -> set[str]:
    case_ids: set[str] = set()
    for baseline in baselines:
        case_ids.update(baseline.cases)
    return case_ids
