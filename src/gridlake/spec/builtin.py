"""The pipelines in sql/, and the lake's own tables.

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
    return tuple(sorted(path.parent.name for path in ROOT.glob("*/summary.sql")))


def find_builtin(name: str, folder: Path) -> Pipeline | None:
    """The built-in of a name, unless a user's pipeline of that name is in `folder`."""
    if name in RESERVED or (name in names() and not any(folder.glob("*.sql"))):
        return pipelines()[name]
    return None


@cache
def fingerprint() -> str:
    """Changes with any file in sql/. It needs no parsing, so it is quick."""
    digest = hashlib.sha256()
    for path in sorted(each for each in ROOT.rglob("*") if each.suffix in (".sql", ".toml")):
        digest.update(str(path.relative_to(ROOT)).encode() + path.read_bytes())
    return digest.hexdigest()


def compiled() -> dict[str, Any]:
    """The content of compiled.json. A query's file is not needed beside the query."""
    from gridlake.spec import folder

    loaded = [folder.load_builtin(name, _has_file(name, "loader")).to_json() for name in names()]
    own = list(map(asdict, folder.lake_tables()))
    for table in (*own, *(table for each in loaded for table in each["tables"])):
        if table["query"]:
            table["text"] = ""
    return {"made_from": fingerprint(), "lake": own, "pipelines": loaded}


def as_json() -> str:
    """A line for each table."""
    return json.dumps(compiled()).replace('{"schema": ', '\n{"schema": ')


@cache
def _load() -> tuple[dict[str, Model], dict[str, Pipeline]]:
    content = json.loads(COMPILED.read_bytes())
    if content["made_from"] != fingerprint():
        content = json.loads(as_json())
    own = {each["name"]: Model.from_json(each) for each in content["lake"]}
    return own, {each["name"]: Pipeline.from_json(each) for each in content["pipelines"]}


def pipelines() -> dict[str, Pipeline]:
    with _lock:
        return _load()[1]


def lake_tables() -> dict[str, Model]:
    with _lock:
        return _load()[0]


@cache
def _has_file(pipeline: str, name: str) -> bool:
    return (ROOT.with_name("transforms") / pipeline / f"{name}.py").exists()


def has_module(pipeline: Pipeline, name: str) -> bool:
    """Whether there is a transforms/<pipeline>/<name>.py. It is not imported, which takes time."""
    return pipeline.is_builtin and _has_file(pipeline.name, name)


def with_tables_of(some: Iterable[Pipeline]) -> dict[str, Model]:
    """The tables of some pipelines and the lake's own, by their full names."""
    found = {name: table for each in some for name, table in each.by_full_name.items()}
    return found | lake_tables()


if __name__ == "__main__":
    print(as_json())
