"""The built-in pipelines' options. They stand apart so that `--help` need not import polars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gridlake.base.errors import UsageError
from gridlake.options.declaring import (
    CELL_VALUE,
    CELL_VALUES,
    CLASSES,
    COLUMNS,
    CRS,
    DEPTH,
    ENCODING,
    FILE,
    LENGTHS,
    MARKER,
    SHAPE,
    SWITCH,
    YES_OR_NO,
    Options,
    one_of,
    option,
    some_of,
    text,
    whole,
)

SEPARATORS = {"csv": ",", "semicolon": ";", "tsv": "\t", "spaces": " ", "pipe": "|"}
GRID_FORMATS = ("auto", "chars", *SEPARATORS, "long", "parquet", "npy", "esri", "geotiff", "raster")
BINGO_FORMATS = ("auto", "csv", "semicolon", "tsv", "spaces", "pipe")
_WINS = ("rows", "columns", "diagonals", "corners", "full")


@dataclass(frozen=True, kw_only=True)
class TextOptions(Options):
    encoding: str | None = option(None, ENCODING, "The text's encoding. Default: inferred.")


@dataclass(frozen=True, kw_only=True)
class GridOptions(TextOptions):
    nodata: str | Sequence[str] | None = option(
        None, CELL_VALUES, "Cells of this value have no data. Repeatable."
    )
    classes: str | Mapping[str, str] | None = option(
        None, CLASSES, "A table of value, class and optionally colour, applied as the grid is read."
    )
    input_format: str = option("auto", one_of(*GRID_FORMATS), f"One of {', '.join(GRID_FORMATS)}.")
    band: int | None = option(None, whole(1), "The band, page or layer of a raster, from 1.")
    header: bool | None = option(None, YES_OR_NO, "Whether the first row holds labels.")
    row_labels: bool | None = option(None, YES_OR_NO, "Whether the first column holds labels.")
    columns: Sequence[str] | None = option(
        None, COLUMNS, "The columns of a table of map coordinates, by name or from 1."
    )
    crs: str | None = option(None, CRS, "The map's coordinate system, in place of its own.")

    @property
    def nodata_values(self) -> Sequence[str]:
        return [self.nodata] if isinstance(self.nodata, str) else self.nodata or []

    @property
    def is_planar(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class PeelOptions(GridOptions):
    occupied: str | None = option(
        None, CELL_VALUE, "The value of an occupied cell. Without it, @ is occupied and . is empty."
    )
    threshold: int = option(4, whole(0), "A cell with fewer occupied neighbours is removed.")
    neighbours: int = option(8, one_of(8, 4), "4 leaves out the corners.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classes is not None and self.occupied is None:
            raise UsageError("classes needs occupied, which names the class to peel")


@dataclass(frozen=True, kw_only=True)
class RegionsOptions(GridOptions):
    connectivity: int = option(
        4, one_of(4, 8), "8 also joins cells that touch at a corner, as FRAGSTATS does by default."
    )
    metrics: bool = option(False, SWITCH, "Store FRAGSTATS' patch, class and landscape metrics.")
    edge_depth: int | str = option(1, DEPTH, "The edge that is not core: cells, or as in 100m.")
    zones: str | None = option(None, FILE, "Polygons, a raster of zones, or sites for --radius.")
    zone_field: str | None = option(
        None, text("a field's name", "NAME"), "The field that names the zones or the sites."
    )
    zone_size: int | None = option(None, whole(1), "Square zones of N cells from the top left.")
    zone_layer: str | None = option(
        None, text("a layer's name", "NAME"), "The layer of a file of zones that has several."
    )
    radius: Sequence[float] | None = option(
        None, LENGTHS, "Circles of these radii around the sites of --zones. Implies --cut-out."
    )
    cut_out: bool = option(False, SWITCH, "Measure each zone alone, so that zones may overlap.")
    planar: bool = option(False, SWITCH, "Measure on the map's plane, however that distorts.")
    all_classes: bool = option(False, SWITCH, "Take every value for a class, also -9999 or 0.5.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zones is not None and self.zone_size:
            raise UsageError("give only one of zones and zone_size")
        for name in ("zone_field", "zone_layer", "radius"):
            if getattr(self, name) and self.zones is None:
                raise UsageError(f"{name} needs zones")
        if self.cut_out and not self.is_zoned:
            raise UsageError("cut_out needs zones")
        if self.radius:
            object.__setattr__(self, "cut_out", True)

    @property
    def is_planar(self) -> bool:
        return self.planar

    @property
    def is_zoned(self) -> bool:
        return self.zones is not None or bool(self.zone_size)

    @property
    def loads_other_files(self) -> bool:
        return self.zones is not None


@dataclass(frozen=True, kw_only=True)
class BingoOptions(TextOptions):
    win: Sequence[str] = option(
        "rows,columns", some_of(*_WINS), f"The lines that win: any of {','.join(_WINS)}, or none."
    )
    masks: str | None = option(None, FILE, "More winning shapes, drawn with X and dots.")
    need: int = option(1, whole(1), "The lines that a board needs.")
    input_format: str = option(
        "auto", one_of(*BINGO_FORMATS), f"One of {', '.join(BINGO_FORMATS)}."
    )
    blank: str | None = option(None, MARKER, 'A cell that stands for a blank, such as 0 or "".')
    free: str | None = option(None, MARKER, "A cell that stands for a free cell.")
    card: Sequence[int] | None = option(
        None, SHAPE, "The boards' shape, for a file with one card a line."
    )
    cards: str | None = option(None, FILE, "A file of the cards. Each input then holds only draws.")

    @property
    def loads_other_files(self) -> bool:
        return self.cards is not None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.blank is not None and self.blank == self.free:
            raise UsageError(f"{self.blank!r} cannot stand for both a blank and a free cell")
        if not self.win and self.masks is None:
            raise UsageError("win names no line and there are no masks, so nothing could win")
