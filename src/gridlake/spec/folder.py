"""From a folder to a `Pipeline`. The built-in pipelines and a user's take the same way.

Every query is read (reading.py), put in order, and bound against empty tables (binding.py). So a
mistake shows with its file before any input is read. docs/pipelines.md describes the folder.

A built-in is trusted: its tests show that its views keep runs apart and that its keys are unique,
so less is checked here and in its runs.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gridlake.base.connection import closed_connection, use_schema
from gridlake.base.errors import ModelError, QueryError, unknown
from gridlake.spec import calls, lineage, loader
from gridlake.spec.binding import Binder
from gridlake.spec.column_types import INTEGERS
from gridlake.spec.header import header_of
from gridlake.spec.model import LAKE_SCHEMA, Call, Check, Model, Pipeline, SqlFile
from gridlake.spec.reading import Reader, given_file, list_files, shown_path
from gridlake.sql import ROOT

INTERNAL = "internal"

FindBuiltin = Callable[[str, Path], Pipeline | None]
"""Gives the built-in of a name, unless the user's folder at some path has that name."""


def _digest(tokens: object) -> str:
    return hashlib.sha256(repr(tokens).encode()).hexdigest()[:16]


def _fingerprint(tokens: object, calls_by_name: Mapping[str, Call]) -> str:
    """Return a hash of a folder's own files, and after a hyphen one of any pipelines it calls."""
    callees = {
        (call.callee.name, call.callee.definition, call.callee.revision)
        for call in calls_by_name.values()
    }
    return f"{_digest(tokens)}-{_digest(sorted(callees))}" if callees else _digest(tokens)


def _revision(summary: Model, reader: Reader, is_trusted: bool) -> int:
    """Return the greater `-- revision` of a built-in's summary.sql and the given cells.sql."""
    files: list[SqlFile] = [summary] if is_trusted else []
    # That of the given `cells` is the readers', and so counts for every pipeline of grids.
    if not (reader.has_a_loader and "cells" in reader.files):
        files.append(given_file(reader.schema, "cells"))
    return max(int(header_of(file).value("revision", "0")) for file in files)


def _macro_statements(reader: Reader, queries: Iterable[Model]) -> dict[str, str]:
    """Return the statements of the folder's own macros and of the given ones in use, by name."""
    used = [name for query in queries for name in query.macros]
    names = reader.macros.needed_by([*reader.macros.declared, *used])
    return {name: reader.macros.by_name[name].statement for name in names}


def _needs_the_grid(table: Model, reader: Reader) -> bool:
    """Whether a table needs the run's grid, even if its query does not read `cells`."""
    is_lined_up = table.name in reader.inputs and table.is_a_grid_or_mask
    is_measured = table.name == "step_lengths" and table.name in reader.given
    return bool(table.calls or table.halo or is_lined_up or is_measured)


def _needed_to_cut_the_grid(tables: list[Model], reader: Reader) -> list[Model]:
    """Return `cells` and all that it reads, if it is a query that cuts the grid from `lines`."""
    by_name = {table.full_name: table for table in tables}
    cells = by_name.get(f"{reader.schema}.cells")
    if cells is None or not cells.query:
        return []
    return lineage.upstream(by_name, [cells])


def _waiting_for_the_grid(tables: list[Model], reader: Reader) -> list[Model]:
    """Return the tables, with `cells` among the reads of those that need the grid or its size.

    Where `cells` is a query, the grid's size is in `parameters` only once that has run.
    """
    before_the_cut = _needed_to_cut_the_grid(tables, reader)
    if not before_the_cut:
        return tables
    waiting = []
    for table in tables:
        reads_parameters = reader.parameters.full_name in table.reads
        may_read_the_size = reads_parameters and table not in before_the_cut
        if may_read_the_size or _needs_the_grid(table, reader):
            table = replace(table, reads=tuple(sorted({*table.reads, f"{reader.schema}.cells"})))
        waiting.append(table)
    return waiting


def _in_order(tables: list[Model], reader: Reader) -> list[Model]:
    """Return the tables, each after those that it needs. Raises ModelError for a cycle."""
    ordered, cycles = loader.in_order(_waiting_for_the_grid(tables, reader))
    if cycles:
        raise next(iter(cycles.values()))
    return ordered


