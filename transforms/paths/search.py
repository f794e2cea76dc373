"""Least costs from some sources, by spreading a front over a grid.

The front holds the cells whose cost has fallen, and that have yet to offer their neighbours a way
through them. Dijkstra's search takes only the cheapest at a time. This one takes all that lie
within some *reach* of the cheapest, as an array. A few of those will fall again and be taken twice,
which does no harm. The reach grows while they are few, and shrinks when they are many.

A front that is too thin for arrays, as in a corridor, is walked with a heap.

A grid here is a flat array with a rim of walls, in rows of `stride` cells.
"""

import heapq
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.threads import checkpoint

UNREACHED = np.inf
WALL = -1.0  # the cost of a cell that cannot be entered, which no offer can lower

_THIN = 48  # cells in a round; below that, the calls of NumPy cost more than the cells
_LONGEST_WALK = 2000  # cells, after which the front may have widened
_CACHED = 1 << 15  # cells whose temporary arrays stay in the cache
_MOST_REPEATS = 0.1  # the share of a round's cells that may be taken again
_NEAR_REACHES = 4  # how far the horizon lies at least
_FEW = 2000  # cells, which a round may as well look through


class Direction(NamedTuple):
    down: int
    across: int
    offset: int  # in the arrays
    half_lengths: Array | None  # by row; None if a step costs just the friction that it enters


class Cells(NamedTuple):
    """Some cells, each with the cost at which it joined the front. It may have fallen since."""

    places: Array
    costs: Array

    def where(self, is_kept: Array) -> "Cells":
        kept = np.flatnonzero(is_kept)
        return Cells(self.places.take(kept), self.costs.take(kept))


