"""From a folder to a `Pipeline`. The built-in pipelines and a user's take the same way.

Every query is parsed, put in order and bound against empty tables. So a mistake shows with its
file before any input is read. docs/pipelines.md describes the folder.
"""

import ast
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

from gridlake.base import parser
from gridlake.base.connection import Connection, closed_connection, use_schema
from gridlake.base.errors import ModelError, QueryError, unknown
from gridlake.base.parser import without_comments
from gridlake.base.text import identifier
from gridlake.spec import column_types, fingerprint, loader, loops
from gridlake.spec.header import header_of
from gridlake.spec.model import (
    LAKE_SCHEMA,
    NAME,
    NAME_RULE,
    STAMP,
    Check,
    Column,
    Function,
    Model,
    Pipeline,
    SqlFile,
)
from gridlake.sql import ROOT

INTERNAL = "internal"
# A table's step has its name, and every run has these steps.
_TAKEN = ("load", "audit", "audits", "checks", "publish")
# `--json` has these beside the summary's figures.
_KEYS_OF_A_RESULT = ("pipeline", "status", "path", "notes", "error")
_STAMP_NAMES = [column.name for column in STAMP]


def _listed(folder: Path, suffix: str) -> list[Path]:
    return sorted(path for path in folder.glob("[!._]*") if path.suffix.lower() == f".{suffix}")


def _names_the_run(text: str) -> bool:
    return "run_id" in (token.strip('"').lower() for token in without_comments(text))


def _is_create_table(file: SqlFile) -> bool:
    return without_comments(file.text)[:2] == ["create", "table"]


def _check_columns(model: Model, has_run_id: bool) -> None:
    taken = [] if has_run_id else list(_STAMP_NAMES)
    if model.name == "summary":
        taken += _KEYS_OF_A_RESULT
    for column in model.columns:
        if column.name.lower() in taken:
            raise ModelError(
                f"{model.path}: gridlake uses the name {column.name}; rename that column"
            )
    if wrong := {*model.not_null, *dict(model.defaults)} - set(model.names):
        raise ModelError(f"{model.path}: {unknown('column', min(wrong), model.names)}")
    if all(name.lower() in _STAMP_NAMES for name in model.names):
        raise ModelError(f"{model.path}: it has no column of its own")


