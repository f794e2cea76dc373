"""The cells that lie deep within their patch: the twin of regions/cores.sql."""

import numpy as np

from gridlake.transforms.dense import Array

_OWN = np.s_[1:-1, 1:-1]
_NEIGHBOURS = (np.s_[:-2, 1:-1], np.s_[2:, 1:-1], np.s_[1:-1, :-2], np.s_[1:-1, 2:])


def core_cells(patch: Array, depth: int) -> Array:
    """The patch of each core cell, in a grid with a halo of `depth` cells all round.

    Each round takes off the cells with a neighbour outside their patch, and one cell of halo.
    """
    for _ in range(depth):
        is_inside = np.logical_and.reduce([patch[_OWN] == patch[each] for each in _NEIGHBOURS])
        patch = patch[_OWN] * is_inside
    cells: Array = patch[patch > 0]
    return cells
