"""`polygons` changes only its own layer of a GeoPackage."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyogrio
import pytest
import rasterio
import rasterio.shutil
from maps import geotiff
from support import cli, contents, write

import gridlake
from gridlake.plots.geopackage import replacing_layer

UTM = (32617, 500_000, 3_700_000, 30, -30)
PACKAGE = Path("out/project.gpkg")


@pytest.fixture
def run():
    PACKAGE.parent.mkdir()
    return gridlake.regions(geotiff("map.tif", [[1, 2, 1]], *UTM))


def polygons(run, code=0):
    return cli("polygons", run.run_id, "-o", PACKAGE, code=code).stderr


def features():
    layers = pyogrio.list_layers(PACKAGE)
    return {name: pyogrio.read_info(PACKAGE, name)["features"] for name, _ in layers}


def test_other_layers_tiles_and_styles_are_kept(run):
    rasterio.shutil.copy("map.tif", PACKAGE, driver="GPKG", raster_table="tiles")
    polygons(run)
    run.polygons()[:2].to_file(PACKAGE, layer="roads")
    with closing(sqlite3.connect(PACKAGE, isolation_level=None)) as package:
        package.execute("create table layer_styles (f_table_name text)")
        package.execute("insert into layer_styles values ('regions')")
        polygons(gridlake.regions(geotiff("other.tif", [[1]], *UTM)))
        assert package.execute("select * from layer_styles").fetchall() == [("regions",)]
    assert features().items() >= {"regions": 1, "roads": 2}.items()
    with rasterio.open(PACKAGE) as tiles:
        assert tiles.read(1).tolist() == [[1, 2, 1]]
    assert list(PACKAGE.parent.iterdir()) == [PACKAGE]


def test_a_program_that_has_it_open_keeps_its_edits_and_sees_the_new_layer(run):
    run.polygons().to_file(PACKAGE, layer="roads")
    with closing(sqlite3.connect(PACKAGE, isolation_level=None)) as editor:
        editor.executescript("pragma journal_mode = wal; create table notes as select 'mine'")
        polygons(run)
        both = "select *, (select count(*) from regions) from notes"
        assert editor.execute(both).fetchall() == [("mine", 3)]
        assert editor.execute("pragma integrity_check").fetchall() == [("ok",)]


def test_the_journal_of_a_deleted_file_does_not_spoil_a_new_one(run):
    with closing(sqlite3.connect("old.db", isolation_level=None)) as editor:
        editor.executescript("pragma journal_mode = wal; create table notes as select 'mine'")
        shutil.copy("old.db-wal", f"{PACKAGE}-wal")
    polygons(run)
    assert features() == {"regions": 3}


@pytest.mark.parametrize("layer", ["regions", "Regions"])
def test_a_user_s_layer_of_the_same_name_is_refused(run, layer):
    run.polygons().to_file(PACKAGE, layer=layer)
    before = contents("out")
    assert "rename or delete that layer" in polygons(run, code=1)
    assert contents("out") == before


def test_a_file_that_is_no_geopackage_is_refused_unless_it_is_empty(run):
    with closing(sqlite3.connect(PACKAGE)) as database:
        database.execute("create table notes (text)")
    assert "it is no GeoPackage" in polygons(run, code=1)
    write(PACKAGE, "my notes")
    assert "not a database" in polygons(run, code=1)
    assert contents("out") == {PACKAGE: b"my notes"}
    write(PACKAGE, "")
    polygons(run)
    assert features() == {"regions": 3}


def test_a_write_that_is_cut_short_changes_nothing(run, monkeypatch):
    polygons(run)
    before = contents("out")
    monkeypatch.setattr("gridlake.transforms.regions.polygons._is_whole", lambda *_: False)
    assert "not written whole" in polygons(run, code=1)
    assert contents("out") == before


def test_an_edit_that_is_made_meanwhile_is_not_lost(run):
    polygons(run)
    with closing(sqlite3.connect(PACKAGE, isolation_level=None)) as editor:
        with pytest.raises(gridlake.GridlakeError, match="just changed"), replacing_layer(PACKAGE):
            editor.execute("create table notes as select 'mine'")
        assert editor.execute("select * from notes").fetchall() == [("mine",)]
