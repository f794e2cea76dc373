"""The lake at one moment: its current runs, its inputs' states and its models."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from gridlake._version import VERSION
from gridlake.lake import definitions, health, index
from gridlake.lake.health import Health
from gridlake.lake.history import History, InputState, job_key, jobs_named, key_of_run
from gridlake.lake.integrity import damage_message
from gridlake.lake.model_index import Index, Versions, read_index
from gridlake.lake.records import Moment, RunHead, digest
from gridlake.lake.store import Lake
from gridlake.spec import builtin
from gridlake.spec.model import Model, Pipeline

_LAYOUT = 8  # raise this with any change to the catalog's views, so that catalogs are rebuilt


def _in_order(runs: Iterable[RunHead]) -> list[RunHead]:
    return sorted(runs, key=lambda run: run.run_id)


@dataclass(frozen=True)
class Snapshot:
    lake: Lake
    current: list[RunHead]
    inputs: list[InputState]
    runs: list[str]  # every run, as `pipeline/run_id`
    models: Index
    health: Sequence[Health] = ()
    prunes: int = 0  # the ledger's count at the time
    declared: Collection[str] = ()  # the jobs that count for a project; if there are none, all do
    own_pipelines: Mapping[str, Pipeline] = field(default_factory=dict)  # those of users

    @classmethod
    def of(
        cls,
        lake: Lake,
        run: str | None = None,
        as_of: Moment | None = None,
        jobs: Sequence[str] = (),
    ) -> "Snapshot":
        """The present; or with the pipelines' tables of one run, of a moment, or of some jobs."""
        while True:
            history = History(lake)
            inputs = index.states(history)
            current = [each.current for each in inputs if each.current]
            chosen: Sequence[RunHead] = current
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
            declared=sorted(history.ledger.declared),
            own_pipelines=definitions.of_runs(lake, current),
        )
        states = health.assess(
            lake,
            inputs,
            now.for_the_project.inputs,
            now.versions(now.models),
            now.outdated_models(),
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
            own_pipelines=definitions.of_runs(lake, chosen),
            models={name: replace(entry, part=None) for name, entry in now.models.items()},
            declared=now.declared if as_of else (),  # a run or a job that is asked for counts
        )

    @property
    def pipelines(self) -> dict[str, Pipeline]:
        return {**builtin.pipelines(), **self.own_pipelines}

    def with_pipelines(self, pipelines: Iterable[Pipeline]) -> "Snapshot":
        """As it would be once they have run."""
        own = {each.name: each for each in pipelines if not each.is_builtin}
        return replace(self, own_pipelines={**self.own_pipelines, **own})

    def tables(self, models: Index | None = None) -> dict[str, Model]:
        """All by their full names, with its own models or with others."""
        entries = (self.models if models is None else models).items()
        published = {name: entry.model for name, entry in entries if entry.model}
        return builtin.with_tables_of(self.pipelines.values()) | published

    def of_jobs(self, jobs: Collection[str]) -> "Snapshot":
        """As if the lake had no other jobs. Each is given by its `job_key`."""
        inputs = [each for each in self.inputs if job_key(each.pipeline, each.job) in jobs]
        keys = {each.key for each in inputs}
        return replace(
            self,
            current=[run for run in self.current if job_key(run.pipeline, run.job) in jobs],
            inputs=inputs,
            runs=[name for name in self.runs if key_of_run(name) in keys],
            declared=(),
        )

    @cached_property
    def has_one_offs(self) -> bool:
        """Whether there are jobs that no config declares, beside some that one does."""
        jobs = {job_key(each.pipeline, each.job) for each in self.inputs}
        return bool(self.declared) and not jobs.issubset(self.declared)

    @cached_property
    def _without_one_offs(self) -> "Snapshot":
        return self.of_jobs(set(self.declared))

    @property
    def for_the_project(self) -> "Snapshot":
        """What a project's models, checks and export see."""
        return self._without_one_offs if self.has_one_offs else self

    @property
    def results(self) -> str:
        """Changes whenever the project's runs, or the rows of a stored model, may have."""
        return digest(repr(self.models), *(run.run_id for run in self.for_the_project.current))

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
            repr((self.models, self.health, self.has_one_offs and self.declared)),
            *(each.fingerprint for each in self.own_pipelines.values()),
            *run_ids,
        )

    def versions(self, models: Index) -> Versions:
        """Those of the tables as the project sees them."""
        counted = self.for_the_project
        return Versions(
            self.lake, counted.current, self.own_pipelines, lambda: counted._history_digest, models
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
