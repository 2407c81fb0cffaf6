import json

from tests.environment import till
from tests.support import cli, cli_json, write, write_jsonl

STUBS = """
cases = "golden.jsonl"
target = "tests.workflows.mutate.till:agent"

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


def test_a_service_is_refused_before_anything_is_sent(shop):
    service = '[targets.api]\nurl = "http://127.0.0.1:1/chat"\nanswer = "text"\n'
    write(shop.root / "ageval.toml", 'cases = "golden.jsonl"\n' + service)
    for flags in ((), ("--live-tools",)):
        said = cli("mutate", *flags, cwd=shop.root, status=2).stderr
        assert "api runs elsewhere" in said and "runs first" not in said


def test_a_fault_that_changes_only_the_world_is_unchecked(shop):
    till.fill(shop)
    program = """
        from tests.graphs import chain
        def pay(state, config):
            config["configurable"]["till"].append(state.get("n", 0))
            return {"n": 0}
        graph = chain(price=lambda state: {"n": 5}, pay=pay)
    """
    write(shop.root / "agent.py", program)
    write_jsonl(shop.root / "golden.jsonl", [{"input": {"text": "pay"}, "expect": {"n": 0}}])
    (price,) = (m for m in cli_json("mutate", cwd=shop.root)["mutants"] if m["node"] == "price")
    assert price["status"] == "unchecked"
    assert price["suggestion"]["check"] == {"world": {"paid": [100, 5]}}
