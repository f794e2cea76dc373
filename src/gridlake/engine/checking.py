"""Looking for failing rows in one run.

An *audit* is a query in a pipeline's folder, and a *check* is one that a job names. Both give the
rows that are wrong, and a run that has any is not published.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path

from gridlake.base.connection import Connection, borrowed, lock_settings, new_connection, querying
from gridlake.base.disk import replacing
from gridlake.base.errors import AuditError, CheckError, QueryError
from gridlake.base.text import counted, identifier
from gridlake.engine.querying import naming_file_in_errors, views_in, views_of
from gridlake.engine.run import Run
from gridlake.engine.steps import ManifestUpdate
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
    """Read the checks that a job's patterns name. Raises ModelError if one cannot be run."""
    if not patterns:
        return ()
    with borrowed() as connection:
        checks = loader.checks_of_job(connection, pipeline, patterns, project)
        views = views_in(connection, pipeline, [], alone=False)
        for check in checks:  # bound against empty tables, a typo shows before any input is read
            if not check.reads_files:
                views.provide(check.reads)
                with loader.as_model_errors(check.path):
                    connection.sql(check.query)
    return checks


def _fingerprint(check: Check) -> str:
    return digest(check.query)


def failing_rows(
    connection: Connection, check: Check, hidden: Collection[str] = Stamp._fields
) -> str | None:
    """Describe a check's rows by their count and the first few. Returns None if it has none.

    The same data always gives the same words, without the `hidden` columns.
    """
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
    if count > len(shown):
        shown.append("...")
    return f"{counted(count, 'row')}: {'; '.join(shown)}"


def can_be_shared(pipeline: Pipeline, query: Check | Model) -> bool:
    """Whether one query can serve many runs."""
    is_apart = pipeline.is_builtin and query.keeps_runs_apart and not query.macros
    return is_apart and all(pipeline.table(name).stored for name in query.reads)


def audits_of(run: Run) -> list[Check]:
    """Return the audits that a run must pass.

    One that reads only optional tables which the run has not stored is left out, because those
    are costly to compute.
    """

    def is_at_hand(name: str) -> bool:
        table = run.pipeline.table(name)
        return not table.optional or (run.draft / table.name).exists()

    audits = run.pipeline.audits_to_run(run.settings.audit)
    return [audit for audit in audits if not audit.reads or any(map(is_at_hand, audit.reads))]


def _has_each_cell_once(connection: Connection, run: Run, table: Model) -> bool:
    """Whether a table's rows are different cells of the grid. A bit for each needs no sorting."""
    height, width = run.refreshed().tables.shape
    if not height or height * width > _MOST_BITS:
        return False
    is_on_the_grid = f'"row" between 0 and {height - 1} and col between 0 and {width - 1}'
    place = f'case when {is_on_the_grid} then "row"::bigint * {width} + col::bigint end'
    cells = f"bit_count(bitstring_agg({place}, 0, {height * width - 1}))"
    query = f"select {cells} = count(*) from {table.sql_name}"
    [(is_each_once,)] = connection.execute(query).fetchall()
    return bool(is_each_once)


def _failing_rows_of_audit(run: Run, views: Views, audit: Check) -> str | None:
    views.provide([*audit.reads, *audit.calls], audit.macros)
    if audit.is_key_of_cells:
        [name] = audit.reads
        if _has_each_cell_once(views.connection, run, run.pipeline.table(name)):
            return None
    return failing_rows(views.connection, audit)


def _all_pass(views: Views, audits: Sequence[Check]) -> bool:
    """Run some light audits as one query, which is quicker than one by one for a small run."""
    views.provide(name for audit in audits for name in audit.reads)
    any_row = " union all ".join(f"(select 1 from ({audit.query}\n) limit 1)" for audit in audits)
    return not views.connection.execute(any_row).fetchall()


def _audit_error(pipeline: Pipeline, audit: Check, rows: str) -> AuditError:
    failure = f"the audit {audit.name} failed ({rows}), so nothing was published"
    if pipeline.is_builtin:
        return AuditError(f"{failure}; this is a fault in gridlake")
    return AuditError(f"{audit.path}: {failure}")


def audit(run: Run) -> ManifestUpdate:
    """Run the pipeline's audits on the Parquet that a run has written.

    Raises AuditError if one finds rows, unless it only warns. Then they become a note.
    """
    pipeline = run.pipeline
    notes = []

    def kind_of_views(check: Check) -> tuple[bool, bool]:
        # DuckDB counts rows fastest by the stored run_id, and joins them fastest by a constant.
        return not can_be_shared(pipeline, check), check.sees_stamp

    for (alone, stamped), group in groupby(audits_of(run), kind_of_views):
        audits = list(group)
        with views_of([run], alone, stamped) as views:
            if not alone and not run.settings.audit and _all_pass(views, audits):
                continue
            for check in audits:
                with naming_file_in_errors(pipeline, check.path):
                    rows = _failing_rows_of_audit(run, views, check)
                if rows and check.only_warns:
                    notes.append(f"the audit {check.name} warns ({rows})")
                elif rows:
                    raise _audit_error(pipeline, check, rows)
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
    """Run some checks on the run that `views` shows."""
    return {_fingerprint(check): _result(views, check) for check in job_checks}


def without_results(job_checks: Sequence[Check], results: CheckResults) -> list[Check]:
    """Return the checks that must run: those that are new or changed, or read files or the time."""
    return [
        check
        for check in job_checks
        if check.reads_files or check.is_volatile or _fingerprint(check) not in results
    ]


def enforce(job_checks: Sequence[Check], results: CheckResults) -> list[str]:
    """Raise CheckError for the checks that found rows. Returns notes for those that only warn."""
    errors, notes = [], []
    for check in job_checks:
        rows = results[_fingerprint(check)]
        if rows and check.only_warns:
            notes.append(f"the check {check.name} warns ({rows})")
        elif rows:
            errors.append(f"the check {check.name} failed ({rows})")
    if errors:
        raise CheckError(", and ".join(errors))
    return notes


def kept_results(lake: Lake, run: Manifest) -> CheckResults:
    """Return the results in a run's manifest, and those of the checks that have come since."""
    with suppress(OSError, ValueError, TypeError):
        return {**json.loads(lake.check_results_path(run.run_id).read_bytes()), **run.checks}
    return dict(run.checks)


def keep_results(lake: Lake, run: Manifest, results: CheckResults, scratch: Path) -> None:
    """Save the results of checks that came after a run was published.

    A run never changes, so they go beside it. If they are lost, the checks run again.
    """
    path = lake.check_results_path(run.run_id)
    path.parent.mkdir(exist_ok=True)
    with replacing(path, scratch, durable=False) as draft:
        draft.write_text(json.dumps(results))
