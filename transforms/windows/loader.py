"""windows: measure the landscape in a moving window around each cell."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.base.text import quoted
from gridlake.engine import grids, ground_scale
from gridlake.engine.bands import check_budget
from gridlake.engine.job import Job, Loader
from gridlake.engine.kept_inputs import KeptSource
from gridlake.engine.results import WindowsSummary
from gridlake.engine.run import Run
from gridlake.engine.source import Source
from gridlake.engine.steps import ManifestUpdate, step
from gridlake.geo import circles, distortion
from gridlake.geo.georeference import Extent
from gridlake.readers.builder import Grid
from gridlake.readers.classes import Classes
from gridlake.readers.reading import Reading
from gridlake.spec.options import WindowsOptions
from gridlake.transforms.windows.budget import require_spans_to_fit
from gridlake.transforms.windows.figures import rasters
from gridlake.transforms.windows.landscape_metrics import BYTES_PER_WINDOW


def _classified(
    run: Run, job: Job, options: WindowsOptions, source: Source, reading: Reading
) -> Grid:
    grid = source.grid(reading, run.folder, options)
    reading.notes += grids.unused_nodata_notes(grid)
    table = Classes(grid, grids.class_entries(job))
    if not options.all_classes and (doubt := grids.why_not_classes(table)):
        raise InputError(doubt)
    if table.entries:
        grid = table.applied(reading.notes)
    if grid.georeference.unit is None:
        reading.notes.append("the grid has no unit, so the metrics take it to be in metres")
    return grid


def _with_its_scale(grid: Grid, options: WindowsOptions, reading: Reading) -> Grid:
    """Refuses a map on which the windows cannot be right. Where they are, all their figures are."""
    scale, refusal = ground_scale.assess(grid, reading)
    if refusal:
        raise InputError(refusal)
    grid = ground_scale.with_scale(grid, scale)
    distortion.require_circles(grid.georeference)
    if options.square:
        distortion.require_rectangles(grid.georeference, "--square")
    if scale:
        width, height = grid.georeference.sides
        reading.notes.append(
            "its projection distorts here, so the map is measured with its scale on the ground, "
            f"where a cell is {width:.5g} by {height:.5g} m"
        )
    return grid


def _survey(grid: Grid, step: int) -> tuple[list[str], int]:
    """The classes that some cell has, and the cells that get windows."""
    is_present, centres = np.zeros(len(grid.values), bool), 0
    for top, codes in grid.pieces():
        is_present[codes.ravel()] = True
        centres += int(np.count_nonzero(codes[-top % step :: step, ::step]))
    return sorted(str(grid.values[code]) for code in np.flatnonzero(is_present) if code), centres


def _chosen(
    job: Job, options: WindowsOptions, grid: Grid, present: list[str], notes: list[str]
) -> list[str]:
    """The classes of --value. Commas separate them, unless the whole text is a known class."""
    if options.value is None:
        return present
    spelt = str if options.classes else grid.spelling
    known = {*present, *(entry.name for entry in grids.class_entries(job))}
    names: set[str] = set()
    for text in [options.value] if isinstance(options.value, str) else options.value:
        parts = [part.strip() for part in text.split(",")]
        is_a_list = len(parts) > 1 and all(parts) and spelt(text) not in known
        names.update(map(spelt, parts if is_a_list else [text]))
    chosen = sorted(names)
    notes += [f"no cell has the class {quoted(name)}" for name in chosen if name not in present]
    return chosen


def _shapes(extent: Extent, rows: Array, radius: float, is_square: bool) -> pl.DataFrame:
    """The spans of the windows in some rows. On the plane they are the same in each."""
    centres = rows if extent.graticule else rows[:1]
    alike = np.ones(len(centres))
    reached = circles.spans(extent, alike / 2, centres + 0.5, alike * radius)
    centre, is_held = centres[reached.circle], reached.first <= reached.last
    columns = {
        "row": centre,
        "down": reached.row - centre,
        "west": reached.first,
        "east": reached.last,
    }
    spans = pl.DataFrame(columns).filter(is_held).cast(pl.Int32)
    if is_square:
        downs = pl.int_range(pl.min("down"), pl.max("down") + 1, dtype=pl.Int32)
        squares = spans.group_by("row", maintain_order=True)
        spans = squares.agg(downs.alias("down"), pl.min("west"), pl.max("east")).explode("down")
    if not extent.graticule:
        every_row = pl.DataFrame({"row": rows}).cast(pl.Int32)
        spans = every_row.join(spans.drop("row"), how="cross", maintain_order="left_right")
    return spans.with_columns(radius=radius)


def _row_sizes(extent: Extent, most_cells: int) -> pl.DataFrame:
    """The weights of a window's cells add up within 64 bits."""
    if extent.graticule:
        sizes = pl.DataFrame(extent.graticule.row_sizes(extent.height))
        share = pl.col("cell_area") / pl.max("cell_area")
        return sizes.with_columns(weight=(share * (2**62 // most_cells)).ceil().cast(pl.Int64))
    widths, heights = extent.cell_sides
    return pl.DataFrame({"row": np.arange(extent.height)}).with_columns(
        cell_area=extent.georeference.cell_area, weight=1, bottom_face=widths, side_face=heights
    )


def _refuse_too_many(centres: int, radii: Sequence[float], classes: int, most: int) -> None:
    if (rows := centres * len(radii) * (1 + classes)) > most:
        raise InputError(
            f"it would write {rows:,} rows, which is over the limit of {most:,}; give --step N for "
            "every Nth row and column, or --value for fewer classes, or raise --max-cells"
        )


@step(writes=["parameters", "classes", "row_sizes", "spans"])
def load(
    run: Run, job: Job, options: WindowsOptions, source: Source
) -> tuple[Grid, ManifestUpdate]:
    reading, radii = source.reading(run.settings), options.radius or ()
    notes = reading.notes
    if isinstance(source, KeptSource):
        grid = source.grid(reading, run.folder, options)
    else:
        grid = _classified(run, job, options, source, reading)
    grid = _with_its_scale(grid, options, reading)
    present, centres = _survey(grid, options.step)
    chosen, extent = _chosen(job, options, grid, present, notes), grid.extent
    _refuse_too_many(centres, radii, len(chosen), run.settings.max_cells)

    rows = np.arange(0, grid.height, options.step)
    require_spans_to_fit(run.settings.memory, extent, radii, len(rows))
    spans = pl.concat(_shapes(extent, rows, radius, options.square) for radius in radii)
    sizes = spans.group_by("radius", "row").agg(
        cells=(pl.col("east").cast(pl.Int64) - pl.col("west") + 1).sum(), rows=pl.len()
    )
    for radius in sizes.group_by("radius").max().filter(cells=1)["radius"].sort():
        notes.append(
            f"a window of --radius {radius:.12g} holds only its own cell; radii are metres"
        )
    most_cells, most_rows = sizes.select(pl.max("cells", "rows")).row(0)
    notes += check_budget(
        run.settings.memory, grid.height, grid.width, BYTES_PER_WINDOW // 8, most_rows
    )
    run.write("spans", spans)
    run.write("row_sizes", _row_sizes(extent, most_cells))
    run.write("classes", {"value": pl.Series(chosen, dtype=pl.String)})
    cols_around = round(extent.graticule.cols_around) if extent.graticule else None
    grids.write_parameters(
        run, grid, step=options.step, square=options.square, cols_around=cols_around
    )
    if grid.palette:
        reading.form["palette"] = grid.palette
    return grid, ManifestUpdate(form=reading.form, notes=notes)


LOADER = Loader(
    WindowsOptions,
    WindowsSummary,
    grids.with_steps_in(__name__),
    grids.parameters,
    needs=("radius",),
    rasters=rasters,
)
