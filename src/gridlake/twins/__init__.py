"""Twins of the costly views. Each computes its view from a run's stored tables, band by band.

So they serve any run, of any engine or release: for `--store`, `export` and `Result.table()`.
"""

from gridlake.graph.model import Model
from gridlake.twins.twin import ViewTwin


def twin_of(table: Model) -> ViewTwin | None:
    if table.stored:
        return None
    # Imported here, because most runs store no view and start sooner without them.
    from gridlake.twins import bingo, metrics, nearest, peel, regions

    twins = {**peel.TWINS, **regions.TWINS, **metrics.TWINS, **nearest.TWINS, **bingo.TWINS}
    return twins.get(table.full_name)
