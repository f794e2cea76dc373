"""A callee's input: some tables of the run that calls it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from gridlake.base.errors import InputError
from gridlake.engine.run import ManifestUpdate, Run
from gridlake.engine.source import LOST_PLACE, Source
from gridlake.readers import placing
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading
from gridlake.readers.symbols import Check
from gridlake.spec.model import Call, Model
from gridlake.spec.options import GridOptions, Limits


@dataclass(frozen=True)
class CalledSource(Source):
    caller: Run
    call: Call
    values: Sequence[object]  # what the caller's steps have returned

    @classmethod
    def of(cls, caller: Run, call: Call, values: Sequence[object]) -> "CalledSource":
        return cls(Path(call.name), (), [], 0, "", None, False, replace(caller), call, values)

    def reading(self, limits: Limits) -> Reading:
        forms = (value.form for value in self.values if isinstance(value, ManifestUpdate))
        causes = [form[LOST_PLACE] for form in forms if LOST_PLACE in form]
        return Reading(self.path, limits, lost_place=causes[0] if causes else None)

    @property
    def has_the_same_cells(self) -> bool:
        """Whether the callee's `cells` are the caller's, row for row."""
        own, theirs = self.caller.pipeline.tables["cells"], self.call.callee.tables["cells"]
        types = [[column.type for column in table.columns] for table in (own, theirs)]
        return self.call.grid == "cells" and types[0] == types[1]

    def link_cells(self, run: Run) -> None:
        (run.draft / "cells").mkdir()
        for part in self.caller.tables.parts["cells"]:
            os.symlink(os.path.abspath(part), run.draft / "cells" / os.path.basename(part))

    def grid_of(self, table: Model, scratch: Path, value_type: str) -> Grid:
        """One of the caller's tables on the run's grid. With no `value`, each of its cells is 1."""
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
        at_hand = [value for value in self.values if isinstance(value, Grid)]
        if at_hand and self.has_the_same_cells:
            [grid] = at_hand
            is_numeric = grid.numeric and placing.are_plain_numbers(grid.values)
            grid = replace(grid, numeric=is_numeric, unused_nodata=())
        else:
            grid = self.grid_of(self.caller.pipeline.tables[self.call.grid], scratch, value_type)
        return placing.as_if_read(grid, options, check)
