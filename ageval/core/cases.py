"""A case: one input, with what is expected of it."""

from dataclasses import field, fields
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, StrictBool, field_validator, model_validator
from pydantic.dataclasses import dataclass

from ageval.core.errors import AgevalError, suggest
from ageval.core.values import brief, digest, nfc, to_plain

_NAME_LENGTH = 72
_NO_REASON = ("", "no", "n", "false", "off", "0", "-", "n/a", "none")
_WORLD = ("stubs", "unstubbed", "user", "node", "store")
_STRICT = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


def _refuse_unknown_fields(known: tuple[str, ...], data: Any) -> Any:
    given = data if isinstance(data, dict) else getattr(data, "kwargs", None) or {}
    for name in given:
        if name not in known:
            raise AgevalError(f"unknown field {name!r}. {suggest(str(name), known)}")
    return data


@dataclass(frozen=True, slots=True, kw_only=True, config=_STRICT)
class Turn:
    """One message of a conversation, with what is expected of the reply."""

    input: Any
    expect: dict[str, Any] = field(default_factory=dict)
    checks: tuple[dict[str, Any], ...] = ()
    new_thread: StrictBool = False

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        return _refuse_unknown_fields(("input", "expect", "checks", "new_thread"), data)


@dataclass(frozen=True, slots=True, kw_only=True, config=_STRICT)
class Case:
    """One input, or one conversation, with what is expected of it."""

    id: str = ""
    input: Any = None
    expect: dict[str, Any] = field(default_factory=dict)
    checks: tuple[dict[str, Any], ...] = ()
    turns: tuple[Turn, ...] = ()
    resume: tuple[Any, ...] = ()
    config: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    tags: tuple[str, ...] = ()
    ticket: str | None = None
    meta: Any = None
    critical: StrictBool = False
    quarantine: str | None = None
    trials: Annotated[int, Field(ge=1, strict=True)] | None = None  # None: as the run has it
    # Its world, which `settings/world.py` parses.
    stubs: dict[str, Any] = field(default_factory=dict)
    unstubbed: Literal["run", "refuse"] | None = None  # None: as the project has it
    user: dict[str, Any] | None = None
    node: str | None = None
    store: tuple[dict[str, Any], ...] = ()
    has_own_id: bool = field(default=True, init=False, repr=False, compare=False)
    # The `Diagnostic`s of the file that `load_cases` read it from, which a list would lose.
    file_doubts: tuple[Any, ...] = field(default=(), init=False, repr=False, compare=False)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        return _refuse_unknown_fields(CASE_FIELDS, data)

    @field_validator("tags")
    @classmethod
    def _composed_tags(cls, tags: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(nfc, tags)))

    @field_validator("quarantine")
    @classmethod
    def _real_reason(cls, reason: str | None) -> str | None:
        return None if (reason or "").strip().lower() in _NO_REASON else reason

    def __post_init__(self) -> None:
        if self.turns and self.input is not None:
            raise AgevalError("a case has both 'input' and 'turns'. Make the input its first turn.")
        if self.node and self.is_conversation:
            raise AgevalError("a node that runs alone holds no conversation. Give it an 'input'.")
        goal = (self.user or {}).get("goal")
        if not (self.turns or goal) and self.input is None:
            raise AgevalError("a case has no 'input'. Add one, or 'turns' for a conversation.")
        object.__setattr__(self, "has_own_id", bool(self.id))
        object.__setattr__(self, "id", nfc(to_plain(self.id)) or derive_case_id(self.naming_inputs))

    @property
    def inputs(self) -> list[Any]:
        """What the target is called with, turn by turn, before any simulated user speaks."""
        return [turn.input for turn in self.turns] if self.input is None else [self.input]

    @property
    def naming_inputs(self) -> list[Any]:
        """What it is named after: its inputs, or else its simulated user's goal."""
        return self.inputs or [(self.user or {}).get("goal")]

    @property
    def is_conversation(self) -> bool:
        return bool(self.turns or self.user)

    @property
    def new_threads(self) -> list[int]:
        """The turns, counted from 0, that start one."""
        return [number for number, turn in enumerate(self.turns) if turn.new_thread]

    @property
    def tests_memory(self) -> bool:
        return bool(self.store or self.new_threads)

    @property
    def checked(self) -> bool:
        """Whether anything is expected beyond running to the end."""
        turns = any(turn.expect or turn.checks for turn in self.turns)
        return bool(self.expect or self.checks or self.resume or turns)

    @property
    def world(self) -> list[dict[str, Any]]:
        """What it says of its world: nothing, so that older digests hold, or one mapping."""
        given = {name: value for name in _WORLD if (value := getattr(self, name))}
        given |= {"new_threads": self.new_threads} if self.new_threads else {}
        return [to_plain(given)] if given else []

    def input_digest(self) -> str:
        """Of all that the target is given, whatever is expected of it. Recordings hold it."""
        given = [self.inputs, self.resume, self.config or {}, self.context or {}]
        return digest(to_plain(given) + self.world)

    def fingerprint(self) -> str:
        """Changes exactly when the case counts as edited. Baselines hold it: keep it stable."""
        turns = [[turn.input, turn.expect, list(turn.checks)] for turn in self.turns]
        parts = [
            self.input,
            self.expect,
            self.checks,
            turns,
            self.resume,
            self.config,
            self.context,
        ]
        rest = (to_plain(part) if part else None for part in parts[1:])
        return digest([to_plain(parts[0]), *rest, *self.world])

    def to_dict(self) -> dict[str, Any]:
        """The case as a golden file would hold it."""
        given = ((name, getattr(self, name)) for name in CASE_FIELDS)
        record = {
            name: to_plain(value)
            for name, value in given
            if value is not None and (name in ("input", "meta") or value)
        }
        for turn in record.get("turns", ()):
            if not turn["new_thread"]:  # so that older files stay as they are
                del turn["new_thread"]
        return record


CASE_FIELDS = tuple(each.name for each in fields(Case) if each.init)


def derive_case_id(inputs: list[Any]) -> str:
    """A readable id. Where it leaves something out, a digest keeps different inputs apart."""
    only = inputs[0] if len(inputs) == 1 else None
    if type(only) is dict and len(only) == 1:
        (only,) = only.values()
    if type(only) is str and 0 < len(only) <= _NAME_LENGTH and _is_tidy(only):
        return only  # the usual case, and what the rest would give more slowly
    values = to_plain(inputs)
    full = nfc(" / ".join(map(_gist, values)))
    name = " ".join(full.split())
    if name and name == full and len(name) <= _NAME_LENGTH:
        return name
    short = name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 8].rstrip() + "…"
    return f"{short} #{digest(values, 3)}".lstrip()


def _is_tidy(text: str) -> bool:
    return text.isprintable() and text == nfc(" ".join(text.split()))


def _gist(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list) and value:
        is_message = len(value) == 2 and value[0] in ("user", "human")
        return _gist(value[1]) if is_message else ", ".join(map(_gist, value))
    if not isinstance(value, dict) or not value:
        return brief(value)
    if "content" in value and ("role" in value or "type" in value):
        return _gist(value["content"])
    items = sorted(value.items())
    if len(items) == 1 and items[0][1] and isinstance(items[0][1], str | list | dict):
        return _gist(items[0][1])
    return ", ".join(f"{key}={_gist(item)}" for key, item in items)
