"""Probes: making them, sending them, reporting what they found, and promoting them to cases.

A probe is a new question in the form of a case that has checks but no expectation. It runs like
any other case, and its runs are stored apart from those of the golden set. Its first tag is its
category, and its id comes from its text, so that no question is asked twice.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ageval.analysis.run import Run
from ageval.analysis.spending import Spending
from ageval.core.answers import find_answer
from ageval.core.cases import Case
from ageval.core.diagnostics import note
from ageval.core.errors import AgevalError, suggest
from ageval.core.records import CaseResult, NodePath
from ageval.core.relative_paths import relative_path
from ageval.core.settings import SETTINGS_FILE, ProbeSettings, Project
from ageval.datasets.files import DataFile
from ageval.datasets.golden.columns import WHOLE, build_input, normalize_name
from ageval.datasets.golden.loading import GoldenSet, read_golden
from ageval.storage.find import read_baseline
from ageval.storage.runs import StorageOptions, new_run_folder, read_case_records, read_run
from ageval.workflows.monitor.history import PROBES, RUNS, ListedRun, RunListing, list_runs
from ageval.workflows.monitor.questions import (
    COPIED_KEYS,
    QUESTIONS_PER_PROMPT,
    author_settings,
    input_texts,
    open_author,
    probe_id,
    question_text,
    repeating_ids,
    write_questions,
)
from ageval.workflows.validate import refuse_bad_checks

if TYPE_CHECKING:
    from ageval.execution.session import Session
    from ageval.execution.variant import Variant

_WRITTEN_BY_MODEL = "model-labelled"  # a probe's origin
_DEFAULT_CATEGORY = "other"

_ProbeRecord = dict[str, Any]  # a probe's case, as it is stored


def _read_probes(listing: RunListing) -> Iterator[tuple[ListedRun, list[_ProbeRecord]]]:
    """Yield each run with its probes, and warn of any run whose probes cannot be read."""
    for run in listing.runs:
        try:
            records = [record for record, _ in read_case_records(run.folder)]
        except AgevalError as error:
            listing.warn_of_skipped(run.folder, error)
        else:
            yield run, records


# Making and sending probes


class ProbeMaker:
    """Makes probes that repeat no golden case, no earlier probe and none of each other.

    What it had to leave out is explained in `warnings`.
    """

    def __init__(
        self, project: Project, golden: Sequence[Case], categories: Sequence[str] = ()
    ) -> None:
        self._project = project
        self._golden = golden
        self._settings = project.settings.probe or ProbeSettings()
        self._refuse_bad_settings(categories)
        self._chosen_categories = list(dict.fromkeys(categories))
        self._earlier: list[_ProbeRecord] = []
        for run, records in _read_probes(list_runs(project.root, PROBES)):
            # A probe that was never answered, as when the service was down, may be sent again.
            self._earlier += [
                record for record in records if run.status(record["id"]) != "unscored"
            ]
        self._seen_ids = {record["id"] for record in self._earlier}
        for case in golden:
            self._seen_ids |= {case.id, *repeating_ids(case.inputs)}
        self._common_input = _common_input(golden)
        self.warnings: list[str] = []

    def _refuse_bad_settings(self, chosen_categories: Sequence[str]) -> None:
        known = self._settings.categories
        checks = [*self._project.settings.checks, *self._settings.checks]
        for category in known.values():
            checks += category.checks
        refuse_bad_checks(checks, self._project.root)
        for name in chosen_categories:
            if known and name not in known:
                raise AgevalError(f"There is no category {name!r}. {suggest(name, known)}")

    def from_model(self, count: int, timeout: float | None) -> list[Case]:
        """Return up to `count` probes that a model writes, spread over the categories."""
        author = author_settings(self._project)
        probes = []
        with open_author(author, self._project, timeout) as ask:
            key = self._question_key()
            for category, share in self._share_out(count).items():
                topic = self._describe_topic(category)
                earlier = self._earlier_questions(category)
                questions = write_questions(ask, topic, share, earlier, self._seen_ids)
                if len(questions) < share:
                    self.warnings.append(
                        f"{category}: the model wrote {len(questions)} of {share} new questions. "
                        "The rest were repeats or no questions. Say more in `about`, or try "
                        "another model."
                    )
                origin = {"origin": _WRITTEN_BY_MODEL, "model": author.model}
                for question in questions:
                    case = Case(input=build_input({key: question}))
                    probes.append(self._make_probe(case, category, origin))
        return probes

    def prompts_for(self, count: int) -> int:
        """Return how many calls the model needs to write so many probes, if none is a repeat."""
        return sum(-(-share // QUESTIONS_PER_PROMPT) for share in self._share_out(count).values())

    def _share_out(self, count: int) -> dict[str, int]:
        """Divide a count among the categories. The remainder goes to those that had the fewest."""
        categories = self._chosen_categories or list(self._settings.categories)
        if not categories:
            raise AgevalError(
                f"No categories. Add [probe.categories.NAME] to {SETTINGS_FILE}, "
                "or pass --category."
            )
        sent_before = Counter(record["tags"][0] for record in self._earlier)
        share, remainder = divmod(count, len(categories))
        shares = dict.fromkeys(categories, share)
        for category in sorted(categories, key=lambda name: sent_before[name])[:remainder]:
            shares[category] += 1
        return shares

    def _describe_topic(self, category: str) -> str:
        settings = self._settings.categories.get(category)
        about = f" ({settings.about})" if settings and settings.about else ""
        return f"You test an assistant. {self._settings.about}\nCategory: {category}{about}"

    def _earlier_questions(self, category: str) -> list[str]:
        """Return what a model wrote before. Real users' questions are never shown to the model."""
        return [
            question_text([record["input"]], record["meta"])
            for record in self._earlier
            if record["tags"][0] == category and record["meta"]["origin"] == _WRITTEN_BY_MODEL
        ]

    def _question_key(self) -> str:
        """Return the input key that takes a question: as set, or the golden set's only one."""
        if self._settings.input:
            return self._settings.input
        shapes = {_input_keys(value) for value in _first_inputs(self._golden)}
        if not shapes:
            return WHOLE
        if len(shapes) == 1:
            keys = shapes.pop()
            if len(keys) == 1:
                return keys[0]
        raise AgevalError(
            "The golden set does not show which key of the input takes a question. "
            f'Set input = "KEY" under [probe] in {SETTINGS_FILE}.'
        )

    def from_file(
        self, path: Path, columns: Sequence[str], encoding: str, count: int | None
    ) -> list[Case]:
        """Return up to `count` probes from a file of real questions, taking categories in turn."""
        if len(self._chosen_categories) > 1:
            raise AgevalError("With --from, --category is that of all its questions. Give one.")
        cases = self._drop_empty(self._read_questions(path, columns, encoding), path)
        by_category: dict[str, list[Case]] = defaultdict(list)
        repeats = 0
        for case in cases:
            question_id = probe_id(case.inputs)
            if question_id in self._seen_ids:
                repeats += 1
                continue
            self._seen_ids.add(question_id)
            category = self._choose_category(case)
            origin = {"origin": "traffic", "file": path.name}
            by_category[category].append(self._make_probe(case, category, origin))
        if repeats:
            self.warnings.append(f"Left out as repeats: {repeats:,} of {len(cases):,} in {path}.")
        interleaved = chain.from_iterable(zip_longest(*by_category.values()))
        return [probe for probe in interleaved if probe is not None][:count]

    def _read_questions(self, path: Path, columns: Sequence[str], encoding: str) -> list[Case]:
        """Read a text file with a question on each line, or a file in a golden set's format."""
        if path.suffix.lower() != ".txt":
            root = self._project.root
            return read_golden(path, input=columns, encoding=encoding, root=root).cases
        if columns:
            raise AgevalError(
                f'{path} has no columns for --input. Set input = "KEY" under [probe] instead.'
            )
        source = DataFile(path, encoding)
        key = self._question_key()
        questions = []
        with source.reading():
            questions = [line.strip() for line in source.lines() if line.strip()]
        source.raise_problems()
        return [Case(input=build_input({key: question})) for question in questions]

    def _drop_empty(self, cases: list[Case], path: Path) -> list[Case]:
        kept = [case for case in cases if "".join(input_texts(case.inputs)).strip()]
        if not kept:
            raise AgevalError(f"{path} holds no questions. Check the file, and --input.")
        if empty := len(cases) - len(kept):
            self.warnings.append(f"Left out as empty: {empty:,} of {len(cases):,} in {path}.")
        return kept

    def _choose_category(self, case: Case) -> str:
        """Return the category that was asked for, or that a tag names, or else the first tag."""
        if self._chosen_categories:
            return self._chosen_categories[0]
        categories = {normalize_name(name): name for name in self._settings.categories}
        for tag in map(normalize_name, case.tags):
            if tag in categories:
                return categories[tag]
        return case.tags[0] if case.tags else _DEFAULT_CATEGORY

    def _make_probe(self, case: Case, category: str, origin: dict[str, str]) -> Case:
        """Return a probe with only what the target is given: a logged answer is no expectation."""
        probe_input = case.input
        meta: dict[str, Any] = origin
        if copied := self._missing_input(case.input):
            probe_input = case.input | copied
            meta = {**origin, COPIED_KEYS: list(copied)}
        return Case(
            id=probe_id(case.inputs),
            input=probe_input,
            turns=tuple(replace(turn, expect={}, checks=()) for turn in case.turns),
            config=case.config,
            context=case.context,
            checks=self._checks_for(category),
            tags=(category,),
            meta=meta,
        )

    def _checks_for(self, category: str) -> tuple[dict[str, Any], ...]:
        """Return the checks of the project, of all probes and of one category, without repeats."""
        checks = [*self._project.settings.checks, *self._settings.checks]
        if category in self._settings.categories:
            checks += self._settings.categories[category].checks
        if any("refuses" in check for check in checks):  # no answer could pass both
            checks = [check for check in checks if "no_refusal" not in check]
        unique: list[dict[str, Any]] = []
        for check in checks:
            if check not in unique:
                unique.append(check)
        return tuple(unique)

    def _missing_input(self, probe_input: Any) -> dict[str, Any]:
        """Return the keys that every golden case gives and this input lacks, with values.

        Without them the target would raise, and the fault would be the probe's.
        """
        if not (isinstance(probe_input, dict) and probe_input.keys() & self._common_input.keys()):
            return {}
        return {key: value for key, value in self._common_input.items() if key not in probe_input}


