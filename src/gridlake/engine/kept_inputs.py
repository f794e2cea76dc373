"""An input whose file has gone, and that its job keeps.

Its run holds all that was read from the file. So when the job's rules or its pipeline change, the
input is loaded from that run's tables, and is then computed like any other.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gridlake.base.errors import InputError
from gridlake.engine.job import Job, options_of_inputs
from gridlake.engine.run import CACHED_CELLS, Run, StoredTables
from gridlake.engine.source import LOST_PLACE, Source
from gridlake.lake import parquet, verify
from gridlake.lake.records import Manifest
from gridlake.lake.store import Lake
from gridlake.readers import placing
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading
from gridlake.readers.symbols import Check
from gridlake.spec.options import GridOptions, Limits

_NOTE = "its file has gone, so it was computed from the cells that the lake keeps"


def changes_in_reading(job: Job, run: Manifest) -> list[str]:
    """The options that have changed since a run, and that only its file could follow."""
    rules = {*job.options.rules, *job.option_values, *options_of_inputs(job.pipeline)}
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
        form = dict(self.run.form)
        return Reading(self.path, limits, form=form, notes=[_NOTE], lost_place=form.get(LOST_PLACE))

    @cached_property
    def tables(self) -> StoredTables:
        """The run's tables, once they are known to be as they were written."""
        verify.require_undamaged_run(self.lake, self.run)
        return StoredTables(self.lake.files(self.run).parts)

    def grid_of(
        self, table: str, column: str, scratch: Path, limits: Limits, value_type: str = "varchar"
    ) -> Grid:
        """One column of a table of cells, on the run's grid."""
        frames = parquet.frames(self.tables.parts[table], ["row", "col", column], CACHED_CELLS)
        return placing.grid_of(frames, self.tables.extent, scratch / table, limits, value_type)

    def grid(
        self,
        reading: Reading,
        scratch: Path,
        options: GridOptions,
        check: Check | None = None,
        value_type: str = "varchar",
    ) -> Grid:
        """The grid as it was loaded, with its no-data and its classes."""
        if self.run.form.get("format") == "lines":
            raise InputError("its file has gone, and its run kept only its lines")
        grid = self.grid_of("cells", "value", scratch, reading.limits, value_type)
        is_numeric = grid.numeric and self.run.form.get("format") != "chars"
        grid = replace(grid, numeric=is_numeric, palette=self.run.form.get("palette", {}))
        return placing.as_if_read(grid, options, check)

    def copy(self, table: str, run: Run) -> None:
        """Give a new run one of this run's tables, or an empty one if it must have that."""
        columns = [column.name for column in run.pipeline.tables[table].own_columns]
        if table in self.tables.parts:
            run.write_parts(table, parquet.frames(self.tables.parts[table], columns, CACHED_CELLS))
        if not (run.draft / table).exists() and (table in self.tables.parts or table in run.stores):
            run.write_no_rows(table)
