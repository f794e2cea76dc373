"""Looking for failing rows in one run, with the built-in audits and a job's own checks."""

import json
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from gridlake.base.connection import Connection, borrowed, lock_settings, new_connection, querying
from gridlake.base.disk import replacing
from gridlake.base.errors import AuditError, CheckError, QueryError
from gridlake.base.text import counted, identifier
from gridlake.engine.querying import naming_file_in_errors, views_in, views_of
from gridlake.engine.run import ManifestUpdate, Run
from gridlake.lake.records import Manifest, Stamp, digest
from gridlake.lake.store import Lake
from gridlake.lake.views import Views
from gridlake.spec import loader
from gridlake.spec.model import Check, Model, Pipeline

CheckResults = dict[str, str | None]
"""By a check's fingerprint: its failing rows in words, or None if there were none."""

_SAMPLE_ROWS = 3
_LONGEST_VALUE = 80
_MOST_BITS = 1_000_000_000  # that DuckDB puts in one bitstring


def load(pipeline: Pipeline, patterns: Sequence[str], project: Path | None) -> tuple[Check, ...]:
    """A job's checks. Raises ModelError if one cannot be run."""
    if not patterns:
        return ()
    with borrowed() as connection:
        found = loader.checks_of_job(connection, pipeline, patterns, project)
        views = views_in(connection, pipeline, [], alone=False)
        for check in found:  # bound against empty tables, a typo shows before any input is read
            if not check.reads_files:
                views.provide(check.reads)
                with loader.as_model_errors(check.path):
                    connection.sql(check.query)
    return found


def _fingerprint(check: Check) -> str:
    return digest(check.query)


def failing_rows(
    connection: Connection, check: Check, hidden: Collection[str] = Stamp._fields
) -> str | None:
    """The count of a check's rows and the first of them, in the same words for the same data."""
    rows = f"({check.query}\n)"
    first = connection.execute(f"from {rows} limit 1")
    if not first.fetchall():
        return None
    names = [name for name, *_ in first.description if name not in hidden]
    if not names:
        [(count,)] = connection.execute(f"select count(*) from {rows}").fetchall()
        return counted(count, "row")
    columns = [identifier(name) for name in names]
    texts = [f"left({column}::varchar, {_LONGEST_VALUE})" for column in columns]
    sample = connection.execute(
        f"select count(*) over (), {', '.join(texts)} from {rows} "
        f"order by {', '.join(columns)} limit {_SAMPLE_ROWS}"
    ).fetchall()
    shown = [
        ", ".join(f"{name}={value}" for name, value in zip(names, values, strict=True))
        for _, *values in sample
    ]
    count = sample[0][0] if sample else 0
    return f"{counted(count, 'row')}: {'; '.join(shown)}{'; ...' if count > len(shown) else ''}"


def can_be_shared(pipeline: Pipeline, query: Check | Model) -> bool:
    """Whether one query can serve many runs."""
    is_apart = pipeline.is_builtin and query.keeps_runs_apart and not query.macros
    return is_apart and all(pipeline.table(name).stored for name in query.reads)


def audits_of(run: Run) -> list[Check]:
    """An optional table that the run was not asked for is costly to compute, and is left out."""

    def is_at_hand(table: Model) -> bool:
        return not table.optional or (run.draft / table.name).exists()

    return [
        each
        for each in run.pipeline.audits_to_run(run.settings.audit)
        if not each.reads or any(is_at_hand(run.pipeline.table(name)) for name in each.reads)
    ]


def _has_each_cell_once(connection: Connection, run: Run, table: Model) -> bool:
    """Whether a table's rows are different cells of the grid. A bit for each needs no sorting."""
    height, width = replace(run).tables.shape
    if not height or height * width > _MOST_BITS:
        return False
    is_on_the_grid = f'"row" between 0 and {height - 1} and col between 0 and {width - 1}'
    place = f'case when {is_on_the_grid} then "row"::bigint * {width} + col::bigint end'
    cells = f"bit_count(bitstring_agg({place}, 0, {height * width - 1}))"
    return connection.execute(f"select {cells} = count(*) from {table.sql_name}").fetchall() == [
        (True,)
    ]


