"""Write the example's maps, districts and sites: a town that grows into its forest and farmland."""

import json
from itertools import product
from pathlib import Path

import numpy as np
from rasterio import CRS, warp
from scipy.ndimage import gaussian_filter

HERE = Path(__file__).parent
HEIGHT, WIDTH, CELL, LEFT, BOTTOM = 80, 120, 30, 500_000, 3_700_000
UTM = CRS.from_epsg(32617)
DISTRICTS = {  # in cells from the bottom left
    "east": [(55, 0), (120, 0), (120, 68), (104, 80), (70, 80), (55, 0)],
    "west": [(0, 0), (55, 0), (70, 80), (0, 80), (0, 0)],
}


def write_maps() -> None:
    rng = np.random.default_rng(3)
    noise = [gaussian_filter(rng.normal(size=(HEIGHT, WIDTH)), blur) for blur in (6, 3, 2, 1.2)]
    wet, wooded, kind, rough = (each / each.std() for each in noise)
    row, col = np.indices((HEIGHT, WIDTH))
    from_town = np.hypot(row - 45, col - 88) + 4 * rough
    for year, town, clearing in ((2001, 9, -0.4), (2011, 15, -0.2), (2021, 23, 0.1)):
        cover = np.where(wooded + rough / 3 > clearing, 41, 81) + (kind > 0)
        cover = np.where(from_town < town, 21 + (kind > 0), cover)
        cover = np.select([wet > 1.6, wet + rough / 6 > 1.2], [11, 90], cover)
        header = (
            f"ncols {WIDTH}\nnrows {HEIGHT}\nxllcorner {LEFT}\nyllcorner {BOTTOM}\ncellsize {CELL}"
        )
        np.savetxt(HERE / "maps" / f"{year}.asc", cover, "%d", header=header, comments="")
        (HERE / "maps" / f"{year}.prj").write_text(UTM.to_wkt(version="WKT1_ESRI") + "\n")


def write_districts() -> None:
    features = []
    for name, corners in DISTRICTS.items():
        ring = [(LEFT + CELL * x, BOTTOM + CELL * y) for x, y in corners]
        shape = warp.transform_geom(
            UTM, "EPSG:4326", {"type": "Polygon", "coordinates": [ring]}, precision=7
        )
        features.append({"type": "Feature", "properties": {"name": name}, "geometry": shape})
    collection = {"type": "FeatureCollection", "features": features}
    (HERE / "districts.geojson").write_text(json.dumps(collection) + "\n")


def write_sites() -> None:
    """A made-up survey, which finds more birds where there is more forest nearby."""
    rng, lines = np.random.default_rng(5), ["site,x,y,birds"]
    is_forest = np.isin(np.loadtxt(HERE / "maps" / "2021.asc", skiprows=5), (41, 42))
    nearby = gaussian_filter(is_forest.astype(float), 3)
    for number, (row, col) in enumerate(product((14, 40, 66), (13, 36, 60, 84, 107)), 1):
        x, y = LEFT + CELL * (col + 0.5), BOTTOM + CELL * (HEIGHT - row - 0.5)
        lines.append(f"s{number},{x:.0f},{y:.0f},{rng.poisson(2 + 20 * nearby[row, col])}")
    (HERE / "sites.csv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    write_maps()
    write_districts()
    write_sites()
