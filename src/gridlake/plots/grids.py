"""The grid that a run's cells lie on, and what to tell the user if it has none."""

import shlex
from typing import Any

from gridlake.base.errors import UsageError
from gridlake.base.text import identifier
from gridlake.engine.stored_runs import StoredRun
from gridlake.lake.store import locate
from gridlake.spec.column_types import is_number


def require_grid(run: StoredRun, product: str, advice: str = "") -> None:
    """Refuse a run whose input was not read as a grid. `product` is what was asked for."""
    if run.tables.parameters.get("height") is None:
        raise UsageError(
            f"this run of {run.manifest.pipeline} has no grid, and so no {product}{advice}"
        )


def raster_grid(run: StoredRun) -> dict[str, Any]:
    """The run's parameters, if a raster can lie over its input."""
    require_grid(run, "raster")
    return run.grid()


def drawing_command(run: StoredRun, suffix: str) -> str:
    """A `gridlake sql` that draws one of a run's tables, for a pipeline with no picture."""
    table_name, value = f"{run.manifest.pipeline}.TABLE", "VALUE"
    for table in run.pipeline.tables.values():
        names = [column.name.lower() for column in table.own_columns]
        others = [
            column
            for column in table.own_columns
            if column.name.lower() not in ("row", "col")
            and (suffix != "tif" or is_number(column.type))
        ]
        is_a_grid = {"row", "col"} <= set(names) and set(table.key) <= {"run_id", "row", "col"}
        if is_a_grid and others:  # the last such table is the nearest to the pipeline's result
            table_name, value = table.full_name, identifier(others[0].name)
    query = f"select run_id, row, col, {value} from {table_name}"
    command = ["gridlake", "sql", query, "--run", run.manifest.run_id, "-o", f"map.{suffix}"]
    if run.lake.root.resolve() != locate(None):
        command += ["--lake", str(run.lake.root)]
    return shlex.join(command)
