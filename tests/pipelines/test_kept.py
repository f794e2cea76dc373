"""An input whose file has gone is computed from the lake, and gives what its file would."""

import shutil
from pathlib import Path

import pytest
from maps import blocks, geotiff
from polars.testing import assert_frame_equal
from support import CASES, cli, decay_a_bit, game_text, query, write

import gridlake
from gridlake.spec import builtin

SITES = {"zones": "sites.csv", "radius": 2500, "metrics": True}
CLASSES = {"classes": {1: "01", 2: "-1", "*": "0.5"}, "metrics": True}
CHANGES = {
    "peel": ("peel", {"occupied": 1}, {"occupied": "2.0", "threshold": 3, "neighbours": 4}),
    "regions": ("regions", {}, {"connectivity": 8, "metrics": True, "edge_depth": "2500m"}),
    "classes": ("regions", CLASSES, {"connectivity": 8, "engine": "sql"}),
    "squares": ("regions", {"zone_size": 7}, {"connectivity": 8, "band_rows": 3}),
    "sites": ("regions", SITES, {"connectivity": 8, "edge_depth": 2}),
    "border": ("regions", SITES | {"border": True}, {"connectivity": 8}),
    "windows": ("windows", {"radius": 1500}, {"radius": 3000, "value": 2, "step": 2}),
    "bingo": ("bingo", {}, {"win": "diagonals,corners", "need": 2}),
}


@pytest.mark.sweep(every=7)
@pytest.mark.parametrize(("pipeline", "before", "change"), CHANGES.values(), ids=CHANGES)
def test_every_table_equals_that_of_the_file(pipeline, before, change):
    Path("inbox").mkdir()
    write("sites.csv", "name,lon,lat\nb,10.05,49.95\na,10.07,49.93\n")
    if pipeline == "bingo":
        boards = [[[1, "FREE"], [3, 4]], [[9, 2], ["-", 1]], [[5, 6], [7, 8]]]
        file = write("inbox/game.txt", game_text([3, 1, 4, 2, 9, 1], boards))
    else:
        file = Path(geotiff("inbox/map.tif", blocks(14, 17), 4326, 10, 50, 0.01))
    [expected] = gridlake.batch(pipeline, "inbox", lake="fresh", **before | change)
    gridlake.batch(pipeline, "inbox", **before)
    file.unlink()
    _, kept = gridlake.batch(pipeline, "inbox", on_missing="keep", audit=True, **before | change)

    assert (kept.status, kept.summary) == ("ok", expected.summary)
    stored = {path.name for path in expected.path.iterdir() if path.is_dir()}
    assert {path.name for path in kept.path.iterdir() if path.is_dir()} == stored
    for name in stored:
        key = builtin.pipelines()[pipeline].tables[name].key[1:]
        found, wanted = (run.table(name).drop("run_id").collect() for run in (kept, expected))
        assert_frame_equal(found.sort("job", *key), wanted.sort("job", *key), rel_tol=1e-12)


def kept(pipeline, content, before, change):
    gridlake.batch(pipeline, write("inbox/grid.txt", content), **before)
    Path("inbox/grid.txt").unlink()
    return gridlake.batch(pipeline, "inbox", on_missing="keep", **change)[-1]


def test_what_its_file_would_be_refused_for_is_refused():
    assert "unknown symbol 'A'" in str(kept("peel", "AB\n", {"occupied": "A"}, {}).error)
    failed = kept("regions", "1,2\n3,-9999\n", {}, {"metrics": True})
    assert "--nodata -9999" in str(failed.error)


def test_it_is_not_computed_from_a_part_that_has_decayed():
    shutil.copy(CASES / "peel_worked_example.txt", write("inbox/grid.txt", ""))
    decay_a_bit(next(gridlake.peel("inbox/grid.txt").path.glob("cells/*")))
    Path("inbox/grid.txt").unlink()
    failed = cli("peel", "inbox", "--on-missing", "keep", "--threshold", 3, code=1)
    assert "does not match its checksum" in failed.stderr
    assert query("from peel.summary") == []