@dataclass
class _Folder:
    """Reads one folder. Its connection is shown an empty view of each table that a query reads."""

    connection: Connection
    schema: str
    path: Path
    is_builtin: bool
    tables: dict[str, Model] = field(default_factory=dict)  # by full name, in order
    functions: dict[str, Function] = field(default_factory=dict)
    options: tuple[Column, ...] = ()
    seen: set[Path] = field(default_factory=set)
    tokens: list[object] = field(default_factory=list)  # all that decides its results

    def shown(self, path: Path) -> str:
        return f"sql/{path.relative_to(ROOT)}" if path.is_relative_to(ROOT) else str(path)

    def read(self, path: Path) -> SqlFile:
        file = loader.read(self.schema, path, self.shown(path))
        self.seen.add(path)
        self.tokens += [
            path.relative_to(self.path).as_posix(),  # an audit's folder says when it runs
            header_of(file).settings,
            fingerprint.tokens_of(self.connection, file.text),
        ]
        return file

    def of_every_grid(self, table: str) -> SqlFile:
        """No part of the fingerprint, so that a release can add a column and rerun nothing."""
        path = ROOT / INTERNAL / "grid" / f"{table}.sql"
        return loader.read(self.schema, path, self.shown(path))

    def declared(self, file: SqlFile) -> Model:
        """The model of a `create table`, with its columns."""
        tokens = [token.strip('"').lower() for token in without_comments(file.text)]
        name = "".join(tokens[2 : tokens.index("(")]) if "(" in tokens else None
        depths = accumulate((token == "(") - (token == ")") for token in tokens)
        outside = [token for token, depth in zip(tokens, depths, strict=True) if depth == 0]
        with loader.naming(file.path):
            self.connection.extract_statements(file.text)  # for its account of a syntax error
            is_plain = "".join(outside) == f"createtable{name})"
            if not is_plain or name not in (file.name, f"{self.schema}.{file.name}"):
                raise ModelError(f"{file.path}: it must be one `create table {file.name} (...)`")
            self.connection.execute(f"drop view if exists {file.sql_name}")
            self.connection.execute(file.text)
            model = loader.bind(self.connection, loader.declared(file, None), file.sql_name)
            checks = self.connection.execute(
                "select 'select ' || expression from duckdb_constraints() where expression not null"
            ).fetchall()
            is_volatile = any(
                parser.parse(self.connection, check).is_volatile for (check,) in checks
            )
            self.connection.execute(f"drop table {file.sql_name}")
        return replace(model, is_volatile=is_volatile)

    def query(self, file: SqlFile, known: Sequence[str]) -> Model:
        model = loader.parse(self.connection, file, known)
        self._refuse_files(model)
        return model

    def _refuse_files(self, query: Model | Check) -> None:
        if query.reads_files:
            raise ModelError(
                f"{query.path}: it may read only its pipeline's tables, since no run would follow "
                "a change to a file; make that an option, or a table of `values`"
            )

    def show(self, names: Iterable[str], stamped: bool) -> None:
        for table in map(self.tables.__getitem__, names):
            rows = table.no_rows(stamped)
            self.connection.execute(f"create or replace view {table.sql_name} as {rows}")

    def sees_stamp(self, texts: Iterable[str], reads: Iterable[str]) -> bool:
        """So that `select *` gives no run_id to a query that knows nothing of runs."""
        reads_a_view = any(not self.tables[name].stored for name in reads)
        return self.is_builtin or reads_a_view or any(map(_names_the_run, texts))

    def with_loop(self, file: SqlFile, plan: Path, known: list[str]) -> Model:
        steps = loops.steps_in(plan, self.shown(plan))
        self.tokens.append(steps)
        queries = {path.stem: path for path in _listed(plan.with_suffix(""), "sql")}
        loop = loops.Loop(
            self.shown(plan),
            queries,
            known,
            lambda path, tables: self.query(self.read(path), tables),
        )
        working: list[str] = []
        moves = tuple(loop.moves(steps, working))
        model = self.query(file, [*known, *working])
        reads = loop.reads | (set(model.reads) - set(working))
        is_volatile = model.is_volatile or loop.is_volatile
        return replace(model, loop=moves, reads=tuple(sorted(reads)), is_volatile=is_volatile)

    def with_function(self, model: Model, path: Path, known: list[str]) -> Model:
        """The model, which then also reads the tables that its function takes."""
        shown = self.shown(path)
        source = loader.text_of(path, shown)
        try:
            module = ast.parse(source, shown)
        except SyntaxError as error:
            raise ModelError(f"{shown}: line {error.lineno}: {error.msg}") from error
        defined = {each.name: each for each in module.body if isinstance(each, ast.FunctionDef)}
        if model.name not in defined:
            raise ModelError(f"{shown}: it needs a function named {model.name}")
        arguments = defined[model.name].args
        names = tuple(each.arg for each in (*arguments.args, *arguments.kwonlyargs))
        tables = [each.partition(".")[2] for each in known]
        if wrong := set(names) - set(tables):
            raise ModelError(f"{shown}: {unknown('table', min(wrong), tables)}")
        self.tokens.append(ast.unparse(module))
        self.functions[model.name] = Function(shown, source, names)
        reads = {*model.reads, *(f"{self.schema}.{name}" for name in names)}
        return replace(model, reads=tuple(sorted(reads)))

    def _with_columns(self, model: Model) -> Model:
        loops.bind(self.connection, model.loop)
        model = loader.bind(self.connection, model, f"({model.query}\n)")
        loops.drop_working_tables(self.connection, model.loop)
        return model

    def _is_handed_on(self, model: Model, name: str) -> bool:
        """Whether a query's column `run_id`, `job` or `input` is that of a table that it reads.

        The tables are shown with a type for that column that nothing else has.
        """
        marker = "ENUM('handed on')"
        for table in map(self.tables.__getitem__, model.reads):
            rows = f"select * replace (null::{marker} as {name}) from ({table.no_rows()})"
            self.connection.execute(f"create or replace view {table.sql_name} as {rows}")
        try:
            columns = self._with_columns(model).columns
        except ModelError:  # it computes with the column, as in `input[1:3]`
            return False
        return any((column.name.lower(), column.type) == (name, marker) for column in columns)

    def bound(self, model: Model) -> Model:
        """The model of a query, with its columns."""
        texts = [model.text, *(each.query for each in loops.flattened(model.loop))]
        sees_stamp = self.sees_stamp(texts, model.reads)
        self.show(model.reads, sees_stamp)
        model = self._with_columns(model)
        # The lake writes these columns itself, which would replace any other value.
        for name in map(str.lower, model.names):
            if not self.is_builtin and name in _STAMP_NAMES and not self._is_handed_on(model, name):
                raise ModelError(
                    f"{model.path}: gridlake uses the name {name}; rename that column, "
                    f"or select a table's {name} as it is"
                )
        return replace(model, sees_stamp=sees_stamp)

    def _with_remarks_of_inputs(self, model: Model) -> Model:
        """A column that is handed on as it is keeps its comment."""
        inputs = (self.tables[name] for name in model.reads if self.tables[name].optional)
        remarks = {column.name: column.about for each in inputs for column in each.own_columns}
        columns = (
            replace(each, about=each.about or remarks.get(each.name, "")) for each in model.columns
        )
        return replace(model, columns=tuple(columns))

    def _qualified(self, model: Model) -> str | None:
        """Its query with the schema before each table, or a temporary table could stand in."""
        schemas = {name.partition(".")[2]: identifier(self.schema) for name in model.reads}
        with loader.naming(model.path):
            return model.query and parser.with_schemas(self.connection, model.query, schemas)

    def _check_defaults(self, model: Model) -> None:
        """They go into the lake's views, where a bad one would spoil them all."""
        kinds = {column.name: column.type for column in model.columns}
        for name, value in model.defaults:
            with loader.naming(f"{model.path}: the default of {name} must be a constant"):
                query = parser.parse(self.connection, f"select ({value})::{kinds[name]}")
                if query.tables or query.reads_files or query.is_volatile:
                    raise QueryError(f"{value} is not")
                self.connection.execute(query.text).fetchall()

    def stamped(self, model: Model) -> Model:
        """A table as the lake has it, with `run_id`, `job` and `input` first."""
        has_run_id = model.sees_stamp and "run_id" in map(str.lower, model.names)
        _check_columns(model, has_run_id)
        if not self.is_builtin:
            column_types.refuse_types(self.connection, model, column_types.NOT_IN_POLARS)
            self._check_defaults(model)
            model = replace(model, in_reading_order=model.name == "cells")
        own = [each for each in model.columns if each.name.lower() not in _STAMP_NAMES]
        is_keyed = model.key or model.name in ("parameters", "summary")
        key = ("run_id", *(name for name in model.key if name != "run_id")) if is_keyed else ()
        model = replace(model, columns=(*STAMP, *own), key=key)
        if model.optional and self.is_builtin:
            return self._with_remarks_of_inputs(model)
        # A view mixes runs unless its query takes care, so a user's must promise that it does.
        is_apart = has_run_id and (self.is_builtin or model.keeps_runs_apart)
        if is_apart and not (model.loop or model.is_volatile or model.name in self.functions):
            is_read = any(model.name in each.reads for each in self.functions.values())
            stored = model.stored or is_read or model.name == "summary"
            return replace(model, stored=stored, optional=False, query=self._qualified(model))
        model = replace(model, stored=True, optional=False, is_ordered=False)
        return replace(model, is_for_one_run=True, keeps_runs_apart=False)

    def _parameters(self, file: SqlFile | None) -> Model:
        """The options, and then the grid's size and place. A built-in may list all itself."""
        grid = self.declared(self.of_every_grid("parameters"))
        if file is None:
            return grid
        own = self.declared(file)
        if self.is_builtin and _names_the_run(file.text):
            return own
        taken = [*_STAMP_NAMES, *(column.name for column in grid.columns)]
        if clashes := [name for name in own.names if name.lower() in taken]:
            raise ModelError(
                f"{file.path}: gridlake adds the column {clashes[0]}; rename that option"
            )
        self.options = own.columns
        return replace(own, columns=(*own.columns, *grid.columns))

    def _files(self) -> dict[str, SqlFile]:
        files = {path.stem: self.read(path) for path in _listed(self.path, "sql")}
        for name, file in files.items():
            if not NAME.fullmatch(name):
                raise ModelError(f"{file.path}: a table's name must be of {NAME_RULE}")
            if name in _TAKEN or (name == "cells" and not self.is_builtin):
                raise ModelError(f"{file.path}: gridlake uses the name {name}; rename the file")
        for path in (*_listed(self.path, "py"), *_listed(self.path, "toml")):
            if path.stem not in files.keys() - {"parameters"}:
                raise ModelError(f"{self.shown(path)}: there is no table {path.stem}.sql for it")
        if "summary" not in files:
            raise ModelError(f"{self.shown(self.path)}: a pipeline needs a summary.sql")
        if "cells" not in files:
            files["cells"] = self.of_every_grid("cells")
        return files

    def _parsed(self, file: SqlFile, known: list[str]) -> Model:
        plan, python = (self.path / f"{file.name}.{suffix}" for suffix in ("toml", "py"))
        if _is_create_table(file):
            model = self.declared(file)
            if plan.exists() or not (python.exists() or self.is_builtin or file.name == "cells"):
                raise ModelError(f"{file.path}: a `create table` needs {file.name}.py to fill it")
        elif plan.exists():
            model = self.with_loop(file, plan, known)
        else:
            model = self.query(file, known)
        return self.with_function(model, python, known) if python.exists() else model

    def load_tables(self) -> None:
        files = self._files()
        parameters = self._parameters(files.pop("parameters", None))
        known = [parameters.full_name, *(file.full_name for file in files.values())]
        parsed = [parameters, *(self._parsed(file, known) for file in files.values())]
        ordered, cycles = loader.in_order(parsed)
        if cycles:
            raise next(iter(cycles.values()))
        for model in ordered:
            self.tables[model.full_name] = self.stamped(self.bound(model) if model.query else model)

    def _audit(self, path: Path, is_thorough: bool) -> Check:
        audit = loader.parse_check(self.connection, self.read(path), self.tables)
        self._refuse_files(audit)
        sees_stamp = self.sees_stamp([audit.query], audit.reads)
        self.show(audit.reads, sees_stamp)
        with loader.naming(audit.path):
            self.connection.sql(audit.query)
        return replace(audit, sees_stamp=sees_stamp, is_thorough=is_thorough)

    def audits(self) -> Iterator[Check]:
        """A built-in's keys are held by its tests, so only `--audit` pays for checking them."""
        if not self.is_builtin:
            summary = self.tables[f"{self.schema}.summary"]
            rows = f"select count(*) as rows from {summary.sql_name} having count(*) != 1"
            yield Check("summary_is_one_row", summary.path, rows, (summary.full_name,))
        yield from (self._audit(path, False) for path in _listed(self.path / "audits", "sql"))
        thorough = _listed(self.path / "audits" / "thorough", "sql")
        yield from (self._audit(path, True) for path in thorough)
        for name, table in self.tables.items():
            is_trusted = self.is_builtin or table.name in ("cells", "parameters", "summary")
            if table.key:
                query = table.bad_keys(table.sql_name)
                yield Check(
                    f"key_of_{table.name}", table.path, query, (name,), is_thorough=is_trusted
                )


