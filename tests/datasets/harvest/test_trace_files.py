"""Files of traces in every shape, and those that are damaged, partial or of no graph."""

import json
import random
from itertools import takewhile

import pytest

from ageval.core.errors import AgevalError
from ageval.datasets.files import detect_kind
from tests.datasets.harvest import exports, tracers
from tests.datasets.harvest.scenes import assert_passes, cases_in, harvested
from tests.datasets.harvest.test_command import imported
from tests.datasets.harvest.tracers import TRACERS

SHAPES = [
    ("openllmetry", exports.one_document, "OTLP JSON"),
    ("langfuse", exports.protobufs_json, "OTLP JSON"),
    ("langsmith", exports.listed_runs, "an export of LangSmith"),
    ("langsmith", exports.page_of_runs, "an export of LangSmith"),
    ("langsmith", exports.nested_runs, "an export of LangSmith"),
    ("langsmith", exports.command_line, "an export of LangSmith"),
    ("langsmith", exports.runs_with_texts, "an export of LangSmith"),
    ("langsmith", exports.starts_and_ends, "an export of LangSmith"),
    ("langsmith", exports.batches_of_runs, "an export of LangSmith"),
    ("openinference", exports.phoenix_table, "an export of Phoenix"),
    ("openinference", exports.page_of_phoenix_spans, "an export of Phoenix"),
    ("langfuse", exports.blob_storage, "an export of Langfuse"),
    ("langfuse", exports.page_of_observations, "an export of Langfuse"),
    ("langfuse", exports.traces_with_observations, "an export of Langfuse"),
]


def records_of(path):
    records = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    return exports.span_by_span(records) if "resourceSpans" in records[0] else records


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "traces.json").write_bytes(text.encode(encoding))
        return tmp_path / "traces.json"

    return save


@pytest.mark.parametrize(("tracer", "shape", "kind"), SHAPES)
def test_every_shape_gives_the_same_cases_and_import_names_it(tracer, shape, kind, traced, saved):
    file = saved(shape(records_of(traced(tracer))))
    assert cases_in(file) == cases_in(traced(tracer))
    with pytest.raises(AgevalError, match=f"is {kind}.*ageval harvest"):
        imported(file)


@pytest.mark.parametrize(("encoding", "flag"), [("utf-8-sig", "utf-8"), ("utf-16", "utf-16")])
@pytest.mark.parametrize("shape", [exports.lines, exports.nested_runs])
def test_as_windows_saves_it(shape, encoding, flag, traced, saved):
    text = shape(records_of(traced("langsmith"))).replace("\n", "\r\n")
    assert cases_in(saved(text, encoding), flag) == cases_in(traced("langsmith"))


def korean_runs(shape):
    runs = [
        {"id": name, "trace_id": name, "name": "graph", "run_type": "chain", "inputs": {"q": text}}
        for name, text in (("a", "환불"), ("b", "주문"), ("c", "배송"))
    ]
    lines = [json.dumps(run, ensure_ascii=False) for run in runs]
    return "\n".join(lines) if shape == "jsonl" else f"[{','.join(lines)}]"


