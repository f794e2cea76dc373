"""What `--debug` does when a run has ended: it lists the steps, and chooses the tables to keep."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from gridlake.base.text import counted, table_lines
from gridlake.engine import loop_log
from gridlake.engine.attempts import Attempt
from gridlake.engine.job import LOAD
from gridlake.engine.plan import Node
from gridlake.engine.run import Run
from gridlake.lake import parquet

_FIRST_ROUNDS, _LAST_ROUNDS = 12, 4  # of a long loop, only these are listed

Line = tuple[str, int | str, Decimal, str]  # a step's name, rows, seconds and remark


def keep_tables(attempt: Attempt) -> None:
    """Leave in the run's draft the tables that were finished, and the loops' working tables."""
    for name, node in attempt.job.plan.items():
        if name not in attempt.steps and not node.calls:
            for table in node.writes:  # a step that failed may have written some of the rows
                shutil.rmtree(attempt.run.draft / table, ignore_errors=True)
    loop_log.keep_working_tables(attempt.run)


def _run_of(node: Node, attempt: Attempt) -> Run:
    """Return the run to which a node writes: the attempt's own, or that of a call."""
    job, run = attempt.job, attempt.run
    for call in node.calls:
        job = job.calls[call]
        run = replace(run, pipeline=job.pipeline, folder=run.folder_of_call(call))
    return run


def _rows_written(node: Node, run: Run) -> int | str:
    """Count a step's rows. Gives blank text if it writes no table, or only loads the input."""
    if node.name == LOAD or not node.writes:
        return ""
    parts = [part for table in node.writes for part in (run.draft / table).glob("*.parquet")]
    return sum(map(parquet.row_count, parts))


def _round_by_round(rows: list[int]) -> str:
    counts = list(map(str, rows))
    if len(rows) > _FIRST_ROUNDS + _LAST_ROUNDS:
        counts[_FIRST_ROUNDS:-_LAST_ROUNDS] = ["..."]
    return f"{counted(len(rows), 'round')}: {' '.join(counts)}"


def _rounded(seconds: float) -> Decimal:
    return round(Decimal(seconds), 3)


def _lines_of_step(attempt: Attempt, name: str, seconds: float) -> Iterator[Line]:
    node = attempt.job.plan.get(name)
    if node is None:  # no plan has the audit
        node = Node(name, step=None, writes=(), after=())
    run = _run_of(node, attempt)
    if name in attempt.steps:
        yield name, _rows_written(node, run), _rounded(seconds), ""
    else:
        yield name, "", _rounded(seconds), "failed"
    for log in loop_log.saved_steps(run, node.name):
        rounds = _round_by_round(log.rows) if log.is_repeated else ""
        yield f"  {log.name}", sum(log.rows), _rounded(log.seconds), rounds


def list_steps(attempt: Attempt) -> list[str]:
    """Lay out each step's rows and seconds as a table. A loop's steps stand below its table."""
    seconds = {name: result.seconds for name, result in attempt.steps.items()}
    seconds |= attempt.failed_step
    lines = [line for name in seconds for line in _lines_of_step(attempt, name, seconds[name])]
    title = f"{attempt.job.name}: the steps for {attempt.manifest.input}"
    return [title, *table_lines(["step", "rows", "seconds", ""], lines), ""]
