"""The twin of peel's neighbour_counts."""

import numpy as np
import polars as pl

from gridlake.lake.parquet import Columns
from gridlake.transforms import dense, peel
from gridlake.transforms.bands import Band
from gridlake.twins.twin import StoredTables, ViewTwin


def _neighbour_counts(tables: StoredTables, band: Band) -> tuple[Columns, None]:
    rules = tables.parameters
    is_occupied = pl.col("value").eq_missing(rules["occupied"])
    filled = tables.grid("cells", is_occupied, band)
    counts = peel.neighbour_counts(filled.view(np.int8), rules["neighbours"])
    cells = {**dense.positions(band.top, band.rows, rules["width"]), "neighbours": counts.ravel()}
    return pl.DataFrame(cells).filter(filled[1:-1, 1:-1].ravel()), None


TWINS = {"peel.neighbour_counts": ViewTwin(("cells", "parameters"), 100, _neighbour_counts)}
