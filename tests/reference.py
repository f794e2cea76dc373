"""The three puzzles in plain Python, as slow and as obvious as can be. Tables are sets of rows."""

import heapq
from collections import Counter

FACES = {"north": (-1, 0), "east": (0, 1), "south": (1, 0), "west": (0, -1)}
CORNERS = [(-1, -1), (-1, 1), (1, -1), (1, 1)]


def cells_of(grid):
    return {(r, c): value for r, row in enumerate(grid) for c, value in enumerate(row)}


def around(cell, count):
    steps = [*FACES.values(), *CORNERS][:count]
    return [(cell[0] + down, cell[1] + across) for down, across in steps]


def peel(grid, threshold=4, neighbours=8, occupied="@"):
    """Scan the whole grid, again and again."""
    cells = cells_of(grid)
    standing = {cell for cell, value in cells.items() if value == occupied}

    def counts():
        return {cell: sum(n in standing for n in around(cell, neighbours)) for cell in standing}

    at_first = counts()
    removals, rounds = set(), []
    while going := {cell for cell, count in counts().items() if count < threshold}:
        standing -= going
        rounds.append((len(rounds) + 1, len(going), len(standing)))
        removals |= {(*cell, len(rounds)) for cell in going}
    accessible = rounds[0][1] if rounds else 0
    return {
        "cells": {(*cell, value) for cell, value in cells.items()},
        "occupied": set(at_first),
        "neighbour_counts": {(*cell, count) for cell, count in at_first.items()},
        "removals": removals,
        "rounds": set(rounds),
        "summary": {(len(at_first), accessible, len(removals), len(standing), len(rounds))},
    }


def flood(cells, connectivity):
    labels, members = {}, []
    for start, value in cells.items():
        if value is not None and start not in labels:
            members.append([start])
            labels[start] = len(members)
            for cell in members[-1]:
                for other in around(cell, connectivity):
                    if cells.get(other) == value and other not in labels:
                        labels[other] = len(members)
                        members[-1].append(other)
    return labels, members


def merge(fences):
    sides = set()
    for row, col, facing, region in fences:
        down, across = (0, 1) if facing in ("north", "south") else (1, 0)
        if (row - down, col - across, facing, region) not in fences:
            length = 1
            while (row + down * length, col + across * length, facing, region) in fences:
                length += 1
            sides.add((row, col, facing, region, length))
    return sides


def regions(grid, connectivity=4, nodata=None):
    """Flood each region, list its fences, and merge those that follow each other."""
    cells = {cell: None if value == nodata else value for cell, value in cells_of(grid).items()}
    labels, members = flood(cells, connectivity)
    fences, shared = set(), Counter()
    for (row, col), region in labels.items():
        for facing, (down, across) in FACES.items():
            if (beyond := labels.get((row + down, col + across))) != region:
                fences.add((row, col, facing, region))
                shared[region, beyond] += 1
    sides = merge(fences)
    perimeters, side_counts = (Counter(each[3] for each in table) for table in (fences, sides))
    measured, classes = [], {}
    for region, own in enumerate(members, 1):
        rows, cols = zip(*own, strict=True)
        value, area, perimeter = cells[own[0]], len(own), perimeters[region]
        box = min(rows), max(rows), min(cols), max(cols)
        measured.append((region, value, area, perimeter, side_counts[region], *box, *[None] * 5))
        so_far = classes.get(value, (0, 0, 0))
        classes[value] = (so_far[0] + 1, so_far[1] + area, so_far[2] + perimeter)
    prices = [sum(each[2] * each[at] for each in measured) for at in (3, 4)]
    return {
        "cells": {(*cell, value) for cell, value in cells.items()},
        "labels": {(*cell, region) for cell, region in labels.items()},
        "fences": fences,
        "sides": sides,
        "regions": set(measured),
        "adjacency": {(*pair, length) for pair, length in shared.items() if pair[1]},
        "classes": {
            (value, *totals, float(value) if value.isdigit() else None)
            for value, totals in classes.items()
        },
        "summary": {(len(members), len(labels), len(fences), len(sides), *prices)},
    }


