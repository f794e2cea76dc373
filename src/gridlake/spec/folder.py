"""From a folder to a `Pipeline`. The built-in pipelines and a user's take the same way.

Every query is read (reading.py), put in order, and bound against empty tables (binding.py). So a
mistake shows with its file before any input is read. docs/pipelines.md describes the folder.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from gridlake.spec.reading import Reader, given_file, listed, shown
from gridlake.sql import ROOT

INTERNAL = "internal"

FindBuiltin = Callable[[str, Path], Pipeline | None]
"""Gives the built-in of a name, unless the user's folder at some path has that name."""


def _digest(tokens: object) -> str:
    return hashlib.sha256(repr(tokens).encode()).hexdigest()[:16]


def _fingerprint(tokens: object, its_calls: Mapping[str, Call]) -> str:
    """That of its own files, and after a hyphen that of the pipelines that it calls."""
    callees = {
        (call.callee.name, call.callee.definition, call.callee.revision)
        for call in its_calls.values()
    }
    return f"{_digest(tokens)}-{_digest(sorted(callees))}" if callees else _digest(tokens)


def _revision(files: Sequence[SqlFile]) -> int:
    return max(int(header_of(file).value("revision", "0")) for file in files)


def _needs_the_grid(table: Model, reader: Reader) -> bool:
    is_lined_up = table.name in reader.inputs and table.is_a_grid_or_mask
    is_measured = table.name in reader.given & {"step_lengths"}
    return bool(table.calls or table.halo or is_lined_up or is_measured)


def _waiting_for_the_grid(tables: list[Model], reader: Reader) -> list[Model]:
    """Where `cells` is a query, the grid's size is in `parameters` only once that has run."""
    by_name = {table.full_name: table for table in tables}
    cells = by_name.get(f"{reader.schema}.cells")
    if cells is None or not cells.query:
        return tables
    before_it = lineage.upstream(by_name, [cells])
    waiting = []
    for table in tables:
        may_read_the_size = reader.parameters.full_name in table.reads and table not in before_it
        if may_read_the_size or _needs_the_grid(table, reader):
            table = replace(table, reads=tuple(sorted({*table.reads, cells.full_name})))
        waiting.append(table)
    return waiting


def _refuse_the_size_before_the_cut(tables: list[Model], reader: Reader, binder: Binder) -> None:
    by_name = {table.full_name: table for table in tables}
    cells = by_name.get(f"{reader.schema}.cells")
    if cells is None or not cells.query:
        return
    for table in lineage.upstream(by_name, [cells]):
        reads_parameters = table.query and reader.parameters.full_name in table.reads
        if reads_parameters and binder.reads_the_size(table):
            raise ModelError(
                f"{table.path}: height and width are known only once cells.sql has cut the grid; "
                "select just the options that it needs from parameters"
            )


def _check_the_input_is_read(tables: list[Model], audits: list[Model], reader: Reader) -> None:
    by_name = {table.name: table for table in tables}
    if "cells" not in by_name:
        for query in (*tables, *audits):
            if _needs_the_grid(query, reader):
                raise ModelError(
                    f"{query.path}: it needs a grid, and the pipeline reads only `lines`; "
                    "add a cells.sql that cuts the grid from those"
                )
    elif by_name["cells"].query and "lines" not in reader.given.intersection(by_name):
        raise ModelError(
            f"{by_name['cells'].path}: it must be a `create table`, or a query of `lines`"
        )


def _tables_to_store(tables: list[Model], reader: Reader) -> set[str]:
    """The full names of those that are read from their parts, and so cannot be views."""
    names = {"summary", "cells"}
    names.update(name for function in reader.functions.values() for name in function.reads)
    for call in reader.calls.by_name.values():
        names.update([call.grid, *call.inputs.values()])
    read_by_band = {name for table in tables if table.halo for name in table.reads}
    return read_by_band | {f"{reader.schema}.{name}" for name in names}


def _is_keyed_by_cell(table: Model) -> bool:
    types = {
        column.name.lower(): column.type for column in table.columns if column.name in table.key
    }
    return types.keys() == {"run_id", "row", "col"} and {types["row"], types["col"]} <= set(
        INTEGERS
    )


def _key_audits(tables: Mapping[str, Model], is_trusted: bool) -> Iterator[Check]:
    """The keys of trusted tables are held by the tests, so only `--audit` pays for those."""
    if not is_trusted:
        summary = tables["summary"]
        rows = f"select count(*) as rows from {summary.sql_name} having count(*) != 1"
        yield Check("summary_is_one_row", summary.path, rows, (summary.full_name,))
    for name, table in tables.items():
        is_ours = name in ("cells", "parameters", "summary") or table.path.startswith(
            "sql/internal"
        )
        if table.key:
            yield Check(
                f"key_of_{name}",
                table.path,
                table.bad_keys(table.sql_name),
                (table.full_name,),
                is_thorough=is_trusted or is_ours,
                is_key_of_cells=_is_keyed_by_cell(table),
            )