def load(path: Path, is_builtin: bool = False) -> Pipeline:
    """Raises ModelError, which names the file, for any mistake in the folder."""
    name = path.name
    with closed_connection(name) as connection:
        folder = _Folder(connection, name, path, is_builtin)
        macro_files = _listed(path / "macros", "sql") if is_builtin else []
        macros = {f"{name}.{each.stem}": folder.read(each).text for each in macro_files}
        for statements in macros.values():
            connection.execute(statements)
        folder.load_tables()
        audits = tuple(folder.audits())
    below = {file for subfolder in path.glob("[!._]*/") for file in _listed(subfolder, "sql")}
    if unused := below - folder.seen:
        raise ModelError(
            f"{folder.shown(min(unused))}: it is no table, audit or step of a loop; "
            "to keep it there, start its name with _"
        )
    tables = {table.name: table for table in folder.tables.values()}
    # That of `cells` is the readers', and so counts for a user's pipeline too.
    revised = [tables["cells"], tables["summary"]] if is_builtin else [tables["cells"]]
    revisions = [int(header_of(each).value("revision", "0")) for each in revised]
    return Pipeline(
        name=name,
        tables=tables,
        audits=audits,
        options=folder.options,
        fingerprint=hashlib.sha256(repr(folder.tokens).encode()).hexdigest()[:16],
        revision=max(revisions),
        macros=macros,
        folder=None if is_builtin else str(path),
        functions=folder.functions,
    )


def lake_tables() -> list[Model]:
    """`runs` and the other tables about the lake itself, each after those that it reads."""
    with closed_connection(INTERNAL) as connection:
        internal = _Folder(connection, INTERNAL, ROOT / INTERNAL, is_builtin=True)
        declared = (
            internal.declared(internal.read(each)) for each in _listed(internal.path, "sql")
        )
        hidden = {table.full_name: table for table in declared}
        use_schema(connection, LAKE_SCHEMA)
        folder = _Folder(connection, LAKE_SCHEMA, ROOT, is_builtin=True, tables=dict(hidden))
        files = [folder.read(path) for path in _listed(ROOT, "sql")]
        known = [*hidden, *(file.full_name for file in files)]
        for model in loader.in_order(folder.query(file, known) for file in files)[0]:
            folder.tables[model.full_name] = folder.bound(model)
    return [
        replace(table, reads=tuple(each for each in table.reads if each not in hidden))
        for name, table in folder.tables.items()
        if name not in hidden
    ]
