"""The order of the work, and the Prefect flows that run it.

project.py   a project's run: each job's changed inputs, then the models, the export and the alerts
batch.py     a few inputs' runs: load, transform, audit and publish

Those two are plain Python. They hand each piece of work to an executor, which makes it a call
(executor.py), a Prefect task or a task on Dask (prefect/). pipelines.py has the public flows.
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

    found: Flow[..., Any] = getattr(pipelines, name)
    return found
