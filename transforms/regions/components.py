"""Connected components by hooking and pointer jumping, the twin of sql/regions/labels/.

Each node *hooks* on to a lower node that it is linked to, which makes a forest. Each then *jumps*
to its parent's parent until it points at its tree's root; that halves every chain, so a long
snake takes few jumps. For the links that still join two trees, the roots do the same again.

    links 1-2, 2-4, 3-4    hook   1 <- 2 <- 4, 3    jump   1 <- 2, 1 <- 4, 3    again   1 <- 3
"""

import numpy as np
import polars as pl

from gridlake.base.dense import Array, numbered, where


def _joining(one: Array, other: Array) -> tuple[Array, Array]:
    """The lower and the higher ends of the links whose ends differ."""
    apart = np.flatnonzero(one != other)
    one, other = one.take(apart), other.take(apart)
    return np.minimum(one, other), np.maximum(one, other)


def _hook_roots(parent: Array, low: Array, high: Array) -> None:
    """Join the trees whose roots are linked, so that each of those roots points at the least."""
    if len(low):
        np.minimum.at(parent, high, low)  # hooking to the least keeps the rounds logarithmic
        above = parent.take(high)
        while ((further := parent.take(above)) != above).any():
            parent[high] = above = further
        _hook_roots(parent, *_joining(parent.take(low), above))
        parent[high] = parent.take(above)


def components(count: int, low: pl.Series, high: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Group the nodes 0 to count - 1, where each link joins a `low` node to a higher one.

    Gives each node's component and each component's least node. Components count from 0, in the
    order of their least nodes.
    """
    nodes = np.arange(count, dtype=np.uint32)
    parent = nodes.copy()
    parent[high.to_numpy()] = low.to_numpy()
    tree = pl.Series(parent)
    while not (grandparent := tree[tree]).equals(tree):
        tree = grandparent
    roots = tree.to_numpy(writable=True)
    _hook_roots(roots, *_joining(tree[low].to_numpy(), tree[high].to_numpy()))
    least = where(roots == nodes)
    return numbered(least, count)[pl.Series(roots)[tree]], least
