"""The commands that work on a project: init, run and serve."""

import json
import shlex
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gridlake.cli import flags
from gridlake.errors import UsageError
from gridlake.terminal import printable, show_table

if TYPE_CHECKING:
    from gridlake.project.definition import Project

_config = click.argument("config", type=click.Path(path_type=Path), default="gridlake.toml")


@flags.command(epilog=flags.example("init warehouse"))
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default=".")
def init(folder: Path) -> None:
    """Write a small project, with a job, a model and a check. Nothing is overwritten."""
    from gridlake.project.new import write_project

    for path in write_project(folder):
        print(printable(f"wrote {path}"))
    print(printable(f"Run it with: gridlake run {shlex.quote(str(folder))}"))


def _dry_run(project: "Project", as_json: bool) -> bool:
    """Gives whether nothing is known to fail."""
    from gridlake.cli.report import Report
    from gridlake.lake.store import Lake
    from gridlake.project import alerts, models
    from gridlake.project.dry_run import intentions

    alerts.require_known(project.notify)
    lake, all_sound = Lake(project.lake, dry_run=True), True
    changing: dict[str, str] = {}  # each job's pipeline
    for job in project.jobs:
        found = intentions(project, job, lake, changing)
        if any(each.action in ("run", "retire") for each in found):
            changing[job.name] = job.pipeline.name
        all_sound &= all(each.action != "fail" for each in found)
        if as_json:
            sys.stdout.writelines(f"{json.dumps(vars(each))}\n" for each in found)
        else:
            print(printable(f"{job.name}: {job.pipeline.name}, by {', '.join(job.plan)}"))
            rows = [(each.input, each.action, each.reason) for each in found]
            show_table(["input", "would", "because"], rows)
            print()
    changes, report = models.preview(lake, project.folders, changing.values()), Report(as_json)
    for name, what in changes.done.items():
        report.tell("info", f"{name}: would be {what}")
    for error in changes.errors.values():
        report.tell("error", str(error))
    return all_sound and not changes.errors


def _trial(project: "Project", has_a_lake: bool, as_json: bool) -> int:
    from gridlake.cli.report import run_and_report

    project = replace(project, export=None, notify=())
    if has_a_lake:
        return run_and_report(project, as_json)
    # Beside the project's lake, so that the inputs have the names that they have there.
    project.lake.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gridlake-trial-", dir=project.lake.parent) as lake:
        return run_and_report(replace(project, lake=Path(lake)), as_json)


@flags.command(epilog=flags.example("run examples/gridlake.toml --job garden", "run --trial"))
@_config
@click.option("--job", "names", metavar="NAME", multiple=True, help="Only this job. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Say what would run and why, and write nothing.")
@click.option(
    "--trial", is_flag=True, help="Run in a temporary lake, or in --lake. No export and no alerts."
)
@flags.project_lake
@flags.settings
def run(
    config: Path,
    names: list[str],
    dry_run: bool,
    trial: bool,
    lake: str | None,
    as_json: bool,
    **keys: Any,
) -> int:
    """Run the jobs of a gridlake.toml once, and then its models, checks and export.

    A flag overrules each job's own key.
    """
    from gridlake.cli.report import run_and_report
    from gridlake.project.config import load, own_lake

    if dry_run and trial:
        raise UsageError("give only one of --dry-run and --trial")
    overrides = {key: value for key, value in keys.items() if value is not None}
    project = load(config, overrides, names, lake)
    if dry_run:
        return 0 if _dry_run(project, as_json) else 1
    assert project.config
    is_elsewhere = project.lake != own_lake(project.config)
    if trial:
        if lake and not is_elsewhere:
            raise UsageError(
                "--trial leaves the project's lake alone, so give --lake another folder"
            )
        return _trial(project, lake is not None, as_json)
    if is_elsewhere and (project.export or project.notify):
        note = "the project's real export and alerts now follow this lake; for a test, give --trial"
        print(f"note: {note}", file=sys.stderr)
    return run_and_report(project, as_json)


@flags.command(epilog=flags.example("serve examples/gridlake.toml --port 4300"))
@_config
@click.option(
    "--port", type=click.IntRange(0, 65535), default=4200, help="Default: 4200; 0 for any."
)
@flags.project_lake
def serve(config: Path, port: int, lake: str | None) -> None:
    """Run the jobs of a gridlake.toml on their schedules, until stopped.

    Uses the server that Prefect's settings name, or else starts one on 127.0.0.1.
    """
    from gridlake.lake.store import Lake
    from gridlake.project.config import load
    from gridlake.services.serve import serve as serve_jobs

    project = load(config, lake=lake)
    serve_jobs(project, Lake.create(project.lake), port)


COMMANDS = [init, run, serve]
