"""regions: label the regions of a grid and measure them."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from gridlake import zones
from gridlake.graph import files
from gridlake.options.pipelines import RegionsOptions
from gridlake.pipelines import grids, labelling
from gridlake.readers import classes
from gridlake.readers.builder import Grid
from gridlake.readers.grid import read_grid
from gridlake.results import RegionsSummary
from gridlake.runner import bands
from gridlake.runner.executor import Executor
from gridlake.runner.pipeline import ManifestUpdate, Pipeline
from gridlake.runner.queries import views_of, write_table
from gridlake.runner.run import Run
from gridlake.transforms import dense
from gridlake.transforms.bands import Band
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
    if options.edge_depth != 1:
        tables.append("edge_depths")
    return tables


PIPELINE = Pipeline(
    "regions",
    RegionsOptions,
    RegionsSummary,
    answers=("perimeter_price", "sides_price"),
    parameters=_parameters,
    stores=_stores,
)


def _unit_notes(run: Run[RegionsOptions]) -> list[str]:
    with views_of(run) as views:
        views.provide(["regions.scale"])
        [(caveat,)] = views.connection.execute("select caveat from regions.scale").fetchall()
    return [caveat] if caveat else []


@PIPELINE.step(writes=["parameters", "edge_depths"])
def load(run: Run[RegionsOptions]) -> tuple[Grid, ManifestUpdate]:
    options, given, reading = run.options, run.request.parameters, run.source.reading(run.settings)
    grid = read_grid(reading, run.folder, options, nodata=options.nodata_values)
    reading.notes += bands.check_budget(
        run, grid.height, grid.width, labelling.BYTES_PER_CELL, least_rows=5
    )
    if given["classes"]:
        grid = classes.reclassified(grid, [classes.Entry(*each) for each in given["classes"]])
    if given["zones"] or options.zone_size:
        grid = zones.zoned(grid, options, given["zones"], reading, run.folder)
    notes = [*reading.notes, *grid.nodata_doubts]
    if caveat := grid.georeference.caveat():
        notes.append(caveat)
    grids.write_parameters(run, grid, connectivity=options.connectivity)
    if run.stores("edge_depths"):
        run.write_row("edge_depths", edge_depth=options.edge_depth)
    if options.metrics:
        notes += _unit_notes(run)
    if grid.palette:
        reading.form["palette"] = grid.palette
    return grid, ManifestUpdate(form=reading.form, notes=notes)


PIPELINE.step(writes=["cells"])(grids.cells)


def _write_zone_cells(run: Run[RegionsOptions], grid: ZonedGrid, band: Band) -> None:
    codes = pl.Series(grid.zones.codes(band.top, band.bottom).ravel())
    zone = dense.as_text(codes, grid.zones.values)
    cells = pl.DataFrame({**dense.positions(band.top, band.rows, grid.width), "zone": zone})
    has_value = grid.codes(band.top, band.bottom).ravel() > 0
    run.write("zone_cells", cells.filter(has_value), band.number)


@PIPELINE.step(writes=["zone_cells"])
def zone_cells(run: Run[RegionsOptions], executor: Executor, grid: Grid) -> None:
    if isinstance(grid, ZonedGrid):
        cut = bands.cut(run, grid.height, grid.width, labelling.BYTES_PER_CELL, bands.CACHED_CELLS)
        executor.each(run, "zone_cells", partial(_write_zone_cells, run, grid), cut)
    else:
        run.write("zone_cells", pl.DataFrame(schema=["row", "col", "zone"]))


PIPELINE.twin(reads=["cells", "zone_cells", "parameters"])(labelling.pieces)
PIPELINE.twin()(labelling.seams)
PIPELINE.twin(writes=["labels", "regions", "region_zones"])(labelling.labels)


@PIPELINE.step(
    name="labels", engine="sql", reads=["cells", "zone_cells", "parameters"], writes=["labels"]
)
def labels_in_sql(run: Run[RegionsOptions]) -> ManifestUpdate:
    """The loop around the queries of sql/regions/labelling/, which labels.sql explains."""
    with views_of(run) as views:
        views.provide(["regions.cells", "regions.zone_cells", "regions.parameters"])

        def query(name: str) -> str:
            return (files.ROOT / "regions" / "labelling" / f"{name}.sql").read_text("utf-8")

        def fill(table: str, name: str) -> int:
            statement = f"create or replace temp table {table} as {query(name)}"
            [(rows,)] = views.connection.execute(statement).fetchall()
            return int(rows)

        fill("spans", "spans")
        fill("span_labels", "span_labels")
        links = fill("links", "links")
        hooks = jumps = 0
        while links:
            fill("hooks", "hook")
            hooks += 1
            while views.connection.execute(query("unsettled")).fetchall():
                fill("hooks", "jump")
                jumps += 1
            fill("span_labels", "relabel")
            links = fill("links", "relink")
        write_table(run, "labels", views)
        for table in ("spans", "span_labels", "links", "hooks"):
            views.connection.execute(f"drop table if exists {table}")
    return ManifestUpdate(work={"hooks": hooks, "jumps": jumps})
