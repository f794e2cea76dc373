"""The SQL files, and what each says of its table: grain, key, columns and whether it is stored.

A folder is a pipeline and a file in it is a table. See docs/architecture.md for a file's form.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

from gridlake.errors import UsageError
from gridlake.options import unknown

_REMARK = r",?(?:\s+-- (?P<about>.*))?$"
_SELECTED = re.compile(r"::(?P<type>\w+) as (?P<name>\w+)" + _REMARK, re.MULTILINE)
_DECLARED = re.compile(r"^ +(?!run_id)(?P<name>\w+) (?P<type>\w+)" + _REMARK, re.MULTILINE)


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    about: str


STAMP = (
    Column("run_id", "varchar", "the run that made the row"),
    Column("job", "varchar", "the job that it ran under"),
    Column("input", "varchar", "the file that it read"),
)


@dataclass(frozen=True)
class Table:
    pipeline: str
    name: str
    text: str
    grain: str
    key: tuple[str, ...]
    columns: tuple[Column, ...]
    stored: bool

    @property
    def full_name(self) -> str:
        return f"{self.pipeline}.{self.name}" if self.pipeline else self.name

    @property
    def kind(self) -> str:
        return "stored" if self.stored else "view"


def read(path: str) -> str:
    """The text of a file, such as `peel/rounds`."""
    return files(__name__).joinpath(f"{path}.sql").read_text(encoding="utf-8")


def _names(folder: Traversable) -> list[str]:
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted(entry.name[:-4] for entry in entries if entry.name.endswith(".sql"))


def _parse(pipeline: str, name: str) -> Table:
    text = read(f"{pipeline}/{name}" if pipeline else name)
    grain, _, rest = text.partition("\n-- key: ")
    key, _, body = rest.partition("\n")
    _, loaded, declared = body.partition("create table")
    found = _DECLARED.finditer(declared) if loaded else _SELECTED.finditer(_final_select(body))
    return Table(
        pipeline=pipeline,
        name=name,
        text=text,
        grain=" ".join(line.removeprefix("-- ") for line in grain.splitlines()),
        key=tuple(key.split(", ")),
        columns=tuple(Column(each["name"], each["type"], each["about"] or "") for each in found),
        stored=bool(loaded) or body.startswith("-- stored\n"),
    )


def _final_select(body: str) -> str:
    return re.split(r"^select$", body, flags=re.MULTILINE)[-1]


@cache
def pipelines() -> tuple[str, ...]:
    return tuple(sorted(entry.name for entry in files(__name__).iterdir() if _names(entry)))


@cache
def tables(pipeline: str) -> dict[str, Table]:
    """A pipeline's tables by name; those of the lake itself for the pipeline ""."""
    return {name: _parse(pipeline, name) for name in _names(files(__name__) / pipeline)}


def all_tables() -> dict[str, Table]:
    everything = (table for name in (*pipelines(), "") for table in tables(name).values())
    return {table.full_name: table for table in everything}


def named(names: Sequence[str]) -> list[Table]:
    """The tables that some names stand for: `peel.rounds`, all of `peel`, or every `summary`."""
    everything = all_tables()
    chosen: dict[str, Table] = {}
    for name in names:
        found = [t for t in everything.values() if name in (t.full_name, t.pipeline, t.name)]
        if not found:
            raise UsageError(unknown("table", name, list(everything)))
        chosen |= {table.full_name: table for table in found}
    return list(chosen.values())


def mentioned(pipeline: str, query: str) -> list[Table]:
    """The pipeline's tables that a query reads."""
    names = re.findall(rf"\b(?:from|join) {pipeline}\.(\w+)", query)
    return [tables(pipeline)[name] for name in dict.fromkeys(names)]


@cache
def audits(pipeline: str, thorough: bool) -> dict[str, str]:
    """Queries for offending rows, by name."""
    found = {}
    for folder in ("audits", "audits/thorough")[: 1 + thorough]:
        for name in _names(files(__name__) / pipeline / folder):
            found[name] = read(f"{pipeline}/{folder}/{name}")
    if thorough:
        for table in tables(pipeline).values():
            found[f"key_of_{table.name}"] = _key_audit(table)
    return found


def _key_audit(table: Table) -> str:
    key = ", ".join(table.key)
    missing = " or ".join(f"{column} is null" for column in table.key)
    return f"select {key} from {table.full_name} group by all having count(*) > 1 or {missing}"


def literal(text: object) -> str:
    """Text as a SQL string, for the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"
