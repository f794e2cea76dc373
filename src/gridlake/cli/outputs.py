"""The commands that write files from the lake: export and plot."""

from pathlib import Path

import click

from gridlake.cli import flags
from gridlake.terminal import printable
from gridlake.threads import interruptible


@click.command(epilog=flags.example("export out", "export out regions.regions peel"))
@click.argument("folder", metavar="DIR")
@click.argument("names", metavar="[TABLE]...", nargs=-1)
@flags.lake
def export(folder: str, names: list[str], lake: str | None) -> None:
    """Write the current results as DIR/<schema>/<table>.parquet.

    With no TABLE: all tables of each pipeline that has run, and the project's models. A
    pipeline's name means its tables. What they read is verified first.
    """
    from gridlake.cli.session import Session
    from gridlake.graph import files, lineage
    from gridlake.graph.model import LAKE_SCHEMA, PROJECT_SCHEMA
    from gridlake.lake import models, verify
    from gridlake.lake.location import local_path, locate
    from gridlake.lake.store import Lake

    destination = local_path("the export folder", folder)
    known = models.with_builtin(Lake(locate(lake)))
    chosen = lineage.named(known, names)
    opened = Lake.open(lake)
    if not names:
        schemas = {PROJECT_SCHEMA, *filter(opened.run_ids, files.pipelines())}
        chosen = lineage.in_listing_order(each for each in known.values() if each.schema in schemas)
    interruptible(lambda: verify.require_sound(opened, lineage.upstream(known, chosen)))
    session = Session(lake)
    for table in chosen:
        parent = destination if table.schema == LAKE_SCHEMA else destination / table.schema
        target = parent / f"{table.name}.parquet"
        session.answer(f"from {table.sql_name}", "parquet", target)
        print(printable(str(target)))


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
    from gridlake.lake.history import History
    from gridlake.lake.store import Lake

    opened = Lake.open(lake)
    run, target = History(opened).find(run_id), check_target(opened, output)
    interruptible(lambda: plots.plot(opened, run, target))
    print(output)


COMMANDS = [export, plot]
