"""Connected components by hooking and pointer jumping, the twin of sql/regions/labelling.

Each node *hooks* on to a lower node that it is linked to, which makes a forest. Each then *jumps*
to its parent's parent until it points at its tree's root; that halves every chain, so a long
snake takes few jumps. Links that still join two trees make a smaller graph of the same kind, with
a node for each tree, and that is solved in the same way.

    links 1-2, 2-4, 3-4    hook   1 <- 2 <- 4, 3    jump   1 <- 2, 1 <- 4, 3    again   1 <- 3
"""

import polars as pl

from gridlake.transforms.dense import indices, numbered


def components(count: int, low: pl.Series, high: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Group the nodes 0 to count - 1, where each link joins a `low` node to a higher one.

    Gives each node's component and each component's least node. Components count from 0, in the
    order of their least nodes.
    """
    nodes = indices(count)
    parent = indices(count).scatter(high, low)
    while ((grandparent := parent[parent]) != parent).any():
        parent = grandparent
    roots = nodes.filter(parent == nodes)
    tree = numbered(roots, count)[parent]

    one, other = tree[low], tree[high]
    apart = one != other
    if not apart.any():
        return tree, roots
    one, other = one.filter(apart), other.filter(apart)
    rising = one < other
    low, high = one.zip_with(rising, other), other.zip_with(rising, one)
    # The last write of a scatter stays. Hooking to the least keeps the rounds logarithmic.
    order = low.arg_sort(descending=True)
    component, least = components(len(roots), low[order], high[order])
    return component[tree], roots[least]
