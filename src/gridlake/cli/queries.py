"""The commands that read the lake: sql, diff, tables and runs."""

import json
import sys
from pathlib import Path

import click

from gridlake.base.errors import UsageError
from gridlake.base.text import literal
from gridlake.base.threads import interruptible
from gridlake.cli import flags
from gridlake.spec import lineage
from gridlake.spec.model import Model

_FORMS = {
    ".parquet": "parquet",
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".tif": "tif",
    ".tiff": "tif",
    ".png": "picture",
    ".svg": "picture",
    ".pdf": "picture",
}


@flags.command(
    epilog=flags.example(
        'sql "select * from peel.rounds"', 'sql "from regions.regions" -o patches.parquet'
    )
)
@click.argument("query", required=False)
@flags.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--grid", is_flag=True, help="Draw a result of row, col and a value as a text grid.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Write a .parquet, .csv, .jsonl or .tif, or draw a .png, .svg or .pdf.",
)
@click.option("--run", metavar="ID", help="Show only this run, current or not. Its start will do.")
@click.option(
    "--as-of",
    metavar="TIME",
    help="Show the runs that were current then: ISO, in UTC, or as in 1d.",
)
@flags.memory
@flags.lake
def sql(
    query: str | None,
    as_json: bool,
    as_csv: bool,
    grid: bool,
    output: Path | None,
    run: str | None,
    as_of: str | None,
    memory: int | None,
    lake: str | None,
) -> None:
    """Query the lake with DuckDB's SQL. With no QUERY: a prompt, or standard input."""
    from gridlake.cli.session import Session

    if as_json + as_csv + grid + bool(output) > 1:
        raise UsageError("give only one of --json, --csv, --grid and -o")
    form = "json" if as_json else "csv" if as_csv else "grid" if grid else "table"
    if output and not (form := _FORMS.get(output.suffix.lower(), "")):
        raise UsageError(f"-o needs a name that ends in one of {', '.join(_FORMS)}")
    session = Session(lake, run, as_of, memory)
    if query is None and sys.stdin.isatty() and not output:
        from gridlake.cli.prompt import converse

        converse(session, form)
    else:
        session.answer(sys.stdin.read() if query in (None, "-") else query or "", form, output)


def _as_record(table: Model) -> dict[str, object]:
    return {
        "table": table.full_name,
        "stored": table.stored,
        "grain": table.grain,
        "key": table.key,
        "columns": [vars(column) for column in table.columns],
        "reads": table.reads,
    }


@flags.command(epilog=flags.example("tables", "tables regions.sides", "tables --graph peel"))
@click.argument("table", required=False)
@click.option("--graph", is_flag=True, help="Print what each table reads, as a Mermaid chart.")
@flags.as_json
@flags.lake
def tables(table: str | None, graph: bool, as_json: bool, lake: str | None) -> None:
    """List the tables and the lake's models, or give the grain, columns and inputs of one."""
    from gridlake.lake.snapshot import Snapshot
    from gridlake.lake.store import Lake, locate

    if graph and as_json:
        raise UsageError("give only one of --graph and --json")
    known = Snapshot.of(Lake(locate(lake))).tables()
    chosen = lineage.named(known, [table]) if table else lineage.in_listing_order(known.values())
    if graph:
        print(lineage.mermaid(lineage.upstream(known, chosen)))
    elif as_json:
        for each in chosen:
            print(json.dumps(_as_record(each)))
    elif table:
        for each in chosen:
            lineage.describe(each)
    else:
        lineage.overview(chosen)


@flags.command(epilog=flags.example("runs --job garden"))
@click.option("--job", metavar="NAME", help="Only this job's runs.")
@flags.as_json
@flags.lake
def runs(job: str | None, as_json: bool, lake: str | None) -> None:
    """Show the history of runs, failures included, oldest first."""
    from gridlake.cli.session import Session
    from gridlake.lake.history import is_of

    brief = (
        "run_id, pipeline, job, input, status, if(is_current, 'yes', '') as current, "
        "round(epoch(finished_at - started_at), 2) as seconds, coalesce(error, '') as error"
    )
    session, where = Session(lake), ""
    if job is not None:
        known = session.connection.sql("select distinct job from runs").fetchall()
        jobs = [job, *(name for (name,) in known if name and is_of(name, job))]
        where = f"where job in ({', '.join(map(literal, jobs))})"
    query = f"select {'*' if as_json else brief} from runs {where} order by run_id"
    session.answer(query, "json" if as_json else "table", most_rows=None)


@flags.command(
    epilog=flags.example(
        "diff regions.class_metrics --as-of 1d", "diff models.habitat --against try"
    )
)
@click.argument("table")
@click.option("--as-of", metavar="TIME", help="Compare now with then: ISO, in UTC, or as in 1d.")
@click.option("--against", metavar="DIR", help="Compare this lake, as before, with that one.")
@flags.as_json
@flags.memory
@flags.lake
def diff(
    table: str,
    as_of: str | None,
    against: str | None,
    as_json: bool,
    memory: int | None,
    lake: str | None,
) -> int:
    """Show the rows of a table that were added, removed or changed. Exits 1 if there are any."""
    from gridlake.cli.diff import show_differences
    from gridlake.cli.session import Session

    if (as_of is None) == (not against):
        raise UsageError("give one of --as-of and --against")
    before, after = Session(lake, None, as_of, memory), Session(against or lake, None, None, memory)
    return int(interruptible(lambda: show_differences(table, before, after, as_json)))


COMMANDS = [sql, diff, tables, runs]
