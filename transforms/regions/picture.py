"""Regions, coloured by their value or by a metric, with their outlines and those of their zones."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_rgb
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from gridlake.base.errors import UsageError, unknown
from gridlake.engine.stored_runs import StoredRun, Window, read_table
from gridlake.geo.georeference import Extent
from gridlake.plots import maps
from gridlake.plots.colours import INK, NO_DATA, PAPER, class_colours, fitting_scale, palette_of
from gridlake.plots.pictures import RunCanvas, shortened
from gridlake.spec import builtin
from gridlake.transforms.regions.backdrop import Backdrop, backdrop_of
from gridlake.transforms.regions.patches import with_offsets

_MOST_NAMED_SITES = 40
_LEGIBLE = 200  # cells to a side, beyond which outlines would darken the colours
_COLOURED_BY = {"regions": "region", "patch_metrics": "region", "landscape_metrics": "zone"}


def _borders(numbers: NDArray[Any], on_both_sides: bool) -> NDArray[Any]:
    is_border = np.zeros(numbers.shape, bool)
    for one, other in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        differ = numbers[one] != numbers[other]
        is_border[one] |= differ
        is_border[other] |= differ & on_both_sides
    return is_border


def _all_of(extent: Extent) -> Window:
    return Window(range(extent.height), range(extent.width))


class _Map:
    """A run's regions where they lie on the map, which for zones that are cut out is elsewhere."""

    def __init__(self, run: StoredRun) -> None:
        self.run, self.is_cut_out = run, bool(run.tables.parameters.get("is_cut_out"))
        self.is_zoned = "region_zones" in run.tables.parts
        regions = run.tables.scan("regions")
        if self.is_zoned:
            regions = regions.join(
                run.tables.scan("region_zones").select("region", "zone"), "region"
            )
        else:
            regions = regions.with_columns(zone=pl.lit("", pl.String))
        self.regions = regions

    @cached_property
    def placed(self) -> pl.DataFrame:
        return with_offsets(self.run.tables, self.regions.collect())

    @cached_property
    def boxes(self) -> pl.DataFrame:
        """Those of the zones on the map, the largest first."""
        rows, cols = (pl.col(f"^m.._{name}$") + pl.col(f"{name}_offset") for name in ("row", "col"))
        boxes = self.placed.with_columns(rows, cols).group_by("zone")
        ends = boxes.agg(pl.min("min_row", "min_col"), pl.max("max_row", "max_col"), pl.sum("area"))
        return ends.sort("area", "zone", descending=True)

    @cached_property
    def backdrop(self) -> Backdrop | None:
        if not self.is_cut_out:
            return None
        return backdrop_of(self.run, lambda extent: maps.thinned(_all_of(extent)))

    def place(self) -> tuple[Extent, Window]:
        """The map, and the cells of it that there is something to show of."""
        if self.backdrop:
            return self.backdrop.extent, _all_of(self.backdrop.extent)
        if not self.is_cut_out or self.boxes.is_empty():
            return self.run.extent, self.run.window
        ends = self.boxes.select(pl.min("min_row", "min_col"), pl.max("max_row", "max_col") + 1)
        top, left, bottom, right = ends.row(0)
        extent = replace(self.run.extent, height=bottom, width=right)
        return extent, Window(range(top, bottom), range(left, right))

    def labels(self, window: Window) -> NDArray[Any]:
        """Where zones overlap, the smaller lies on top."""
        cells = self.run.tables.scan("labels")
        if self.is_cut_out:
            zones = self.boxes.select("zone").with_row_index("layer")
            offsets = self.placed.join(zones, "zone").select("region", "layer", "^.*_offset$")
            moved = (pl.col(name) + pl.col(f"{name}_offset") for name in ("row", "col"))
            cells = cells.join(offsets.lazy(), "region").with_columns(moved).sort("layer")
        return self.run.laid_out(cells, pl.col("region"), window, 0)

    def name_the_sites(self, axes: Axes, extent: Extent) -> None:
        """At the middle of the smallest circle of each."""
        sites = self.run.tables.scan("zone_windows").select("zone", "site").drop_nulls().collect()
        smallest = self.boxes.join(sites, "zone", maintain_order="left").unique("site", keep="last")
        middles = (
            (pl.col(f"min_{name}") + pl.col(f"max_{name}") + 1) / 2 for name in ("col", "row")
        )
        points = maps.placing(extent).transform(smallest.select(middles).to_numpy())
        axes.scatter(points[:, 0], points[:, 1], s=14, color=INK, edgecolors=PAPER, linewidths=0.6)
        halo = [withStroke(linewidth=2.5, foreground=PAPER)]
        for name, point in zip(smallest["site"], points, strict=True):
            if len(points) <= _MOST_NAMED_SITES:
                text = axes.annotate(shortened(name, 20), point, (4, 4), textcoords="offset points")
                text.set(color=INK, fontsize=9, path_effects=halo)


