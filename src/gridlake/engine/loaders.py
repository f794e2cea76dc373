"""Finding the Python that loads a pipeline's input.

A built-in may have transforms/<pipeline>/loader.py. Any other pipeline is loaded by grids.py or
lines.py, and by further_inputs.py.
"""

from functools import cache, partial
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from gridlake.base.connection import borrowed
from gridlake.engine import grids, lines
from gridlake.engine.job import Loader
from gridlake.engine.results import Figures
from gridlake.engine.steps import Step, transform_module
from gridlake.lake import json_values
from gridlake.spec.model import Model, Pipeline
from gridlake.spec.options import ApplyOptions, GridOptions


def _figures(summary: Model, /, **figures: Any) -> Figures:
    """Make a user's summary from a manifest, which has text for a decimal, NaN and an infinity."""
    for column in summary.own_columns:
        if column.type not in ("varchar", "integer", "bigint", "boolean"):
            figures[column.name] = json_values.typed(
                figures[column.name], _duckdb_type(column.type)
            )
    return Figures(**figures)


@cache
def _duckdb_type(kind: str) -> DuckDBPyType:
    with borrowed() as connection:
        return connection.sqltype(kind)


def reads_a_grid(pipeline: Pipeline) -> bool:
    """Whether the readers make a grid of its input. If not, it takes only the input's lines."""
    return "cells" in pipeline.tables and not pipeline.tables["cells"].query


def _loading_steps(pipeline: Pipeline) -> list[Step]:
    """Return the steps that fill `parameters`, `cells`, `lines` and the further inputs."""
    of_the_text = ["lines"] if pipeline.reads_lines else []
    of_the_grid = ["step_lengths"] if "step_lengths" in pipeline.given else []
    if reads_a_grid(pipeline):
        steps = [Step(grids.load, (), ["parameters", *of_the_text, *of_the_grid]), grids.CELLS]
    else:
        steps = [Step(lines.load, (), ["parameters", *of_the_text])]
        if cut := pipeline.tables.get("cells"):
            steps.append(Step(lines.cut_grid, cut.reads, ["cells", *of_the_grid], table="cells"))
    for table in map(pipeline.table, pipeline.inputs):
        from gridlake.engine.further_inputs import fill  # other pipelines start sooner without it

        steps.append(Step(fill, ("parameters", *table.reads), [table.name], table=table.name))
    return steps


def loader_of(pipeline: Pipeline) -> Loader:
    """Return a built-in's own loader, or else make one from what the folder reads."""
    if module := transform_module(pipeline, "loader"):
        loader: Loader = module.LOADER
        return loader
    # If the folder declares an option of this name, gridlake's own gives way to it.
    declares_all_classes = any(option.name == "all_classes" for option in pipeline.options)
    return Loader(
        options=GridOptions if declares_all_classes else ApplyOptions,
        summary=partial(_figures, pipeline.tables["summary"]),
        steps=_loading_steps(pipeline),
        parameters=grids.parameters,
    )
