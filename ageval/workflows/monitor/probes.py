"""Probes: new questions as cases with no expectation, run like any other and stored apart."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from ageval import checks
from ageval.core.cases import Case
from ageval.core.errors import AgevalError, suggest
from ageval.core.settings import SETTINGS_FILE, ProbeSettings, Project
from ageval.datasets.files import DataFile
from ageval.datasets.golden.columns import WHOLE, build_input, normalize_name
from ageval.datasets.golden.loading import read_golden
from ageval.storage.runs import read_case_records
from ageval.workflows.monitor.questions import (
    LENT,
    ids_within,
    probe_id,
    question_of,
    texts_in,
    write_questions,
)
from ageval.workflows.monitor.stored import Entry, Shelf

MODEL_LABELLED = "model-labelled"
UNCATEGORISED = "other"


def stored_probes(shelf: Shelf) -> Iterator[tuple[Entry, list[dict[str, Any]]]]:
    for entry in shelf.entries:
        try:
            yield entry, [fields for fields, _ in read_case_records(entry.folder)]
        except AgevalError as error:
            shelf.skip(entry.folder, error)


class Prober:
    """Makes probes that repeat no golden case, no earlier probe and none of each other."""

    def __init__(
        self, project: Project, golden: Sequence[Case], earlier: Shelf, only: Sequence[str] = ()
    ) -> None:
        self._project, self._golden = project, golden
        self._settings = project.settings.probe or ProbeSettings()
        self._refuse_bad_checks()
        known = self._settings.categories
        for name in only:
            if known and name not in known:
                raise AgevalError(f"There is no category {name!r}. {suggest(name, known)}")
        self._only = list(dict.fromkeys(only))
        # One that was never answered, as when the service was down, may be sent again.
        self._earlier = [
            fields
            for entry, probes in stored_probes(earlier)
            for fields in probes
            if entry.status(fields["id"]) != "unscored"
        ]
        self._seen = {name for case in golden for name in (case.id, *ids_within(case.inputs))}
        self._seen.update(fields["id"] for fields in self._earlier)
        self._usual = _usual_keys(golden)
        self.warnings: list[str] = []

    def _refuse_bad_checks(self) -> None:
        root, written = self._project.root, [*self._project.settings.checks, *self._settings.checks]
        written += [check for each in self._settings.categories.values() for check in each.checks]
        found = [problem for check in written for problem in checks.problems(check, root)]
        if found:
            raise AgevalError("\n".join(f"{root / SETTINGS_FILE}: {problem}" for problem in found))

    def from_model(self, ask: Callable[[str], str], model: str, count: int) -> list[Case]:
        key, probes = self._input_key(), []
        for category, share in self._shares(count).items():
            topic, earlier = self._topic(category), self._written_before(category)
            questions = write_questions(ask, topic, share, earlier, self._seen)
            if len(questions) < share:
                self.warnings.append(
                    f"{category}: the model wrote {len(questions)} of {share} new questions. The "
                    "rest were repeats or no questions. Say more in `about`, or try another model."
                )
            origin = {"origin": MODEL_LABELLED, "model": model}
            cases = (Case(input=build_input({key: question})) for question in questions)
            probes += [self._probe(case, category, origin) for case in cases]
        return probes

    def _shares(self, count: int) -> dict[str, int]:
        """What does not divide evenly goes to the categories that have had the fewest."""
        if not (names := self._only or list(self._settings.categories)):
            raise AgevalError(
                f"No categories. Add [probe.categories.NAME] to {SETTINGS_FILE}, or pass --category."
            )
        had = Counter(fields["tags"][0] for fields in self._earlier)
        each, rest = divmod(count, len(names))
        favoured = sorted(names, key=had.__getitem__)[:rest]
        return {name: each + (name in favoured) for name in names}

    def _topic(self, category: str) -> str:
        own = self._settings.categories.get(category)
        about = f" ({own.about})" if own and own.about else ""
        return f"You test an assistant. {self._settings.about}\nCategory: {category}{about}"

    def _written_before(self, category: str) -> list[str]:
        """Real users' questions are never shown to the model."""
        return [
            question_of([fields["input"]], fields["meta"])
            for fields in self._earlier
            if fields["tags"][0] == category and fields["meta"]["origin"] == MODEL_LABELLED
        ]

    def _input_key(self) -> str:
        if self._settings.input:
            return self._settings.input
        shapes = {_shape(each) for case in self._golden for each in case.inputs[:1]} or {(WHOLE,)}
        if len(shapes) == 1 and len(keys := shapes.pop()) == 1:
            return keys[0]
        raise AgevalError(
            "The golden set does not show which key of the input takes a question. "
            f'Set input = "KEY" under [probe] in {SETTINGS_FILE}.'
        )

    def from_file(
        self, path: Path, columns: Sequence[str], encoding: str, count: int | None
    ) -> list[Case]:
        if len(self._only) > 1:
            raise AgevalError("With --from, --category is that of all its questions. Give one.")
        cases = self._with_a_question(self._read(path, columns, encoding), path)
        groups: dict[str, list[Case]] = {}
        for case in cases:
            if (name := probe_id(case.inputs)) not in self._seen:
                self._seen.add(name)
                category = self._category_of(case)
                probe = self._probe(case, category, {"origin": "traffic", "file": path.name})
                groups.setdefault(category, []).append(probe)
        if repeats := len(cases) - sum(map(len, groups.values())):
            self.warnings.append(f"Left out as repeats: {repeats:,} of {len(cases):,} in {path}.")
        in_turn = chain.from_iterable(zip_longest(*groups.values()))
        return [probe for probe in in_turn if probe][:count]

    def _read(self, path: Path, columns: Sequence[str], encoding: str) -> list[Case]:
        if path.suffix.lower() != ".txt":
            root = self._project.root
            return read_golden(path, input=columns, encoding=encoding, root=root).cases
        if columns:
            raise AgevalError(
                f'{path} has no columns for --input. Set input = "KEY" under [probe] instead.'
            )
        source, key, lines = DataFile(path, encoding), self._input_key(), []
        with source.reading():
            lines = [line.strip() for line in source.lines() if line.strip()]
        source.raise_problems()
        return [Case(input=build_input({key: line})) for line in lines]

    def _with_a_question(self, cases: list[Case], path: Path) -> list[Case]:
        asked = [case for case in cases if "".join(texts_in(case.inputs)).strip()]
        if not asked:
            raise AgevalError(f"{path} holds no questions. Check the file, and --input.")
        if empty := len(cases) - len(asked):
            self.warnings.append(f"Left out as empty: {empty:,} of {len(cases):,} in {path}.")
        return asked

    def _category_of(self, case: Case) -> str:
        names = {normalize_name(name): name for name in self._settings.categories}
        known = [names[tag] for tag in map(normalize_name, case.tags) if tag in names]
        return next(iter([*self._only, *known, *case.tags]), UNCATEGORISED)

    def _probe(self, case: Case, category: str, origin: dict[str, str]) -> Case:
        """Only what the target is given is kept: a logged answer is no expectation."""
        own = self._settings.categories.get(category)
        given = [*self._project.settings.checks, *self._settings.checks]
        given += own.checks if own else ()
        if any("refuses" in check for check in given):
            given = [check for check in given if "no_refusal" not in check]
        lent = self._lacking(case.input)
        return Case(
            id=probe_id(case.inputs),
            input=case.input | lent if lent else case.input,
            turns=tuple(replace(turn, expect={}, checks=()) for turn in case.turns),
            config=case.config,
            context=case.context,
            checks=tuple(check for at, check in enumerate(given) if check not in given[:at]),
            tags=(category,),
            meta={**origin, LENT: list(lent)} if lent else origin,
        )

    def _lacking(self, given: Any) -> dict[str, Any]:
        """Without a key that every golden case gives, a probe would raise for our own fault."""
        if not (isinstance(given, dict) and given.keys() & self._usual.keys()):
            return {}
        return {key: value for key, value in self._usual.items() if key not in given}


def _usual_keys(golden: Sequence[Case]) -> dict[str, Any]:
    """The keys that every input has, with the first case's values."""
    inputs = [each for case in golden for each in case.inputs[:1]]
    if not inputs or not all(isinstance(each, dict) for each in inputs):
        return {}
    return {key: value for key, value in inputs[0].items() if all(key in each for each in inputs)}


def _shape(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return (WHOLE,)
    return tuple(sorted(value)) if isinstance(value, dict) else ()
