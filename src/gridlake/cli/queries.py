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

    if [as_json, as_csv, grid, output is not None].count(True) > 1:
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
@click.option(
    "--graph",
    is_flag=True,
    help="Print what each table reads, as a Mermaid chart. Beside a config, draw that project.",
)
@flags.as_json
@flags.lake
def tables(table: str | None, graph: bool, as_json: bool, lake: str | None) -> None:
    """List the tables and the lake's models, or give the grain, columns and inputs of one."""
    from gridlake.cli import mermaid, table_listing
    from gridlake.lake.snapshot import Snapshot
    from gridlake.lake.store import CONFIG_NAME, Lake, locate

    if graph and as_json:
        raise UsageError("give only one of --graph and --json")
    if graph and not table and Path(CONFIG_NAME).is_file():
        from gridlake.cli.project_graph import chart_of_project

        print(chart_of_project(Path(CONFIG_NAME)))
        return
    known = Snapshot.of(Lake(locate(lake))).tables()
    chosen = (
        lineage.tables_named(known, [table]) if table else lineage.in_listing_order(known.values())
    )
    if graph:
        print(mermaid.chart_of_tables(lineage.upstream(known, chosen)))
    elif as_json:
        for model in chosen:
            print(json.dumps(_as_record(model)))
    elif table:
        for model in chosen:
            table_listing.describe(model)
    else:
        table_listing.overview(chosen)


@flags.command(epilog=flags.example("runs --job garden"))
@click.option("--job", metavar="NAME", help="Only this job's runs.")
@flags.as_json
@flags.lake
def runs(job: str | None, as_json: bool, lake: str | None) -> None:
    """Show the history of runs, failures included, oldest first."""
    from gridlake.cli.session import Session
    from gridlake.lake.history import is_job_named

    brief = (
        "run_id, pipeline, job, input, status, if(is_current, 'yes', '') as current, "
        "round(epoch(finished_at - started_at), 2) as seconds, coalesce(error, '') as error"
    )
    session, where = Session(lake), ""
    if job is not None:
        known = session.connection.sql("select distinct job from runs").fetchall()
        jobs = [job, *(name for (name,) in known if name and is_job_named(name, job))]
        where = f"where job in ({', '.join(map(literal, jobs))})"
    query = f"select {'*' if as_json else brief} from runs {where} order by run_id"
    session.answer(query, "json" if as_json else "table", most_rows=None)


@flags.command(
    epilog=flags.example(
        "diff --against try",
        "diff models.habitat --against try",
        "diff regions.class_metrics --as-of 1d",
    )
)
@click.argument("table", required=False)
@click.option("--as-of", metavar="TIME", help="Compare now with then: ISO, in UTC, or as in 1d.")
@click.option("--against", metavar="DIR", help="Compare this lake, as before, with that one.")
@flags.as_json
@flags.memory
@flags.lake
def diff(
    table: str | None,
    as_of: str | None,
    against: str | None,
    as_json: bool,
    memory: int | None,
    lake: str | None,
) -> int:
    """Show the rows of a table that were added, removed or changed. Exits 1 if there are any.

    With no TABLE, list those of the project's models and exported tables that differ.
    """
    from gridlake.cli.diff import Request, show_project_differences, show_table_differences

    if (as_of is None) == (not against):
        raise UsageError("give one of --as-of and --against")
    request = Request(lake, as_of, against, memory, as_json)
    if table is None:
        return int(interruptible(lambda: show_project_differences(request)))
    return int(interruptible(lambda: show_table_differences(table, request)))


COMMANDS = [sql, diff, tables, runs]