@pytest.mark.parametrize("encoding", ["cp949", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("shape", ["jsonl", "json"])
def test_another_encoding_needs_the_flag(shape, encoding, saved):
    file = saved(korean_runs(shape), encoding)
    with pytest.raises(AgevalError, match=r"line 1: the text is not UTF-8.*--encoding"):
        cases_in(file)
    assert cases_in(file, encoding)["a"].input == {"q": "환불"}


@pytest.mark.parametrize("shape", ["jsonl", "json"])
def test_a_file_cut_inside_a_character_is_damaged_and_still_read(shape, saved):
    file = saved(korean_runs(shape))
    data = file.read_bytes()
    file.write_bytes(data[: data.index("배".encode()) + 1])
    found = harvested(file)
    assert [case.input for case in found.cases] == [{"q": "환불"}]
    assert "cut short" in found.warnings[0]


@pytest.mark.parametrize("tracer", TRACERS)
def test_spans_may_come_in_any_order_and_twice(tracer, traced, saved):
    records = records_of(traced(tracer)) * 2
    random.Random(0).shuffle(records)
    assert cases_in(saved(exports.lines(records))) == cases_in(traced(tracer))


@pytest.mark.parametrize(
    ("tracer", "shape"), [("langsmith", exports.root_runs), ("langfuse", exports.bare_traces)]
)
def test_without_child_spans_the_messages_tell(tracer, shape, traced, saved):
    file = saved(shape(records_of(traced(tracer))))
    assert "No nodes are seen" in harvested(file).warnings[0]
    cases = cases_in(file)
    reviewed = ("approved", "rejected", "answered by a reviewer", "several turns")
    for scene in ("no tool", "tools in turn", "tools at once", *reviewed):
        assert_passes(scene, cases[scene])


def assert_no_wrong_case(file, whole):
    """A thread is skipped, or its case expects the calls of its first turns, as they were."""
    for name, case in cases_in(file).items():
        if not isinstance(case, str):
            assert case.inputs == whole[name].inputs[: len(case.inputs)]
            for mine, real in zip(calls_of(case), calls_of(whole[name]), strict=False):
                was_waiting = len(case.resume) < len(whole[name].resume)
                assert mine == (real[: len(mine)] if was_waiting else real), name


def calls_of(case):
    """The effects that the case requires, by the turn in which its thread made them."""
    allowed = [turn.checks[0]["effects"] for turn in case.turns or [case]]
    if not (case.turns and case.checks):
        return allowed
    # Each turn also allows the effects of the turn before, and the case's check requires them all.
    required, by_turn, before = list(case.checks[0]["effects"]), [], []
    for calls in allowed:
        before = [required.pop(0) for _ in range(len(calls) - len(before))]
        by_turn.append(before)
    assert required == []
    return by_turn


def of_threads(path, *names):
    lines = exports.lines(records_of(path)).splitlines(keepends=True)
    traces = {trace_in(line) for line in lines if any(f'"{name}' in line for name in names)}
    return [line for line in lines if trace_in(line) in traces]


def trace_in(line):
    record = json.loads(line)
    return record.get("trace_id") or exports.otlp_spans([record])[0]["traceId"]


@pytest.mark.parametrize("tracer", TRACERS)
def test_no_missing_span_and_no_cut_makes_a_wrong_case(tracer, traced, saved):
    lines = of_threads(traced(tracer), "tools at once", "approved", "a sub-agent as a node")
    whole = cases_in(saved("".join(lines)))
    assert len(whole) == 3
    for at in range(1, len(lines)):
        for rest in ([], [lines[at][:40]], lines[at + 1 :]):
            assert_no_wrong_case(saved("".join(lines[:at] + rest)), whole)


def test_no_missing_start_or_end_makes_a_wrong_case(traced, saved):
    runs = map(json.loads, of_threads(traced("langsmith"), "no tool", "approved"))
    lines = exports.starts_and_ends(runs).splitlines(keepends=True)
    whole = cases_in(saved("".join(lines)))
    for at in range(len(lines)):
        assert_no_wrong_case(saved("".join(lines[:at] + lines[at + 1 :])), whole)


@pytest.mark.parametrize("tracer", ["openinference", "openllmetry", "langfuse"])
def test_no_limit_on_attributes_makes_a_wrong_case(tracer, traced, saved):
    lines = of_threads(traced(tracer), "no tool", "tools at once", "approved")
    whole, skipped = cases_in(saved("".join(lines))), 0
    for limit in range(500, 5000, 250):
        records = list(map(json.loads, lines))
        for owner, key in places_in(records):
            if key == "stringValue":
                owner[key] = owner[key][:limit]
        found = cases_in(saved(exports.lines(records)))
        skipped += sum("cut a long value off" in str(case) for case in found.values())
        assert all(isinstance(case, str) or case == whole[name] for name, case in found.items())
    assert skipped and found == whole


@pytest.mark.parametrize(
    "placeholder",
    [
        "@@@langfuseMedia:type=image/png|id=1|source=bytes@@@",
        "<Upload handling failed for LangfuseMedia of type image/png>",
    ],
)
def test_a_thread_whose_media_is_not_in_the_file_is_skipped(placeholder, traced, saved):
    text = "".join(of_threads(traced("langfuse"), "no tool", "approved"))
    found = harvested(saved(text.replace("hello", placeholder)))
    assert [case.id for case in found.cases] == ["approved"]
    assert found.skipped == 1 and "image or other media" in found.warnings[0]


@pytest.mark.parametrize("shape", [exports.lines, exports.page_of_runs])
def test_a_cut_file_is_read_up_to_the_thread_that_it_breaks_off_in(shape, traced, saved):
    found = harvested(saved(shape(records_of(traced("langsmith")))[:-200]))
    assert found.warnings[:2] == [
        "The file is damaged or cut short in 1 place. The rest was read.",
        "Skipped 1 thread (a node's own calls): some of its spans are not in the file.",
    ]
    assert found.threads == harvested(traced("langsmith")).threads - 1


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_value_of_the_wrong_type_costs_at_most_its_own_thread(tracer, traced, saved):
    chance, sound = random.Random(0), "".join(of_threads(traced(tracer), "no tool"))
    lines = of_threads(traced(tracer), "approved")
    expected = cases_in(saved(sound))["no tool"]
    for _ in range(100):
        records = list(map(json.loads, lines))
        owner, key = chance.choice(list(places_in(records)))
        owner[key] = chance.choice([None, 7, 1e999, "", "\ud800", [], [1], {}, {"a": 1}])
        file = saved("".join(json.dumps(each) + "\n" for each in records) + sound)
        assert cases_in(file)["no tool"] == expected


@pytest.mark.parametrize("nothing", ["", [], {}])
def test_an_empty_parent_is_none(nothing, traced, saved):
    runs = [{"parent_run_id": nothing} | run for run in records_of(traced("langsmith"))]
    assert cases_in(saved(exports.lines(runs))) == cases_in(traced("langsmith"))


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value) * isinstance(value, list))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def test_a_thread_that_began_before_the_file_is_skipped(traced, saved):
    lines = of_threads(traced("langsmith"), "a sub-agent as a node")
    later = [line for line in lines if trace_in(line) != trace_in(lines[0])]
    with pytest.raises(AgevalError, match="it began before the file does"):
        harvested(saved("".join(later)))