def _refuse_the_size_before_the_cut(tables: list[Model], reader: Reader, binder: Binder) -> None:
    """Raise ModelError for a query that uses the grid's size, and is needed to cut the grid."""
    for table in _needed_to_cut_the_grid(tables, reader):
        reads_parameters = table.query and reader.parameters.full_name in table.reads
        if reads_parameters and binder.reads_the_size(table):
            raise ModelError(
                f"{table.path}: height and width are known only once cells.sql has cut the grid; "
                "select just the options that it needs from parameters"
            )


def _check_the_input_is_read(tables: list[Model], audits: list[Model], reader: Reader) -> None:
    """Raise ModelError if a query needs a grid and there is none, or `cells` ignores the input."""
    by_name = {table.name: table for table in tables}
    reads_lines = "lines" in reader.given and "lines" in by_name
    if "cells" not in by_name:
        for query in (*tables, *audits):
            if _needs_the_grid(query, reader):
                raise ModelError(
                    f"{query.path}: it needs a grid, and the pipeline reads only `lines`; "
                    "add a cells.sql that cuts the grid from those"
                )
    elif by_name["cells"].query and not reads_lines:
        raise ModelError(
            f"{by_name['cells'].path}: it must be a `create table`, or a query of `lines`"
        )


def _tables_to_store(tables: list[Model], reader: Reader) -> set[str]:
    """Return the full names of the tables that are read from their parts, and cannot be views."""
    names = {"summary", "cells"}
    names.update(name for function in reader.functions.values() for name in function.reads)
    for call in reader.calls.by_name.values():
        names.update([call.grid, *call.inputs.values()])
    read_by_band = {name for table in tables if table.halo for name in table.reads}
    return read_by_band | {f"{reader.schema}.{name}" for name in names}


def _is_keyed_by_cell(table: Model) -> bool:
    """Whether a table's key is just `run_id`, and an integer `row` and `col`."""
    types = {
        column.name.lower(): column.type for column in table.columns if column.name in table.key
    }
    if types.keys() != {"run_id", "row", "col"}:
        return False
    return types["row"] in INTEGERS and types["col"] in INTEGERS


def _key_audits(tables: Mapping[str, Model], is_trusted: bool) -> Iterator[Check]:
    """Yield an audit of each table's key, and for a user's folder one that `summary` is one row.

    The keys of trusted tables are held by the tests, so only `--audit` pays for those.
    """
    if not is_trusted:
        summary = tables["summary"]
        rows = f"select count(*) as rows from {summary.sql_name} having count(*) != 1"
        yield Check("summary_is_one_row", summary.path, rows, (summary.full_name,))
    for name, table in tables.items():
        is_given = table.path.startswith("sql/internal")
        is_keyed_by_gridlake = is_given or name in ("cells", "parameters", "summary")
        if table.key:
            yield Check(
                f"key_of_{name}",
                table.path,
                table.bad_keys(table.sql_name),
                (table.full_name,),
                is_thorough=is_trusted or is_keyed_by_gridlake,
                is_key_of_cells=_is_keyed_by_cell(table),
            )


@dataclass(frozen=True)
class _ParsedFolder:
    """A folder's tables and audits, before any query is bound."""

    tables: list[Model]  # its own, and then the given ones that it needs
    given: tuple[str, ...]  # the names of those given ones
    audits: list[Model]  # those that every run has
    thorough_audits: list[Model]


def _parse(reader: Reader) -> _ParsedFolder:
    """Parse a folder's tables and audits, and add the given tables that they need."""
    declared = reader.declared_tables()
    audits = reader.audits("audits")
    thorough_audits = reader.audits("audits/thorough")
    queries = [*declared, *audits, *thorough_audits]
    given = reader.given_tables({name for query in queries for name in query.reads})
    tables = [*declared, *given]
    _check_the_input_is_read(tables, [*audits, *thorough_audits], reader)
    return _ParsedFolder(tables, tuple(table.name for table in given), audits, thorough_audits)


