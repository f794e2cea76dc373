"""`gridlake status`: whether all that a project delivers is current, and what is still to do."""

import json
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gridlake.base.errors import GridlakeError, LakeError, UsageError
from gridlake.base.text import literal, printable, show_table, tell
from gridlake.base.threads import interruptible
from gridlake.cli import flags
from gridlake.spec.options import DURATION

if TYPE_CHECKING:
    from gridlake.cli.session import Session
    from gridlake.lake.health import Health
    from gridlake.lake.store import Lake
    from gridlake.project.dry_run import PlannedAction

_IN_ORDER = (
    "order by list_position(['failing', 'missing', 'ok', 'retired'], state), pipeline, job, input"
)


def _overdue(lake: "Lake", seconds: float) -> dict[str, str]:
    """The scheduled jobs whose last attempt is older, with a message for each."""
    from gridlake.lake import health

    messages, oldest = {}, datetime.now(UTC) - timedelta(seconds=seconds)
    for record in health.read(lake).values():
        last = record.checked_at or record.declared_at
        if record.is_scheduled and last and (time := datetime.fromisoformat(last)) < oldest:
            messages[record.name] = (
                f"the job {record.name} has had no attempt since {time:%Y-%m-%d %H:%M:%S} UTC, "
                "which is over --max-age; is `gridlake serve` running?"
            )
    return messages


def _look_at_exports(lake: "Lake") -> list[str]:
    """Record what has become of their files. Gives that as errors if it cannot be recorded."""
    from gridlake.lake import health
    from gridlake.project import exports

    records, alterations = health.read(lake), exports.alterations(lake)
    keys = {name: health.key_of("export", name) for name in alterations}
    if all(records[keys[name]].altered == change for name, change in alterations.items()):
        return []
    with suppress(LakeError):
        with health.editing_records(lake) as latest:
            for name, change in alterations.items():
                if latest.get(keys[name]) == records[keys[name]]:  # no run has come between
                    latest[keys[name]].altered = change
        return []
    return [
        f"the export {name} is stale: {change}" for name, change in alterations.items() if change
    ]


def _is_beside_its_config(lake: "Lake") -> bool:
    from gridlake.lake.store import CONFIG_NAME, locate

    return Path(CONFIG_NAME).is_file() and locate(None) == lake.root


def _is_of_this_project(lake: "Lake", state: "Health") -> bool:
    """Whether the working folder's config has a thing, and no one-off command or other config."""
    from gridlake.lake.store import CONFIG_NAME

    if state.owner is None:
        return state.kind != "job"
    return lake.input_path(state.owner).resolve() == Path(CONFIG_NAME).resolve()


def _pending(lake: "Lake", jobs: list[str]) -> list["PlannedAction"]:
    """What the next run of the working folder's config would do."""
    from gridlake.lake.store import CONFIG_NAME
    from gridlake.project.config import load
    from gridlake.project.dry_run import planned_actions

    project = load(Path(CONFIG_NAME), lake=lake.root, alerting=False)
    for broken in project.broken:
        if broken.name in jobs or not jobs:
            raise UsageError(str(broken.error))
    busy = (intention for intention in planned_actions(project) if not intention.is_idle)
    return [intention for intention in busy if intention.job in jobs or not jobs]


def _only(column: str, jobs: list[str]) -> str:
    return f"{column} in ({', '.join(map(literal, jobs))})" if jobs else "true"


def _print_json(session: "Session", jobs: list[str], pending: list["PlannedAction"]) -> None:
    """A line for each input, also for one that the lake has yet to see."""
    from gridlake.lake.result_files import json_lines

    would = {
        (planned.pipeline, planned.job, planned.input): planned.action
        for planned in pending
        if planned.input
    }
    rows = session.connection.sql(f"from inputs where {_only('job', jobs)} {_IN_ORDER}")
    for line in (line for some in json_lines(rows) for line in some.split("\n") if line):
        row = json.loads(line)
        print(
            json.dumps(
                row | {"pending": would.pop((row["pipeline"], row["job"], row["input"]), None)}
            )
        )
    for (pipeline, job, input), action in would.items():
        row = {"pipeline": pipeline, "job": job, "input": input, "state": "pending"}
        print(json.dumps(dict.fromkeys(rows.columns) | row | {"pending": action}))
    for planned in pending:
        if planned.name:
            tell("pending", f"{planned.action} the {planned.kind} {planned.name}")


def _print_tables(session: "Session", jobs: list[str], pending: list["PlannedAction"]) -> None:
    error = "coalesce(error, '') as error"
    things = f"state, kind, name, date_trunc('second', checked_at) as checked_at, {error}"
    of_health = f"where kind = 'job' and {_only('name', jobs)}" if jobs else ""
    session.answer(f"select {things} from health {of_health}", "table", most_rows=None)
    print()
    inputs = f"state, job, input, date_trunc('second', since) as since, {error}"
    where = _only("job", jobs)
    session.answer(
        f"select {inputs} from inputs where {where} {_IN_ORDER}", "table", most_rows=None
    )
    if pending:
        print()
        rows = [
            (
                "pending",
                planned.job or planned.kind,
                planned.input or planned.name,
                planned.action,
                planned.reason,
            )
            for planned in pending
        ]
        show_table(["state", "of", "name", "would", "because"], rows)


@flags.command(epilog=flags.example("status --max-age 2h", "status --job garden --json"))
@click.option("--job", metavar="NAME", help="Only this job and its inputs.")
@click.option(
    "--max-age", metavar="AGE", help="Also exit 1 if a scheduled job's last attempt is older."
)
@flags.as_json
@flags.lake
def status(job: str | None, max_age: str | None, as_json: bool, lake: str | None) -> int:
    """Show how each job, model, check, export and input is doing. Exits 1 unless all are ok.

    Beside a gridlake.toml, only that project counts for the exit code, and what its next
    run would do is listed as pending.
    """
    from gridlake.cli.session import Session
    from gridlake.lake.history import jobs_named
    from gridlake.lake.store import CONFIG_NAME, Lake

    seconds = None if max_age is None else DURATION.checked("--max-age", max_age)
    try:
        opened = Lake.open(lake)
    except UsageError as error:
        if lake is None and str(error).startswith(CONFIG_NAME):  # which was to name the lake
            raise GridlakeError(f"the config is failing: {error}") from error
        raise
    errors = interruptible(lambda: _look_at_exports(opened)) if job is None else []
    session = Session(lake)
    health, jobs = session.snapshot.health, []
    if job is not None:
        known = {record.name for record in health if record.kind == "job"}
        jobs = jobs_named([job], sorted(known | {input.job for input in session.snapshot.inputs}))
        health = [record for record in health if record.kind == "job" and record.name in jobs]
    pending = []
    try:
        if _is_beside_its_config(opened):
            if job is None:
                health = [state for state in health if _is_of_this_project(opened, state)]
            pending = interruptible(lambda: _pending(opened, jobs))
    except UsageError as error:
        errors.append(f"the config is failing: {error}")

    not_ok = [record for record in health if record.state != "ok"]
    if as_json:
        _print_json(session, jobs, pending)
        errors += [
            f"the {record.kind} {record.name} is {record.state}: {record.error}"
            for record in not_ok
        ]
    else:
        _print_tables(session, jobs, pending)
    overdue = {} if seconds is None else _overdue(opened, seconds)
    errors += [message for name, message in overdue.items() if name in jobs or not jobs]
    for message in errors:
        print(printable(f"error: {message}"), file=sys.stderr)
    return 1 if not_ok or errors else 0
