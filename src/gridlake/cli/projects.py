"""The commands that work on a project: init, run, test and serve."""

import json
import os
import shlex
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gridlake.base.errors import UsageError
from gridlake.base.text import printable, show_table, tell
from gridlake.base.threads import interruptible
from gridlake.cli import flags

if TYPE_CHECKING:
    from gridlake.project.definition import Project

_config = click.argument("config", type=click.Path(path_type=Path), default="gridlake.toml")


def _write_template(what: str, folder: Path) -> list[Path]:
    """Write every file of the template, or none if one of them is there already."""
    template = Path(__file__).with_name("template") / what
    sources = sorted(path for path in template.rglob("*") if path.is_file())
    # A package would leave out a hidden file. A folder's own .gitignore stays as it is.
    ignore = template / "gitignore"
    if ignore in sources and os.path.lexists(folder / ".gitignore"):
        sources.remove(ignore)
    targets = [
        folder / (".gitignore" if source == ignore else source.relative_to(template))
        for source in sources
    ]
    for target in targets:
        if os.path.lexists(target):
            raise UsageError(f"{target} is there already, and init overwrites nothing")
    for source, target in zip(sources, targets, strict=True):
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            file.write(source.read_bytes())
    return targets


@flags.command(epilog=flags.example("init warehouse", "init --pipeline spread"))
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default=".")
@click.option("--pipeline", metavar="NAME", help="Write only a pipeline, as DIR/pipelines/NAME.")
def init(folder: Path, pipeline: str | None) -> None:
    """Write a small project, with a job, a model, a check and a test. Nothing is overwritten."""

    if pipeline is None:
        written, command = _write_template("project", folder), ["run", folder]
    else:
        from gridlake.engine.pipelines import check_name

        folder = folder / "pipelines" / pipeline
        check_name(pipeline, folder)
        written = _write_template("pipeline", folder)
        command = ["apply", folder, folder / "example.txt"]
    for path in written:
        print(printable(f"wrote {path}"))
    print(printable(f"Run it with: gridlake {shlex.join(map(str, command))}"))


def _dry_run(project: "Project", as_json: bool) -> bool:
    """Print what a run would do. Returns whether nothing is known to fail."""
    from gridlake.project import alerts
    from gridlake.project.dry_run import planned_actions

    alerts.require_usable_urls(project.notify)
    for note in project.notes:
        tell("note", note)
    actions = list(planned_actions(project))
    if as_json:
        sys.stdout.writelines(f"{json.dumps(vars(planned))}\n" for planned in actions)
    else:
        for broken in project.broken:
            tell("error", broken.error)
        for job in project.jobs:
            print(printable(f"{job.name}: {job.pipeline.name}, by {', '.join(job.plan)}"))
            rows = [
                (planned.input, planned.action, planned.reason)
                for planned in actions
                if planned.job == job.name
            ]
            show_table(["input", "would", "because"], rows)
            print()
        if later := [
            (planned.kind, planned.name, planned.action, planned.reason)
            for planned in actions
            if planned.name
        ]:
            show_table(["kind", "name", "would", "because"], later)
    return all(planned.action != "fail" for planned in actions)


def _trial(project: "Project", has_a_lake: bool, as_json: bool) -> int:
    from gridlake.cli.report import run_and_report

    project = replace(project, export=None, notify=(), notes=())
    if has_a_lake:
        return run_and_report(project, as_json)
    # Beside the project's lake, because the system's temporary folder may be too small.
    project.lake.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gridlake-trial-", dir=project.lake.parent) as lake:
        return run_and_report(replace(project, lake=Path(lake)), as_json, is_lake_kept=False)


@flags.command(
    epilog=flags.example("run examples/gridlake.toml", "run --job garden", "run --trial")
)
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
    debug: bool,
    **keys: Any,
) -> int:
    """Run the jobs of a gridlake.toml once, and then its models, checks and export.

    A flag overrules each job's own key.
    """
    from gridlake.base.connection import start_early

    start_early()
    from gridlake.cli.report import run_and_report
    from gridlake.project.config import load

    if dry_run and trial:
        raise UsageError("give only one of --dry-run and --trial")
    overrides = {key: value for key, value in keys.items() if value is not None}
    project = load(config, overrides, names, lake, alerting=not trial)
    if not project.jobs:
        raise UsageError(f"{project.config}: {project.broken[0].error}")
    if debug:
        project = project.with_debug()
    if dry_run:
        return 0 if _dry_run(project, as_json) else 1
    if trial:
        if lake and project.lake == project.own_lake:
            raise UsageError(
                "--trial leaves the project's lake alone, so give --lake another folder"
            )
        return _trial(project, lake is not None, as_json)
    return run_and_report(project, as_json)


@flags.command(epilog=flags.example("test", "test pipelines/life --update"))
@click.argument("folder", type=click.Path(path_type=Path), required=False)
@click.option("--update", is_flag=True, help="Write the expected files that a case has anew.")
@click.option("--debug", is_flag=True, help="Print each step's rows and seconds.")
def test(folder: Path | None, update: bool, debug: bool) -> int:
    """Run the test cases of a pipeline or a project, and print the rows that differ.

    FOLDER is that of a pipeline, a project or one case. With none, the cases are those of the
    pipelines in ./gridlake.toml, and those of its models in ./tests.
    """
    from gridlake.base.connection import start_early

    start_early()
    from gridlake.cli.testing import run_cases

    return interruptible(lambda: run_cases(folder, update, debug))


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
    from gridlake.flows.prefect.server import serve as serve_jobs
    from gridlake.lake.store import Lake
    from gridlake.project.config import load

    project = load(config, lake=lake)
    serve_jobs(project, Lake.create(project.lake), port)


COMMANDS = [init, run, test, serve]
