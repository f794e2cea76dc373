"""Each pipeline has a module that is named after its folder in sql/, and declares a `PIPELINE`."""

import importlib

from gridlake.errors import UsageError, unknown
from gridlake.graph import files
from gridlake.runner.pipeline import Pipeline


def pipeline_named(name: str) -> Pipeline:
    if name not in files.pipelines():
        raise UsageError(unknown("pipeline", name, files.pipelines()))
    found: Pipeline = importlib.import_module(f"{__name__}.{name}").PIPELINE
    return found
