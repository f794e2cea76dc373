"""The lake at one moment: its current runs, its inputs' states, its models and their health.

A snapshot is what the catalog is built from. It can be narrowed to what one *owner* sees: that is
the config or flow that declares some jobs, models, checks and an export.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from gridlake._version import VERSION
from gridlake.lake import definitions, health, index
from gridlake.lake.health import Health
from gridlake.lake.history import History, InputState, jobs_named, key_of_run
from gridlake.lake.integrity import damage_message
from gridlake.lake.model_index import ModelIndex, Versions, owner_of, read_index
from gridlake.lake.records import DeclaredJob, RunHeader, Timestamp, digest, job_key, run_key
from gridlake.lake.store import Lake
from gridlake.spec import builtin
from gridlake.spec.model import RESERVED, Model, Pipeline

# Raise this with any change to the catalog's views, so that catalogs are rebuilt.
_CATALOG_VERSION = 10


def _oldest_first(runs: Iterable[RunHeader]) -> list[RunHeader]:
    return sorted(runs, key=lambda run: run.run_id)


@dataclass(frozen=True)
class Snapshot:
    """All that is needed to show the lake's tables as they were at one moment."""

    lake: Lake
    current: list[RunHeader]  # the runs that the pipelines' tables show, oldest first
    inputs: list[InputState]
    runs: list[str]  # every run, as `pipeline/run_id`
    models: ModelIndex
    health: Sequence[Health] = ()
    prunes: int = 0  # the ledger's count of prunes at the time
    declared: Mapping[str, DeclaredJob] = field(default_factory=dict)  # by `pipeline/job`
    user_pipelines: Mapping[str, Pipeline] = field(default_factory=dict)  # by name

    @classmethod
    def of(
        cls,
        lake: Lake,
        run: str | None = None,
        as_of: Timestamp | None = None,
        jobs: Sequence[str] = (),
    ) -> "Snapshot":
        """Take a snapshot of the lake as it is now.

        The pipelines' tables can be narrowed to the `run` whose id starts so, to the runs that were
        current `as_of` some moment, or to some `jobs`. The inputs and the health stay as they are.
        """
        while True:
            history = History(lake)
            inputs = index.states(history)
            current = [state.current for state in inputs if state.current]
            chosen: Sequence[RunHeader] = current
            if run is not None:
                chosen = [history.find(run)]
            elif as_of is not None:
                chosen = history.current_at(as_of)
            # If a prune has begun meanwhile, a run that was current may have seemed damaged.
            if lake.ledger().prunes == history.ledger.prunes:
                break
        present = cls._of_present(history, inputs, current)
        if not jobs and run is None and as_of is None:
            return present
        if jobs:
            jobs = jobs_named(jobs, sorted({state.job for state in inputs}))
            chosen = [header for header in chosen if header.job in jobs]
        return replace(
            present,
            current=_oldest_first(chosen),
            user_pipelines=definitions.of_runs(lake, chosen),
            # Without its file, a stored model is computed by its query, over the chosen runs.
            models={name: replace(entry, part=None) for name, entry in present.models.items()},
            # The models count a run or a job that is asked for, even if no config declares it.
            declared=present.declared if as_of else {},
        )

    @classmethod
    def _of_present(
        cls, history: History, inputs: list[InputState], current: list[RunHeader]
    ) -> "Snapshot":
        """Make the snapshot of the whole lake, adding its models, definitions and health."""
        lake = history.lake
        snapshot = cls(
            lake,
            _oldest_first(current),
            inputs,
            runs=[run_key(of_input.pipeline, run_id) for of_input, run_id in history.runs()],
            models=read_index(lake),
            declared=history.ledger.declared,
            user_pipelines=definitions.of_runs(lake, current),
        )
        states = health.assess(
            lake,
            inputs,
            snapshot.declared,
            snapshot.models,
            snapshot.outdated_models(),
            lambda owner: snapshot.seen_by(owner).versions(snapshot.models),
        )
        return replace(snapshot, health=states, prunes=history.ledger.prunes)

    @property
    def pipelines(self) -> dict[str, Pipeline]:
        """All pipelines by name. A user's takes the place of a built-in of the same name."""
        return {**builtin.pipelines(), **self.user_pipelines}

    def with_pipelines(self, pipelines: Iterable[Pipeline]) -> "Snapshot":
        """Return the snapshot with these definitions, as it would have them once they have run."""
        latest = dict(self.user_pipelines) | {pipeline.name: pipeline for pipeline in pipelines}
        user_pipelines = {
            name: pipeline for name, pipeline in latest.items() if pipeline.definition
        }
        return replace(self, user_pipelines=user_pipelines)

    def tables(self, models: ModelIndex | None = None) -> dict[str, Model]:
        """Return every table and model by its full name. `models` replace the snapshot's own."""
        if models is None:
            models = self.models
        published = {name: entry.model for name, entry in models.items() if entry.model}
        return builtin.tables_by_full_name(self.pipelines.values()) | published

    def of_jobs(self, jobs: Collection[str]) -> "Snapshot":
        """Return the snapshot as if the lake had only these jobs, each given by its `job_key`."""
        inputs = [state for state in self.inputs if state.job_key in jobs]
        keys = {state.key for state in inputs}
        return replace(
            self,
            current=[run for run in self.current if job_key(run.pipeline, run.job) in jobs],
            inputs=inputs,
            runs=[name for name in self.runs if key_of_run(name) in keys],
            declared={},
        )

    def _of_declared_jobs(self, jobs: Mapping[str, DeclaredJob]) -> "Snapshot":
        """Narrow the snapshot to some jobs, with their pipelines as their config defines them.

        Returns this very snapshot if that changes nothing.
        """
        pipelines: dict[str, Pipeline | None] = {}
        for key, job in jobs.items():
            name = key.partition("/")[0]
            if name in pipelines or name in RESERVED:
                continue
            pipelines[name] = self.lake.definition(name, job.definition)
            if pipelines[name] is None:  # format 4 does not say which definition a config has
                runs = (run for run in self.current if job_key(run.pipeline, run.job) in jobs)
                pipelines[name] = definitions.of_runs(self.lake, runs).get(name)
        defined = {name: pipeline for name, pipeline in pipelines.items() if pipeline}
        if defined == self.user_pipelines and all(state.job_key in jobs for state in self.inputs):
            return self
        return replace(self.of_jobs(jobs), user_pipelines=defined)

    def seen_by(self, owner: str | None) -> "Snapshot":
        """Return what the models, checks and export of a config see. A flow's see everything."""
        jobs = {
            key: job
            for key, job in self.declared.items()
            if job.config == owner and not job.has_left
        }
        if not jobs:
            return self
        if owner_of(self.models) in (owner, None):
            return self._of_declared_jobs(jobs)
        return replace(self._of_declared_jobs(jobs), models={})

    @cached_property
    def for_models(self) -> "Snapshot":
        """The snapshot that the lake's models see. Those of format 4 see every config's jobs."""
        if self.models and self.declared and owner_of(self.models) is None:
            return self._of_declared_jobs(self.declared)
        return self.seen_by(owner_of(self.models))

    @property
    def results(self) -> str:
        """A digest that changes whenever the runs, or the rows of a stored model, may have."""
        return digest(repr(self.models), *(run.run_id for run in self.current))

    @cached_property
    def _history_digest(self) -> str:
        """A digest of all runs and of the inputs' states."""
        states = [f"{state.key} {state.state} {state.since} {state.error}" for state in self.inputs]
        return digest(*self.runs, *states)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes whenever the catalog would.

        It needs no parsing of SQL, so a query starts quickly.
        """
        program = f"{VERSION} {_CATALOG_VERSION} {builtin.fingerprint()}"
        run_ids = (run.run_id for run in self.current)
        return digest(
            program,
            str(self.lake.root),
            self._history_digest,
            repr((self.models, self.health, self.declared)),
            # A pipeline's fingerprint leaves out its comments, which the catalog shows.
            *map(repr, self.user_pipelines.values()),
            *run_ids,
        )

    def versions(self, models: ModelIndex) -> Versions:
        """Return the versions of the snapshot's tables, and of the given models."""
        for_models = None if self.for_models is self else self.for_models.versions(models)
        return Versions(
            self.lake,
            self.current,
            self.user_pipelines,
            lambda: self._history_digest,
            models,
            for_models,
        )

    def outdated_models(self) -> dict[str, str]:
        """Say why, for each model whose rows are not what its file and the current runs give."""
        versions = self.versions(self.models)
        reasons = {}
        for name, entry in self.models.items():
            if entry.model and entry.error:
                reasons[name] = f"it is at its last good form; {entry.error.splitlines()[0]}"
            elif entry.model and entry.part and not versions.is_fresh(entry.model, entry.part):
                reasons[name] = "`gridlake run` rebuilds it"
        return reasons

    def warn_of_damage(self) -> None:
        """Log a warning for each input that is left out of the tables by a damaged run."""
        for state in self.inputs:
            if run := state.damaged:
                message = damage_message(run.run_id, str(run.damage))
                self.lake.warn(f"{state.input} is left out of the tables, because {message}")
