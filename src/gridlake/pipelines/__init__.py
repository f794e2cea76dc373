"""Each pipeline has a module that is named after its folder in sql/.

It declares a `PIPELINE`, and the steps that load an input into the tables that have no query.
"""

import importlib

from gridlake.errors import UsageError, unknown
from gridlake.graph import files
from gridlake.runner.job import Pipeline


def pipeline_named(name: str) -> Pipeline:
    if name not in files.pipelines():
        raise UsageError(unknown("pipeline", name, files.pipelines()))
    found: Pipeline = importlib.import_module(f"{__name__}.{name}").PIPELINE
    return found
