"""The commands that work on a project: init, run and serve."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gridlake.cli import flags
from gridlake.terminal import counted, printable, show_table

if TYPE_CHECKING:
    from gridlake.lake.store import Lake
    from gridlake.project.alerts import Troubles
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
    for error in changes.errors.values():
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


def _lake_of(project: "Config", given: str | None) -> Path:
    from gridlake.lake.export import check_target
    from gridlake.lake.location import locate
    from gridlake.lake.store import Lake

    root = locate(given or project.lake)
    if project.export:
        check_target(Lake(root), Path(project.export.to))
    return root


def _run(project: "Config", root: Path, as_json: bool, troubles: "dict[str, Troubles]") -> int:
    """Gives the exit code, and adds to `troubles` how each job, the models and the export went."""
    from gridlake.cli.report import exit_code, run_and_report
    from gridlake.lake.store import Lake
    from gridlake.project import alerts, exports, models
    from gridlake.project.departed import departed_jobs

    lake = Lake.create(root)
    outcomes = run_and_report([job.inputs for job in project.jobs.values()], lake, as_json)
    for name in project.jobs:
        troubles |= alerts.of_job(name, outcomes)
    for note in departed_jobs(lake, project, outcomes):
        print(printable(f"note: {note}"), file=sys.stderr)
    is_sound = True
    if project.models is None:
        models.follow_runs(lake)
    else:
        changes = models.publish(lake, project.models)
        is_sound = _report_models(changes, as_json)
        troubles["models"] = alerts.of_errors(changes.errors)
    if project.export:
        budgets = (job.inputs.request.settings.memory for job in project.jobs.values())
        memory = max(filter(None, budgets), default=None)
        exported = exports.keep_current(lake, project.export, memory)
        if exported.written and not as_json:
            files = counted(len(exported.written), "file")
            print(printable(f"exported {files} to {project.export.to}"))
        for error in exported.errors.values():
            print(f"error: {printable(str(error), lines=True)}", file=sys.stderr)
        is_sound &= not exported.errors
        troubles["export"] = alerts.of_errors(exported.errors)
    return exit_code(outcomes) if is_sound else 1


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
    from gridlake.lake.store import Lake
    from gridlake.project import alerts
    from gridlake.project.config import load

    project = load(config, {key: value for key, value in keys.items() if value is not None}, names)
    root = _lake_of(project, lake)
    if dry_run:
        alerts.require_known(project.notify)
        return 0 if _dry_run(project, Lake(root, dry_run=True), as_json) else 1
    troubles: dict[str, Troubles] = {}
    try:
        return _run(project, root, as_json, troubles)
    except Exception as error:
        for name in project.jobs:
            troubles |= alerts.of_stopped_job(name, error)
        raise
    finally:
        for warning in alerts.update(root, project.notify, troubles):
            print(f"warning: {warning}", file=sys.stderr)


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

    project = load(config)
    serve_jobs(project, Lake.create(_lake_of(project, lake)), port)


COMMANDS = [init, run, serve]
