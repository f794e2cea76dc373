"""A job: a pipeline with its inputs and options, checked before anything runs."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from gridlake.engine.plan import Plan
from gridlake.engine.published import Raster, StoredRun
from gridlake.engine.results import Outcome, Result, Summary
from gridlake.engine.run import Step
from gridlake.spec.model import Check, Pipeline
from gridlake.spec.options import Options, Settings

LOAD = "load"

Level = Literal["info", "note", "warning", "error"]


def _nothing(given: object) -> Sequence[str]:
    return ()


@dataclass(frozen=True)
class Loader:
    """The Python behind a pipeline's folder: how it loads an input, and shows a run."""

    options: type[Options]
    summary: type[Summary]
    steps: Sequence[Step]  # that named `load` comes first, and alone reads the input
    parameters: Callable[[Any], dict[str, Any]]  # all that decides the result
    needs: tuple[str, ...] = ()  # the options that have no default
    stores: Callable[[Any], Sequence[str]] = _nothing  # tables that the options call for
    answers: tuple[str, ...] = ()  # the summary's figures that are parts 1 and 2
    remarks: Callable[[Result[Any]], Sequence[str]] = _nothing  # printed below the summary
    # Prints a job's results in place of their summaries, if it gives True.
    report: Callable[["Job", list[Result[Any]]], bool] | None = None
    rasters: Callable[[StoredRun], list[Raster]] | None = None  # the bands of `plot -o NAME.tif`


@dataclass(frozen=True)
class Job:
    name: str
    pipeline: Pipeline
    loader: Loader
    paths: Sequence[str]  # files, folders and patterns
    options: Options
    own_values: dict[str, Any]  # of the options that only parameters.sql declares
    settings: Settings
    requested_tables: frozenset[str]  # those that the options call for, and that `--store` names
    plan: Plan
    checks: tuple[Check, ...]
    parameters: dict[str, Any]  # all that decides the result, as the manifest keeps it
    default_parameters: dict[str, Any]
    keys: dict[str, Any]  # as they were given, to hand on to a flow
    after: tuple[str, ...] = ()  # the jobs that it follows
    model: str | None = None  # the full name of the model whose rows it takes, in place of files


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps(values, default=_plain))
    return plain


class Observer:
    """Hears how the jobs are going. Its methods may be called from any thread."""

    def found(self, inputs: int) -> None: ...

    def progress(self, input: str, step: str, done: int, total: int) -> None: ...

    def finished(self, outcome: Outcome) -> None: ...

    def job_finished(self, job: Job, outcomes: list[Outcome]) -> None: ...

    def tell(self, level: Level, text: str) -> None:
        """Hear of something that is not about one input."""
