"""A project's models as the lake keeps them in `_models/`: an index, and Parquet files.

A *model* is a user's query over the lake's tables. It is *published* by an entry in index.json, and
a *stored* model also has its rows in one Parquet file. A table's *version* is a digest that changes
whenever its rows may have, and so tells whether what was built from it is out of date.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gridlake.base.disk import checksum, flush, replacing
from gridlake.lake import views
from gridlake.lake.records import (
    FORMAT_VERSION,
    RunHeader,
    as_checked_json,
    digest,
    parse_checked_json,
)
from gridlake.lake.store import Lake
from gridlake.spec import builtin
from gridlake.spec.model import Model, Pipeline, SqlFile

_INDEX = "index.json"
_PART = re.compile(r"model-[0-9a-f]{24}\.parquet")


@dataclass(frozen=True)
class ModelFile:
    """The Parquet file of a stored model."""

    name: str
    size: int
    checksum: str
    built_from: str  # `Versions.of_query` of the model, when the file was written


@dataclass(frozen=True)
class PublishedModel:
    """One model's entry in the index."""

    source: SqlFile  # the file as it was last seen
    model: Model | None  # its last good form
    part: ModelFile | None = None
    error: str | None = None  # why `model` is not what `source` says
    project: str | None = None  # the folder at which its paths start, named as an input would be
    owner: str | None = None  # the config or flow that has published it; unknown before format 5
    key_checked: str | None = None  # the version of a view in which its key was found to hold


ModelIndex = Mapping[str, PublishedModel]
"""The published models by their full names, each after the models that it reads."""


def folder(lake: Lake) -> Path:
    """Return the folder in which a lake keeps its models."""
    # Not `models`, which is the project's own folder if the lake and the project are one.
    return lake.root / "_models"


def _parse_entry(entry: dict[str, Any]) -> PublishedModel:
    model = Model.from_json(entry["model"]) if entry["model"] else None
    part = ModelFile(**entry["part"]) if entry["part"] else None
    source = SqlFile(**entry["source"])
    # An index of an earlier format lacks these keys.
    optional = {key: entry.get(key) for key in ("project", "owner", "key_checked")}
    return PublishedModel(source, model, part, entry["error"], **optional)


def owner_of(index: ModelIndex) -> str | None:
    """Return the config or flow that published the models. They are all published together."""
    return next((entry.owner for entry in index.values()), None)


def read_index(lake: Lake) -> ModelIndex:
    """Read the index. It is empty if its file is missing or, with a warning, damaged."""
    path = folder(lake) / _INDEX
    try:
        entries = [_parse_entry(entry) for entry in parse_checked_json(path.read_bytes())["models"]]
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, KeyError, TypeError):
        lake.warn(f"{path} is damaged, so there are no models; `gridlake run` mends it")
        return {}
    return {entry.source.full_name: entry for entry in entries}


def write_index(lake: Lake, index: ModelIndex, scratch: Path) -> None:
    """Replace the index in one step, by way of a draft in the folder `scratch`."""
    folder(lake).mkdir(exist_ok=True)
    with replacing(folder(lake) / _INDEX, scratch) as draft:
        entries = [asdict(entry) for entry in index.values()]
        draft.write_bytes(as_checked_json({"format_version": FORMAT_VERSION, "models": entries}))
    flush(folder(lake))
    flush(lake.root)


def remove_parts(lake: Lake, keep: list[PublishedModel]) -> None:
    """Delete the Parquet files of all models but those to `keep`."""
    kept = {entry.part.name for entry in keep if entry.part}
    for path in folder(lake).iterdir():
        if _PART.fullmatch(path.name) and path.name not in kept:
            path.unlink()


def remove_damaged(lake: Lake, index: ModelIndex) -> list[str]:
    """Return the names of the stored models whose files are missing or not as they were written.

    Those files are deleted, so that the models are rebuilt.
    """
    damaged = []
    for name, entry in index.items():
        if entry.part:
            path = folder(lake) / entry.part.name
            if not path.is_file() or checksum(path) != entry.part.checksum:
                damaged.append(name)
                with suppress(OSError):
                    path.unlink()
    return damaged


def rows_of(lake: Lake, model: Model, part: ModelFile | None) -> str:
    """Return the query behind a model's view: one over its file if it has one, else its own."""
    if part:
        return views.over_parts(model, [str(folder(lake) / part.name)])
    return model.query or model.no_rows()


class Versions:
    """The version of each table and model: a digest that changes whenever its rows may have."""

    def __init__(
        self,
        lake: Lake,
        current: list[RunHeader],
        user_pipelines: Mapping[str, Pipeline],
        history_digest: Callable[[], str],
        index: ModelIndex,
        for_models: "Versions | None" = None,
    ) -> None:
        """Take what the versions depend on.

        `history_digest` gives the version of the lake's own tables, such as `runs`.
        `for_models` are the versions of the tables as the models see them, if those differ.
        """
        self.for_models = for_models or self
        self.lake = lake
        self.current = current
        self.user_pipelines = user_pipelines
        self.history_digest = history_digest
        self.index = index

    def of_definition(self, pipeline: str) -> str:
        """Return the fingerprint of a pipeline's SQL. All the built-ins share one."""
        user_pipeline = self.user_pipelines.get(pipeline)
        return user_pipeline.fingerprint if user_pipeline else builtin.fingerprint()

    def of_table(self, name: str) -> str:
        """Return the version of a table or a model, by its full name."""
        if entry := self.index.get(name):
            if entry.part:
                return entry.part.checksum
            return self.of_query(entry.model) if entry.model else "broken"
        if "." not in name:  # one of the lake's own tables
            return self.history_digest()
        pipeline = name.partition(".")[0]
        run_ids = (run.run_id for run in self.current if run.pipeline == pipeline)
        return digest(self.of_definition(pipeline), *run_ids)

    def of_query(self, model: Model) -> str:
        """Return the version of what a model's query gives, from its SQL and what it reads."""
        return digest(model.query or "", *model.key, *map(self.for_models.of_table, model.reads))

    def is_volatile(self, name: str) -> bool:
        """Whether a table's rows may differ at every run, although its version does not."""
        if name not in self.index:
            return name == "health"
        model = self.index[name].model
        if model is None:
            return False
        return model.is_volatile or any(map(self.is_volatile, model.reads))

    def is_fresh(self, model: Model, part: ModelFile) -> bool:
        """Whether a stored model's file is there, and holds what its query would give now."""
        path = folder(self.lake) / part.name
        is_whole = path.is_file() and path.stat().st_size == part.size
        return is_whole and part.built_from == self.of_query(model)
