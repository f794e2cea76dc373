"""A run's regions as polygons, with their measures.

The labels are first cut into spans, a band at a time, and those are put aside on disk. The regions
are then traced in the order of their ids, a few at a time.
"""

import importlib
import json
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from gridlake import machine
from gridlake.errors import GridlakeError, UsageError, optional
from gridlake.geo import systems
from gridlake.geo.georeference import Georeference
from gridlake.graph.model import STAMP
from gridlake.plots.outlines import as_wkb, trace, turned_round
from gridlake.plots.stored import StoredRun
from gridlake.steps.bands import CACHED_CELLS, evenly
from gridlake.steps.tables import StoredTables
from gridlake.threads import checkpoint
from gridlake.transforms.dense import slices
from gridlake.transforms.regions.patches import OWN, Spans, labels_of, with_offsets
from gridlake.tuning import release_memory

_REGIONS_AT_ONCE = 50_000
_FENCES_AT_ONCE = 500_000
# What an outline takes for each face of a cell on it, while it is traced and written.
_BYTES_PER_FENCE = {"parquet": 130, "gpkg": 130, "geojson": 700}
_MOST_SIDES = 80_000_000  # so that a geometry stays under Arrow's 2 GB


def _check_size(tables: StoredTables, kind: str, budget: int | None) -> None:
    """A region is one value in the file, so its whole outline is in memory at once."""
    longest = tables.scan("regions").select(pl.max("perimeter", "sides").fill_null(0))
    fences, sides = longest.collect(engine="streaming").row(0)
    if sides > _MOST_SIDES:
        raise GridlakeError(f"a region has {sides:,} sides, and a polygon at most {_MOST_SIDES:,}")
    least = round(machine.LEAST_MEMORY + fences * _BYTES_PER_FENCE[kind], -7)
    if budget is not None and budget < least:
        raise GridlakeError(f"a region has {sides:,} sides, so {machine.budget_too_small(least)}")


