"""Finding a pipeline by its name or its folder, and checking the names that it uses."""

import os
from pathlib import Path

from gridlake.base.errors import ModelError, UsageError, refuse_url, unknown
from gridlake.engine import functions
from gridlake.engine.job import options_of_inputs
from gridlake.engine.loaders import loader_of
from gridlake.spec import builtin
from gridlake.spec.model import NAME, NAME_RULE, RESERVED, Pipeline
from gridlake.spec.options import GridOptions, Settings

# The schemas and databases that DuckDB and the lake have.
_TAKEN_NAMES = (
    *("main", "models", "memory", "temp", "system", "lake", "earlier", "recurring"),
    *("information_schema", "pg_catalog", "catalog"),
)
# The other keys of a job, and the other arguments of `gridlake.apply`.
_TAKEN_OPTIONS = (
    *("pipeline", "inputs", "after", "model", "cron", "every", "timezone", "matrix"),
    *("lake", "name", "transform", "models", "export", "paths"),
)


def check_name(name: str, path: Path) -> None:
    """Raise UsageError unless a folder's name can be that of a pipeline."""
    if not NAME.fullmatch(name):
        raise UsageError(f"{path}: a pipeline's name must be of {NAME_RULE}")
    taken = (*_TAKEN_NAMES, *RESERVED, *builtin.lake_tables())
    if name in taken or name.startswith("internal"):
        raise UsageError(f"{path}: gridlake uses the name {name}; rename the folder")


def options_in_a_call(callee: Pipeline) -> dict[str, str]:
    """Return the options that a call can give, by their names in lower case.

    Those that say how a file is read are not among them.
    """
    of_files = {"zone_field", "zone_layer", *(option.name for option in GridOptions.declared())}
    declared = loader_of(callee).options.declared()
    names = [option.name for option in declared if not option.kind.is_path]
    if not builtin.has_module(callee, "loader"):
        names += [option.name for option in callee.options]
    return {name.lower(): name for name in names if name not in of_files}


def _check_folder(pipeline: Pipeline) -> None:
    """Check what only the engine knows of: names that it uses, Python, and a callee's options."""
    check_name(pipeline.name, Path(str(pipeline.folder)))
    for table, function in pipeline.functions.items():
        functions.load_function(table, function)
    taken = {
        *_TAKEN_OPTIONS,
        *(option.name for option in (*GridOptions.declared(), *Settings.declared())),
    }
    if clashes := {option.name for option in pipeline.options} & taken:
        file = pipeline.tables["parameters"].path
        raise UsageError(f"{file}: gridlake has an option named {min(clashes)}; rename this one")
    taken |= {"all_classes", "job", *(option.name for option in pipeline.options)}
    for name in options_of_inputs(pipeline):
        if name in taken:
            folder = Path(str(pipeline.folder), "inputs")
            raise UsageError(f"{folder}: there is another option named {name}; rename the input")
        taken.add(name)
    for call in pipeline.calls.values():
        known = options_in_a_call(call.callee)
        if wrong := {*call.constants, *call.options} - known.keys():
            cause = unknown("option", min(wrong), [*known, *call.callee.inputs])
            raise UsageError(f"{call.path}: {call.callee.name}: {cause}")
        if call.callee.folder:
            _check_folder(call.callee)


def in_folder(path: Path) -> Pipeline:
    """Load a user's pipeline. Raises UsageError, with the file and the cause, for any mistake."""
    from gridlake.spec import folder_cache  # a built-in starts sooner without it

    path = Path(os.path.abspath(path))
    check_name(path.name, path)
    try:
        pipeline = folder_cache.load(path)
        _check_folder(pipeline)
    except ModelError as error:
        raise UsageError(str(error)) from error
    return pipeline


def find(given: str | os.PathLike[str], start: Path = Path()) -> Pipeline:
    """Return a pipeline by a built-in's name, or by a folder's path from `start`."""
    path = start / os.path.expanduser(given)
    built_in = builtin.find_builtin(given, path) if isinstance(given, str) else None
    if built_in:
        return built_in
    refuse_url("the pipeline", given)
    if not path.is_dir():
        known = unknown("pipeline", os.fspath(given), builtin.names())
        raise UsageError(f"{known} (there is no folder {path})")
    return in_folder(path)


def to_apply(given: str | os.PathLike[str]) -> Pipeline:
    """Return the pipeline for `apply`: a folder, or a built-in that has no command of its own."""
    name = os.fspath(given)
    if name in RESERVED:
        raise UsageError(
            f"{name}: gridlake uses the name {name}, for a pipeline with a command of its own"
        )
    return find(name)
