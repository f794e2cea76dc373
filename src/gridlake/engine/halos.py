"""Writing a table band by band, as `-- halo: N` in its header allows.

Each band's query sees only the rows of the grid within N of the band, and only its own rows of the
result are kept. That is right only if the header's claim is, so some rows are computed again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import polars as pl

from gridlake.base.connection import Connection, borrowed
from gridlake.base.errors import AuditError, ModelError
from gridlake.base.text import identifier
from gridlake.engine import querying
from gridlake.engine.run import CACHED_CELLS, Band, ManifestUpdate, Run, of_height
from gridlake.lake import views
from gridlake.spec import column_types, lineage
from gridlake.spec.model import Model, Pipeline

_BYTES_PER_CELL = 600  # for a join of each cell to its neighbours
_FAR = 2**62  # past any row
_SEAMS_CHECKED = 3  # in every run. `--audit` checks all rows
_LEAST_BANDS_OF_AN_AUDIT = 16


def _lies_on_the_grid(pipeline: Pipeline, table: Model) -> bool:
    """Whether a table's `row` and `col` are the grid's, and not those of a pattern or a kernel."""
    row, col = table.column("row"), table.column("col")
    if not (row and col and row.type in column_types.INTEGERS):
        return False
    for source in lineage.upstream(pipeline.by_full_name, [table]):
        is_lined_up = source.name in pipeline.inputs and source.is_a_grid_or_mask
        if is_lined_up or source.calls or source.name in ("cells", *pipeline.called):
            return True
    return False


@dataclass(frozen=True)
class _Banded:
    run: Run
    table: Model
    halo: int

    def _ends(self, band: Band) -> tuple[int, int]:
        """A band's first and last row. The outermost bands also take any rows past the rim."""
        height, _ = self.run.tables.shape
        return band.top if band.top else -_FAR, band.bottom - 1 if band.bottom < height else _FAR

    def _own_rows(self, band: Band, rows: str) -> str:
        first, last = self._ends(band)
        has_no_row = "" if band.top else ' or "row" is null'
        return f'(from ({rows}\n) where "row" between {first} and {last}{has_no_row})'

    @contextmanager
    def _computed(self, band: Band) -> Iterator[tuple[Connection, str]]:
        """A connection, and a query there for a band's rows."""
        run, table = self.run, self.table
        first, last = self._ends(band)
        first, last = first - self.halo, last + self.halo
        parts, only = dict(run.tables.parts), {}
        for read in map(run.pipeline.table, (*table.reads, *table.calls)):
            if _lies_on_the_grid(run.pipeline, read) and (row := read.column("row")):
                parts[read.name] = run.tables.parts_within(read.name, {row.name: (first, last)})
                only[read.name] = f'"row" between {first} and {last}'
        files = views.RunFiles(run.stamp, parts)
        with (
            querying.naming_file_in_errors(run.pipeline, table.path),
            borrowed(run.folder.parent, run.memory // run.threads, threads=1) as connection,
        ):
            shown = querying.views_in(connection, run.pipeline, [files], True, table.sees_stamp)
            shown.only = only
            with querying.TableQuery(run, table, shown).ready():
                yield connection, self._own_rows(band, str(table.query))
            shown.drop_macros()

    def write(self, band: Band) -> None:
        with self._computed(band) as (connection, rows):
            frame = pl.concat(querying.in_parts(self.run, self.table, connection, rows))
        self.run.write(self.table.name, frame, band.number)

    def differing_row(self, band: Band) -> int | None:
        """The first row of the grid in which a band now comes out otherwise than it was written."""
        table, row = self.table, self.table.column("row")
        assert row
        names = {identifier(column.name): column.type for column in table.own_columns}
        own = ", ".join(f"{name}::{kind} as {name}" for name, kind in names.items())
        are_alike = " and ".join(_is_alike(name, kind) for name, kind in names.items())
        parts = self.run.tables.parts_within(table.name, {row.name: self._ends(band)})
        stored = self._own_rows(band, views.over_parts(table, parts))
        with self._computed(band) as (connection, rows):
            [(first,)] = connection.execute(f"""
                with stored as materialized (select {own} from {stored}),
                again as materialized (select {own} from {rows}),
                lost as (from stored except all from again),
                gained as (from again except all from stored)
                select min("row") from (
                    from lost as one anti join gained as other on {are_alike}
                    union all
                    from gained as one anti join lost as other on {are_alike}
                )
            """).fetchall()
        return None if first is None else int(first)


def _is_alike(column: str, kind: str) -> str:
    """SQL that compares a column of two rows. A sum of floats depends on the order of its terms."""
    one, other = f"one.{column}", f"other.{column}"
    is_same = f"{one} is not distinct from {other}"
    if kind not in column_types.FLOATS:
        return is_same
    return f"({is_same} or abs({one} - {other}) <= 1e-6 * (abs({one}) + abs({other})) + 1e-9)"


def _check_the_claim(banded: _Banded, bands: list[Band]) -> None:
    run, table, height = banded.run, banded.table, bands[-1].bottom
    if run.settings.audit:
        rows = min(bands[0].rows // 2, height // _LEAST_BANDS_OF_AN_AUDIT) or 1
        others = of_height(height, 3 if bands[0].rows == 1 else rows)
    else:  # the rows on both sides of a few seams, which may then see further
        seams = [band.top for band in bands[1:]]
        seams = seams[:: len(seams) // _SEAMS_CHECKED + 1]
        others = [Band(0, seam - 1, seam + 1) for seam in seams]
        banded = replace(banded, halo=2 * banded.halo + 8)
    rows_found = run.map(f"halo of {table.name}", banded.differing_row, others)
    if differing := [row for row in rows_found if row is not None]:
        raise AuditError(
            f"{table.path}: its rows at row {differing[0]} change with the bands, so they depend "
            f"on more than its `halo: {table.halo}` allows, and nothing was published. Raise the "
            "halo, or take it out. If an aggregate depends on the order of its rows, give it an "
            "`order by`"
        )


def write_table(run: Run, table: Model) -> ManifestUpdate:
    assert table.halo
    if (halo := querying.count_of(run, table.halo, table.path)) is None:
        raise ModelError(f"{table.path}: halo: the option {table.halo} needs a value")
    height, width = run.tables.shape
    # In thinner bands, most of the work would be for the halos.
    cells = max(CACHED_CELLS // 2, 8 * halo * width)
    bands = run.bands(height, width, _BYTES_PER_CELL, cells)
    run.map(table.name, _Banded(run, table, halo).write, bands)
    if not table.is_volatile:  # a new copy of the run sees the parts that have been written
        _check_the_claim(_Banded(replace(run), table, halo), bands)
    return ManifestUpdate(work={f"{table.name}/bands": len(bands)})
