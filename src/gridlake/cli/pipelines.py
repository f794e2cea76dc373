"""The commands that run one pipeline on some files: peel, regions and bingo."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from gridlake.cli import flags
from gridlake.options.declaring import Options
from gridlake.options.pipelines import BingoOptions, PeelOptions, RegionsOptions
from gridlake.terminal import printable

_PATHS = "A PATH is a file, a folder, a glob, a bucket's URL, or - for standard input."


def _note_a_project(lake: Path, job: str) -> None:
    """A project's models and export take in every job of its lake, also that of a one-off."""
    from gridlake.lake import health
    from gridlake.lake.location import CONFIG_NAME, locate, of_this_project
    from gridlake.lake.store import Lake

    records = health.read(Lake(lake))
    is_here = Path(CONFIG_NAME).is_file() and lake == locate(of_this_project() or "lake")
    if is_here or any(each.owner for each in records.values()):
        own = records.get(health.key_of("job", job))
        inputs = " INPUT..." if own and own.owner else ""
        note = (
            f"note: this is a project's lake, so its models and export now count these results "
            f"too. To take them out, run `gridlake forget --job {shlex.quote(job)}{inputs}`"
        )
        print(printable(note), file=sys.stderr)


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
        from gridlake.project.definition import Project
        from gridlake.runner.job import Job
        from gridlake.steps import querying

        querying.start_early(name)
        only_job = Job.of(pipeline_named(name), job, paths, keys)
        project = Project(locate(lake), [only_job])
        code = run_and_report(project, as_json)
        _note_a_project(project.lake, only_job.name)
        return code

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
