"""regions: label the regions of a grid and measure them."""

import numpy as np
import polars as pl

from gridlake import sql
from gridlake.lake.parquet import constant
from gridlake.options import RegionsOptions
from gridlake.pipelines import grids
from gridlake.readers.canvas import Grid
from gridlake.readers.grid import read_grid
from gridlake.results import RegionsSummary
from gridlake.runner import bands
from gridlake.runner.bands import Band
from gridlake.runner.queries import query, views_of, write_table
from gridlake.runner.run import Run
from gridlake.runner.steps import Executor, Facts, Pipeline, Step
from gridlake.transforms import dense, regions, seams

_BYTES_PER_CELL = 250  # when every cell is a region
_LEAST_ROWS = 128  # thinner bands would leave too much of the work at the seams


def _load(run: Run[RegionsOptions]) -> Facts:
    options = run.options
    grid, form, notes = read_grid(
        run.source, run.folder, options, run.settings, nodata=options.nodata
    )
    if grid.georeference.unit == "degree":
        notes.append("the map is in degrees, and so are map_area and map_perimeter")
    grids.keep(run, grid, connectivity=options.connectivity)
    return {"form": form, "notes": notes}


def _labels_by_sql(run: Run[RegionsOptions], executor: Executor) -> Facts:
    """Hook labels to lesser ones and jump to the ends of the chains, until no link joins two."""
    with views_of(run) as views:

        def keep(table: str, step: str) -> int:
            text = sql.read(f"regions/labelling/{step}")
            [(rows,)] = views.execute(f"create or replace temp table {table} as {text}").fetchall()
            return int(rows)

        keep("spans", "spans")
        keep("span_labels", "start")
        links = keep("links", "links")
        work = {"hooks": 0, "jumps": 0}
        while links:
            keep("hooks", "hook")
            work["hooks"] += 1
            while views.execute(sql.read("regions/labelling/unsettled")).fetchall():
                keep("hooks", "jump")
                work["jumps"] += 1
            keep("span_labels", "relabel")
            links = keep("links", "relink")
        write_table(run, "labels", views)
        for table in ("spans", "span_labels", "links", "hooks"):
            views.execute(f"drop table if exists {table}")
    return {"work": work}


def _bands(run: Run[RegionsOptions]) -> list[Band]:
    grid: Grid = run.fetch("loaded")
    cells = max(bands.CACHED_CELLS, _LEAST_ROWS * grid.width)
    return bands.cut(run, grid.height, grid.width, _BYTES_PER_CELL, cells)


def label_band(run: Run[RegionsOptions], band: Band) -> None:
    grid: Grid = run.fetch("loaded")
    codes = grid.codes(band.top, band.bottom).ravel()
    above = grid.codes(band.top - 1, band.top)[0] if band.top else np.zeros(grid.width, codes.dtype)
    centroids = grid.georeference.transform is not None
    labelled = regions.label(
        pl.Series(codes), pl.Series(above), band.top, run.options.connectivity, centroids
    )
    run.stash(f"pieces-{band.number}", labelled)
    run.stash(f"rim-{band.number}", seams.rim(labelled, grid.width))


def _pieces(run: Run[RegionsOptions], executor: Executor) -> Facts:
    cut = _bands(run)
    executor.each(run, "pieces", label_band, cut)
    return {"work": {"bands": len(cut)}}


def _seams(run: Run[RegionsOptions], executor: Executor) -> None:
    rims = [run.fetch(f"rim-{band.number}") for band in _bands(run)]
    for number, joins in enumerate(seams.stitch(rims, run.options.connectivity)):
        run.stash(f"joins-{number}", joins)


def write_band(run: Run[RegionsOptions], band: Band) -> None:
    grid: Grid = run.fetch("loaded")
    region, wholes = seams.finish(
        *(run.fetch(f"{name}-{band.number}") for name in ("pieces", "joins"))
    )
    labels = pl.DataFrame({**dense.positions(band.top, band.rows, grid.width), "region": region})
    run.write("labels", labels.filter(region > 0), band.number)
    measured = regions.outlined(wholes, grid.georeference.transform).with_columns(
        value=dense.as_text(wholes["code"], grids.values_of(grid)),
        map_unit=constant(grid.georeference.unit, wholes.height),
    )
    run.write("regions", measured, band.number)


def _labels(run: Run[RegionsOptions], executor: Executor) -> None:
    executor.each(run, "labels", write_band, _bands(run))


PIPELINE = Pipeline(
    name="regions",
    options=RegionsOptions,
    summary=RegionsSummary,
    answers=("perimeter_price", "sides_price"),
    load=_load,
    steps={
        "sql": (grids.CELLS, Step("labels", _labels_by_sql), query("regions"), query("summary")),
        "polars": (
            grids.CELLS,
            Step("pieces", _pieces),
            Step("seams", _seams),
            Step("labels", _labels),
            query("summary"),
        ),
    },
)