def _first_inputs(cases: Sequence[Case]) -> list[Any]:
    return [case.inputs[0] for case in cases if case.inputs]


def _common_input(golden: Sequence[Case]) -> dict[str, Any]:
    """Return the keys that every case's input has, with the first case's values."""
    inputs = _first_inputs(golden)
    if not inputs or not all(isinstance(value, dict) for value in inputs):
        return {}
    common_keys = set(inputs[0]).intersection(*inputs)
    return {key: value for key, value in inputs[0].items() if key in common_keys}


def _input_keys(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return (WHOLE,)
    if isinstance(value, dict):
        return tuple(sorted(value))
    return ()


def send_probes(
    session: "Session", variant: "Variant", probes: list[Case], warnings: Sequence[str]
) -> Run:
    """Run the probes, and store the run under `PROBES`, with warnings on what was left out."""
    storage = StorageOptions(out=new_run_folder(session.project.root, PROBES))
    notes = [note("probes_left_out", text) for text in warnings]
    return replace(session, storage=storage).run(variant, GoldenSet(probes, diagnostics=notes))


# What probes found


def probe_findings(
    run: Run | None, listing: RunListing, project: Project, spent: Spending | None = None
) -> dict[str, Any]:
    """Return the JSON of `ageval probe`: one run in full, and each listed run by category."""
    results = list(run.results()) if run else []
    warnings = [*run.manifest.doubts, *run.manifest.warnings] if run else []
    new_paths = None
    if run and any(result.typical.path for result in results):
        try:
            new_paths = _find_new_paths(results, _last_golden_run(run.manifest.target, project))
        except AgevalError as error:
            warnings.append(f"Paths were not compared with those of the golden set. {error}")
    run_rows = [
        {**listed.heading, "categories": _count_by_category(listed, records)}
        for listed, records in _read_probes(listing)
    ]
    return {
        "format": 1,
        "run": relative_path(run.location) if run and run.location else None,
        "target": run.manifest.target if run else None,
        "probes": [_probe_row(result) for result in results],
        "new_paths": new_paths,
        "runs": run_rows,
        "spent": (spent or Spending()).to_dict(),
        "warnings": warnings + listing.warnings,
    }


def latest_findings(listing: RunListing, project: Project) -> dict[str, Any]:
    """Return the findings of the last listed run, with the trend of that run's target alone."""
    last = listing.runs[-1]
    same_target = [run for run in listing.runs if run.manifest.target == last.manifest.target]
    return probe_findings(read_run(last.folder), replace(listing, runs=same_target), project)


def _probe_row(result: CaseResult) -> dict[str, Any]:
    case, attempt = result.case, result.typical
    output = attempt.output
    return {
        "id": case.id,
        "category": case.tags[0],
        "origin": case.meta["origin"],
        "question": question_text(case.inputs, case.meta),
        "status": result.status,
        "reasons": attempt.reasons,
        "answer": find_answer(output),
        "sources": output.get("sources") if isinstance(output, dict) else None,
        "path": list(attempt.path),
        "ms": attempt.ms,
    }


def _count_by_category(run: ListedRun, records: list[_ProbeRecord]) -> dict[str, Any]:
    statuses_by_category: dict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        statuses_by_category[record["tags"][0]][run.status(record["id"])] += 1
    return {
        category: {
            "probes": statuses.total(),
            "flagged": statuses["fail"],
            "errors": statuses["error"] + statuses["unscored"],
        }
        for category, statuses in sorted(statuses_by_category.items())
    }


def _last_golden_run(target: str, project: Project) -> Run:
    """Return the target's last run in which every case was scored, or else the baseline."""
    for run in reversed(list_runs(project.root, RUNS, target).runs):
        if run.covers_golden_set and "unscored" not in run.totals.not_passing.values():
            return read_run(run.folder)
    name = project.settings.baseline
    return read_baseline(project.root / name, name)


def _find_new_paths(probes: list[CaseResult], golden: Run) -> list[dict[str, Any]]:
    """Return the paths that probes took and no golden case did, the commonest first."""
    golden_paths: set[NodePath] = set()
    for result in golden.results():
        golden_paths.update(attempt.path for attempt in result.attempts)
    ids_by_path: dict[NodePath, list[str]] = defaultdict(list)
    for result in probes:
        attempt = result.typical
        if attempt.error is None and attempt.path not in golden_paths:  # an error cuts a path short
            ids_by_path[attempt.path].append(result.case.id)
    paths = sorted(ids_by_path, key=lambda path: (-len(ids_by_path[path]), path))
    return [{"path": list(path), "probes": ids_by_path[path]} for path in paths]


# Promoting probes to cases


def probes_as_cases(
    root: Path, ids: Sequence[str], flagged: bool, tags: Sequence[str], ticket: str | None
) -> list[Case]:
    """Return stored probes as cases for the golden set.

    These are the probes with the given ids and, with `flagged`, all that failed or raised in the
    last run.
    """
    chosen = _choose_probes(list_runs(root, PROBES), ids, flagged)
    folders = {listed.folder for listed in chosen.values()}
    runs = {folder: read_run(folder) for folder in folders}
    cases = []
    for case_id, listed in chosen.items():
        result = runs[listed.folder].result(case_id)
        probe = result.case
        meta = {**probe.meta, "probe_run": listed.folder.name, "target": listed.manifest.target}
        checks = _checks_to_keep(result)
        cases.append(
            replace(probe, checks=checks, tags=(*probe.tags, *tags), ticket=ticket, meta=meta)
        )
    return cases


def _choose_probes(listing: RunListing, ids: Sequence[str], flagged: bool) -> dict[str, ListedRun]:
    """Return each chosen probe's id, with the last run that sent it."""
    if not listing.runs:
        raise AgevalError("There are no probes yet. Run `ageval probe` first.")
    run_by_id = {}
    for run, records in _read_probes(listing):
        for record in records:
            run_by_id[record["id"]] = run
    for case_id in ids:
        if case_id not in run_by_id:
            raise AgevalError(f"There is no probe {case_id!r}. {suggest(case_id, run_by_id)}")
    chosen = list(ids)
    if flagged:
        last = listing.runs[-1]
        chosen += [case_id for case_id in run_by_id if last.status(case_id) in ("fail", "error")]
    return {case_id: run_by_id[case_id] for case_id in chosen}


def _checks_to_keep(result: CaseResult) -> tuple[dict[str, object], ...]:
    """Return the checks that a probe failed. One that failed none, or raised, keeps them all."""
    checks, attempt = result.case.checks, result.typical
    if attempt.status != "fail":
        return checks
    scored = zip(checks, attempt.scores, strict=True)
    return tuple(check for check, score in scored if score.passed is False)


def golden_ids_by_probe_id(golden: Iterable[Case]) -> dict[str, str]:
    """Return, for each probe that would repeat a golden case, the id of that case."""
    by_question = {}
    by_own_id = {}
    for case in golden:
        by_question.update(dict.fromkeys(repeating_ids(case.inputs), case.id))
        by_own_id[case.id] = case.id
    return by_question | by_own_id
