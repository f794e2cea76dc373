"""The twin of windows/landscape_metrics.sql and class_metrics.sql, by summed-area tables.

Each figure comes from sums, over the window, of some *layers*: the cells of a class, or the faces
that are edge. A layer's summed-area table has, for each place, the sum of all that lies above and
left of it. A rectangle's sum is then that of its four corners, two added and two taken away. A
circle is a staircase of rectangles, so its sum is that of its outline's corners, and each of those
is one shifted slice for all windows at once. The corners in a column are added up first, because
its mirror image has them in the same rows.

The sums are of whole numbers, and so are exact. A table may wrap round past its type's greatest
number, since the sums that are taken from it wrap back.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, groupby, islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gridlake.base.dense import Array, as_text, repeated
from gridlake.base.threads import checkpoint
from gridlake.engine.bands import CACHED_CELLS, Band
from gridlake.engine.run import Run
from gridlake.engine.steps import step
from gridlake.readers.builder import Grid

BYTES_PER_WINDOW = 320
_MOST_LAYERS = 16  # summed at once
_TILE_BYTES = 1 << 21  # of rows summed at once, so that they stay in the processor's cache
_BUFFER = 256  # NumPy copies rows that are shorter than its buffer, which doubles the time
_BY_SIGN = {1: np.add, -1: np.subtract}

_Term = tuple[int, int]  # an offset and a sign
# By the rows of a column's corners, of which the first is added: the columns that have just those.
_Corners = dict[tuple[_Term, ...], list[_Term]]


class _Shape(NamedTuple):
    """A window's spans."""

    down: Array
    west: Array
    east: Array

    def with_cell_to_the_east(self) -> "_Shape":
        return _Shape(self.down, self.west, self.east - 1)

    def with_cell_to_the_south(self) -> "_Shape":
        west, east = (
            np.maximum(self.west[:-1], self.west[1:]),
            np.minimum(self.east[:-1], self.east[1:]),
        )
        return _Shape(self.down[:-1], west, east)

    @property
    def cells(self) -> int:
        return int((self.east - self.west + 1).sum(dtype=np.int64))

    def corners(self, rows: int, cols: int) -> _Corners:
        """As far as the window lies within so many rows and columns."""
        signs: defaultdict[int, Counter[int]] = defaultdict(Counter)  # by column and row
        within = (self.down, np.maximum(self.west, -cols), np.minimum(self.east, cols) + 1)
        for down, start, stop in np.column_stack(within).tolist():
            if abs(down) <= rows and start < stop:
                signs[start].update({down: 1, down + 1: -1})
                signs[stop].update({down: -1, down + 1: 1})
        corners: _Corners = defaultdict(list)
        for across, by_row in signs.items():
            # On a sheared grid two spans may touch at a corner, which then counts twice.
            added = [(down, 1) for down in by_row.elements()]
            taken = [(down, -1) for down in (-by_row).elements()]
            if terms := sorted(added + taken):
                _, first = terms[0]
                corners[tuple((down, sign * first) for down, sign in terms)].append((across, first))
        return corners


