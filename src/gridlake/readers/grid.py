"""Reading a grid in whichever form it was saved."""

import shutil
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from gridlake.errors import InputError
from gridlake.options.pipelines import GridOptions
from gridlake.options.settings import Limits
from gridlake.readers import characters, delimited, esri, geotiff, layout, long, npy, source, text
from gridlake.readers.builder import Grid, GridBuilder
from gridlake.readers.source import Source
from gridlake.readers.spool import Spool
from gridlake.readers.symbols import Check, Symbols

_MAGIC = {
    "npy": (b"\x93NUMPY",),
    "geotiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "parquet": (b"PAR1\x15", b"PAR1\x19"),
}


def _read_text(given: Source, blocks: Iterator[bytes], wanted: str, builder: GridBuilder) -> None:
    sample, chunks = text.peek(text.chunks(blocks, builder.limits, builder.form), 64)
    sample, fenced = text.unfenced(sample)
    if wanted == "esri" or (wanted == "auto" and esri.recognised(sample)):
        builder.form["format"] = "esri"
        esri.read(sample, chunks, fenced, given.sidecars, builder)
    elif wanted in ("auto", "long") and (found := long.find_header(sample)):
        header, separator = found
        builder.form["format"] = "long"
        builder.notes += layout.skipped_notes(sample[: sample.index(header)])
        rows = text.starting_at(chunks, header.number + 1, fenced)
        long.read_text(header, separator, rows, builder)
    elif wanted == "long":
        raise InputError("no header names the columns row, col and value", sample[0].number, 1)
    else:
        laid = layout.sniff(sample, wanted)
        builder.form["format"] = laid.format
        numbered = laid.format != "chars" and delimited.find_labels(laid)
        builder.notes += layout.skipped_notes(laid.skipped)
        rows = text.starting_at(chunks, laid.rows[0].number, fenced)
        if laid.format == "chars":
            characters.read(laid, rows, builder)
        else:
            delimited.read(laid, numbered, rows, builder)


def _seekable(given: Source, blocks: Iterator[bytes], scratch: Path) -> Path:
    if not source.is_gzip(given.path):
        return given.path
    folder = scratch / "unpacked"
    folder.mkdir(exist_ok=True)
    for sidecar in given.sidecars:
        shutil.copyfile(sidecar, folder / sidecar.name)
    path = folder / given.path.name.removesuffix(".gz")
    with path.open("wb") as file:
        file.writelines(blocks)
    return path


def read_grid(
    given: Source,
    scratch: Path,
    options: GridOptions,
    limits: Limits,
    *,
    nodata: str | None = None,
    check: Check | None = None,
) -> tuple[Grid, dict[str, Any], list[str]]:
    """The grid, the form it was found in, and notes on what was left out."""
    form: dict[str, Any] = {"gzip": True} if source.is_gzip(given.path) else {}
    symbols = Symbols(limits, [check] if check else [])
    builder = GridBuilder(limits, symbols, Spool(scratch / "grid", limits), form, [])
    builder.nodata += [] if nodata is None else [nodata]

    blocks = source.blocks(given.path, limits)
    head = next(blocks, b"")
    blocks = chain([head], blocks)
    wanted = options.input_format
    if wanted == "auto" or (wanted == "long" and head.startswith(_MAGIC["parquet"])):
        wanted = next((name for name, magic in _MAGIC.items() if head.startswith(magic)), wanted)
    if wanted != "geotiff" and options.band not in (None, 1):
        raise InputError(f"--band {options.band} was given, but only a GeoTIFF has several bands")

    form["format"] = wanted
    if wanted == "npy":
        npy.read(_seekable(given, blocks, scratch), builder)
    elif wanted == "geotiff":
        geotiff.read(_seekable(given, blocks, scratch), options.band, builder)
    elif wanted == "parquet":
        long.read_parquet(_seekable(given, blocks, scratch), builder)
    else:
        _read_text(given, blocks, wanted, builder)
    return builder.finish(), form, builder.notes
