"""A flow's parameters, which follow from its pipeline's options, and a tick's project.

A scheduled flow run holds the parameters of the time when it was scheduled, which may be out of
date. So those count only where someone has changed them, as for a custom run from the UI.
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
from gridlake.engine.pipelines import job_of, loader_of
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
    if default is None:
        annotation = annotation | None
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def signature_of(options: type[Options], takes_a_folder: bool) -> Signature:
    first = {"pipeline": str | Path} if takes_a_folder else {}
    return Signature(
        [
            *(
                Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)
                for name, annotation in (first | {"inputs": Inputs}).items()
            ),
            _parameter("lake", str | Path),
            _parameter("job", str),
            *([_parameter("options", dict[str, Any])] if takes_a_folder else []),
            *(
                _parameter(each.name, each.kind.accepts, each.default)
                for each in options.declared()
            ),
            _parameter("settings", dict[str, Any]),
            _parameter("unattended", bool, False),
            _parameter("models", str | Path),
            _parameter("export", dict[str, Any]),
            _parameter("raise_on_failure", bool, True),
            _parameter("config", dict[str, Any]),
        ]
    )


def with_signature(signature: Signature, body: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls `body` by keywords. Prefect's checks and its UI see each parameter."""

    def function(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        return body(**given.arguments)

    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = {
        name: each.annotation for name, each in signature.parameters.items()
    }
    return function


def parameters_of(job: Job, lake: Path) -> dict[str, Any]:
    """The arguments with which a pipeline's flow runs a job."""
    own = {each.name for each in job.options.declared()}
    options = {key: value for key, value in job.keys.items() if key in own}
    settings = {key: value for key, value in job.keys.items() if key not in own}
    if job.pipeline.name not in RESERVED:  # which have flows of their own
        names = [*job.option_values, *options_of_inputs(job.pipeline)]
        values = {name: settings.pop(name) for name in names if name in settings}
        options |= {"pipeline": job.pipeline.folder or job.pipeline.name, "options": values}
    where = {"inputs": list(job.paths), "lake": str(lake), "job": job.name}
    return {**where, **options, "settings": settings}


class LakeChangedError(UsageError):
    def __init__(self, project: Project) -> None:
        super().__init__(
            f"{project.config}: its lake is now {project.own_lake}, and `serve` still runs in "
            f"{project.lake}; restart it"
        )
        self.project = project


def keep_as_last_good(content: bytes) -> None:
    os.environ[_LAST_GOOD] = base64.b64encode(zlib.compress(content)).decode()


def load_served(
    path: Path,
    lake: Path,
    own_lake: Path | None,
    only: Sequence[str] = (),
    content: bytes | None = None,
    was_good: bool = False,
) -> Project:
    """The config for a `serve` that runs in `lake`, and began when the config's was `own_lake`."""
    project = load(path, only=only, lake=lake, content=content, was_good=was_good)
    if lake == own_lake != project.own_lake:
        raise LakeChangedError(project)
    return project


def _flat(parameters: dict[str, Any]) -> dict[str, Any]:
    flat = dict(parameters)
    for group in ("options", "settings"):
        flat |= flat.pop(group, None) or {}
    return as_json(flat)


def deployed_parameters(project: Project, declared: ConfigJob) -> dict[str, Any]:
    """The first job of a matrix stands for all of it. One that is broken shows no options."""
    parameters: dict[str, Any] = {"inputs": list(declared.inputs), "lake": str(project.lake)}
    options: type[Options] = ApplyOptions
    if declared.job:
        parameters, options = parameters_of(declared.job, project.lake), type(declared.job.options)
    elif declared.pipeline in RESERVED:
        options = loader_of(builtin.pipelines()[declared.pipeline]).options
    else:
        parameters["pipeline"] = declared.pipeline
    parameters["job"] = declared.declared_as
    defaults = {option.name: option.default for option in options.declared()}
    config = {
        "path": str(project.config),
        "own_lake": str(project.own_lake),
        "deployed": _flat(defaults | parameters),
    }
    return parameters | {"unattended": True, "config": config}


def project_of(
    pipeline: str, config: dict[str, Any], parameters: dict[str, Any], observer: Observer
) -> Project:
    """`parameters` are those of the flow run, and `config` is one of them."""
    path, name, lake = Path(config["path"]), parameters["job"], locate(parameters["lake"])
    own_lake = Path(config.get("own_lake", lake))
    try:
        project = load_served(path, lake, own_lake, [name])
    except UsageError as error:
        if _LAST_GOOD not in os.environ:
            raise
        observer.tell("warning", f"{name}: the last good config holds, because {error}")
        content = zlib.decompress(base64.b64decode(os.environ[_LAST_GOOD]))
        project = load_served(path, lake, own_lake, [name], content, was_good=True)

    deployed = config["deployed"]
    changed = {key: value for key, value in _flat(parameters).items() if value != deployed.get(key)}
    for key in ("job", "lake"):
        changed.pop(key, None)
    if not changed:
        return project
    paths = changed.pop("inputs", None)
    paths = [paths] if isinstance(paths, str) else paths

    def with_changes(job: Job) -> Job:
        if project.config_jobs[job.name].declared_as != name or job.pipeline.name != pipeline:
            return job  # it only follows
        own = job.paths if paths is None else paths
        new = job_of(job.pipeline, job.name, own, job.keys | changed, project=path.parent)
        return replace(new, after=job.after, model=job.model, model_sql=job.model_sql)

    jobs = list(map(with_changes, project.jobs))
    changed_jobs = {job.name: replace(project.config_jobs[job.name], job=job) for job in jobs}
    return replace(project, jobs=jobs, config_jobs={**project.config_jobs, **changed_jobs})
