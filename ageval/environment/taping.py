"""Which of an attempt's calls a recording may answer, given the attempt's stubs and fixture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.settings import Stubs
from ageval.core.values import digest, to_plain
from ageval.environment.plan import digest_of
from ageval.environment.scenery import SharedEnvironment
from ageval.instrument.chain import Interception
from ageval.instrument.following import in_model
from ageval.instrument.requests import Request

if TYPE_CHECKING:
    from ageval.environment.cassette.tape import Cassette

_REALLY_RAN = (
    "{} may use the fixture's world, so it is neither recorded nor replayed: it really ran. Stub "
    'it, confirm that with the rule {{"runs": true}}, or name it in [replay] recorded_tools.'
)


@dataclass
class TapeInWorld:
    """The tape of one try, as far as its answers hold in that try's world."""

    tape: "Cassette"
    scenery: SharedEnvironment
    case: Case
    stubs: Stubs
    seeds: Callable[[], dict[str, str]]  # of the fixture, which are known once it stands
    report: Callable[[Diagnostic], None]

    def link(self, request: Request) -> Interception:
        if request.kind == "model":
            return (yield from self._ask_model(request))
        if self.tape.leaves_live(request):
            return (yield from self.tape.link(request))
        # A replayed call would neither read the world as it now is, nor write to it.
        if self.scenery.fixture and request.name not in self.tape.replay.settings.recorded_tools:
            if not self.tape.replay.records and request.name not in self.stubs:
                self.report(note("ran_in_fixture", _REALLY_RAN.format(request.name)))
            return (yield None)
        request.content.update(self._depends(request))
        return (yield from self.tape.link(request))

    def _ask_model(self, request: Request) -> Interception:
        from ageval.environment.plain_functions import (
            stop_plain_functions,  # needs a recording's modules
        )

        reply = yield from self.tape.link(request)
        is_inner = request.direct and in_model.get()  # its LangChain model passes here too
        if not (self.tape.replay.records or self.scenery.fixture or is_inner):
            stop_plain_functions(self.tape, reply, self.stubs)
        return reply

    def _depends(self, request: Request) -> dict[str, str]:
        """A tool's result holds only with its fixture, and with the stubs that were inside it."""
        depends = {}
        if self.stubs:
            inside = self.scenery.inside(request)
            names = (name for name in self.stubs if inside.is_open or name in inside.tools)
            if rules := {n: digest_of(self.stubs[n]) for n in names if n != request.name}:
                depends["stubs"] = digest(rules)
        if fixture := self.scenery.fixture:
            given = to_plain(self.case.inputs[:1]) if "input" in fixture.wants else None
            depends["fixture"] = digest([self.seeds(), given])
        return depends
