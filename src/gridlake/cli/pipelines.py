"""The commands that run one pipeline on some files: peel, regions and bingo."""

from typing import Any

import click

from gridlake.cli import flags
from gridlake.options.declaring import Options
from gridlake.options.pipelines import BingoOptions, PeelOptions, RegionsOptions

_PATHS = "A PATH is a file, a folder, a glob, a bucket's URL, or - for standard input."


def _command(name: str, options: type[Options], help: str, *examples: str) -> click.Command:
    @flags.command(name, help=f"{help}\n\n{_PATHS}", epilog=flags.example(*examples))
    @click.argument("paths", metavar="PATH...", nargs=-1, required=True)
    @click.option("--job", metavar="NAME", help="Keep results apart under this name.")
    @flags.of(options)
    @flags.lake
    @flags.settings
    def command(
        paths: list[str], job: str | None, lake: str | None, as_json: bool, **keys: Any
    ) -> int:
        from gridlake.cli.report import run_and_report
        from gridlake.lake.location import locate
        from gridlake.pipelines import pipeline_named
        from gridlake.project.definition import Project, one_off_name
        from gridlake.runner.job import Job
        from gridlake.steps import querying

        querying.start_early(name)
        root = locate(lake)
        job = one_off_name(root, name) if job is None else job
        return run_and_report(
            Project(root, [Job.of(pipeline_named(name), job, paths, keys)]), as_json
        )

    return command


COMMANDS = [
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
        "bingo",
        BingoOptions,
        "Settle bingo boards over the draw order.",
        "bingo game.txt",
        "bingo hall.csv --win rows,columns,diagonals --need 2",
    ),
]
