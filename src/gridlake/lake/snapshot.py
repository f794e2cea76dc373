"""The lake at one moment: its current runs, its inputs' states and its models."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from gridlake._version import VERSION
from gridlake.lake import definitions, health, index
from gridlake.lake.health import Health
from gridlake.lake.history import History, InputState, jobs_named, key_of_run
from gridlake.lake.integrity import damage_message
from gridlake.lake.model_index import ModelIndex, Versions, owner_of, read_index
from gridlake.lake.records import DeclaredJob, RunHeader, Timestamp, digest, job_key
from gridlake.lake.store import Lake
from gridlake.spec import builtin
from gridlake.spec.model import RESERVED, Model, Pipeline

_LAYOUT = 10  # raise this with any change to the catalog's views, so that catalogs are rebuilt


def _in_order(runs: Iterable[RunHeader]) -> list[RunHeader]:
    return sorted(runs, key=lambda run: run.run_id)


@dataclass(frozen=True)
class Snapshot:
    lake: Lake
    current: list[RunHeader]
    inputs: list[InputState]
    runs: list[str]  # every run, as `pipeline/run_id`
    models: ModelIndex
    health: Sequence[Health] = ()
    prunes: int = 0  # the ledger's count at the time
    declared: Mapping[str, DeclaredJob] = field(default_factory=dict)  # by `pipeline/job`
    user_pipelines: Mapping[str, Pipeline] = field(default_factory=dict)  # those of users

    @classmethod
    def of(
        cls,
        lake: Lake,
        run: str | None = None,
        as_of: Timestamp | None = None,
        jobs: Sequence[str] = (),
    ) -> "Snapshot":
        """The present; or with the pipelines' tables of one run, of a moment, or of some jobs."""
        while True:
            history = History(lake)
            inputs = index.states(history)
            current = [each.current for each in inputs if each.current]
            chosen: Sequence[RunHeader] = current
            if run is not None:
                chosen = [history.find(run)]
            elif as_of is not None:
                chosen = history.current_at(as_of)
            # If a prune has begun meanwhile, a run that was current may have seemed damaged.
            if lake.ledger().prunes == history.ledger.prunes:
                break
        runs = [f"{each.pipeline}/{run_id}" for each, run_id in history.runs()]
        now = cls(
            lake,
            _in_order(current),
            inputs,
            runs,
            read_index(lake),
            declared=history.ledger.declared,
            user_pipelines=definitions.of_runs(lake, current),
        )
        states = health.assess(
            lake,
            inputs,
            now.declared,
            now.models,
            now.outdated_models(),
            lambda owner: now.seen_by(owner).versions(now.models),
        )
        now = replace(now, health=states, prunes=history.ledger.prunes)
        if not jobs and run is None and as_of is None:
            return now
        jobs = jobs_named(jobs, sorted({each.job for each in inputs}))
        chosen = [each for each in chosen if each.job in jobs or not jobs]
        # The stored models' queries answer, over the chosen runs.
        return replace(
            now,
            current=_in_order(chosen),
            user_pipelines=definitions.of_runs(lake, chosen),
            models={name: replace(entry, part=None) for name, entry in now.models.items()},
            declared=now.declared if as_of else {},  # a run or a job that is asked for counts
        )

    @property
    def pipelines(self) -> dict[str, Pipeline]:
        return {**builtin.pipelines(), **self.user_pipelines}

    def with_pipelines(self, pipelines: Iterable[Pipeline]) -> "Snapshot":
        """As it would be once they have run."""
        latest = dict(self.user_pipelines) | {pipeline.name: pipeline for pipeline in pipelines}
        own = {name: pipeline for name, pipeline in latest.items() if pipeline.definition}
        return replace(self, user_pipelines=own)

    def tables(self, models: ModelIndex | None = None) -> dict[str, Model]:
        """All by their full names, with its own models or with others."""
        entries = (self.models if models is None else models).items()
        published = {name: entry.model for name, entry in entries if entry.model}
        return builtin.with_tables_of(self.pipelines.values()) | published

    def of_jobs(self, jobs: Collection[str]) -> "Snapshot":
        """As if the lake had no other jobs. Each is given by its `job_key`."""
        inputs = [each for each in self.inputs if each.job_key in jobs]
        keys = {each.key for each in inputs}
        return replace(
            self,
            current=[run for run in self.current if job_key(run.pipeline, run.job) in jobs],
            inputs=inputs,
            runs=[name for name in self.runs if key_of_run(name) in keys],
            declared={},
        )

    def _only(self, jobs: Mapping[str, DeclaredJob]) -> "Snapshot":
        """With just some declared jobs, and their pipelines as the config defines them."""
        pipelines = {}
        for key, job in jobs.items():
            name = key.partition("/")[0]
            if name not in pipelines and name not in RESERVED:
                # Format 4 does not say which definition a config has.
                own_runs = (run for run in self.current if job_key(run.pipeline, run.job) in jobs)
                pipelines[name] = self.lake.definition(name, job.definition) or (
                    definitions.of_runs(self.lake, own_runs).get(name)
                )
        own = {name: pipeline for name, pipeline in pipelines.items() if pipeline}
        if own == self.user_pipelines and all(state.job_key in jobs for state in self.inputs):
            return self
        return replace(self.of_jobs(jobs), user_pipelines=own)

    def seen_by(self, owner: str | None) -> "Snapshot":
        """What the models, checks and export of a config see. A flow's see the whole lake."""
        jobs = {
            key: job
            for key, job in self.declared.items()
            if job.config == owner and not job.has_left
        }
        if not jobs:
            return self
        if owner_of(self.models) in (owner, None):
            return self._only(jobs)
        return replace(self._only(jobs), models={})

    @cached_property
    def for_models(self) -> "Snapshot":
        """What the lake's models see. Those of format 4 saw the jobs of every config."""
        if self.models and self.declared and owner_of(self.models) is None:
            return self._only(self.declared)
        return self.seen_by(owner_of(self.models))

    @property
    def results(self) -> str:
        """Changes whenever the runs, or the rows of a stored model, may have."""
        return digest(repr(self.models), *(run.run_id for run in self.current))

    @cached_property
    def _history_digest(self) -> str:
        states = [f"{each.key} {each.state} {each.since} {each.error}" for each in self.inputs]
        return digest(*self.runs, *states)

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the catalog would. It needs no parsing, so a query starts quickly."""
        program = f"{VERSION} {_LAYOUT} {builtin.fingerprint()}"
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
        """Names for the states of its tables, and of some models."""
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
        """The models that answer, but not as their files and the current runs say; and why."""
        versions = self.versions(self.models)
        found = {}
        for name, entry in self.models.items():
            if entry.model and entry.error:
                found[name] = f"it is at its last good form; {entry.error.splitlines()[0]}"
            elif entry.model and entry.part and not versions.is_fresh(entry.model, entry.part):
                found[name] = "`gridlake run` rebuilds it"
        return found

    def warn_of_damage(self) -> None:
        for each in self.inputs:
            if run := each.damaged:
                message = damage_message(run.run_id, str(run.damage))
                self.lake.warn(f"{each.input} is left out of the tables, because {message}")
