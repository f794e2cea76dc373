"""The commands that run pipelines: peel, regions, bingo, run and serve."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gridlake.cli import flags
from gridlake.errors import UsageError
from gridlake.options import BINGO_FORMATS, WINS, unknown

if TYPE_CHECKING:
    from gridlake.runner.request import Order

_PATHS = "A PATH is a file, a folder, a glob, or - for standard input."
_config = click.argument("config", type=click.Path(path_type=Path), default="gridlake.toml")


def _execute(orders: list["Order"], lake: str | Path | None, as_json: bool) -> int:
    from gridlake import dispatch
    from gridlake.cli.report import Report
    from gridlake.lake.store import Lake

    with Report(as_json) as report:
        outcomes = dispatch.execute(orders, Lake.create(lake), report)
    return int(any(outcome.status == "failed" for outcome in outcomes))


def _pipeline(
    name: str, paths: list[str], job: str | None, lake: str | None, as_json: bool, **keys: Any
) -> int:
    from gridlake.runner.request import Request

    return _execute([(Request.of(name, job, keys), paths)], lake, as_json)


@click.command(
    help=f"Peel cells with few neighbours from a grid, round by round.\n\n{_PATHS}",
    epilog=flags.example("peel warehouse.txt", "peel forest.tif --occupied 42 --threshold 3"),
)
@flags.paths
@click.option("--occupied", metavar="VALUE", help="All else is empty. Default: @, with . empty.")
@click.option("--threshold", type=int, help="A cell with fewer neighbours goes. Default: 4.")
@click.option("--neighbours", type=int, metavar="8|4", help="Default: 8.")
@flags.grid
@flags.settings
def peel(**given: Any) -> int:
    return _pipeline("peel", **given)


@click.command(
    help=f"Label the regions of a grid and measure them.\n\n{_PATHS}",
    epilog=flags.example("regions garden.txt", "regions cover.asc --connectivity 8"),
)
@flags.paths
@click.option("--connectivity", type=int, metavar="4|8", help="8 joins corners too. Default: 4.")
@click.option("--nodata", metavar="VALUE", help="Cells of this value are in no region.")
@flags.grid
@flags.settings
def regions(**given: Any) -> int:
    return _pipeline("regions", **given)


@click.command(
    help=f"Settle bingo boards over the draw order.\n\n{_PATHS}",
    epilog=flags.example("bingo game.txt", "bingo hall.csv --win rows,columns,diagonals --need 2"),
)
@flags.paths
@click.option(
    "--win", metavar="LIST", help=f"Any of {','.join(WINS)}, or none. Default: rows,columns."
)
@click.option("--masks", metavar="FILE", help="More winning shapes, drawn with X and dots.")
@click.option("--need", type=int, help="The lines that a board needs. Default: 1.")
@click.option("--input-format", type=click.Choice(BINGO_FORMATS), help="Default: by content.")
@flags.settings
def bingo(**given: Any) -> int:
    return _pipeline("bingo", **given)


@click.command(epilog=flags.example("run examples/gridlake.toml --job garden"))
@_config
@click.option("--job", "names", metavar="NAME", multiple=True, help="Only this job. Repeatable.")
@flags.settings
def run(config: Path, names: list[str], lake: str | None, as_json: bool, **keys: Any) -> int:
    """Run the jobs of a gridlake.toml once. A flag overrules each job's own key."""
    from gridlake.config import load

    loaded = load(config, {key: value for key, value in keys.items() if value is not None})
    for name in set(names) - loaded.jobs.keys():
        raise UsageError(f"{config}: {unknown('job', name, list(loaded.jobs))}")
    jobs = [job for name, job in loaded.jobs.items() if name in names or not names]
    return _execute([(job.request, job.inputs) for job in jobs], lake or loaded.lake, as_json)


@click.command(epilog=flags.example("serve examples/gridlake.toml --port 4300"))
@_config
@click.option(
    "--port", type=click.IntRange(0, 65535), default=4200, help="Default: 4200; 0 for any."
)
@flags.lake
def serve(config: Path, port: int, lake: str | None) -> None:
    """Run the jobs of a gridlake.toml on their schedules, until stopped.

    Uses the Prefect server at $PREFECT_API_URL, or else starts one on 127.0.0.1.
    """
    from gridlake.config import load
    from gridlake.flows.serve import serve as serve_jobs
    from gridlake.lake.store import Lake

    loaded = load(config)
    serve_jobs(loaded, Lake.create(lake or loaded.lake), port)


COMMANDS = [peel, regions, bingo, run, serve]
