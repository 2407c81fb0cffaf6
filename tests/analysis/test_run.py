import ageval
from ageval.analysis import run as runs
from tests.analysis.test_gate import CASES, Script


def test_a_run_that_is_held_compressed_gives_the_same(monkeypatch):
    plain = ageval.run(Script(a="PFP"), CASES, trials=3)
    monkeypatch.setattr(runs, "_MANY_CASES", 2)
    large = runs.Run(plain.manifest)
    for case in CASES:
        large.add_case(case, case.fingerprint())
    for result in plain.results():
        for attempt in result.attempts:
            large.add(attempt)
    assert (large.to_dict(), [*large.lines()]) == (plain.to_dict(), [*plain.lines()])
    assert large.only({"a"}).result("a") == plain.result("a")
    assert sum(map(len, large._lines.values())) < sum(map(len, plain._lines.values())) / 2
