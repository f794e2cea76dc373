"""gridlake.toml: jobs, their inputs and their schedules. All of it is checked before any runs."""

import os
import tomllib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from gridlake.errors import UsageError
from gridlake.options import unknown
from gridlake.runner.request import Request

_SETTLE_SECONDS = 2
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class _File(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    lake: Annotated[str, Field(min_length=1)] | None = None
    jobs: dict[str, dict[str, Any]] = Field(min_length=1)


class _Entry(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")
    pipeline: str
    inputs: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1)
    cron: str | None = None
    every: Annotated[float, Field(ge=1, le=366 * 86_400)] | None = None
    timezone: str | None = None

    @field_validator("inputs", mode="before")
    @classmethod
    def _one_or_many(cls, inputs: object) -> object:
        return [inputs] if isinstance(inputs, str) else inputs

    @field_validator("cron")
    @classmethod
    def _five_fields(cls, cron: str) -> str:
        cron = _NICKNAMES.get(cron, cron)
        if len(cron.split()) != 5:
            raise ValueError(f"{cron!r} needs five fields: minute, hour, day, month, weekday")
        try:
            next(CronSim(cron, datetime.now()))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"{cron!r} names no time ({error})") from error
        return cron

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, timezone: str) -> str:
        try:
            return ZoneInfo(timezone).key
        except (KeyError, ValueError, OSError) as error:
            raise ValueError(f"{timezone!r} is no time zone, such as 'Europe/Paris'") from error


@dataclass(frozen=True)
class Job:
    request: Request
    inputs: list[str]
    cron: str | None
    every: float | None
    timezone: str | None


@dataclass(frozen=True)
class Config:
    path: Path
    lake: Path | None
    jobs: dict[str, Job]


Model = TypeVar("Model", bound=BaseModel)


def _validated(model: type[Model], given: dict[str, Any]) -> Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        # A misspelt key explains a missing one better than the other way round.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key, keys = str(problem["loc"][0]), list(model.model_fields)
        if problem["type"] == "extra_forbidden":
            raise UsageError(unknown("key", key, keys)) from error
        if problem["type"] == "missing":
            raise UsageError(
                f"key {key!r} is missing; found {', '.join(given) or 'none'}"
            ) from error
        where = ".".join(str(part) for part in problem["loc"] if isinstance(part, str))
        raise UsageError(
            f"key {where!r}: {problem['msg'].removeprefix('Value error, ')}"
        ) from error


def _job(name: str, given: dict[str, Any], folder: Path, overrides: dict[str, Any]) -> Job:
    entry = _validated(_Entry, given)
    if entry.cron and entry.every:
        raise UsageError("give key 'cron' or key 'every', not both")
    keys = {"settle": _SETTLE_SECONDS, **(entry.model_extra or {}), **overrides}
    if isinstance(keys.get("masks"), str):
        keys["masks"] = str(folder / os.path.expanduser(keys["masks"]))
    request = Request.of(entry.pipeline, name, keys, list(_Entry.model_fields))
    inputs = [str(folder / os.path.expanduser(pattern)) for pattern in entry.inputs]
    return Job(request, inputs, entry.cron, entry.every, entry.timezone)


def load(path: Path, overrides: dict[str, Any] | None = None) -> Config:
    """Read a config file. `overrides` are settings from the command line, for every job."""
    path = (path / "gridlake.toml" if path.is_dir() else path).absolute()
    try:
        file = _validated(_File, tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from error
    jobs = {}
    for name, given in file.jobs.items():
        try:
            jobs[name] = _job(name, given, path.parent, overrides or {})
        except UsageError as error:
            raise UsageError(f"{path}: job {name!r}: {error}") from error
    return Config(path, path.parent / os.path.expanduser(file.lake) if file.lake else None, jobs)
