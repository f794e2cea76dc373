import json
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pyogrio
import pytest
import shapely
from maps import NO_DATA, esri
from rasterio import CRS
from support import cli, write

import gridlake
from gridlake import plots
from gridlake.lake.history import History
from gridlake.lake.store import Lake

ALBERS = CRS.from_proj4("+proj=aea +lat_0=20 +lon_0=-90 +lat_1=29 +lat_2=45 +datum=WGS84")


def written(result, name):
    """The file's table and its coordinate system, as other programs read them."""
    lake = Lake.open(None)
    plots.polygons(lake, History(lake).find(result.run_id), Path(name))
    if name.endswith("parquet"):
        table = pyarrow.parquet.read_table(name)
        crs = json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]["crs"]
        return table.sort_by("region"), crs and json.dumps(crs)
    about, table = pyogrio.read_arrow(name)
    return table.rename_columns([*table.column_names[:-1], "geometry"]).sort_by("region"), about[
        "crs"
    ]


@pytest.mark.parametrize("crs", [CRS.from_epsg(32617), ALBERS], ids=["with a code", "without"])
@pytest.mark.parametrize(
    ("name", "connectivity", "band_cells"),
    [("a.gpkg", 8, 1 << 20), ("a.geojson", 8, 60), ("a.parquet", 4, 20)],
)
def test_valid_polygons_with_the_regions_measures(name, connectivity, band_cells, crs, monkeypatch):
    monkeypatch.setattr("gridlake.plots.vectors._BAND_CELLS", band_cells)
    grid = np.random.default_rng(0).choice([1, 1, 1, 2, 2, NO_DATA], (30, 20))
    write("map.prj", crs.to_wkt())
    source = write("map.asc", esri(grid.tolist(), 10, 25, left=700))
    result = gridlake.regions(source, connectivity=connectivity, metrics=True, zone_size=25)
    table, found_crs = written(result, name)
    shapes = shapely.from_wkb(table["geometry"].to_pylist())
    assert table["region"].to_pylist() == list(range(1, result.summary.regions + 1))
    assert shapely.is_valid(shapes).all()
    for found, column in (
        (shapely.area(shapes), "map_area"),
        (shapely.area(shapes) / 1e4, "area_ha"),
        (shapely.length(shapes), "map_perimeter"),
        (shapely.get_x(shapely.centroid(shapes)), "centroid_x"),
        (shapely.get_y(shapely.centroid(shapes)), "centroid_y"),
    ):
        assert found.tolist() == pytest.approx(table[column].to_pylist())
    assert set(table["zone"].to_pylist()) == {"0_0", "1_0"}
    assert CRS.from_user_input(found_crs) == crs


def test_grids_with_no_place_no_region_or_of_another_pipeline():
    table, crs = written(gridlake.regions(write("grid.txt", "AAB\n")), "a.parquet")
    assert shapely.from_wkb(table["geometry"][1].as_py()).bounds == (2, 0, 3, 1)
    assert crs is None
    empty = gridlake.regions(write("empty.txt", "A\n"), nodata="A")
    assert cli("polygons", empty.run_id, "-o", "a.gpkg").stderr == ""
    assert pyogrio.read_info("a.gpkg")["features"] == 0
    peeled = gridlake.peel(write("rolls.txt", "@"))
    assert "has no regions" in cli("polygons", peeled.run_id, "-o", "a.gpkg", code=2).stderr