def _joined(parts: list[Cells]) -> Cells:
    return Cells(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass
class Terrain:
    friction: Array
    cost: Array
    stride: int
    moves: list[Direction]
    forbidden: Array | None  # for each cell, a bit for each move

    @cached_property
    def _rows_differ(self) -> bool:
        """Whether the length of a step depends on its row, as on a map in degrees."""
        halves = (move.half_lengths for move in self.moves)
        return any(half is not None and (half != half[0]).any() for half in halves)

    def current(self, cells: Cells) -> Cells:
        """The cells without those that have fallen since, and so have joined the front again."""
        return cells.where(self.cost.take(cells.places) == cells.costs)

    def offer(self, places: Array, taken_up_to: float) -> tuple[list[Cells], int]:
        """Offer each neighbour a way through some cells, and give those whose cost falls.

        Also counts those of them that had been taken already, as all have up to some cost.
        """
        costs, behind = self.cost.take(places), self.friction.take(places).astype(float)
        rows = places // self.stride if self._rows_differ else 0
        forbidden = None if self.forbidden is None else self.forbidden.take(places)
        fallen, repeats = [], 0
        for bit, move in enumerate(self.moves):
            # No cell is entered twice by one move, so its cost can be read and written back.
            ahead = places + move.offset
            before, price = self.cost.take(ahead), self.friction.take(ahead)
            if move.half_lengths is not None:
                price = behind + price
                price *= move.half_lengths[rows]
            offers = costs + price
            is_lower = offers < before
            if forbidden is not None:
                is_lower &= forbidden & (1 << bit) == 0
            if len(lower := np.flatnonzero(is_lower)):
                fallen.append(Cells(ahead.take(lower), offers.take(lower)))
                self.cost[fallen[-1].places] = fallen[-1].costs
                repeats += int(np.count_nonzero(before.take(lower) <= taken_up_to))
        return fallen, repeats

    @cached_property
    def _for_walking(self) -> tuple[Any, ...]:
        """The arrays as Python reads them fastest."""
        moves = [
            (1 << bit, move.offset, move.half_lengths is not None and move.half_lengths.data)
            for bit, move in enumerate(self.moves)
        ]
        forbidden = self.forbidden is not None and self.forbidden.data
        return self.cost.data, self.friction.data, forbidden, moves

    def walk(self, cells: Cells, up_to: float) -> tuple[Cells, int]:
        """Dijkstra's search from a few cells, up to some cost. Gives its front and its length."""
        cost, friction, forbidden, moves = self._for_walking
        heap = sorted(zip(cells.costs.tolist(), cells.places.tolist(), strict=True))
        walked = 0
        while heap and heap[0][0] <= up_to and walked < _LONGEST_WALK:
            so_far, place = heapq.heappop(heap)
            if so_far != cost[place]:
                continue
            walked += 1
            for bit, offset, half_lengths in moves:
                ahead = place + offset
                before = cost[ahead]
                if before > so_far and not (forbidden and forbidden[place] & bit):
                    price = friction[ahead]
                    if half_lengths:
                        price = (friction[place] + price) * half_lengths[place // self.stride]
                    if so_far + price < before:
                        cost[ahead] = so_far + price
                        heapq.heappush(heap, (so_far + price, ahead))
        places = np.array([place for _, place in heap], np.int64)
        return Cells(places, np.array([so_far for so_far, _ in heap], float)), walked


class _Front:
    """In piles, so that a round need look only through the cells whose turn is near."""

    def __init__(self, terrain: Terrain, sources: Cells) -> None:
        self.terrain, self.near = terrain, sources
        self.horizon = np.inf  # no cell that is near costs more, and no other costs less
        # The nearest is last. When one is opened, its cells beyond its own horizon go to the next.
        self.piles: list[tuple[float, list[Cells]]] = []
        self.most_near = _FEW

    def add(self, parts: list[Cells]) -> None:
        cells = _joined([self.near, *parts])
        is_far = cells.costs > self.horizon
        if is_far.any():
            self.piles[-1][1].append(cells.where(is_far))
            cells = cells.where(~is_far)
        self.near = cells

    def _draw_the_horizon_in(self, least_horizon: float) -> None:
        while (count := len(self.near.costs)) > _FEW:
            horizon = max(np.partition(self.near.costs, count // 8)[count // 8], least_horizon)
            if np.count_nonzero(self.near.costs > horizon) < count // 2:
                break
            self.piles.append((self.horizon, []))
            self.horizon = horizon
            self.add([])
        self.most_near = max(2 * len(self.near.costs), _FEW)

    def least_cost(self, reach: float) -> float | None:
        """The front's least cost, or None if it is empty. Cells within `reach` are then near."""
        least = self.near.costs.min(initial=np.inf)
        while self.piles and least + reach > self.horizon:
            self.horizon, parts = self.piles.pop()
            self.add([self.terrain.current(_joined(parts))])
            least = self.near.costs.min(initial=np.inf)
        if len(self.near.costs) > self.most_near:
            self._draw_the_horizon_in(least + _NEAR_REACHES * reach)
        return float(least) if len(self.near.costs) else None

    def take(self, up_to: float) -> Cells:
        is_taken = self.near.costs <= up_to
        taken, self.near = self.near.where(is_taken), self.near.where(~is_taken)
        return self.terrain.current(taken)

    def walk(self) -> int:
        """Walk from the cheapest few cells, for as long as no other is cheaper."""
        costs = self.near.costs
        up_to = self.horizon
        if len(costs) > _THIN:
            up_to = np.partition(costs, _THIN)[_THIN]
        left, walked = self.terrain.walk(self.take(up_to), up_to)
        self.add([left])
        return walked


def spread(terrain: Terrain, sources: Array) -> dict[str, int]:
    """Lower the terrain's costs to the least from any source. Gives some counts of the work."""
    sources = sources[terrain.cost[sources] != WALL]
    terrain.cost[sources] = 0
    front, reach = _Front(terrain, Cells(sources, np.zeros(len(sources)))), 0.0
    work: Counter[str] = Counter()
    while (least := front.least_cost(reach)) is not None:
        checkpoint()
        up_to = least + reach
        taken = front.take(up_to)
        count, repeats = len(taken.places), 0
        is_held_back = len(front.near.costs) > 0 or bool(front.piles)
        if count < _THIN:
            front.add([taken])
            work["walked"] += front.walk()
        else:
            fallen = []
            for start in range(0, count, _CACHED):
                more, again = terrain.offer(taken.places[start : start + _CACHED], up_to)
                fallen += more
                repeats += again
            work.update(rounds=1, taken=count)
            front.add(fallen)
        if repeats > _MOST_REPEATS * count:
            reach *= 0.8
        elif reach == 0 and len(front.near.costs):
            reach = float(np.median(front.near.costs) - least) / 4
        elif is_held_back:
            reach *= 1.1
    return dict(work)
