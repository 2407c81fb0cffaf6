"""Making a side ready: its code at the right ref, its environment, and the stage it plays on."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from ageval.cases import Case
from ageval.errors import AgevalError
from ageval.git import checkout, current_commit, split_ref
from ageval.running import replaying
from ageval.running.attempt import open_player, untraced
from ageval.running.executors.threads import let_threads_go
from ageval.running.plan import Options, Plan, Stage
from ageval.running.side import Side
from ageval.settings import read_project
from ageval.targets.names import environment, project_variables


@contextmanager
def open_side(
    target: object, cases: Sequence[Case], options: Options, *, isolate: bool = False
) -> Iterator[Side]:
    """Load a target and all that its cases need. `isolate` keeps it out of this process."""
    project = options.project
    with ExitStack() as stack:
        replay = replaying.open_replay(target, options, stack)
        plan = replace(_plan(target, options, stack), replay=replay)
        stage = _open_stage(plan, options, isolate, stack)
        if options.keep or project.settings.judge:
            stack.enter_context(environment(project_variables(project, project.root)))
        stack.enter_context(untraced(plan))
        stack.enter_context(replaying.stand_in_keys(plan))
        side = Side(stage, cases, options, replay)
        manifest = side.run.manifest
        for warning in replaying.replay_warnings(replay, manifest.remote):
            side.warn(warning)
        if isinstance(target, str):
            manifest.target = side.redactor.text(target)
            manifest.commit = plan.checkout.commit[:12] if plan.checkout else None
            manifest.commit = manifest.commit or current_commit(project.root)
        stack.callback(side.close)
        try:
            yield side
        except BaseException:
            let_threads_go()  # those of the attempts in flight
            raise


def _plan(target: object, options: Options, stack: ExitStack) -> Plan:
    project = options.project
    plan = Plan(target, project, project.root, None, options.timeout, options.concurrency)
    text, ref = split_ref(target) if isinstance(target, str) else ("", None)
    if ref is None:
        return plan
    copy = stack.enter_context(checkout(ref, project.root))
    at_ref = read_project(copy.twin_of(project.root))
    # Only the target comes from the ref. Whether to trace, and to replay tools, is decided now.
    now = project.settings.model_copy(update={"targets": at_ref.settings.targets})
    return replace(
        plan, target=_relative(text), project=replace(at_ref, settings=now), checkout=copy
    )


def _relative(text: str) -> str:
    """An absolute path would lead out of a ref's copy, back to the working tree."""
    file, separator, name = text.partition(".py:")
    if not (separator and Path(file).is_absolute()):
        return text
    return os.path.relpath(Path(file).resolve()) + separator + name


def _open_stage(plan: Plan, options: Options, isolate: bool, stack: ExitStack) -> Stage:
    if not (options.workers or options.scheduler or plan.checkout or isolate):
        return stack.enter_context(open_player(plan))
    if not isinstance(plan.target, str):
        raise AgevalError('Workers import the target by name. Give it as text: "file.py:graph".')
    if options.scheduler:
        if options.workers:
            raise AgevalError("Give --workers or --scheduler, not both. A cluster has its workers.")
        from ageval.running.executors.dask import open_cluster

        return stack.enter_context(open_cluster(plan, options.scheduler))
    from ageval.running.executors.processes import open_workers

    try:
        return stack.enter_context(open_workers(plan, options.workers or 1, dict(os.environ)))
    except AgevalError as error:
        if plan.checkout is None:
            raise
        cause = str(error).replace(f"{plan.checkout.copy}{os.sep}", "")
        raise AgevalError(f"At commit {plan.checkout.commit[:12]}: {cause}") from error
