"""The models of sql/.

Compiling them would add a quarter to a small run's time, so the result is kept in compiled.json,
which `make generate` writes by running this module. That file is only a cache: as soon as any SQL
file differs from what it was made from, it is ignored.
"""

import json
import threading
from dataclasses import asdict
from functools import cache
from pathlib import Path

from gridlake.db.readonly_sql import without_semicolon
from gridlake.errors import ModelError
from gridlake.graph import files
from gridlake.graph.model import Model, SqlFile

COMPILED = Path(__file__).with_name("compiled.json")

Graph = tuple[dict[str, Model], dict[SqlFile, ModelError]]

_lock = threading.Lock()


def _compile() -> Graph:
    from gridlake.graph.compiler import compile_all

    return compile_all()


def as_json() -> str:
    """The content of compiled.json. The SQL itself stays in its files."""
    tables, broken = _compile()
    for error in broken.values():
        raise error
    entries = [{**asdict(each), "text": "", "query": bool(each.query)} for each in tables.values()]
    lines = ",\n".join(map(json.dumps, entries))
    return f'{{"made_from": "{files.fingerprint()}", "tables": [\n{lines}\n]}}'


@cache
def _load() -> Graph:
    compiled = json.loads(COMPILED.read_bytes())
    if compiled["made_from"] != files.fingerprint():
        return _compile()
    tables = {}
    for entry in compiled["tables"]:
        text = (files.ROOT / entry["path"].removeprefix("sql/")).read_text(encoding="utf-8-sig")
        query = without_semicolon(text) if entry["query"] else None
        model = Model.from_json({**entry, "text": text, "query": query})
        tables[model.full_name] = model
    return tables, {}


def _graph() -> Graph:
    with _lock:
        return _load()


def all_tables() -> dict[str, Model]:
    """Every built-in table by its full name, each after those that it reads."""
    return _graph()[0]


def tables(schema: str) -> dict[str, Model]:
    """A pipeline's tables by their short names, each after those that it reads."""
    return {model.name: model for model in all_tables().values() if model.schema == schema}


def broken() -> dict[SqlFile, ModelError]:
    """The files that define no table, and why. They spoil only the tables that read them."""
    return _graph()[1]


if __name__ == "__main__":
    print(as_json())
