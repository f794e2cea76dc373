"""A run's regions as polygons, with their measures.

GDAL traces the pieces that hang together by their faces, a band at a time. A region is the
multipolygon of its pieces; tracing it by its corners too would give rings that cross themselves.
"""

import json
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from gridlake.errors import GridlakeError, UsageError, optional
from gridlake.georeference import Georeference
from gridlake.graph.model import STAMP
from gridlake.plots.stored import StoredRun
from gridlake.steps.bands import Band, evenly
from gridlake.steps.tables import StoredTables
from gridlake.threads import checkpoint
from gridlake.transforms.dense import Array
from gridlake.transforms.regions.patches import Patches

_BAND_CELLS = 1 << 21


def _geo(module: str) -> Any:
    return optional(module, "geo", "Writing polygons")


def _pieces(patches: Patches) -> tuple[Array, Array]:
    """A band's polygons in col and row, and the region of each."""
    shapely, grid = _geo("shapely"), patches.grid
    place = _geo("rasterio").Affine(1, 0, 0, 0, 1, patches.band.top)
    traced = list(_geo("rasterio.features").shapes(grid, grid > 0, transform=place))
    shapes = np.array([shapely.geometry.shape(shape) for shape, _ in traced], object)
    patch = np.array([patch for _, patch in traced], np.int64)
    return shapes, patches.frame["region"].to_numpy()[patch - 1]


def _outlines(tables: StoredTables) -> Iterator[tuple[Band, pl.DataFrame, Array]]:
    """For each band, the regions that end in it, and their shapes."""
    shapely, size = _geo("shapely"), tables.parameters
    shapes, owners = np.empty(0, object), np.empty(0, np.int64)
    for band in evenly(size["height"], max(1, _BAND_CELLS // size["width"])):
        checkpoint()
        patches = Patches(tables, band, 0)
        shapes, owners = map(np.concatenate, zip((shapes, owners), _pieces(patches), strict=True))
        ending = patches.frame.filter(pl.col("max_row") < band.bottom)
        ends = np.isin(owners, ending["region"].to_numpy())
        order = np.flatnonzero(ends)[owners[ends].argsort(kind="stable")]
        place = ending["region"].to_numpy().searchsorted(owners[order])
        wholes = shapely.multipolygons(
            shapes[order], indices=place, out=np.empty(ending.height, object)
        )
        for at in np.flatnonzero(ending["min_row"].to_numpy() < band.top):
            joined = shapely.simplify(shapely.union_all(wholes[at].geoms), 0)  # without the seams
            wholes[at] = shapely.multipolygons(shapely.get_parts(joined))
        yield band, ending.select("region", "zone"), wholes
        shapes, owners = shapes[~ends], owners[~ends]


def _measures(tables: StoredTables, band: Band, regions: pl.DataFrame) -> pl.DataFrame:
    stamp = [column.name for column in STAMP]
    ending = tables.between("regions", "max_row", band.top, band.bottom - 1).drop(stamp)
    found = regions.lazy().join(ending, "region", maintain_order="left")
    if "region_zones" not in tables.parts:
        found = found.drop("zone")
    if "patch_metrics" in tables.parts:
        metrics = tables.scan("patch_metrics").drop(*stamp, "zone", "value", "number")
        wanted = metrics.filter(pl.col("region").is_in(regions["region"].implode()))
        found = found.join(wanted, "region", maintain_order="left")
    return found.collect()


def _batches(tables: StoredTables, place: Georeference) -> Iterator[Any]:
    shapely = _geo("shapely")
    origin_x, origin_y, *steps = place.transform or (0, 0, 1, 0, 0, 1)
    for band, regions, shapes in _outlines(tables):
        shapes = shapely.transform(
            shapes, lambda at: at @ np.reshape(steps, (2, 2)) + (origin_x, origin_y)
        )
        binary = pa.array(shapely.to_wkb(shapely.orient_polygons(shapes)), pa.binary())
        rows = _measures(tables, band, regions).to_arrow(compat_level=pl.CompatLevel.oldest())
        yield rows.append_column("geometry", binary)


def _write_geoparquet(batches: Any, crs: Any, path: Path) -> None:
    column = {"encoding": "WKB", "geometry_types": ["MultiPolygon"]}
    described = {**column, "crs": crs.to_dict(projjson=True) if crs else None}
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
        code = crs.to_epsg(confidence_threshold=100)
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
    if run.manifest.pipeline != "regions":
        raise UsageError(f"a {run.manifest.pipeline} run has no regions")
    tables = run.tables
    place = Georeference.of_columns(tables.parameters)
    crs = place.as_crs(_geo("rasterio")) if place.crs and place.transform else None
    warnings.filterwarnings("ignore", category=_geo("rasterio").errors.NotGeoreferencedWarning)
    rest = _batches(tables, place)
    first = next(rest)
    every = (batch for table in chain([first], rest) for batch in table.to_batches())
    batches = pa.RecordBatchReader.from_batches(first.schema, every)
    if kind.endswith("parquet"):
        _write_geoparquet(batches, crs, path)
    else:
        _write_with_gdal(batches, crs, path, kind)
