"""Prefect flows and schedules. `peel_flow`, `regions_flow` and `bingo_flow` are public."""

import os
from typing import TYPE_CHECKING

# Prefect reads these when it is imported. Nothing is to phone home.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
}.items():
    os.environ.setdefault(_name, _value)

__all__ = ["bingo_flow", "peel_flow", "regions_flow"]

if TYPE_CHECKING:
    from gridlake.flows.pipelines import bingo_flow, peel_flow, regions_flow
else:

    def __getattr__(name: str) -> object:
        """Import Prefect on first use: the process that only supervises a server needs none."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gridlake.flows import pipelines

        return getattr(pipelines, name)
