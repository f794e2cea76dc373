"""The commands that run one pipeline on some files: apply, and one for each built-in."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gridlake.base.errors import UsageError, unknown
from gridlake.cli import flags
from gridlake.spec.options import (
    ApplyOptions,
    BingoOptions,
    Options,
    PeelOptions,
    RegionsOptions,
    WindowsOptions,
)

if TYPE_CHECKING:
    from gridlake.spec.model import Pipeline

_PATHS = "A PATH is a file, a folder, a glob, a bucket's URL, or - for standard input."


def _run(
    pipeline: "Pipeline",
    paths: list[str],
    job: str | None,
    lake: str | None,
    as_json: bool,
    debug: bool,
    values: Mapping[str, str],
    **keys: Any,
) -> int:
    from gridlake.cli.report import run_and_report
    from gridlake.engine.job_setup import job_of
    from gridlake.lake.store import locate
    from gridlake.project.definition import Project, one_off_name

    root = locate(lake)
    job = one_off_name(root, pipeline.name, job)
    project = Project(root, [job_of(pipeline, job, paths, {**keys, **values})])
    return run_and_report(project.with_debug() if debug else project, as_json)


def _on_paths(options: type[Options]) -> Callable[[Any], Any]:
    return flags.together(
        click.argument("paths", metavar="PATH...", nargs=-1, required=True),
        flags.of(options),
        click.option("--job", metavar="NAME", help="Keep results apart under this name."),
        flags.lake,
        flags.settings,
    )


def _command(name: str, options: type[Options], help: str, *examples: str) -> click.Command:
    @flags.command(name, help=f"{help}\n\n{_PATHS}", epilog=flags.example(*examples))
    @_on_paths(options)
    def command(**given: Any) -> int:
        from gridlake.base.connection import start_early

        start_early()
        from gridlake.engine.pipelines import find

        return _run(find(name), values={}, **given)

    return command


@flags.command(
    help=f"Run the pipeline in a FOLDER of SQL, or `paths`, on some grids.\n\n{_PATHS}",
    epilog=flags.example(
        "apply pipelines/life glider.txt --set generations=100",
        "apply paths friction.tif --set sources=water.tif",
    ),
)
@click.argument("folder", type=click.Path())
@click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    help="An option of parameters.sql, or the file of a further input. Repeatable.",
)
@_on_paths(ApplyOptions)
def apply(folder: str, settings: list[str], **given: Any) -> int:
    from gridlake.base.connection import start_early

    start_early()
    from gridlake.engine.job import options_of_inputs
    from gridlake.engine.pipelines import to_apply

    pipeline = to_apply(folder)
    known = {option.name: f"({option.type}): {option.about}" for option in pipeline.options}
    known |= dict.fromkeys(options_of_inputs(pipeline), "(as the flag of that name)")
    known |= {name: f"(a file): {pipeline.tables[name].grain}" for name in pipeline.inputs}
    if given["all_classes"] and "all_classes" in known:
        cause = "to give --all-classes, rename its option all_classes; to set that, use --set"
        raise UsageError(f"{Path(folder, 'parameters.sql')}: {cause}")
    values: dict[str, str] = {}
    for name, equals, value in (setting.partition("=") for setting in settings):
        if name not in known:
            listed = "".join(f"\n  {option} {about}" for option, about in known.items())
            cause = unknown("option", name, list(known)) if known else "it has no options"
            raise UsageError(f"{Path(folder, 'parameters.sql')}: {cause}{listed}")
        if not equals or name in values:
            raise UsageError(f"give --set {name}=VALUE, and give it once")
        values[name] = value
    return _run(pipeline, **given, values=values)


COMMANDS = [
    apply,
    _command(
        "peel",
        PeelOptions,
        "Peel cells with few neighbours from a grid, round by round.",
        "peel warehouse.txt",
        "peel forest.tif --occupied 42 --threshold 3",
    ),
    _command(
        "regions",
        RegionsOptions,
        "Label the regions of a grid and measure them.",
        "regions garden.txt",
        "regions cover.tif --connectivity 8 --metrics --zones counties.gpkg --zone-field name",
    ),
    _command(
        "windows",
        WindowsOptions,
        "Measure the landscape in a moving window around each cell.",
        "windows cover.tif --radius 500",
        "windows cover.tif --classes classes.csv --radius 250,500 --value forest",
    ),
    _command(
        "bingo",
        BingoOptions,
        "Settle bingo boards over the draw order.",
        "bingo game.txt",
        "bingo hall.csv --win rows,columns,diagonals --need 2",
    ),
]
