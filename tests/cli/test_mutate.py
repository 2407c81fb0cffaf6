import json

from tests.support import cli, write, write_jsonl

STUBS = """
cases = "golden.jsonl"
target = "tests.mutation.till:agent"

[stubs]
find_order = { returns = { price = 79 } }
refund = { returns = "ok" }
"""
HOSTILE = "<b>a</b> [x](y)"


def project(folder, settings):
    write(folder / "ageval.toml", settings)
    given = {"messages": [{"role": "user", "content": "Refund order 7"}]}
    case = {"id": HOSTILE, "input": given, "checks": [{"contains": "done"}]}
    write_jsonl(folder / "golden.jsonl", [case])


def test_the_report_leads_with_what_to_paste_and_exits_0(tmp_path):
    project(tmp_path, STUBS)
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    reports = [part for kind in ("json", "md", "html") for part in ("--report", f"out.{kind}")]
    done = cli("mutate", "--workers", 2, *reports, cwd=tmp_path, status=0)
    titles = ["Add to the checks of", "No case gets there", "Sentences that made no difference"]
    for text in (
        done.stdout,
        *((tmp_path / f"out.{k}").read_text("utf-8") for k in ("md", "html")),
    ):
        places = [text.index(title) for title in titles]
        assert places == sorted(places)
        assert (HOSTILE in text) == (text is done.stdout)
    pasted = json.loads(done.stdout.splitlines()[3])
    document = json.loads((tmp_path / "out.json").read_text("utf-8"))
    assert {"case": HOSTILE, "check": pasted} in [m["suggestion"] for m in document["mutants"]]
    assert before == {each: each.read_bytes() for each in before}
    assert "never more than" in done.stderr


def test_without_consent_it_exits_2(tmp_path):
    project(tmp_path, STUBS.partition("[stubs]")[0])
    assert "--live-tools" in cli("mutate", cwd=tmp_path, status=2).stderr
