"""The commands that work on stored runs: plot and prune."""

from pathlib import Path

import click

from gridlake.cli import flags
from gridlake.terminal import counted
from gridlake.threads import interruptible


@click.command(
    epilog=flags.example("plot 20260131T0915 -o garden.png", "plot 20260131T0915 -o labels.tif")
)
@click.argument("run_id")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    help="A .png, .svg, .pdf or .tif.",
)
@flags.lake
def plot(run_id: str, output: Path, lake: str | None) -> None:
    """Draw a run, or write its label or round raster as .tif. The start of a RUN_ID is enough."""
    from gridlake import plots
    from gridlake.lake.export import check_target
    from gridlake.lake.store import Lake

    opened = Lake.open(lake)
    run, target = opened.find(run_id), check_target(opened, output)
    interruptible(lambda: plots.plot(opened, run, target))
    print(output)


@click.command(epilog=flags.example("prune --keep 3"))
@click.option(
    "--keep",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Superseded runs to keep for each job and input. Default: 0.",
)
@flags.lake
def prune(keep: int, lake: str | None) -> None:
    """Drop the runs that a later good run has superseded. A current run is never dropped."""
    from gridlake.lake.prune import prune as drop
    from gridlake.lake.store import Lake
    from gridlake.project import models

    opened = Lake.open(lake)
    dropped = drop(opened, keep)
    models.follow_runs(opened)
    print(f"dropped {counted(len(dropped), 'run')}")


COMMANDS = [plot, prune]
