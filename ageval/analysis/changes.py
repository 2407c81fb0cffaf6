"""Changes: what happened differently inside an agent's loop, as reports and the JSON give it.

A change is either an outcome (a choice of tools, arguments, a result, an answer) or a difference in
what a model was given (its prompt, tools, settings or history). This module defines them, and finds
the second sort between two attempts. `change_finder.py` decides which ones are more than noise.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import repeat
from typing import Any, Literal, get_args

from ageval.analysis.alignment import CallDifference
from ageval.analysis.trajectory import ModelTurn, Trajectory, paired_turns
from ageval.analysis.value_diff import (
    MAX_EXCERPT_LENGTH,
    differing_fields,
    excerpts,
    is_abridged,
    may_be_equal,
    narrow_to_sentences,
    sentence_edits,
    summarize_fields,
)
from ageval.core.answers import content_text
from ageval.core.nested import enum_values, leaves, parse_if_json
from ageval.core.records import CAPTURE_FULL, Attempt, CaseResult, ModelInput
from ageval.core.sequences import LongSequenceMatcher
from ageval.core.text import and_more, normalized_sentences, take_first
from ageval.core.tools import named_tools
from ageval.core.values import brief, canonical_json

ChangeKind = Literal[
    "decision",
    "arguments",
    "tool_result",
    "answer",
    "prompt",
    "tool_definition",
    "model",
    "history",
]
OUTCOME_KINDS = ("decision", "arguments", "tool_result", "answer")
CALL_KINDS = ("decision", "arguments")  # what `--fail-on tools` blocks on
ANSWERED_BY = "answered_by"  # the only field of a `model` change in the model that replies name

_MODEL_NAME_SETTINGS = ("model", "model_name", "model_id")
_BLANK = "…"  # stands for text that is left out
_ADJACENT_BLANKS = re.compile(r"…(?:\W*…)+")
_WORD = re.compile(r"\w+")
_FILLER = set("… .,;:-*")  # an edit of nothing but these is none
_TOKEN = re.compile(r"\w+|\W")
_MAX_SHOWN_MESSAGES = 5
_MAX_TEMPLATES = 20  # of one node that a change is tried against


@dataclass(frozen=True)
class Change:
    """One difference in the outcome of a call, or in what a model was given."""

    kind: ChangeKind
    node: str | None
    tool: str | None
    old: Any
    new: Any
    # It is a changed effect, and not a look-up or free text.
    effect: bool = field(default=False, kw_only=True)

    @property
    def key(self) -> str:
        """What is equal for equal changes. Their values need not be hashable."""
        return canonical_json(vars(self))


@dataclass
class ChangeGroup:
    """One change, and the sorted ids of the cases that have it."""

    change: Change
    cases: list[str]

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self.change) | {"cases": self.cases}
        if self.change.kind not in CALL_KINDS:
            del fields["effect"]
        return fields


def group_changes(changes: Mapping[str, Iterable[Change]]) -> list[ChangeGroup]:
    """Group equal changes: outcomes first, and of each kind the most widespread first."""
    groups: dict[str, ChangeGroup] = {}
    for case_id in sorted(changes):
        distinct = {change.key: change for change in changes[case_id]}
        for key, change in distinct.items():
            groups.setdefault(key, ChangeGroup(change, [])).cases.append(case_id)
    kinds = get_args(ChangeKind)
    return sorted(
        groups.values(), key=lambda group: (kinds.index(group.change.kind), -len(group.cases))
    )


def group_explanations(explanations: Mapping[str, Sequence[Change]]) -> list[ChangeGroup]:
    """Group as `group_changes` does, but put first the outcomes with which any case's begin."""
    leading = {
        changes[0].key
        for changes in explanations.values()
        if changes and changes[0].kind in OUTCOME_KINDS
    }
    return sorted(group_changes(explanations), key=lambda group: group.change.key not in leading)


def change_in_call(first: CallDifference, differences: Iterable[CallDifference]) -> Change:
    """Return a difference as a change, with the other fields of its call among `differences`."""
    fields = [first.field]
    if first.kind != "decision":
        fields = [other.field for other in differences if other.call == first.call] or fields
    if first.kind == "tool_result":
        fields = narrow_to_sentences(fields)
    return Change(first.kind, first.node, first.tool, *summarize_fields(fields))


