"""Changes inside the loop, on a real tool-calling graph with a scripted model."""

import io
import itertools
import json
import random
import time
import uuid
from dataclasses import replace
from datetime import datetime

import pytest
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import ageval
from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from ageval.core.records import to_data
from ageval.reports import alert, write_report
from ageval.storage.baseline_file import parse_baseline
from ageval.storage.files import case_record
from tests.graphs import ScriptedModel, chain
from tests.storage.test_baseline import accepted
from tests.storage.test_earlier_formats import assert_holds_every_row
from tests.support import ROOT, write

PROMPT = "You help customers of a shop. Check the order first. Be brief."
REASONS = ["damaged", "broken", "it came broken", "the item was damaged", "faulty"]


def cases(count=2, checks=()):
    def given(n):
        return {"messages": [{"role": "user", "content": f"Refund order {n}"}]}

    return [ageval.Case(id=f"r{n}", input=given(n), checks=list(checks)) for n in range(count)]


IN_ORDER = cases(checks=[{"tools": ["find_order", "refund"]}])


def usual(n, amount=79, **more):
    return [[("find_order", {"order": n})], [("refund", {"order": n, "amount": amount, **more})]]


def agent(plan=usual, prompt=PROMPT, unit="dollars", found=None, **options):
    """`plan` gives the rounds of tool calls for an order."""

    def find_order(order: int):
        return found() if found else {"status": "paid", "total": 79}

    def refund(order: int, amount: int, reason: str = "", to: str = ""):
        return "done"

    tools = [
        StructuredTool.from_function(find_order, description="Look an order up."),
        StructuredTool.from_function(refund, description=f"Refund an order. Give {unit}."),
    ]

    def act(state):
        messages = state["messages"]
        order = int(messages[0].content.split()[-1])
        ahead = plan(order)[sum(each.type == "ai" for each in messages) :]
        calls = [{"name": n, "args": a, "id": uuid.uuid4().hex} for n, a in (ahead or [[]])[0]]
        text = "" if calls else options.get("answer", lambda: "Done.")()
        model = ScriptedModel(script=lambda _: AIMessage(text, tool_calls=calls))
        model = model.bind(tools=[*map(convert_to_openai_tool, tools)], **options.get("bound", {}))
        system = SystemMessage(prompt(order) if callable(prompt) else prompt)
        return {"messages": [model.invoke([system, *messages[-options.get("keep", 99) :]])]}

    name = options.get("name", "agent")
    builder = StateGraph(MessagesState).add_node(name, act).add_node("tools", ToolNode(tools))
    builder.add_edge(START, name).add_edge("tools", name)
    return builder.add_conditional_edges(name, tools_condition).compile()


@pytest.fixture(params=["a run", "a baseline"])
def diff(request):
    def compare(old, new, golden=IN_ORDER, trials=1, **options):
        before = ageval.run(old, golden, trials=trials)
        if request.param == "a baseline":
            before = parse_baseline(accepted(before).encode(), "baseline")
        return ageval.diff(before, new, golden, **options)

    return compare


def brief(groups):
    return [(g.change.kind, g.change.tool, g.change.old, g.change.new) for g in groups]


def text_of(report, subject):
    write_report(subject, report, out := io.StringIO())
    return out.getvalue()


def skipping(n):
    return usual(n)[1:]


def test_a_break_names_the_tool_that_was_chosen_and_the_sentence_that_was_lost(diff):
    result = diff(agent(), agent(skipping, PROMPT.replace("Check the order first. ", "")))
    where = {"node": "agent", "cases": ["r0", "r1"]}
    expected = [
        where
        | {"kind": "decision", "tool": "find_order", "old": ["find_order"], "new": ["refund"]}
        | {"effect": True},  # since no setting says that find_order only reads
        where | {"kind": "prompt", "tool": None, "old": "Check the order first.", "new": ""},
    ]
    document = result.to_dict()
    assert document["causes"][0]["changes"] == document["changes"] == expected
    texts = [text_of(each, result) for each in ("terminal", "markdown", "html", "junit")]
    for text in (*texts, alert.result_alert(result)[1]):
        assert "agent called refund instead of find_order" in text
        assert "Check the order first." in text


