"""Making attempts in this process. Every other executor has one of these at its far end."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langsmith import tracing_context

from ageval.core.cases import Case
from ageval.core.diagnostics import Diagnostic, note
from ageval.core.records import CAPTURE_STREAM, Manifest
from ageval.core.secrets import known_secrets
from ageval.core.values import digest, to_plain
from ageval.environment.cassette.session import placeholder_keys
from ageval.environment.code import bring_up_to_date, displaced
from ageval.environment.inventory import inventory_of
from ageval.environment.plan import World
from ageval.environment.scene import AttemptEnvironment
from ageval.environment.scenery import SharedEnvironment
from ageval.execution.attempt import RETRIES, Try
from ageval.execution.forks import ending_forks
from ageval.execution.jobs import AttemptResult, Job, Plan, TargetInfo
from ageval.execution.launcher import preloadable
from ageval.execution.recording import Taping
from ageval.execution.unseen import in_other_process, of_remote_graphs, still_running
from ageval.instrument import network
from ageval.instrument.background import effects_within_reach, may_work_for_target
from ageval.instrument.chain import Interceptor
from ageval.instrument.following import (
    count,
    follow_threads,
    in_run,
    prepare_chain,
    repeating,
    watch_clients,
    watch_remote_graphs,
)
from ageval.instrument.llm_cache import hiding_cache_from_repeats
from ageval.instrument.opened_files import OpenedFiles
from ageval.instrument.recorder.unattributed import collecting_unattributed
from ageval.targets.base import Target
from ageval.targets.checkout.fidelity import Notes
from ageval.targets.checkout.installed import stale_copies
from ageval.targets.langgraph.stand_ins import isolating_strays
from ageval.targets.loading import diagnostics_of, opened, sources_of
from ageval.targets.overrides import Overrides
from ageval.targets.spec import Spec, declared_dependencies
from ageval.targets.variables import environment, target_variables

if TYPE_CHECKING:
    from ageval.environment.cassette.tape import Cassette

_RECOVERED = (
    "The target recovered from an outage of {}. Those attempts are scored as they ran, and their "
    "failed calls are counted."
)


@contextmanager
def open_worker(plan: Plan) -> Iterator["Worker"]:
    spec = plan.target if isinstance(plan.target, Spec) else None
    files = OpenedFiles(spec.root, spec.working_root) if spec else OpenedFiles(Path.cwd())
    overrides = Overrides(spec)
    watch_clients(count)
    watch_remote_graphs()
    prepare_chain()
    with ExitStack() as stack:
        stack.enter_context(offline(plan, target_variables(spec) if spec else {}))
        stack.enter_context(overrides.watching())
        if spec or plan.replay:
            stack.enter_context(files.watching())
        taping = stack.enter_context(closing(Taping(plan, files)))
        with ending_forks(), taping.loading():
            target = stack.enter_context(opened(plan.target, plan.label, plan.traced))
        stack.enter_context(hiding_cache_from_repeats())
        stack.callback(in_run.set, in_run.get())
        in_run.set(True)
        follow_threads()
        local = stack.enter_context(closing(Worker(target, plan, files, taping, overrides)))
        if not target.remote:  # whose service may run in this process
            stack.enter_context(collecting_unattributed(local.unseen))
            # From Python, the process may have threads of its own, whose checkpoints must be kept.
            owns_process = plan.options.ends_with_process
            is_targets = (lambda: True) if owns_process else may_work_for_target
            stack.enter_context(isolating_strays(is_targets, for_good=owns_process))
        yield local


@contextmanager
def offline(plan: Plan, variables: dict[str, str]) -> Iterator[None]:
    """No tracing that was not asked for, and no need of keys in a replay. Threads inherit it."""
    real = [name for name, value in {**os.environ, **variables}.items() if value]
    with (
        nullcontext() if plan.traced else tracing_context(enabled=False),
        environment(placeholder_keys(plan.replay, real)),
    ):
        yield


class Worker:
    """The executor of this process."""

    def __init__(
        self, target: Target, plan: Plan, files: OpenedFiles, taping: Taping, overrides: Overrides
    ) -> None:
        self._taping, self._overrides = taping, overrides
        self.unseen: set[str] = set()  # the names of what ran here in no attempt
        self._target, self._plan, self._files = target, plan, files
        self.width = plan.options.concurrency
        self.description = _describe(target, plan)
        spec = plan.target if isinstance(plan.target, Spec) else None
        self._root = spec.root if spec else Path.cwd()
        if spec and spec.checkout:
            changed = _todays_world_for(spec, spec.checkout.commit, plan.world, self.description)
            self.description = replace(self.description, displaced=changed)
        home, has_peers = spec.root if spec else plan.world.root, plan.options.has_peers
        is_replay = bool(plan.replay and not plan.replay.records)
        self._scenery = SharedEnvironment(
            plan.world, target, home, files, self.width == 1, has_peers, is_replay
        )
        inventory = self._scenery.inventory
        if plan.replay and not (plan.replay.is_internal or plan.world.intercepts):
            inventory = inventory_of(target)  # to know which effects would really run
        self.description = replace(self.description, inventory=inventory)
        if spec and plan.world.sources:  # now loaded too, and just as stale on another machine
            self.description = replace(self.description, sources=sources_of(spec))
        self._notes = Notes(spec.checkout) if spec and spec.checkout else None
        self._stale = list(stale_copies(spec.working_root, spec.twin_of)) if spec else []
        taping.loaded(self.description)

    def close(self) -> None:
        self._scenery.close()
        if not self._plan.options.ends_with_process:
            self._scenery.leftover_threads.release()

    def play(self, job: Job) -> AttemptResult:
        case, trial, fault = job.case, job.trial, job.interceptors
        if not trial:
            return self._play(case, trial, fault)
        with repeating():
            return self._play(case, trial, fault)

    def _play(self, case: Case, trial: int, fault: Any) -> AttemptResult:
        tape = self._taping.tape_for(case, trial)
        found: list[Diagnostic] = []
        began = time.process_time()
        for retries in range(RETRIES + 1):
            with self._outgoing(tape):
                tried = self._try(case, fault, tape, found)
            if tape:
                tape.settle_outages(tried.can_be_scored, tried.outages)
            if tape and tape.miss:  # the graph may have caught it
                tried.miss(tape.miss, tape.miss.cause)
            tried.review()
            wait = tried.seconds_to_retry(retries)
            if wait is None or retries == RETRIES:
                break
            time.sleep(wait)
        found += [note("recovered", _RECOVERED.format(name)) for name in sorted(tried.recovered)]
        found += self._target.diagnostics(tried.given)
        read_only_tools = self._plan.world.read_only_tools
        attempt = tried.attempt(trial)
        found += self._overrides.diagnostics(attempt)
        found += of_remote_graphs(tried.remote_graphs, read_only_tools)
        found += map(still_running, effects_within_reach(tried.left_running, read_only_tools))
        apart = effects_within_reach(tried.in_other_processes, read_only_tools)
        found += map(in_other_process, apart)
        doubts, lacked = self._notes.take() if self._notes else ((), ())
        found += [*doubts, *(each.doubt for each in self._stale if each.is_imported)]
        if self.width > 1:
            self.unseen.update(tried.of_lasting_threads())
        unseen = tuple(self.unseen)
        recorded, of_recording = self._taping.finish(tape, attempt) if tape else ((), [])
        found += of_recording
        files, cpu = self._files.take_news(), time.process_time() - began
        return AttemptResult(attempt, recorded, files, lacked, found, cpu, unseen)

    def _outgoing(self, tape: "Cassette | None") -> AbstractContextManager[None]:
        """What becomes of the requests that leave the process."""
        if self._target.remote:
            return network.exempt_from_blocking()
        return tape.block_network() if tape else nullcontext()

    def _try(
        self,
        case: Case,
        fault: Any,
        tape: "Cassette | None",
        found: list[Diagnostic],
    ) -> Try:
        scene = AttemptEnvironment(self._scenery, case, tape, found.append)
        timeout = self._plan.options.timeout
        with ExitStack() as stack:
            links = self._links([stack.enter_context(start()) for start in fault], scene, tape)
            return Try(self._target, case, scene, links, timeout, self._root)

    def _links(
        self, fault: Any, scene: AttemptEnvironment, tape: "Cassette | None"
    ) -> list[Interceptor]:
        """The chain of one try, from the first link to the one before the real call."""
        links: list[Interceptor] = fault
        if tape:
            tape.rewind()
        return links + scene.links()


def _todays_world_for(spec: Spec, commit: str, world: World, loaded: TargetInfo) -> dict[str, bool]:
    """Give a commit's copy the files of today's world. Returns those that it had otherwise."""
    names = bring_up_to_date(world.sources, spec.root, loaded.sources)
    texts = [text for text in (world.fixture, *world.users) if text]
    return displaced({n: world.sources[n] for n in names}, spec.working_root, commit, texts)


def _describe(target: Target, plan: Plan) -> TargetInfo:
    spec, structure = plan.target, target.structure()
    manifest = Manifest(plan.label, structure=structure, remote=target.remote)
    if target.sight != CAPTURE_STREAM:  # a server has its own
        manifest.langgraph = version("langgraph")
    if (seed := os.environ.get("PYTHONHASHSEED", "")).isdigit():
        manifest.hash_seed = seed
    if not isinstance(spec, Spec):
        return TargetInfo(manifest, known_secrets())
    settings, sources = to_plain(spec.settings), sources_of(spec)
    manifest = replace(
        manifest,
        dependencies=declared_dependencies(spec.root),
        source=digest([settings, sorted(sources.values()), *sorted(plan.world.digests.items())]),
        diagnostics=tuple(diagnostics_of(spec)),
    )
    secrets = known_secrets(settings) + target.secrets()
    return TargetInfo(manifest, secrets, sources, preloadable(list(sys.modules)))
