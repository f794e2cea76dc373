"""Small pipelines of a user's, and the rasters that they read."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from support import write

import gridlake

COUNT = "select count(*) as cells from cells"


def folder(files, name="toy"):
    """Write a pipeline anew. A file's name is taken to end in .sql unless it has a suffix."""
    shutil.rmtree(name, ignore_errors=True)
    for file, text in ({"summary": COUNT} | files).items():
        write(Path(name, file if "." in file else f"{file}.sql"), text)
    return name


def grid_table(name, value, more=""):
    return f"create table {name} (row integer, col integer, value {value}{more})"


def raster(name, cells, left=0, top=0, size=10, south_up=False, crs=32633, **more):
    """`more` has any of nodata, mask, scales and offsets. Cells of three dimensions are bands."""
    bands = np.asarray(cells).reshape(-1, *np.shape(cells)[-2:])
    place = rasterio.Affine(size, 0, left, 0, size if south_up else -size, top)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    shape |= {"dtype": bands.dtype, "nodata": more.pop("nodata", None)}
    with rasterio.open(name, "w", crs=crs, transform=place, **shape) as file:
        file.write(bands)
        if "mask" in more:
            file.write_mask(np.array(more.pop("mask"), bool))
        for key, value in more.items():
            setattr(file, key, value)
    return name


def values_of(result, table="cells"):
    """A table's values, as a list for each row of the grid."""
    cells = result.table(table).sort("row", "col").collect()
    return [row["value"].to_list() for row in cells.partition_by("row")]


def refusal(pipeline, input, **options):
    """The message with which a run is refused."""
    with pytest.raises(gridlake.GridlakeError) as refused:
        gridlake.apply(pipeline, input, **options)
    assert "fault in gridlake" not in str(refused.value)
    return str(refused.value)