def test_a_refused_wrong_call_is_reported_without_advice_to_allow_it(diff):
    def plan(amount):
        return lambda n: [usual(n, amount)[1], usual(n)[0]]

    check = {"effects": [{"name": "refund", "args": {"order": 0, "amount": 79}}, "find_order"]}
    stubs = {"refund": {"when": {"amount": 79}, "returns": "done"}}
    golden = [replace(cases(1, [check])[0], stubs=stubs)]
    result = diff(agent(plan(79)), agent(plan(7900)), golden)
    text = text_of("terminal", result)
    assert "effects: refund.amount: expected 79, got 7900" in text
    assert "read_only_tools" not in text
    (about_stubs,) = [line for line in text.splitlines() if "stub" in line]
    assert about_stubs.startswith("If the change of effects is meant, edit the `effects` checks")


def test_calls_that_a_refusal_cut_off_are_not_reported_as_dropped(diff, tmp_path, monkeypatch):
    write(tmp_path / "ageval.toml", 'read_only_tools = ["look"]')
    monkeypatch.chdir(tmp_path)

    def desk(plans):
        def act(state):
            for name, arguments in next(plans):
                asked = AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": name}])
                ScriptedModel(script=lambda _, asked=asked: asked).invoke("Go on.")
                StructuredTool.from_function(
                    lambda amount=0: "ok", name=name, description=name
                ).invoke(arguments)
            return {}

        return chain(act=act)

    check = {"effects": [{"name": "pay", "args": {"amount": 79}}, "mail"]}
    stubs = {"pay": {"when": {"amount": 79}, "returns": "ok"}}
    golden = [ageval.Case(id="a", input={"text": "go"}, checks=[check], stubs=stubs)]
    right, wrong = ([("pay", {"amount": amount}), ("mail", {})] for amount in (79, 7900))
    # By chance, one new attempt looks something up first, and one does nothing at all.
    new_plans = itertools.chain([[("look", {}), *wrong], wrong, []], itertools.repeat(wrong))
    result = diff(desk(itertools.repeat(right)), desk(new_plans), golden, trials=6)
    assert result.broken == ["a"]
    assert {group.change.tool for group in result.changes} == {"pay"}
    assert "(none)" not in text_of("terminal", result)


def test_an_attempt_that_a_refusal_ended_took_no_other_path_and_saved_no_calls(diff):
    def one_wrong(n):
        return usual(n, 7900 if n == 0 else 79)

    stubs = {"refund": {"when": {"amount": 79}, "returns": "done"}}
    check = {
        "effects": ["find_order", {"name": "refund", "args": {"amount": 79, "order": "<any>"}}]
    }
    golden = [replace(case, stubs=stubs) for case in cases(2, [check])]
    broke = diff(agent(), agent(one_wrong), golden, trials=3)
    mended = diff(agent(one_wrong), agent(), golden, trials=3)
    assert (broke.broken, mended.fixed) == (["r0"], ["r0"])
    for result in (broke, mended):
        assert result.path_changes == {} and result.cause_of["r0"].kind != "route"
        assert result.cost["nodes"] == {
            "agent": {"old": 3, "new": 3},
            "tools": {"old": 2, "new": 2},
        }
        assert result.cost["parts"] == []
        text = text_of("terminal", result)
        assert "Calls and costs leave out 1 case that a refused call ended." in text
        assert "Paths" not in text


def test_a_route_that_changed_before_a_refusal_is_shown():
    def pay(state):
        StructuredTool.from_function(lambda: "ok", name="pay", description="Pay.").invoke({})

    golden = [
        ageval.Case(
            id="a", input={"text": "go"}, checks=[{"forbidden_tools": ["pay"]}], unstubbed="refuse"
        )
    ]
    old = chain(read=lambda _: {}, review=lambda _: {}, close=lambda _: {})
    result = ageval.diff(old, chain(read=lambda _: {}, pay=pay, close=lambda _: {}), golden)
    assert result.path_changes == {"a": (("read", "review", "close"), ("read", "pay"))}


