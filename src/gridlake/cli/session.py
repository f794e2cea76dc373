"""Answering SQL: once, or at a prompt."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

import duckdb

from gridlake.db import readonly_sql
from gridlake.db.connection import Relation, lock_settings, querying
from gridlake.errors import GridlakeError, QueryError
from gridlake.lake import catalog, export
from gridlake.lake.manifest import RUN_ID
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.terminal import printable, show_table
from gridlake.threads import interruptible

_MOST_ROWS = 1000
_FILE_HINT = "If a file of the lake cannot be read, try again, and then run `gridlake verify`."


def _show(rows: Relation, most_rows: int | None) -> None:
    if rows.columns == ["explain_key", "explain_value"]:
        print(printable("".join(plan for _, plan in rows.fetchall()), lines=True))
        return
    found = (rows if most_rows is None else rows.limit(most_rows + 1)).fetchall()
    show_table(rows.columns, found[:most_rows])
    if most_rows is not None and len(found) > most_rows:
        print(f"... the first {most_rows:,} rows; --csv, --json and -o give them all")


class Session:
    def __init__(self, lake: str | None, run: str | None = None, as_of: str | None = None) -> None:
        self.lake = Lake.open(lake)
        self.follows_the_lake = run is None and as_of is None
        self.connection, self.snapshot = interruptible(
            lambda: catalog.connect(self.lake, run, as_of)
        )
        lock_settings(self.connection)

    def _note_other_runs(self, text: str) -> None:
        """A filter on a run that is not in the tables would give no rows, and no reason."""
        if named := set(RUN_ID.findall(text)):
            for run_id in sorted(named - {run.run_id for run in self.snapshot.current}):
                print(
                    f"note: the pipelines' tables do not hold the run {run_id}. If it is "
                    f"superseded or retired, give --run {run_id}",
                    file=sys.stderr,
                )

    def answer(
        self, text: str, form: str, output: Path | None = None, most_rows: int | None = _MOST_ROWS
    ) -> None:
        target = output and export.check_target(self.lake, output)

        def work() -> None:
            with querying(self.connection):
                rows = readonly_sql.run(self.connection, text)
                if rows is None:
                    if target:
                        raise QueryError("the statement gives no rows to write")
                elif form == "table":
                    _show(rows, most_rows)
                elif target and form == "parquet":
                    export.save_parquet(rows, target)
                else:
                    lines = export.json_lines(rows) if form == "json" else export.csv_lines(rows)
                    if target:
                        export.save_text(lines, target)
                    else:
                        sys.stdout.writelines(lines)

        self._note_other_runs(text)
        try:
            interruptible(work)
        except QueryError as error:
            # DuckDB names no file where Parquet does not decode, and has no class for that error.
            if str(self.lake.root) in str(error) or type(error.__cause__) is duckdb.Error:
                raise QueryError(f"{error}\n{_FILE_HINT}") from error
            raise

    def prompt(self, form: str) -> None:
        with suppress(ImportError):
            import readline  # noqa: F401  (importing it gives input() editing and history)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # Ctrl-C ends a query only
        print("End a statement with ; and leave with Ctrl-D. `show all tables;` lists the tables.")
        text = ""
        while True:
            try:
                text += input("      ... " if text else "gridlake> ") + "\n"
                if text.strip(" ;\n").lower() in ("exit", "quit", ".exit", ".quit", "\\q"):
                    return
                if text.strip() and not text.rstrip().endswith(";"):
                    continue
                if self.follows_the_lake:
                    self.snapshot = catalog.attach(self.connection, Snapshot.of(self.lake))
                self.answer(text, form)
            except EOFError:
                print()
                return
            except KeyboardInterrupt:
                print()
            except GridlakeError as error:
                print(f"error: {printable(str(error), lines=True)}", file=sys.stderr)
            text = ""
