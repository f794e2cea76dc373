"""The lake at one moment, and the views that show it."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass

import duckdb

from gridlake._version import VERSION
from gridlake.db.connection import Connection
from gridlake.db.quoting import literal, path_list
from gridlake.graph import builtin, files
from gridlake.graph.model import LAKE_SCHEMA, PROJECT_SCHEMA
from gridlake.lake import models, views
from gridlake.lake.manifest import FILE_NAME, Manifest
from gridlake.lake.store import Lake

_LAYOUT = 1  # raise this with any change to the views below, so that catalogs are rebuilt


@dataclass(frozen=True)
class Snapshot:
    lake: Lake
    current: list[Manifest]
    models: models.Index

    @classmethod
    def of(cls, lake: Lake) -> "Snapshot":
        return cls(lake, lake.current(), models.read_index(lake))

    def fingerprint(self) -> str:
        """Changes whenever the views would. It needs no parsing, so a query starts quickly."""
        run_ids = [run.run_id for run in self.current]
        deciding = (VERSION, _LAYOUT, files.fingerprint(), self.lake.root, run_ids, self.models)
        return hashlib.sha256(ascii(deciding).encode()).hexdigest()

    def _internal_views(self) -> Iterator[str]:
        # One JSON string binds far faster than thousands of VALUES.
        names = ("run_id", "pipeline", "job", "input")
        rows = json.dumps([{key: getattr(run, key) for key in names} for run in self.current])
        shape = json.dumps([dict.fromkeys(names, "varchar")])
        yield (
            "create view internal.current_runs as "
            f"select unnest(from_json({literal(rows)}, {literal(shape)}), recursive := true)"
        )
        folders = path_list(self.lake.root / name for name in files.pipelines())
        yield (
            "create view internal.manifests as select try(decode(content)) as content "
            f"from read_blob([folder || '/*/{FILE_NAME}' for folder in {folders}])"
        )
        yield f"create view internal.built as select '{self.fingerprint()}'"

    def _builtin_views(self) -> Iterator[str]:
        for schema in (files.INTERNAL, *files.pipelines(), PROJECT_SCHEMA):
            yield f"create schema {schema}"
        yield from self._internal_views()
        for table in builtin.tables(LAKE_SCHEMA).values():
            yield views.create(table, table.query or table.no_rows())
        for pipeline in files.pipelines():
            runs = [run for run in self.current if run.pipeline == pipeline]
            for table in builtin.tables(pipeline).values():
                yield views.create(table, views.over_runs(self.lake, table, runs))
        for file, error in builtin.broken().items():
            yield views.failing(file, str(error))

    def create_views(self, connection: Connection) -> None:
        """Fill the connection's default database, which must be empty."""
        connection.execute(";\n".join(["begin", *self._builtin_views(), "commit"]))
        for entry in self.models.values():
            problem = entry.error
            if entry.model:
                rows = models.rows_of(self.lake, entry.model, entry.part)
                try:
                    connection.execute(views.create(entry.model, rows))
                    continue
                except duckdb.Error as error:  # its Parquet file is damaged, say
                    problem = f"{entry.source.path}: {error}"
            connection.execute(views.failing(entry.source, problem or ""))

    def in_memory(self, connection: Connection) -> None:
        """Make the views the connection's default database, without touching the catalog."""
        connection.execute("attach ':memory:' as lake; use lake")
        self.create_views(connection)

    def outdated_models(self) -> dict[str, str]:
        """The models that answer, but not as their files and the current runs say; and why."""
        versions = models.Versions(self.lake, self.current, self.models)
        found = {}
        for name, entry in self.models.items():
            if entry.model and entry.error:
                found[name] = f"it is at its last good form; {entry.error.splitlines()[0]}"
            elif entry.model and entry.part and not versions.is_fresh(entry.model, entry.part):
                found[name] = "`gridlake run` rebuilds it"
        return found
