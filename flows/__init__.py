"""Prefect flows and schedules. Each pipeline has a public flow, such as `peel_flow`."""

from typing import TYPE_CHECKING, Any

import gridlake.services  # noqa: F401  (turns telemetry off before Prefect is imported)

if TYPE_CHECKING:
    from prefect import Flow

    peel_flow: Flow[..., Any]
    regions_flow: Flow[..., Any]
    bingo_flow: Flow[..., Any]

__all__ = ["bingo_flow", "peel_flow", "regions_flow"]


def __getattr__(name: str) -> "Flow[..., Any]":
    """Import Prefect on first use, because that takes seconds."""
    if not name.endswith("_flow"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gridlake.flows import pipelines

    return pipelines.__getattr__(name)