def _class_colours(drawn: _Map) -> dict[str, Any]:
    """By value, the largest first."""
    classes = drawn.regions.group_by("value").agg(pl.col("area").sum())
    values = classes.sort("area", "value", descending=[True, False]).collect()["value"].to_list()
    palette = palette_of(drawn.run.manifest)
    if backdrop := drawn.backdrop:
        values += sorted(
            {str(backdrop.values[at]) for at in np.unique(backdrop.codes) if at} - {*values}
        )
        palette = backdrop.palette | palette
    return class_colours(values, palette)


def _with_metric(drawn: _Map, by: str) -> pl.LazyFrame:
    """The regions, each with its own figure or its zone's as `shown`."""
    run, known = drawn.run, []
    for table, key in _COLOURED_BY.items():
        columns = builtin.pipelines()["regions"].tables[table].own_columns
        names = [column.name for column in columns if column.type != "varchar"]
        known += names
        if by in names:
            rows = read_table(run.lake.folder(run.manifest), table).with_columns(shown=pl.col(by))
            figures = rows.with_columns(pl.col("^zone$").fill_null("")).select(key, "shown")
            return drawn.regions.join(figures, key, "left").cast({"shown": pl.Float64})
    raise UsageError(unknown("column", by, known))


def _scale(figures: pl.LazyFrame) -> ScalarMappable:
    least, most = figures.select(least=pl.min("shown"), most=pl.max("shown")).collect().row(0)
    return fitting_scale(least or 0, most or 1)


def _outlined(
    image: NDArray[Any], labels: NDArray[Any], zones: NDArray[Any], has_patches: bool
) -> NDArray[Any]:
    """Enlarge an image, and darken it where two regions meet: the more, the larger its cells."""
    scale = max(1, maps.PIXELS // max(labels.shape))
    image, labels, zones = (
        array.repeat(scale, 0).repeat(scale, 1) for array in (image, labels, zones)
    )
    if has_patches:
        edge = _borders(labels, on_both_sides=scale >= 12)
        # Where most pixels are on an edge, full ink would hide the colours.
        image[edge] *= 0.15 if scale >= 4 else 0.55 + 0.45 * edge.mean()
    image[_borders(zones, on_both_sides=True)] = to_rgb(INK)
    return image


def paint(canvas: RunCanvas) -> str:
    run, drawn = canvas.run, _Map(canvas.run)
    if canvas.close_up and drawn.is_cut_out:
        raise UsageError("the zones of this run are cut out, and so it has no close-up")
    colours = _class_colours(drawn)
    regions = _with_metric(drawn, canvas.by) if canvas.by else drawn.regions
    scale = _scale(regions) if canvas.by else None
    has_own_colours = bool(scale or palette_of(run.manifest))

    def image_of(window: Window) -> NDArray[Any]:
        labels = drawn.labels(window)
        seen = np.unique(labels[labels > 0])
        shown = (
            regions.filter(pl.col("region").is_in(pl.Series(seen).implode()))
            .sort("region")
            .collect()
        )
        if scale:
            region_colours = np.asarray(scale.to_rgba(shown["shown"].to_numpy()))[:, :3]
        else:
            order = shown["value"].cast(pl.Enum(list(colours))).to_physical().to_numpy()
            region_colours = np.reshape(list(colours.values()), (-1, 3))[order]
        at = np.searchsorted(seen, labels, side="right")
        image = np.vstack([to_rgb(NO_DATA), region_colours])[at]
        if backdrop := drawn.backdrop:  # pale, so that the zones stand out
            around = np.array(
                [colours.get(value or "", to_rgb(NO_DATA)) for value in backdrop.values]
            )
            image[labels == 0] = (0.55 + 0.45 * around)[backdrop.codes[labels == 0]]
        zones = np.concatenate(([0], shown["zone"].rank("dense")))[at] * drawn.is_zoned
        return _outlined(image, labels, zones, max(labels.shape) <= _LEGIBLE or not has_own_colours)

    extent, cells = drawn.place()
    axes = canvas.show_map(extent, cells, image_of)
    if run.manifest.parameters.get("radius"):
        drawn.name_the_sites(axes, extent)
    if scale:
        canvas.add_colour_bar(scale, str(canvas.by))
    else:
        has_gaps = run.manifest.summary["area"] != extent.height * extent.width
        canvas.add_class_legend("value", colours, len(colours), has_gaps and not drawn.backdrop)
    connectivity = run.tables.parameters["connectivity"]
    return f"{run.manifest.summary['regions']:,} regions, {connectivity}-connected"
