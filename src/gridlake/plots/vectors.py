"""A run's regions as polygons, with their measures.

GDAL traces the pieces that hang together by their faces. A region is the multipolygon of its
pieces; tracing it by its corners too would give rings that cross themselves. The regions within a
band are traced there. The others go to a raster on disk, and are traced last, each in one go.
"""

import importlib
import json
import tempfile
import warnings
from array import array
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from gridlake.errors import GridlakeError, UsageError, optional
from gridlake.geo import systems
from gridlake.geo.georeference import Georeference
from gridlake.graph.model import STAMP
from gridlake.plots.stored import StoredRun
from gridlake.steps.bands import Band, evenly
from gridlake.steps.tables import StoredTables
from gridlake.threads import checkpoint
from gridlake.transforms.dense import Array
from gridlake.transforms.regions.patches import OWN, Patches, with_offsets

_BAND_CELLS = 1 << 21
_REGIONS_AT_ONCE = 50_000


def _geo(module: str) -> Any:
    return optional(module, "geo", "Writing polygons")


def _traced(cells: Any, mask: Any, top: int, count: int) -> Array:
    """The multipolygons, in col and row, of the numbers from 1 to `count` that have any cells."""
    shapely, place = _geo("shapely"), _geo("rasterio").Affine(1, 0, 0, 0, 1, top)
    corners, ring_ends, piece_ends, numbers = array("d"), [0], [0], []
    for piece, number in _geo("rasterio.features").shapes(cells, mask, transform=place):
        for ring in piece["coordinates"]:
            corners.extend(chain.from_iterable(ring))
            ring_ends.append(len(corners) // 2)
        piece_ends.append(len(ring_ends) - 1)
        numbers.append(int(number) - 1)
    order, wholes = np.argsort(numbers, kind="stable"), np.full(count, None)
    if numbers:
        ends = np.array(ring_ends), np.array(piece_ends)
        points = np.reshape(corners, (-1, 2))
        pieces = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, ends)
        shapely.multipolygons(pieces[order], indices=np.array(numbers)[order], out=wholes)
    return wholes


