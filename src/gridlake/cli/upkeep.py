"""The commands that look after a lake: forget, verify and prune."""

import json
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from gridlake.base.errors import LakeError
from gridlake.base.text import counted, printable
from gridlake.base.threads import interruptible
from gridlake.cli import flags
from gridlake.spec.options import DURATION

if TYPE_CHECKING:
    from gridlake.lake.store import Lake

_dry_run = click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")


def _open(lake: str | None, dry_run: bool) -> "Lake":
    from gridlake.lake.store import Lake

    return replace(Lake.open(lake), dry_run=dry_run)


def _update_models(lake: "Lake") -> None:

    from gridlake.project import models

    if not lake.dry_run:
        models.rebuild_outdated(lake)


@flags.command(epilog=flags.example("forget inbox/wrong.txt", "forget --job trial --dry-run"))
@click.argument("names", metavar="[INPUT]...", nargs=-1)
@click.option("--job", metavar="NAME", help="Only in this job; with no INPUT, all of it.")
@click.option("--pipeline", metavar="NAME", help="Only in this pipeline; with no INPUT, all of it.")
@_dry_run
@flags.lake
def forget(
    names: list[str], job: str | None, pipeline: str | None, dry_run: bool, lake: str | None
) -> None:
    """Take inputs out of the tables. No older run takes their place.

    An INPUT is a path, a folder or a glob, or a name as `gridlake status` shows it. Running an
    input again brings it back, so also take its file out of a scheduled job's reach.
    """
    from gridlake.lake.upkeep import forget as retire

    opened = _open(lake, dry_run)
    retired = interruptible(lambda: retire(opened, names, job, pipeline))
    _update_models(opened)
    verb = "would retire" if dry_run else "retired"
    for entry in retired:
        print(printable(f"{entry.job}: {entry.input}"))
    print(f"{verb} {counted(len(retired), 'input')}")


@flags.command(epilog=flags.example("verify"))
@flags.as_json
@flags.lake
def verify(as_json: bool, lake: str | None) -> int:
    """Read every stored part against its checksum. Exits 1 on damage.

    A damaged run leaves the tables, and its input is computed again the next time that it runs.
    """
    from gridlake.lake import catalog, model_index
    from gridlake.lake import verify as verifying
    from gridlake.lake.integrity import damage_message

    opened = _open(lake, dry_run=False)
    findings = interruptible(lambda: verifying.all_runs(opened))
    damaged = [finding for finding in findings if finding.error]
    for finding in damaged:
        message = damage_message(finding.run_id, str(finding.error))
        print(printable(f"error: {finding.input or finding.name}: {message}"), file=sys.stderr)
    if decoded := sum(finding.checked == "decoding" for finding in findings):
        print(
            f"note: {counted(decoded, 'run')} of format 1 had no checksums. Their parts were only "
            "decoded, which misses a changed value; --force computes them again, with checksums",
            file=sys.stderr,
        )
    if as_json:
        sys.stdout.writelines(f"{json.dumps(vars(finding))}\n" for finding in findings)
    else:
        print(f"verified {counted(len(findings), 'run')}: {len(damaged):,} damaged")

    verifying.record(opened, findings)
    damaged_models = model_index.remove_damaged(opened, model_index.read_index(opened))
    for name in damaged_models:
        print(printable(f"error: {name}: its file was damaged, and is rebuilt"), file=sys.stderr)
    try:
        _update_models(opened)
        catalog.refresh(opened)
    except LakeError:
        if damaged_models:  # otherwise nothing needs repair, and the lake may be read-only
            raise
    return 1 if damaged or damaged_models else 0


@flags.command(epilog=flags.example("prune --keep 3", "prune --older-than 30d --dry-run"))
@click.option(
    "--keep",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Of the runs that would go, keep each input's N newest. Default: 0.",
)
@click.option(
    "--older-than", metavar="AGE", help="Only runs that ended this long ago, such as 30d or 12h."
)
@_dry_run
@flags.lake
def prune(keep: int, older_than: str | None, dry_run: bool, lake: str | None) -> int:
    """Drop superseded runs, past failures, and the runs of retired inputs.

    A current run is never dropped. It is verified before the runs behind it go.
    """
    from gridlake.lake.upkeep import prune as drop

    seconds = None if older_than is None else DURATION.checked("--older-than", older_than)
    opened = _open(lake, dry_run)
    pruned = interruptible(lambda: drop(opened, keep, seconds))
    _update_models(opened)
    for error in pruned.errors:
        print(printable(f"error: older runs were kept, because {error}"), file=sys.stderr)
    if dry_run:
        for dropped in pruned.dropped:
            run = dropped.run.manifest
            print(printable(f"{dropped.name}  {run.input if run else ''}"))
    print(f"{'would drop' if dry_run else 'dropped'} {counted(len(pruned.dropped), 'run')}")
    return 1 if pruned.errors else 0


COMMANDS = [forget, verify, prune]
