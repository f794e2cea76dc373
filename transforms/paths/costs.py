"""The twin of paths/costs.sql. It lays the grid out for search.py, and writes what that finds."""

from functools import partial

import numpy as np
import polars as pl

from gridlake.base import dense, machine
from gridlake.base.dense import Array
from gridlake.base.errors import AuditError, InputError
from gridlake.base.threads import in_threads
from gridlake.engine.bands import CACHED_CELLS, Band, even_bands
from gridlake.engine.run import Run
from gridlake.engine.steps import ManifestUpdate, step
from gridlake.readers.builder import Grid
from gridlake.transforms.paths.search import UNREACHED, WALL, Direction, Terrain, spread

_BYTES_PER_CELL = 12  # for its cost, and for its friction as a float32
_BYTES_PER_SOURCE = 64  # all of them are in the first front
_AUDITED_AT_ONCE = 1 << 16  # cells, whose temporary arrays stay in the cache
_SLACK = 64_000_000  # bytes, for a later front and for a band that is read or written


def _require_memory(run: Run, cells: int, more_bytes: int = 0) -> None:
    """A path may wind through the whole grid, so all of that must be in memory."""
    needed = cells * _BYTES_PER_CELL + more_bytes + _SLACK
    if needed > run.memory and cells > CACHED_CELLS:
        raise InputError(machine.budget_too_small(machine.least_budget(needed)))


def _read_band(run: Run, band: Band) -> Array:
    """Its frictions, with NaN for no data."""
    cells = run.tables.between("cells", "row", band.top, band.bottom - 1)
    return cells.select("value").collect().to_series().to_numpy().reshape(band.rows, -1)


def _lay_out(run: Run, bands: list[Band], more_bytes: int) -> tuple[Array, Array]:
    """The frictions, as float32 if that holds them, and the first costs. The rim is of walls."""
    height, width = run.tables.shape
    friction, cost = (
        np.zeros((height + 2, width + 2), np.float32),
        np.empty((height + 2, width + 2)),
    )
    cost[[0, -1], :] = cost[:, [0, -1]] = WALL
    read = in_threads(partial(_read_band, run), bands, run.threads)
    for band, values in zip(bands, read, strict=True):
        inside = slice(band.top + 1, band.bottom + 1), slice(1, -1)
        is_passable = np.isfinite(values)
        cost[inside] = np.where(is_passable, UNREACHED, WALL)
        if not is_passable.all():
            values = np.where(is_passable, values, 0)
        with np.errstate(over="ignore"):
            friction[inside] = values
        if (friction[inside] != values).any():
            _require_memory(run, height * width, more_bytes + cost.nbytes)
            friction = friction.astype(float)
            friction[inside] = values
    return friction.ravel(), cost.ravel()


def _places(rows: pl.LazyFrame, height: int, width: int) -> Array:
    """Those of some cells in the arrays, leaving out any that are off the grid."""
    row, col = pl.col("row").cast(pl.Int64), pl.col("col")
    on_the_grid = rows.filter(row.is_between(0, height - 1), col.is_between(0, width - 1))
    return on_the_grid.select((row + 1) * (width + 2) + col + 1).collect().to_series().to_numpy()


def _moves(run: Run) -> list[Direction]:
    _, width = run.tables.shape
    rows = run.tables.scan("moves").sort("down", "across", "row").collect()
    moves = []
    for (down, across), of_move in rows.group_by("down", "across", maintain_order=True):
        lengths = of_move["length"]
        halves = None if lengths.has_nulls() else np.pad(lengths.to_numpy() / 2, 1, "edge")
        moves.append(Direction(down, across, down * (width + 2) + across, halves))
    return moves


def _forbidden(run: Run, moves: list[Direction], cells: int) -> Array:
    """For each cell, a bit for each of the moves that may not leave it."""
    bits = np.zeros(cells, np.uint8)
    for bit, move in enumerate(moves):
        barriers = run.tables.scan("barriers").filter(down=move.down, across=move.across)
        bits[_places(barriers, *run.tables.shape)] |= 1 << bit
    return bits


def _audit(terrain: Terrain, band: Band) -> None:
    """The audit no_step_lowers_a_cost, for the steps that leave a band. In SQL it is slow."""
    cost, friction = (
        cells.reshape(-1, terrain.stride) for cells in (terrain.cost, terrain.friction)
    )

    def shifted(down: int, across: int) -> tuple[slice, slice]:
        rows = slice(band.top + 1 + down, band.bottom + 1 + down)
        return rows, slice(1 + across, terrain.stride - 1 + across)

    here = shifted(0, 0)
    so_far = np.where(cost[here] == WALL, UNREACHED, cost[here])
    behind = friction[here].astype(float)
    for bit, move in enumerate(terrain.moves):
        ahead = shifted(move.down, move.across)
        price = friction[ahead]
        if move.half_lengths is not None:
            price = behind + price
            price *= move.half_lengths[here[0], None]
        is_lower = so_far + price < cost[ahead]
        if terrain.forbidden is not None:
            is_lower &= terrain.forbidden.reshape(cost.shape)[here] & (1 << bit) == 0
        if is_lower.any():
            row, col = np.argwhere(is_lower)[0] + (band.top + move.down, move.across)
            raise AuditError(
                f"the audit no_step_lowers_a_cost failed (row={row}, col={col}), so nothing was "
                "published; this is a fault in gridlake"
            )


def _write_band(run: Run, cost: Array, band: Band) -> None:
    band_costs = cost[band.top + 1 : band.bottom + 1, 1:-1].ravel()
    cells = pl.DataFrame(
        {**dense.positions(band.top, band.rows, cost.shape[1] - 2), "cost": band_costs}
    )
    is_reached = (band_costs != WALL) & (band_costs != UNREACHED)
    run.write("costs", cells if is_reached.all() else cells.filter(is_reached), band.number)


class Fits:
    """Says that a grid is not too large."""


@step()
def budget(run: Run, grid: Grid) -> Fits:
    """Refuse a grid that is too large as soon as its size is known."""
    _require_memory(run, grid.height * grid.width)
    return Fits()


@step(reads=["cells", "sources", "barriers", "moves", "parameters"], writes=["costs"])
def costs(run: Run, fits: Fits) -> ManifestUpdate:
    height, width = run.tables.shape
    bands, moves = even_bands(height, max(1, CACHED_CELLS // width)), _moves(run)
    has_barriers = not run.tables.scan("barriers").head(1).collect().is_empty()
    sources = run.tables.scan("sources")
    more_bytes = _BYTES_PER_SOURCE * sources.select(pl.len()).collect().item()
    if has_barriers:
        more_bytes += height * width
    _require_memory(run, height * width, more_bytes)
    friction, cost = _lay_out(run, bands, more_bytes)
    forbidden = _forbidden(run, moves, len(cost)) if has_barriers else None
    terrain = Terrain(friction, cost, width + 2, moves, forbidden)
    work = spread(terrain, _places(sources, height, width))
    strips = even_bands(height, max(1, _AUDITED_AT_ONCE // width))
    list(in_threads(partial(_audit, terrain), strips, run.threads))
    # In threads, since the costs are too many to send to another machine.
    list(in_threads(partial(_write_band, run, cost.reshape(-1, width + 2)), bands, run.threads))
    return ManifestUpdate(work=work)
