"""Writing a table band by band, as `-- halo: N` in its header allows.

A *band* is a stretch of the grid's rows, its *halo* is the N rows above and below it, and a *seam*
is where two bands meet. Each band's query sees only the band and its halo, and only the band's own
rows of the result are kept. That is right only if the header's claim is, so some rows are computed
again in other bands, and compared.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import polars as pl

from gridlake.base.connection import Connection, borrowed
from gridlake.base.errors import AuditError, ModelError
from gridlake.base.text import identifier
from gridlake.engine import querying
from gridlake.engine.bands import CACHED_CELLS, Band, bands_of_height
from gridlake.engine.run import Run
from gridlake.engine.steps import ManifestUpdate
from gridlake.lake import views
from gridlake.spec import column_types, lineage
from gridlake.spec.model import Column, Model, Pipeline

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
class _BandedQuery:
    """Runs a table's query on one band at a time."""

    run: Run
    table: Model
    halo: int

    def _row_range(self, band: Band) -> tuple[int, int]:
        """Return a band's first and last row. The outermost also take any rows beyond the grid."""
        height, _ = self.run.tables.shape
        first = band.top if band.top else -_FAR
        last = band.bottom - 1 if band.bottom < height else _FAR
        return first, last

    def _own_rows(self, band: Band, rows: str) -> str:
        """Narrow the query `rows` to a band. Those whose `row` is null stay, to be refused."""
        first, last = self._row_range(band)
        return f'(from ({rows}\n) where "row" between {first} and {last} or "row" is null)'

    @contextmanager
    def _prepared(self, band: Band) -> Iterator[tuple[Connection, str]]:
        """Yield a connection that shows a band and its halo, and a query for the band's rows."""
        run, table = self.run, self.table
        first, last = self._row_range(band)
        first, last = first - self.halo, last + self.halo
        parts = dict(run.tables.parts)
        conditions = {}
        for source in map(run.pipeline.table, (*table.reads, *table.calls)):
            if _lies_on_the_grid(run.pipeline, source) and (row := source.column("row")):
                ranges = {row.name: (first, last)}
                parts[source.name] = run.tables.parts_within(source.name, ranges)
                conditions[source.name] = f'"row" between {first} and {last}'
        files = views.RunFiles(run.stamp, parts)
        with (
            querying.naming_file_in_errors(run.pipeline, table.path),
            borrowed(run.folder.parent, run.memory // run.threads, threads=1) as connection,
        ):
            band_views = querying.views_in(
                connection, run.pipeline, [files], alone=True, stamped=table.sees_stamp
            )
            band_views.only = conditions
            with querying.TableQuery(run, table, band_views).prepared():
                yield connection, self._own_rows(band, str(table.query))
            band_views.drop_macros()

    def write(self, band: Band) -> None:
        """Compute a band's rows, and write them as one part."""
        with self._prepared(band) as (connection, rows):
            frame = pl.concat(querying.read_in_parts(self.run, self.table, connection, rows))
        if frame.rename(str.lower)["row"].has_nulls():
            raise ModelError(
                f"{self.table.path}: it gives a null `row`, which lies in no band; "
                "leave such rows out, or take out the halo"
            )
        self.run.write(self.table.name, frame, band.number)

    def first_differing_row(self, band: Band) -> int | None:
        """Compute a band again, and return the first grid row that is not as it was written."""
        table = self.table
        row = table.column("row")
        assert row
        columns = querying.casts_to_declared_types(table.own_columns)
        are_alike = " and ".join(map(_is_alike, table.own_columns))
        parts = self.run.tables.parts_within(table.name, {row.name: self._row_range(band)})
        stored = self._own_rows(band, views.over_parts(table, parts))
        with self._prepared(band) as (connection, rows):
            [(first,)] = connection.execute(f"""
                with stored as materialized (select {columns} from {stored}),
                again as materialized (select {columns} from {rows}),
                lost as (from stored except all from again),
                gained as (from again except all from stored)
                select min("row") from (
                    from lost as one anti join gained as other on {are_alike}
                    union all
                    from gained as one anti join lost as other on {are_alike}
                )
            """).fetchall()
        return None if first is None else int(first)


def _is_alike(column: Column) -> str:
    """Return SQL that compares a column of the rows `one` and `other`.

    Floats need only be close, because a sum of them depends on the order of its terms.
    """
    name = identifier(column.name)
    left, right = f"one.{name}", f"other.{name}"
    is_same = f"{left} is not distinct from {right}"
    if column.type not in column_types.FLOATS:
        return is_same
    return f"({is_same} or abs({left} - {right}) <= 1e-6 * (abs({left}) + abs({right})) + 1e-9)"


def _bands_for_audit(bands: list[Band]) -> list[Band]:
    """Cut the whole grid again, into bands of another height."""
    height = bands[-1].bottom
    if bands[0].rows == 1:
        return bands_of_height(height, 3)
    rows = min(bands[0].rows // 2, height // _LEAST_BANDS_OF_AN_AUDIT)
    return bands_of_height(height, max(rows, 1))


def _bands_across_seams(bands: list[Band]) -> list[Band]:
    """Return a band of two rows across each of a few seams."""
    seams = [band.top for band in bands[1:]]
    stride = len(seams) // _SEAMS_CHECKED + 1
    return [Band(0, seam - 1, seam + 1) for seam in seams[::stride]]


def _check_halo(query: _BandedQuery, bands: list[Band]) -> None:
    """Raise AuditError if rows that were written in `bands` come out otherwise in other bands."""
    run, table = query.run, query.table
    if run.settings.audit:
        test_bands = _bands_for_audit(bands)
    else:
        test_bands = _bands_across_seams(bands)
        query = replace(query, halo=2 * query.halo + 8)  # so that those rows see further
    first_rows = run.map(f"halo of {table.name}", query.first_differing_row, test_bands)
    if differing := [row for row in first_rows if row is not None]:
        raise AuditError(
            f"{table.path}: its rows at row {differing[0]} change with the bands, so they depend "
            f"on more than its `halo: {table.halo}` allows, and nothing was published. Raise the "
            "halo, or take it out. If an aggregate depends on the order of its rows, give it an "
            "`order by`"
        )


def write_table(run: Run, table: Model) -> ManifestUpdate:
    """Write a table that declares a halo, band by band, and check that the halo is enough."""
    assert table.halo
    halo = querying.resolve_count(run, table.halo, table.path)
    if halo is None:
        raise ModelError(f"{table.path}: halo: the option {table.halo} needs a value")
    height, width = run.tables.shape
    # In thinner bands, most of the work would be for the halos.
    cells = max(CACHED_CELLS // 2, 8 * halo * width)
    bands = run.bands(height, width, _BYTES_PER_CELL, cells)
    run.map(table.name, _BandedQuery(run, table, halo).write, bands)
    if not table.is_volatile:
        _check_halo(_BandedQuery(run.refreshed(), table, halo), bands)
    return ManifestUpdate(work={f"{table.name}/bands": len(bands)})
