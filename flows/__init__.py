"""The order of the work, and the Prefect flows that run it.

A project has jobs. A job runs one pipeline on its inputs, and each input that is new or has changed
gets a run in the lake. Read these two first:

project.py    a project: each job's inputs, then the models, the checks, the export and the alerts
batch.py      a few inputs: load, transform, audit and publish

Those two are plain Python. They hand each piece of work to an executor, which makes it a call
(executor.py), a Prefect task or a task on Dask (prefect/). There are three ways in:

launch.py     a command or a call from Python, with or without Prefect
pipelines.py  the public Prefect flows, such as `project_flow`
schedules.py  `gridlake serve`, which starts a job's flow at each tick of its schedule
"""

from typing import TYPE_CHECKING, Any

import gridlake.flows.prefect  # noqa: F401  (turns telemetry off before Prefect is imported)

if TYPE_CHECKING:
    from prefect import Flow

    project_flow: Flow[..., Any]
    apply_flow: Flow[..., Any]
    peel_flow: Flow[..., Any]
    regions_flow: Flow[..., Any]
    windows_flow: Flow[..., Any]
    bingo_flow: Flow[..., Any]

__all__ = ["apply_flow", "bingo_flow", "peel_flow", "project_flow", "regions_flow", "windows_flow"]


def __getattr__(name: str) -> "Flow[..., Any]":
    """Import Prefect on first use, because that takes seconds."""
    if not name.endswith("_flow"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gridlake.flows import pipelines

    flow: Flow[..., Any] = getattr(pipelines, name)
    return flow
