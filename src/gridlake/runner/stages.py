"""The four stages of a run: load, transform, audit and publish."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gridlake.errors import ModelError
from gridlake.lake import parquet
from gridlake.lake.manifest import Manifest, now
from gridlake.runner import judging
from gridlake.runner.executor import Executor
from gridlake.runner.pipeline import LOAD, ManifestUpdate
from gridlake.runner.plan import Node
from gridlake.runner.queries import views_of
from gridlake.runner.retries import with_retries
from gridlake.runner.run import Run
from gridlake.runner.views import store_view
from gridlake.threads import checkpoint


class StepResult:
    """Not a dataclass, because Prefect would walk through all that its values hold."""

    def __init__(self, returned: object, seconds: float) -> None:
        self.values = returned if type(returned) is tuple else (returned,)
        self.seconds = seconds


Done = dict[str, StepResult]
"""The steps that a run has taken, by name."""


def _perform(
    run: Run[Any],
    executor: Executor,
    done: Done,
    name: str,
    work: Callable[[], object],
    after: Sequence[str],
) -> Done:
    def timed() -> StepResult:
        started = time.perf_counter()
        return StepResult(work(), round(time.perf_counter() - started, 4))

    checkpoint()
    executor.observer.progress(run.manifest.input, name, 0, 0)
    return {**done, name: executor.call(run, name, timed, [done[each] for each in after])}


def _build(run: Run[Any], executor: Executor, node: Node, done: Done) -> object:
    """Write a node's tables, and hold its step to what it declares."""
    if node.step is None:
        store_view(run, executor, node.name)
        return None
    at_hand = [run, executor, *(value for name in node.after for value in done[name].values)]
    arguments = {}
    for parameter, kind in node.step.needs.items():
        values = [value for value in at_hand if isinstance(value, kind)]
        if len(values) != 1:
            raise ModelError(
                f"the step {node.name} needs one {kind.__name__}, and has {len(values)}"
            )
        arguments[parameter] = values[0]
    returned = node.step.function(**arguments)
    earlier = {table for name in done for table in run.request.plan[name].writes}
    if (written := set(os.listdir(run.draft)) - earlier) != set(node.writes):
        raise ModelError(
            f"the step {node.name} declares {sorted(node.writes)}, but wrote {sorted(written)}"
        )
    return returned


def load(run: Run[Any], executor: Executor) -> Done:
    """Read the input file, and make sure that it is still the one that was fingerprinted."""

    def read() -> object:
        run.draft.mkdir(parents=True, exist_ok=True)
        try:
            returned = _build(run, executor, run.request.plan[LOAD], {})
        except Exception:
            run.source.confirm()  # a file that is being written is not a bad file
            raise
        run.source.confirm()
        return returned

    return _perform(run, executor, {}, LOAD, read, after=())


def transform(run: Run[Any], executor: Executor, done: Done, until: str | None = None) -> Done:
    """Take each further node of the plan in order, and stop short of the one named `until`."""
    for name, node in run.request.plan.items():
        if name == until:
            break
        if name not in done:
            work = partial(_build, run, executor, node, done)
            done = _perform(run, executor, done, name, work, node.after)
    return done


def audit(run: Run[Any], executor: Executor, done: Done) -> Done:
    """Run the built-in audits on the written Parquet, and then the job's own checks."""

    def audits() -> None:
        # DuckDB counts rows fastest by the stored run_id, and joins them fastest by a constant.
        with views_of(run, as_stored=not run.settings.audit) as views:
            judging.audit(views, thorough=run.settings.audit)

    def checks() -> ManifestUpdate:
        with views_of(run) as views:
            verdicts = judging.judge(views, run.request.checks)
        judging.enforce(run.request.checks, verdicts)
        return ManifestUpdate(checks=verdicts)

    awaited = {name for node in run.request.plan.values() for name in node.after}
    last_steps = [name for name in done if name not in awaited]
    if "audit" not in done:  # it may have been audited with its group
        done = _perform(run, executor, done, "audit", audits, last_steps)
    if run.request.checks:
        done = _perform(run, executor, done, "checks", checks, ["audit"])
    return done


def _manifest(run: Run[Any], done: Done) -> Manifest:
    values = [value for result in done.values() for value in result.values]
    updates = [value for value in values if isinstance(value, ManifestUpdate)]
    tables = {table: run.parts(table) for table in sorted(os.listdir(run.draft))}
    return replace(
        run.manifest,
        finished_at=now(),
        audited=run.settings.audit,
        form={key: value for update in updates for key, value in update.form.items()},
        notes=[note for update in updates for note in update.notes],
        work={key: value for update in updates for key, value in update.work.items()},
        checks={key: value for update in updates for key, value in update.checks.items()},
        steps={name: result.seconds for name, result in done.items()},
        summary=parquet.only_row(tables["summary"]),
        tables={
            table: {os.path.basename(part): os.path.getsize(part) for part in parts}
            for table, parts in tables.items()
        },
        checksums={
            f"{table}/{os.path.basename(part)}": run.checksum(table, part)
            for table, parts in tables.items()
            for part in parts
        },
    )


def publish(run: Run[Any], executor: Executor, done: Done) -> Manifest:
    """Make the run appear in the lake, whole."""
    manifest = with_retries(partial(_manifest, run, done))
    last_step = list(done.values())[-1]
    executor.call(run, "publish", partial(run.lake.publish, run.draft, manifest), [last_step])
    return manifest


def prepare(run: Run[Any], executor: Executor) -> Done:
    """All but publishing."""
    return audit(run, executor, transform(run, executor, load(run, executor)))


def process(run: Run[Any], executor: Executor) -> Manifest:
    return publish(run, executor, prepare(run, executor))