@dataclass
class _FolderLoader:
    """Loads a folder, and the folders beside it that it calls."""

    find_builtin: FindBuiltin
    is_trusted: bool = False  # to keep runs apart in its views, and to have unique keys
    has_a_loader: bool = False  # a built-in's Python reads the input, and fills each `create table`
    loaded: dict[Path, Pipeline] = field(default_factory=dict)

    def _callee(self, callers: tuple[Path, ...], name: str) -> Pipeline:
        """Return the pipeline that the last of `callers` calls: a built-in, or a sibling folder."""
        path = callers[-1].with_name(name)
        if builtin := self.find_builtin(name, path):
            return builtin
        if path in callers:
            cycle = [caller.name for caller in callers[callers.index(path) :]]
            raise QueryError(f"it is in a cycle: {' calls '.join([*cycle, name])}")
        if not path.is_dir():
            summaries = (*ROOT.glob("*/summary.sql"), *path.parent.glob("*/summary.sql"))
            known = sorted({summary.parent.name for summary in summaries})
            cause = unknown("pipeline", name, known)
            raise QueryError(f"{cause} (there is no folder {path})")
        if path not in self.loaded:
            self.loaded[path] = self.load(path, callers)
        return self.loaded[path]

    def load(self, path: Path, callers: tuple[Path, ...] = ()) -> Pipeline:
        """Read, order and bind a folder. `callers` is the chain of folders that has called it."""
        find_callee = partial(self._callee, (*callers, path))
        with closed_connection(path.name) as connection:
            reader = Reader(connection, path, find_callee, self.has_a_loader)
            parsed = _parse(reader)
            ordered = _in_order(parsed.tables, reader)
            tables, audits = self._bind(ordered, parsed, reader)
        reader.refuse_unread_files()
        macros = _macro_statements(reader, parsed.tables + parsed.audits + parsed.thorough_audits)
        pipeline = Pipeline(
            name=path.name,
            tables=tables,
            audits=(*audits, *_key_audits(tables, self.is_trusted)),
            options=reader.options,
            fingerprint=_fingerprint(reader.tokens, reader.calls.by_name),
            revision=_revision(tables["summary"], reader, self.is_trusted),
            macros=macros,
            folder=None if self.is_trusted else str(path),
            functions=reader.functions,
            inputs=reader.inputs,
            given=parsed.given,
            calls=reader.calls.by_name,
        )
        calls.check_arguments(pipeline)
        return pipeline

    def _bind(
        self, ordered: list[Model], parsed: _ParsedFolder, reader: Reader
    ) -> tuple[dict[str, Model], list[Check]]:
        """Bind the tables in order, and then the audits. Return the tables by name, and those."""
        called = dict(reader.calls.called)
        binder = Binder(reader.connection, self.is_trusted, called, reader.macros)
        to_store = _tables_to_store(ordered, reader)
        tables = {
            model.name: binder.add_table(model, reader, must_be_stored=model.full_name in to_store)
            for model in ordered
        }
        audits = [binder.bind_audit(audit, is_thorough=False) for audit in parsed.audits]
        audits += [binder.bind_audit(audit, is_thorough=True) for audit in parsed.thorough_audits]
        _refuse_the_size_before_the_cut(ordered, reader, binder)
        binder.check_macros()
        return tables, audits


def load(path: Path, find_builtin: FindBuiltin) -> Pipeline:
    """Load a user's pipeline from its folder.

    Raises ModelError, which names the file, for any mistake in the folder or in its callees.
    """
    return _FolderLoader(find_builtin).load(path)


def load_builtin(name: str, has_a_loader: bool) -> Pipeline:
    """Load a built-in pipeline from sql/. Any pipeline that it calls is a folder beside it."""
    folders = _FolderLoader(
        find_builtin=lambda name, path: None, is_trusted=True, has_a_loader=has_a_loader
    )
    return folders.load(ROOT / name)


def _read_files(schema: str, folder: Path) -> list[SqlFile]:
    return [loader.read(schema, path, shown_path(path)) for path in list_files(folder, "sql")]


def lake_tables() -> list[Model]:
    """Load `runs` and the other tables about the lake itself, each after those that it reads.

    They are queries of the tables in sql/internal/, which are left out, also from their `reads`.
    """
    with closed_connection(INTERNAL) as connection:
        internal_files = _read_files(INTERNAL, ROOT / INTERNAL)
        declared = (loader.parse_create_table(connection, file) for file in internal_files)
        hidden = {table.full_name: table for table in declared}
        use_schema(connection, LAKE_SCHEMA)
        binder = Binder(connection, is_trusted=True, tables=dict(hidden))
        files = _read_files(LAKE_SCHEMA, ROOT)
        known = [*hidden, *(file.full_name for file in files)]
        ordered, _ = loader.in_order(loader.parse(connection, file, known) for file in files)
        for model in ordered:
            binder.tables[model.full_name] = binder.bind_query(model)
    return [
        replace(table, reads=tuple(name for name in table.reads if name not in hidden))
        for name, table in binder.tables.items()
        if name not in hidden
    ]
