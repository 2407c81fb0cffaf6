"""Simulated users: a model or a function that says what comes next. Neither sees the checks."""

import inspect
from collections.abc import Callable, Sequence
from contextvars import copy_context
from pathlib import Path
from typing import Any

from ageval.checks.judge.replies import strip_thoughts
from ageval.core.answers import final_text
from ageval.core.errors import Unscored, describe_error
from ageval.core.references import UserFunction, load_function
from ageval.core.settings import UserSettings
from ageval.core.values import safe_copy
from ageval.environment.messages import Line, heard_in, lines_in
from ageval.instrument import chain
from ageval.instrument.following import recording
from ageval.targets.event_loop import wait_for

END = "[END]"
# Recordings hold a digest of this text, so it cannot change. Its last sentence asks the model to
# send its last words in a message of their own. Where it does not, they are delivered anyway.
_INSTRUCTIONS = """\
You play a person who is writing to an assistant. You are never the assistant.

Your goal: {goal}
{persona}
Write only your next message, in plain text, and keep it short. Give details when you are asked \
for them, and invent none beyond your goal. When your goal is met, or cannot be met, write {end} \
and nothing else. A message that holds {end} is never delivered."""
_OPENING = "(The conversation begins. Write your first message.)"
_SILENCE = "(The assistant gave no answer.)"

# From the inputs so far and their outputs, to the next message or input. None ends it.
Speaker = Callable[[Sequence[Any], Sequence[Any]], Any]


class LastWords(str):
    """A message after which the user says no more."""

    __slots__ = ()


def load_user(text: str, root: Path) -> UserFunction:
    return load_function(text, root, ("answer", "turn", "output"))


def by_function(function: UserFunction) -> Speaker:
    def speak(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        said = function(
            answer=heard_in(outputs[-1]), turn=len(outputs), output=safe_copy(outputs[-1])
        )
        said = wait_for(said) if inspect.isawaitable(said) else said
        if not (said is None or (said and isinstance(said, str | dict | list))):
            raise Unscored(f"{function.text} returned {said!r}. Return a message, or None")
        return said

    return speak


def by_model(model: Any, user: UserSettings) -> Speaker:
    persona = f"Who you are: {user.persona}\n" if user.persona else ""
    instructions = _INSTRUCTIONS.format(goal=user.goal, persona=persona, end=END)

    def speak(inputs: Sequence[Any], outputs: Sequence[Any]) -> str | None:
        lines: list[Line] = [("agent", _OPENING)]
        for given, output in zip(inputs, outputs, strict=True):
            lines += [*lines_in(given), ("agent", heard_in(output) or _SILENCE)]
        # To the model, it is the agent who is the other party.
        turns = [("human" if speaker == "agent" else "ai", text) for speaker, text in lines]
        reply = model.invoke([("system", instructions), *turns])
        if not (said := strip_thoughts(final_text(reply.content)).strip()):
            raise Unscored("its model gave no text")
        if END not in said:
            return said
        words = said.replace(END, "").strip()
        return LastWords(words) if any(map(str.isalnum, words)) else None

    return speak


def unseen(call: Callable[[], Any], links: Sequence[chain.Interceptor]) -> Any:
    """What the user says. Its calls pass only through these links, and are not the target's."""

    def apart() -> Any:
        recording.set(None)
        chain.links.set(links)
        return call()

    try:
        return copy_context().run(apart)
    except (Exception, SystemExit) as error:
        why = str(error) if isinstance(error, Unscored) else describe_error(error)
        raise Unscored(f"the simulated user failed: {why}") from error
