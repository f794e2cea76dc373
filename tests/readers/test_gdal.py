"""The rasters that GDAL reads, and the files beside them."""

import os
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.control import GroundControlPoint
from reading import read
from support import cli, rows_of, write
from test_rasters import ARRAY, BODY, HEADER, geotiff

import gridlake
from gridlake import InputError
from gridlake.readers import formats

MASK = np.array([[1, 1, 2], [0, 1, 2]], "u1")


def mosaic(*sources, attribute='relativeToVRT="1"'):
    """A VRT of tiles of 2 x 3 cells, side by side."""
    tiles = "".join(
        f"<SimpleSource><SourceFilename {attribute}>{source}</SourceFilename>"
        '<SrcRect xOff="0" yOff="0" xSize="3" ySize="2"/>'
        f'<DstRect xOff="{3 * at}" yOff="0" xSize="3" ySize="2"/></SimpleSource>'
        for at, source in enumerate(sources)
    )
    return (
        f'<VRTDataset rasterXSize="{3 * len(sources)}" rasterYSize="2">'
        f'<VRTRasterBand dataType="Byte" band="1">{tiles}</VRTRasterBand></VRTDataset>'
    )


def area_of_first_region(result):
    return result.table("regions").sort("region").collect()["map_area"][0]


def test_every_tile_of_a_mosaic_counts_as_content():
    write("tiles/inner.vrt", mosaic("b.tif"))
    geotiff("tiles/a.tif", MASK)
    geotiff("tiles/b.tif", MASK)
    source = write("map.vrt", mosaic("tiles/a.tif", "tiles/inner.vrt"))
    assert gridlake.regions(source).summary.regions == 6
    assert gridlake.regions(source).status == "unchanged"
    geotiff("tiles/b.tif", MASK * 0 + 2)
    assert gridlake.regions(source).summary.regions == 3
    Path("tiles/b.tif").unlink()
    with pytest.raises(InputError, match=r"points at 'b\.tif', which is no local file"):
        gridlake.regions(source)


def test_no_file_makes_gdal_reach_a_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/map.tif"
        write("inner.vrt", mosaic(url))
        service = f'<GDAL_WMS><Service name="TiledWMS"><ServerUrl>{url}</ServerUrl>'
        service = write(
            "service.xml", f"{service}<TiledGroupName>a</TiledGroupName></Service></GDAL_WMS>"
        )
        for content in (
            *map(mosaic, (url, f"/vsicurl/{url}", f'NETCDF:"{url}":a', "inner.vrt")),
            mosaic("").replace("<SimpleSource>", f'<SimpleSource SourceFilename="{url}">'),
            '<VRTDataset subClass="VRTWarpedDataset"><GDALWarpOptions>'
            f"<SourceDataset>{url}</SourceDataset></GDALWarpOptions></VRTDataset>",
        ):
            with pytest.raises(InputError, match="which is no local file"):
                gridlake.regions(write("map.vrt", content))
        for source in (service, write("map.vrt", mosaic(service))):
            with pytest.raises(InputError, match="cannot read it as"):
                gridlake.regions(source, input_format="raster")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["map.wld", "map.TFW", "map.tifw", "map.pgw"])
def test_a_world_file_counts_as_content(name):
    source = "map.png" if name == "map.pgw" else "map.tif"
    Image.fromarray(MASK).save(source)
    assert area_of_first_region(gridlake.regions(source)) is None
    for size in (10, 20):
        write(name, f"{size}\n0\n0\n{-size}\n100\n200\n")
        assert area_of_first_region(gridlake.regions(source)) == 3 * size**2


def test_folders_and_globs_pass_over_side_files():
    Path("maps").mkdir()
    geotiff("maps/a.tif", MASK)
    for ending in ("tif.vat.cpg", "tif.vat.dbf", "tif.xml", "TFW", "wld", "tifw", "qml", "clr"):
        write(f"maps/a.{ending}", "UTF-8")
    for paths in ("maps", "maps/a.*"):
        assert [each.input for each in gridlake.batch("regions", paths)] == ["maps/a.tif"]


def test_pages_and_layers_are_bands():
    pages = [Image.fromarray(MASK + page) for page in range(3)]
    pages[0].save("stack.tif", save_all=True, append_images=pages[1:])
    for page in range(3):
        source = geotiff("layer.tif", (MASK + page).astype("i2"))
        options = {"raster_table": f"year{page}", "append_subdataset": "yes"}
        with rasterio.open(source) as layer:
            profile = {key: layer.profile[key] for key in ("height", "width", "crs", "transform")}
            with rasterio.open(
                "years.gpkg", "w", "GPKG", count=1, dtype="int16", **profile, **options
            ) as out:
                out.write(layer.read())
    for path in (Path("stack.tif"), Path("years.gpkg")):
        with pytest.raises(InputError, match=r"3 bands; choose one with --band: 1.*, 2.*, 3"):
            read(path)
        assert [read(path, band=band)[0][1][0] for band in (1, 2, 3)] == ["0", "1", "2"]
        with pytest.raises(InputError, match="--band 4 names no band"):
            read(path, band=4)


