"""From a SQL file to a model or a check. The built-in ones and a project's take the same way.

`parse` finds what a query reads, which puts the models in order. `bind` then finds its columns,
for which the tables that it reads must exist.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from importlib.util import decode_source
from io import StringIO
from itertools import accumulate
from pathlib import Path

import duckdb

from gridlake.base import parser
from gridlake.base.connection import Connection
from gridlake.base.disk import files_matching
from gridlake.base.encoding import decoded
from gridlake.base.errors import ModelError, QueryError, unknown
from gridlake.base.text import identifier
from gridlake.spec.header import header_of
from gridlake.spec.model import LAKE_SCHEMA, Check, Column, Model, Pipeline, SqlFile

_SEVERITIES = ("error", "warn")


def column_remarks(text: str, declared: bool) -> dict[str, str]:
    """The comments at the ends of lines, by the lower-case name of the column on that line.

    A `create table` has the name first, and a `select` has it last.
    """
    remarks = {}
    for line in text.splitlines():
        code, _, remark = line.partition(" -- ")
        words = re.findall(r'"[^"]+"|[^\s,.]+', code)
        if words and remark:
            name = words[0] if declared else words[-1]
            remarks[name.strip('"').lower()] = remark.strip()
    return remarks


def text_of(path: Path, shown_as: str) -> str:
    """The text of a pipeline's or a project's file, with LF at the end of each line."""
    try:
        if path.suffix == ".py":  # which Python has a rule of its own for
            return decode_source(path.read_bytes())
        return StringIO(decoded(path.read_bytes()).text, newline=None).read()
    except (SyntaxError, UnicodeError) as error:
        raise ModelError(f"{shown_as}: {error}; save the file as UTF-8") from error
    except OSError as error:
        raise ModelError(f"{shown_as}: {error.strerror}") from error


def read(schema: str, path: Path, shown_as: str) -> SqlFile:
    return SqlFile(schema, path.stem, shown_as, text_of(path, shown_as))


@contextmanager
def as_model_errors(path: str) -> Iterator[None]:
    """Raise the block's SQL errors with the path of the file that they are in."""
    try:
        yield
    except (duckdb.Error, QueryError) as error:
        raise ModelError(f"{path}: {error}") from error


def resolve(file: SqlFile, name: str, known: Iterable[str]) -> str:
    """A table's full name. As in DuckDB, a bare name is looked for in the file's schema first."""
    by_lower_case = {each.lower(): each for each in known}
    for candidate in (f"{file.schema}.{name}", name.removeprefix(f"{LAKE_SCHEMA}.")):
        if candidate in by_lower_case:
            return by_lower_case[candidate]
    raise ModelError(f"{file.path}: {unknown('table', name, list(by_lower_case.values()))}")


def declared(file: SqlFile, query: str | None) -> Model:
    """A file's model as far as its header tells it."""
    header = header_of(file)
    return Model(
        **vars(file),
        query=query,
        reads=(),
        grain=header.grain,
        key=header.columns("key"),
        stored=header.has("stored") if query else not header.has("optional"),
        optional=header.has("optional"),
        nullable=header.columns("nullable"),
        not_null=header.columns("not null"),
        defaults=header.defaults,
        in_reading_order=header.has("in reading order"),
        keeps_runs_apart=header.has("keeps runs apart"),
        halo=header.value("halo") if header.has("halo") else None,
    )


def parse(
    connection: Connection, file: SqlFile, known: Collection[str], folder: Path | None = None
) -> Model:
    """The model of a SELECT that may read the `known` tables, as yet without its columns.

    The relative paths in it start at `folder`.
    """
    with as_model_errors(file.path):
        return model_of(file, parser.parse(connection, file.text, folder), known)


def model_of(file: SqlFile, query: parser.Query, known: Collection[str]) -> Model:
    model = declared(file, query.text)
    reads = {resolve(file, name, known) for name in query.tables}
    # A table macro may read any table of its pipeline, and is too slow to stand in a view.
    reads |= {name for name in known if name.partition(".")[0] in query.macro_schemas}
    return replace(
        model,
        stored=model.stored or bool(query.macro_schemas),
        reads=tuple(sorted(reads)),
        reads_files=query.reads_files,
        is_ordered=query.is_ordered,
        is_volatile=query.is_volatile,
    )


