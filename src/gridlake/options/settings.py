"""The options of every pipeline. None of them changes a table's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gridlake.options.declaring import (
    DURATION,
    FILES,
    NAMES,
    SECONDS,
    SIZE,
    SWITCH,
    TIME_LIMIT,
    Options,
    one_of,
    option,
    text,
    whole,
)

Engine = Literal["polars", "sql"]


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    """Past these a file is refused, so that a small one cannot claim the machine."""

    max_cells: int = option(1_000_000_000, whole(1, 2**62), "The most cells in an input.")
    max_values: int = option(1_000_000, whole(1), "The most distinct values in a grid.")
    max_value_length: int = option(1000, whole(1), "The most characters in a cell.")
    max_line_length: int = option("16MB", SIZE, "The longest line of text.")
    max_unpacked: int = option("4GB", SIZE, "The most that a gzip or Parquet file may unpack to.")


@dataclass(frozen=True, kw_only=True)
class Settings(Limits):
    engine: Engine = option("polars", one_of("polars", "sql"), "Same tables; polars is faster.")
    store: Sequence[str] = option((), NAMES, "Views to store as Parquet too, such as sides,fences.")
    checks: Sequence[str] = option((), FILES, "SQL files that check each run. Repeatable.")
    audit: bool = option(False, SWITCH, "Run the thorough audits too.")
    timeout: float | None = option(None, TIME_LIMIT, "Fail an input that takes longer.")
    force: bool = option(False, SWITCH, "Compute again even if nothing has changed.")
    prefect: bool = option(
        False, SWITCH, "Run as a Prefect flow, on a server of its own if none is set."
    )
    memory: int | None = option(None, SIZE, "Such as 2GB. Default: half of what is free.")
    band_rows: int | None = option(
        None, whole(1), "Rows (or boards) to a band. Default: what fits."
    )
    dask: str | None = option(
        None, text("a scheduler's address or 'local'", "ADDRESS"), "A Dask scheduler, or 'local'."
    )
    dask_timeout: int = option(20, whole(1), "Seconds to wait for Dask.")
    on_missing: Literal["keep", "retire"] | None = option(
        None,
        one_of("keep", "retire"),
        "What to do with the job's inputs that it no longer finds. In a config: keep.",
    )
    retain: float | None = option(
        None, DURATION, "Prune the job's runs that ended this long ago, such as 90d."
    )
    settle: float = option(0, SECONDS, "How long a file must have been at rest.")