def _crossing(tables: StoredTables, bands: list[Band]) -> Array:
    """The regions that lie in more than one band, in order."""
    top_band, bottom_band = (pl.col(end) // bands[0].rows for end in ("min_row", "max_row"))
    found = tables.scan("regions").filter(top_band != bottom_band).select("region").collect()
    return found["region"].sort().to_numpy()


def _outlines(tables: StoredTables) -> Iterator[tuple[Array, Array]]:
    """Some regions at a time, and their shapes."""
    rasterio, (height, width) = _geo("rasterio"), tables.shape
    bands = evenly(height, max(1, _BAND_CELLS // width))
    crossing = _crossing(tables, bands)
    profile = {"driver": "GTiff", "height": height, "width": width, "count": 1, "compress": "zstd"}
    with tempfile.TemporaryDirectory() as folder, rasterio.Env(GDAL_CACHEMAX=64 << 20):
        paths = Path(folder, "regions.tif"), Path(folder, "mask.tif")
        with (
            rasterio.open(paths[0], "w", dtype="int32", bigtiff="yes", **profile) as numbers,
            rasterio.open(paths[1], "w", dtype="uint8", bigtiff="yes", **profile) as mask,
        ):
            for band in bands:
                checkpoint()
                patches = Patches.read(tables, band)
                grid, region = (
                    np.ascontiguousarray(patches.grid[OWN, OWN]),
                    patches.by_patch("region"),
                )
                is_within = np.append(False, patches.frame.select(patches.lies_within))
                shapes = _traced(grid, is_within[grid], band.top, patches.frame.height)
                yield region[is_within], shapes[is_within[1:]]
                if len(crossing):
                    number = np.where(
                        is_within | (region == 0), 0, crossing.searchsorted(region) + 1
                    )
                    cells, window = (
                        number.astype(np.int32)[grid],
                        ((band.top, band.bottom), (0, width)),
                    )
                    numbers.write(cells, 1, window=window)
                    mask.write((cells > 0).view(np.uint8), 1, window=window)
        if len(crossing):
            with rasterio.open(paths[0]) as numbers, rasterio.open(paths[1]) as mask:
                shapes = _traced(
                    rasterio.band(numbers, 1), rasterio.band(mask, 1), 0, len(crossing)
                )
            for start in range(0, len(crossing), _REGIONS_AT_ONCE):
                yield (
                    crossing[start : start + _REGIONS_AT_ONCE],
                    shapes[start : start + _REGIONS_AT_ONCE],
                )


def _measures(tables: StoredTables, regions: Array) -> pl.DataFrame:
    def of(table: str, *left_out: str) -> pl.LazyFrame:
        rows = tables.between(table, "region", *(regions[[0, -1]] if len(regions) else (0, 0)))
        return rows.drop(*(column.name for column in STAMP), *left_out)

    others = [of("region_zones")] if "region_zones" in tables.parts else []
    others.append(of("regions"))
    if "patch_metrics" in tables.parts:
        others.append(of("patch_metrics", "zone", "value", "number"))
    found = pl.LazyFrame({"region": regions})
    for other in others:
        found = found.join(other, "region", "left", maintain_order="left")
    return found.collect()


def _tables(tables: StoredTables, place: Georeference) -> Iterator[Any]:
    shapely = _geo("shapely")
    for regions, shapes in _outlines(tables):
        rows = _measures(tables, regions)
        cells, owner = shapely.get_coordinates(shapes, return_index=True)
        cells += with_offsets(tables, rows).select("col_offset", "row_offset").to_numpy()[owner]
        shapes = shapely.orient_polygons(
            shapely.set_coordinates(shapes.copy(), place.to_map(cells))
        )
        binary = pa.array(shapely.to_wkb(shapes), pa.binary())
        yield rows.to_arrow(compat_level=pl.CompatLevel.oldest()).append_column("geometry", binary)


def _features(run: StoredRun) -> tuple[Any, Any]:
    """A stream of Arrow batches, and their coordinate system if they have one."""
    if run.manifest.pipeline != "regions":
        raise UsageError(f"a {run.manifest.pipeline} run has no regions")
    place = Georeference.of_columns(run.tables.parameters)
    crs = systems.require(place.crs) if place.crs and place.transform else None
    warnings.filterwarnings("ignore", category=_geo("rasterio").errors.NotGeoreferencedWarning)
    rest = _tables(run.tables, place)
    first = next(rest)
    every = (batch for table in chain([first], rest) for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(first.schema, every), crs


def _write_geoparquet(batches: Any, crs: Any, path: Path) -> None:
    column = {"encoding": "WKB", "geometry_types": ["MultiPolygon"]}
    described = {**column, "crs": crs.to_json_dict() if crs else None}
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": described}}
    schema = batches.schema.with_metadata({"geo": json.dumps(geo)})
    with path.open("wb") as file, ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_with_gdal(batches: Any, crs: Any, path: Path, kind: str) -> None:
    pyogrio, options = _geo("pyogrio"), {}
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


def write_polygons(run: StoredRun, path: Path, kind: str) -> None:
    batches, crs = _features(run)
    if kind.endswith("parquet"):
        _write_geoparquet(batches, crs, path)
    else:
        _write_with_gdal(batches, crs, path, kind)


def geodataframe_of(run: StoredRun) -> Any:
    try:
        geopandas = importlib.import_module("geopandas")
    except ImportError as error:
        raise GridlakeError("polygons() needs geopandas. Run: pip install geopandas") from error
    batches, crs = _features(run)
    rows = batches.read_all().sort_by("region").to_pandas()
    shapes = geopandas.GeoSeries.from_wkb(rows.pop("geometry"), crs=crs)
    return geopandas.GeoDataFrame(rows, geometry=shapes)
