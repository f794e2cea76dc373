"""The runs whose results a later release corrects. Their inputs count as changed.

A release that corrects a result adds a line to `CORRECTIONS`. Each input that it names runs once
more, and its new run is of a release to which the line does not apply.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from gridlake.lake.manifest import Manifest
from gridlake.readers.reading import Reading

_CARD_SIZES = (16, 24, 25, 27, 36)
_ZERO = re.compile(rb"(?<![0-9])0+(?![0-9])")


@dataclass(frozen=True)
class EarlierRun:
    run: Manifest
    file: Reading  # its input, which has not changed since


@dataclass(frozen=True)
class Correction:
    release: str  # the first that is right
    what: str  # completes "gridlake 0.2 corrects ..."
    applies: Callable[[EarlierRun], bool]

    @property
    def reason(self) -> str:
        return f"gridlake {self.release} corrects {self.what}"


def _has_format(*formats: str) -> Callable[[EarlierRun], bool]:
    return lambda earlier: (
        earlier.run.pipeline != "bingo" and earlier.run.form.get("format") in formats
    )


def _has_side_files(earlier: EarlierRun) -> bool:
    return earlier.run.sidecar_hash is not None


def _is_not_ascii(earlier: EarlierRun) -> bool:
    return "encoding" in earlier.run.form or (
        earlier.run.form.get("format") == "npy" and b"U" in earlier.file.head()[6:30]
    )


def _may_have_comments(earlier: EarlierRun) -> bool:
    return earlier.run.form.get("format") == "chars" and any(
        b"#" in block for block in earlier.file.blocks()
    )


def _may_have_a_card_a_line(earlier: EarlierRun) -> bool:
    return earlier.run.pipeline == "bingo" and earlier.run.form["board"][1] in _CARD_SIZES


def _may_have_an_undrawn_zero(earlier: EarlierRun) -> bool:
    if earlier.run.pipeline != "bingo":
        return False
    draws = next(earlier.file.blocks(), b"").lstrip().partition(b"\n")[0]
    is_drawn = b"," in draws and b"\r" not in draws.rstrip() and _ZERO.search(draws)
    return not is_drawn and any(_ZERO.search(block) for block in earlier.file.blocks())


def _is_of_regions(earlier: EarlierRun) -> bool:
    return earlier.run.pipeline == "regions"


def _is_a_table_of_coordinates(earlier: EarlierRun) -> bool:
    return "cell_size" in earlier.run.form


CORRECTIONS = (
    Correction("0.4", "fills, scales, projections and circles", _is_of_regions),
    Correction(
        "0.4", "the scales and systems of rasters", _has_format("geotiff", "raster", "grass")
    ),
    Correction("0.2", "no-data and map units in ESRI grids", _has_format("esri")),
    Correction(
        "0.2",
        "labels, coordinates and comments in tables",
        _has_format("csv", "semicolon", "tsv", "spaces", "pipe", "long", "parquet"),
    ),
    Correction("0.2", "the map units of side files", _has_side_files),
    Correction("0.2", "accents and code pages", _is_not_ascii),
    Correction("0.2", "comments below a grid", _may_have_comments),
    Correction("0.2", "bingo files with one card a line", _may_have_a_card_a_line),
    Correction("0.2", "bingo cards with 0 for a blank", _may_have_an_undrawn_zero),
    Correction("0.3", "tables in longitude and latitude", _is_a_table_of_coordinates),
)


@cache
def _since(version: str) -> list[Correction]:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)]

    return [each for each in CORRECTIONS if numbers(version) < numbers(each.release)]


def reason(earlier: EarlierRun, can_look: bool) -> str | None:
    """Why a run must be computed again, although its file and its options are unchanged.

    An object is not downloaded for a look, so any correction counts for it.
    """
    later = _since(earlier.run.version)
    return next((each.reason for each in later if not can_look or each.applies(earlier)), None)
