"""The commands that work on a project: init, run and serve."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gridlake.cli import flags
from gridlake.terminal import printable, show_table

if TYPE_CHECKING:
    from gridlake.project.definition import Project

_config = click.argument("config", type=click.Path(path_type=Path), default="gridlake.toml")


@click.command(epilog=flags.example("init warehouse"))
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
    from gridlake.runner.dry_run import intentions

    alerts.require_known(project.notify)
    lake, changing, all_sound = Lake(project.lake, dry_run=True), set(), True
    for job in project.jobs:
        found = list(intentions(job, lake))
        if any(each.action == "run" for each in found):
            changing.add(job.pipeline.name)
        all_sound &= all(each.action != "fail" for each in found)
        if as_json:
            sys.stdout.writelines(f"{json.dumps(vars(each))}\n" for each in found)
        else:
            print(printable(f"{job.name}: {job.pipeline.name}, by {', '.join(job.plan)}"))
            rows = [(each.input, each.action, each.reason) for each in found]
            show_table(["input", "would", "because"], rows)
            print()
    changes, report = models.preview(lake, project.models, changing), Report(as_json)
    for name, what in changes.done.items():
        report.tell("info", f"{name}: would be {what}")
    for error in changes.errors.values():
        report.tell("error", str(error))
    return all_sound and not changes.errors


@click.command(epilog=flags.example("run examples/gridlake.toml --job garden", "run --dry-run"))
@_config
@click.option("--job", "names", metavar="NAME", multiple=True, help="Only this job. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Say what would run and why, and write nothing.")
@flags.project_lake
@flags.settings
def run(
    config: Path, names: list[str], dry_run: bool, lake: str | None, as_json: bool, **keys: Any
) -> int:
    """Run the jobs of a gridlake.toml once, publish its models, and update its export.

    A flag overrules each job's own key.
    """
    from gridlake.cli.report import run_and_report
    from gridlake.project.config import load

    overrides = {key: value for key, value in keys.items() if value is not None}
    project = load(config, overrides, names, lake)
    if dry_run:
        return 0 if _dry_run(project, as_json) else 1
    return run_and_report(project, as_json)


@click.command(epilog=flags.example("serve examples/gridlake.toml --port 4300"))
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
