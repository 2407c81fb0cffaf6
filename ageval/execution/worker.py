"""The worker, which holds one loaded target and makes attempts on it.

It is the executor of a target that is an object. Every other executor has one at its far end.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from langsmith import tracing_context

from ageval.core.diagnostics import Diagnostic, doubt, note
from ageval.core.records import CAPTURE_STREAM, Manifest
from ageval.core.secrets import known_secrets
from ageval.core.tools import is_listed, read_only_setting_line
from ageval.core.values import digest, to_plain
from ageval.environment.environments import SharedEnvironment
from ageval.environment.inventory import take_inventory
from ageval.environment.sources import copy_sources_into, displaced_sources
from ageval.environment.world import World
from ageval.execution.attempt import AttemptSetup, AttemptTry, ExitIfForked
from ageval.execution.jobs import AttemptResult, Job, Plan, TargetInfo
from ageval.execution.packages import ImportedPackages, langgraph_version
from ageval.execution.recording import WorkerRecording, keys_for_replay
from ageval.instrument import network, patches
from ageval.instrument.background import effects_within_reach, may_work_for_target
from ageval.instrument.context import inside_run, scoped
from ageval.instrument.held_times import HeldTimes
from ageval.instrument.llm_cache import hiding_cache_from_repeats
from ageval.instrument.metering import Account, Meter, metering_other_threads, raise_unscored
from ageval.instrument.opened_files import OpenedFiles
from ageval.instrument.pairing import AttemptReplies
from ageval.instrument.patching import keep_patches_while
from ageval.instrument.recorder.handler import Recorder
from ageval.instrument.recorder.unattributed import collecting_unattributed
from ageval.targets.base import Target
from ageval.targets.checkout.adapter import note_on_adapter
from ageval.targets.checkout.fidelity import MirrorNotes, find_stale_installs
from ageval.targets.langgraph.isolation import isolating_graphs
from ageval.targets.loading import open_target, settings_diagnostics, source_digests
from ageval.targets.spec import TargetSpec, declared_dependencies
from ageval.targets.variables import SettingConflicts, target_variables

if TYPE_CHECKING:
    from ageval.environment.cassette.player import Cassette

_PAIR_TOKEN_BYTES = 6

_RECOVERED = (
    "The target recovered from an outage of {}. Those attempts are scored as they ran, and their "
    "failed calls are counted."
)
_LEFT_RUNNING = (
    "A thread or task that can call {} was still busy when its attempt ended. "
    "Have the node that needs it start that thread or task, and wait for it."
)
_OTHER_PROCESS = (
    "The target handed code that can call {} to another process, where calls are not "
    "seen and stubs may not hold. Call the tool from the node, or from a thread."
)


@contextmanager
def open_worker(
    plan: Plan, account: Account | None = None, *, owns_process: bool = False
) -> Iterator["Worker"]:
    """Load a plan's target in this process, and tear it down after the block.

    `owns_process` says that the process exists for this target alone, and ends after the block.
    `account` is the command's budget, if that has a limit.
    """
    spec = plan.spec
    files = OpenedFiles(spec.root, spec.working_root) if spec else OpenedFiles(Path.cwd())
    conflicts = SettingConflicts(spec)
    packages = ImportedPackages(owns_process)
    with ExitStack() as stack:
        stack.enter_context(patches.installed())
        if owns_process:  # the target's threads may run until the process ends
            keep_patches_while(lambda: True)
        stack.enter_context(keys_for_replay(plan, target_variables(spec) if spec else {}))
        if not plan.traced:
            stack.enter_context(tracing_context(enabled=False))
        stack.enter_context(conflicts.watching())
        if spec or plan.replay:
            stack.enter_context(files.watching())
        recording = stack.enter_context(closing(WorkerRecording(plan, files)))
        with ExitIfForked(), recording.loading(), _limiting_load(account):
            target = stack.enter_context(
                open_target(plan.target, plan.label, plan.traced, owns_process)
            )
        stack.enter_context(hiding_cache_from_repeats())
        stack.enter_context(inside_run())
        worker = Worker(target, plan, files, recording, conflicts, packages, account)
        stack.callback(worker.close, owns_process)
        if not target.remote:  # whose service may run in this process
            stack.enter_context(collecting_unattributed(worker.unattributed))
            # From Python, the process may have threads of its own, whose checkpoints must be kept.
            is_targets_thread = (lambda: True) if owns_process else may_work_for_target
            stack.enter_context(isolating_graphs(is_targets_thread, until_exit=owns_process))
            if account:
                stack.enter_context(metering_other_threads(account, is_targets_thread))
        yield worker


@contextmanager
def _limiting_load(account: Account | None) -> Iterator[None]:
    """Hold the calls that a target makes as it is imported to the limit, if there is one."""
    with ExitStack() as stack:
        if account:
            stack.enter_context(scoped(recorder=Recorder()))  # which finds what each call used
            stack.enter_context(Meter(account, raise_unscored))
        yield


class Worker:
    """A loaded target with its environment and recording, which turns jobs into results."""

    def __init__(
        self,
        target: Target,
        plan: Plan,
        files: OpenedFiles,
        recording: WorkerRecording,
        conflicts: SettingConflicts,
        packages: ImportedPackages,
        account: Account | None,
    ) -> None:
        spec = plan.spec
        self._target = target
        self._plan = plan
        self._files = files
        self._recording = recording
        self._setting_conflicts = conflicts
        self._packages = packages
        root = spec.root if spec else Path.cwd()
        self._setup = AttemptSetup(target, plan.options, root, account, target.hidden_fields())
        self.width = plan.options.concurrency
        self.unattributed: set[str] = set()  # the names of what ran here in no attempt
        self._held_times = HeldTimes(None if target.remote else target.tool_search_root())

        info = _describe_target(target, plan)
        if spec and spec.checkout:
            replaced = _copy_todays_world(spec, spec.checkout.commit, plan.world, info)
            info = replace(info, displaced=replaced)
        self._environment = SharedEnvironment(
            plan.world,
            target,
            spec.root if spec else plan.world.root,
            files,
            self.width == 1,
            plan.options.has_several_processes,
            bool(plan.replay and not plan.replay.records),
        )
        inventory = self._environment.inventory
        if plan.replay and not plan.world.intercepts:
            inventory = take_inventory(target)  # to know which effects would really run
        info = replace(info, inventory=inventory)
        if spec and plan.world.sources:  # now loaded too, and just as stale on another machine
            info = replace(info, sources=source_digests(spec))
        self.target_info = info

        self._checkout_notes = MirrorNotes(spec.checkout) if spec and spec.checkout else None
        self._stale_copies = (
            list(find_stale_installs(spec.working_root, spec.path_in_version)) if spec else []
        )
        recording.loaded(info)

    def close(self, owns_process: bool) -> None:
        self._environment.close()
        if not owns_process:  # or they stay under their stubs until the process ends
            self._environment.leftover_threads.release()

    def run_batch(self, jobs: Sequence[Job]) -> Iterator[AttemptResult]:
        yield self.run_attempt(jobs[0])

    def run_attempt(self, job: Job) -> AttemptResult:
        """Make the attempt that a job asks for, and return it unscored."""
        began = time.process_time()
        diagnostics: list[Diagnostic] = []
        replies = None
        if job.keeps_replies or job.offered:
            offered = job.offered.in_attempt if job.offered else b""
            replies = AttemptReplies(job.keeps_replies, offered)
        with scoped(is_repeat=True) if job.trial else nullcontext():
            cassette = self._recording.cassette_for(job.case, job.trial)
            *earlier_tries, last_try = self._try_with_retries(job, cassette, replies, diagnostics)

        result = AttemptResult(last_try.to_attempt(job.trial), diagnostics=diagnostics)
        result.attempt.held_times = self._held_times.after(result.attempt)
        result.unrecorded_model_calls = last_try.unrecorded_model_calls
        if earlier_tries:
            result.earlier_tries = [earlier.to_attempt(job.trial) for earlier in earlier_tries]
            result.unrecorded_model_calls += sum(
                earlier.unrecorded_model_calls for earlier in earlier_tries
            )
        if replies:
            result.replies = replies.close()
            if not earlier_tries:
                result.attempt.pair = _pair_token(job, replies, result)
        self._add_findings(last_try, result, diagnostics)
        if cassette:
            result.recorded = self._recording.lines_for(cassette, result.attempt)
            diagnostics += cassette.doubts()
        result.files = self._files.take_new_stamps()
        result.cpu = time.process_time() - began
        if not self._target.remote:
            result.packages = self._packages.take_if_changed()
        return result

    def _add_findings(
        self, last_try: AttemptTry, result: AttemptResult, diagnostics: list[Diagnostic]
    ) -> None:
        """Add what an attempt has shown of its target, and of the process around that."""
        for name in sorted(last_try.recovered):
            diagnostics.append(note("recovered", _RECOVERED.format(name)))
        diagnostics += self._target.diagnostics(last_try.case_as_sent)
        diagnostics += self._setting_conflicts.diagnostics(result.attempt)
        if last_try.remote_graphs or last_try.left_running or last_try.in_other_processes:
            diagnostics += _unseen_work(last_try, self._plan.world.read_only_tools)
        if self._checkout_notes:
            doubts, result.missing_files = self._checkout_notes.take()
            diagnostics += doubts
        for copy in self._stale_copies:
            if copy.is_imported:
                diagnostics.append(copy.doubt)
        if self.width > 1:
            self.unattributed.update(last_try.names_in_lasting_threads())
        result.unattributed = tuple(self.unattributed)

    def _try_with_retries(
        self,
        job: Job,
        cassette: "Cassette | None",
        replies: AttemptReplies | None,
        diagnostics: list[Diagnostic],
    ) -> list[AttemptTry]:
        """Return the tries, up to the first that needs no other or may not have one.

        Only the first is paired, since a later one exists because of what happened in that.
        """
        tries: list[AttemptTry] = []
        while True:
            environment = self._environment.for_attempt(job.case, cassette, diagnostics.append)
            this_try = AttemptTry(self._setup, job.case, environment, None if tries else replies)
            if cassette or job.interceptors or self._target.remote:
                self._run_with_extras(this_try, job, cassette)
            else:
                this_try.run()
            this_try.check_refusals()
            wait = this_try.seconds_to_retry(retries=len(tries))
            tries.append(this_try)
            if wait is None:
                return tries
            time.sleep(wait)

    def _run_with_extras(self, this_try: AttemptTry, job: Job, cassette: "Cassette | None") -> None:
        """Run a try with its cassette, its job's interceptors and its rules for the network."""
        with ExitStack() as stack:
            if self._target.remote:
                stack.enter_context(network.exempt_from_blocking())
            elif cassette:
                stack.enter_context(cassette.block_network())
            if cassette:
                cassette.rewind()
            this_try.run([stack.enter_context(factory()) for factory in job.interceptors])
        if cassette:
            cassette.settle_outages(this_try.can_be_scored, this_try.outages)
            if cassette.miss:
                this_try.fail_with(cassette.miss, cassette.miss.cause)


