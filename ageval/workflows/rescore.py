"""Applying today's checks to a stored run's attempts."""

from dataclasses import replace

from ageval.analysis.comparability import world_settings
from ageval.analysis.run import Run
from ageval.analysis.unknown_names import refuse_unknown_keys
from ageval.checks import Scorer
from ageval.checks.registry import written_checks
from ageval.core.cases import Case
from ageval.core.diagnostics import note
from ageval.core.errors import AgevalError
from ageval.core.records import CAPTURE_NONE, Attempt, CaseResult, Failure, Manifest
from ageval.core.redaction import MASK, Redactor
from ageval.core.settings import Project
from ageval.core.values import to_plain
from ageval.datasets.golden.loading import FILE_DOUBTS, GoldenSet
from ageval.targets.variables import project_variables, with_variables

_REDACTED = "Some values were redacted: the checks now saw only their masks."
_DEFINED_ELSEWHERE = {"python", "json_schema", "judge"}  # so they can change while a case does not


def rescore(stored: Run, golden: GoldenSet, project: Project) -> Run:
    if not stored.manifest.id:
        raise AgevalError("A baseline holds no outputs to score again. Name a stored run.")
    settings, cases = project.settings, golden.required()
    with with_variables(project_variables(project)):
        scorer = Scorer(project.root, settings.judge, settings.refusal_markers)
        scorer.prepare(cases)
        redactor = Redactor(settings.redact)
        partial = bool(golden.selection or stored.manifest.selection)
        run = Run(replace(stored.manifest, judge=scorer.judge_name, selection=partial))
        _report_on_file(run.manifest, golden, redactor)
        run.manifest.scoring = settings.scoring() | world_settings(stored.manifest)
        run.texts = {name: redactor.data(text) for name, text in stored.texts.items()}
        same_settings = stored.manifest.scoring == run.manifest.scoring
        # The run may be from before something was redacted, in its cases' names too.
        twins = {redactor.case(case).id: case for case in stored.cases.values()}
        for case in cases:
            hidden = redactor.case(case)
            twin = twins.get(hidden.id)
            if twin is None and stored.manifest.selection:
                continue
            if twin and case.fingerprint() == stored.fingerprints[twin.id]:
                hidden = redactor.with_masks_from(
                    hidden, twin
                )  # masked attempts cannot show a secret
            run.add_case(hidden, case.fingerprint())
            if twin and _had_input(stored.result(twin.id), redactor.case(twin), hidden):
                attempts = stored.result(twin.id).attempts
                same_checks = same_settings and _is_unedited(case, stored.fingerprints[twin.id])
            else:
                attempts, same_checks = (
                    _not_run(hidden, stored.manifest.required_trials(case)),
                    False,
                )
            for attempt in attempts:
                attempt.case = hidden.id
                if stored.manifest.remote and not (
                    attempt.capture_level or attempt.steps or attempt.calls
                ):
                    attempt.capture_level = (
                        CAPTURE_NONE  # which run format 1 did not say of a service
                    )
                _score_again(scorer, case, attempt, same_checks)
                line, revised = redactor.line_and_case(attempt, run.cases[hidden.id])
                run.cases[hidden.id] = revised or run.cases[hidden.id]
                run.add_line(hidden.id, line)
    refuse_unknown_keys(run.summary.name_usage)
    if any(MASK.encode() in line for line in stored.lines()):
        run.manifest.report(note("rescored_on_masks", _REDACTED))
    return run


def _report_on_file(manifest: Manifest, golden: GoldenSet, redactor: Redactor) -> None:
    """Put the doubts about today's golden file in place of those about the file as it was."""
    kept = [each for each in manifest.diagnostics if each.code not in FILE_DOUBTS]
    todays = [replace(each, text=redactor.text(each.text)) for each in golden.diagnostics]
    manifest.diagnostics = tuple(dict.fromkeys([*kept, *todays]))


def _had_input(result: CaseResult, then: Case, now: Case) -> bool:
    """`meta` counts where a fixture took it."""
    is_same = to_plain(then.meta) == to_plain(now.meta)
    is_same = is_same or not any("meta" in each.seeds for each in result.attempts)
    return is_same and then.input_digest() == now.input_digest()


def _is_unedited(case: Case, fingerprint: str) -> bool:
    names = {name for written in written_checks(case) for name in written}
    return case.fingerprint() == fingerprint and not names & _DEFINED_ELSEWHERE


def _score_again(scorer: Scorer, case: Case, attempt: Attempt, same_checks: bool) -> None:
    """A result on masks counts only where the same checks gave it on the real values."""
    before = [score.passed for score in attempt.scores]
    scorer.score(case, attempt, attempt.scores, masked=not same_checks)
    if same_checks and [score.passed for score in attempt.scores] != before:
        scorer.score(case, attempt, masked=True)


def _not_run(case: Case, trials: int) -> list[Attempt]:
    failure = Failure("the run did not have this input, so it needs `ageval run`", kind="other")
    return [Attempt(case.id, "unscored", n, error=failure) for n in range(trials)]
