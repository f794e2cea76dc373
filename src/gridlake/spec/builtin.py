"""The built-in pipelines in sql/, and the lake's own tables, such as `runs`.

Loading them would take longer than a small run, so the result is kept in compiled.json, which
`make generate` writes by running this module. That file is only a cache: as soon as any file in
sql/ differs from what it was made from, it is ignored.
"""

import hashlib
import json
import threading
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from gridlake.spec.model import RESERVED, Model, Pipeline
from gridlake.sql import ROOT

COMPILED = Path(__file__).with_name("compiled.json")

_lock = threading.Lock()


@cache
def names() -> tuple[str, ...]:
    """Return the names of the built-in pipelines."""
    return tuple(sorted(path.parent.name for path in ROOT.glob("*/summary.sql")))


def find_builtin(name: str, folder: Path) -> Pipeline | None:
    """Return the built-in of a name, or None if there is none or the user's pipeline wins.

    A user's pipeline in `folder` wins over any built-in whose name is not reserved.
    """
    if name in RESERVED or (name in names() and not any(folder.glob("*.sql"))):
        return pipelines()[name]
    return None


@cache
def fingerprint() -> str:
    """Return a hash that changes with any file in sql/. It needs no parsing, so it is quick."""
    digest = hashlib.sha256()
    paths = [path for path in ROOT.rglob("*") if path.suffix in (".sql", ".toml")]
    for path in sorted(paths):
        digest.update(str(path.relative_to(ROOT)).encode() + path.read_bytes())
    return digest.hexdigest()


def _compile() -> dict[str, Any]:
    """Load all of sql/, and return the content of compiled.json."""
    from gridlake.spec import folder

    loaded = [folder.load_builtin(name, _has_file(name, "loader")).to_json() for name in names()]
    of_the_lake = list(map(asdict, folder.lake_tables()))
    of_pipelines = [table for pipeline in loaded for table in pipeline["tables"]]
    for table in (*of_the_lake, *of_pipelines):
        if table["query"]:
            table["text"] = ""  # a query's file is not needed beside the query
    return {"made_from": fingerprint(), "lake": of_the_lake, "pipelines": loaded}


def as_json() -> str:
    """Return the text that compiled.json should have, with a line for each table."""
    return json.dumps(_compile()).replace('{"schema": ', '\n{"schema": ')


@cache
def _load() -> tuple[dict[str, Model], dict[str, Pipeline]]:
    """Return the lake's tables and the pipelines, from compiled.json if that is up to date."""
    content = json.loads(COMPILED.read_bytes())
    if content["made_from"] != fingerprint():
        content = json.loads(as_json())
    tables = {fields["name"]: Model.from_json(fields) for fields in content["lake"]}
    return tables, {fields["name"]: Pipeline.from_json(fields) for fields in content["pipelines"]}


def pipelines() -> dict[str, Pipeline]:
    """Return the built-in pipelines, by name."""
    with _lock:
        return _load()[1]


def lake_tables() -> dict[str, Model]:
    """Return `runs` and the other tables about the lake itself, by name."""
    with _lock:
        return _load()[0]


@cache
def _has_file(pipeline: str, name: str) -> bool:
    return (ROOT.with_name("transforms") / pipeline / f"{name}.py").exists()


def has_module(pipeline: Pipeline, name: str) -> bool:
    """Whether there is a transforms/<pipeline>/<name>.py. It is not imported, which takes time."""
    return pipeline.is_builtin and _has_file(pipeline.name, name)


def tables_by_full_name(chosen: Iterable[Pipeline]) -> dict[str, Model]:
    """Return the tables of the chosen pipelines and the lake's own, by their full names."""
    tables: dict[str, Model] = {}
    for pipeline in chosen:
        tables |= pipeline.by_full_name
    return tables | lake_tables()


if __name__ == "__main__":
    print(as_json())