def _pair_token(job: Job, replies: AttemptReplies, result: AttemptResult) -> str:
    """Return the token of the attempt whose replies were used, or a new one if some were kept."""
    if job.offered and replies.was_used:
        return job.offered.pair
    return os.urandom(_PAIR_TOKEN_BYTES).hex() if result.replies else ""


def _unseen_work(last_try: AttemptTry, read_only_tools: Sequence[str]) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each way in which an attempt may have had effects out of sight."""
    for name in last_try.remote_graphs:
        text = f"The target calls a RemoteGraph, {name}, whose nodes and calls are not seen."
        if is_listed(name, read_only_tools):
            yield note("remote_look_up", text)
        else:
            line = read_only_setting_line([name], read_only_tools)
            remedy = f" Make it the target, or if it only reads, put this in ageval.toml: {line}"
            yield doubt("remote_graph", text + remedy, "unseen")
    for tool in effects_within_reach(last_try.left_running, read_only_tools):
        yield doubt("left_running", _LEFT_RUNNING.format(tool), "unseen")
    for tool in effects_within_reach(last_try.in_other_processes, read_only_tools):
        yield doubt("other_process", _OTHER_PROCESS.format(tool), "unseen")


def _copy_todays_world(
    spec: TargetSpec, commit: str, world: World, info: TargetInfo
) -> dict[str, bool]:
    """Give a commit's copy today's fixture and simulated users, and return the files replaced."""
    names = copy_sources_into(world.sources, spec.root, info.sources)
    sources = {name: world.sources[name] for name in names}
    functions = [text for text in (world.fixture, *world.users) if text]
    return displaced_sources(sources, spec.working_root, commit, functions)


def _describe_target(target: Target, plan: Plan) -> TargetInfo:
    manifest = Manifest(plan.label, structure=target.structure(), remote=target.remote)
    if target.capture_level != CAPTURE_STREAM:  # a server has its own
        manifest.langgraph = langgraph_version()
    hash_seed = os.environ.get("PYTHONHASHSEED", "")
    if hash_seed.isdigit():
        manifest.hash_seed = hash_seed
    spec = plan.spec
    if spec is None:
        return TargetInfo(manifest, known_secrets())
    settings = to_plain(spec.settings)
    sources = source_digests(spec)
    manifest = replace(
        manifest,
        dependencies=declared_dependencies(spec.root),
        source=digest([settings, sorted(sources.values()), *sorted(plan.world.digests.items())]),
        diagnostics=(*settings_diagnostics(spec), *note_on_adapter(spec.checkout)),
    )
    return TargetInfo(manifest, known_secrets(settings) + target.secrets(), sources)
