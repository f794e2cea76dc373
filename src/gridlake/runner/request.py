"""What was asked for, checked before anything runs."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gridlake.errors import InputError, ModelError, UsageError, unknown
from gridlake.graph import checks
from gridlake.graph.checks import Check
from gridlake.lake.location import local_path
from gridlake.options.declaring import Options
from gridlake.options.settings import Settings
from gridlake.runner.pipeline import Pipeline
from gridlake.runner.plan import Node, plan

OptionsT = TypeVar("OptionsT", bound=Options)


def check_job_name(job: object) -> None:
    if not isinstance(job, str) or not job.strip(". ") or not job.isprintable():
        raise UsageError(f"job must be a name, not {job!r}")
    # Prefect refuses these characters in a deployment's name.
    if len(job) > 200 or set(job) & set("/\\%&<>"):
        raise UsageError(f"job must be a name of up to 200 characters, without /\\%&<>: {job!r}")


def _picked(kind: type[OptionsT], given: Mapping[str, Any]) -> OptionsT:
    return kind(**{each.name: given[each.name] for each in kind.declared() if each.name in given})


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps(values, default=os.fspath))
    return plain


@dataclass(frozen=True)
class Request:
    """Which pipeline to run, under which job's name, and how."""

    pipeline: Pipeline
    job: str
    options: Options
    settings: Settings
    plan: dict[str, Node]
    checks: tuple[Check, ...]
    parameters: dict[str, Any]  # all that decides the result, as the manifest keeps it
    default_parameters: dict[str, Any]
    keys: dict[str, Any]  # as they were given, to hand on to a flow

    @classmethod
    def of(
        cls,
        pipeline: Pipeline,
        job: str | None,
        keys: Mapping[str, Any],
        others: Sequence[str] = (),
    ) -> "Request":
        """A key that is None is unset. `others` are further keys to suggest for a misspelling."""
        job = pipeline.name if job is None else job
        check_job_name(job)
        known = [each.name for each in (*pipeline.options.declared(), *Settings.declared())]
        if wrong := keys.keys() - set(known):
            raise UsageError(unknown("key", min(wrong), [*others, *known]))
        given = {key: value for key, value in keys.items() if value is not None}
        options, settings = _picked(pipeline.options, given), _picked(Settings, given)
        try:
            parameters = pipeline.parameters(options)
            own_checks = checks.load(pipeline.name, settings.checks)
        except (InputError, ModelError) as error:  # in a file that an option names
            raise UsageError(str(error)) from error
        return cls(
            pipeline=pipeline,
            job=job,
            options=options,
            settings=settings,
            plan=plan(pipeline, options, settings),
            checks=own_checks,
            parameters=_as_json(parameters),
            default_parameters=_as_json(pipeline.parameters(pipeline.options())),
            keys=_as_json(given),
        )


@dataclass(frozen=True)
class JobInputs:
    request: Request
    paths: Sequence[str]  # files, folders and patterns

    def __post_init__(self) -> None:
        for path in self.paths:
            local_path("an input", path)
