"""Reading a pipeline's folder: what each of its files declares, and which tables it reads.

No query is bound here, so its columns are not yet known. folder.py goes on from there.

given          in every folder without a file of its own, from sql/internal/grid/. `cells` is one
further input  a table of inputs/, which a second file fills
loader         a built-in's Python that reads its input, and fills each of its `create table`s
"""

import ast
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from gridlake.base import parser
from gridlake.base.connection import Connection
from gridlake.base.errors import ModelError, unknown
from gridlake.spec import column_types, fingerprint, loader, loops
from gridlake.spec.calls import Calls
from gridlake.spec.header import header_of
from gridlake.spec.macros import Macros
from gridlake.spec.model import NAME, NAME_RULE, STAMP, Column, Function, Model, Pipeline, SqlFile
from gridlake.sql import ROOT

# A table's step has its name, and every run has these steps.
_TAKEN = ("load", "audit", "audits", "checks", "publish")
_GIVEN_TABLES = {"cells", "lines", "step_lengths"}


def list_files(folder: Path, suffix: str) -> list[Path]:
    """Return a folder's files of one suffix in order, but none that starts with `.` or `_`."""
    return sorted(path for path in folder.glob("[!._]*") if path.suffix.lower() == f".{suffix}")


def shown_path(path: Path) -> str:
    """Return a path as messages show it."""
    return f"sql/{path.relative_to(ROOT)}" if path.is_relative_to(ROOT) else str(path)


def names_the_run(text: str) -> bool:
    """Whether some SQL mentions `run_id`, outside its comments."""
    return "run_id" in (token.strip('"').lower() for token in parser.without_comments(text))


def given_file(schema: str, name: str) -> SqlFile:
    """Read a file that every folder is given, as if it were in `schema`.

    It is in no fingerprint, so a release can add a column to it.
    """
    path = ROOT / "internal" / "grid" / f"{name}.sql"
    return loader.read(schema, path, shown_path(path))


