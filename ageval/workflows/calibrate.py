"""How far a judge's verdicts agree with people's labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from ageval.checks import Scorer
from ageval.checks.judge.rubrics import build_rubric
from ageval.checks.registry import parse_check
from ageval.core.cases import Case
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import Attempt, Call, Score
from ageval.core.redaction import Redactor
from ageval.core.settings import SETTINGS_FILE, Project
from ageval.core.values import MISSING, brief, canonical_json, lookup, to_plain
from ageval.datasets.files import DataFile, format_location
from ageval.datasets.golden.loading import read_file
from ageval.datasets.golden.tables import DataTable, HeaderSpec, describe_ragged_row, iter_data_rows
from ageval.targets.variables import project_variables, with_variables

_BINARY = {
    **dict.fromkeys(("pass", "true", "yes", "1"), "pass"),
    **dict.fromkeys(("fail", "false", "no", "0"), "fail"),
}
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d\d?)?")
_SUBSCRIPT = re.compile(r"""\[["']?(.*?)["']?\]""")


@dataclass(frozen=True)
class Comparison:
    """One record's label beside the judge's verdict."""

    line: int
    id: str | None
    input: str  # its start, for a person to know the record by
    label: str
    verdict: str | None  # None: the judge gave none
    reason: str = ""


@dataclass(frozen=True)
class Calibration:
    """Every record's label beside its verdict, and the figures that follow."""

    compared: list[Comparison]
    unscored: list[Comparison]  # the judge could not be asked, so nothing is known
    warnings: list[str]  # about the file

    @property
    def disagreements(self) -> list[Comparison]:
        return [each for each in self.compared if each.label != each.verdict]

    @property
    def agreed(self) -> int:
        return len(self.compared) - len(self.disagreements)

    @property
    def no_verdict(self) -> int:
        return sum(each.verdict is None for each in self.compared)

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa. None where both always say the same one thing, as chance would too."""
        total = len(self.compared)
        verdicts = Counter(each.verdict for each in self.compared)
        by_chance = sum(verdicts[each.label] for each in self.compared)
        room = total * total - by_chance
        return (self.agreed * total - by_chance) / room if room else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "total": len(self.compared),
            "agreed": self.agreed,
            "agreement": self.agreed / len(self.compared),
            "kappa": self.kappa,
            "no_verdict": self.no_verdict,
            "disagreements": [asdict(each) for each in self.disagreements],
            "unscored": [asdict(each) for each in self.unscored],
            "warnings": self.warnings,
        }


class Labelled:
    """A file of labelled records."""

    def __init__(
        self, path: Path, encoding: str, label: str, input: str, others: Sequence[str] = ()
    ) -> None:
        """`others` are the fields of the answer and the verdict, which a table may lack."""
        self.path = path
        self._source = DataFile(path, encoding)
        self._input = input
        self._records: list[tuple[int, Any]] = []
        with self._source.reading():
            wanted = HeaderSpec([label], "Name the labels' column with --label.")
            content = read_file(self._source, wanted, lambda it: _value(it, label) is not MISSING)
            if isinstance(content, DataTable):
                content = self._rows(
                    content, [label, input, *others, "id", "reference", "evidence"]
                )
            self._records = [(line, to_plain(each)) for line, each in content]
        self._source.raise_problems()
        if not self._records:
            raise AgevalError(f"{path} is empty. Add records with a label.")
        self.labels = [str(_category(each)) for each in self.required(label, "--label")]
        self.warnings = self._source.warnings()

    def _rows(self, table: DataTable, keys: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
        """A table's rows as records, in which each of the keys finds its column."""
        try:
            used = {key: table.index(key) for key in keys if table.has(key)}
        except AgevalError as error:
            self._source.give_up(table.line, str(error))
        columns = {name.strip(): at for at, name in enumerate(table.names) if name.strip()} | used
        inputs = [used[self._input]] if self._input in used else []
        width = max(columns.values()) + 1
        for line, cells in iter_data_rows(self._source, table, inputs, used.values()):
            if "".join(cells[width:]).strip():
                self._source.problem(line, describe_ragged_row(cells, width))
            texts = [cell if cell.strip() else "" for cell in cells] + [""] * width
            yield line, {key: texts[at] for key, at in columns.items()}

    def optional(self, key: str) -> list[Any]:
        return [None if value in (MISSING, "") else value for value in self._values(key)]

    def named(self, key: str, flag: str) -> list[Any]:
        """A field that some records may lack, but not all."""
        if all(value is MISSING for value in self._values(key)):
            first = self._records[0][1]
            fix = suggest(key, first if isinstance(first, dict) else ())
            raise AgevalError(f"No record of {self.path} has {key!r}. Name it with {flag}. {fix}")
        return self.optional(key)

    def required(self, key: str, flag: str) -> list[Any]:
        values = self.named(key, flag)
        lines = [line for (line, _), v in zip(self._records, values, strict=True) if v is None]
        if lines:
            raise AgevalError(f"{format_location(self.path, lines)}: {key!r} is empty. Fill it in.")
        return values

    def beside(self, labels: Sequence[str], verdicts: Sequence[str | None]) -> list[Comparison]:
        ids = [None if each is None else str(each) for each in self.optional("id")]
        inputs = ["" if each is None else _gist(each) for each in self.optional(self._input)]
        lines = [line for line, _ in self._records]
        return [Comparison(*row) for row in zip(lines, ids, inputs, labels, verdicts, strict=True)]

    def _values(self, key: str) -> list[Any]:
        return [_value(record, key) for _, record in self._records]


def _value(record: Any, key: str) -> Any:
    value = lookup(record, key)
    return lookup(record, _SUBSCRIPT.sub(r".\1", key)) if value is MISSING else value


def _gist(value: Any) -> str:
    return brief(" ".join(value.split()) if isinstance(value, str) else value, 60)


def _category(value: Any) -> str | None:
    """The same for 2, 2.0 and "2", and for `Pass` and `pass`."""
    if value is None:
        return None
    text = value if isinstance(value, str) else canonical_json(value)
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    return f"{Decimal(text).normalize():f}" if _NUMBER.fullmatch(text) else text


def from_file(file: Labelled, verdict: str) -> Calibration:
    labels = file.labels
    verdicts = [_category(each) for each in file.named(verdict, "--verdict")]
    if _BINARY.keys() >= set(labels):
        labels = [_BINARY[each] for each in labels]
        verdicts = [each and _BINARY.get(each, each) for each in verdicts]
    return Calibration(file.beside(labels, verdicts), [], file.warnings)


def from_judge(
    file: Labelled, project: Project, options: dict[str, Any], input: str, answer: str
) -> Calibration:
    """Ask the project's judge about each record, just as a run's `judge` check would."""
    if project.settings.judge is None:
        raise AgevalError(
            f"No judge is set. Add [judge] with a model to {SETTINGS_FILE}, or name the field that "
            "holds its recorded verdicts with --verdict."
        )
    common = [each for each in project.settings.checks if "judge" in each]
    written = common[0] if common and "rubric" not in options else {"judge": {}}
    options = {**parse_check(written, project.root).arguments, **options}
    options.pop("key", None)  # the record holds the answer itself
    scale = build_rubric(**parse_check({"judge": options}, project.root).arguments).scale
    binary = _BINARY.keys() >= set(file.labels)
    if not binary:
        _refuse_labels_off_scale(file, scale)
    scores = _ask(project, _cases(file, options, input, answer))
    labels = [_BINARY[each] for each in file.labels] if binary else file.labels
    rows = file.beside(labels, [_verdict(score, binary) for score in scores])
    compared: list[Comparison] = []
    unscored: list[Comparison] = []
    for row, score in zip(rows, scores, strict=True):
        asked = score.passed is not None or score.digest is not None
        (compared if asked else unscored).append(replace(row, reason=score.reason))
    if not compared:
        raise AgevalError(f"The judge gave no reply for any record: {unscored[0].reason}")
    return Calibration(compared, unscored, file.warnings)


def _refuse_labels_off_scale(file: Labelled, scale: tuple[float, float]) -> None:
    for label in file.labels:
        if not (re.fullmatch(r"-?\d+(\.\d+)?", label) and scale[0] <= float(label) <= scale[1]):
            raise AgevalError(
                f"{file.path} has the label {label!r}. Label every record pass or fail, or every "
                f"record with a score from {scale[0]:g} to {scale[1]:g}."
            )


def _cases(
    file: Labelled, options: dict[str, Any], input: str, answer: str
) -> Iterator[tuple[Case, Attempt]]:
    asked, answers = file.required(input, "--input"), file.named(answer, "--answer")
    rows = zip(asked, answers, file.optional("reference"), file.optional("evidence"), strict=True)
    for question, reply, reference, evidence in rows:
        check = {**options, **({} if reference is None else {"reference": reference})}
        text = reply if reply is None or isinstance(reply, str) else canonical_json(reply)
        found = evidence if isinstance(evidence, list) else [evidence]
        calls = tuple(Call("retriever", "evidence", result=each) for each in found)
        case = Case(input=question, checks=({"judge": check},))
        yield case, Attempt(case.id, "unscored", output=text, outside=calls)


def _ask(project: Project, cases: Iterator[tuple[Case, Attempt]]) -> list[Score]:
    scores = []
    with with_variables(project_variables(project)):
        scorer = Scorer(project.root, project.settings.judge)
        redactor = Redactor(project.settings.redact)  # a server's error may quote the key
        for case, attempt in cases:
            scorer.score(case, attempt)
            scores += [replace(each, reason=redactor.text(each.reason)) for each in attempt.scores]
    return scores


def _verdict(score: Score, binary: bool) -> str | None:
    if score.passed is None:
        return None
    return _category(("pass" if score.passed else "fail") if binary else score.value)
