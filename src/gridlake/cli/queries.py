"""The commands that read the lake: sql, tables, runs and export."""

import json
import sys
from pathlib import Path

import click

from gridlake import sql as models
from gridlake.cli import flags
from gridlake.errors import UsageError
from gridlake.terminal import show_table

_FORMS = {".parquet": "parquet", ".csv": "csv", ".json": "json", ".jsonl": "json"}


@click.command(
    epilog=flags.example(
        'sql "select * from peel.rounds"', 'sql "from regions.regions" -o patches.parquet'
    )
)
@click.argument("query", required=False)
@flags.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Write a .parquet, .csv or .jsonl file."
)
@flags.lake
def sql(
    query: str | None, as_json: bool, as_csv: bool, output: Path | None, lake: str | None
) -> None:
    """Query the lake with DuckDB's SQL. With no QUERY: a prompt, or standard input."""
    from gridlake.cli.session import Session

    if as_json + as_csv + bool(output) > 1:
        raise UsageError("give only one of --json, --csv and -o")
    form = "json" if as_json else "csv" if as_csv else "table"
    if output and not (form := _FORMS.get(output.suffix.lower(), "")):
        raise UsageError(f"-o needs a name that ends in one of {', '.join(_FORMS)}")
    session = Session(lake)
    if query is None and sys.stdin.isatty() and not output:
        session.prompt(form)
    else:
        session.answer(sys.stdin.read() if query in (None, "-") else query or "", form, output)


def _columns(table: models.Table) -> list[models.Column]:
    return [*(models.STAMP if table.pipeline else ()), *table.columns]


@click.command(epilog=flags.example("tables", "tables regions.sides"))
@click.argument("table", required=False)
@flags.as_json
@flags.lake
def tables(table: str | None, as_json: bool, lake: str | None) -> None:
    """List the tables, or give the grain and columns of one. Every lake has the same tables."""
    chosen = models.named([table]) if table else list(models.all_tables().values())
    if as_json:
        for each in chosen:
            about = {"table": each.full_name, "stored": each.stored, "grain": each.grain}
            print(
                json.dumps({**about, "key": each.key, "columns": list(map(vars, _columns(each)))})
            )
    elif table:
        for each in chosen:
            print(f"{each.full_name} ({each.kind}): {each.grain}")
            rows = [(c.name, c.type, "key" * (c.name in each.key), c.about) for c in _columns(each)]
            show_table(["column", "type", "key", "meaning"], rows)
            print()
    else:
        show_table(["table", "kind", "grain"], [(t.full_name, t.kind, t.grain) for t in chosen])


@click.command(epilog=flags.example("runs --job garden"))
@click.option("--job", metavar="NAME", help="Only this job's runs.")
@flags.as_json
@flags.lake
def runs(job: str | None, as_json: bool, lake: str | None) -> None:
    """Show the history of runs, failures included, oldest first."""
    from gridlake.cli.session import Session

    brief = (
        "run_id, pipeline, job, input, status, if(is_current, 'yes', '') as current, "
        "round(epoch(finished_at - started_at), 2) as seconds, coalesce(error, '') as error"
    )
    where = "" if job is None else f"where job = {models.literal(job)}"
    query = f"select {'*' if as_json else brief} from runs {where} order by run_id"
    Session(lake).answer(query, "json" if as_json else "table", most_rows=None)


@click.command(epilog=flags.example("export out", "export out regions.regions peel"))
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("names", metavar="[TABLE]...", nargs=-1)
@flags.lake
def export(folder: Path, names: list[str], lake: str | None) -> None:
    """Write the current results as DIR/<pipeline>/<table>.parquet.

    With no TABLE: all tables of each pipeline that has run. A pipeline's name means its tables.
    """
    from gridlake.cli.session import Session

    chosen = models.named(names)
    session = Session(lake)
    ran = sorted({run.pipeline for run in session.lake.current()})
    for table in chosen or models.named(ran):
        target = folder / table.pipeline / f"{table.name}.parquet"
        session.answer(f"from {table.full_name}", "parquet", target)
        print(target)


COMMANDS = [sql, tables, runs, export]
