"""A test for each case, and one for the gate.

They relay the JUnit report of a real `ageval diff`, so the two cannot disagree, and the target
shares no modules, signals or event loop with the other tests.
"""

import subprocess
import sys
from collections.abc import Generator, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest
from locket import lock_file

from ageval.errors import AgevalError
from ageval.golden.selection import golden_set
from ageval.redaction import Redactor
from ageval.reports.junit import name_of
from ageval.settings import find_project
from ageval.store.runs import make_home


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session):
        report.result.append(GoldenSet.from_parent(collector, name="ageval", nodeid="ageval"))
    return report


class GoldenSet(pytest.Collector):
    """The project's cases, and the one diff that their tests share."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            self.project = find_project(self.config.invocation_params.dir)
            cases = golden_set(None, self.project).required()
            redactor = Redactor(self.project.settings.redact)
        except AgevalError as error:
            raise self.CollectError(str(error)) from None
        for case in cases:
            name = f"case[{name_of(redactor.case(case).id)}]"
            yield Test.from_parent(self, name=name, case_id=case.id)
        yield Test.from_parent(self, name="gate", case_id=None)
        self._case_ids = [case.id for case in cases]

    @cached_property
    def results(self) -> dict[str | None, ElementTree.Element] | str:
        """By case id, with None for the gate; or why the diff could not be made."""
        wanted = {item.case_id for item in self.session.items if isinstance(item, Test)}
        ids = [each for each in self._case_ids if each in wanted or None in wanted]
        report = self._shared_report([] if None in wanted else [f"--case={each}" for each in ids])
        if not report.startswith("<?xml"):
            return report
        return dict(
            zip([None, *ids], ElementTree.fromstring(report).iter("testcase"), strict=False)
        )

    def _shared_report(self, selection: list[str]) -> str:
        """Under pytest-xdist, the first worker makes the diff for all of them."""
        if not (worker := getattr(self.config, "workerinput", None)):
            return self._report(selection)
        path = make_home(self.project.root) / "pytest.xml"
        stamp = f"\n<!-- {worker['testrunuid']} -->"
        with lock_file(path.with_suffix(".lock")):
            if not (path.exists() and path.read_text("utf-8").endswith(stamp)):
                path.write_text(self._report(selection) + stamp, "utf-8")
            return path.read_text("utf-8").removesuffix(stamp)

    def _report(self, selection: list[str]) -> str:
        command = [sys.executable, "-m", "ageval", "diff", "--format=junit", *selection]
        done = subprocess.run(
            command, cwd=self.project.root, capture_output=True, encoding="utf-8", errors="replace"
        )
        if done.returncode in (0, 1, 3) and done.stdout:
            return done.stdout
        return f"ageval diff exited {done.returncode}\n{done.stderr[-4000:]}"


class Test(pytest.Item):
    """One case, or the gate."""

    parent: GoldenSet

    def __init__(
        self, *, name: str, parent: GoldenSet, case_id: str | None, **options: Any
    ) -> None:
        # Given as text, the id is parsed as those in the cache of --lf are, and so equals them.
        super().__init__(name, parent, nodeid=f"{parent.nodeid}::{name}", **options)
        self.case_id = case_id

    def runtest(self) -> None:
        results = self.parent.results
        if isinstance(results, str):
            pytest.fail(results, pytrace=False)
        for outcome in results[self.case_id]:
            if outcome.tag == "skipped":
                pytest.xfail(outcome.get("message", ""))
            pytest.fail(outcome.text or "", pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return (
            self.parent.project.root / (self.parent.project.settings.cases or ""),
            None,
            self.name,
        )
