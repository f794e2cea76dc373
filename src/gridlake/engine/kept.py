"""An input whose file has gone, and that its job keeps.

Its run holds all that was read from the file. So when the job's rules or its pipeline change, the
input is loaded from that run's tables, and is then computed like any other.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from gridlake.base.errors import InputError
from gridlake.engine.job import Job
from gridlake.engine.run import CACHED_CELLS, Run, StoredTables, evenly
from gridlake.engine.source import Source
from gridlake.geo.georeference import Georeference
from gridlake.lake import parquet, verify
from gridlake.lake.records import Manifest
from gridlake.lake.store import Lake
from gridlake.readers.builder import Check, Grid, plain_number
from gridlake.readers.reading import Reading, Spool, check_size
from gridlake.readers.text import are_numbers
from gridlake.spec.options import GridOptions, Limits

_NOTE = "its file has gone, so it was computed from the cells that the lake keeps"


def changes_in_reading(job: Job, run: Manifest) -> list[str]:
    """The options that have changed since a run, and that only its file could follow."""
    rules = {*job.options.rules, *job.own_values}
    return [name for name in job.changes_since(run.parameters) if name not in rules]


@dataclass(frozen=True)
class KeptSource(Source):
    lake: Lake
    run: Manifest

    @classmethod
    def of(cls, lake: Lake, run: Manifest) -> "KeptSource":
        return cls(
            path=Path(run.input),
            sidecars=(),
            states=[],
            seen_at=0,
            content_hash=run.content_hash or "",
            sidecar_hash=run.sidecar_hash,
            is_raster=False,
            lake=lake,
            run=run,
        )

    def confirm(self) -> None:
        """A run never changes."""

    @property
    def may_be_compressed(self) -> bool:
        return True

    @property
    def can_be_copied(self) -> bool:
        return False

    def reading(self, limits: Limits) -> Reading:
        return Reading(self.path, limits, form=dict(self.run.form), notes=[_NOTE])

    @cached_property
    def tables(self) -> StoredTables:
        """The run's tables, once they are known to be as they were written."""
        verify.require_whole(self.lake, self.run)
        return StoredTables(self.lake.files(self.run).parts)

    def spooled(self, table: str, column: str, spool: Spool) -> list[str | None]:
        """Fill a spool with a code for each cell's text in a table. Gives the texts by code."""
        distinct = self.tables.scan(table).select(pl.col(column).unique().drop_nulls())
        texts = distinct.collect(engine="streaming").to_series().sort()
        codes = pl.col(column).cast(pl.Enum(texts)).to_physical().cast(pl.UInt32) + 1
        height, width = self.tables.shape
        for band in evenly(height, max(1, CACHED_CELLS // width)):
            spool.append(self.tables.grid(table, codes.fill_null(0), band, halo=0)[:, 1:-1])
        return [None, *texts]

    def grid(self, run: Run, options: GridOptions, check: Check | None = None) -> Grid:
        """The grid as it was loaded, with its no-data and its classes."""
        check_size(*self.tables.shape, run.settings)
        spool = Spool(run.folder / "grid", run.settings)
        values = self.spooled("cells", "value", spool)
        texts = [value for value in values if value is not None]
        for cause in map(check, texts) if check else ():
            if cause:
                raise InputError(cause)
        place = Georeference.of_columns(self.tables.parameters)
        are_plain_numbers = are_numbers(texts) and all(plain_number(text) == text for text in texts)
        return Grid(
            spool=spool,
            columns=range(spool.width),
            values=values,
            recode=None,
            numeric=are_plain_numbers and self.run.form.get("format") != "chars",
            georeference=Georeference(place.transform, place.crs, options.is_planar),
            unused_nodata=[],
            palette=self.run.form.get("palette", {}),
            largest=None,
            transparent=(),
            is_lossy=False,
            is_raster=False,
            fills=(),
            corners=(),
        )

    def copy(self, table: str, run: Run) -> None:
        """Give a new run one of this run's tables, or an empty one if it must have that."""
        columns = [column.name for column in run.pipeline.tables[table].own_columns]
        if table in self.tables.parts:
            run.write_parts(table, parquet.frames(self.tables.parts[table], columns, CACHED_CELLS))
        if not (run.draft / table).exists() and (table in self.tables.parts or table in run.stores):
            run.write_no_rows(table)
