"""Looking for offending rows in one run, with the built-in audits and a job's own checks."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from gridlake.db.connection import lock_settings, new_connection, querying
from gridlake.db.quoting import identifier
from gridlake.errors import AuditError, CheckError, QueryError
from gridlake.graph import builtin
from gridlake.graph.checks import Check, audits
from gridlake.graph.model import STAMP
from gridlake.lake.manifest import digest
from gridlake.lake.run_views import RunViews
from gridlake.lake.verdicts import Verdicts
from gridlake.terminal import counted

_SAMPLE_ROWS = 3
_LONGEST_VALUE = 80


def fingerprint(check: Check) -> str:
    return digest(check.query)


def _offence(views: RunViews, check: Check) -> str | None:
    """The count of a check's rows and the first of them, in the same words for the same data."""
    views.provide(check.reads)
    rows = f"({check.query}\n)"
    first = views.connection.execute(f"from {rows} limit 1")
    if not first.fetchall():
        return None
    stamp = [column.name for column in STAMP]
    names = [name for name, *_ in first.description if name not in stamp]
    if not names:
        [(count,)] = views.connection.execute(f"select count(*) from {rows}").fetchall()
        return counted(count, "row")
    columns = [identifier(name) for name in names]
    texts = [f"left({column}::varchar, {_LONGEST_VALUE})" for column in columns]
    sample = views.connection.execute(
        f"select count(*) over (), {', '.join(texts)} from {rows} "
        f"order by {', '.join(columns)} limit {_SAMPLE_ROWS}"
    ).fetchall()
    shown = [
        ", ".join(f"{name}={value}" for name, value in zip(names, values, strict=True))
        for _, *values in sample
    ]
    count = sample[0][0] if sample else 0
    return f"{counted(count, 'row')}: {'; '.join(shown)}{'; ...' if count > len(shown) else ''}"


def audit(views: RunViews, thorough: bool) -> None:
    for each in audits(views.connection, views.pipeline, thorough):
        tables = (builtin.all_tables()[name] for name in each.reads)
        if all(table.optional and not views.parts(table.name) for table in tables):
            continue  # the run was not asked for them, and they are costly to compute
        if offence := _offence(views, each):
            raise AuditError(
                f"the audit {each.name} failed ({offence}), so nothing was published; "
                "this is a fault in gridlake"
            )


def offending_runs(views: RunViews) -> set[str]:
    """The ids of those of several runs in which an audit finds a row."""
    found = audits(views.connection, views.pipeline, thorough=False)
    views.provide(name for each in found for name in each.reads)
    queries = (f"select distinct run_id from ({each.query}\n)" for each in found)
    return {run_id for query in queries for (run_id,) in views.connection.sql(query).fetchall()}


def _verdict(views: RunViews, check: Check) -> str | None:
    with ExitStack() as stack:
        if check.reads_files:  # by paths that start at the folder above its own, as for a model
            project = str(Path(check.path).parent.parent)
            connection = stack.enter_context(new_connection(file_search_path=project))
            lock_settings(connection)
            views = RunViews(connection, views.pipeline, views.stamp, views.parts)
        try:
            with querying(views.connection):
                return _offence(views, check)
        except QueryError as error:
            cause = str(error).splitlines()[0]
            raise CheckError(f"the check {check.path} could not be run: {cause}") from error


def judge(views: RunViews, checks: Sequence[Check]) -> Verdicts:
    return {fingerprint(check): _verdict(views, check) for check in checks}


def unjudged(checks: Sequence[Check], verdicts: Verdicts) -> list[Check]:
    """The checks that are new or changed, and those that read files, which may have changed."""
    return [check for check in checks if check.reads_files or fingerprint(check) not in verdicts]


def enforce(checks: Sequence[Check], verdicts: Verdicts) -> list[str]:
    """Raise CheckError for the checks that found rows. Gives notes for those that only warn."""
    found = [(check, verdicts[fingerprint(check)]) for check in checks]
    if errors := [
        f"the check {check.name} failed ({offence})"
        for check, offence in found
        if offence and not check.only_warns
    ]:
        raise CheckError(", and ".join(errors))
    return [f"the check {check.name} warns ({offence})" for check, offence in found if offence]
