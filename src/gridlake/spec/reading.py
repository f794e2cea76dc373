"""Reading a pipeline's folder: what each of its files declares, and which tables it reads.

Nothing is bound here, so a query's columns are not yet known. folder.py goes on from there.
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


def listed(folder: Path, suffix: str) -> list[Path]:
    return sorted(path for path in folder.glob("[!._]*") if path.suffix.lower() == f".{suffix}")


def shown(path: Path) -> str:
    """A path as messages show it."""
    return f"sql/{path.relative_to(ROOT)}" if path.is_relative_to(ROOT) else str(path)


def names_the_run(text: str) -> bool:
    return "run_id" in (token.strip('"').lower() for token in parser.without_comments(text))


def given_file(schema: str, name: str) -> SqlFile:
    """One that every folder has. It is in no fingerprint, so a release can add a column to it."""
    path = ROOT / "internal" / "grid" / f"{name}.sql"
    return loader.read(schema, path, shown(path))


class Reader:
    """Reads one folder, on a connection that can reach no file."""

    def __init__(
        self,
        connection: Connection,
        path: Path,
        find_callee: Callable[[str], Pipeline],
        has_a_loader: bool,
    ) -> None:
        self.connection, self.path, self.schema = connection, path, path.name
        self.has_a_loader = has_a_loader
        self.seen: set[Path] = set()
        self.tokens: list[object] = []  # all that decides its results
        self.functions: dict[str, Function] = {}
        self.inputs: dict[str, bool] = {}
        self.files = self._files()
        self.given = {
            "cells",
            "lines",
            "step_lengths",
        } - self.files.keys()  # unless it has its own of that name
        own_macros = map(self._read, self._in_subfolder("macros"))
        self.macros = Macros(connection, given_file(self.schema, "offsets"), own_macros)
        self.parameters, self.options = self._parameters(self.files.pop("parameters", None))
        self.names = ["parameters", *self.files, *sorted(self.given)]
        options = [option.name for option in self.options]
        self.calls = Calls(
            connection, self.schema, find_callee, self.macros.spellings, self.names, options
        )

    def _read(self, path: Path) -> SqlFile:
        file = loader.read(self.schema, path, shown(path))
        self.seen.add(path)
        self.tokens += [
            path.relative_to(self.path).as_posix(),  # an audit's folder says when it runs
            header_of(file).settings,
            fingerprint.tokens_of(self.connection, file.text),
        ]
        return file

    def _in_subfolder(self, name: str) -> list[Path]:
        """The SQL files in inputs/ or macros/, unless that is the folder of a table's loop."""
        return [] if (self.path / f"{name}.toml").exists() else listed(self.path / name, "sql")

    def _files(self) -> dict[str, SqlFile]:
        """Those of its tables, with its further inputs."""
        files = {path.stem: self._read(path) for path in listed(self.path, "sql")}
        for path in (*listed(self.path, "py"), *listed(self.path, "toml")):
            if path.stem not in files.keys() - {"parameters", "cells"}:
                raise ModelError(f"{shown(path)}: there is no table {path.stem}.sql for it")
        if "summary" not in files:
            raise ModelError(f"{shown(self.path)}: a pipeline needs a summary.sql")
        for file in map(self._read, self._in_subfolder("inputs")):
            if file.name in (*files, "cells", "parameters"):
                raise ModelError(f"{file.path}: there is another table {file.name}; rename it")
            files[file.name], self.inputs[file.name] = file, not header_of(file).has("optional")
        for name, file in files.items():
            if not NAME.fullmatch(name):
                raise ModelError(f"{file.path}: a table's name must be of {NAME_RULE}")
            if name in _TAKEN:
                raise ModelError(f"{file.path}: gridlake uses the name {name}; rename the file")
        return files

    def _declared(self, file: SqlFile) -> Model:
        return loader.parse_create_table(self.connection, file)

    def _parameters(self, file: SqlFile | None) -> tuple[Model, tuple[Column, ...]]:
        """The table `parameters`, and the options in it. The grid's size and place follow those."""
        grid = self._declared(given_file(self.schema, "parameters"))
        if file is None:
            return grid, ()
        own = self._declared(file)
        if self.has_a_loader and names_the_run(file.text):  # it lists all its columns itself
            return own, ()
        taken = [column.name for column in (*STAMP, *grid.columns)]
        if clashes := [name for name in own.names if name.lower() in taken]:
            raise ModelError(
                f"{file.path}: gridlake adds the column {clashes[0]}; rename that option"
            )
        return replace(own, columns=(*own.columns, *grid.columns)), own.columns

    def _count(self, given: object, place: str) -> str:
        """A whole number from 0, or the name of an option that gives one."""
        if str(given).isascii() and str(given).isdecimal():
            return str(given)
        for option in self.options:
            if option.name.lower() == str(given).lower() and option.type in column_types.INTEGERS:
                return option.name
        raise ModelError(
            f"{place} must be a whole number from 0, or the name of an option that is an integer, "
            f"and not {given!r}"
        )

    def _full(self, names: Collection[str]) -> list[str]:
        return [f"{self.schema}.{name}" for name in names]

    def _query(self, file: SqlFile, working: Sequence[str] = ()) -> Model:
        """A query that may read the folder's tables, and some working tables of a loop."""
        text, read_by_calls = self.calls.replaced_in(file)
        with loader.as_model_errors(file.path):
            query = parser.parse(self.connection, text, macros=self.macros.spellings)
        if query.reads_files:
            raise ModelError(
                f"{file.path}: it may read only its pipeline's tables, since no run would follow "
                "a change to a file; declare that in inputs/NAME.sql"
            )
        tables = self._full([name for name in self.names if name not in working])
        called = {name for name in self.calls.called if name.lower() in query.tables}
        model = loader.model_of(file, query, [*tables, *working, *called])
        reads = read_by_calls.union(model.reads) - called - set(working)
        halo = model.halo and self._count(model.halo, f"{file.path}: halo")
        model = replace(model, reads=tuple(sorted(reads)), calls=tuple(sorted(called)), halo=halo)
        return self.macros.added_to(model, query.functions, tables)

    def _with_loop(self, file: SqlFile, plan: Path) -> Model:
        declared = loops.steps_in(plan, shown(plan))
        self.tokens.append(declared)
        loop = loops.Loop(
            shown(plan),
            files={path.stem: path for path in listed(plan.with_suffix(""), "sql")},
            taken=["parameters", "cells", *self.files],
            parse=lambda path, working: self._query(self._read(path), working),
            count=self._count,
        )
        working: list[str] = []
        steps = loop.steps(declared, working)
        model = self._query(file, working)
        queries = [*loop.queries, model]
        return replace(
            model,
            loop=steps,
            reads=tuple(sorted({name for query in queries for name in query.reads})),
            calls=tuple(sorted({name for query in queries for name in query.calls})),
            macros=tuple(dict.fromkeys(name for query in queries for name in query.macros)),
            is_volatile=any(query.is_volatile for query in queries),
        )

    def _with_function(self, model: Model, path: Path) -> Model:
        """The model, which then also reads the tables that its function takes."""
        source = loader.text_of(path, shown(path))
        try:
            module = ast.parse(source, shown(path))
        except SyntaxError as error:
            raise ModelError(f"{shown(path)}: line {error.lineno}: {error.msg}") from error
        defined = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
        if model.name not in defined:
            raise ModelError(f"{shown(path)}: it needs a function named {model.name}")
        arguments = defined[model.name].args
        names = tuple(argument.arg for argument in (*arguments.args, *arguments.kwonlyargs))
        if wrong := set(names) - set(self.names):
            raise ModelError(f"{shown(path)}: {unknown('table', min(wrong), self.names)}")
        self.tokens.append(ast.unparse(module))
        self.functions[model.name] = Function(shown(path), source, names)
        return replace(model, reads=tuple(sorted({*model.reads, *self._full(names)})))

    def _further_input(self, file: SqlFile) -> Model:
        table = replace(self._declared(file), optional=False)
        if table.is_a_grid_or_mask:
            column_types.check_grid_columns(table)
            return replace(table, reads=(self.parameters.full_name,))
        return table

    def _table(self, file: SqlFile) -> Model:
        plan, python = (self.path / f"{file.name}.{suffix}" for suffix in ("toml", "py"))
        if file.name in self.inputs:
            return self._further_input(file)
        if loader.is_create_table(file):
            model = self._declared(file)
            if plan.exists() or not (python.exists() or self.has_a_loader or file.name == "cells"):
                raise ModelError(
                    f"{file.path}: a `create table` needs {file.name}.py to fill it. "
                    f"If a file is to fill it, move it to inputs/{file.name}.sql"
                )
        elif plan.exists():
            model = self._with_loop(file, plan)
        else:
            model = self._query(file)
        return self._with_function(model, python) if python.exists() else model

    def own_tables(self) -> list[Model]:
        return [self.parameters, *map(self._table, self.files.values())]

    def given_tables(self, read: Collection[str]) -> list[Model]:
        """Those of them that are `read`, and `cells` unless only `lines` is."""
        names = {name for name in self.given if f"{self.schema}.{name}" in read}
        if names != {"lines"}:
            names |= self.given & {"cells"}
        return [self._declared(given_file(self.schema, name)) for name in sorted(names)]

    def audits(self, folder: str) -> list[Model]:
        return [self._query(self._read(path)) for path in listed(self.path / folder, "sql")]

    def refuse_unread_files(self) -> None:
        below = {file for folder in self.path.glob("[!._]*/") for file in listed(folder, "sql")}
        if unread := below - self.seen:
            raise ModelError(
                f"{shown(min(unread))}: it is no table, input, macro, audit or step of a loop; "
                "to keep it there, start its name with _"
            )
