"""Finding the cells of a VRT that no tile covers.

GDAL gives those cells 0, which a tile may hold too. So the VRT is copied with a background of 1:
a cell that is 0 in the VRT, and not in its copy, lies in a gap.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from gridlake.readers import formats


def _set_background(dataset: Element) -> bool:
    """Give a background of 1 to the bands that declare no no-data. Returns whether any has none."""
    bands = [
        band
        for band in dataset.findall("VRTRasterBand")
        if band.find("NoDataValue") is None
        and band.findtext("ColorInterp", "").lower() != "alpha"
        and band.get("subClass") in (None, "VRTSourcedRasterBand", "VRTWarpedRasterBand")
    ]
    warp = dataset.find("GDALWarpOptions")
    if warp is None:
        for band in bands:
            SubElement(band, "NoDataValue").text = "1"
            SubElement(band, "HideNoDataValue").text = "1"
    elif bands:
        for option in warp.findall("Option[@name='INIT_DEST']"):
            warp.remove(option)
        SubElement(warp, "Option", name="INIT_DEST").text = "1"
    return bool(bands)


def _copy(path: Path, folder: Path, copies: dict[Path, Path]) -> Path:
    """A VRT's copy, which names copies of the VRTs in it. A file that needs none is its own."""
    if path.resolve() in copies:
        return copies[path.resolve()]
    copies[path.resolve()] = path
    if not formats.is_vrt(path):
        return path
    copy, tree = folder / f"{len(copies)}.vrt", ElementTree.parse(path)
    is_changed = _set_background(tree.getroot())
    for source in tree.iter():
        if source.tag.lower() in ("sourcefilename", "sourcedataset") and source.text:
            name, about = source.text.strip(), {key.lower(): value for key, value in source.items()}
            start = path.parent if about.get("relativetovrt") == "1" else Path()
            tile = formats.local_file(name, start)
            copied = _copy(tile, folder, copies)
            is_changed |= copied.parent == folder
            source.text = formats.with_file(name, copied)
            source.attrib.clear()
    if is_changed:
        tree.write(copy, "utf-8")
        copies[path.resolve()] = copy
    return copies[path.resolve()]


@contextmanager
def with_background(open_raster: Any, path: Path, scratch: Path) -> Iterator[Any]:
    """Gives a VRT's copy as an open raster, or None if all its gaps are declared no-data."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        copy = _copy(path, Path(folder).absolute(), {})
        if copy == path:
            yield None
        else:
            with open_raster(copy) as raster:
                yield raster
