"""The project of a tick of `serve`: its job and that job's followers, as the config has them now.

A scheduled flow run holds the parameters of the time when it was scheduled, which may be out of
date. So those count only where someone has changed them, as for a custom run from the UI.
"""

import base64
import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gridlake.base.errors import UsageError
from gridlake.engine.job import Job, as_json
from gridlake.engine.observer import Observer
from gridlake.engine.pipelines import job_of
from gridlake.flows.parameters import parameters_of
from gridlake.lake.location import locate
from gridlake.project.config import export_section, load
from gridlake.project.definition import Project

# The runs' processes inherit it. It is not a file in the lake, because a config may hold secrets.
_LAST_GOOD = "GRIDLAKE_LAST_GOOD_CONFIG"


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
) -> Project:
    """The config for a `serve` that runs in `lake`, and began when the config's was `own_lake`."""
    project = load(path, only=only, lake=lake, content=content)
    if lake == own_lake != project.own_lake:
        raise LakeChangedError(project)
    return project


def _flat(parameters: dict[str, Any]) -> dict[str, Any]:
    flat = dict(parameters)
    for group in ("options", "settings"):
        flat |= flat.pop(group, None) or {}
    return as_json(flat)


def deployed_parameters(project: Project, job: Job) -> dict[str, Any]:
    parameters = parameters_of(job, project.lake) | {
        "models": str(project.models) if project.models else None,
        "export": vars(project.export) if project.export else None,
    }
    defaults = {each.name: each.default for each in job.options.declared()}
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
        project = load_served(path, lake, own_lake, [name], content)

    deployed = config["deployed"]
    changed = {key: value for key, value in _flat(parameters).items() if value != deployed.get(key)}
    for key in ("job", "lake"):
        changed.pop(key, None)
    if "models" in changed:
        models = changed.pop("models")
        project = replace(project, models=Path(models).expanduser() if models else None)
    if "export" in changed:
        export = changed.pop("export")
        project = replace(project, export=export_section(export) if export else None)
    own, *followers = project.jobs
    if changed and own.pipeline.name == pipeline:
        paths = changed.pop("inputs", own.paths)
        paths = [paths] if isinstance(paths, str) else paths
        job = job_of(own.pipeline, name, paths, own.keys | changed, project=path.parent)
        project = replace(
            project, jobs=[replace(job, after=own.after, model=own.model), *followers]
        )
    return project