def _failing_rows_of_audit(run: Run, views: Views, audit: Check) -> str | None:
    views.provide([*audit.reads, *audit.calls], audit.macros)
    if audit.is_key_of_cells and _has_each_cell_once(
        views.connection, run, run.pipeline.table(*audit.reads)
    ):
        return None
    return failing_rows(views.connection, audit)


def audit(run: Run) -> ManifestUpdate:
    """Run the pipeline's audits on the Parquet that a run has written. Warnings are notes."""
    pipeline, notes = run.pipeline, []

    def kind_of_views(each: Check) -> tuple[bool, bool]:
        # DuckDB counts rows fastest by the stored run_id, and joins them fastest by a constant.
        return not can_be_shared(pipeline, each), each.sees_stamp

    for (alone, stamped), alike in groupby(audits_of(run), kind_of_views):
        with views_of([run], alone, stamped) as views:
            for each in alike:
                with naming_file_in_errors(pipeline, each.path):
                    rows = _failing_rows_of_audit(run, views, each)
                if rows and each.only_warns:
                    notes.append(f"the audit {each.name} warns ({rows})")
                elif rows:
                    failure = f"the audit {each.name} failed ({rows}), so nothing was published"
                    if pipeline.is_builtin:
                        raise AuditError(f"{failure}; this is a fault in gridlake")
                    raise AuditError(f"{each.path}: {failure}")
    return ManifestUpdate(notes=notes)


def _result(views: Views, check: Check) -> str | None:
    with ExitStack() as stack:
        if check.reads_files:  # DuckDB looks there for a path that is computed
            [(threads,)] = views.connection.execute("select current_setting('threads')").fetchall()
            connection = new_connection(file_search_path=str(check.folder), threads=threads)
            stack.enter_context(connection)
            lock_settings(connection)
            views = views_in(connection, views.pipeline, views.runs, alone=True)
        try:
            with querying(views.connection):
                views.provide(check.reads)
                return failing_rows(views.connection, check)
        except QueryError as error:
            cause = str(error).splitlines()[0]
            raise CheckError(f"the check {check.path} could not be run: {cause}") from error


def results_of(views: Views, job_checks: Sequence[Check]) -> CheckResults:
    return {_fingerprint(check): _result(views, check) for check in job_checks}


def without_results(job_checks: Sequence[Check], results: CheckResults) -> list[Check]:
    """The checks that are new or changed, and those that depend on files or on the time."""
    return [
        each
        for each in job_checks
        if each.reads_files or each.is_volatile or _fingerprint(each) not in results
    ]


def enforce(job_checks: Sequence[Check], results: CheckResults) -> list[str]:
    """Raise CheckError for the checks that found rows. Gives notes for those that only warn."""
    found = [(check, rows) for check in job_checks if (rows := results[_fingerprint(check)])]
    errors = [
        f"the check {check.name} failed ({rows})" for check, rows in found if not check.only_warns
    ]
    if errors:
        raise CheckError(", and ".join(errors))
    return [f"the check {check.name} warns ({rows})" for check, rows in found]


def kept_results(lake: Lake, run: Manifest) -> CheckResults:
    """Those in a run's manifest, and those of the checks that have come since."""
    with suppress(OSError, ValueError, TypeError):
        return {**json.loads(lake.check_results_path(run.run_id).read_bytes()), **run.checks}
    return dict(run.checks)


def keep_results(lake: Lake, run: Manifest, results: CheckResults, scratch: Path) -> None:
    """A run never changes, so these go beside it. If they are lost, the checks run again."""
    path = lake.check_results_path(run.run_id)
    path.parent.mkdir(exist_ok=True)
    with replacing(path, scratch, durable=False) as draft:
        draft.write_text(json.dumps(results))