def test_a_look_up_made_on_a_whim_is_no_change_in_a_broken_case(tmp_path, monkeypatch):
    write(tmp_path / "ageval.toml", 'read_only_tools = ["find_order"]')
    monkeypatch.chdir(tmp_path)
    further_look_ups = itertools.cycle([1, 0, 0])
    plans = []  # one for each model call that the running attempt has left

    def wavering(n):
        if not plans:
            plan = usual(n)[:1] * (1 + next(further_look_ups))
            plans.extend([plan] * (len(plan) + 1))
        return plans.pop()

    golden = cases(1, [{"effects": ["refund"]}])
    old = ageval.run(agent(lambda n: [*usual(n)[:1] * 2, usual(n)[1]]), golden, trials=3)
    result = ageval.diff(old, agent(wavering), golden, trials=3)
    assert result.broken == ["r0"]
    text = text_of("terminal", result)
    assert text.count("no longer called refund") == 1
    assert "called find_order" not in text


def test_causes_that_read_alike_are_one_and_what_was_given_is_said_once(diff):
    def regressed(n):
        """A shorter path, one of the same length, and a longer one: three causes."""
        find, refund = usual(n)
        return [[refund], [refund, refund], [find, refund, refund]][n]

    new = agent(regressed, "You assist. Check the order first. Be kind.", "cents")
    result = diff(agent(), new, cases(3, [{"tools": ["find_order", "refund"]}]))
    text = text_of("terminal", result)
    assert len(result.causes) == 3
    assert text.count("called refund instead of find_order") == 1
    assert text.count("Give cents.") == 1
    assert "with 3 of the changes above" in text


def test_a_sentence_that_was_lost_among_rewordings_stands_alone_and_first(diff):
    result = diff(agent(), agent(skipping, "You help the customers of our shop. Be very brief."))
    assert [(g.change.old, g.change.new) for g in result.changes if g.change.kind == "prompt"] == [
        ("You help customers of a shop.", "You help the customers of our shop."),
        ("Check the order first.", ""),
        ("Be brief.", "Be very brief."),
    ]
    text = text_of("terminal", result)
    assert text.index("prompt lost") < text.index("prompt changed")


def test_a_changed_amount_is_shown_and_blocks_although_every_check_holds(diff):
    result = diff(agent(), agent(lambda n: usual(n, 7900), unit="cents"))
    assert (result.verdict, result.headline) == ("regression", "2 with other effects")
    assert brief(result.changes) == [
        ("arguments", "refund", {"amount": 79}, {"amount": 7900}),
        (
            "tool_definition",
            "refund",
            {"description": "Give dollars."},
            {"description": "Give cents."},
        ),
    ]
    for report in ("terminal", "markdown", "html"):
        assert "refund.amount 79 → 7900" in text_of(report, result)
    assert Diff(result.old, result.new, Policy(["tools"])).reasons == ["tools"]
    unwatched = Diff(result.old, result.new, Policy(read_only_tools=["refund"]))
    assert (unwatched.verdict, unwatched.headline) == ("pass", "2 calling tools differently")


def test_a_result_that_differs_does_not_block_nor_hide_a_call_that_does(diff):
    def found():
        return {"status": "void", "total": 79}

    result = diff(agent(), agent(found=found), fail_on=["tools"])
    assert result.verdict == "pass"
    assert brief(result.changes) == [
        ("tool_result", "find_order", {"status": "paid"}, {"status": "void"})
    ]
    both = agent(lambda n: usual(n, 1), found=found)
    assert diff(agent(), both, fail_on=["tools"]).reasons == ["tools"]


def test_an_answer_is_named_with_the_settings_and_the_history_behind_it(diff):
    new = agent(answer=lambda: "No.", bound={"temperature": 1}, keep=2)
    result = diff(agent(), new, cases(1, [{"contains": "Done"}]))
    answer, model, history = brief(result.causes[0].changes)
    assert answer == ("answer", None, "Done.", "No.")
    assert model == ("model", None, {}, {"temperature": 1})
    assert (history[0], history[2][0], history[3]) == ("history", "user: Refund order 0", [])