# Which model answered


class AnsweringModels:
    """The models that answered under each name, over all cases of both sides.

    A provider may move a name to a new snapshot, or spread its requests over several. A side whose
    replies name no model says nothing either way.
    """

    def __init__(self) -> None:
        self._old: dict[str, set[str]] = defaultdict(set)  # by the name that was asked for
        self._new: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # → cases

    def add(self, old: CaseResult, new: CaseResult) -> None:
        for name, model in _answering_models(old.attempts):
            self._old[name].add(model)
        for name, model in _answering_models(new.attempts):
            self._new[name][model].add(new.case.id)

    def moved(self) -> Iterator[tuple[str, Change]]:
        """Yield each case with its change, where no earlier model answers under a name."""
        for name, cases_by_model in self._new.items():
            if self._old[name] and self._old[name].isdisjoint(cases_by_model):
                for model, case_ids in cases_by_model.items():
                    yield from zip(sorted(case_ids), repeat(self._change(name, model)))

    def new_in(self, attempt: Attempt) -> list[Change]:
        """Return a change for each model that answered in an attempt, and never on the old side."""
        return [
            self._change(name, model)
            for name, model in sorted(_answering_models([attempt]))
            if self._old[name] and model not in self._old[name]
        ]

    def _change(self, name: str, model: str) -> Change:
        old = ", ".join(sorted(self._old[name]))
        return Change("model", None, None, {ANSWERED_BY: old}, {ANSWERED_BY: model})


def _answering_models(attempts: Iterable[Attempt]) -> set[tuple[str, str]]:
    calls = (call for attempt in attempts for call in attempt.calls)
    return {(call.name, call.answered_by) for call in calls if call.answered_by}


# What a model was given


def model_input_changes(old: Trajectory, new: Trajectory, with_prompts: bool) -> Iterator[Change]:
    """Yield the changes to prompts, tools and settings, node by node."""
    old_setups = {_setup(old, strand.node, turn) for (strand, _), turn in old.turns.items()}
    new_setups = {_setup(new, strand.node, turn) for (strand, _), turn in new.turns.items()}
    compared = set()
    for (strand, _), old_turn, new_turn in paired_turns(old, new):
        node = strand.node
        before, after = _setup(old, node, old_turn), _setup(new, node, new_turn)
        only_moved = before in new_setups and after in old_setups
        if before == after or only_moved or (before, after) in compared:
            continue
        compared.add((before, after))
        if with_prompts:
            yield from _prompt_changes(node, old, old_turn, new, new_turn)
        old_tools = _tool_definitions(_model_input(old_turn).tools, old.texts)
        new_tools = _tool_definitions(_model_input(new_turn).tools, new.texts)
        yield from _tool_changes(node, old_tools, new_tools)
        yield from _model_changes(node, _settings(old, old_turn), _settings(new, new_turn))


def _model_input(turn: ModelTurn) -> ModelInput:
    return turn.call.given or ModelInput()


def _setup(trajectory: Trajectory, node: str | None, turn: ModelTurn) -> tuple[str | None, ...]:
    """Return all that a call is given but the conversation, whose ends may hold instructions."""
    given = _model_input(turn)
    user_texts = trajectory.user_texts(turn)
    first_and_last = user_texts[:1] + user_texts[-1:]
    return node, turn.call.name, given.instructions, given.tools, given.settings, *first_and_last


def _prompt_changes(
    node: str | None, old: Trajectory, old_turn: ModelTurn, new: Trajectory, new_turn: ModelTurn
) -> Iterator[Change]:
    """Yield the edited sentences of a prompt, without what it merely quotes of earlier calls."""
    edits = []
    for before, after in _prompt_pairs(old, old_turn, new, new_turn):
        if before != after:
            edits += sentence_edits(old.mask(before), new.mask(after))
    if not edits:
        return
    quotations = _quotations(old, old_turn, new, new_turn)
    for before, after in edits:
        for removed, added in _own_edits(before, after, quotations):
            yield Change("prompt", node, None, *excerpts(removed, added))


