"""From one SQL file to a model or a check. Built-in files and a project's take the same way.

`parse` finds what a query reads, which puts the models in order. `bind` then has DuckDB plan the
query without running it, which gives its columns. For that, the tables that it reads must exist.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from importlib.util import decode_source
from io import StringIO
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


def _column_comments(text: str, is_create_table: bool) -> dict[str, str]:
    """Return the comments at the ends of lines, by the lower-case name of the column on that line.

    A `create table` has the name first, and a `select` has it last.
    """
    comments = {}
    for line in text.splitlines():
        code, _, comment = line.partition(" -- ")
        words = re.findall(r'"[^"]+"|[^\s,.]+', code)
        if words and comment:
            name = words[0] if is_create_table else words[-1]
            comments[name.strip('"').lower()] = comment.strip()
    return comments


def read_source(path: Path, shown_as: str) -> str:
    """Return the text of a pipeline's or a project's file, with LF at the end of each line."""
    try:
        if path.suffix == ".py":  # Python has its own rule for a source file's encoding
            return decode_source(path.read_bytes())
        return StringIO(decoded(path.read_bytes()).text, newline=None).read()
    except (SyntaxError, UnicodeError) as error:
        raise ModelError(f"{shown_as}: {error}; save the file as UTF-8") from error
    except OSError as error:
        raise ModelError(f"{shown_as}: {error.strerror}") from error


def read(schema: str, path: Path, shown_as: str) -> SqlFile:
    """Read a SQL file of a schema. `shown_as` is its path as messages show it."""
    return SqlFile(schema, path.stem, shown_as, read_source(path, shown_as))


@contextmanager
def as_model_errors(path: str) -> Iterator[None]:
    """Raise the block's SQL errors with the path of the file that they are in."""
    try:
        yield
    except (duckdb.Error, QueryError) as error:
        raise ModelError(f"{path}: {error}") from error


def resolve(file: SqlFile, name: str, known: Iterable[str]) -> str:
    """Return the full name of a table that a file names, which must be among the `known` ones.

    As in DuckDB, a bare name is looked for in the file's schema first.
    """
    by_lower_case = {table.lower(): table for table in known}
    for candidate in (f"{file.schema}.{name}", name.removeprefix(f"{LAKE_SCHEMA}.")):
        if candidate in by_lower_case:
            return by_lower_case[candidate]
    raise ModelError(f"{file.path}: {unknown('table', name, list(by_lower_case.values()))}")


def _from_header(file: SqlFile, query: str | None) -> Model:
    """Return a file's model, as far as its header tells it."""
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
    """Return the model of a SELECT that may read the `known` tables, as yet without its columns.

    The relative paths in it start at `folder`.
    """
    with as_model_errors(file.path):
        return model_of(file, parser.parse(connection, file.text, folder), known)


