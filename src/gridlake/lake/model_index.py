"""A project's models as the lake keeps them: an index, and a Parquet file for each stored one."""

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
    name: str
    size: int
    checksum: str
    built_from: str  # the model's `version` at the time


@dataclass(frozen=True)
class PublishedModel:
    source: SqlFile  # the file as it was last seen
    model: Model | None  # its last good form
    part: ModelFile | None = None
    error: str | None = None  # why `model` is not what `source` says
    project: str | None = None  # the folder at which its paths start, named as an input would be
    owner: str | None = None  # the config or flow that has published it; unknown before format 5
    key_checked: str | None = None  # the version of a view in which its key was found to hold


ModelIndex = Mapping[str, PublishedModel]
"""By full name, each after the models that it reads."""


def folder(lake: Lake) -> Path:
    # Not `models`, which is the project's own folder if the lake and the project are one.
    return lake.root / "_models"


def _published(entry: dict[str, Any]) -> PublishedModel:
    model = Model.from_json(entry["model"]) if entry["model"] else None
    part = ModelFile(**entry["part"]) if entry["part"] else None
    source = SqlFile(**entry["source"])
    later = {key: entry.get(key) for key in ("project", "owner", "key_checked")}
    return PublishedModel(source, model, part, entry["error"], **later)


def owner_of(index: ModelIndex) -> str | None:
    """The config or flow whose models these are. They are all published together."""
    return next((entry.owner for entry in index.values()), None)


def read_index(lake: Lake) -> ModelIndex:
    path = folder(lake) / _INDEX
    try:
        entries = [_published(entry) for entry in parse_checked_json(path.read_bytes())["models"]]
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, KeyError, TypeError):
        lake.warn(f"{path} is damaged, so there are no models; `gridlake run` mends it")
        return {}
    return {entry.source.full_name: entry for entry in entries}


def write_index(lake: Lake, index: ModelIndex, scratch: Path) -> None:
    folder(lake).mkdir(exist_ok=True)
    with replacing(folder(lake) / _INDEX, scratch) as draft:
        entries = [asdict(entry) for entry in index.values()]
        draft.write_bytes(as_checked_json({"format_version": FORMAT_VERSION, "models": entries}))
    flush(folder(lake))
    flush(lake.root)


def remove_parts(lake: Lake, keep: list[PublishedModel]) -> None:
    kept = {entry.part.name for entry in keep if entry.part}
    for path in folder(lake).iterdir():
        if _PART.fullmatch(path.name) and path.name not in kept:
            path.unlink()


def remove_damaged(lake: Lake, index: ModelIndex) -> list[str]:
    """Give the stored models whose files are not as they were written, and have them rebuilt."""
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
    """The query behind a published model's view."""
    if part:
        return views.over_parts(model, [str(folder(lake) / part.name)])
    return model.query or model.no_rows()


class Versions:
    """Names for the states of tables. A name changes whenever the table's rows may have."""

    def __init__(
        self,
        lake: Lake,
        current: list[RunHeader],
        user_pipelines: Mapping[str, Pipeline],
        history: Callable[[], str],
        index: ModelIndex,
        for_models: "Versions | None" = None,
    ) -> None:
        """`history` gives a name for the state of the lake's own tables, such as `runs`.

        `for_models` are the versions of the tables as the models see them, if those differ.
        """
        self.for_models = for_models or self
        self.lake = lake
        self.current = current
        self.user_pipelines = user_pipelines
        self.history = history
        self.index = index

    def of_definition(self, pipeline: str) -> str:
        own = self.user_pipelines.get(pipeline)
        return own.fingerprint if own else builtin.fingerprint()

    def of_table(self, name: str) -> str:
        if entry := self.index.get(name):
            if entry.part:
                return entry.part.checksum
            return self.of_query(entry.model) if entry.model else "broken"
        pipeline, dot, _ = name.partition(".")
        if not dot:
            return self.history()
        run_ids = (run.run_id for run in self.current if run.pipeline == pipeline)
        return digest(self.of_definition(pipeline), *run_ids)

    def of_query(self, model: Model) -> str:
        return digest(model.query or "", *model.key, *map(self.for_models.of_table, model.reads))

    def is_volatile(self, name: str) -> bool:
        """Whether a table's rows may differ at every run, although its version does not."""
        if name not in self.index:
            return name == "health"
        model = self.index[name].model
        return bool(model and (model.is_volatile or any(map(self.is_volatile, model.reads))))

    def is_fresh(self, model: Model, part: ModelFile) -> bool:
        """Whether a stored model's file is there, and holds what its query would give now."""
        path = folder(self.lake) / part.name
        is_whole = path.is_file() and path.stat().st_size == part.size
        return is_whole and part.built_from == self.of_query(model)