def test_a_tool_that_does_not_exist_was_asked_for_and_never_run(diff):
    def graph(name):
        model = ScriptedModel(
            script=lambda _: AIMessage("", tool_calls=[{"name": name, "args": {}, "id": "1"}])
        )
        tool = StructuredTool.from_function(lambda: "ok", name="pay", description="Pay.")
        return chain(
            act=lambda s: {
                "note": model.invoke("go").tool_calls[0]["name"] == "pay" and tool.invoke({})
            }
        )

    result = diff(graph("pay"), graph("pya"), [ageval.Case(input={"n": 1})])
    assert brief(result.changes) == [("decision", "pay", ["pay"], ["pya (never run)"])]


def test_a_templated_prompt_shows_its_edit_once_and_no_clock_or_id(diff):
    def prompt(manner):
        def filled(n):
            name, now = ["Ada", "Bob Stone", "Cy"][n], datetime.now()
            return f"Now: {now}. Today is {now:%A, %B %d, %Y}. Trace {uuid.uuid4()}.\n" + manner(
                name
            )

        return filled

    old = agent(prompt=prompt(lambda name: f"Help {name} politely."))
    new = agent(prompt=prompt(lambda name: f"Help {name} curtly."))
    assert diff(old, old, cases(3)).changes == []
    assert brief(diff(old, new, cases(3)).changes) == [
        ("prompt", None, "Help … politely.", "Help … curtly.")
    ]


def test_a_prompt_in_a_user_message_is_told_from_the_reworded_draft_that_it_quotes(diff):
    rng = random.Random(0)

    def graph(rule):
        writer = ScriptedModel(script=lambda _: f"Take {rng.random()}. It has {rng.random()} more")
        return chain(
            draft=lambda s: {"note": writer.invoke(s["text"]).content},
            edit=lambda s: {"answer": writer.invoke(f"Edit: {s['note']}\n{rule}").content},
        )

    golden = [ageval.Case(input={"text": text}) for text in "ab"]
    assert diff(graph("Be kind."), graph("Be kind."), golden).changes == []
    assert brief(diff(graph("Be kind."), graph("Be blunt."), golden).changes) == [
        ("prompt", None, "Be kind.", "Be blunt.")
    ]


def noisy(seed, **fixed):
    """It rewords, and asks for two calls in any order. Its tool returns a clock and ids."""
    rng = random.Random(seed)

    def plan(n):
        calls = [c for (c,) in usual(n, reason=rng.choice(REASONS), **fixed)]
        return [rng.sample(calls, 2)]

    def found():
        return {
            "at": time.time(),
            "trace": str(uuid.uuid4()),
            "ref": f"re_a1{rng.getrandbits(32):x}",
        }

    return agent(plan, found=found, answer=lambda: rng.choice(REASONS))


@pytest.mark.parametrize("trials", [1, 3])
def test_rewording_order_clocks_and_ids_are_no_change(diff, trials):
    result = diff(noisy(1), noisy(2), cases(4), trials, fail_on=["tools"])
    assert (result.changes, result.verdict) == ([], "pass")


@pytest.mark.parametrize("pair", [("ada@a.com", "bob@a.com"), ("Ada Stone", "Bob Stone")])
def test_a_recipient_is_a_change_among_noise_with_no_reruns(diff, pair):
    result = diff(noisy(1, to=pair[0]), ageval.run(noisy(2, to=pair[1]), cases(2)), cases(2))
    assert brief(result.changes) == [("arguments", "refund", {"to": pair[0]}, {"to": pair[1]})]


def test_free_text_that_holds_still_on_both_sides_is_a_change(diff):
    old, new = (agent(lambda n, r=reason: usual(n, reason=r)) for reason in ("was late", "fraud"))
    assert brief(diff(old, new, trials=2).changes) == [
        ("arguments", "refund", {"reason": "was late"}, {"reason": "fraud"})
    ]


def test_a_choice_that_a_rerun_takes_back_is_no_change():
    whims = iter([True])
    new = agent(lambda n: [[("refund", usual(n)[1][0][1])]] if n and next(whims, 0) else usual(n))
    unrepeated = Diff(ageval.run(agent(), cases(2)), ageval.run(new, cases(2)))
    assert unrepeated.calling_differently == ["r1"]
    whims = iter([True])
    assert ageval.diff(agent(), new, cases(2)).changes == []


