"""The commands that write files from the lake: export, plot and polygons."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gridlake.base.errors import LakeError, ModelError
from gridlake.base.text import printable, tell
from gridlake.base.threads import interruptible
from gridlake.cli import flags
from gridlake.spec.model import PROJECT_SCHEMA

if TYPE_CHECKING:
    from gridlake.project.definition import Layout


@flags.command(epilog=flags.example("export out", "export out regions.regions peel"))
@click.argument("folder", metavar="DIR")
@click.argument("names", metavar="[TABLE]...", nargs=-1)
@click.option("--job", "jobs", metavar="NAME", multiple=True, help="Only this job. Repeatable.")
@click.option(
    "--layout",
    type=click.Choice(["single", "by_input"]),
    default="single",
    help="by_input: a folder for each table, with a file for each input. Default: single.",
)
@flags.memory
@flags.lake
def export(
    folder: str,
    names: list[str],
    jobs: list[str],
    layout: "Layout",
    memory: int | None,
    lake: str | None,
) -> int:
    """Write the current results as DIR/<schema>/<table>.parquet.

    DIR may be a bucket's URL. With no TABLE: all tables of each pipeline that has run, and the
    project's models. A pipeline's name means its tables. What they read is verified first.
    """
    from gridlake.lake.history import jobs_named
    from gridlake.lake.snapshot import Snapshot
    from gridlake.lake.store import Lake, locate, path_or_url
    from gridlake.project import exports

    destination = path_or_url("the export folder", folder)
    snapshot = Snapshot.of(Lake(locate(lake)))
    jobs = jobs_named(jobs, sorted({input.job for input in snapshot.inputs}))
    chosen = exports.named_tables(snapshot, names) or exports.all_tables(snapshot, jobs)
    opened = Lake.open(snapshot.lake.root)
    done = exports.write(opened, destination, chosen, jobs, memory, layout)
    if not names or PROJECT_SCHEMA in names:  # a model that has never been built is no table
        for name, entry in snapshot.models.items():
            if entry.model is None:
                done.errors[name] = ModelError(f"cannot export {name}: {entry.error}")
    for path in done.written:
        print(printable(path))
    for note in done.notes:
        tell("note", note)
    for error in done.errors.values():
        tell("error", error)
    return 1 if done.errors else 0


def _write(writer: Callable[..., None], run_id: str, output: Path, lake: str | None) -> None:
    from gridlake.lake.history import History
    from gridlake.lake.result_files import check_output
    from gridlake.lake.store import Lake

    opened = Lake.open(lake)
    run, target = History(opened).find(run_id), check_output(opened, output)
    if run.has_failed:
        raise LakeError(f"the run {run.run_id} failed, so only `sql --run` shows its tables")
    interruptible(lambda: writer(opened, run, target))
    print(output)


@flags.command(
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
@click.option("--by", metavar="COLUMN", help="Colour by a metric of patches, zones or windows.")
@click.option("--close-up", is_flag=True, help="Also show the middle, enlarged.")
@flags.lake
def plot(run_id: str, output: Path, by: str | None, close_up: bool, lake: str | None) -> None:
    """Draw a run, or write its raster as .tif. The start of a RUN_ID is enough."""
    from gridlake import plots

    _write(partial(plots.plot, by=by, close_up=close_up), run_id, output, lake)


@flags.command(epilog=flags.example("polygons 20260131T0915 -o patches.gpkg"))
@click.argument("run_id")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    help="A .gpkg, .geojson or .parquet.",
)
@flags.memory
@flags.lake
def polygons(run_id: str, output: Path, memory: int | None, lake: str | None) -> None:
    """Write a run's regions as polygons, with their measures. The start of a RUN_ID is enough."""
    from gridlake import plots

    _write(partial(plots.polygons, memory=memory), run_id, output, lake)


COMMANDS = [export, plot, polygons]
