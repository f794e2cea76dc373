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
class Correction:
    release: str  # the first that is right
    what: str  # completes "gridlake 0.2 corrects ..."
    applies: Callable[[Manifest, Reading], bool]  # to an earlier run, and the file that it read

    @property
    def reason(self) -> str:
        return f"gridlake {self.release} corrects {self.what}"


def _has_format(*formats: str) -> Callable[[Manifest, Reading], bool]:
    return lambda run, file: run.pipeline != "bingo" and run.form.get("format") in formats


def _has_side_files(run: Manifest, file: Reading) -> bool:
    return run.sidecar_hash is not None


def _is_not_ascii(run: Manifest, file: Reading) -> bool:
    return "encoding" in run.form or (run.form.get("format") == "npy" and b"U" in file.head()[6:30])


def _may_have_comments(run: Manifest, file: Reading) -> bool:
    return run.form.get("format") == "chars" and any(b"#" in block for block in file.blocks())


def _may_have_a_card_a_line(run: Manifest, file: Reading) -> bool:
    return run.pipeline == "bingo" and run.form["board"][1] in _CARD_SIZES


def _may_have_an_undrawn_zero(run: Manifest, file: Reading) -> bool:
    if run.pipeline != "bingo":
        return False
    draws = next(file.blocks(), b"").lstrip().partition(b"\n")[0]
    is_drawn = b"," in draws and b"\r" not in draws.rstrip() and _ZERO.search(draws)
    return not is_drawn and any(_ZERO.search(block) for block in file.blocks())


CORRECTIONS = (
    Correction("0.2", "no-data and map units in ESRI grids", _has_format("esri")),
    Correction("0.2", "stacks of pages and map units in GeoTIFFs", _has_format("geotiff")),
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
)


@cache
def _since(version: str) -> list[Correction]:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)]

    return [each for each in CORRECTIONS if numbers(version) < numbers(each.release)]


def reason(run: Manifest, file: Reading) -> str | None:
    """Why a run must be computed again, although its file and its options are unchanged."""
    return next((each.reason for each in _since(run.version) if each.applies(run, file)), None)
