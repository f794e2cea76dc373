"""Reading stored parts against their checksums, and taking damaged runs out of the tables."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from gridlake import machine
from gridlake.errors import LakeError
from gridlake.graph.model import PROJECT_SCHEMA, Model
from gridlake.lake import model_index
from gridlake.lake.history import History, InputHistory
from gridlake.lake.integrity import damage_message, full_damage, part_damage, read_run
from gridlake.lake.manifest import Manifest
from gridlake.lake.store import Lake
from gridlake.threads import in_threads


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


def finding(pipeline: str, run_id: str, run: Manifest | None, damage: str | None) -> Finding:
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


def _newly_damaged(lake: Lake, tables: Mapping[str, set[str]]) -> list[Finding]:
    """Read some tables of the current runs in full. `tables` has their names by pipeline."""
    history = History(lake)

    def read(each: InputHistory) -> Finding | None:
        run, _ = each.latest()
        if run is None or f"{each.pipeline}/{run.run_id}" in history.ledger.damaged:
            return None
        damage = run.damage or part_damage(lake, run, tables[each.pipeline])
        return finding(each.pipeline, run.run_id, run.manifest, damage) if damage else None

    wanted = (each for each in history.inputs.values() if each.pipeline in tables)
    return still_there(lake, in_threads(read, wanted, machine.cores()))


def record(lake: Lake, findings: list[Finding]) -> None:
    """Note the damaged runs in the ledger, and clear the note of any that has been restored."""
    known = lake.ledger().damaged
    if any(known.get(each.name) != each.error for each in findings):
        with lake.changing() as ledger:
            for each in findings:
                if each.error:
                    ledger.damaged[each.name] = each.error
                else:
                    ledger.damaged.pop(each.name, None)


def require_sound(lake: Lake, tables: Iterable[Model]) -> None:
    """Raise LakeError if a file of these tables has damage that was not known, and record it."""
    by_schema: dict[str, set[str]] = {}
    for table in tables:
        by_schema.setdefault(table.schema, set()).add(table.name)
    findings = _newly_damaged(lake, by_schema)
    problems = [
        f"{each.input or each.name}: {damage_message(each.run_id, str(each.error))}"
        for each in findings
    ]
    read = {
        name: entry
        for name, entry in model_index.read_index(lake).items()
        if entry.source.name in by_schema.get(PROJECT_SCHEMA, ())
    }
    for name in model_index.remove_damaged(lake, read):
        problems.append(f"{name}: its file is damaged; `gridlake verify` rebuilds it")
    if problems:
        with suppress(LakeError):  # the lake may be read-only
            record(lake, findings)
        raise LakeError("\n".join(["nothing was written, because of damage", *problems]))
