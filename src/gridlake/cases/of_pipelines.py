"""A pipeline's case: an ordinary run with some tables given, in a scratch folder and in no lake."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from gridlake.base import machine
from gridlake.base.connection import borrowed
from gridlake.base.errors import InputError, UsageError
from gridlake.base.threads import in_threads
from gridlake.cases import tables
from gridlake.cases.folders import Case
from gridlake.cases.verdicts import Expectation, Verdict
from gridlake.engine import debugging, job_setup, lines
from gridlake.engine.attempts import Attempt, new_attempt
from gridlake.engine.job import Job
from gridlake.engine.plan import tables_written_by
from gridlake.engine.run import Run
from gridlake.engine.source import Source
from gridlake.engine.steps import Step
from gridlake.flows.batch import take_steps
from gridlake.flows.executor import Executor
from gridlake.lake import result_files, views
from gridlake.lake.store import read_config
from gridlake.project.config import with_paths_from
from gridlake.readers.builder import Grid
from gridlake.spec import builtin, lineage
from gridlake.spec.model import Model, Pipeline

_TIMEOUT = 60  # seconds, so that a loop with no end fails its case
_KEYS_OF_A_LAKE = ("prefect", "dask", "on_missing", "retain")


def _given_rows(table: Model, path: Path) -> pl.DataFrame:
    """A given table's rows. A column that its file leaves out is null."""
    with borrowed() as connection:
        rows = tables.read(connection, path, table.own_columns, table.path)
        frame = pl.DataFrame(result_files.with_stand_ins(rows))
    left_out = [column.name for column in table.own_columns if column.name not in frame.columns]
    return frame.with_columns(pl.lit(None).alias(name) for name in left_out)


def _giving(pipeline: Pipeline, name: str, rows: pl.DataFrame) -> Step:
    """The step that writes a given table."""

    def write_rows(run: Run, table: Model) -> None:
        run.write(table.name, rows)

    def write_cells(run: Run, job: Job, table: Model) -> Grid:
        run.write(table.name, rows)
        return lines.complete_grid(run, job, table)

    if name == "cells":
        of_the_grid = ["step_lengths"] if "step_lengths" in pipeline.given else []
        return Step(write_cells, (), ["cells", *of_the_grid], table=name)
    return Step(write_rows, (), [name], table=name)


def _with_tables_given(pipeline: Pipeline, case: Case) -> Pipeline:
    """The pipeline in which each given table reads nothing, and is named by its file in errors."""
    changed = {}
    for table, path in case.given.items():
        if table.name == "parameters":
            raise UsageError(f"{path}: set the options in {case.folder / 'options.toml'}")
        if table.name in pipeline.given and table.name != "cells":
            raise UsageError(
                f"{path}: {table.name} comes from the case's input, and cannot be given"
            )
        changed[table.name] = replace(
            table, path=str(path), query=None, stored=True, reads=(), calls=(), halo=None, loop=()
        )
    functions = {name: code for name, code in pipeline.functions.items() if name not in changed}
    return replace(pipeline, tables={**pipeline.tables, **changed}, functions=functions)


def _needed_tables(pipeline: Pipeline, case: Case) -> list[Model]:
    """All tables in a case that gives none. Otherwise the expected ones, and what those read."""
    if not case.given:
        return list(pipeline.tables.values())
    names = ["parameters", *(table.name for table in case.expected)]
    if any(table.name == "cells" for table in case.given):  # which says how large the grid is
        names.append("cells")
    return lineage.upstream(pipeline.by_full_name, map(pipeline.table, names))


def _check_the_input(pipeline: Pipeline, case: Case, needed: list[Model]) -> None:
    """Refuse a case that lacks the input that it needs, or has one that would not be read."""
    given = {table.name for table in case.given}
    reads_lines = pipeline.reads_lines and pipeline.tables["lines"] in needed
    if case.input:
        if "cells" in given and not reads_lines:
            raise UsageError(f"{case.input}: it is not read, since `cells` is given; keep one")
        return
    for table in needed:
        is_lined_up = table.name in pipeline.inputs and table.is_a_grid_or_mask
        is_of_the_grid = table.name == "cells" or table.name in pipeline.given or is_lined_up
        needs_the_grid = (is_of_the_grid and table.name not in given) or table.calls or table.halo
        if reads_lines or (needs_the_grid and "cells" not in given):
            raise UsageError(
                f"{case.folder}: it needs a file named input, as in input.txt, for the table "
                f"{'lines' if reads_lines else table.name}"
            )


def _options_of(pipeline: Pipeline, case: Case) -> dict[str, Any]:
    keys = read_config(case.options) if case.options else {}
    for key in _KEYS_OF_A_LAKE:
        if key in keys:
            raise UsageError(f"{case.options}: a case has no key {key!r}")
    return {"timeout": _TIMEOUT, **with_paths_from(case.folder, pipeline, keys)}


def load(run: Run, job: Job) -> None:
    """The first step of a case that reads no file."""
    lines.write_parameters(run, job, None, None)


