"""A flow's parameters, which follow from its pipeline's options, and a tick's project.

A tick is a flow run that a schedule of `gridlake serve` starts. It holds the parameters of the time
when it was scheduled, which may be out of date. So it reads the config again, and its parameters
count only where someone has changed them, as for a custom run from the UI.
"""

import base64
import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from gridlake.base.errors import UsageError
from gridlake.engine.job import Job, Observer, as_json, options_of_inputs
from gridlake.engine.job_setup import job_of
from gridlake.engine.loaders import loader_of
from gridlake.lake.store import locate
from gridlake.project.config import load
from gridlake.project.definition import ConfigJob, Project
from gridlake.spec import builtin
from gridlake.spec.model import RESERVED
from gridlake.spec.options import ApplyOptions, Options

Inputs = str | Path | list[str | Path]
# The runs' processes inherit it. It is not a file in the lake, because a config may hold secrets.
_LAST_GOOD = "GRIDLAKE_LAST_GOOD_CONFIG"


def _parameter(name: str, annotation: Any, default: Any = None) -> Parameter:
    """Return a keyword-only parameter. One whose default is None also takes None."""
    if default is None:
        annotation = annotation | None
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def signature_of(options: type[Options], takes_a_folder: bool) -> Signature:
    """Return the signature of a pipeline's flow, with a keyword for each of its options.

    One that takes a folder, as `apply_flow` does, has `pipeline` and the dict `options` too.
    """
    positional = Parameter.POSITIONAL_OR_KEYWORD
    parameters = []
    if takes_a_folder:
        parameters.append(Parameter("pipeline", positional, annotation=str | Path))
    parameters += [
        Parameter("inputs", positional, annotation=Inputs),
        _parameter("lake", str | Path),
        _parameter("job", str),
    ]
    if takes_a_folder:
        parameters.append(_parameter("options", dict[str, Any]))
    for option in options.declared():
        parameters.append(_parameter(option.name, option.kind.accepts, option.default))
    parameters += [
        _parameter("settings", dict[str, Any]),
        _parameter("unattended", bool, default=False),
        _parameter("models", str | Path),
        _parameter("export", dict[str, Any]),
        _parameter("raise_on_failure", bool, default=True),
        _parameter("config", dict[str, Any]),
    ]
    return Signature(parameters)


