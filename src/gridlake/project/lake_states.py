"""The two states of a lake that `gridlake diff` compares, as a whole or as a project sees them."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gridlake.base.connection import Connection, lock_settings, new_connection, querying
from gridlake.engine.routes import Router
from gridlake.lake import catalog, definitions
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake


@dataclass(frozen=True)
class LakeState:
    """A lake at one moment, and a connection that shows its tables."""

    snapshot: Snapshot
    connection: Connection
    router: Router


def declared_jobs(lake: Lake, config: Path) -> set[str]:
    """Return the keys of the jobs that a config had when it last ran in a lake."""
    owner = lake.config_name(config)
    declared = lake.ledger().declared
    return {key for key, job in declared.items() if job.config == owner and not job.has_left}


def owner_of_jobs(lake: Lake, config: Path, jobs: Collection[str]) -> str | None:
    """Return the name under which a lake knows a config, or None if it does not know it.

    If the config has no jobs in the lake, a copy of it that has one of `jobs` stands in for it.
    """
    if declared_jobs(lake, config):
        return lake.config_name(config)
    declared = lake.ledger().declared
    return next((declared[key].config for key in sorted(jobs) if key in declared), None)


def _of_project(whole: Snapshot, config: Path, jobs: Collection[str], is_past: bool) -> Snapshot:
    """Return a snapshot without the runs of one-off commands and of other configs."""
    owner = owner_of_jobs(whole.lake, config, jobs)
    if owner is None:
        return replace(whole.of_jobs(jobs), models={}, health=())
    seen = whole.seen_by(owner)
    if seen is whole:
        return whole
    seen = replace(seen, health=[state for state in whole.health if state.owner == owner])
    if not is_past:
        return seen
    # The pipelines are as they were then. `declared` lets the models see them as they are now.
    pipelines = definitions.of_runs(whole.lake, seen.current)
    return replace(seen, user_pipelines=pipelines, declared=whole.declared)


@contextmanager
def open_state(
    lake: Lake, as_of: str | None, memory: int, config: Path | None, jobs: Collection[str]
) -> Iterator[LakeState]:
    """Open a lake as it is now, or was at some time. With a `config`, only its `jobs` count."""
    connection, whole = catalog.connect(lake, None, as_of, memory=memory)
    snapshot = whole
    if config:
        snapshot = _of_project(whole, config, jobs, is_past=as_of is not None)
    if snapshot is not whole:
        connection.close()
        connection = new_connection(memory)
        with querying(connection):
            catalog.show_in_memory(connection, snapshot)
    lock_settings(connection)
    with connection, closing(Router(connection, memory)) as router:
        yield LakeState(snapshot, connection, router)