def _planned(case: Case, given: Mapping[str, pl.DataFrame], needed: set[str], job: Job) -> Job:
    """Plan for just the tables that a case needs, and for the audits that read only those."""
    pipeline = job.pipeline
    steps = [*job.loader.steps, *(_giving(pipeline, name, rows) for name, rows in given.items())]
    if case.input is None:
        steps.append(Step(load, (), ["parameters"]))
    elif "cells" in given:
        steps.append(Step(lines.load, (), ["parameters", "lines"]))
    audits = tuple(
        audit
        for audit in pipeline.audits
        if all(pipeline.table(name).name in needed for name in audit.reads)
    )
    job = replace(
        job,
        pipeline=replace(pipeline, audits=audits),
        loader=replace(job.loader, steps=steps),
        requested_tables=job.requested_tables.union(table.name for table in case.expected),
    )
    return job_setup.planned(job, needed)


def _job_of(
    pipeline: Pipeline, case: Case, given: Mapping[str, pl.DataFrame], keys: Mapping[str, Any]
) -> Job:
    needed = _needed_tables(pipeline, case)
    _check_the_input(pipeline, case, needed)
    names = {table.name for table in needed}
    inputs = {
        name: is_required and name in names and name not in given
        for name, is_required in pipeline.inputs.items()
    }
    plan = partial(_planned, case, given, names)
    try:
        return job_setup.job_of(replace(pipeline, inputs=inputs), None, (), keys, plan=plan)
    except UsageError as error:
        raise UsageError(f"{case.options or case.folder}: {error}") from error


def _has_a_twin(job: Job) -> bool:
    pipeline = job.pipeline
    for table in map(pipeline.table, tables_written_by(job.plan)):
        if table.query and (table.name in pipeline.functions):
            return True
        if builtin.has_module(pipeline, table.name):
            return True
    return any(map(_has_a_twin, job.calls.values()))


def _attempt(job: Job, case: Case, scratch: Path) -> Attempt:
    """Take a job's steps. Raises UsageError if a file of the case is refused."""
    file = case.input or next(iter(case.given.values()))
    with tables.as_a_mistake(file):
        source = Source.inspect(file.absolute(), job, settle=0)
    manifest = new_attempt(job, str(case.input or case.folder), after="")
    run = Run(
        job.pipeline,
        manifest.stamp,
        folder=scratch / job.settings.engine,
        memory=machine.memory_for_data(job.settings.memory) // machine.cores(),  # cases run at once
        threads=machine.cores(),
        stores=tables_written_by(job.plan),
        settings=job.settings,
        is_scratch=True,
        debug=job.debug,
    )
    attempt = Attempt(job, source, manifest, run)
    take_steps([attempt], Executor())
    if isinstance(attempt.error, InputError):
        raise UsageError(str(attempt.error)) from attempt.error
    return attempt


def _judge(attempt: Attempt, expectations: list[Expectation], scratch: Path) -> Verdict:
    """Compare the tables of a run. Those of a run that has failed are never taken as expected."""
    verdict = Verdict()
    if attempt.job.debug:
        verdict.debug_lines = debugging.list_steps(attempt)
    if attempt.error:
        verdict.faults += [str(attempt.error).removesuffix(", so nothing was published"), ""]
        if any(expectation.is_to_update for expectation in expectations):
            return verdict
    finished = [node for name, node in attempt.job.plan.items() if name in attempt.steps]
    written = {table for node in finished if not node.calls for table in node.writes}
    with borrowed(scratch) as connection:
        for expectation in expectations:
            table = expectation.table
            if table.name in written:
                rows = views.over_parts(table, attempt.run.files().parts[table.name])
                expectation.check(connection, rows, scratch, verdict)
    return verdict


def _of_both_engines(with_twins: Verdict, in_sql: Verdict) -> Verdict:
    """One verdict, which names the engines if they do not fail alike."""
    faults = with_twins.faults
    if in_sql.faults != with_twins.faults:
        faults = []
        if with_twins.faults:
            faults += ["With the twins:", *with_twins.faults]
        if in_sql.faults:
            faults += ["With --engine sql:", *in_sql.faults]
    return Verdict(
        faults, with_twins.updated + in_sql.updated, with_twins.debug_lines + in_sql.debug_lines
    )


def run_case(pipeline: Pipeline, folder: Path, scratch: Path, update: bool, debug: bool) -> Verdict:
    """Run a case, on both engines if it has a twin. Raises UsageError for a mistake in it."""
    case = Case.read(folder, pipeline.tables)
    expectations = [
        Expectation.of(table, path, list(table.own_columns), update)
        for table, path in case.expected.items()
    ]
    given = {table.name: _given_rows(table, path) for table, path in case.given.items()}
    pipeline, keys = _with_tables_given(pipeline, case), _options_of(pipeline, case)

    jobs = [_job_of(pipeline, case, given, keys)]
    if "engine" not in keys and _has_a_twin(jobs[0]):
        jobs.append(_job_of(pipeline, case, given, keys | {"engine": "sql"}))
    jobs = [replace(job, debug=debug) for job in jobs]
    attempts = in_threads(partial(_attempt, case=case, scratch=scratch), jobs, machine.cores())
    verdicts = [_judge(attempt, expectations, scratch) for attempt in attempts]
    return verdicts[0] if len(verdicts) == 1 else _of_both_engines(*verdicts)
