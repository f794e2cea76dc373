"""Reading stored parts against their checksums, and taking damaged runs out of the tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gridlake.base import machine
from gridlake.base.errors import LakeError
from gridlake.base.threads import in_threads
from gridlake.lake import definitions, model_index
from gridlake.lake.history import History, InputHistory
from gridlake.lake.integrity import damage_message, full_damage, part_damage, read_run
from gridlake.lake.records import RunHeader
from gridlake.lake.store import Lake
from gridlake.spec.model import PROJECT_SCHEMA, Model


@dataclass(frozen=True)
class Finding:
    pipeline: str
    job: str | None
    input: str | None
    run_id: str
    status: Literal["ok", "damaged"]
    checked: Literal["checksums", "decoding"]  # format 1 has no checksums
    error: str | None

    @property
    def name(self) -> str:
        return f"{self.pipeline}/{self.run_id}"


def finding(pipeline: str, run_id: str, run: RunHeader | None, damage: str | None) -> Finding:
    return Finding(
        pipeline=pipeline,
        job=run.job if run else None,
        input=run.input if run else None,
        run_id=run_id,
        status="damaged" if damage else "ok",
        checked="decoding" if run and run.format_version == 1 else "checksums",
        error=damage,
    )


def still_there(lake: Lake, findings: Iterable[Finding | None]) -> list[Finding]:
    """A run that was pruned while it was being read is not damaged."""
    found = [each for each in findings if each]
    present = {f"{history.pipeline}/{run_id}" for history, run_id in History(lake).runs()}
    return sorted((each for each in found if each.name in present), key=lambda each: each.run_id)


def all_runs(lake: Lake) -> list[Finding]:
    """Read every run in full, superseded ones included."""

    def read(found: tuple[InputHistory, str]) -> Finding | None:
        history, run_id = found
        run = read_run(lake, history.pipeline, run_id)
        if run is None:
            return None
        return finding(history.pipeline, run_id, run.manifest, full_damage(lake, run))

    return still_there(lake, in_threads(read, History(lake).runs(), machine.cores()))


def record(lake: Lake, findings: list[Finding]) -> None:
    """Note the damaged runs in the ledger, and clear the note of any that has been restored."""
    known = lake.ledger().damaged
    if any(known.get(each.name) != each.error for each in findings):
        with lake.editing_ledger() as ledger:
            for each in findings:
                if each.error:
                    ledger.damaged[each.name] = each.error
                else:
                    ledger.damaged.pop(each.name, None)


def record_if_possible(lake: Lake, findings: list[Finding]) -> None:
    """In a lake that is read-only, the damage is known for as long as this `Lake` is in use."""
    try:
        record(lake, findings)
    except LakeError:
        lake.unrecorded_damage.update({each.name: each.error for each in findings if each.error})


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

    def read(run: RunHeader) -> Finding | None:
        folder = read_run(lake, run.pipeline, run.run_id)
        damage = folder and part_damage(lake, folder, by_schema[run.pipeline])
        return finding(run.pipeline, run.run_id, run, damage) if damage else None

    wanted = (run for run in runs if run.pipeline in by_schema)
    # In one thread, since most parts are small, and threads would fight over the GIL.
    found = [each for each in map(read, wanted) if each]
    findings = still_there(lake, found) if found else []
    problems = [
        f"{each.input or each.name}: {damage_message(each.run_id, str(each.error))}"
        for each in findings
    ]
    models = by_schema.get(PROJECT_SCHEMA, ())
    stored = {name: entry for name, entry in index.items() if entry.source.name in models}
    for name in model_index.remove_damaged(lake, stored):
        problems.append(f"{name}: its file is damaged; `gridlake verify` rebuilds it")
    if problems:
        if not lake.dry_run:
            record_if_possible(lake, findings)
        raise LakeError("\n".join(["nothing was written, because of damage", *problems]))
