"""FRAGSTATS' metrics in plain Python, cell by cell. A grid is rows of values, None for no-data."""

import math
import statistics
from collections import Counter
from itertools import combinations, product

from reference import FACES, around, cells_of, flood

DISTRIBUTED = [
    "area_ha",
    "para",
    "shape",
    "frac",
    "enn",
    "gyrate",
    "circle",
    "contig",
    "core",
    "cai",
]


def ratio(top, bottom):
    return None if top is None or not bottom else top / bottom


def percent(top, bottom):
    return ratio(None if top is None else 100 * top, bottom)


def least_perimeter(cells):
    side = math.isqrt(cells)
    if cells == side * side:
        return 4 * side
    return 4 * side + (2 if cells <= side * (side + 1) else 4)


def entropy(amounts):
    shares = [amount / sum(amounts) for amount in amounts if amount]
    return -sum(share * math.log(share) for share in shares) if shares else None


def halving_line(places):
    """Where a line halves some cells along one axis, from the edge of cell 0."""
    middle = statistics.median_low(places)
    before = sum(place < middle for place in places)
    return middle + (len(places) / 2 - before) / places.count(middle)


def gyration(own, width, height):
    if len(own) == 1:
        return width / 2
    down, across = (halving_line(axis) for axis in zip(*own, strict=True))
    return statistics.mean(
        math.hypot((row + 0.5 - down) * height, (col + 0.5 - across) * width) for row, col in own
    )


def circle(own, width, height):
    corners = {
        ((row + down) * height, (col + across) * width)
        for row, col in own
        for down, across in product((0, 1), repeat=2)
    }
    diameter = max(math.dist(*pair) for pair in combinations(corners, 2))
    return 1 - len(own) * width * height / (math.pi * diameter**2 / 4) if len(own) > 1 else 0.0


