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
    from gridlake.lake.store import Lake
    from gridlake.project.config import Config
    from gridlake.project.models import ModelChanges

_config = click.argument("config", type=click.Path(path_type=Path), default="gridlake.toml")


@click.command(epilog=flags.example("init warehouse"))
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default=".")
def init(folder: Path) -> None:
    """Write a small project, with a job, a model and a check. Nothing is overwritten."""
    from gridlake.project.new import write_project

    for path in write_project(folder):
        print(printable(f"wrote {path}"))
    print(printable(f"Run it with: gridlake run {shlex.quote(str(folder))}"))


def _report_models(changes: "ModelChanges", as_json: bool, tense: str = "") -> bool:
    """Gives whether every model is sound."""
    if not as_json:
        for name, what in changes.done.items():
            print(printable(f"{name}: {tense}{what}"))
    for error in changes.errors:
        print(f"error: {printable(str(error), lines=True)}", file=sys.stderr)
    return not changes.errors


def _dry_run(project: "Config", lake: "Lake", as_json: bool) -> bool:
    """Gives whether nothing is known to fail."""
    from gridlake.project import models
    from gridlake.runner.dry_run import intentions

    changing, all_sound = set(), True
    for name, job in project.jobs.items():
        request, found = job.inputs.request, list(intentions(job.inputs, lake))
        if any(each.action == "run" for each in found):
            changing.add(request.pipeline.name)
        all_sound &= all(each.action != "fail" for each in found)
        if as_json:
            sys.stdout.writelines(f"{json.dumps(vars(each))}\n" for each in found)
        else:
            print(printable(f"{name}: {request.pipeline.name}, by {', '.join(request.plan)}"))
            rows = [(each.input, each.action, each.reason) for each in found]
            show_table(["input", "would", "because"], rows)
            print()
    changes = models.preview(lake, project.models, changing)
    return _report_models(changes, as_json, "would be ") and all_sound


@click.command(epilog=flags.example("run examples/gridlake.toml --job garden", "run --dry-run"))
@_config
@click.option("--job", "names", metavar="NAME", multiple=True, help="Only this job. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Say what would run and why, and write nothing.")
@flags.project_lake
@flags.settings
def run(
    config: Path, names: list[str], dry_run: bool, lake: str | None, as_json: bool, **keys: Any
) -> int:
    """Run the jobs of a gridlake.toml once, and publish its models.

    A flag overrules each job's own key.
    """
    from gridlake.cli.report import exit_code, run_and_report
    from gridlake.lake.location import locate
    from gridlake.lake.store import Lake
    from gridlake.project import models
    from gridlake.project.config import load
    from gridlake.project.departed import departed_jobs

    project = load(config, {key: value for key, value in keys.items() if value is not None}, names)
    root = locate(lake or project.lake)
    if dry_run:
        return 0 if _dry_run(project, Lake(root, dry_run=True), as_json) else 1
    opened = Lake.create(root)
    outcomes = run_and_report([job.inputs for job in project.jobs.values()], opened, as_json)
    for note in departed_jobs(opened, project, outcomes):
        print(printable(f"note: {note}"), file=sys.stderr)
    if project.models is None:
        models.follow_runs(opened)
    elif not _report_models(models.publish(opened, project.models), as_json):
        return 1
    return exit_code(outcomes)


@click.command(epilog=flags.example("serve examples/gridlake.toml --port 4300"))
@_config
@click.option(
    "--port", type=click.IntRange(0, 65535), default=4200, help="Default: 4200; 0 for any."
)
@flags.project_lake
def serve(config: Path, port: int, lake: str | None) -> None:
    """Run the jobs of a gridlake.toml on their schedules, until stopped.

    Uses the Prefect server at $PREFECT_API_URL, or else starts one on 127.0.0.1.
    """
    from gridlake.lake.store import Lake
    from gridlake.project.config import load
    from gridlake.services.serve import serve as serve_jobs

    project = load(config)
    serve_jobs(project, Lake.create(lake or project.lake), port)


COMMANDS = [init, run, serve]
