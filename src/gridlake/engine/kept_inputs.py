"""Loading a *kept input*: one whose file has gone, and that its job keeps in the tables.

Its run holds all that was read from the file. So when the job's rules or its pipeline change, the
input is loaded from that run's tables, and is then computed like any other.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gridlake.base.errors import InputError
from gridlake.engine.bands import CACHED_CELLS
from gridlake.engine.job import Job, options_of_inputs
from gridlake.engine.run import Run
from gridlake.engine.source import LOST_PLACE, Source
from gridlake.engine.stored_tables import StoredTables
from gridlake.lake import parquet, verify
from gridlake.lake.records import Manifest
from gridlake.lake.store import Lake
from gridlake.readers import placing
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading
from gridlake.readers.symbols import Check
from gridlake.spec.options import GridOptions, Limits

_NOTE = "its file has gone, so it was computed from the cells that the lake keeps"


def changed_reading_options(job: Job, run: Manifest) -> list[str]:
    """Return the options that have changed since a run, and that need its file to be read again."""
    rules = {*job.options.rules, *job.option_values, *options_of_inputs(job.pipeline)}
    return [name for name in job.changes_since(run.parameters) if name not in rules]


@dataclass(frozen=True, kw_only=True)
class KeptSource(Source):
    """A source that reads a kept input from the tables of its run, in place of its file."""

    lake: Lake
    run: Manifest

    @classmethod
    def of(cls, lake: Lake, run: Manifest) -> "KeptSource":
        """Make the source for the input of a run in the lake."""
        return cls(
            path=Path(run.input),
            content_hash=run.content_hash or "",
            sidecar_hash=run.sidecar_hash,
            lake=lake,
            run=run,
        )

    def confirm(self) -> None:
        """Do nothing, because a published run never changes."""

    @property
    def may_be_compressed(self) -> bool:
        """Always true, because the cells are kept as Parquet."""
        return True

    @property
    def can_be_copied(self) -> bool:
        """Always false, because there is no file to copy."""
        return False

    def reading(self, limits: Limits) -> Reading:
        """Start a reading with what the run recorded of its file, and a note that it has gone."""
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
        """Lay one column of a table of cells out on the run's grid."""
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
        """Return the grid as it was loaded, with its no-data and its classes already applied."""
        if self.run.form.get("format") == "lines":
            raise InputError("its file has gone, and its run kept only its lines")
        grid = self.grid_of("cells", "value", scratch, reading.limits, value_type)
        is_numeric = grid.numeric and self.run.form.get("format") != "chars"
        grid = replace(grid, numeric=is_numeric, palette=self.run.form.get("palette", {}))
        return placing.as_if_read(grid, options, check)

    def copy(self, table: str, run: Run) -> None:
        """Copy one of the kept run's tables to a new run.

        If the kept run lacks a table that the new one must store, it is written with no rows.
        """
        columns = [column.name for column in run.pipeline.tables[table].own_columns]
        was_stored = table in self.tables.parts
        if was_stored:
            run.write_parts(table, parquet.frames(self.tables.parts[table], columns, CACHED_CELLS))
        if not (run.draft / table).exists() and (was_stored or table in run.stores):
            run.write_no_rows(table)