def in_order(models: Iterable[Model]) -> tuple[list[Model], dict[str, ModelError]]:
    """The models, each after those that it reads; and an error for each one in a cycle."""
    left = {model.full_name: model for model in models}
    errors = {}
    while True:
        reads = {name: model.reads for name, model in left.items()}
        try:
            ordered = list(TopologicalSorter(reads).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            for name in cycle[1:]:
                path = left.pop(name).path
                errors[name] = ModelError(f"{path}: it is in a cycle: {' reads '.join(cycle)}")
        else:
            return [left[name] for name in ordered if name in left], errors


def _type_name(kind: object) -> str:
    # The brackets of a struct or an enum hold names, whose case matters.
    text = str(kind)
    return text if "(" in text and not text.startswith("DECIMAL") else text.lower()


def bind(connection: Connection, model: Model, rows: str) -> Model:
    """The model with the columns of `rows`, which is its table or its query in brackets."""
    with as_model_errors(model.path):
        relation = connection.sql(f"from {rows}")
    remarks = column_remarks(model.text, declared=model.query is None)
    columns = tuple(
        Column(name, _type_name(kind), remarks.get(name.lower(), ""))
        for name, kind in zip(relation.columns, relation.types, strict=True)
    )
    names = {column.name.lower(): column.name for column in columns}
    for name in model.key:
        if name.lower() not in names:
            raise ModelError(f"{model.path}: {unknown('key column', name, relation.columns)}")
    return replace(model, columns=columns, key=tuple(names[name.lower()] for name in model.key))


def is_create_table(file: SqlFile) -> bool:
    return parser.without_comments(file.text)[:2] == ["create", "table"]


def parse_create_table(connection: Connection, file: SqlFile) -> Model:
    """The model of a `create table`, with its columns. It is run, so close the connection first."""
    tokens = [token.strip('"').lower() for token in parser.without_comments(file.text)]
    name = "".join(tokens[2 : tokens.index("(")]) if "(" in tokens else None
    depths = accumulate((token == "(") - (token == ")") for token in tokens)
    outside = [token for token, depth in zip(tokens, depths, strict=True) if depth == 0]
    with as_model_errors(file.path):
        connection.extract_statements(file.text)  # for its account of a syntax error
        is_plain = "".join(outside) == f"createtable{name})"
        if not is_plain or name not in (file.name, f"{file.schema}.{file.name}"):
            raise ModelError(f"{file.path}: it must be one `create table {file.name} (...)`")
        connection.execute(f"drop view if exists {file.sql_name}")
        connection.execute(file.text)
        model = bind(connection, declared(file, None), file.sql_name)
        constraints = connection.execute(
            "select expression, constraint_column_names[1] from duckdb_constraints() "
            "where constraint_type in ('CHECK', 'NOT NULL')"
        ).fetchall()
        conditions = tuple(
            check or f"({identifier(column)} is not null)" for check, column in constraints
        )
        checks = (parser.parse(connection, f"select {check}") for check, _ in constraints if check)
        is_volatile = any(check.is_volatile for check in checks)
        connection.execute(f"drop table {file.sql_name}")
    return replace(model, constraints=conditions, is_volatile=is_volatile)


def as_check(model: Model, folder: Path | None = None) -> Check:
    """A query as one for failing rows. The relative paths in it start at `folder`."""
    severity = header_of(model).value("severity", "error").lower()
    if severity not in _SEVERITIES:
        raise ModelError(f"{model.path}: severity must be error or warn, not {severity!r}")
    assert model.query is not None
    return Check(
        name=model.name,
        path=model.path,
        query=model.query,
        reads=model.reads,
        reads_files=model.reads_files,
        is_volatile=model.is_volatile,
        only_warns=severity == "warn",
        keeps_runs_apart=model.keeps_runs_apart,
        folder=str(folder) if folder else None,
        calls=model.calls,
        macros=model.macros,
    )


def parse_check(
    connection: Connection, file: SqlFile, known: Collection[str], folder: Path | None = None
) -> Check:
    """A check that may read the `known` tables, and files by paths that start at `folder`."""
    return as_check(parse(connection, file, known, folder), folder)


def check_paths(patterns: Sequence[str]) -> list[Path]:
    """The checks that some files, folders and globs stand for."""
    paths: list[Path] = []
    for pattern in patterns:
        path = Path(pattern).expanduser().absolute()
        found = [path] if path.is_file() else files_matching(path, "*.sql")
        if not found:
            raise ModelError(f"{pattern}: no check file matches")
        paths += found
    return list(dict.fromkeys(paths))


def checks_of_job(
    connection: Connection, pipeline: Pipeline, patterns: Sequence[str], project: Path | None
) -> tuple[Check, ...]:
    """With no `project` folder, a check's paths start at the folder above its own."""
    files = {path: read(pipeline.name, path, str(path)) for path in check_paths(patterns)}
    return tuple(
        parse_check(connection, file, pipeline.by_full_name, project or path.parent.parent)
        for path, file in files.items()
    )
