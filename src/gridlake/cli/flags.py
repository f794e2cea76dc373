"""The flags that several commands take."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import click

from gridlake.base import machine
from gridlake.base.errors import UsageError
from gridlake.spec.options import SIZE, SWITCH, Limits, Option, Options, Settings

Command = TypeVar("Command", bound=Callable[..., Any])


# Any other flag is one that most people need, and is shown first.
_GROUPS = {
    "Zones and sites": "zones zone_field zone_size zone_layer radius cut_out border",
    "If a file is refused or misread": "input_format encoding band header row_labels columns crs "
    "planar all_classes blank free card",
    "What is run and kept": "debug force audit checks store timeout settle on_missing retain",
    "How it is run": "engine memory band_rows prefect dask dask_timeout",
    "Limits on an input": " ".join(limit.name for limit in Limits.declared()),
}


class StrictCommand(click.Command):
    """Groups its flags, and refuses one that is given twice, of which click would keep the last."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = (flag for flag in self.get_params(ctx) if isinstance(flag, click.Option))
        shown = {flag.name: flag.get_help_record(ctx) for flag in flags}
        # A command with few flags needs no groups.
        groups = dict(_GROUPS) if len(shown) > 12 else {}
        if "zones" not in shown:  # then a radius is not that of a site
            groups.pop("Zones and sites", None)
        sections = {
            title: [shown.pop(name) for name in names.split() if name in shown]
            for title, names in groups.items()
        }
        for title, records in {"Options": list(shown.values()), **sections}.items():
            if any(records):
                with formatter.section(title):
                    formatter.write_dl([record for record in records if record])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            if count > 1 and isinstance(flag, click.Option) and not flag.multiple:
                names = " or ".join([flag.opts[-1], *flag.secondary_opts])
                raise click.UsageError(f"{names} is given {count} times; give it once", ctx)
        return super().parse_args(ctx, args)


def command(name: str | None = None, **texts: str) -> Callable[[Callable[..., Any]], click.Command]:
    return click.command(name, cls=StrictCommand, **texts)


def together(*flags: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return apply


def example(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  gridlake {line}" for line in lines)


def _flag(option: Option) -> Callable[[Command], Command]:
    """An option's flag. Its value is None unless it is given, so that a job's own key can hold."""
    name, kind, help = f"--{option.name.replace('_', '-')}", option.kind, option.help
    if kind.has_opposite:
        return click.option(f"{name}/--no-{name[2:]}", default=None, help=help)
    if kind is SWITCH:
        return click.option(name, is_flag=True, default=None, help=help)
    if option.default:
        shown = f"{option.default:,}" if isinstance(option.default, int) else option.default
        help = f"{help} Default: {shown}."
    return click.option(
        name,
        type=kind.flag_type,
        metavar=kind.metavar,
        multiple=kind.repeats,
        callback=lambda context, flag, value: None if value == () else value,
        help=help,
    )


def of(options: type[Options]) -> Callable[[Command], Command]:
    return together(*map(_flag, options.declared()))


def _budget(context: object, flag: object, given: str | None) -> int | None:
    size: int | None = None if given is None else SIZE.checked("memory", given)
    if size is not None and size < machine.LEAST_MEMORY:
        raise UsageError(machine.budget_too_small(machine.LEAST_MEMORY))
    return size


lake = click.option(
    "--lake",
    metavar="DIR",
    help="Default: $GRIDLAKE_LAKE, else the lake of ./gridlake.toml, else ./lake.",
)
project_lake = click.option(
    "--lake",
    metavar="DIR",
    help="Default: the config's lake. Any other has no export and no alerts.",
)
memory = click.option(
    "--memory", metavar="SIZE", callback=_budget, help="Such as 2GB. Default: half of what is free."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
debug = click.option(
    "--debug",
    is_flag=True,
    help="Print each step's rows and seconds. Keep a failed run's tables, and a loop's working "
    "tables, for `sql --run`.",
)
settings = together(as_json, debug, of(Settings))
