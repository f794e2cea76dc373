"""A job: a pipeline with its inputs and options, checked before anything runs."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

from gridlake.base.errors import InputError, ModelError, UsageError, unknown
from gridlake.engine import checking, functions, own_options
from gridlake.engine.plan import Plan, Planner
from gridlake.engine.published import Raster, StoredRun
from gridlake.engine.results import Result, Summary
from gridlake.engine.step import Step, twin_of
from gridlake.lake.location import path_or_url
from gridlake.options.declaring import Options
from gridlake.options.settings import Settings
from gridlake.spec.model import Check, Pipeline

OptionsT = TypeVar("OptionsT", bound=Options)

LOAD = "load"


def _nothing(given: object) -> Sequence[str]:
    return ()


@dataclass(frozen=True)
class Loader:
    """The Python behind a pipeline's folder: how it loads an input, and shows a run."""

    options: type[Options]
    summary: type[Summary]
    steps: Sequence[Step]  # that named `load` comes first, and alone reads the input
    parameters: Callable[[Any], dict[str, Any]]  # all that decides the result
    stores: Callable[[Any], Sequence[str]] = _nothing  # tables that the options call for
    answers: tuple[str, ...] = ()  # the summary's figures that are parts 1 and 2
    remarks: Callable[[Result[Any]], Sequence[str]] = _nothing  # printed below the summary
    # Prints a job's results in place of their summaries, if it gives True.
    report: Callable[["Job", list[Result[Any]]], bool] | None = None
    raster: Callable[[StoredRun], Raster] | None = None  # what `plot -o NAME.tif` writes


def _check_name(job: object) -> None:
    if not isinstance(job, str) or not job.strip(". ") or not job.isprintable():
        raise UsageError(f"job must be a name, not {job!r}")
    # Prefect refuses these characters in a deployment's name.
    if len(job) > 200 or set(job) & set("/\\%&<>"):
        raise UsageError(f"job must be a name of up to 200 characters, without /\\%&<>: {job!r}")


def _picked(kind: type[OptionsT], given: Mapping[str, Any]) -> OptionsT:
    return kind(**{each.name: given[each.name] for each in kind.declared() if each.name in given})


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps(values, default=_plain))
    return plain


def _requested_tables(pipeline: Pipeline, settings: Settings) -> frozenset[str]:
    names = {name.removeprefix(f"{pipeline.name}.") for name in settings.store}
    if wrong := names - pipeline.tables.keys():
        raise UsageError(f"store: {unknown('table', min(wrong), sorted(pipeline.tables))}")
    return frozenset(names)


def _plan(pipeline: Pipeline, loader: Loader, requested: frozenset[str], engine: str) -> Plan:
    stored = requested | {name for name, table in pipeline.tables.items() if table.stored}
    steps = list(loader.steps)
    if engine != "sql":
        steps += [step for table in sorted(stored) for step in twin_of(pipeline.name, table)]
    plan = Planner(pipeline, steps, stored).plan(stored)
    return {LOAD: plan[LOAD], **plan}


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

    @classmethod
    def of(
        cls,
        pipeline: Pipeline,
        loader: Loader,
        name: str | None,
        paths: Sequence[str],
        keys: Mapping[str, Any],
        others: Sequence[str] = (),
        project: Path | None = None,
    ) -> "Job":
        """A key that is None is unset. `others` are further keys to suggest for a misspelling.

        `project` is the folder of its config, if it has one.
        """
        name = pipeline.name if name is None else name
        _check_name(name)
        known = [each.name for each in pipeline.options]
        known += [each.name for each in (*loader.options.declared(), *Settings.declared())]
        if wrong := keys.keys() - set(known):
            raise UsageError(unknown("key", min(wrong), list(dict.fromkeys([*others, *known]))))
        for path in paths:
            path_or_url("an input", path)
        given = {key: value for key, value in keys.items() if value is not None}
        options, settings = _picked(loader.options, given), _picked(Settings, given)
        try:
            parameters = loader.parameters(options)
            own_values = own_options.checked(pipeline, options, given)
            checks = checking.load(pipeline, settings.checks, project)
            for table, function in pipeline.functions.items():
                functions.loaded(table, function)
        except (InputError, ModelError) as error:  # in a file that an option names
            raise UsageError(str(error)) from error
        requested = _requested_tables(pipeline, settings).union(loader.stores(options))
        return cls(
            name=name,
            pipeline=pipeline,
            loader=loader,
            paths=paths,
            options=options,
            own_values=own_values,
            settings=settings,
            requested_tables=requested,
            plan=_plan(pipeline, loader, requested, settings.engine),
            checks=checks,
            parameters=as_json(parameters | own_values),
            default_parameters=as_json(loader.parameters(loader.options())),
            keys=as_json(given),
        )