def lines_of(height, width, win, masks):
    cells = [(r, c) for r in range(height) for c in range(width)]
    kinds = {
        "rows": {f"row {n}": [(n, c) for c in range(width)] for n in range(height)},
        "columns": {f"column {n}": [(r, n) for r in range(height)] for n in range(width)},
        "diagonals": {
            "diagonal down": [(r, c) for r, c in cells if r == c],
            "diagonal up": [(r, c) for r, c in cells if r + c == width - 1],
        },
        "corners": {
            "corners": [(r, c) for r, c in cells if r in (0, height - 1) and c in (0, width - 1)]
        },
        "full": {"full": cells},
    }
    lines = {name: line for kind in kinds if kind in win for name, line in kinds[kind].items()}
    for number, mask in enumerate(masks, 1):
        lines[f"mask {number}"] = [(r, c) for r, c in cells if mask[r][c] == "X"]
    return lines


def play(cells, draws, lines, need):
    """One board, draw by draw: its marks, its complete lines in order, and how it won."""
    marks = {cell: 0 for cell, value in cells.items() if value == "FREE"}
    complete, won = {}, None
    for turn, number in enumerate(draws, 1):
        fresh = {cell: turn for cell in cells if cells[cell] == number and cell not in marks}
        marks |= fresh
        for name, line in lines.items() if fresh else ():
            counted = [cell for cell in line if cells[cell] != "-"]
            has_number = any(cells[cell] != "FREE" for cell in counted)
            if name not in complete and has_number and all(cell in marks for cell in counted):
                complete[name] = turn
                if len(complete) == need:
                    left = sum(v for cell, v in cells.items() if cell not in marks and v != "-")
                    won = (turn, number, name, left, left * number)
    return marks, complete, won


def bingo(draws, boards, win=("rows", "columns"), masks=(), need=1):
    lines = lines_of(len(boards[0]), len(boards[0][0]), win, masks)
    tables = {"cells": set(), "marks": set(), "lines": set(), "wins": set()}
    winners = []
    for number, board in enumerate(boards, 1):
        cells = cells_of(board)
        marks, complete, won = play(cells, draws, lines, need)
        for cell, value in cells.items():
            kind = {"FREE": "free", "-": "blank"}.get(value, "number")
            printed = value if kind == "number" else None
            tables["cells"].add((number, *cell, printed, kind))
            tables["marks"].add((number, *cell, marks.get(cell), printed, kind))
        tables["lines"] |= {
            (number, name, complete.get(name), at) for at, name in enumerate(lines, 1)
        }
        if won:
            winners.append((number, *won))
        else:
            tables["wins"].add((number, *[None] * 7))
    winners.sort(key=lambda each: (each[1], each[0]))
    places = {}
    for order, each in enumerate(winners, 1):
        tables["wins"].add((*each, places.setdefault(each[1], order), order))
    ends = [winners[at][part] if winners else None for at in (0, -1) for part in (0, 5)]
    summary = {(len(boards), len(winners), *ends)}
    return {**tables, "draws": set(enumerate(draws, 1)), "summary": summary}


def least_costs(frictions, sources, steps, price, barriers=()):
    """Dijkstra's search, by (row, col). `price(cell, next_cell)` is that of one step."""
    costs, heap = {}, sorted((0.0, cell) for cell in sources if cell in frictions)
    while heap:
        cost, (row, col) = heapq.heappop(heap)
        if (row, col) not in costs:
            costs[row, col] = cost
            for down, across in steps:
                ahead = row + down, col + across
                if ahead in frictions and (row, col, down, across) not in barriers:
                    heapq.heappush(heap, (cost + price((row, col), ahead), ahead))
    return costs
