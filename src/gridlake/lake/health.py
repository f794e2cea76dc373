"""How each job, model, project check and export is doing.

A project's run records its last attempt at each. Their states follow from those records and from
the lake as it is now, so that a later change, such as damage or `forget`, shows at once.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal

from gridlake.base.disk import replacing
from gridlake.base.text import first_of
from gridlake.lake.history import InputState
from gridlake.lake.model_index import Versions
from gridlake.lake.records import digest
from gridlake.lake.store import Lake
from gridlake.spec.model import PROJECT_SCHEMA

Kind = Literal["job", "model", "check", "export", "config"]


@dataclass
class Record:
    kind: Kind
    name: str
    owner: str | None = None  # the config or flow that declares it; None for a one-off command
    declared_at: str | None = None
    checked_at: str | None = None
    error: str | None = None
    after: list[str] = field(default_factory=list)  # the jobs that a job follows
    is_scheduled: bool = False
    is_removed: bool = False  # a job that has left its config
    tables: dict[str, str] = field(default_factory=dict)  # those that it read, with their versions
    began: str | None = None  # the workspace of a run that has yet to finish it
    followed: str | None = None  # of a job that takes a model's rows: the `state_of` its parents
    altered: str | None = None  # what `status` has found wrong with an export's files


Records = dict[str, Record]


@dataclass(frozen=True)
class Health:
    kind: Kind
    name: str
    state: Literal["ok", "failing", "stale"]
    error: str | None


def key_of(kind: str, name: str) -> str:
    return digest(kind, name)


def path_of(lake: Lake) -> Path:
    return lake.root / ".health.json"


def read(lake: Lake) -> Records:
    try:
        return {key: Record(**each) for key, each in json.loads(path_of(lake).read_bytes()).items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError, AttributeError):
        lake.warn(f"{path_of(lake)} is damaged, so `health` knows too little until the next run")
        return {}


@contextmanager
def changing(lake: Lake) -> Iterator[Records]:
    with lake.writing(), lake.lock("health"):
        records = read(lake)
        yield records
        with replacing(path_of(lake), lake.root / ".locks") as draft:
            draft.write_text(json.dumps({key: vars(each) for key, each in records.items()}))


def state_of(jobs: Collection[str], inputs: Iterable[InputState]) -> str:
    """A name for the current runs of some jobs, which is empty if they have none."""
    runs = sorted(each.current.run_id for each in inputs if each.current and each.job in jobs)
    return digest(*runs) if runs else ""


def _ended_runs(lake: Lake, records: Records) -> set[str]:
    """The workspaces of the runs that have left something unfinished."""
    ended = {
        each.began for each in records.values() if each.began and not lake.is_at_work(each.began)
    }
    # One may have finished all just after its records were read.
    return ended & {each.began for each in read(lake).values()} if ended else ended


class _Assessment:
    """Each kind of thing needs only those before it: jobs, then models, checks and exports."""

    def __init__(self, lake: Lake, inputs: list[InputState], counted: list[InputState]) -> None:
        self.records = read(lake)
        self.ended = _ended_runs(lake, self.records)
        self.counted = {
            (each.pipeline, each.job): None for each in counted if each.state != "retired"
        }
        self.inputs: dict[str, list[InputState]] = {}  # by job
        for each in inputs:
            if each.state != "retired":
                self.inputs.setdefault(each.job, []).append(each)
        self.found: dict[tuple[Kind, str], Health] = {}
        self.causes: dict[Health, str] = {}  # for all that needs it, if it is not ok

    def of_kind(self, kind: Kind) -> list[Record]:
        return [each for each in self.records.values() if each.kind == kind]

    def add(
        self, kind: Kind, name: str, error: str | None, needs: Iterable[Health], behind: str | None
    ) -> Health:
        """It is failing by its own `error`, and stale by what it `needs` or if it is `behind`."""
        if (record := self.records.get(key_of(kind, name))) and record.began in self.ended:
            behind = "a run began and was stopped before it had finished this"
        cause = next((self.causes[each] for each in needs if each.state != "ok"), None)
        if error:
            health = Health(kind, name, "failing", error)
        else:
            health = Health(kind, name, "stale" if cause or behind else "ok", cause or behind)
        self.found[kind, name] = health
        self.causes[health] = (not error and cause) or f"the {kind} {name} is {health.state}"
        return health

    def job(self, name: str) -> Health:
        if known := self.found.get(("job", name)):
            return known
        record = self.records.get(key_of("job", name)) or Record("job", name)
        self.add("job", name, None, (), None)  # in case two configs have recorded a circle
        errors = [
            each.error if each.error.startswith(each.input) else f"{each.input}: {each.error}"
            for each in self.inputs.get(name, ())
            if each.error
        ]
        error = record.error or first_of(errors)
        behind = None
        if record.is_removed:
            behind = f"it is no longer in {record.owner}; retire it with `gridlake forget --job`"
        elif record.followed is not None:
            parents = (each for parent in record.after for each in self.inputs.get(parent, ()))
            if record.followed != state_of(record.after, parents):
                behind = f"it is behind {', '.join(record.after)}; the next run catches up"
        return self.add("job", name, error, map(self.job, record.after), behind)

    def sources_of(self, tables: Iterable[str]) -> Iterator[Health]:
        """The models among some tables, and the jobs that fill the others."""
        for table in tables:
            if model := self.found.get(("model", table)):
                yield model
            elif "." in table and not table.startswith(f"{PROJECT_SCHEMA}."):
                for pipeline, name in self.counted:
                    if table.startswith(f"{pipeline}."):
                        yield self.job(name)


def assess(
    lake: Lake,
    inputs: list[InputState],
    counted: list[InputState],
    versions: Versions,
    outdated: Mapping[str, str],
) -> list[Health]:
    """`counted` are the inputs of the project's own jobs.

    `outdated` are the models that are not as their files and the current runs say, with why.
    """
    assessment = _Assessment(lake, inputs, counted)
    for each in assessment.of_kind("config"):
        assessment.add("config", each.name, each.error, (), None)
    declared = [
        each.name for each in assessment.of_kind("job") if each.owner and not each.is_removed
    ]
    for name in (*declared, *assessment.inputs):
        assessment.job(name)
    for name, entry in versions.index.items():
        needs = assessment.sources_of(entry.model.reads if entry.model else ())
        assessment.add("model", name, entry.error, needs, outdated.get(name))
    for each in assessment.of_kind("model"):
        if each.name not in versions.index and each.began in assessment.ended:
            assessment.add("model", each.name, None, (), None)
    failing_checks: dict[str | None, list[Health]] = {}  # by owner
    for each in assessment.of_kind("check"):
        needs = assessment.sources_of(each.tables)
        check = assessment.add("check", each.name, each.error, needs, None)
        if each.error:
            failing_checks.setdefault(each.owner, []).append(check)
    for each in assessment.of_kind("export"):
        needs = chain(failing_checks.get(each.owner, ()), assessment.sources_of(each.tables))
        is_current = each.checked_at and all(
            versions.of_table(table) == version for table, version in each.tables.items()
        )
        behind = each.altered if is_current else "it is behind the lake; the next run writes it"
        assessment.add("export", each.name, each.error, needs, behind)
    return list(assessment.found.values())