def _put_spans_aside(tables: StoredTables, folder: str) -> StoredTables:
    """As the table `spans`, in whose parts a few regions can be found without reading the rest."""
    height, width = tables.shape
    parts = []
    for band in evenly(height, max(1, CACHED_CELLS // width)):
        checkpoint()
        spans = pl.DataFrame(Spans.of(labels_of(tables, band)[OWN], band.top)._asdict())
        parts.append(f"{folder}/{band.number}.parquet")
        spans.sort("patch", maintain_order=True).write_parquet(
            parts[-1], compression="lz4", row_group_size=1 << 15
        )
    return StoredTables({"spans": parts})


def _measures(tables: StoredTables, first: int, last: int) -> pl.DataFrame:
    def of(table: str, *left_out: str) -> pl.LazyFrame:
        rows = tables.between(table, "region", first, last)
        return rows.drop(*(column.name for column in STAMP), *left_out)

    found = of("regions")
    if "region_zones" in tables.parts:
        found = of("region_zones").join(found, "region")
    if "patch_metrics" in tables.parts:
        found = found.join(of("patch_metrics", "zone", "value", "number"), "region", "left")
    return found.sort("region").collect()


def _geometry(tables: StoredTables, aside: StoredTables, regions: pl.DataFrame) -> pa.Array:
    """For some regions with consecutive ids. Outer rings run anticlockwise on the map."""
    if regions.is_empty():
        return pa.array([], pa.binary())
    spans = aside.between("spans", "patch", *regions["region"][[0, -1]])
    columns = spans.sort("patch", maintain_order=True).collect().get_columns()
    outlines = trace(Spans(*(each.to_numpy() for each in columns)))
    place = Georeference.of_columns(tables.parameters)
    if np.linalg.det(place.steps) < 0:  # as on any map whose first row is its northernmost
        outlines = turned_round(outlines)
    offsets = with_offsets(tables, regions).select("col_offset", "row_offset").to_numpy()
    cells = outlines.points + offsets.repeat(outlines.points_by_region, axis=0)
    return as_wkb(replace(outlines, points=place.to_map(cells)))


def _batches(run: StoredRun, folder: str, budget: int | None) -> Iterator[pa.RecordBatch]:
    """There is always one, although it may be empty."""
    aside = _put_spans_aside(run.tables, folder)
    for first in range(1, max(run.manifest.summary["regions"] or 0, 1) + 1, _REGIONS_AT_ONCE):
        measures = _measures(run.tables, first, first + _REGIONS_AT_ONCE - 1)
        for some in slices(measures["perimeter"].to_numpy(), _FENCES_AT_ONCE) or [slice(0)]:
            checkpoint()
            regions = measures[some]
            table = regions.to_arrow(compat_level=pl.CompatLevel.oldest())
            columns = {name: table[name].combine_chunks() for name in table.column_names}
            batch = pa.record_batch({**columns, "geometry": _geometry(run.tables, aside, regions)})
            if budget:
                release_memory(budget)
            yield batch


@contextmanager
def _features(run: StoredRun, kind: str, budget: int | None) -> Iterator[tuple[Any, Any]]:
    """A stream of Arrow batches, and their coordinate system if they have one."""
    if run.manifest.pipeline != "regions":
        raise UsageError(f"a {run.manifest.pipeline} run has no regions")
    if budget:
        release_memory(budget)
    _check_size(run.tables, kind, budget)
    place = Georeference.of_columns(run.tables.parameters)
    crs = systems.require(place.crs) if place.crs and place.transform else None
    with tempfile.TemporaryDirectory() as folder:
        rest = _batches(run, folder, budget)
        first = next(rest)
        yield pa.RecordBatchReader.from_batches(first.schema, chain([first], rest)), crs


def _write_geoparquet(batches: Any, crs: Any, path: Path) -> None:
    column = {"encoding": "WKB", "geometry_types": ["MultiPolygon"]}
    described = {**column, "crs": crs.to_json_dict() if crs else None}
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": described}}
    schema = batches.schema.with_metadata({"geo": json.dumps(geo)})
    with path.open("wb") as file, ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_with_gdal(batches: Any, crs: Any, path: Path, kind: str, memory: int) -> None:
    pyogrio, options = optional("pyogrio", "geo", "Writing polygons"), {}
    # A GeoPackage's index is built in memory, and on disk from this size on.
    pyogrio.set_gdal_config_options({"OGR_GPKG_MAX_RAM_USAGE_RTREE": memory // 4})
    wkt = crs.to_wkt() if crs else None
    if kind == "geojson" and crs:
        # GDAL would name only a system that has a code, and readers take the rest for degrees.
        code = crs.to_epsg(min_confidence=100)
        member = {
            "type": "name",
            "properties": {"name": f"urn:ogc:def:crs:EPSG::{code}" if code else wkt},
        }
        options["FOREIGN_MEMBERS_COLLECTION"], wkt = json.dumps({"crs": member}), None
    warnings.filterwarnings(
        "ignore", "'crs' was not provided|The filename extension|File .* has GPKG"
    )
    try:
        pyogrio.write_arrow(
            batches,
            path,
            layer="regions",
            driver="GPKG" if kind == "gpkg" else "GeoJSON",
            geometry_name="geometry",
            geometry_type="MultiPolygon",
            crs=wkt,
            layer_options=options,
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise GridlakeError(f"cannot write the polygons: {error}") from error


def write_polygons(run: StoredRun, path: Path, kind: str, budget: int | None) -> None:
    with _features(run, kind, budget) as (batches, crs):
        if kind == "parquet":
            _write_geoparquet(batches, crs, path)
        else:
            _write_with_gdal(batches, crs, path, kind, machine.memory_for_data(budget))


def geodataframe_of(run: StoredRun) -> Any:
    try:
        geopandas = importlib.import_module("geopandas")
    except ImportError as error:
        raise GridlakeError("polygons() needs geopandas. Run: pip install geopandas") from error
    with _features(run, "parquet", None) as (batches, crs):
        rows = batches.read_all().to_pandas()
    shapes = geopandas.GeoSeries.from_wkb(rows.pop("geometry"), crs=crs)
    return geopandas.GeoDataFrame(rows, geometry=shapes)
