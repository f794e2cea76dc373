"""What a loop leaves under `--debug`: the rows and seconds of its steps, and its working tables.

A step may fail, or be taken in another process. So these are files in the run's scratch folder,
which are collected when the run has ended.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field

import duckdb

from gridlake.base.connection import Connection
from gridlake.base.disk import replacing
from gridlake.base.text import identifier
from gridlake.engine.run import Run, part_name
from gridlake.lake import result_files
from gridlake.spec import loops
from gridlake.spec.model import LoopStep, Model

_LOOPS_FOLDER = "loops"
_LOG_FILE = "log.json"


@dataclass
class StepLog:
    """The rows and seconds of one step of a loop, over all its rounds."""

    name: str  # as in "wet += front"
    is_repeated: bool
    rows: list[int] = field(default_factory=list)  # that it gave, each time that it was taken
    seconds: float = 0


@dataclass
class LoopLog:
    """The logs of all steps of one table's loop."""

    steps: dict[int, StepLog] = field(default_factory=dict)  # by the step's identity

    def add(self, step: LoopStep, is_repeated: bool, rows: int, seconds: float) -> None:
        """Record that a step was taken once more."""
        name = f"{step.fills} {'+=' if step.adds else '='} {step.name}"
        log = self.steps.setdefault(id(step), StepLog(name, is_repeated))
        log.rows.append(rows)
        log.seconds += seconds

    def save(self, run: Run, table: Model, connection: Connection) -> None:
        """Save the log of a table's loop, and the working tables as they now are."""
        folder = run.folder / _LOOPS_FOLDER / table.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _LOG_FILE).write_text(json.dumps(list(map(asdict, self.steps.values()))))
        if run.is_scratch:  # the tables of a call are not kept
            return
        for name in loops.working_tables(table.loop):
            # The loop may have failed before it made this table.
            with suppress(duckdb.Error), replacing(folder / f"{name}.parquet") as draft:
                result_files.write_parquet(connection.sql(f"from temp.{identifier(name)}"), draft)


def saved_steps(run: Run, table: str) -> list[StepLog]:
    """Read the log that a table's loop has saved. It is empty if the table has no loop."""
    path = run.folder / _LOOPS_FOLDER / table / _LOG_FILE
    if not path.exists():
        return []
    return [StepLog(**log) for log in json.loads(path.read_text())]


def keep_working_tables(run: Run) -> None:
    """Move the saved working tables beside the run's own tables, each as TABLE.NAME."""
    for saved in run.folder.glob(f"{_LOOPS_FOLDER}/*/*.parquet"):
        folder = run.draft / f"{saved.parent.name}.{saved.stem}"
        folder.mkdir()
        saved.rename(folder / part_name(0))
