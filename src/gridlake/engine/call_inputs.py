"""The input of a called pipeline: some tables of the run that calls it. See calls.py."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from gridlake.base.errors import InputError
from gridlake.engine.run import Run
from gridlake.engine.source import LOST_PLACE, Source
from gridlake.engine.steps import ManifestUpdate
from gridlake.readers import placing
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading
from gridlake.readers.symbols import Check
from gridlake.spec.model import Call, Model
from gridlake.spec.options import GridOptions, Limits


@dataclass(frozen=True, kw_only=True)
class CalledSource(Source):
    """A source that gives a callee its caller's tables in place of a file."""

    caller: Run
    call: Call
    values: Sequence[object]  # what the caller's steps have returned

    @classmethod
    def of(cls, caller: Run, call: Call, values: Sequence[object]) -> "CalledSource":
        """Make the source of a call, from the tables that the caller has written so far."""
        return cls(
            path=Path(call.name),
            caller=caller.refreshed(),
            call=call,
            values=values,
        )

    def reading(self, limits: Limits) -> Reading:
        """Start a reading that knows why the caller's georeference was lost, if it was."""
        forms = (value.form for value in self.values if isinstance(value, ManifestUpdate))
        causes = [form[LOST_PLACE] for form in forms if LOST_PLACE in form]
        return Reading(self.path, limits, lost_place=causes[0] if causes else None)

    @property
    def has_the_same_cells(self) -> bool:
        """Whether the callee's `cells` are the caller's, row for row."""
        caller_types = [column.type for column in self.caller.pipeline.tables["cells"].columns]
        callee_types = [column.type for column in self.call.callee.tables["cells"].columns]
        return self.call.grid == "cells" and caller_types == callee_types

    def link_cells(self, run: Run) -> None:
        """Give the callee's run its `cells`, as symbolic links to the caller's parts."""
        (run.draft / "cells").mkdir()
        for part in self.caller.tables.parts["cells"]:
            os.symlink(os.path.abspath(part), run.draft / "cells" / os.path.basename(part))

    def grid_of(self, table: Model, scratch: Path, value_type: str) -> Grid:
        """Lay one of the caller's tables out on the caller's grid.

        If the table has no column `value`, each of its cells is 1.
        """
        tables = self.caller.tables
        frames: Iterable[pl.DataFrame] = tables.rows(table, "row", "col", "value")
        if table.column("value") is None:
            frames = (frame.with_columns(value=True) for frame in frames)
        try:
            return placing.grid_of(frames, tables.extent, scratch, self.caller.settings, value_type)
        except InputError as error:
            raise InputError(f"{table.path} gives {error.cause}") from error

    def grid(
        self,
        reading: Reading,
        scratch: Path,
        options: GridOptions,
        check: Check | None = None,
        value_type: str = "varchar",
    ) -> Grid:
        """Return the grid that the call passes, as if it had been read from a file."""
        loaded_grids = [value for value in self.values if isinstance(value, Grid)]
        if loaded_grids and self.has_the_same_cells:
            [grid] = loaded_grids
            is_numeric = grid.numeric and placing.are_plain_numbers(grid.values)
            grid = replace(grid, numeric=is_numeric, unused_nodata=())
        else:
            grid = self.grid_of(self.caller.pipeline.tables[self.call.grid], scratch, value_type)
        return placing.as_if_read(grid, options, check)
