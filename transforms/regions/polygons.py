"""A run's regions as polygons, with their measures.

The labels are first cut into spans, a band at a time, and those are put aside on disk. The regions
are then traced in the order of their ids, a few at a time.
"""

import importlib
import json
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from gridlake.base import machine
from gridlake.base.dense import slices
from gridlake.base.errors import GridlakeError, optional
from gridlake.base.machine import release_memory
from gridlake.base.threads import checkpoint
from gridlake.engine.bands import CACHED_CELLS, even_bands
from gridlake.engine.stored_runs import StoredRun
from gridlake.engine.stored_tables import StoredTables
from gridlake.geo import systems
from gridlake.geo.georeference import Georeference
from gridlake.lake.result_files import CUT_SHORT
from gridlake.plots.geopackage import DESCRIPTION, LAYER
from gridlake.spec.model import STAMP
from gridlake.transforms.regions.outlines import as_wkb, trace, turned_round
from gridlake.transforms.regions.patches import OWN, Spans, labels_of, with_offsets

_REGIONS_AT_ONCE = 50_000
_FENCES_AT_ONCE = 500_000
# What an outline takes for each face of a cell on it, while it is traced and written.
_BYTES_PER_FENCE = {"parquet": 130, "gpkg": 130, "geojson": 700}
# GDAL then reprojects, and cuts what crosses 180 degrees. Nine decimals are 0.1 mm.
_IN_WGS_84 = {"RFC7946": "YES", "COORDINATE_PRECISION": "9"}
_CELLS_TO_AN_EDGE = 16  # in GeoJSON, since an edge that is straight on the map is not so in degrees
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
    for band in even_bands(height, max(1, CACHED_CELLS // width)):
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

    measures = of("regions")
    if "region_zones" in tables.parts:
        measures = of("region_zones").join(measures, "region")
    if "patch_metrics" in tables.parts:
        measures = measures.join(of("patch_metrics", "zone", "value", "number"), "region", "left")
    return measures.sort("region").collect()


def _geometry(tables: StoredTables, aside: StoredTables, regions: pl.DataFrame) -> pa.Array:
    """For some regions with consecutive ids. Outer rings run anticlockwise on the map."""
    if regions.is_empty():
        return pa.array([], pa.binary())
    spans = aside.between("spans", "patch", *regions["region"][[0, -1]])
    columns = spans.sort("patch", maintain_order=True).collect().get_columns()
    outlines = trace(Spans(*(column.to_numpy() for column in columns)))
    place = Georeference.of_columns(tables.parameters)
    if np.linalg.det(place.steps) < 0:  # as on any map whose first row is its northernmost
        outlines = turned_round(outlines)
    offsets = with_offsets(tables, regions).select("col_offset", "row_offset").to_numpy()
    cells = outlines.points + offsets.repeat(outlines.points_by_region, axis=0)
    return as_wkb(replace(outlines, points=place.to_map(cells)))


def _with_short_edges(geometry: pa.Array, place: Georeference) -> pa.Array:
    shapely = optional("shapely", "geo", "Writing polygons")
    longest = _CELLS_TO_AN_EDGE * np.hypot(*place.steps.T).min()
    shapes = shapely.segmentize(shapely.from_wkb(geometry.to_pylist()), longest)
    # GEOS gives back a polygon for a multipolygon of one.
    parts, owners = shapely.get_parts(shapes, return_index=True)
    return pa.array(shapely.to_wkb(shapely.multipolygons(parts, indices=owners)), pa.binary())


def _batches(
    run: StoredRun, folder: str, kind: str, budget: int | None
) -> Iterator[pa.RecordBatch]:
    """There is always one, although it may be empty."""
    aside = _put_spans_aside(run.tables, folder)
    place = Georeference.of_columns(run.tables.parameters)
    for first in range(1, max(run.manifest.summary["regions"] or 0, 1) + 1, _REGIONS_AT_ONCE):
        measures = _measures(run.tables, first, first + _REGIONS_AT_ONCE - 1)
        for some in slices(measures["perimeter"].to_numpy(), _FENCES_AT_ONCE) or [slice(0)]:
            checkpoint()
            regions = measures[some]
            table = regions.to_arrow(compat_level=pl.CompatLevel.oldest())
            columns = {name: table[name].combine_chunks() for name in table.column_names}
            geometry = _geometry(run.tables, aside, regions)
            if kind == "geojson" and len(geometry) and place.metres_per_unit:
                geometry = _with_short_edges(geometry, place)
            batch = pa.record_batch({**columns, "geometry": geometry})
            if budget:
                release_memory(budget)
            yield batch


@contextmanager
def _features(run: StoredRun, kind: str, budget: int | None) -> Iterator[tuple[Any, Any]]:
    """A stream of Arrow batches, and their coordinate system if they have one."""
    if budget:
        release_memory(budget)
    _check_size(run.tables, kind, budget)
    place = Georeference.of_columns(run.tables.parameters)
    crs = systems.require(place.crs) if place.crs and place.transform else None
    if kind == "geojson" and not (crs and crs.geodetic_crs):
        raise GridlakeError(
            "GeoJSON is in WGS 84, and this map has no place on the earth; run it with --crs, "
            "or write a .gpkg or a .parquet"
        )
    with tempfile.TemporaryDirectory() as folder:
        rest = _batches(run, folder, kind, budget)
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
    pyogrio = optional("pyogrio", "geo", "Writing polygons")
    # A GeoPackage's index is built in memory, and on disk from this size on.
    pyogrio.set_gdal_config_options({"OGR_GPKG_MAX_RAM_USAGE_RTREE": memory // 4})
    warnings.filterwarnings(
        "ignore", "'crs' was not provided|The filename extension|File .* has GPKG"
    )
    try:
        pyogrio.write_arrow(
            batches,
            path,
            layer=LAYER,
            driver="GPKG" if kind == "gpkg" else "GeoJSON",
            geometry_name="geometry",
            geometry_type="MultiPolygon",
            crs=crs.to_wkt() if crs else None,
            layer_options=_IN_WGS_84 if kind == "geojson" else {"DESCRIPTION": DESCRIPTION},
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(str(error).replace(str(path), "it")) from error


def _is_whole(path: Path, kind: str, regions: int) -> bool:
    """GDAL reports no error that it meets as it closes a file, so the file is read back."""
    if kind == "geojson":  # it has a line for each feature, and parsing would take far longer
        features, line = 0, b""
        with path.open("rb") as file:
            for line in file:
                if line.startswith(b"{") and line.rstrip(b",\n").endswith(b"}"):
                    features += 1
        return features == regions and line == b"}\n"
    pyogrio = optional("pyogrio", "geo", "Writing polygons")
    with suppress(pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError):
        about = pyogrio.read_info(path, LAYER)
        has_its_index = about["capabilities"]["fast_spatial_filter"]
        return bool(about["features"] == regions and has_its_index)
    return False


def write_polygons(run: StoredRun, path: Path, kind: str, budget: int | None) -> None:
    with _features(run, kind, budget) as (batches, crs):
        if kind == "parquet":
            _write_geoparquet(batches, crs, path)
        else:
            _write_with_gdal(batches, crs, path, kind, machine.memory_for_data(budget))
            if not _is_whole(path, kind, run.manifest.summary["regions"] or 0):
                raise OSError(CUT_SHORT)


def geodataframe_of(run: StoredRun) -> Any:
    try:
        geopandas = importlib.import_module("geopandas")
    except ImportError as error:
        raise GridlakeError("polygons() needs geopandas. Run: pip install geopandas") from error
    with _features(run, "parquet", None) as (batches, crs):
        rows = batches.read_all().to_pandas()
    shapes = geopandas.GeoSeries.from_wkb(rows.pop("geometry"), crs=crs)
    return geopandas.GeoDataFrame(rows, geometry=shapes)