def test_a_trace_of_langfuse_that_has_not_ended_is_no_case(traced, saved):
    records = map(json.loads, of_threads(traced("langfuse"), "tools in turn"))
    spans = [json.loads(line) for line in exports.blob_storage(list(records)).splitlines()]
    root, *rest = sorted(spans, key=lambda span: span["start_time"])
    so_far = takewhile(lambda span: span["name"] != "tools", rest)
    file = saved(exports.lines([root | {"end_time": None, "output": None}, *so_far]))
    assert "unfinished" in cases_in(file)["tools in turn"]


def test_a_large_value_at_the_start_does_not_hide_the_format(saved):
    given = {"messages": [{"role": "user", "content": "A" * 2_500_000}]}
    run = {"inputs": given, "id": "a", "trace_id": "a", "name": "graph", "run_type": "chain"}
    assert "LangSmith" in detect_kind(saved(exports.lines([run])), "utf-8").value


def test_a_trace_of_something_else_is_no_case(traced, saved):
    other = {"id": "x", "name": "summarise", "run_type": "chain", "inputs": {"page": 1}}
    found = harvested(saved(exports.lines([*records_of(traced("langsmith")), other])))
    assert found.warnings[0] == "Skipped 1 thread (x): it shows no node, so it may be no graph's."


def test_opentelemetrys_own_spans_are_named_and_make_no_empty_case(traced, tmp_path):
    traced("langfuse")  # which skips where the exporter is missing
    with tracers.provider_for(tmp_path / "spans.json") as provider:
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "t"}
        provider.get_tracer("app").start_span("invoke_agent", attributes=attributes).end()
    with pytest.raises(AgevalError, match="own GenAI spans have no nodes"):
        harvested(tmp_path / "spans.json")


def test_a_tracer_that_hides_content_makes_no_empty_case(traced, saved):
    runs = [run | {"inputs": {}, "outputs": {}} for run in records_of(traced("langsmith"))]
    with pytest.raises(AgevalError, match="set to leave out inputs or outputs"):
        harvested(saved(exports.lines(runs)))
