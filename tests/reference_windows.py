"""Moving windows in plain Python, written to be obvious."""

import math
from collections import Counter


def windows(grid, holds, area, east_face, south_face, margin, step=1):
    """By (row, col): the landscape's figures, and each class's.

    `holds(own, other)` says whether one cell's window has another, which may lie past the rim. The
    sizes are functions of the row.
    """
    cells = {
        (row, col): value
        for row, line in enumerate(grid)
        for col, value in enumerate(line)
        if value is not None
    }
    found = {}
    for own in (each for each in cells if each[0] % step == each[1] % step == 0):
        near = [range(at - margin, at + margin + 1) for at in own]
        held = [(row, col) for row in near[0] for col in near[1] if holds(own, (row, col))]
        inside = {each: cells[each] for each in held if each in cells}
        areas, edges = Counter(), Counter()
        for (row, col), value in inside.items():
            areas[value] += area(row)
            for beyond, face in (((row, col + 1), east_face), ((row + 1, col), south_face)):
                if inside.get(beyond, value) != value:
                    edges[value] += face(row)
                    edges[inside[beyond]] += face(row)
        total, edge = areas.total(), edges.total() / 2
        shares = [each / total for each in areas.values()]
        landscape = {
            "cells": len(inside),
            "coverage": len(inside) / len(held),
            "pr": len(areas),
            "shdi": -sum(share * math.log(share) for share in shares),
            "sidi": 1 - sum(share**2 for share in shares),
            "te": edge,
            "ed": edge / total * 10_000,
        }
        classes = {
            value: {
                "pland": 100 * areas[value] / total,
                "te": float(edges[value]),
                "ed": edges[value] / total * 10_000,
            }
            for value in set(cells.values())
        }
        found[own] = landscape, classes
    return found
