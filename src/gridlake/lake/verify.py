"""Reading stored parts against their checksums, and taking damaged runs out of the tables.

integrity.py checks one run. This module checks many, gives a *finding* for each, and notes the
damaged ones in the ledger, which keeps them out of the tables.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from gridlake.base import machine
from gridlake.base.errors import LakeError
from gridlake.base.threads import in_threads
from gridlake.lake import definitions, model_index
from gridlake.lake.history import History, InputHistory
from gridlake.lake.integrity import damage_message, full_damage, part_damage, read_run
from gridlake.lake.records import RunHeader, run_key
from gridlake.lake.store import Lake
from gridlake.spec.model import PROJECT_SCHEMA, Model


@dataclass(frozen=True)
class Finding:
    """The result of checking one run. Its job and input are None if its manifest is unreadable."""

    pipeline: str
    job: str | None
    input: str | None
    run_id: str
    status: Literal["ok", "damaged"]
    checked: Literal["checksums", "decoding"]  # format 1 has no checksums
    error: str | None

    @classmethod
    def of(cls, pipeline: str, run_id: str, run: RunHeader | None, damage: str | None) -> "Finding":
        """Make the finding for a run, from its header if that can be read, and its damage."""
        return cls(
            pipeline=pipeline,
            job=run.job if run else None,
            input=run.input if run else None,
            run_id=run_id,
            status="damaged" if damage else "ok",
            checked="decoding" if run and run.format_version == 1 else "checksums",
            error=damage,
        )

    @property
    def name(self) -> str:
        """The run as `pipeline/run_id`."""
        return run_key(self.pipeline, self.run_id)


def without_pruned(lake: Lake, findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings of the runs that the lake still has, oldest first.

    A run that was pruned while it was being read is not damaged.
    """
    present = {run_key(history.pipeline, run_id) for history, run_id in History(lake).runs()}
    remaining = [finding for finding in findings if finding.name in present]
    return sorted(remaining, key=lambda finding: finding.run_id)


def all_runs(lake: Lake) -> list[Finding]:
    """Read every run in full, superseded ones included, and return a finding for each."""

    def check(history_and_id: tuple[InputHistory, str]) -> Finding | None:
        history, run_id = history_and_id
        run = read_run(lake, history.pipeline, run_id)
        if run is None:
            return None
        return Finding.of(history.pipeline, run_id, run.manifest, full_damage(lake, run))

    findings = in_threads(check, History(lake).runs(), machine.cores())
    return without_pruned(lake, [finding for finding in findings if finding])


def record(lake: Lake, findings: list[Finding]) -> None:
    """Note the damaged runs in the ledger, and clear the note of any that has been restored."""
    known = lake.ledger().damaged
    if any(known.get(finding.name) != finding.error for finding in findings):
        with lake.editing_ledger() as ledger:
            for finding in findings:
                if finding.error:
                    ledger.damaged[finding.name] = finding.error
                else:
                    ledger.damaged.pop(finding.name, None)


def record_if_possible(lake: Lake, findings: list[Finding]) -> None:
    """Record the findings. In a read-only lake, only this `Lake` object remembers the damage."""
    try:
        record(lake, findings)
    except LakeError:
        for finding in findings:
            if finding.error:
                lake.unrecorded_damage[finding.name] = finding.error


def _damaged_runs(
    lake: Lake, runs: Iterable[RunHeader], tables: Mapping[str, set[str]]
) -> list[Finding]:
    """Read some tables, given by pipeline, in full, and return a finding for each damaged run."""
    findings = []
    # In one thread, since most parts are small, and threads would fight over the GIL.
    for run in runs:
        if run.pipeline not in tables:
            continue
        folder = read_run(lake, run.pipeline, run.run_id)
        damage = part_damage(lake, folder, tables[run.pipeline]) if folder else None
        if damage:
            findings.append(Finding.of(run.pipeline, run.run_id, run, damage))
    return without_pruned(lake, findings) if findings else []


def require_undamaged_run(lake: Lake, run: RunHeader) -> None:
    """Read all of one run's files in full, as `require_undamaged` does."""
    require_undamaged(lake, [run], {}, definitions.of_run(lake, run).tables.values())


def require_undamaged(
    lake: Lake, runs: Iterable[RunHeader], index: model_index.ModelIndex, tables: Iterable[Model]
) -> None:
    """Read the files of some tables in full, before something is built on them.

    Raises LakeError if one is damaged, and records that, so that it is computed again.
    """
    by_schema: dict[str, set[str]] = {}
    for table in tables:
        by_schema.setdefault(table.schema, set()).add(table.name)

    findings = _damaged_runs(lake, runs, by_schema)
    problems = []
    for finding in findings:
        message = damage_message(finding.run_id, str(finding.error))
        problems.append(f"{finding.input or finding.name}: {message}")
    models = by_schema.get(PROJECT_SCHEMA, ())
    stored = {name: entry for name, entry in index.items() if entry.source.name in models}
    for name in model_index.remove_damaged(lake, stored):
        problems.append(f"{name}: its file is damaged; `gridlake verify` rebuilds it")
    if problems:
        if not lake.dry_run:
            record_if_possible(lake, findings)
        raise LakeError("\n".join(["nothing was written, because of damage", *problems]))
