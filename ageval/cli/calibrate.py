"""`ageval calibrate`: how far a judge agrees with people's labels."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import click

from ageval.core.errors import AgevalError
from ageval.core.settings import find_project
from ageval.core.values import brief, plural
from ageval.workflows.calibrate import Calibration, Comparison, Labelled, from_file, from_judge

_EXAMPLES = """\b
Examples:
  ageval calibrate labels.jsonl --rubric "The answer is polite."
  ageval calibrate graded.csv --label person --verdict judge"""
_INCONCLUSIVE = 3


@click.command("calibrate", epilog=_EXAMPLES)
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--label", default="label", metavar="KEY", help="The field with people's labels.")
@click.option("--verdict", metavar="KEY", help="The field with recorded verdicts: ask no judge.")
@click.option("--input", default="input", metavar="KEY", help="The field with the input.")
@click.option("--answer", default="answer", metavar="KEY", help="The field with the answer.")
@click.option("--rubric", help="As in a judge check: your own words, reference or quality.")
@click.option("--scale", type=(float, float), metavar="LOW HIGH", help="The rubric's scale.")
@click.option("--min", type=float, metavar="SCORE", help="The lowest score that passes.")
@click.option("--encoding", default="utf-8", metavar="NAME", help="The file's text encoding.")
@click.option("--format", type=click.Choice(["terminal", "json"]), default="terminal")
def command(
    file: Path,
    label: str,
    verdict: str | None,
    input: str,
    answer: str,
    encoding: str,
    format: str,
    **judge: object,
) -> None:
    """Compare a judge's verdicts with people's labels.

    FILE is in any format of golden sets; a KEY may be a dotted path. Without --verdict, the
    project's judge grades each record's answer.
    """
    options = {name: value for name, value in judge.items() if value is not None}
    if verdict and options:
        raise AgevalError(f"--verdict asks no judge, so --{min(options)} does nothing. Drop one.")
    labelled = Labelled(file, encoding, label, input, [verdict or answer])
    for warning in labelled.warnings:
        click.echo(f"Warning: {warning}", err=True)
    with redirect_stdout(sys.stderr):  # the user's own model may print
        if verdict:
            result = from_file(labelled, verdict)
        else:
            result = from_judge(labelled, find_project(), options, input, answer)
    if format == "json":
        click.echo(json.dumps(result.to_dict(), ensure_ascii=False, indent=2))
    else:
        click.echo("\n".join(_lines(result)))
    if result.unscored:
        raise click.exceptions.Exit(_INCONCLUSIVE)


def _lines(result: Calibration) -> Iterator[str]:
    total = len(result.compared)
    kappa = "undefined (only one label)" if result.kappa is None else f"{result.kappa:.3f}"
    agreement = f"{result.agreed / total:.2f} ({result.agreed:,} of {total:,})"
    yield f"Agreement {agreement}      Cohen's kappa {kappa}"
    if result.no_verdict:
        yield f"No verdict on {plural(result.no_verdict, 'record')}: each counts as a disagreement."
    for title, rows in (("Disagreements", result.disagreements), ("Not asked", result.unscored)):
        if rows:
            yield f"\n{title}"
            yield from map(_row, rows)


def _row(row: Comparison) -> str:
    name = f"line {row.line}" if row.id is None else brief(row.id)
    verdicts = f"label {brief(row.label)}, judge {brief(row.verdict or 'none')}"
    reason = f"\n      {brief(row.reason, 400)}" if row.reason else ""
    return f"  {name:<10}  {verdicts:<22}  {row.input}".rstrip() + reason