@dataclass
class _Windows:
    """Those of one radius in one band."""

    run: Run
    grid: Grid
    spans: pl.DataFrame

    @cached_property
    def rows(self) -> Array:
        return self.spans["row"].unique(maintain_order=True).to_numpy()

    @cached_property
    def cols(self) -> range:
        return range(0, self.grid.width, self.run.tables.parameters["step"])

    @cached_property
    def shapes(self) -> list[tuple[range, _Shape]]:
        """Each with the places among `rows` that have it. On the plane there is one."""
        spans = self.spans.select(_Shape._fields).to_numpy()
        by_row = np.split(spans, self.spans["row"].to_numpy().searchsorted(self.rows[1:]))
        shapes = []
        for _, alike in groupby(range(len(by_row)), lambda at: by_row[at].tobytes()):
            first, *others = alike
            shapes.append((range(first, first + 1 + len(others)), _Shape(*by_row[first].T)))
        return shapes

    @cached_property
    def halo(self) -> tuple[int, int]:
        """The rows and the columns that a window reaches, as far as it may find any cell."""
        down, west, east = self.spans.select(pl.col(_Shape._fields).abs().max()).row(0)
        return min(down, self.grid.height), min(max(west, east), self.grid.width)

    @cached_property
    def _reached(self) -> Array:
        return np.arange(self.rows[0] - self.halo[0], self.rows[-1] + self.halo[0] + 1)

    @cached_property
    def codes(self) -> Array:
        """The cells with the halo, and one more row and column, to find the edges there."""
        grid, top = self.grid, self._reached[0]
        on_the_map = range(max(top, 0), min(self._reached[-1] + 2, grid.height))
        cols = np.arange(-self.halo[1], grid.width + self.halo[1] + 1)
        if around := self.run.tables.parameters["cols_around"]:
            cols %= around
        cells = grid.codes(on_the_map.start, on_the_map.stop).take(cols, axis=1, mode="clip")
        cells[:, (cols < 0) | (cols >= grid.width)] = 0
        return np.pad(
            cells, ((on_the_map.start - top, self._reached[-1] + 2 - on_the_map.stop), (0, 0))
        )

    @cached_property
    def _row_sizes(self) -> pl.DataFrame:
        return self.run.tables.scan("row_sizes").sort("row").collect()

    def weights(self, size: str) -> tuple[Array, float]:
        """A size of the cells in each row as whole numbers, and what one of those stands for."""
        sizes, weight = self._row_sizes[size].to_numpy(), self._row_sizes["weight"].to_numpy()
        unit = sizes.max() / weight.max()
        if size != "cell_area":
            weight = np.rint(sizes / unit).astype(np.int64)
        return weight.take(self._reached, mode="clip"), unit

    def _summed_areas(self, layers: list[Array], weights: Array, kind: "np.dtype[Any]") -> Array:
        tables = np.zeros((len(layers), *self.codes.shape), kind)
        for table, layer in zip(tables, layers, strict=True):
            layer.cumsum(axis=1, dtype=kind, out=table[1:, 1:])
        if weights.max() > 1:
            tables[:, 1:] *= weights.astype(kind)[:, None]
        for row in range(2, tables.shape[1]):  # several times faster than NumPy's own cumsum
            tables[:, row] += tables[:, row - 1]
        return tables

    def _add_corners(self, tile: Array, tables: Array, corners: _Corners) -> None:
        """The `tables` start with the halo of the tile's first row."""
        (layers, height, width), step = tile.shape, self.cols.step
        scratch = np.empty((layers, height, tables.shape[2]), tile.dtype)
        with np.errstate():  # which puts the buffer's size back
            np.setbufsize(_BUFFER)
            for downs, acrosses in corners.items():
                rows = [tables[:, self.halo[0] + down :: step][:, :height] for down, _ in downs]
                column = rows[0]
                for row, (_, sign) in zip(rows[1:], downs[1:], strict=True):
                    column = _BY_SIGN[sign](column, row, out=scratch)
                for across, sign in acrosses:
                    shifted = column[:, :, self.halo[1] + across :: step][:, :, :width]
                    _BY_SIGN[sign](tile, shifted, out=tile)

    def sums(
        self,
        layers: Iterable[Array],
        weights: Array,
        part: Callable[[_Shape], _Shape] | None = None,
    ) -> Iterator[Array]:
        """For each layer, its sum over each window, or over some `part` of that."""
        most = int(weights.max()) * max(shape.cells for _, shape in self.shapes)
        kind, step, coming = np.min_scalar_type(most), self.cols.step, iter(layers)
        fitting = self.run.memory // self.run.threads // (4 * self.codes.size * kind.itemsize)
        corners = [(part(shape) if part else shape).corners(*self.halo) for _, shape in self.shapes]
        while some := list(islice(coming, min(max(fitting, 1), _MOST_LAYERS))):
            tables = self._summed_areas(some, weights, kind)
            sums = np.zeros((len(some), len(self.rows), len(self.cols)), kind)
            tile_rows = max(1, _TILE_BYTES // tables[:, 0].nbytes)
            for (places, _), shape_corners in zip(self.shapes, corners, strict=True):
                for start in places[::tile_rows]:
                    checkpoint()
                    tile = sums[:, start : min(start + tile_rows, places.stop)]
                    self._add_corners(tile, tables[:, start * step :], shape_corners)
            yield from sums

    def edges(self, codes: list[int | None]) -> Iterator[Array]:
        """In metres, for each of some classes. None stands for them all."""
        here, lengths = self.codes[:-1, :-1], []

        def layers(beyond: Array) -> Iterator[Array]:
            is_edge = (here != beyond) & (here > 0) & (beyond > 0)
            for code in codes:
                yield is_edge if code is None else is_edge & ((here == code) | (beyond == code))

        for face, beyond, part in (
            ("side_face", self.codes[:-1, 1:], _Shape.with_cell_to_the_east),
            ("bottom_face", self.codes[1:, :-1], _Shape.with_cell_to_the_south),
        ):
            weights, unit = self.weights(face)
            lengths.append(
                map(partial(np.multiply, unit), self.sums(layers(beyond), weights, part))
            )
        return map(np.add, *lengths)


class _Diversity:
    """Takes each class's areas in turn."""

    def __init__(self, first: Array, classes: int) -> None:
        self.total, self.largest = np.zeros_like(first), np.zeros_like(first)
        self.richness, self.majority = np.zeros((2, *first.shape), np.min_scalar_type(classes))
        self.logs = np.zeros(first.shape)
        is_narrow = first.itemsize <= 2
        self.squares = np.zeros(first.shape, np.uint32 if is_narrow else float)
        self.lookup = _times_its_log(np.arange(256**first.itemsize)) if is_narrow else None

    def add(self, rank: int, areas: Array) -> None:
        """The ranks must rise, so that of two equal classes the first is the majority."""
        self.total += areas
        self.richness += areas > 0
        self.squares += np.square(areas, dtype=self.squares.dtype)
        self.logs += _times_its_log(areas) if self.lookup is None else self.lookup.take(areas)
        leads = (areas > self.largest) * self.majority.dtype.type(rank)
        np.maximum(self.majority, leads, out=self.majority)
        np.maximum(self.largest, areas, out=self.largest)


def _times_its_log(numbers: Array) -> Array:
    return np.asarray(numbers * np.log(np.maximum(numbers, 1), dtype=float))


def _frames(windows: _Windows, chosen: list[str]) -> Iterator[pl.DataFrame]:
    """The rows of landscape_metrics, and then those of class_metrics for each chosen class."""
    here, values = windows.codes[:-1, :-1], windows.grid.values
    present = {
        str(values[code]): int(code) for code in np.flatnonzero(np.bincount(here.ravel())) if code
    }
    centres = here[windows.halo[0] :, windows.halo[1] :][:: windows.cols.step, :: windows.cols.step]
    has_value = (centres[: len(windows.rows), : len(windows.cols)] > 0).ravel()
    if not has_value.any():
        return
    kept = slice(None) if has_value.all() else np.flatnonzero(has_value)

    def of_centres(array: Array) -> Array:
        return array.ravel()[kept]

    weights, unit = windows.weights("cell_area")
    names = sorted(present)
    diversity, of_class = None, {}
    all_sums = map(of_centres, windows.sums((here == present[name] for name in names), weights))
    for rank, (name, areas) in enumerate(zip(names, all_sums, strict=True)):
        diversity = diversity or _Diversity(areas, len(names))
        diversity.add(rank, areas)
        if name in chosen:
            of_class[name] = areas.copy()
    assert diversity
    cells = diversity.total
    if weights.max() > 1:
        [cells] = map(of_centres, windows.sums([here > 0], np.ones(1)))
    full = np.repeat(
        [shape.cells for _, shape in windows.shapes],
        [len(places) * len(windows.cols) for places, _ in windows.shapes],
    )
    total, is_mixed = diversity.total.astype(float), diversity.richness > 1
    hectares = total * (unit / 10_000)
    edges = map(of_centres, windows.edges([None, *(present[name] for name in of_class)]))
    place = {
        "radius": np.full(len(total), windows.spans["radius"][0]),
        "row": of_centres(windows.rows.repeat(len(windows.cols))),
        "col": of_centres(np.tile(np.array(windows.cols, np.int32), len(windows.rows))),
    }
    edge = next(edges)
    yield pl.DataFrame(place).with_columns(
        cells=cells,
        coverage=cells / of_centres(full),
        pr=diversity.richness,
        shdi=(np.log(total) - diversity.logs / total) * is_mixed,
        sidi=(1 - diversity.squares / np.square(total)) * is_mixed,
        te=edge,
        ed=edge / hectares,
        majority=as_text(pl.Series(diversity.majority), names),
    )
    for name in chosen:
        areas, edge = (
            (of_class[name], next(edges)) if name in of_class else np.zeros((2, len(total)))
        )
        yield pl.DataFrame(place).with_columns(
            value=repeated(name, len(total)),
            pland=100 * (areas / total),
            te=edge,
            ed=edge / hectares,
        )


def _write_band(run: Run, grid: Grid, chosen: list[str], parts: int, band: Band) -> None:
    """Its parts are numbered from a multiple of `parts`."""
    spans = run.tables.between("spans", "row", band.top, band.bottom - 1).drop(
        "run_id", "job", "input"
    )
    numbers = count(band.number * parts)
    for of_radius in spans.sort("radius", "row", "down").collect().partition_by("radius"):
        frames = _frames(_Windows(run, grid, of_radius), chosen)
        if (landscapes := next(frames, None)) is not None:
            run.write("landscape_metrics", landscapes, next(numbers))
            at_once = max(1, CACHED_CELLS // 4 // landscapes.height)
            while some := list(islice(frames, at_once)):
                alike = (frame.cast({"value": pl.String}) for frame in some)
                run.write(
                    "class_metrics", some[0] if len(some) == 1 else pl.concat(alike), next(numbers)
                )


@step(
    reads=["cells", "classes", "parameters", "row_sizes", "spans"],
    writes=["landscape_metrics", "class_metrics"],
)
def landscape_metrics(run: Run, grid: Grid) -> None:
    chosen = sorted(run.tables.scan("classes").collect()["value"])
    radii, halo = (
        run.tables.scan("spans").select(pl.n_unique("radius"), pl.max("down")).collect().row(0)
    )
    sparseness = run.tables.parameters["step"] ** 2
    bytes_per_cell = BYTES_PER_WINDOW // 8 + (BYTES_PER_WINDOW + 8 * len(chosen)) // sparseness
    cells = max(CACHED_CELLS * min(sparseness, 4), 4 * halo * grid.width)
    bands = run.bands(grid.height, grid.width, bytes_per_cell, cells)
    parts = radii * (1 + len(chosen))
    run.map("windows", partial(_write_band, run, grid, chosen, parts), bands)
    for name in ("landscape_metrics", "class_metrics"):
        if not (run.draft / name).exists():  # no cell has a value
            run.write(name, pl.DataFrame(schema=run.pipeline.tables[name].names))
