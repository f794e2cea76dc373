"""regions: label the regions of a grid and measure them."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from gridlake.base import dense
from gridlake.base.errors import InputError
from gridlake.base.threads import in_threads
from gridlake.engine import grids, ground_scale
from gridlake.engine.bands import CACHED_CELLS, Band, check_budget
from gridlake.engine.job import Job, Loader
from gridlake.engine.kept_inputs import KeptSource
from gridlake.engine.querying import views_of
from gridlake.engine.results import RegionsSummary
from gridlake.engine.run import Run
from gridlake.engine.source import Source
from gridlake.engine.steps import ManifestUpdate, step
from gridlake.geo import distortion
from gridlake.geo.georeference import Extent
from gridlake.geo.scale import Scale
from gridlake.lake.parquet import Columns
from gridlake.readers.builder import Grid
from gridlake.readers.classes import Classes, Entry
from gridlake.readers.grid import read_grid
from gridlake.readers.reading import Reading
from gridlake.spec.options import RegionsOptions, metres
from gridlake.transforms.regions import report
from gridlake.transforms.regions.labels import BYTES_PER_CELL
from gridlake.zones.grid import ZonedGrid, survey

_METRICS = ("patch_metrics", "class_metrics", "landscape_metrics", "common_metrics")
_BEHIND_THE_METRICS = (
    *("cores", "separate_cores", "nearest", "class_adjacency", "ground_sizes", "shapes"),
)
# Releases up to 0.4 stored a refusal with these words for any map that needs a scale.
_REFUSED_FOR_ITS_PLANE = "% off here; reproject"


def _parameters(options: RegionsOptions) -> dict[str, Any]:
    """With the files' contents in place of their names. `metrics` changes no table's rows."""
    parameters = grids.parameters(options)
    del parameters["metrics"]
    if options.zones is not None:
        from gridlake.zones.layers import fingerprint

        parameters["zones"] = fingerprint(Path(options.zones).expanduser())
    return parameters


def _stores(options: RegionsOptions) -> list[str]:
    tables = [*_METRICS, *_BEHIND_THE_METRICS] if options.metrics else []
    if options.is_zoned:
        tables += ["zone_cells", "region_zones", "zone_windows", "zones"]
    if options.border:
        tables.append("map_cores")
    return tables


def _unit_notes(run: Run) -> list[str]:
    with views_of([run]) as views:
        views.provide(["regions.scale"])
        [(caveat,)] = views.connection.execute("select caveat from regions.scale").fetchall()
    return [caveat] if caveat else []


def _edge(options: RegionsOptions, extent: Extent) -> dict[str, object]:
    if isinstance(options.edge_depth, int):
        return {"edge_depth": options.edge_depth, "edge_metres": None}
    distortion.require_rectangles(extent.georeference, f"--edge-depth {options.edge_depth}")
    depth, side = metres(options.edge_depth) or 0, extent.longest_side()
    if side is None:
        raise InputError(
            "its cells are no rectangles of a known size, so give --edge-depth in cells"
        )
    if depth < side * (1 - 1e-9):
        raise InputError(
            f"--edge-depth {options.edge_depth} is under one cell, of up to {side:.6g} m, so cells "
            f"at the edge would be core; give at least {math.ceil(side)}m, or 1 for one cell"
        )
    return {"edge_depth": None, "edge_metres": depth}


def _has_metrics(run: Run) -> bool:
    return not run.stores.isdisjoint(_METRICS)


def _needs_metres(run: Run, options: RegionsOptions) -> bool:
    return _has_metrics(run) or bool(options.radius) or isinstance(options.edge_depth, str)


def _classified(
    run: Run, options: RegionsOptions, grid: Grid, entries: list[Entry], reading: Reading
) -> tuple[Grid, str | None]:
    """The grid in its classes, and why its values can have no metrics, if they cannot.

    That refuses a run which asks for shares. Any other only counts cells.
    """
    table = Classes(grid, entries)
    of_values = None if options.all_classes else grids.why_not_classes(table)
    if of_values and (_has_metrics(run) or options.is_zoned):
        raise InputError(of_values)
    return table.applied(reading.notes) if entries else grid, of_values


def _write_optional(run: Run, table: str, rows: Columns | None) -> None:
    """A table that only some maps have, unless `--store` asks for it."""
    if rows is not None:
        run.write(table, rows)
    elif table in run.stores:
        run.write_no_rows(table)


def _write_map_cores(run: Run, grid: ZonedGrid, options: RegionsOptions) -> None:
    from gridlake.zones.border import is_core

    def write(band: Band) -> None:
        cells = pl.DataFrame(dense.positions(band.top, band.rows, grid.width))
        core = is_core(grid, options.edge_depth, band.top, band.bottom)
        run.write("map_cores", cells.filter(core.ravel()), band.number)

    list(in_threads(write, run.bands(grid.height, grid.width, BYTES_PER_CELL), run.threads))


def _read_cells(
    run: Run,
    job: Job,
    options: RegionsOptions,
    source: Source,
    reading: Reading,
    scale: Scale | None = None,
) -> tuple[Grid, str | None]:
    """Read the map and its zones, and give what `_classified` does."""
    grid: Grid
    if options.is_zoned:
        from gridlake.zones.reading import read_zoned  # a plain run starts sooner without it

        # Zones are cut out only by a file of them, and so only from a map that is a file too.
        read = read_grid if options.zones else source.grid
        read_map = partial(read, reading, run.folder, options)
        grid = read_zoned(read_map, reading, run.folder, options, job.parameters["zones"], scale)
    else:
        grid = source.grid(reading, run.folder, options)
    _check_budget(run, grid, reading)
    if not options.zones:  # --nodata may be meant for a raster of zones
        reading.notes += grids.unused_nodata_notes(grid)
    return _classified(run, options, grid, grids.class_entries(job), reading)


def _read(
    run: Run, job: Job, options: RegionsOptions, source: Source, reading: Reading
) -> tuple[Grid, str | None]:
    """Read the map and find its scale. Also gives why it can have no metrics, if it cannot."""
    earlier_notes = list(reading.notes)
    grid, of_values = _read_cells(run, job, options, source, reading)
    scale, of_place = ground_scale.assess(grid, reading)
    if of_place and _needs_metres(run, options):
        raise InputError(of_place)
    grid = ground_scale.with_scale(grid, scale)
    if options.radius:
        distortion.require_circles(grid.georeference)
    has_border_in_metres = options.border and isinstance(options.edge_depth, str)
    if scale and grid.is_cut_out and (options.radius or has_border_in_metres):
        # The zones that were cut out on the plane told the scale. It changes their size in cells.
        reading.notes[:] = earlier_notes
        grid, of_values = _read_cells(run, job, options, source, reading, scale)
        grid = ground_scale.with_scale(grid, scale)
    zoned = grid if isinstance(grid, ZonedGrid) else None
    _write_optional(run, "zone_windows", survey(zoned, reading.notes) if zoned else None)
    return grid, of_values or of_place


def _check_budget(run: Run, grid: Grid, reading: Reading) -> None:
    reading.notes += check_budget(
        run.settings.memory, grid.height, grid.width, BYTES_PER_CELL, least_rows=5
    )


def _kept_zones(run: Run, grid: Grid, source: KeptSource) -> ZonedGrid:
    tables, of_zones = source.tables, source.grid_of("zone_cells", "zone", run.folder, run.settings)
    names = of_zones.values
    windows, cut_from = pl.DataFrame({"zone": names[1:]}, {"zone": pl.String}), None
    if tables.parameters.get("is_cut_out"):
        windows = windows.join(tables.scan("zone_windows").collect(), "zone", maintain_order="left")
        # Of the map's own size, only its height still counts, and only on the ellipsoid.
        rows = tables.scan("row_sizes").collect().height if "row_sizes" in tables.parts else 0
        cut_from = Extent(rows or grid.height, grid.width, grid.georeference)
    return ZonedGrid(
        **vars(grid), zones=of_zones, windows=windows, has_border=False, cut_from=cut_from
    )


def _restore(
    run: Run, options: RegionsOptions, source: KeptSource, reading: Reading
) -> tuple[Grid, str | None]:
    """Give what `_read` gave for an earlier run, from the tables of that run."""
    grid = source.grid(reading, run.folder, options)
    _check_budget(run, grid, reading)
    source.copy("zone_windows", run)
    if options.is_zoned:
        grid = _kept_zones(run, grid, source)
    stored = source.tables.parameters
    scale, refusal = Scale.of_columns(stored), stored.get("refusal")
    if refusal and _REFUSED_FOR_ITS_PLANE in refusal:
        scale, refusal = distortion.assess_cells(grid.georeference, grid.cells_with_data())
    if refusal and _needs_metres(run, options):
        raise InputError(refusal)
    return ground_scale.with_scale(grid, scale), refusal


@step(writes=["parameters", "row_sizes", "zone_windows", "map_cores"])
def load(
    run: Run, job: Job, options: RegionsOptions, source: Source
) -> tuple[Grid, ManifestUpdate]:
    reading = source.reading(run.settings)
    notes = reading.notes
    if isinstance(source, KeptSource):
        grid, refusal = _restore(run, options, source, reading)
    else:
        grid, refusal = _read(run, job, options, source, reading)

    extent = grid.extent
    sizes = pl.DataFrame(extent.graticule.row_sizes(extent.height)) if extent.graticule else None
    _write_optional(run, "row_sizes", sizes)
    grids.write_parameters(
        run,
        grid,
        connectivity=options.connectivity,
        is_cut_out=grid.is_cut_out,
        refusal=refusal,
        has_border=options.border,
        **_edge(options, extent),
        **extent.measures(),
    )
    if isinstance(source, KeptSource):
        source.copy("map_cores", run)
    elif isinstance(grid, ZonedGrid) and options.border:
        _write_map_cores(run, grid, options)
    else:
        _write_optional(run, "map_cores", None)
    if refusal:
        notes.append(f"it has no rows in the metrics' tables, because {refusal}")
    if _has_metrics(run):
        notes += _unit_notes(run)
    if grid.palette:
        reading.form["palette"] = grid.palette
    return grid, ManifestUpdate(form=reading.form, notes=notes)


def _write_zone_cells(run: Run, grid: ZonedGrid, band: Band) -> None:
    codes = pl.Series(grid.zones.codes(band.top, band.bottom).ravel())
    zone = dense.as_text(codes, grid.zones.values)
    cells = pl.DataFrame({**dense.positions(band.top, band.rows, grid.width), "zone": zone})
    has_value = grid.codes(band.top, band.bottom).ravel() > 0
    run.write("zone_cells", cells.filter(has_value), band.number)


@step(writes=["zone_cells"])
def zone_cells(run: Run, grid: Grid) -> None:
    if isinstance(grid, ZonedGrid):
        bands = run.bands(grid.height, grid.width, BYTES_PER_CELL, CACHED_CELLS)
        run.map("zone_cells", partial(_write_zone_cells, run, grid), bands)
    else:
        run.write_no_rows("zone_cells")


LOADER = Loader(
    RegionsOptions,
    RegionsSummary,
    grids.with_steps_in(__name__),
    _parameters,
    stores=_stores,
    answers=("perimeter_price", "sides_price"),
    report=report.show_classes,
    rasters=report.rasters,
)
