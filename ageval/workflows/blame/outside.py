"""Causes outside git, for the cases that no edit explains.

**A prompt** from a hub or a database has no commits, but the old run recorded it. So its two texts
are cut into edits like a file's, and searched and proven in the same way. A mix of them is the new
version, with the old sentences put back into each request for the edits that the mix lacks.

**A model's snapshot or a package's version** cannot be put back, so it is only named as a suspect.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ageval.analysis.causes import CauseGroup
from ageval.analysis.changes import (
    ANSWERED_BY,
    OUTCOME_KINDS,
    Change,
    ComparedPrompt,
    compared_prompts,
)
from ageval.analysis.comparability import differing_packages
from ageval.analysis.diff import BlamedHunk, Culprit, Diff
from ageval.analysis.flips import Flip
from ageval.analysis.trajectory import Trajectory
from ageval.analysis.value_diff import excerpts
from ageval.core.redaction import Redactor
from ageval.core.text import clip, join_shortened
from ageval.targets.checkout.files import GitFile
from ageval.workflows.blame.culprits import MAX_EXCERPT_LENGTH
from ageval.workflows.blame.edits import EditSet
from ageval.workflows.blame.hunks import find_hunks
from ageval.workflows.blame.minimize import Outcome
from ageval.workflows.blame.search import BreakingSet, CulpritSearch, Mix, Suspect
from ageval.workflows.blame.subsets import SubsetRunner
from ageval.workflows.blame.text_in_git import TextInGit
from ageval.workflows.blame.texts import Edit

_PROMPT_FILE = "prompt.txt"  # a name under which a text is cut as prose
_NAMED_PACKAGES = 5

_CANNOT_REWRITE = "An old prompt cannot be put back in a target that runs elsewhere."


@dataclass
class OutsideCauses:
    """What was found outside git."""

    culprits: list[Culprit] = field(default_factory=list)
    causes: list[CauseGroup] = field(default_factory=list)  # of the proven culprits' cases
    notes: list[str] = field(default_factory=list)
    out_of_budget: bool = False

    @property
    def cases(self) -> set[str]:
        return {case for culprit in self.culprits for case in culprit.cases}

    @property
    def proven(self) -> set[str]:
        """The cases whose culprit is proven."""
        return {case for culprit in self.culprits if culprit.proven for case in culprit.cases}


def explain_outside(
    diff: Diff, cases: Sequence[str], runner: SubsetRunner, in_git: TextInGit, redactor: Redactor
) -> OutsideCauses:
    """Search the prompts of these cases, and name suspects for those that no prompt breaks."""
    found = OutsideCauses()
    prompts = _PromptRunner(diff, cases, runner, in_git)
    search = CulpritSearch(prompts.edits, prompts, pass_rates=runner.pass_rates)
    search.explain([case for case in cases if prompts.can_rewrite(case)])
    found.out_of_budget = search.out_of_budget

    for suspect in search.suspects:
        proven = suspect.proven and not runner.is_replayed
        found.culprits.append(prompts.describe(suspect, proven, redactor))
        if proven:
            found.causes += _causes_from_prompt(diff, suspect)
    for case in cases:
        edits = prompts.edits_of(case)
        if edits and not prompts.can_rewrite(case):
            suspect = Suspect(BreakingSet(edits), edits, [case])
            found.culprits.append(prompts.describe(suspect, False, redactor))
            found.notes = [_CANNOT_REWRITE]

    if others := sorted(set(cases) - found.proven):
        found.culprits += [*_model_suspects(diff, others, in_git), *_package_suspects(diff, others)]
    found.culprits = _merged(found.culprits)
    return found


def _merged(culprits: list[Culprit]) -> list[Culprit]:
    """Return the culprits, with one for all the cases of those that are otherwise the same."""
    merged: dict[object, Culprit] = {}
    for culprit in culprits:
        key = str(culprit.outside), culprit.proven
        earlier = merged[key].cases if key in merged else []
        merged[key] = replace(culprit, cases=sorted({*earlier, *culprit.cases}))
    return list(merged.values())


def _outside_culprit(kind: str, old: str, new: str, cases: Collection[str]) -> Culprit:
    outside = {"kind": kind, "old": old, "new": new}
    return Culprit([], [], sorted(cases), proven=False, outside=outside)


# Models and packages


def _model_suspects(diff: Diff, cases: Collection[str], in_git: TextInGit) -> Iterator[Culprit]:
    """Yield each model that is new in some of the cases: a snapshot, or a name that no file has."""
    for group in (*diff.changes, *(group for cause in diff.causes for group in cause.changes)):
        old, new = group.change.old, group.change.new
        affected = set(cases).intersection(group.cases)
        if group.change.kind != "model" or not affected:
            continue
        if isinstance(new, dict) and ANSWERED_BY in new:
            yield _outside_culprit("model", old[ANSWERED_BY], new[ANSWERED_BY], affected)
        elif isinstance(new, str) and not in_git.holds(new):
            yield _outside_culprit("model", old, new, affected)


def _package_suspects(diff: Diff, cases: Collection[str]) -> Iterator[Culprit]:
    old, new = diff.old.manifest, diff.new.manifest
    versions = differing_packages(old, new)
    if old.langgraph and new.langgraph and old.langgraph != new.langgraph:
        versions.append(("langgraph", old.langgraph, new.langgraph))
    if versions:
        before = join_shortened([f"{name} {was}" for name, was, _ in versions], _NAMED_PACKAGES)
        after = join_shortened([f"{name} {now}" for name, _, now in versions], _NAMED_PACKAGES)
        yield _outside_culprit("package", before, after, cases)


# Prompts


class _CutPrompt:
    """One prompt on both sides, cut into edits."""

    def __init__(self, prompt: ComparedPrompt) -> None:
        self.prompt = prompt
        old, new = ({_PROMPT_FILE: GitFile(text.encode())} for text in (prompt.old, prompt.new))
        self.edit_set = EditSet(old, new)
        # Its edits that are searched, each with the one that stands for it in all the prompts.
        self.searched: dict[Edit, Edit] = {}

    def mixed(self, mix: Mix) -> str:
        """Return the new text, with the old words for each searched edit that a mix lacks."""
        undone = {own for own, shared in self.searched.items() if shared not in mix}
        if not undone:
            return self.prompt.new
        file = dict(self.edit_set.mix(frozenset(self.edit_set.all) - undone)).get(_PROMPT_FILE)
        return file.content.decode() if file else self.prompt.old


class _PromptRunner:
    """Runs the new version on mixes of its prompts, as the `MixRunner` of a `CulpritSearch`."""

    def __init__(
        self, diff: Diff, cases: Sequence[str], runner: SubsetRunner, in_git: TextInGit
    ) -> None:
        self.noisy = runner.noisy
        self._runner = runner
        self._new_version = runner.new_version
        self._prompts = {case: list(map(_CutPrompt, _prompts_of(diff, case))) for case in cases}

        shared: dict[tuple[str, str], Edit | None] = {}  # None: it is no change outside git
        for cut in (cut for cuts in self._prompts.values() for cut in cuts):
            for edit in cut.edit_set.all:
                if not cut.prompt.is_own_edit(edit.old, edit.new):
                    continue
                if (edit.old, edit.new) not in shared:
                    shared[edit.old, edit.new] = (
                        None if in_git.made(edit, cut.prompt.old, cut.prompt.new) else edit
                    )
                if representative := shared[edit.old, edit.new]:
                    cut.searched[edit] = representative
        self.edits = [edit for edit in shared.values() if edit]

    def edits_of(self, case: str) -> Mix:
        return frozenset(edit for cut in self._prompts[case] for edit in cut.searched.values())

    def can_rewrite(self, case: str) -> bool:
        """Return whether a prompt of the case changed, in a request that can be amended."""
        return any(cut.searched and cut.prompt.is_amendable for cut in self._prompts[case])

    def describe(self, suspect: Suspect, proven: bool, redactor: Redactor) -> Culprit:
        """Return a suspect as a culprit, with the hunks of its first case's prompts."""
        hunks = []
        unshown = set(suspect.edits.all)
        for cut in self._prompts[suspect.cases[0]]:
            chosen = [own for own, shared in cut.searched.items() if shared in unshown]
            unshown.difference_update(cut.searched.values())
            place = f"the prompt of {cut.prompt.node}" if cut.prompt.node else "the prompt"
            for hunk in find_hunks(cut.edit_set, chosen, lambda _, text: redactor.text(text)):
                hunks.append(BlamedHunk(place, hunk.line, hunk.lines))

        edits = [edit for edit in self.edits if edit in suspect.edits.all]
        old = redactor.text(" ".join(edit.old for edit in edits if edit.old))
        new = redactor.text(" ".join(edit.new for edit in edits if edit.new))
        old, new = clip(old, MAX_EXCERPT_LENGTH), clip(new, MAX_EXCERPT_LENGTH)
        culprit = _outside_culprit("prompt", old, new, suspect.cases)
        level = "sentence" if len(edits) == 1 else "group"
        return replace(culprit, proven=proven, level=level, hunks=hunks)

    # What the search asks

    def attempt(self, mix: Mix, cases: Sequence[str], reuse: bool) -> list[Outcome]:
        # Unchanged prompts are among these, so that none is taken for a changed one that is alike.
        cuts = [cut for case in cases for cut in self._prompts[case]]
        rewrites = tuple(dict.fromkeys((cut.prompt.new, cut.mixed(mix)) for cut in cuts))
        # No file has a prompt's edits, which only tell one such variant from another.
        interceptors = (partial(_rewriting_prompts, rewrites),)
        return self._runner.attempt(self._new_version | mix, cases, reuse, interceptors)

    def shortlists(self, case: str) -> list[Mix]:
        return [self.edits_of(case)]

    def is_beyond_luck(self, flip: Flip) -> bool:
        return self._runner.is_beyond_luck(flip)

    def was_refused(self, mix: Mix, case: str) -> bool:
        return False

    def could_not_run(self, mix: Mix) -> bool:
        return False

    def withhold_caches(self, case: str) -> bool:
        return False


def _prompts_of(diff: Diff, case: str) -> list[ComparedPrompt]:
    old, new = (
        Trajectory(run.result(case).typical, run.texts, with_replies=True)
        for run in (diff.old, diff.new)
    )
    return compared_prompts(old, new)


@contextmanager
def _rewriting_prompts(rewrites: Sequence[tuple[str, str]]) -> Iterator[Any]:
    # Only the process that holds the target needs this, which imports LangChain.
    from ageval.environment.prompt_rewrites import rewrite_request

    yield partial(rewrite_request, rewrites)


def _causes_from_prompt(diff: Diff, suspect: Suspect) -> Iterator[CauseGroup]:
    """Yield the diff's causes of a culprit's cases, with no input changed but by its edits."""
    for group in diff.causes:
        own = group.without(set(group.cases) - set(suspect.cases))
        for case, changes in own.explanations.items():
            node = next((change.node for change in changes if change.kind == "prompt"), None)
            edits = sorted(suspect.edits.all, key=lambda edit: edit.line)
            own.explanations[case] = [
                *(change for change in changes if change.kind in OUTCOME_KINDS),
                *(Change("prompt", node, None, *excerpts(edit.old, edit.new)) for edit in edits),
            ]
        if own.cases:
            yield own