def test_an_edited_input_is_no_change():
    old = ageval.run(agent(prompt=lambda n: f"Order {n}."), cases(1))
    edited = [ageval.Case(id="r0", input=cases(2)[1].input)]
    assert ageval.diff(old, agent(prompt=lambda n: f"Order {n}."), edited).changes == []


def test_a_renamed_node_is_not_blamed_for_a_bug_behind_it(diff):
    def graph(first, total):
        return chain(**{first: lambda s: {"label": "x"}, "price": lambda s: {"total": total}})

    golden = [ageval.Case(input={"n": 1}, expect={"total": 1})]
    [group] = diff(graph("sort", 1), graph("triage", 2), golden).causes
    assert str(group.cause) == "price wrote a different total"
    [group] = diff(graph("sort", 1), graph("triage", 1), golden).causes
    assert str(group.cause) == "the route: sort → triage"
    assert brief(diff(agent(), agent(prompt=PROMPT + " Smile.", name="bot")).changes) == [
        ("prompt", None, "", "Smile.")
    ]


def test_a_baseline_of_the_release_shows_no_change_and_says_so_once():
    baseline = parse_baseline(accepted(ageval.run(agent(), IN_ORDER)).encode(), "new")
    header, lines = {"kind": "baseline", **to_data(baseline.manifest)}, []
    for each in baseline.results():
        line = {
            "id": each.case.id,
            **to_data(each.typical),
            **case_record(each.case, each.fingerprint),
        }
        lines.append({key: line[key] for key in line.keys() - {"transcript", "sight"}})
    for step in (step for line in lines for step in line["steps"]):
        step["calls"] = [
            {k: c[k] for k in ("kind", "name", "tokens") if k in c} for c in step["calls"]
        ]
    text = "\n".join(map(json.dumps, [header | {"format": 1}, *lines]))
    result = ageval.diff(parse_baseline(text.encode(), "old"), agent(), IN_ORDER)
    assert (result.verdict, result.reasons, result.changes) == ("inconclusive", ["unrecorded"], [])
    assert Diff(result.old, result.new, Policy(read_only_tools=["*"])).verdict == "pass"
    assert sum("explain more" in each for each in result.warnings) == 1
    assert Diff(result.old, result.new, Policy(["tools"])).verdict == "inconclusive"
    assert PROMPT in parse_baseline(accepted(result.new, text).encode(), "new").texts.values()


def test_accept_keeps_a_reworded_baseline_and_updates_a_changed_one():
    def text(target, old=None):
        return accepted(ageval.run(target, cases(2), trials=3), old)

    first = text(noisy(1))
    assert text(noisy(2), first) == first
    assert "7900" in text(noisy(2, amount=7900), first)
    edited = text(agent(prompt="Be kind."), text(agent()))
    assert ("Be kind." in edited, "Be brief." in edited) == (True, False)


def long_template(n):
    return f"# Order {n}\n" + "".join(
        f"Rule {rule} is long enough to share.\n" for rule in range(10, 18)
    )


def test_a_baseline_holds_a_template_once_and_gives_it_back_whole():
    text = accepted(ageval.run(agent(prompt=long_template), cases(3), trials=3))
    assert text.count("Rule 13 is") == text.count("Look an order up.") == 1
    assert long_template(2) in parse_baseline(text.encode(), "baseline").texts.values()


def test_the_sample_of_format_2_opens_whole_and_explains():
    data = (ROOT / "tests" / "samples" / "baseline-2.jsonl").read_bytes()
    baseline = parse_baseline(data, "sample")
    assert_holds_every_row(baseline, data.decode())
    new = agent(lambda n: usual(n, 7900), lambda n: long_template(n) + "Smile.")
    changes = brief(ageval.diff(baseline, new, IN_ORDER).changes)
    assert changes[:2] == [
        ("arguments", "refund", {"amount": 79}, {"amount": 7900}),
        ("prompt", None, "", "Smile."),
    ]
