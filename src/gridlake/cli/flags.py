"""The flags that several commands take."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from gridlake.options import ENGINES, GRID_FORMATS, Settings

Command = TypeVar("Command", bound=Callable[..., Any])
_DEFAULT = Settings()


def together(*flags: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return apply


def example(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  gridlake {line}" for line in lines)


def _switch(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, is_flag=True, default=None, help=help)


lake = click.option(
    "--lake", metavar="DIR", help="Default: the config's lake, else $GRIDLAKE_LAKE, else ./lake."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
paths = together(
    click.argument("paths", metavar="PATH...", nargs=-1, required=True),
    click.option("--job", metavar="NAME", help="Keep results apart under this name."),
)
grid = together(
    click.option("--input-format", type=click.Choice(GRID_FORMATS), help="Default: by content."),
    click.option("--band", type=int, help="The band of a GeoTIFF that has several, from 1."),
)
settings = together(
    lake,
    as_json,
    click.option("--engine", type=click.Choice(ENGINES), help="Same tables; polars is faster."),
    _switch("--audit", "Run the thorough audits too."),
    _switch("--force", "Compute again even if nothing has changed."),
    _switch("--prefect", "Run as a Prefect flow, on a server of its own if none is set."),
    click.option("--memory", metavar="SIZE", help="Such as 2GB. Default: half of what is free."),
    click.option("--band-rows", type=int, help="Rows (or boards) to a band. Default: what fits."),
    click.option("--dask", metavar="ADDRESS", help="A Dask scheduler, or 'local'."),
    click.option(
        "--dask-timeout",
        type=int,
        help=f"Seconds to wait for it. Default: {_DEFAULT.dask_timeout}.",
    ),
    click.option("--settle", type=float, help="Seconds that a file must have been at rest."),
    click.option("--max-cells", type=int, help=f"Default: {_DEFAULT.max_cells:,}."),
    click.option(
        "--max-values", type=int, help=f"Distinct values. Default: {_DEFAULT.max_values:,}."
    ),
    click.option("--max-line-length", metavar="SIZE", help="Default: 16MB."),
    click.option("--max-unpacked", metavar="SIZE", help="Of a gzip file. Default: 4GB."),
)
