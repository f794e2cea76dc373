"""A job: a pipeline with its inputs and options, checked before anything runs."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import polars as pl

from gridlake.engine.plan import Plan
from gridlake.engine.results import Outcome, Result, Summary
from gridlake.engine.steps import Step
from gridlake.engine.stored_runs import Raster, StoredRun
from gridlake.lake import json_values
from gridlake.lake.records import digest
from gridlake.spec.model import Check, Pipeline
from gridlake.spec.options import GridOptions, Options, Settings

LOAD = "load"

Level = Literal["debug", "info", "note", "warning", "error"]


def _nothing(given: object) -> Sequence[str]:
    return ()


@dataclass(frozen=True)
class Loader:
    """The Python behind a pipeline's folder: how it loads an input, and shows a run."""

    options: type[Options]
    summary: Callable[..., Summary]  # from the figures in a manifest
    steps: Sequence[Step]  # the one named `load` comes first, and alone reads the input
    parameters: Callable[[Any], dict[str, Any]]  # all that decides the result
    needs: tuple[str, ...] = ()  # the options that have no default
    stores: Callable[[Any], Sequence[str]] = _nothing  # tables that the options call for
    answers: tuple[str, ...] = ()  # the summary's figures that are parts 1 and 2
    remarks: Callable[[Result[Any]], Sequence[str]] = _nothing  # printed below the summary
    # Prints a job's results in place of their summaries, if it gives True.
    report: Callable[["Job", list[Result[Any]]], bool] | None = None
    rasters: Callable[[StoredRun], list[Raster]] | None = None  # the bands of `plot -o NAME.tif`


@dataclass(frozen=True)
class FurtherInputFile:
    """The file that a job names for a further input. See further_inputs.py."""

    path: Path
    options: GridOptions  # how it is read
    fingerprint: str  # of its content


def options_of_inputs(pipeline: Pipeline) -> list[str]:
    """Return the names of the options that a pipeline has for its further inputs."""
    names = []
    for table in map(pipeline.table, pipeline.inputs):
        names.append(table.name)
        if table.is_a_grid_or_mask:
            names += [f"{table.name}_band", f"{table.name}_nodata"]
    return names


@dataclass(frozen=True)
class Job:
    """A pipeline with its inputs, its options and the plan that each of its runs follows."""

    name: str
    pipeline: Pipeline
    loader: Loader
    paths: Sequence[str]  # files, folders and patterns
    options: Options
    # The options that only parameters.sql declares, as series: Python has no type for some values.
    option_values: dict[str, pl.Series] = field(compare=False)
    settings: Settings
    requested_tables: frozenset[str]  # those that the options call for, and that `--store` names
    plan: Plan
    checks: tuple[Check, ...]
    parameters: dict[str, Any]  # all that decides the result, as the manifest keeps it
    default_parameters: dict[str, Any]
    keys: dict[str, Any]  # as they were given, to hand on to a flow
    after: tuple[str, ...] = ()  # the jobs that it follows
    model: str | None = None  # the full name of the model whose rows it takes, in place of files
    model_sql: tuple[str, ...] = ()  # the text of that model, and of the models that it reads
    folder: Path | None = None  # that of its config, at which its relative paths start
    inputs: Mapping[str, FurtherInputFile] = field(
        default_factory=dict
    )  # the further ones, by name
    calls: Mapping[str, "Job"] = field(default_factory=dict)  # each callee's, by the call's name
    debug: bool = False  # see debugging.py

    def changes_since(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the earlier value of each option that differs from a run's `parameters`."""
        # A run from before an option existed had that option's default.
        before = {**self.default_parameters, **parameters}
        return {name: value for name, value in before.items() if self._differs(name, value)}

    def _differs(self, option: str, earlier: object) -> bool:
        value = self.parameters.get(option, earlier)
        if option in self.option_values:  # to Python 0.0 is -0.0, and a map's keys have no order
            return repr(value) != repr(earlier)
        return bool(value != earlier)

    @property
    def files(self) -> list[Path]:
        """The files that its options name, including those of its further inputs."""
        paths = []
        for option in self.options.declared():
            if option.kind.is_path:
                value = vars(self.options)[option.name]
                if isinstance(value, str):
                    paths.append(Path(value).expanduser())
        paths += [file.path for file in self.inputs.values()]
        return [path.resolve() for path in paths]

    @property
    def version(self) -> str:
        """A digest of all that decides which rows the job gives, apart from its inputs' content."""
        pipeline = self.pipeline
        checks = [check.query for check in self.checks]
        # Its own options count as they were given, because a default may be the time.
        options = self.parameters | {name: self.keys.get(name) for name in self.option_values}
        rules = [pipeline.name, pipeline.revision, pipeline.definition, options, checks]
        inputs = [self.paths, self.settings.on_missing, self.after, self.model, self.model_sql]
        return digest(json.dumps([rules, inputs], sort_keys=True))


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values as JSON gives them back, with text for those that it has no type for."""
    plain: dict[str, Any] = json.loads(json.dumps(json_values.plain(values)))
    return plain


class Observer:
    """Hears how the jobs are going. Its methods may be called from any thread."""

    def found(self, inputs: int) -> None:
        """Hear how many inputs a job has found."""

    def progress(self, input: str, step: str, done: int, total: int) -> None:
        """Hear that a step has done `done` of its `total` bands. Both are 0 if it counts none."""

    def finished(self, outcome: Outcome) -> None:
        """Hear the outcome of one input."""

    def job_finished(self, job: Job, outcomes: list[Outcome]) -> None:
        """Hear that a job has ended, with the outcomes of its inputs."""

    def tell(self, level: Level, text: str) -> None:
        """Hear of something that is not about one input."""
