"""Drawing a project for `gridlake tables --graph`. It is read from its files, and needs no lake."""

import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gridlake.base import buckets
from gridlake.base.connection import borrowed
from gridlake.base.errors import ModelError
from gridlake.base.text import counted
from gridlake.cli.mermaid import Chart
from gridlake.lake.model_index import ModelIndex
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project import config, exports, models
from gridlake.project.definition import ConfigJob, Project
from gridlake.spec import builtin, loader
from gridlake.spec.model import LAKE_SCHEMA, Model, Pipeline

_FAILS = " (fails)"


def _models(project: Project, empty: Snapshot) -> ModelIndex:
    """The project's models. One that fails has a `model` too, with what it is known to read."""
    assert project.config
    index = dict(models.preview(empty, project.folders, ())[1])
    known = [*empty.tables(), *index]
    with borrowed() as connection:
        for name, entry in index.items():
            if entry.model is None:
                source = entry.source
                model = Model(**vars(source), query=None, grain="", key=(), stored=False, reads=())
                with suppress(ModelError):
                    model = loader.parse(connection, source, known, project.config.parent)
                index[name] = replace(entry, model=model)
    return index


def _nearest_shown(table: Model, pipeline: Pipeline, shown: Collection[str]) -> list[str]:
    """The tables in the chart that a table reads, directly or only through some that are not."""
    seen, waiting = set(), list(table.reads)
    while waiting:
        name = waiting.pop()
        if name not in seen and name not in shown:
            waiting += pipeline.table(name).reads
        seen.add(name)
    return sorted(seen.intersection(shown))


class _Drawing:
    """The chart of one project. What reads tables is drawn first, and tells which are in use."""

    def __init__(self, project: Project, snapshot: Snapshot) -> None:
        self.project, self.snapshot = project, snapshot
        self.chart = Chart()
        self.in_use: set[str] = set()

    def _read(self, names: Collection[str], reader: Hashable) -> None:
        """Draw an arrow from each of some tables to what reads them."""
        tables = set(names)
        for pipeline in self.snapshot.pipelines.values():
            # A table macro counts as reading its whole pipeline, for which one arrow is enough.
            if tables.issuperset(pipeline.by_full_name):
                tables.difference_update(pipeline.by_full_name)
                self._show_pipeline(pipeline.name)
                self.chart.arrow(("pipeline", pipeline.name), reader)
        self.in_use |= tables
        for name in sorted(tables):
            self.chart.arrow(name, reader)

    def _show_pipeline(self, name: str) -> None:
        self.in_use.add(f"{name}.summary")

    def _job(self, name: str, members: list[ConfigJob]) -> None:
        """Draw a job and its checks. All the jobs of a matrix are one node."""
        first, key = members[0], ("job", name)
        text = f"job {name}" if first.name == name else f"{counted(len(members), 'job')} of {name}"
        is_broken = any(member.error for member in members)
        self.chart.node(key, "job", text + (_FAILS if is_broken else ""))
        for parent in first.after:
            earlier = ("job", self.project.config_jobs[parent].declared_as)
            self.chart.arrow(earlier, key, is_dotted=True)
        if first.job:
            self.chart.arrow(key, ("pipeline", first.pipeline_name))
            self._show_pipeline(first.pipeline_name)
            if first.job.model:
                self._read([first.job.model], key)

    def jobs(self) -> None:
        declared: dict[str, list[ConfigJob]] = defaultdict(list)
        for job in self.project.config_jobs.values():
            declared[job.declared_as].append(job)
        for name, members in declared.items():
            self._job(name, members)

    def models(self) -> None:
        for name, entry in self.snapshot.models.items():
            assert entry.model
            self.chart.table(entry.model, remark=_FAILS if entry.error else "")
            self._read(entry.model.reads, name)

    def checks(self) -> None:
        """Draw each file of a check once, although several jobs may have it."""
        assert self.project.config
        folder, known = self.project.config.parent, self.snapshot.tables()
        reads: dict[Path, list[str]] = defaultdict(list)
        for job in self.project.all_jobs:
            for check in job.checks:
                reads[Path(check.path)] += check.reads
        failing = set()
        with borrowed() as connection:
            for path in self.project.checks:
                reads.setdefault(path, [])
                try:
                    file = loader.read(LAKE_SCHEMA, path, str(path))
                    reads[path] += loader.parse_check(connection, file, known, folder).reads
                except ModelError:
                    failing.add(path)
        for path, names in reads.items():
            self.chart.node(path, "check", f"check {path.stem}{_FAILS if path in failing else ''}")
            self._read(names, path)

    def export(self) -> None:
        if not self.project.export:
            return
        to = self.project.export.to
        # The query of a URL may hold a token. A URL with a password is refused by the config.
        place = to.partition("?")[0] if buckets.is_url(to) else os.path.relpath(to)
        self.chart.node(("export",), "export", f"export to {place}")
        tables, _ = exports.exported_tables(self.snapshot, self.project)
        self._read([table.full_name for table in tables], ("export",))

    def _pipeline(
        self, pipeline: Pipeline, in_use: Collection[str], calls: tuple[str, ...] = ()
    ) -> Mapping[str, Hashable]:
        """Draw a user's pipeline in full, or a built-in's tables `in_use`, and give their keys.

        `calls` lead to it from a job's pipeline, so that each call has tables of its own.
        """
        shown = {
            name: (*calls, name) if calls else name
            for name in pipeline.by_full_name
            if name in in_use or not pipeline.is_builtin
        }
        title = f"call {calls[-1]}" if calls else f"pipeline {pipeline.name}"
        with self.chart.group(("pipeline", *(calls or [pipeline.name])), title):
            for name, key in shown.items():
                table = pipeline.table(name)
                self.chart.table(table, key)
                for source in _nearest_shown(table, pipeline, shown):
                    self.chart.arrow(shown[source], key, is_dotted=source not in table.reads)
        for call in pipeline.calls.values():
            path, callee = (*(calls or [pipeline.name]), call.name), call.callee
            results = {
                f"{pipeline.name}.{alias}": callee.table(name).full_name
                for alias, name in call.tables.items()
            }
            keys = self._pipeline(callee, results.values(), path)
            for argument in (call.grid, *call.inputs.values()):
                self.chart.arrow(shown.get(f"{pipeline.name}.{argument}"), ("pipeline", *path))
            for name, key in shown.items():
                for alias in pipeline.table(name).calls:
                    if alias in results:
                        self.chart.arrow(keys[results[alias]], key)
        return shown

    def tables_in_use(self) -> None:
        for pipeline in self.snapshot.pipelines.values():
            if self.in_use.intersection(pipeline.by_full_name):
                self._pipeline(pipeline, self.in_use)
        for name, table in builtin.lake_tables().items():
            if name in self.in_use:
                self.chart.table(table)


def chart_of_project(path: Path) -> Chart:
    """Draw the jobs, tables in use, models, checks and export of a config."""
    project = config.load(path, alerting=False)
    empty = Snapshot(Lake(project.lake, dry_run=True), [], [], [], {})
    empty = empty.with_pipelines(job.pipeline for job in project.all_jobs)
    drawing = _Drawing(project, replace(empty, models=_models(project, empty)))
    drawing.jobs()
    drawing.models()
    drawing.checks()
    drawing.export()
    drawing.tables_in_use()
    return drawing.chart
