"""The picture of a query's result: classes with a legend, or numbers with a colour scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from gridlake.base.connection import Connection, Relation
from gridlake.base.dense import Array
from gridlake.base.errors import QueryError
from gridlake.base.text import counted, literal
from gridlake.engine.stored_runs import StoredRun, Window
from gridlake.geo.georeference import Extent, Georeference
from gridlake.lake.store import Lake
from gridlake.plots import colours, maps, pictures, sampling
from gridlake.plots.colours import NO_DATA
from gridlake.plots.grids import require_grid
from gridlake.plots.pictures import LEGEND_ENTRIES, Canvas, shortened
from gridlake.plots.result_cells import (
    CELLS,
    ResultCells,
    ValueColumn,
    has_run_id,
    result_cells,
    temporary_table,
    value_column,
)

_CLASSES = "internal_result_classes"  # a temporary table
_BOOLEANS = {"false": "#b4c3d6", "true": "#c8372d"}
_INFINITIES = {-np.inf: "#f2a7d3", np.inf: "#d62728"}  # neither is on the scale
_WITHOUT_A_RUN = "; to draw the result by its rows and cols alone, leave out run_id"
_DATES = dates.date2num([date(1000, 1, 1), date(9000, 1, 1)])  # type: ignore[no-untyped-call]
_LARGEST = 1e150  # beyond which the arithmetic of a scale overflows


def _on_the_grid(cells: ResultCells, run: StoredRun) -> tuple[Extent, Window]:
    """A run's map and all its cells, once the result is known to fit them."""
    require_grid(run, "map to draw on", _WITHOUT_A_RUN)
    if run.tables.parameters.get("is_cut_out"):
        raise QueryError(f"the zones of this run are cut out, and lie on no map{_WITHOUT_A_RUN}")
    height, width = run.tables.shape
    cells.refuse_misplaced((height, width), _WITHOUT_A_RUN)
    has_a_place = "crs" in run.tables.parameters  # bingo's boards have none
    extent = run.extent if has_a_place else Extent(height, width, Georeference())
    # A run with the option `step` has results for only some of its cells.
    step = run.window.rows.step
    if step > 1 and cells.first(f'select 1 from {CELLS} where "row" % {step} + col % {step} > 0'):
        return extent, Window(range(height), range(width))
    return extent, run.window


def _around(cells: ResultCells) -> tuple[Extent, Window]:
    """A grid with no georeference, and the smallest window of it that holds the result."""
    cells.refuse_no_rows()
    cells.refuse_misplaced()
    [ends] = cells.connection.execute(
        f'select min("row"), max("row") + 1, min(col), max(col) + 1 from {CELLS}'
    ).fetchall()
    top, bottom, left, right = map(int, ends)
    return Extent(bottom, right, Georeference()), Window(range(top, bottom), range(left, right))