def with_signature(signature: Signature, body: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that has a signature, and calls `body` with every argument by keyword.

    So Prefect's checks and its UI see each parameter.
    """

    def function(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return body(**bound.arguments)

    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = {
        name: parameter.annotation for name, parameter in signature.parameters.items()
    }
    return function


def parameters_of(job: Job, lake: Path) -> dict[str, Any]:
    """Return the arguments with which a pipeline's flow runs a job."""
    declared = {option.name for option in job.options.declared()}
    options = {key: value for key, value in job.keys.items() if key in declared}
    settings = {key: value for key, value in job.keys.items() if key not in declared}
    if job.pipeline.name not in RESERVED:  # which have flows of their own
        names = [*job.option_values, *options_of_inputs(job.pipeline)]
        values = {name: settings.pop(name) for name in names if name in settings}
        options |= {"pipeline": job.pipeline.folder or job.pipeline.name, "options": values}
    where = {"inputs": list(job.paths), "lake": str(lake), "job": job.name}
    return {**where, **options, "settings": settings}


class LakeChangedError(UsageError):
    """The config names another lake than the one in which `serve` is running."""

    def __init__(self, project: Project) -> None:
        super().__init__(
            f"{project.config}: its lake is now {project.own_lake}, and `serve` still runs in "
            f"{project.lake}; restart it"
        )
        self.project = project


def keep_as_last_good(content: bytes) -> None:
    """Keep a config's text for the ticks that start later, in case the file stops loading."""
    os.environ[_LAST_GOOD] = base64.b64encode(zlib.compress(content)).decode()


def _last_good() -> bytes:
    return zlib.decompress(base64.b64decode(os.environ[_LAST_GOOD]))


def load_served(
    path: Path,
    lake: Path,
    own_lake: Path | None,
    only: Sequence[str] = (),
    content: bytes | None = None,
    was_good: bool = False,
) -> Project:
    """Load the config of a `serve` that runs in `lake`.

    `own_lake` is the lake that the config named when `serve` began. If `serve` runs in that one,
    and the config now names another, this raises LakeChangedError.
    """
    project = load(path, only=only, lake=lake, content=content, was_good=was_good)
    if lake == own_lake and project.own_lake != own_lake:
        raise LakeChangedError(project)
    return project


def _flattened(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return parameters as JSON values, with those in `options` and `settings` at the top."""
    flat = dict(parameters)
    for group in ("options", "settings"):
        members = flat.pop(group, None)
        flat |= members or {}
    return as_json(flat)


def deployed_parameters(project: Project, declared: ConfigJob) -> dict[str, Any]:
    """Return the parameters of a job's deployment.

    Among them, `config` has the config's path and the values as deployed, by which a tick tells
    what someone has changed. The first job of a matrix stands for all of it. A job that is broken
    shows no options.
    """
    parameters: dict[str, Any] = {"inputs": list(declared.inputs), "lake": str(project.lake)}
    options: type[Options] = ApplyOptions
    if declared.job:
        parameters = parameters_of(declared.job, project.lake)
        options = type(declared.job.options)
    elif declared.pipeline in RESERVED:
        options = loader_of(builtin.pipelines()[declared.pipeline]).options
    else:
        parameters["pipeline"] = declared.pipeline
    parameters["job"] = declared.declared_as
    defaults = {option.name: option.default for option in options.declared()}
    config = {
        "path": str(project.config),
        "own_lake": str(project.own_lake),
        "deployed": _flattened(defaults | parameters),
    }
    return parameters | {"unattended": True, "config": config}


def _load_for_a_tick(config: dict[str, Any], name: str, lake: Path, observer: Observer) -> Project:
    """Load the job `name` from the config as it is now, or failing that from the last good one."""
    path = Path(config["path"])
    own_lake = Path(config.get("own_lake", lake))
    try:
        return load_served(path, lake, own_lake, only=[name])
    except UsageError as error:
        if _LAST_GOOD not in os.environ:
            raise
        observer.tell("warning", f"{name}: the last good config holds, because {error}")
        return load_served(path, lake, own_lake, only=[name], content=_last_good(), was_good=True)


def _changed_parameters(parameters: dict[str, Any], deployed: dict[str, Any]) -> dict[str, Any]:
    """Return those of a flow run's parameters that differ from its deployment's."""
    return {
        key: value
        for key, value in _flattened(parameters).items()
        if key not in ("job", "lake") and value != deployed.get(key)
    }


def project_of_tick(
    pipeline: str, config: dict[str, Any], parameters: dict[str, Any], observer: Observer
) -> Project:
    """Return a tick's project: its job and that job's followers, with any changed parameters.

    `parameters` are those of the flow run, and `config` is one of them.
    """
    name = parameters["job"]
    project = _load_for_a_tick(config, name, locate(parameters["lake"]), observer)
    changed = _changed_parameters(parameters, config["deployed"])
    if not changed:
        return project
    changed_paths = changed.pop("inputs", None)
    if isinstance(changed_paths, str):
        changed_paths = [changed_paths]
    folder = Path(config["path"]).parent

    def with_changes(job: Job) -> Job:
        if project.config_jobs[job.name].declared_as != name or job.pipeline.name != pipeline:
            return job  # it only follows
        paths = job.paths if changed_paths is None else changed_paths
        new = job_of(job.pipeline, job.name, paths, job.keys | changed, project=folder)
        return replace(new, after=job.after, model=job.model, model_sql=job.model_sql)

    jobs = list(map(with_changes, project.jobs))
    changed_jobs = {job.name: replace(project.config_jobs[job.name], job=job) for job in jobs}
    return replace(project, jobs=jobs, config_jobs={**project.config_jobs, **changed_jobs})