class _Quotations:
    """Sentences that a prompt may quote. They are many, so each is filed by its rarest word."""

    def __init__(self, sentences: Iterable[str]) -> None:
        words = {sentence: _WORD.findall(sentence) for sentence in sentences if sentence}
        counts = Counter(word for each in words.values() for word in each)
        self._by_word: dict[str, list[str]] = defaultdict(list)
        for sentence, its_words in words.items():
            self._by_word[min(its_words, key=counts.__getitem__, default="")].append(sentence)

    def blank_out(self, text: str) -> str:
        """Return a text with a blank for each of the sentences, of which the longest goes first."""
        words = {"", *_WORD.findall(text)}
        candidates = [sentence for word in words for sentence in self._by_word.get(word, ())]
        for sentence in sorted(candidates, key=lambda sentence: (-len(sentence), sentence)):
            if sentence in text:
                text = re.sub(rf"(?<!\w){re.escape(sentence)}(?!\w)[.!?]*", _BLANK, text)
        return _ADJACENT_BLANKS.sub(_BLANK, text)


def _quotations(
    old: Trajectory, old_turn: ModelTurn, new: Trajectory, new_turn: ModelTurn
) -> _Quotations | None:
    """Return what earlier calls put out on one side only, or None if the record cut some of it."""
    old_outputs = old.outputs_before(old_turn.position)
    new_outputs = new.outputs_before(new_turn.position)
    for output in filter(is_abridged, old_outputs):
        if not any(may_be_equal(output, other) for other in new_outputs):
            return None
    old_texts, new_texts = set(map(str, leaves(old_outputs))), set(map(str, leaves(new_outputs)))
    # Most texts are on both sides, and need cutting up only if some sentence may be on one.
    sentences = _quotable_sentences(old_texts - new_texts) ^ _quotable_sentences(
        new_texts - old_texts
    )
    if sentences:
        sentences -= _quotable_sentences(old_texts & new_texts)
    return _Quotations(sentences)


def _own_edits(old: str, new: str, quotations: _Quotations | None) -> list[tuple[str, str]]:
    """Return the edits between two parts of a prompt. One that only quotes was not edited."""
    if quotations is None:  # it may quote what was cut out of the record
        return []
    edits = sentence_edits(quotations.blank_out(old), quotations.blank_out(new))
    return [(removed, added) for removed, added in edits if not _FILLER.issuperset(removed + added)]


@dataclass(frozen=True)
class ComparedPrompt:
    """The instructions or a user's message of one model call, on both sides, without the clock."""

    node: str | None
    old: str
    new: str
    quotations: _Quotations | None  # what earlier calls put out on one side only
    is_amendable: bool  # it was sent by a target that runs here

    def is_own_edit(self, old: str, new: str) -> bool:
        """Return whether a difference in it is more than a quotation or a random id."""
        return bool(_own_edits(old, new, self.quotations))


def compared_prompts(old: Trajectory, new: Trajectory) -> list[ComparedPrompt]:
    """Return each distinct prompt of the model calls that both attempts made."""
    prompts: dict[tuple[str, str], ComparedPrompt] = {}
    is_amendable = new.attempt.capture_level == CAPTURE_FULL
    for (strand, _), old_turn, new_turn in paired_turns(old, new):
        for before, after in _prompt_pairs(old, old_turn, new, new_turn):
            texts = old.mask(before), new.mask(after)
            if after and texts not in prompts:
                quotations = _quotations(old, old_turn, new, new_turn)
                prompts[texts] = ComparedPrompt(strand.node, *texts, quotations, is_amendable)
    return list(prompts.values())


