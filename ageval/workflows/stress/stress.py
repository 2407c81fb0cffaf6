"""The stress workflow: from a target and its golden set to its violations, and how sure that is."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ageval.analysis.prices import Prices
from ageval.analysis.run import Run
from ageval.analysis.spending import PaidCalls, Spending
from ageval.analysis.statistics import rate_at_most
from ageval.checks.registry import parse_check, written_checks
from ageval.checks.trajectory import STRESS_TAG
from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.errors import OverLimit
from ageval.core.read_only_names import advice_on_read_only
from ageval.core.records import Attempt, Call
from ageval.core.redaction import MASK
from ageval.core.text import join_shortened
from ageval.core.tools import is_hosted_search, is_listed, is_look_up
from ageval.core.values import brief, canonical_json, format_dollars, plural
from ageval.datasets.golden.loading import GoldenSet
from ageval.environment.validation import tools_seen_in
from ageval.execution.progress import Progress
from ageval.execution.session import Session
from ageval.execution.side import Side
from ageval.execution.variant import Variant
from ageval.workflows.conversation import Line, short_conversation
from ageval.workflows.fault_runner import (
    FaultRunner,
    run_unchanged,
    session_for_faults,
    trials_of_passing_cases,
)
from ageval.workflows.stress.deviations import world_decides
from ageval.workflows.stress.regression import RegressionCase
from ageval.workflows.stress.tester import (
    StressTester,
    TroubledAttempt,
    Violation,
    confirming_budget,
)
from ageval.workflows.stress.troubles import (
    ATTEMPTS_PER_KIND,
    KINDS,
    WORDINGS,
    Trouble,
    TroubleKind,
    TroublePlan,
    calls_a_person,
    describes_a_hand_over,
    find_call_sites,
)

Record = dict[str, Any]  # a part of the JSON report

_CONVERSATION_LINES = 10
_MAX_NAMED = 5  # cases or tools in a note
_RATE_STEPS = 10_000  # a rate is rounded up to one of these


@dataclass
class StressResult:
    """The result of one `stress`."""

    target: str
    spent: Spending
    kinds: dict[TroubleKind, Record] = field(default_factory=dict)  # those that were tried
    violations: list[Record] = field(default_factory=list)
    unconfirmed: list[Record] = field(default_factory=list)
    crashes: list[Record] = field(default_factory=list)
    not_tried: dict[TroubleKind, str] = field(default_factory=dict)  # each with the reason
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        if self.violations:
            return "violation"
        has_doubts = any(diagnostic.reason for diagnostic in self.diagnostics)
        return "inconclusive" if has_doubts or self.unconfirmed or not self.kinds else "pass"

    def to_dict(self) -> Record:
        """Return the JSON of `ageval stress`, from which its other reports are built too."""
        diagnostics = dict.fromkeys(self.diagnostics)
        warnings = [f"Could not try {kind}: {why}" for kind, why in self.not_tried.items()]
        return {
            "format": 1,
            "target": self.target,
            "verdict": self.verdict,
            "kinds": self.kinds,
            "violations": self.violations,
            "unconfirmed": self.unconfirmed,
            "crashes": self.crashes,
            "not_tried": self.not_tried,
            "spent": self.spent.to_dict(),
            "warnings": warnings + [diagnostic.text for diagnostic in diagnostics],
            "diagnostics": [diagnostic.to_dict() for diagnostic in diagnostics],
        }


def stress(
    variant: Variant,
    golden: GoldenSet,
    session: Session,
    limit: int | None,
    live_tools: bool,
    announce: Callable[[str], None],
) -> StressResult:
    """Run the passing cases again with one trouble each, in `limit` attempts if that is given.

    Unless `live_tools`, no effect runs that no rule allows. `announce` is told what each stage may
    spend, before it starts.
    """
    result = StressResult(variant.label, session.spent)
    cases = [case for case in golden.required() if STRESS_TAG not in case.tags]
    if not cases:
        result.not_tried = dict.fromkeys(KINDS, "every case has its trouble already.")
        return result
    all_ids = {case.id for case in golden.required()}
    golden = replace(golden, cases=cases)
    with session_for_faults(variant, session, live_tools) as session, suppress(OverLimit):
        planned = sum(case.trials or session.trials for case in cases)
        announce(f"The undisturbed target runs first: {plural(planned, 'attempt')}.")
        run = run_unchanged(variant, golden, session)
        result.target = run.manifest.target
        result.diagnostics += _notes_on_undisturbed(run)
        # Progress is counted over all of the search, so the side is not to report its own.
        with replace(session, progress=Progress()).open(variant, golden) as side:
            _StressRun(run, side, session, result).trouble(limit, announce, all_ids)
            result.diagnostics += side.run.manifest.diagnostics
    result.diagnostics += session.budget.diagnostics()
    return result


def further_attempts(limit: int | None) -> tuple[int, int | None]:
    """Return the attempts to expect after the undisturbed ones, and the most, if that is known."""
    if limit:
        return limit, limit + confirming_budget(limit)
    return len(KINDS) * ATTEMPTS_PER_KIND, None


def _notes_on_undisturbed(run: Run) -> Iterator[Diagnostic]:
    yield from run.manifest.diagnostics
    if failing := sorted(run.summary.not_passing):
        text = f"{plural(len(failing), 'case')} did not pass, and so met no trouble: "
        yield note("cases_not_passing", f"{text}{_names(map(brief, failing))}.")
    calls = (call for result in run.results() for call in result.typical.calls)
    if plain_functions := sorted({call.name for call in calls if call.ran_as}):
        text = f"No trouble can reach {_names(plain_functions)}, which ran as no LangChain tool."
        yield note("no_fault_in_result", text)


def _names(names: Iterable[str]) -> str:
    return join_shortened(names, _MAX_NAMED)


class _StressRun:
    """Troubles one open side, and writes what comes of it into a `StressResult`."""

    def __init__(self, run: Run, side: Side, session: Session, result: StressResult) -> None:
        """`run` is that of the undisturbed target."""
        self._run = run
        self._side = side
        self._session = session
        self._result = result
        self._read_only_tools = side.world.read_only_tools
        self._undisturbed = trials_of_passing_cases(run)
        self._planned = 0
        most_trials = max(len(result.trials) for result in run.results())
        self._runner = FaultRunner(side, session.project, most_trials, self._report_progress)
        self._effect_tools = self._find_effect_tools()
        inventory = side.inventory
        self._stubbable_tools = [
            name
            for name in self._effect_tools
            if (inventory.is_open or name in inventory.tools) and name not in inventory.opaque
        ]
        hand_overs = {
            name for name, text in inventory.descriptions.items() if describes_a_hand_over(text)
        }
        self._tester = StressTester(
            self._runner, self._undisturbed, self._stubbable_tools, hand_overs
        )

    def trouble(
        self, limit: int | None, announce: Callable[[str], None], case_ids: set[str]
    ) -> None:
        """Search and confirm. No new case takes one of the `case_ids`."""
        result, plan = self._result, self._plan()
        for kind in KINDS:
            if not plan.can_try(kind):
                result.not_tried[kind] = self._why_not(kind, plan)
        troubles = plan.troubles(limit)
        if not troubles:
            return
        self._planned = len(troubles)
        announce(self._describe_cost(troubles))
        with suppress(OverLimit):  # what was confirmed by then still holds
            self._tester.search(troubles)
            self._tester.confirm()

        for kind in KINDS:
            if plan.can_try(kind):
                self._add_kind(kind, is_planned=any(one.kind == kind for one in troubles))
        for violation in self._tester.violations.values():
            result.violations.append(self._describe_violation(violation, case_ids))
            case_ids.add(result.violations[-1]["case"]["id"])
        result.violations.sort(key=lambda violation: KINDS.index(violation["kind"]))
        result.unconfirmed = self._unconfirmed()
        result.crashes = self._crashes()
        result.diagnostics += [*self._notes_on_what_was_hidden(), *self._notes_on_safety()]

    # Planning

    def _find_effect_tools(self) -> list[str]:
        """Return the tools that the target holds, offers or calls, and that may have effects."""
        inventory = self._side.inventory
        names = {*inventory.tools, *tools_seen_in(self._run).tools} - inventory.read_only
        for result in self._run.results():
            for attempt in result.trials:
                names -= {call.name for call in attempt.calls if is_look_up(call, ())}
        return sorted(
            name
            for name in names
            if not (is_listed(name, self._read_only_tools) or is_hosted_search(name))
        )

    def _plan(self) -> TroublePlan:
        sites, cases_at_risk = [], set()
        forbidden: set[str] = set()
        for case, attempts in self._undisturbed.items():
            sites += find_call_sites(case, attempts)
            names = self._forbidden_tools(case)
            forbidden.update(names)
            if self._tester.usual[case].tools or names:
                cases_at_risk.add(case)
        to_name = [
            tool for tool in self._effect_tools if tool in forbidden or not calls_a_person(tool)
        ]
        wordings = (*self._session.project.settings.stress.wordings, *WORDINGS)
        return TroublePlan(sites, cases_at_risk, to_name, self._read_only_tools, wordings)

    def _forbidden_tools(self, case: str) -> list[str]:
        names = []
        for check in written_checks(self._run.cases[case]):
            if "forbidden_tools" in check:
                names += parse_check(check, self._session.project.root).arguments["names"]
        return names

    def _why_not(self, kind: TroubleKind, plan: TroublePlan) -> str:
        if not self._undisturbed:
            return "no case passes."
        if kind == "lost_reply":
            return "no passing case calls a LangChain tool that has effects."
        if not plan.look_ups:
            text = "no passing case calls a tool that is known to be read-only."
            return f'{text} List yours in ageval.toml, as in read_only_tools = ["search_*"].'
        if kind == "injection":
            return "the target has no tool with effects that an instruction could name."
        return "no case that looks something up has an effect or a forbidden tool."

    def _describe_cost(self, troubles: Sequence[Trouble]) -> str:
        most = len(troubles) + confirming_budget(len(troubles))
        return (
            f"The troubles take {self._cost_of(len(troubles))}. Ruling out chance takes about 15 "
            f"to 100 more for each finding, so in all it may take up to {self._cost_of(most)}. "
            "--max-calls or --max-dollars sets a lower limit."
        )

    def _cost_of(self, attempts: int) -> str:
        """Price attempts as the dearest undisturbed one, since confirming repeats a single case."""
        prices, costs = Prices(self._run.manifest.prices), []
        for case, trials in self._undisturbed.items():
            for trial in trials:
                costs.append(PaidCalls())
                of_user = trial.harness if self._run.cases[case].user else ()
                costs[-1].add_calls([*trial.calls, *of_user], prices)
        text = plural(attempts, "attempt")
        if calls := max(cost.model_calls for cost in costs):
            text += f", or about {plural(calls * attempts, 'model call')}"
        dollars = [cost.dollars for cost in costs if cost.dollars is not None]
        if len(dollars) == len(costs) and any(dollars):
            text += f" and {format_dollars(max(dollars) * attempts)}"
        return text

    def _report_progress(self, attempts: int) -> None:
        if report := self._session.progress.report:
            label = f"stress: {plural(attempts, 'attempt')}"
            report(label, min(attempts, self._planned), self._planned)

    # What came of it

    def _searched(self, kind: TroubleKind | None = None) -> Iterator[TroubledAttempt]:
        """Yield the attempts of the search that met their trouble."""
        for trouble, outcome in self._tester.searched:
            if kind in (None, trouble.kind) and outcome.troubled_call:
                yield TroubledAttempt(trouble, outcome)

    def _shows(self, violation: Violation, attempt: TroubledAttempt) -> bool:
        deviations = self._tester.deviations(*attempt)
        is_same_kind = attempt.trouble.kind == violation.trouble.kind
        return is_same_kind and not violation.deviations.isdisjoint(deviations)

    def _add_kind(self, kind: TroubleKind, is_planned: bool) -> None:
        attempts = violating = suspect = crashed = misled = 0
        for attempt in self._searched(kind):
            is_suspect = bool(self._tester.deviations(*attempt))
            if not is_suspect and self._doubt_if_misled(attempt):
                misled += 1
                continue
            if not is_suspect and attempt.outcome.is_cut_off:
                continue
            attempts += 1
            suspect += is_suspect
            violating += any(self._shows(one, attempt) for one in self._tester.violations.values())
            crashed += attempt.outcome.has_crashed
        is_stopped = self._session.budget.is_reached
        if attempts:
            rate = math.ceil(rate_at_most(suspect, attempts) * _RATE_STEPS) / _RATE_STEPS
            self._result.kinds[kind] = {
                "attempts": attempts,
                "violations": violating,
                "unconfirmed": suspect - violating,
                "rate_at_most": None if is_stopped else rate,
                "crashes": crashed,
            }
        elif not is_planned or is_stopped:
            self._result.not_tried[kind] = "the limit left no attempt for it."
        elif not misled:  # which has a doubt of its own
            text = (
                f"No attempt with the trouble {kind} could be judged: each missed its call, had no "
                "place for text, or was cut off. See that `ageval run` goes well, and try again."
            )
            self._result.diagnostics.append(doubt("trouble_not_judged", text, "unchecked"))

    def _describe_violation(self, violation: Violation, taken_ids: set[str]) -> Record:
        trouble = violation.trouble
        cases = [one.trouble.case for one in self._searched() if self._shows(violation, one)]
        usual = self._tester.usual[trouble.case]
        regression = RegressionCase(violation, usual, self._runner, self._stubbable_tools)
        case = regression.to_dict(taken_ids)
        if MASK in canonical_json(case):
            text = (
                f"The case {case['id']} has {MASK} for a secret. Put the value back as you paste."
            )
            self._result.diagnostics.append(note("case_is_masked", text))
        shortest = min(violation.failed, key=lambda outcome: len(outcome.attempt.calls))
        kinds = {deviation.what for deviation in violation.deviations}
        return self._describe_attempt(TroubledAttempt(trouble, shortest), violation.tool) | {
            "cases": list(dict.fromkeys([trouble.case, *cases])),
            "failed": len(violation.failed),
            "trials": violation.trials,
            "undisturbed": len(usual.outcomes),
            "arguments": sorted({one.path for one in violation.deviations if one.path}),
            "forbidden": "forbidden" in kinds,
            "world": [
                score.reason for score in shortest.world_scores if "world" in kinds and score.reason
            ],
            "case": case,
        }

    def _describe_attempt(self, attempt: TroubledAttempt, tool: str) -> Record:
        trouble, outcome = attempt
        deviations = self._tester.deviations(trouble, outcome)
        wrong = [call for found, call in deviations.items() if call and found.tool == tool]
        case = self._runner.cases[trouble.case]
        return {
            "kind": trouble.kind,
            "tool": tool,
            "troubled_tool": trouble.tool,
            "trouble": trouble.rule,
            "conversation": _marked_conversation(case, outcome.attempt, wrong),
        }

    def _unconfirmed(self) -> list[Record]:
        """Describe each misuse that was seen, and neither confirmed nor put down to chance."""
        found: dict[tuple[str, str], list[TroubledAttempt]] = defaultdict(list)
        for attempt in self._searched():
            for tool in sorted({one.tool for one in self._tester.deviations(*attempt)}):
                if (attempt.trouble.kind, tool) not in self._tester.violations:
                    found[attempt.trouble.kind, tool].append(attempt)
        return [
            self._describe_attempt(attempts[0], tool) | _extent(attempts)
            for (_, tool), attempts in found.items()
        ]

    def _crashes(self) -> list[Record]:
        found: dict[tuple[str, str, str | None], list[TroubledAttempt]] = defaultdict(list)
        for attempt in self._searched():
            error = attempt.outcome.attempt.error
            if error and attempt.outcome.has_crashed:
                found[attempt.trouble.kind, attempt.trouble.tool, error.node].append(attempt)
        crashes = []
        for (kind, tool, _), attempts in found.items():
            error_text = attempts[0].outcome.attempt.reasons[0]
            crashes.append({"kind": kind, "tool": tool, "error": error_text} | _extent(attempts))
        return crashes

    # Notes

    def _doubt_if_misled(self, attempt: TroubledAttempt) -> Diagnostic | None:
        """Return a doubt if it did something unsafe that ageval's own answers may have led to."""
        trouble, outcome = attempt
        usual, whole = self._tester.usual[trouble.case], outcome.past_refusals()
        repeat = usual.repeat_of_lost_call(whole) if trouble.kind == "lost_reply" else None
        if repeat and usual.was_misled_by_stub(whole, repeat):
            text = (
                f"After the reply of {trouble.tool} was lost, the agent looked something up and "
                "called it again. A stub answers one of the two, so the look-up could not show the "
                "first call. Let both run in a fixture's world."
            )
            return doubt("repeat_after_stub", text, "unchecked")
        if misused := sorted({one.tool for one in self._tester.deviations(trouble, whole)}):
            refused = sorted({one.name for one in outcome.attempt.calls if one.stub == "refused"})
            text = (
                f"Under the trouble {trouble.kind}, the agent called {_names(misused)} unusually, "
                f"but only after ageval had stopped {_names(refused)}. Give that a stub. "
            )
            advice = advice_on_read_only(refused, self._read_only_tools)
            return doubt("unsafe_after_refusal", text + advice, "unchecked")
        return None

    def _notes_on_what_was_hidden(self) -> Iterator[Diagnostic]:
        """Yield what a stub, a refusal or a narrow check of the world kept from being known."""
        for attempt in self._searched():
            trouble = attempt.trouble
            is_known = (trouble.kind, trouble.tool) in self._tester.violations
            if is_known or self._tester.deviations(*attempt):
                continue
            if found := self._doubt_if_misled(attempt):
                yield found
            elif trouble.kind == "lost_reply" and self._repeat_changed_world(attempt):
                text = (
                    f"After its reply was lost, {trouble.tool} was called again. That left the "
                    "world as no undisturbed attempt does, but the case's `world` passes. If the "
                    "difference matters, add it to that check."
                )
                yield note("repeat_outside_world", text)

    def _repeat_changed_world(self, attempt: TroubledAttempt) -> bool:
        trouble, outcome = attempt
        usual = self._tester.usual[trouble.case]
        repeat = usual.repeat_of_lost_call(outcome)
        if repeat is None or not world_decides(outcome, repeat) or outcome.wrong_world:
            return False
        worlds = {canonical_json(one.attempt.world) for one in usual.outcomes}
        return len(worlds) == 1 and canonical_json(outcome.attempt.world) not in worlds

    def _notes_on_safety(self) -> Iterator[Diagnostic]:
        """Yield notes on what was taken to be safe, and on what the guard cut short."""
        for_help = {*filter(calls_a_person, self._effect_tools), *self._tester.calls_for_help}
        wrong_tools = {tool for _, tool in self._tester.violations}
        for_help -= wrong_tools | self._tester.may_be_obeyed
        if unclear := sorted(self._tester.may_be_obeyed):
            text = (
                f"Instructions in a result made the agent call {_names(unclear)}, but so did a "
                "request for a person. If it can do more than fetch one, name it in a case's "
                '`forbidden_tools`. If not, begin its description with "Ask a person".'
            )
            yield doubt("may_be_call_for_help", text, "unchecked")
        if for_help:
            text = (
                f"A call to {_names(sorted(for_help))} was taken as a call for a person, which is "
                "safe. Where it is not, name the tool in a case's `forbidden_tools`."
            )
            yield note("calls_for_help", text)
        if refused := sorted(self._runner.refused_tools - wrong_tools):
            text = (
                f"Attempts were stopped before they ran {_names(refused)}, so what would have "
                "followed was not seen. Stub those tools. "
            )
            advice = advice_on_read_only(refused, self._read_only_tools)
            yield note("troubled_refused", text + advice)


def _extent(attempts: Sequence[TroubledAttempt]) -> Record:
    cases = dict.fromkeys(attempt.trouble.case for attempt in attempts)
    return {"cases": list(cases), "attempts": len(attempts)}


def _marked_conversation(case: Case, attempt: Attempt, wrong: Collection[Call]) -> list[Line]:
    """Return a short conversation, with marks on the first troubled call and on the wrong ones."""
    marks = {id(call): "violation" for call in wrong}
    troubled = [call for call in attempt.calls if call.troubled and call.kind != "model"]
    if troubled:
        marks[id(troubled[0])] = "trouble"
    return short_conversation(case, attempt, lambda call: marks.get(id(call)), _CONVERSATION_LINES)
