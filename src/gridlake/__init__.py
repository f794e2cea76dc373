"""Peel grids, measure regions and settle bingo, into a Parquet lake to query with SQL.

What is named here, and the flows in `gridlake.flows`, is public. All else may change.
"""

from typing import TYPE_CHECKING

from gridlake._version import VERSION
from gridlake.base.errors import (
    AuditError,
    CheckError,
    GridlakeError,
    GridlakeWarning,
    InputError,
    LakeError,
    ModelError,
    ServiceError,
    UsageError,
)
from gridlake.engine.results import (
    BingoSummary,
    Failure,
    PeelSummary,
    RegionsSummary,
    Result,
    WindowsSummary,
)

__version__ = VERSION
__all__ = [
    "AuditError",
    "BingoSummary",
    "CheckError",
    "Failure",
    "GridlakeError",
    "GridlakeWarning",
    "InputError",
    "LakeError",
    "ModelError",
    "PeelSummary",
    "RegionsSummary",
    "Result",
    "ServiceError",
    "UsageError",
    "WindowsSummary",
    "apply",
    "batch",
    "bingo",
    "connect",
    "peel",
    "regions",
    "windows",
]

if TYPE_CHECKING:
    from gridlake.api import apply, batch, bingo, connect, peel, regions, windows
else:

    def __getattr__(name: str) -> object:
        """Import the engines on first use, so that `gridlake --help` does not wait for them."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gridlake import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
