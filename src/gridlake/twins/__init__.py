"""Twins of the costly views. Each computes its view from a run's stored tables, band by band.

So they serve any run, of any engine or release: for `--store`, `export` and `Result.table()`.
"""

from gridlake.graph.model import Model
from gridlake.twins import bingo, metrics, nearest, peel, regions
from gridlake.twins.twin import ViewTwin

_TWINS = {**peel.TWINS, **regions.TWINS, **metrics.TWINS, **nearest.TWINS, **bingo.TWINS}


def twin_of(table: Model) -> ViewTwin | None:
    return _TWINS.get(table.full_name)
