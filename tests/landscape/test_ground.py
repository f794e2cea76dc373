"""Maps whose rows follow parallels are measured on the ellipsoid. pyproj's Geod is the judge."""

import numpy as np
import polars as pl
import pyproj
import pytest
from maps import LEVELS, about, blocks, geotiff, metric_rows

import gridlake

GEOD = pyproj.Geod(ellps="WGS84")
PLACES = {  # crs, left, top, and the steps from cell to cell
    "degrees": (4326, 22, 53, 0.003, -0.003),
    "south of the equator": (4326, -60, -35, 0.01, -0.02),
    "south up, across 180": (4326, 179.9, 64, 0.01, 0.01),
    "the whole earth": (4326, -180, 90, 12, -7.5),
    "Mercator": (3857, 20_030_000, 8_000_000, 500, -500),
    "equirectangular": (4087, 1_000_000, 5_900_000, 1000, -1000),
    "equal-area": (6933, 0, -5_000_000, 900, -900),
}


def by_geod(labels, crs, left, top, width, height):
    """Each region's area in ha and perimeter, and the distance between each two cells."""
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)

    def at(rows, cols):
        rows, cols = np.broadcast_arrays(rows, cols)
        return to_degrees.transform(left + cols * width, top + rows * height)

    along = np.linspace(0, 1, 400)  # a parallel is no geodesic, so it takes many vertices
    rows = range(len(labels))
    lines = np.array([GEOD.line_length(*at(row, along)) for row in range(len(labels) + 1)])
    sides = np.array([GEOD.line_length(*at(row + along, 0)) for row in rows])
    rings = (at(np.repeat([row, row + 1], 400), np.append(along, along[::-1])) for row in rows)
    areas = np.array([abs(GEOD.polygon_area_perimeter(*ring)[0]) for ring in rings])
    padded = np.pad(labels, 1)
    fences = (
        (labels != padded[:-2, 1:-1]) * lines[:-1, None]
        + (labels != padded[2:, 1:-1]) * lines[1:, None]
        + (labels != padded[1:-1, :-2]) * sides[:, None]
        + (labels != padded[1:-1, 2:]) * sides[:, None]
    )
    sums = (
        np.bincount(labels.ravel(), np.broadcast_to(each, labels.shape).ravel())[1:]
        for each in (areas[:, None] / 1e4, fences)
    )
    lon, lat = (each.ravel() for each in at(*np.indices(labels.shape) + 0.5))
    one, other = np.indices((labels.size,) * 2)
    return *sums, GEOD.inv(lon[one], lat[one], lon[other], lat[other])[2]


@pytest.mark.sweep
@pytest.mark.parametrize("place", PLACES)
def test_areas_perimeters_and_distances_are_those_on_the_ground(place):
    grid = blocks(24, 30 if place == "the whole earth" else 15, seed=len(place))
    source = geotiff("map.tif", grid, *PLACES[place])
    depth = {"the whole earth": "1500km", "degrees": "500m"}.get(place, 2)
    routes = [{"band_rows": 3} if len(place) % 2 else {}, {"engine": "sql"}]
    twins, sql = (
        gridlake.regions(source, metrics=True, edge_depth=depth, job=f"job{at}", **route)
        for at, route in enumerate(routes)
    )
    labels, cells = np.zeros(grid.shape, int), twins.table("labels").collect()
    labels[cells["row"], cells["col"]] = cells["region"]
    areas, perimeters, apart = by_geod(labels, *PLACES[place])
    region, value = labels.ravel(), grid.ravel()
    apart[(region[:, None] == region) | (value[:, None] != value)] = np.inf
    nearest = [apart[region == each].min() for each in range(1, len(areas) + 1)]

    patches = twins.table("patch_metrics").sort("region").collect()
    assert patches["area_ha"].to_list() == pytest.approx(areas, rel=1e-5)
    assert patches["perim"].to_list() == pytest.approx(perimeters, rel=1e-5)
    assert patches["enn"].fill_null(np.inf).to_list() == pytest.approx(nearest, rel=1e-3)
    classes = twins.table("class_metrics").sort("value").collect()
    shares = patches.group_by("value").agg(pl.sum("area_ha") / areas.sum() * 100).sort("value")
    assert classes["pland"].to_list() == pytest.approx(shares["area_ha"].to_list(), rel=1e-5)
    for level in LEVELS:
        expected = about(metric_rows(twins.table(level).collect(), level), 1e-7)
        assert metric_rows(sql.table(level).collect(), level) == expected, level


@pytest.mark.slow
def test_a_small_map_in_degrees_has_the_metrics_of_its_cells_on_a_plane():
    grid, step = blocks(20, 20), 1e-5
    width, height = GEOD.inv(10, 50, 10 + step, 50)[2], GEOD.inv(10, 50, 10, 50 + step)[2]
    options = {"metrics": True, "edge_depth": "1.5m"}
    curved = gridlake.regions(geotiff("a.tif", grid, 4326, 10, 50.0001, step), **options)
    flat = gridlake.regions(geotiff("b.tif", grid, 32632, 5e5, 5e6, width, -height), **options)
    for name in ("area_ha", "perim", "core", "enn", "circle", "contig", "ncore"):
        one, other = (
            each.table("patch_metrics").sort("region").collect() for each in (curved, flat)
        )
        assert one[name].to_list() == pytest.approx(other[name].to_list(), rel=1e-4), name
    for name in ("te", "ed", "mesh", "shdi", "tca", "contag", "lsi", "dcore_mn"):
        one, other = (
            each.table("landscape_metrics").collect()[name].item() for each in (curved, flat)
        )
        assert one == pytest.approx(other, rel=1e-4), name