def test_pictures():
    Image.fromarray(MASK).convert("RGB").save("colour.png")
    with pytest.raises(InputError, match="a colour picture"):
        read(Path("colour.png"))
    Image.fromarray(np.dstack([MASK, (MASK > 0) * np.uint8(255)])).save("alpha.png")
    assert read(Path("alpha.png"))[0] == [list("112"), [None, "1", "2"]]
    Image.fromarray(MASK).convert("P").save("palette.gif", optimize=False)
    assert read(Path("palette.gif"))[0] == [list("112"), list("012")]
    Image.fromarray(MASK).save("grey.jpg")
    assert "JPEG is lossy" in read(Path("grey.jpg"))[2][0]


@pytest.mark.parametrize(
    ("driver", "name"),
    [("PNG", "a PNG"), ("HFA", "Erdas Imagine"), ("netCDF", "NetCDF"), ("EHdr", "a .hdr file")],
)
def test_without_the_extra_the_format_is_named(driver, name, monkeypatch):
    rasterio.shutil.copy(geotiff("source.tif", MASK + 64), "map.bil", driver=driver)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(gridlake.GridlakeError, match=rf'{name}.* pip install "\.\[geo\]"'):
        gridlake.regions("map.bil")


def test_a_grass_grid_is_held_to_its_header():
    header = "north: 20\nsouth: 0\neast: 90\nwest:30\nrows: 2\ncols: 3\nnull: -1\n"
    rows, grid, _ = read(header + "1 * 2\n-1 1 1\n")
    assert rows == [["1", None, "2"], [None, "1", "1"]]
    assert grid.georeference.transform == (30, 20, 20, 0, 0, -10)
    with pytest.raises(InputError, match="the values end after 3"):
        read(header + "1 * 2\n")


@pytest.mark.parametrize(
    ("crs", "unit", "note"),
    [
        ("EPSG:4979", "degree", "in degrees"),
        ("EPSG:4326+5773", "degree", "in degrees"),
        ("EPSG:2263+5703", "US survey foot", None),
        ("EPSG:3857", "metre", None),
        ("EPSG:32617", "metre", None),
    ],
)
def test_units(crs, unit, note):
    result = gridlake.regions(geotiff("map.tif", ARRAY, crs=crs, nodata=-9999))
    assert max(rows_of(result, "regions"))[-1] == unit
    assert [note in each for each in result.notes] == ([True] if note else [])


@pytest.mark.parametrize(
    ("prj", "unit"),
    [
        ("Projection UTM\nZone 17\nDatum NAD83\nZunits NO\nUnits METERS\nParameters\n", "metre"),
        ("Projection STATEPLANE\nZunits METERS\nUnits FEET\n", "US survey foot"),
        ("Projection GEOGRAPHIC\nUnits DD\n", "degree"),
    ],
)
def test_an_old_style_prj_has_a_unit(prj, unit):
    write("map.prj", prj)
    assert read(write("map.asc", HEADER + BODY))[1].georeference.unit == unit


def test_a_georeference_that_is_dropped_is_noted():
    points = [GroundControlPoint(row, col, 10 * col, -10 * row) for row, col in np.ndindex(2, 2)]
    geotiff("points.tif", MASK, transform=None, gcps=points)
    assert "control points are not kept" in read(Path("points.tif"))[2][0]
    write("map.tfw", "10\n0\n0\n-10\n100\n200\n")
    assert "map.tfw is kept only for a raster" in read(write("map.csv", "1,2\n"))[2][0]


def test_reading_a_raster_starts_no_client_of_a_cloud(monkeypatch):
    source = Path(geotiff("map.tif", MASK))
    monkeypatch.delattr("boto3.Session")
    assert read(source)[0] == MASK.astype(str).tolist()


@pytest.mark.slow
def test_the_command_reads_a_raster_without_importing_boto3():
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    shown = cli("regions", geotiff("map.tif", MASK), env=env).stderr
    assert "rasterio.session" in shown
    assert "botocore" not in shown


def test_a_vrt_is_known_by_its_mark_even_if_it_starts_like_a_tiff():
    assert formats.is_vrt(write("map.tif", b"II*\0" + mosaic("a.tif").encode()))
    assert not formats.is_vrt(Path(geotiff("a.tif", MASK)))