class Reader:
    """Reads one folder, on a connection that can reach no file."""

    def __init__(
        self,
        connection: Connection,
        path: Path,
        find_callee: Callable[[str], Pipeline],
        has_a_loader: bool,
    ) -> None:
        self.connection = connection
        self.path = path
        self.schema = path.name
        self.has_a_loader = has_a_loader

        # These fill up as files are read.
        self.paths_read: set[Path] = set()
        self.tokens: list[object] = []  # all that decides its results, for the fingerprint
        self.functions: dict[str, Function] = {}  # by table
        self.inputs: dict[str, bool] = {}  # the further ones: whether it needs each

        self.files = self._read_table_files()
        self.given = _GIVEN_TABLES - self.files.keys()  # a file of its own wins
        macro_files = map(self._read, self._in_subfolder("macros"))
        self.macros = Macros(connection, given_file(self.schema, "offsets"), macro_files)
        self.parameters, self.options = self._parameters(self.files.pop("parameters", None))
        self.table_names = ["parameters", *self.files, *sorted(self.given)]
        self.calls = Calls(
            connection,
            self.schema,
            find_callee,
            macros=self.macros.spellings,
            tables=self.table_names,
            options=[option.name for option in self.options],
        )

    def _read(self, path: Path) -> SqlFile:
        """Read a SQL file, and add it to the fingerprint."""
        file = loader.read(self.schema, path, shown_path(path))
        self.paths_read.add(path)
        self.tokens += [
            path.relative_to(self.path).as_posix(),  # an audit's folder says when it runs
            header_of(file).settings,
            fingerprint.tokens_of(self.connection, file.text),
        ]
        return file

    def _in_subfolder(self, name: str) -> list[Path]:
        """Return the SQL files in inputs/ or macros/, unless that is the folder of a loop."""
        return [] if (self.path / f"{name}.toml").exists() else list_files(self.path / name, "sql")

    def _read_table_files(self) -> dict[str, SqlFile]:
        """Read the SQL files of its tables and its further inputs, and return them by name."""
        files = {path.stem: self._read(path) for path in list_files(self.path, "sql")}
        for path in (*list_files(self.path, "py"), *list_files(self.path, "toml")):
            if path.stem not in files.keys() - {"parameters", "cells"}:
                raise ModelError(f"{shown_path(path)}: there is no table {path.stem}.sql for it")
            if not path.suffix.islower():
                raise ModelError(f"{shown_path(path)}: end its name in {path.suffix.lower()}")
        if "summary" not in files:
            raise ModelError(f"{shown_path(self.path)}: a pipeline needs a summary.sql")
        for file in map(self._read, self._in_subfolder("inputs")):
            if file.name in (*files, "cells", "parameters"):
                raise ModelError(f"{file.path}: there is another table {file.name}; rename it")
            files[file.name] = file
            self.inputs[file.name] = not header_of(file).has("optional")
        for name, file in files.items():
            if not NAME.fullmatch(name):
                raise ModelError(f"{file.path}: a table's name must be of {NAME_RULE}")
            if name in _TAKEN:
                raise ModelError(f"{file.path}: gridlake uses the name {name}; rename the file")
        return files

    def _parse_create_table(self, file: SqlFile) -> Model:
        return loader.parse_create_table(self.connection, file)

    def _parameters(self, file: SqlFile | None) -> tuple[Model, tuple[Column, ...]]:
        """Return the table `parameters`, and the columns of it that are options.

        The columns for the grid's size and georeference follow the options.
        """
        grid = self._parse_create_table(given_file(self.schema, "parameters"))
        if file is None:
            return grid, ()
        declared = self._parse_create_table(file)
        if self.has_a_loader and names_the_run(file.text):  # it lists all its columns itself
            return declared, ()
        taken = [column.name for column in (*STAMP, *grid.columns)]
        if clashes := [name for name in declared.names if name.lower() in taken]:
            raise ModelError(
                f"{file.path}: gridlake adds the column {clashes[0]}; rename that option"
            )
        return replace(declared, columns=(*declared.columns, *grid.columns)), declared.columns

    def _parse_count(self, value: object, place: str) -> str:
        """Check and return a whole number from 0, or the name of an option that gives one.

        `place` says where it stands, for the message.
        """
        if str(value).isascii() and str(value).isdecimal():
            return str(value)
        for option in self.options:
            if option.name.lower() == str(value).lower() and option.type in column_types.INTEGERS:
                return option.name
        raise ModelError(
            f"{place} must be a whole number from 0, or the name of an option that is an integer, "
            f"and not {value!r}"
        )

    def _full_names(self, names: Collection[str]) -> list[str]:
        return [f"{self.schema}.{name}" for name in names]

    def _parse_query(self, file: SqlFile, working: Sequence[str] = ()) -> Model:
        """Parse a query that may read the folder's tables, and some working tables of a loop."""
        text, read_by_calls = self.calls.replace_in(file)
        with loader.as_model_errors(file.path):
            query = parser.parse(self.connection, text, macros=self.macros.spellings)
        if query.reads_files:
            raise ModelError(
                f"{file.path}: it may read only its pipeline's tables, since no run would follow "
                "a change to a file; declare that in inputs/NAME.sql"
            )
        tables = self._full_names([name for name in self.table_names if name not in working])
        called = {name for name in self.calls.called if name.lower() in query.tables}
        model = loader.model_of(file, query, [*tables, *working, *called])
        reads = read_by_calls.union(model.reads) - called - set(working)
        model = replace(model, reads=tuple(sorted(reads)), calls=tuple(sorted(called)))
        if model.halo:
            model = replace(model, halo=self._parse_count(model.halo, f"{file.path}: halo"))
        return self.macros.added_to(model, query.functions, tables)

    def _parse_loop(self, file: SqlFile, toml: Path) -> Model:
        """Parse a table that has a loop. Its model reads all that any of the steps reads."""
        declared = loops.read_steps(toml, shown_path(toml))
        self.tokens.append(declared)
        loop_parser = loops.LoopParser(
            shown_path(toml),
            files={path.stem: path for path in list_files(toml.with_suffix(""), "sql")},
            taken=["parameters", "cells", *self.files],
            parse_query=lambda path, working: self._parse_query(self._read(path), working),
            parse_count=self._parse_count,
        )
        working: list[str] = []
        steps = loop_parser.steps(declared, working)
        model = self._parse_query(file, working)
        queries = [*loop_parser.queries, model]
        return replace(
            model,
            loop=steps,
            reads=tuple(sorted({name for query in queries for name in query.reads})),
            calls=tuple(sorted({name for query in queries for name in query.calls})),
            macros=tuple(dict.fromkeys(name for query in queries for name in query.macros)),
            is_volatile=any(query.is_volatile for query in queries),
        )

    def _with_function(self, model: Model, path: Path) -> Model:
        """Record a table's Python, and add the tables that it takes to its model's `reads`."""
        source = loader.read_source(path, shown_path(path))
        try:
            module = ast.parse(source, shown_path(path))
        except SyntaxError as error:
            raise ModelError(f"{shown_path(path)}: line {error.lineno}: {error.msg}") from error
        defined = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
        if model.name not in defined:
            raise ModelError(f"{shown_path(path)}: it needs a function named {model.name}")
        arguments = defined[model.name].args
        names = tuple(argument.arg for argument in (*arguments.args, *arguments.kwonlyargs))
        if wrong := set(names) - set(self.table_names):
            cause = unknown("table", min(wrong), self.table_names)
            raise ModelError(f"{shown_path(path)}: {cause}")
        self.tokens.append(ast.unparse(module))
        self.functions[model.name] = Function(shown_path(path), source, names)
        return replace(model, reads=tuple(sorted({*model.reads, *self._full_names(names)})))

    def _parse_further_input(self, file: SqlFile) -> Model:
        """Parse a table of inputs/. A grid or a mask reads `parameters`, to be lined up."""
        table = replace(self._parse_create_table(file), optional=False)
        if table.is_a_grid_or_mask:
            column_types.check_grid_columns(table)
            return replace(table, reads=(self.parameters.full_name,))
        return table

    def _parse_table(self, file: SqlFile) -> Model:
        """Parse a table's SQL file, with the loop and the Python that may lie beside it."""
        if file.name in self.inputs:
            return self._parse_further_input(file)
        toml = self.path / f"{file.name}.toml"
        python = self.path / f"{file.name}.py"
        if loader.is_create_table(file):
            model = self._parse_create_table(file)
            is_filled = python.exists() or self.has_a_loader or file.name == "cells"
            if toml.exists() or not is_filled:
                raise ModelError(
                    f"{file.path}: a `create table` needs {file.name}.py to fill it. "
                    f"If a file is to fill it, move it to inputs/{file.name}.sql"
                )
        elif toml.exists():
            model = self._parse_loop(file, toml)
        else:
            model = self._parse_query(file)
        return self._with_function(model, python) if python.exists() else model

    def declared_tables(self) -> list[Model]:
        """Parse and return the tables that the folder's files declare, with `parameters` first."""
        return [self.parameters, *map(self._parse_table, self.files.values())]

    def given_tables(self, read: Collection[str]) -> list[Model]:
        """Return the given tables that the pipeline needs, if its queries read those in `read`.

        It needs `cells` even if nothing reads that, unless `lines` is the only one that is read.
        """
        names = {name for name in self.given if f"{self.schema}.{name}" in read}
        if names != {"lines"}:
            names |= self.given & {"cells"}
        return [self._parse_create_table(given_file(self.schema, name)) for name in sorted(names)]

    def audits(self, folder: str) -> list[Model]:
        """Read and parse the audits in one of its subfolders."""
        return [
            self._parse_query(self._read(path)) for path in list_files(self.path / folder, "sql")
        ]

    def refuse_unread_files(self) -> None:
        """Raise ModelError for a SQL file in a subfolder that nothing has read. Call it last."""
        subfolders = self.path.glob("[!._]*/")
        paths = {path for folder in subfolders for path in list_files(folder, "sql")}
        if unread := paths - self.paths_read:
            raise ModelError(
                f"{shown_path(min(unread))}: it is no table, input, macro, audit or step of a "
                "loop; to keep it there, start its name with _"
            )