@dataclass
class _Painter:
    """Draws a result's cells, which lie in `window` of the map `extent`."""

    canvas: Canvas
    cells: ResultCells
    column: ValueColumn
    extent: Extent
    window: Window
    palette: Mapping[str, str]

    @property
    def pixels(self) -> Window:
        return maps.thinned(self.window)

    def show(self, image: Array) -> None:
        self.canvas.show_map(self.extent, self.window, lambda _: image)

    def paint(self) -> None:
        """Draw numbers and dates on a scale, unless they are all the same. The rest are classes."""
        is_a_date = self.column.type.startswith(("date", "timestamp"))
        if not (self.column.is_number or is_a_date):
            self.paint_classes()
            return
        number = "value::double"
        if is_a_date:  # matplotlib counts days
            infinity = "if(value > 'epoch', 'inf', '-inf')::double"
            number = f"if(isinf(value), {infinity}, epoch(value) / 86400)"
        numbers = f'select "row", col, {number} as number from {CELLS} where not isnan(number)'
        [(least, most, count)] = self.cells.connection.execute(
            "select min(number) filter (isfinite(number)), max(number) filter (isfinite(number)), "
            f"count(*) from ({numbers})"
        ).fetchall()
        if least is None or math.isclose(least, most, rel_tol=1e-12):
            self.paint_classes()
            return
        lowest, highest = _DATES if is_a_date else (-_LARGEST, _LARGEST)
        if least < lowest or most > highest:
            raise QueryError(
                f"the column {self.column.name} has values too far out for a colour scale; "
                "filter them out"
            )
        is_sparse = count <= sampling.most_rare_cells(self.pixels)
        cells = f"select *, {is_sparse} as is_rare from ({numbers})"
        self.paint_numbers(
            sampling.sample(self.cells.connection, cells, self.pixels), least, most, is_a_date
        )

    def paint_numbers(self, numbers: Array, least: float, most: float, is_a_date: bool) -> None:
        """Draw the sampled numbers, on a scale between the ends of all the finite ones."""
        scale = colours.linear_scale(least, most)
        # On a logarithmic scale, evenly spread numbers would be nearly all one colour.
        are_mostly_small = (numbers < most / 10).sum() >= np.isfinite(numbers).sum() / 2
        if are_mostly_small and not is_a_date:
            scale = colours.fitting_scale(least, most)
        image = np.asarray(scale.to_rgba(numbers))[..., :3]
        off_the_scale = []
        for infinity, colour in _INFINITIES.items():
            if (numbers == infinity).any():
                image[numbers == infinity] = to_rgb(colour)
                off_the_scale.append((str(infinity), colour))
        if np.isnan(numbers).any():
            off_the_scale.append(("no data", NO_DATA))
        self.show(image)
        style: dict[str, Any] = {}
        if is_a_date:
            ticks = dates.AutoDateLocator(minticks=3)  # type: ignore[no-untyped-call]
            style = {"ticks": ticks, "format": dates.ConciseDateFormatter(ticks)}  # type: ignore[no-untyped-call]
        elif self.column.is_integer and not pictures.is_logarithmic(scale):
            style = {"ticks": MaxNLocator(integer=True, steps=[1, 2, 5, 10])}
        self.canvas.add_colour_bar(scale, shortened(self.column.name, 60), **style)
        if off_the_scale:
            self.canvas.add_legend(off_the_scale)

    def paint_classes(self) -> None:
        """Rank the classes by their cells in SQL, since there may be millions, and draw them."""
        connection = self.cells.connection
        has_data = "not isnan(value::double)" if self.column.is_number else "value is not null"
        classes = connection.sql(
            "select name, row_number() over (order by cells desc, name) - 1 as rank, "
            "sum(cells) over (order by cells) "
            f"<= {sampling.most_rare_cells(self.pixels)} as is_rare "
            f"from (select value::varchar as name, count(*) as cells from {CELLS} "
            f"where {has_data} group by name)"
        )
        with temporary_table(connection, _CLASSES, classes):
            ranked_cells = (
                f'select "row", col, rank as number, is_rare from {CELLS} '
                f"inner join {_CLASSES} on name = value::varchar"
            )
            ranks = sampling.sample(connection, ranked_cells, self.pixels)
            [(count,)] = connection.execute(f"select count(*) from {_CLASSES}").fetchall()
            in_the_palette = ", ".join(["null", *map(literal, self.palette)])
            named_ranks = dict(
                connection.execute(
                    f"select name, rank from {_CLASSES} "
                    f"where rank < {LEGEND_ENTRIES} or name in ({in_the_palette}) order by rank"
                ).fetchall()
            )
        by_name = colours.class_colours(list(named_ranks), self.palette)
        image = colours.default_colours(np.nan_to_num(ranks).astype(int))
        for name in named_ranks.keys() & self.palette.keys():
            image[ranks == named_ranks[name]] = by_name[name]
        image[np.isnan(ranks)] = to_rgb(NO_DATA)
        self.show(image)
        has_no_data = bool(np.isnan(ranks).any())
        self.canvas.add_class_legend(self.column.name, by_name, count, has_no_data)


def draw_result(connection: Connection, lake: Lake, rows: Relation, target: Path) -> None:
    """Write a result's picture. It lies on its run's map if it has the column `run_id`."""
    column = value_column(rows, "a picture")
    with result_cells(connection, rows, column) as cells:
        run = StoredRun(lake, cells.run(lake)) if has_run_id(rows) else None
        extent, window = _on_the_grid(cells, run) if run else _around(cells)
        palette = colours.palette_of(run.manifest) if run else {}
        if column.type == "boolean":
            palette = _BOOLEANS
        with pictures.drawing_style():
            canvas = Canvas(pictures.new_figure())
            _Painter(canvas, cells, column, extent, window, palette).paint()
            caption = f"{shortened(column.name, 50)}, in {counted(cells.count, 'cell')}"
            canvas.add_title(caption, run)
    pictures.save(canvas.figure, target)