def core_of(own, width, height, depth):
    if isinstance(depth, int):
        for _ in range(depth):
            own = {cell for cell in own if set(around(cell, 4)) <= own}
        return own
    metres = float(depth.removesuffix("m"))
    rows, cols = (range(-int(metres // side), int(metres // side) + 1) for side in (height, width))
    disc = [(a, b) for a in rows for b in cols if math.hypot(a * height, b * width) <= metres]
    return {(row, col) for row, col in own if all((row + a, col + b) in own for a, b in disc)}


def patch_rows(cells, connectivity, width, height, depth):
    _, members = flood(cells, connectivity)
    rows = []
    for region, own in enumerate(map(set, members), 1):
        value = cells[min(own)]
        fences = [
            width if down else height
            for row, col in own
            for down, across in FACES.values()
            if (row + down, col + across) not in own
        ]
        core = core_of(own, width, height, depth)
        _, cores = flood(dict.fromkeys(sorted(core), "core"), 8)
        touching = sum(each in own for cell in own for each in (*around(cell, 4), *around(cell, 8)))
        others = [cell for cell in cells.keys() - own if cells[cell] == value]
        gaps = (math.hypot((a - c) * height, (b - d) * width) for a, b in own for c, d in others)
        square_metres = len(own) * width * height
        frac = ratio(2 * math.log(sum(fences) / 4), math.log(square_metres))
        rows.append(
            {
                "region": region,
                "value": value,
                "cells": len(own),
                "fences": len(fences),
                "area_ha": square_metres / 1e4,
                "perim": sum(fences),
                "para": sum(fences) / square_metres * 1e4,
                "shape": len(fences) / least_perimeter(len(own)),
                "frac": 1 if len(own) == 1 else frac,
                "core": len(core) * width * height / 1e4,
                "cai": 100 * len(core) / len(own),
                "enn": min(gaps, default=None),
                "gyrate": gyration(own, width, height),
                "circle": circle(own, width, height),
                "contig": touching / 12 / len(own),
                "ncore": len(cores),
                "cores": [len(each) * width * height / 1e4 for each in cores],
            }
        )
    return rows


def column(rows, name):
    return [row[name] for row in rows if row[name] is not None]


def distribution(name, values):
    mean, spread = (statistics.mean(values), statistics.pstdev(values)) if values else (None, None)
    return {f"{name}_mn": mean, f"{name}_sd": spread, f"{name}_cv": percent(spread, mean)}


def common(patches, every):
    areas, total = column(patches, "area_ha"), sum(column(every, "area_ha"))
    cells, fences = (sum(column(patches, name)) for name in ("cells", "fences"))
    squares, perimeters = sum(area**2 for area in areas), column(patches, "perim")
    weighted = sum(row["fences"] * math.sqrt(row["cells"]) for row in patches)
    row = {
        "np": len(patches),
        "pd": 100 * len(patches) / total,
        "lpi": 100 * max(areas) / total,
        "pafrac": None,
        "tca": sum(column(patches, "core")),
        "pladj": 100 * (4 * cells - fences) / (4 * cells),
        "cohesion": percent(1 - fences / weighted, 1 - sum(column(every, "cells")) ** -0.5),
        "division": 1 - squares / total**2,
        "mesh": squares / total,
        "split": total**2 / squares,
    }
    if len(patches) >= 10 and len(set(areas)) > 1 and len(set(perimeters)) > 1:
        logs = (list(map(math.log, each)) for each in (perimeters, areas))
        row["pafrac"] = ratio(2, statistics.linear_regression(*logs).slope)
    cores = [area for each in patches for area in each["cores"]]
    row |= {"ndca": len(cores), "dcad": 100 * len(cores) / total, **distribution("dcore", cores)}
    for name in DISTRIBUTED:
        short, known = name.removesuffix("_ha"), [p for p in patches if p[name] is not None]
        row |= distribution(short, column(known, name))
        weighted = sum(each[name] * each["area_ha"] for each in known)
        row[f"{short}_am"] = ratio(weighted, sum(column(known, "area_ha")))
    return row


def metrics(grid, connectivity=4, width=1, height=1, edge_depth=1):
    """The rows of the three tables, as dicts."""
    cells = {cell: value for cell, value in cells_of(grid).items() if value is not None}
    if not cells:
        return {"patch_metrics": [], "class_metrics": [], "landscape_metrics": []}
    patches = patch_rows(cells, connectivity, width, height, edge_depth)
    pairs, metres, boundary = Counter(), Counter(), 0
    for (row, col), value in cells.items():
        for down, across in FACES.values():
            if (other := cells.get((row + down, col + across))) is None:
                boundary += 1
            else:
                pairs[value, other] += 1
                metres[value, other] += width if down else height
    values, total = sorted(set(cells.values())), sum(column(patches, "area_ha"))
    count, share, classes = len(values), {}, []
    for value in values:
        own = [row for row in patches if row["value"] == value]
        size = sum(column(own, "cells"))
        part = share[value] = size / len(cells)
        edges = [metres[value, other] for other in values if other != value]
        packed = ratio(pairs[value, value], 4 * size - least_perimeter(size))
        least, most = least_perimeter(size), min(4 * size, 4 * (len(cells) - size) + boundary)
        clumpy = None
        if packed is not None:
            clumpy = ratio(packed - part, part if packed < part < 0.5 else 1 - part)
        classes.append(
            common(own, patches)
            | {
                "value": value,
                "ca": sum(column(own, "area_ha")),
                "pland": 100 * part,
                "cpland": 100 * sum(column(own, "core")) / total,
                "clumpy": clumpy,
                "te": sum(edges),
                "ed": sum(edges) / total,
                "lsi": sum(column(own, "fences")) / least_perimeter(size),
                "iji": percent(entropy(edges), math.log(count - 1)) if count >= 3 else None,
                "ai": percent(packed, 1),
                "nlsi": ratio(sum(column(own, "fences")) - least, most - least),
            }
        )
    edges = [metres[pair] for pair in combinations(values, 2)]
    inner = sum(pairs[pair] for pair in combinations(values, 2))
    chances = [
        share[one] * faces / sum(pairs[one, each] for each in values)
        for (one, _), faces in pairs.items()
        if faces
    ]
    order = ratio(sum(each * math.log(each) for each in chances), 2 * math.log(count))
    weighted = [row["ai"] * share[row["value"]] for row in classes if row["ai"] is not None]
    shannon, simpson = entropy(share.values()), sum(part**2 for part in share.values())
    landscape = common(patches, patches) | {
        "ta": total,
        "contag": 100 * (1 + order) if chances and order is not None else None,
        "pr": count,
        "prd": 100 * count / total,
        "shdi": shannon,
        "sidi": 1 - simpson,
        "msidi": -math.log(simpson),
        "shei": ratio(shannon, math.log(count)),
        "siei": ratio(1 - simpson, 1 - 1 / count),
        "msiei": ratio(-math.log(simpson), math.log(count)),
        "te": sum(edges),
        "ed": sum(edges) / total,
        "lsi": (inner + boundary) / least_perimeter(len(cells)),
        "iji": percent(entropy(edges), math.log(math.comb(count, 2))) if count >= 3 else None,
        "ai": sum(weighted) if weighted else None,
    }
    for row in patches:
        del row["cells"], row["fences"], row["cores"]
    return {"patch_metrics": patches, "class_metrics": classes, "landscape_metrics": [landscape]}
