"""Folders that call, read numbers or have a halo. As a program, this module is GDAL's sieve."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks.measure import GRIDLAKE, Timing, gridlake, module, race, source, timed

_EXAMPLES = Path(__file__).parent.parent / "examples/pipelines"
_COUNT = "select count(*) as cells from cells"


def _folder(path: Path, files: Mapping[str, str]) -> Path:
    path.mkdir()
    for name, text in files.items():
        (path / name).write_text(text)
    return path


def applied(folder: Path | str, file: Path, *flags: object) -> Timing:
    """A run into a new lake."""
    lake = tempfile.mkdtemp(dir=file.parent)
    try:
        return timed(GRIDLAKE, "apply", folder, file, "--json", "--lake", lake, *flags)
    finally:
        shutil.rmtree(lake)


def calls(scratch: Path) -> Iterator[Sequence[object]]:
    """Folders on a GeoTIFF of 16M cells, each beside what it should be compared with."""
    yield "folder", "beside", "s", "the other, s", "ratio", "MB"
    cover, heights = (source(scratch, name, 4000, ".tif") for name in ("cover", "heights"))
    only_calls = {"patches.sql": "from regions.regions(cells)", "summary.sql": _COUNT}
    floats = "create table cells (row integer, col integer, value float)"
    majority = {path.name: path.read_text() for path in (_EXAMPLES / "majority").glob("*.sql")}
    whole = {name: text.replace("-- halo: 1\n", "") for name, text in majority.items()}
    plain, sieve = partial(gridlake, "cover", cover), partial(applied, _EXAMPLES / "sieve", cover)
    races = {
        ("Only `regions.regions(cells)`", "`regions`"): (
            partial(applied, _folder(scratch / "only_calls", only_calls), cover),
            plain,
        ),
        ("`sieve`", "`regions`"): (sieve, plain),
        ("`sieve`", "GDAL's sieve"): (sieve, partial(timed, *module("calls", cover, scratch))),
        ("Loading floats", "Loading classes"): (
            partial(
                applied,
                _folder(scratch / "floats", {"cells.sql": floats, "summary.sql": _COUNT}),
                heights,
            ),
            partial(applied, _folder(scratch / "classes", {"summary.sql": _COUNT}), cover),
        ),
        ("`majority`", "The same with no halo"): (
            partial(applied, _EXAMPLES / "majority", cover),
            partial(applied, _folder(scratch / "whole", whole), cover),
        ),
    }
    for (name, other_name), (one, other) in races.items():
        ours, theirs, ratio = race(one, other, same_answers=False)
        yield name, other_name, ours.seconds, theirs.seconds, ratio, round(ours.megabytes)


def halo(scratch: Path) -> Iterator[Sequence[object]]:
    """The example `majority` on 225M cells, with --memory 2GB."""
    yield "s", "peak MB", "of which the table with the halo, s"
    cover = source(scratch, "cover", 15000, ".tif")
    run = applied(_EXAMPLES / "majority", cover, "--memory", "2GB")
    yield run.seconds, round(run.megabytes), run.manifest["steps"]["smoothed"]


def _sieve_by_gdal(cover: Path, out: Path) -> None:
    """It also merges small patches with each other, and writes only a raster."""
    import rasterio
    from rasterio.features import sieve

    with rasterio.open(cover) as raster:
        profile, cells = raster.profile, raster.read(1)
    sieved = sieve(cells, size=9, connectivity=4)
    with rasterio.open(out / "sieved.tif", "w", **profile) as raster:
        raster.write(sieved, 1)
    print(json.dumps({"changed": int((sieved != cells).sum())}))


if __name__ == "__main__":
    _sieve_by_gdal(Path(sys.argv[1]), Path(sys.argv[2]))