def _prompt_pairs(
    old: Trajectory, old_turn: ModelTurn, new: Trajectory, new_turn: ModelTurn
) -> list[tuple[str, str]]:
    """Return the instructions of both sides, and then each pair of user messages."""
    old_instructions = old.texts.get(_model_input(old_turn).instructions) or ""
    new_instructions = new.texts.get(_model_input(new_turn).instructions) or ""
    pairs = [(old_instructions, new_instructions)]
    before, after = old.user_texts(old_turn), new.user_texts(new_turn)
    # A message that came, went or moved is a change of history, and not of the prompt.
    if len(before) == len(after) and set(before) != set(after):
        # What a simulated user says is new in every attempt, and is no part of the prompt.
        said = [leaf for leaf in leaves(list(new.attempt.said)) if isinstance(leaf, str)]
        for old_text, new_text in zip(before, after, strict=True):
            if not any(words.strip() == new_text.strip() for words in said):
                pairs.append((old_text, new_text))
    return pairs


def _quotable_sentences(texts: Iterable[str]) -> set[str]:
    sentences: set[str] = set()
    for text in texts:
        sentences.update(sentence.rstrip(".!?") for sentence in normalized_sentences(text))
    return sentences


def _tool_definitions(tools_digest: str, texts: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the JSON of each tool that a model was offered."""
    return tuple(texts.get(digest) or "" for digest in texts.get(tools_digest) or ())


def offered_choices(attempt: Attempt, texts: Mapping[str, Any]) -> set[str]:
    """Return the values that are enumerated in the schemas of the tools offered to its models."""
    choices: set[str] = set()
    for tools_digest in {call.given.tools for call in attempt.calls if call.given}:
        choices |= _enumerated_in(_tool_definitions(tools_digest, texts))
    return choices


@lru_cache(maxsize=64)
def _enumerated_in(definitions: tuple[str, ...]) -> frozenset[str]:
    return frozenset(enum_values([parse_if_json(definition) for definition in definitions]))


@lru_cache(maxsize=64)
def _tool_changes(node: str | None, old: tuple[str, ...], new: tuple[str, ...]) -> list[Change]:
    before, after = _tools_by_name(old), _tools_by_name(new)
    changes = []
    for name in sorted(before | after):
        if name not in before:
            changes.append(Change("tool_definition", node, name, None, name))
        elif name not in after:
            changes.append(Change("tool_definition", node, name, name, None))
        elif fields := list(differing_fields(before[name], after[name])):
            fields = [(path.replace("properties.", ""), was, now) for path, was, now in fields]
            values = summarize_fields(narrow_to_sentences(fields))
            changes.append(Change("tool_definition", node, name, *values))
    return changes


def _tools_by_name(definitions: tuple[str, ...]) -> dict[str, Any]:
    tools: dict[str, Any] = {}
    for definition in definitions:
        tools.update(named_tools(parse_if_json(definition)))
    return tools


def _settings(trajectory: Trajectory, turn: ModelTurn) -> tuple[str, dict[str, Any]]:
    """Return the model's name, and its other settings."""
    settings = trajectory.texts.get(_model_input(turn).settings) or {}
    others = {
        name: parse_if_json(value)
        for name, value in settings.items()
        if name not in _MODEL_NAME_SETTINGS
    }
    return turn.call.name, trajectory.mask(others)


def _model_changes(
    node: str | None, old: tuple[str, dict[str, Any]], new: tuple[str, dict[str, Any]]
) -> Iterator[Change]:
    (old_model, old_settings), (new_model, new_settings) = old, new
    if old_model != new_model:
        yield Change("model", node, None, old_model, new_model)
    if fields := list(differing_fields(old_settings, new_settings)):
        yield Change("model", node, None, *summarize_fields(narrow_to_sentences(fields)))


def history_change(node: str | None, old: list[Any], new: list[Any]) -> Change | None:
    """Return the messages that came or went. One that is only worded otherwise did neither."""
    if [message.get("role") for message in old] == [message.get("role") for message in new]:
        return None
    # They are matched from the end, as it is the oldest messages that are trimmed.
    before = [_message_identity(message) for message in reversed(old)]
    after = [_message_identity(message) for message in reversed(new)]
    opcodes = LongSequenceMatcher(before, after).get_opcodes()
    removed, added = [], []
    for tag, old_start, old_stop, new_start, new_stop in reversed(opcodes):
        if tag != "equal":
            removed += old[len(old) - old_stop : len(old) - old_start]
            added += new[len(new) - new_stop : len(new) - new_start]
    return Change("history", node, None, _describe_messages(removed), _describe_messages(added))


def _requested_tools(message: dict[str, Any]) -> list[str]:
    return [call["name"] for call in message.get("tool_calls", ())]


def _message_identity(message: dict[str, Any]) -> str:
    """Return what stays the same in a message when a model words its replies otherwise."""
    role = message.get("role")
    if role == "user":
        return canonical_json([role, message.get("content")])
    return canonical_json([role, _requested_tools(message)])


def _describe_messages(messages: list[Any]) -> list[str]:
    shown, left_out = take_first(messages, _MAX_SHOWN_MESSAGES)
    lines = []
    for message in shown:
        if tools := ", ".join(_requested_tools(message)):
            content = f"calls {tools}"
        else:
            content = " ".join(content_text(message.get("content")).split())
        lines.append(brief(f"{message.get('role')}: {content}", MAX_EXCERPT_LENGTH // len(shown)))
    if left_out:
        lines.append(and_more(left_out))
    return lines


# One edit to a templated prompt, out of each case's filling of it


@dataclass
class _TemplateEdit:
    """A change to a prompt, with blanks where its cases differ."""

    change: Change
    cases: set[str]

    def try_merge(self, other: Change, cases: set[str]) -> bool:
        """Take in another change if it is the same edit, and return whether it was."""
        if not cases.isdisjoint(self.cases):  # two changes in one case are two edits, however alike
            return False
        own = self.change
        old, new = _common_text(own.old, other.old), _common_text(own.new, other.new)
        if old == new:
            return False
        has_same_words = bool(own.old and own.new) and _edited_words(own) == _edited_words(other)
        is_mostly_same = _is_most_of(old, own.old, other.old) and _is_most_of(
            new, own.new, other.new
        )
        if not (has_same_words or is_mostly_same):
            return False
        self.change = replace(own, old=old, new=new)
        self.cases |= cases
        return True


def generalize_prompt_changes(changes: Mapping[str, Sequence[Change]]) -> dict[Change, Change]:
    """Map each change to a prompt, in any case, to the one that stands for all that are like it."""
    cases_by_change: dict[Change, set[str]] = defaultdict(set)
    for case_id, case_changes in changes.items():
        for change in case_changes:
            if change.kind == "prompt":
                cases_by_change[change].add(case_id)
    edits_by_node: dict[str | None, list[_TemplateEdit]] = defaultdict(list)
    merged_into = {}
    for change, case_ids in cases_by_change.items():
        merged_into[change] = _merge_or_add(change, case_ids, edits_by_node[change.node])
    return {change: edit.change for change, edit in merged_into.items()}


def _merge_or_add(change: Change, case_ids: set[str], known: list[_TemplateEdit]) -> _TemplateEdit:
    for edit in known:
        if edit.try_merge(change, case_ids):
            return edit
    edit = _TemplateEdit(change, case_ids)
    if len(known) < _MAX_TEMPLATES:
        known.append(edit)
    return edit


def _common_text(first: str, second: str) -> str:
    """Return the words that two texts share, with a blank wherever they differ."""
    tokens = _TOKEN.findall(first)
    matcher = LongSequenceMatcher(tokens, _TOKEN.findall(second))
    pieces = []
    for tag, start, stop, _, _ in matcher.get_opcodes():
        pieces.append("".join(tokens[start:stop]) if tag == "equal" else _BLANK)
    return _ADJACENT_BLANKS.sub(_BLANK, "".join(pieces))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _edited_words(change: Change) -> tuple[set[str], set[str]]:
    """Return the words that a change removes, and those that it adds."""
    before, after = _words(change.old), _words(change.new)
    return before - after, after - before


def _is_most_of(common: str, first: str, second: str) -> bool:
    """Return whether two texts have enough in common to be fillings of one template."""
    if not (first and second):
        return first == second
    # A filling may be far longer than its template, but then the texts begin alike.
    begin_alike = len(_words(common.partition(_BLANK)[0])) >= 2
    fewest_words = min(len(_words(first)), len(_words(second)))
    return begin_alike or 2 * len(_words(common)) >= fewest_words
