"""regions: label the regions of a grid and measure them."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from gridlake import zones
from gridlake.graph import files
from gridlake.options.pipelines import RegionsOptions
from gridlake.pipelines import grids
from gridlake.readers import classes
from gridlake.readers.builder import Grid
from gridlake.readers.grid import read_grid
from gridlake.results import RegionsSummary
from gridlake.runner.job import Job, Pipeline
from gridlake.runner.source import Source
from gridlake.steps.bands import CACHED_CELLS, Band, check_budget
from gridlake.steps.querying import views_of, write_table
from gridlake.steps.run import Run
from gridlake.steps.step import ManifestUpdate, step
from gridlake.transforms import dense
from gridlake.transforms.regions.labels import BYTES_PER_CELL
from gridlake.zones import ZonedGrid

_METRICS = (
    *("patch_metrics", "class_metrics", "landscape_metrics"),
    *("cores", "nearest", "class_adjacency", "common_metrics"),  # which those are made from
)


def _parameters(options: RegionsOptions) -> dict[str, Any]:
    """With the files' contents in place of their names. `metrics` changes no table's rows."""
    parameters = asdict(options)
    del parameters["metrics"]
    if options.classes is not None:
        parameters["classes"] = classes.read_classes(Path(options.classes).expanduser())
    if options.zones is not None:
        parameters["zones"] = zones.files.fingerprint(Path(options.zones).expanduser())
    return parameters


def _stores(options: RegionsOptions) -> list[str]:
    tables = list(_METRICS) if options.metrics else []
    if options.zones is not None or options.zone_size:
        tables += ["zone_cells", "region_zones"]
    return tables


PIPELINE = Pipeline(
    "regions",
    RegionsOptions,
    RegionsSummary,
    answers=("perimeter_price", "sides_price"),
    parameters=_parameters,
    stores=_stores,
)


def _unit_notes(run: Run) -> list[str]:
    with views_of([run]) as views:
        views.provide(["regions.scale"])
        [(caveat,)] = views.connection.execute("select caveat from regions.scale").fetchall()
    return [caveat] if caveat else []


@step(writes=["parameters"])
def load(
    run: Run, job: Job, options: RegionsOptions, source: Source
) -> tuple[Grid, ManifestUpdate]:
    given, reading = job.parameters, source.reading(run.settings)
    grid = read_grid(reading, run.folder, options, nodata=options.nodata_values)
    reading.notes += check_budget(
        run.settings.memory, grid.height, grid.width, BYTES_PER_CELL, least_rows=5
    )
    if given["classes"]:
        grid = classes.reclassified(grid, [classes.Entry(*each) for each in given["classes"]])
    if given["zones"] or options.zone_size:
        grid = zones.zoned(grid, options, given["zones"], reading, run.folder)
    notes = [*reading.notes, *grid.nodata_doubts]
    if caveat := grid.georeference.caveat():
        notes.append(caveat)
    grids.write_parameters(
        run, grid, connectivity=options.connectivity, edge_depth=options.edge_depth
    )
    if options.metrics:
        notes += _unit_notes(run)
    if grid.palette:
        reading.form["palette"] = grid.palette
    return grid, ManifestUpdate(form=reading.form, notes=notes)


@step(writes=["cells"])
def cells(run: Run, grid: Grid) -> None:
    grids.write_cells(run, grid)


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
        run.each("zone_cells", partial(_write_zone_cells, run, grid), bands)
    else:
        run.write("zone_cells", pl.DataFrame(schema=["row", "col", "zone"]))


@step(reads=["cells", "zone_cells", "parameters"], writes=["labels"])
def labels(run: Run) -> ManifestUpdate:
    """The loop around the queries of sql/regions/labelling/, which labels.sql explains."""
    with views_of([run]) as views:
        views.provide(["regions.cells", "regions.zone_cells", "regions.parameters"])

        def query(name: str) -> str:
            return (files.ROOT / "regions" / "labelling" / f"{name}.sql").read_text("utf-8")

        def fill(table: str, name: str) -> int:
            statement = f"create or replace temp table {table} as {query(name)}"
            [(rows,)] = views.connection.execute(statement).fetchall()
            return int(rows)

        fill("seeds", "seeds")
        fill("seed_labels", "seed_labels")
        links = fill("links", "links")
        hooks = jumps = 0
        while links:
            fill("hooks", "hook")
            hooks += 1
            while views.connection.execute(query("unsettled")).fetchall():
                fill("hooks", "jump")
                jumps += 1
            fill("seed_labels", "relabel")
            links = fill("links", "relink")
        write_table(run, "labels", views)
        for table in ("seeds", "seed_labels", "links", "hooks"):
            views.connection.execute(f"drop table if exists {table}")
    return ManifestUpdate(work={"hooks": hooks, "jumps": jumps})
