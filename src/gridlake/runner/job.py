"""A pipeline, and a job: a pipeline with its inputs and options, checked before anything runs."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from gridlake.errors import InputError, ModelError, UsageError, unknown
from gridlake.graph import builtin, comments
from gridlake.graph.checks import Check
from gridlake.lake.location import path_or_url
from gridlake.options.declaring import Options
from gridlake.options.settings import Settings
from gridlake.results import Summary
from gridlake.runner import checking
from gridlake.steps.plan import Plan, Planner
from gridlake.steps.step import steps_in, twin_of

OptionsT = TypeVar("OptionsT", bound=Options)

LOAD = "load"


def _no_tables(options: Options) -> Sequence[str]:
    return ()


@dataclass(frozen=True)
class Pipeline:
    """Its tables are the files of sql/<name>/. A stored one that no step writes is its query."""

    name: str
    options: type[Options]
    summary: type[Summary]
    answers: tuple[str, ...] = ()  # the summary's figures that are parts 1 and 2
    parameters: Callable[[Any], dict[str, Any]] = asdict  # all that decides the result
    stores: Callable[[Any], Sequence[str]] = _no_tables  # tables that the options call for


def _check_name(job: object) -> None:
    if not isinstance(job, str) or not job.strip(". ") or not job.isprintable():
        raise UsageError(f"job must be a name, not {job!r}")
    # Prefect refuses these characters in a deployment's name.
    if len(job) > 200 or set(job) & set("/\\%&<>"):
        raise UsageError(f"job must be a name of up to 200 characters, without /\\%&<>: {job!r}")


def _picked(kind: type[OptionsT], given: Mapping[str, Any]) -> OptionsT:
    return kind(**{each.name: given[each.name] for each in kind.declared() if each.name in given})


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps(values, default=os.fspath))
    return plain


def _requested_tables(pipeline: Pipeline, options: Options, settings: Settings) -> frozenset[str]:
    tables = builtin.tables(pipeline.name)
    names = {name.removeprefix(f"{pipeline.name}.") for name in settings.store}
    if wrong := names - tables.keys():
        raise UsageError(f"store: {unknown('table', min(wrong), sorted(tables))}")
    return frozenset({*names, *pipeline.stores(options)})


def _plan(pipeline: str, requested: frozenset[str], settings: Settings) -> Plan:
    for file, broken in builtin.broken().items():
        if file.schema == pipeline and comments.header(file.text).has("stored"):
            raise broken
    stored = requested | {name for name, table in builtin.tables(pipeline).items() if table.stored}
    steps = list(steps_in(f"gridlake.pipelines.{pipeline}"))
    if settings.engine != "sql":
        steps += [step for table in sorted(stored) for step in twin_of(pipeline, table)]
    plan = Planner(pipeline, steps, stored).plan(stored)
    if LOAD not in plan or plan[LOAD].after:
        raise ModelError(f"{pipeline}: it needs a step named {LOAD} that waits for no other")
    return {LOAD: plan[LOAD], **plan}


@dataclass(frozen=True)
class Job:
    name: str
    pipeline: Pipeline
    paths: Sequence[str]  # files, folders and patterns
    options: Options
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
        known = [each.name for each in (*pipeline.options.declared(), *Settings.declared())]
        if wrong := keys.keys() - set(known):
            raise UsageError(unknown("key", min(wrong), [*others, *known]))
        for path in paths:
            path_or_url("an input", path)
        given = {key: value for key, value in keys.items() if value is not None}
        options, settings = _picked(pipeline.options, given), _picked(Settings, given)
        try:
            parameters = pipeline.parameters(options)
            checks = checking.load(pipeline.name, settings.checks, project)
        except (InputError, ModelError) as error:  # in a file that an option names
            raise UsageError(str(error)) from error
        requested = _requested_tables(pipeline, options, settings)
        return cls(
            name=name,
            pipeline=pipeline,
            paths=paths,
            options=options,
            settings=settings,
            requested_tables=requested,
            plan=_plan(pipeline.name, requested, settings),
            checks=checks,
            parameters=as_json(parameters),
            default_parameters=as_json(pipeline.parameters(pipeline.options())),
            keys=as_json(given),
        )