def model_of(file: SqlFile, query: parser.Query, known: Collection[str]) -> Model:
    """Return the model of a file whose query is parsed already, as yet without its columns."""
    model = _from_header(file, query.text)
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
    """Sort models so that each comes after those that it reads.

    Those in a cycle are left out. The second result has an error for each, by its full name.
    """
    remaining = {model.full_name: model for model in models}
    errors = {}
    while True:
        reads = {name: model.reads for name, model in remaining.items()}
        try:
            ordered = list(TopologicalSorter(reads).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            for name in cycle[1:]:
                path = remaining.pop(name).path
                errors[name] = ModelError(f"{path}: it is in a cycle: {' reads '.join(cycle)}")
        else:
            return [remaining[name] for name in ordered if name in remaining], errors


def _type_name(kind: object) -> str:
    # The brackets of a struct or an enum hold names, whose case matters.
    text = str(kind)
    return text if "(" in text and not text.startswith("DECIMAL") else text.lower()


def bind(connection: Connection, model: Model, rows: str) -> Model:
    """Return the model with the columns of `rows`, which is its table or its query in brackets."""
    with as_model_errors(model.path):
        relation = connection.sql(f"from {rows}")
    comments = _column_comments(model.text, is_create_table=model.query is None)
    columns = tuple(
        Column(name, _type_name(kind), comments.get(name.lower(), ""))
        for name, kind in zip(relation.columns, relation.types, strict=True)
    )
    names = {column.name.lower(): column.name for column in columns}
    for name in model.key:
        if name.lower() not in names:
            raise ModelError(f"{model.path}: {unknown('key column', name, relation.columns)}")
    return replace(model, columns=columns, key=tuple(names[name.lower()] for name in model.key))


def is_create_table(file: SqlFile) -> bool:
    """Whether a file holds a `create table`, and not a query."""
    return parser.without_comments(file.text)[:2] == ["create", "table"]


def _outside_brackets(tokens: Iterable[str]) -> Iterator[str]:
    """Yield the tokens that stand in no brackets, and the `)` that ends each outermost pair."""
    depth = 0
    for token in tokens:
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if depth == 0:
            yield token


def _creates_only_its_table(file: SqlFile) -> bool:
    """Whether a file is just `create table NAME (...)`, for the table of the file's own name."""
    tokens = [token.strip('"').lower() for token in parser.without_comments(file.text)]
    if "(" not in tokens:
        return False
    name = "".join(tokens[2 : tokens.index("(")])
    is_plain = "".join(_outside_brackets(tokens)) == f"createtable{name})"
    return is_plain and name in (file.name, f"{file.schema}.{file.name}")


def _with_constraints(connection: Connection, model: Model) -> Model:
    """Return the model with the `check` and `not null` constraints of its table, which exists."""
    constraints = connection.execute(
        "select expression, constraint_column_names[1] from duckdb_constraints() "
        "where constraint_type in ('CHECK', 'NOT NULL')"
    ).fetchall()
    conditions = tuple(
        check or f"({identifier(column)} is not null)" for check, column in constraints
    )
    checks = (parser.parse(connection, f"select {check}") for check, _ in constraints if check)
    return replace(
        model, constraints=conditions, is_volatile=any(check.is_volatile for check in checks)
    )


def parse_create_table(connection: Connection, file: SqlFile) -> Model:
    """Return the model of a `create table`, with its columns.

    The statement is run, so give it a connection that can reach no file.
    """
    creates_only_its_table = _creates_only_its_table(file)
    with as_model_errors(file.path):
        connection.extract_statements(file.text)  # for its account of a syntax error
        if not creates_only_its_table:
            raise ModelError(f"{file.path}: it must be one `create table {file.name} (...)`")
        connection.execute(f"drop view if exists {file.sql_name}")
        connection.execute(file.text)
        model = bind(connection, _from_header(file, query=None), file.sql_name)
        model = _with_constraints(connection, model)
        connection.execute(f"drop table {file.sql_name}")
    return model


def as_check(model: Model, folder: Path | None = None) -> Check:
    """Turn a query's model into a check for failing rows. Its relative paths start at `folder`."""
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
    """Parse a check that may read the `known` tables, and files by paths that start at `folder`."""
    return as_check(parse(connection, file, known, folder), folder)


def check_paths(patterns: Sequence[str]) -> list[Path]:
    """Return the paths of the checks that some files, folders and globs stand for."""
    paths: list[Path] = []
    for pattern in patterns:
        path = Path(pattern).expanduser().absolute()
        matches = [path] if path.is_file() else files_matching(path, "*.sql")
        if not matches:
            raise ModelError(f"{pattern}: no check file matches")
        paths += matches
    return list(dict.fromkeys(paths))


def checks_of_job(
    connection: Connection, pipeline: Pipeline, patterns: Sequence[str], project: Path | None
) -> tuple[Check, ...]:
    """Read and parse a job's own checks, which may read the tables of its pipeline.

    A check's relative paths start at the `project` folder, or with none at the folder above its
    own.
    """
    files = {path: read(pipeline.name, path, str(path)) for path in check_paths(patterns)}
    return tuple(
        parse_check(connection, file, pipeline.by_full_name, project or path.parent.parent)
        for path, file in files.items()
    )