@dataclass
class _Folders:
    """Loads a folder, and the folders beside it that it calls."""

    find_builtin: FindBuiltin
    is_trusted: bool = False  # to keep runs apart in its views, and to have unique keys
    has_a_loader: bool = (
        False  # Python of the release reads its input, and fills each `create table`
    )
    loaded: dict[Path, Pipeline] = field(default_factory=dict)

    def _callee(self, callers: tuple[Path, ...], name: str) -> Pipeline:
        path = callers[-1].with_name(name)
        if builtin := self.find_builtin(name, path):
            return builtin
        if path in callers:
            cycle = [caller.name for caller in callers[callers.index(path) :]]
            raise QueryError(f"it is in a cycle: {' calls '.join([*cycle, name])}")
        if not path.is_dir():
            summaries = (*ROOT.glob("*/summary.sql"), *path.parent.glob("*/summary.sql"))
            cause = unknown(
                "pipeline", name, sorted({summary.parent.name for summary in summaries})
            )
            raise QueryError(f"{cause} (there is no folder {path})")
        if path not in self.loaded:
            self.loaded[path] = self.load(path, callers)
        return self.loaded[path]

    def load(self, path: Path, callers: tuple[Path, ...] = ()) -> Pipeline:
        is_trusted, find_callee = self.is_trusted, partial(self._callee, (*callers, path))
        with closed_connection(path.name) as connection:
            reader = Reader(connection, path, find_callee, self.has_a_loader)
            parsed = reader.own_tables()
            quick, thorough = reader.audits("audits"), reader.audits("audits/thorough")
            queries = [*parsed, *quick, *thorough]
            given = reader.given_tables({name for query in queries for name in query.reads})
            parsed += given
            _check_the_input_is_read(parsed, [*quick, *thorough], reader)
            ordered, cycles = loader.in_order(_waiting_for_the_grid(parsed, reader))
            if cycles:
                raise next(iter(cycles.values()))

            binder = Binder(connection, is_trusted, dict(reader.calls.called), reader.macros)
            to_store = _tables_to_store(ordered, reader)
            tables = {
                model.name: binder.add(model, reader, must_be_stored=model.full_name in to_store)
                for model in ordered
            }
            audits = [binder.audit(audit, is_thorough=False) for audit in quick]
            audits += [binder.audit(audit, is_thorough=True) for audit in thorough]
            _refuse_the_size_before_the_cut(ordered, reader, binder)
            binder.check_macros()
        reader.refuse_unread_files()
        used = [name for query in queries for name in query.macros]
        macros = reader.macros.needed_by([*reader.macros.own, *used])
        # That of the given `cells` is the readers', and so counts for every pipeline of grids.
        revised: list[SqlFile] = [tables["summary"]] if is_trusted else []
        if not (reader.has_a_loader and "cells" in reader.files):
            revised.append(given_file(path.name, "cells"))
        pipeline = Pipeline(
            name=path.name,
            tables=tables,
            audits=(*audits, *_key_audits(tables, is_trusted)),
            options=reader.options,
            fingerprint=_fingerprint(reader.tokens, reader.calls.by_name),
            revision=_revision(revised),
            macros={name: reader.macros.by_name[name].statement for name in macros},
            folder=None if is_trusted else str(path),
            functions=reader.functions,
            inputs=reader.inputs,
            given=tuple(table.name for table in given),
            calls=reader.calls.by_name,
        )
        calls.check_arguments(pipeline)
        return pipeline


def load(path: Path, find_builtin: FindBuiltin) -> Pipeline:
    """Raises ModelError, which names the file, for any mistake in the folder or in its callees."""
    return _Folders(find_builtin).load(path)


def load_builtin(name: str, has_a_loader: bool) -> Pipeline:
    return _Folders(lambda name, path: None, True, has_a_loader).load(ROOT / name)


def lake_tables() -> list[Model]:
    """`runs` and the other tables about the lake itself, each after those that it reads."""
    with closed_connection(INTERNAL) as connection:
        files = (
            loader.read(INTERNAL, path, shown(path)) for path in listed(ROOT / INTERNAL, "sql")
        )
        declared = (loader.parse_create_table(connection, file) for file in files)
        hidden = {table.full_name: table for table in declared}
        use_schema(connection, LAKE_SCHEMA)
        binder = Binder(connection, True, dict(hidden))
        own = [loader.read(LAKE_SCHEMA, path, shown(path)) for path in listed(ROOT, "sql")]
        known = [*hidden, *(file.full_name for file in own)]
        for model in loader.in_order(loader.parse(connection, file, known) for file in own)[0]:
            binder.tables[model.full_name] = binder.bound(model)
    return [
        replace(table, reads=tuple(name for name in table.reads if name not in hidden))
        for name, table in binder.tables.items()
        if name not in hidden
    ]
