"""Reading a grid in whichever form it was saved."""

import shutil
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gridlake.base.errors import InputError
from gridlake.geo.georeference import Extent
from gridlake.readers import characters, delimited, esri, formats, npy, tables
from gridlake.readers.builder import Cutter, Grid, GridBuilder
from gridlake.readers.layout import Layout
from gridlake.readers.reading import Reading, Spool
from gridlake.readers.symbols import Check, symbols_for
from gridlake.readers.text import Text
from gridlake.spec.options import GridOptions


def _refuse_labels(options: GridOptions) -> None:
    if options.header or options.row_labels:
        raise InputError("a grid of characters has no labels; give --input-format csv")


def _read_text(options: GridOptions, builder: GridBuilder) -> None:
    wanted = "long" if options.columns else options.input_format
    if wanted == "chars":
        _refuse_labels(options)
        characters.read_every_line(options.encoding, builder)
        return
    text, form = Text(builder.reading, options.encoding), builder.reading.form
    if wanted == "esri" or (wanted == "auto" and esri.recognised(text.sample)):
        esri.read(text, builder)
    elif wanted == "long" or (wanted == "auto" and tables.find_header(text.sample)):
        form["format"] = "long"
        tables.read_text(text, options, builder)
    else:
        layout = Layout(text, options)
        form["format"] = layout.format
        if layout.separator:
            delimited.read(text, layout, options, builder)
        else:
            _refuse_labels(options)
            characters.read(text, layout, builder)


def _seekable(reading: Reading, scratch: Path) -> Path:
    if "gzip" not in reading.form:
        return reading.path
    folder = scratch / "unpacked"
    folder.mkdir(exist_ok=True)
    for sidecar in reading.sidecars:
        shutil.copyfile(sidecar, folder / sidecar.name)
    path = folder / reading.path.name.removesuffix(".gz")
    with path.open("wb") as file:
        file.writelines(reading.blocks())
    return path


def _cut(builder: GridBuilder, cutter: Cutter) -> None:
    """For the forms that must be read whole. A raster is cut as it is read."""
    whole, columns = builder.spool, builder.columns or range(builder.spool.width)

    def read(rows: range, cols: range) -> NDArray[Any]:
        return whole.rows(rows.start, rows.stop)[:, columns.start :][:, cols.start : cols.stop]

    builder.spool, builder.columns = Spool(whole.path.with_name("cut"), whole.limits), None
    cutter(Extent(whole.height, len(columns), builder.georeference), read, builder.spool)


def read_grid(
    reading: Reading,
    scratch: Path,
    options: GridOptions,
    *,
    check: Check | None = None,
    cutter: Cutter | None = None,
    value_type: str = "varchar",
) -> Grid:
    """Read a file as a grid, whose codes are kept in the folder `scratch`.

    With a `value_type` of numbers, there is no limit on how many of them differ.
    """
    checks = [check] if check else []
    symbols = symbols_for(value_type, reading.limits, checks, scratch, lambda: builder.markers())
    builder: GridBuilder = GridBuilder(
        reading, options, symbols, Spool(scratch / "grid", reading.limits), cutter=cutter
    )
    head, wanted = reading.head(), options.input_format
    what = formats.gdal_format(reading.path, head, wanted)
    if wanted == "auto" or (wanted == "long" and formats.own_format(head) == "parquet"):
        wanted = formats.own_format(head) or wanted
    if not what and options.band not in (None, 1):
        raise InputError(f"--band {options.band} was given, but only a raster has several bands")

    reading.form["format"] = wanted
    if what:
        from gridlake.readers import raster  # text is read sooner without it

        raster.read(_seekable(reading, scratch), what, options.band, builder)
    elif wanted == "npy":
        npy.read(_seekable(reading, scratch), builder)
    elif wanted == "parquet":
        tables.read_parquet(_seekable(reading, scratch), options, builder)
    else:
        _read_text(options, builder)
    if not what:
        builder.settle_place()
        if cutter:
            _cut(builder, cutter)
    return builder.finish()
