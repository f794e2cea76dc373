"""A project's case: its models, as views over some given tables of an empty lake."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gridlake.base.connection import Connection, querying
from gridlake.base.errors import QueryError, UsageError
from gridlake.base.text import identifier, literal
from gridlake.cases import tables
from gridlake.cases.folders import Case
from gridlake.cases.verdicts import Expectation, Verdict
from gridlake.lake import result_files, views
from gridlake.lake.model_index import ModelIndex
from gridlake.project import models
from gridlake.project.definition import Project
from gridlake.spec import lineage
from gridlake.spec.model import PROJECT_SCHEMA, Model

_NOT_GIVEN = "the case does not give the table "
_DEFAULT_INPUT = "input"


def _not_given(table: Model) -> str:
    """A query with a table's columns, which fails if any column is read or any row is counted."""
    failure = f"error({literal(_NOT_GIVEN + table.full_name)})"
    columns = (f"{failure}::{column.type} as {identifier(column.name)}" for column in table.columns)
    return f"select {', '.join(columns)} where {failure}"


@dataclass
class ModelCases:
    """Runs cases in one connection, in which all the models are views."""

    project: Project
    connection: Connection
    tables: dict[str, Model]  # by their full names
    models: ModelIndex

    def _default_job(self, table: Model) -> str:
        jobs = [job for job in self.project.all_jobs if job.pipeline.name == table.schema]
        return (jobs or self.project.all_jobs)[0].name

    def _given_rows(self, table: Model, path: Path, part: Path) -> str:
        """Save a given table, and give a query for it with all its columns.

        Those that its file leaves out are null, but for `job`, `input` and `run_id`.
        """
        rows = tables.read(self.connection, path, table.columns, table.path)
        result_files.write_parquet(rows, part)
        values = {name.lower(): identifier(name) for name in rows.columns}
        job = values.setdefault("job", literal(self._default_job(table)))
        input = values.setdefault("input", literal(_DEFAULT_INPUT))
        values.setdefault("run_id", f"concat({job}, '/', {input})")
        columns = []
        for column in table.columns:
            value = values.get(column.name.lower(), "null")
            columns.append(f"({value})::{column.type} as {identifier(column.name)}")
        return f"select {', '.join(columns)} from {views.read_parquet([str(part)])}"

    def _give(self, case: Case, scratch: Path) -> None:
        """Make anew the view of each table that the expected models may read."""
        rows = {
            table: table.query if table.schema == PROJECT_SCHEMA else _not_given(table)
            for table in lineage.upstream(self.tables, case.expected)
        }
        for number, (table, path) in enumerate(case.given.items()):
            rows[table] = self._given_rows(table, path, scratch / f"given-{number}.parquet")
        for table, query in rows.items():
            self.connection.execute(views.create(table, str(query), bind=False))

    def _judge(self, expectation: Expectation, scratch: Path, verdict: Verdict) -> None:
        """Compute a model, check its key, and compare it."""
        model, part = expectation.table, scratch / "model.parquet"
        try:
            with querying(self.connection):
                result_files.write_parquet(self.connection.sql(f"from {model.sql_name}"), part)
        except QueryError as error:
            cause = str(error).splitlines()[0]
            if _NOT_GIVEN in cause:
                name = cause.partition(_NOT_GIVEN)[2]
                raise UsageError(
                    f"{expectation.path}: {model.full_name} reads {name}; add given/{name}.csv"
                ) from error
            verdict.faults += [f"{model.path}: {cause}", ""]
            return
        if fault := models.fault_in_key(self.connection, model, part):
            verdict.faults += [fault, ""]
        else:
            expectation.check(
                self.connection, views.over_parts(model, [str(part)]), scratch, verdict
            )

    def _read_case(self, folder: Path) -> Case:
        for name, entry in self.models.items():
            if entry.error and any(folder.glob(f"*/{name}.csv")):
                raise UsageError(entry.error)
        case = Case.read(folder, self.tables)
        if file := case.input or case.options:
            raise UsageError(f"{file}: a project's case has only given and expected tables")
        for table, path in case.expected.items():
            if table.schema != PROJECT_SCHEMA:
                raise UsageError(f"{path}: a project's case expects only models")
        return case

    def run_case(self, folder: Path, scratch: Path, update: bool) -> Verdict:
        """Raises UsageError for a mistake in the case, or in a model that it names."""
        case, verdict = self._read_case(folder), Verdict()
        expectations = [
            Expectation.of(model, path, list(model.columns), update)
            for model, path in case.expected.items()
        ]
        self._give(case, scratch)
        for expectation in expectations:
            self._judge(expectation, scratch, verdict)
        return verdict


@contextmanager
def model_cases(project: Project) -> Iterator[ModelCases]:
    if project.folders is None:
        raise UsageError(f"{project.config}: the project has cases in tests/, and no key 'models'")
    lake = project.empty_lake()
    with models.as_views(lake, project.folders) as (connection, index):
        yield ModelCases(project, connection, lake.tables(index), index)
