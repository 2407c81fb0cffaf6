"""Applying today's checks to a stored run's attempts."""

from dataclasses import replace

from ageval.analysis.run import Run
from ageval.analysis.unknown_names import refuse_unknown_keys
from ageval.cases import Case
from ageval.checks import Scorer
from ageval.errors import AgevalError
from ageval.golden.selection import GoldenSet
from ageval.records import Attempt, Failure, encode
from ageval.redaction import MASK, Redactor
from ageval.settings import Project
from ageval.targets.names import environment, project_variables

_REDACTED = "Some values were redacted: the checks now saw only their masks."


def rescore(stored: Run, golden: GoldenSet, project: Project) -> Run:
    if not stored.manifest.id:
        raise AgevalError("A baseline holds no outputs to score again. Name a stored run.")
    settings, cases = project.settings, golden.required()
    with environment(project_variables(project, project.root)):
        scorer = Scorer(project.root, settings.judge, settings.refusal_markers)
        scorer.prepare(cases)
        redactor = Redactor(settings.redact)
        partial = bool(golden.selection or stored.manifest.selection)
        run = Run(replace(stored.manifest, judge=scorer.judge_name, selection=partial))
        for case in cases:
            hidden = redactor.case(case)
            if hidden.id not in stored.cases and stored.manifest.selection:
                continue
            run.add_case(hidden, case.fingerprint())
            for attempt in _attempts(stored, hidden):
                _score_again(scorer, case, attempt)
                run.add_line(hidden.id, redactor.line(attempt))
    refuse_unknown_keys(run.summary.spelling)
    if any(MASK.encode() in line for line in stored.lines()):
        run.manifest.warnings = tuple(dict.fromkeys((*run.manifest.warnings, _REDACTED)))
    return run


def _score_again(scorer: Scorer, case: Case, attempt: Attempt) -> None:
    """The first checks saw the real values, so a new status may come from the masks alone."""
    before, is_redacted = attempt.status, MASK.encode() in encode(attempt)
    scorer.score(case, attempt, attempt.scores)
    if is_redacted and attempt.status not in (before, "unscored"):
        attempt.error = Failure("its values were redacted, so it needs `ageval run`", kind="other")
        scorer.score(case, attempt)


def _attempts(stored: Run, case: Case) -> list[Attempt]:
    if case.id in stored.cases and stored.cases[case.id].input_digest() == case.input_digest():
        return stored.result(case.id).attempts
    failure = Failure("the run did not have this input, so it needs `ageval run`", kind="other")
    return [Attempt(case.id, "unscored", n, error=failure) for n in range(stored.manifest.trials)]
