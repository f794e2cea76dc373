"""The lake's folders: which runs exist, which are current, and how one is added."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gridlake.errors import LakeError
from gridlake.graph.files import pipelines
from gridlake.lake.disk import flush, locked, replacing
from gridlake.lake.location import locate
from gridlake.lake.manifest import FILE_NAME, FORMAT_VERSION, RUN_ID, Manifest, check_format
from gridlake.options.kinds import StrPath

log = logging.getLogger("gridlake")

# gridlake writes over these, so a folder that has one of its own cannot become a lake.
_OVERWRITTEN = ("lake.json", "catalog.duckdb", "catalog.duckdb.wal", ".prefect", ".dask.log")
# Only a folder with a name of this form is ever cleared from .work.
_WORKSPACE = re.compile(r"gridlake-[0-9a-f]{24}")


@dataclass(frozen=True)
class Lake:
    root: Path
    _reported: set[str] = field(default_factory=set, compare=False, repr=False)

    @classmethod
    def open(cls, given: StrPath | None) -> "Lake":
        lake = cls(locate(given))
        if not lake.exists():
            raise LakeError(f"there is no lake at {lake.root}; run a pipeline, or give --lake")
        return lake

    @classmethod
    def create(cls, given: StrPath | None) -> "Lake":
        """Open the lake, making it if need be."""
        lake = cls(locate(given))
        with lake.writing():
            # Looked for before the marker, because another process may be making this lake.
            taken = [name for name in _OVERWRITTEN if os.path.lexists(lake.root / name)]
            if not lake._check():
                if taken and not lake._has_runs():
                    raise LakeError(
                        f"{lake.root} is no lake, and making it one would overwrite its "
                        f"{taken[0]}; give another folder"
                    )
                lake.root.mkdir(parents=True, exist_ok=True)
                with replacing(lake.root / "lake.json") as draft:
                    draft.write_text(json.dumps({"format_version": FORMAT_VERSION}) + "\n")
                flush(lake.root.parent)
        return lake

    def exists(self) -> bool:
        return self._check() or self._has_runs()

    def _has_runs(self) -> bool:
        return any(self.history(name) for name in pipelines())

    def _check(self) -> bool:
        """Whether the lake is marked as one. Refuses a newer format."""
        marker = self.root / "lake.json"
        try:
            check_format(json.loads(marker.read_bytes())["format_version"], marker)
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return False
        return True

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LakeError(f"cannot write to the lake {self.root}: {error}") from error

    def lock(self, name: str, wait: bool = True) -> AbstractContextManager[bool]:
        folder = self.root / ".locks"
        folder.mkdir(exist_ok=True)
        return locked(folder / name, wait)

    def input_name(self, path: Path) -> str:
        """One name for a file, however it was typed and wherever the project folder moves."""
        if path.is_relative_to(self.root.parent):
            path = path.relative_to(self.root.parent)
        return os.fsencode(path).decode(errors="backslashreplace")

    def folder(self, run: Manifest) -> Path:
        return self.root / run.pipeline / run.run_id

    def parts(self, run: Manifest, table: str) -> list[str]:
        """The files of a table, which are none if this run did not store it."""
        names = run.tables.get(table, ())
        return [f"{self.root}/{run.pipeline}/{run.run_id}/{table}/{p}" for p in names]

    def history(self, pipeline: str) -> dict[str, list[str]]:
        """Run ids, newest first, by the digest of job and input. No manifest is read."""
        try:
            names = os.listdir(self.root / pipeline)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        found: dict[str, list[str]] = {}
        for run_id in sorted(filter(RUN_ID.fullmatch, names), reverse=True):
            found.setdefault(run_id.partition("-")[2], []).append(run_id)
        return found

    def manifest(self, pipeline: str, run_id: str) -> Manifest | None:
        """A run's manifest, or None with a warning if its files are not as they were written."""
        folder = self.root / pipeline / run_id
        try:
            run = Manifest.read(folder / FILE_NAME)
            if (run.pipeline, run.run_id) != (pipeline, run_id):
                raise ValueError("its manifest is that of another run")
            for table, sizes in run.tables.items():
                for part, size in zip(self.parts(run, table), sizes.values(), strict=True):
                    if os.stat(part).st_size != size:
                        raise ValueError(f"{part} has changed size")
        except (FileNotFoundError, NotADirectoryError, ValueError) as error:
            if folder.exists() and run_id not in self._reported:  # else it was just pruned
                self._reported.add(run_id)
                log.warning("leaving out the damaged run %s: %s", folder, error)
            return None
        return run

    def latest_good(self, pipeline: str, run_ids: list[str]) -> Manifest | None:
        runs = (self.manifest(pipeline, run_id) for run_id in run_ids)
        return next((run for run in runs if run and run.status == "ok"), None)

    def current(self) -> list[Manifest]:
        latest = (
            self.latest_good(pipeline, run_ids)
            for pipeline in pipelines()
            for run_ids in self.history(pipeline).values()
        )
        return sorted(filter(None, latest), key=lambda run: run.run_id)

    def find(self, prefix: str) -> Manifest:
        """The good run whose id starts with `prefix`."""
        found = [
            (pipeline, run_id)
            for pipeline in pipelines()
            for run_ids in self.history(pipeline).values()
            for run_id in run_ids
            if run_id.startswith(prefix)
        ]
        if len(found) != 1:
            raise LakeError(f"{len(found)} run ids start with {prefix!r}; see `gridlake runs`")
        run = self.manifest(*found[0])
        if run is None or run.status != "ok":
            raise LakeError(f"run {found[0][1]} has no tables: it failed or is damaged")
        return run

    def publish(self, draft: Path, run: Manifest) -> None:
        """Flush a folder of tables, and make it a run by one rename. Safe to repeat."""
        target = self.folder(run)
        if draft.exists() or not target.exists():
            run.write(draft / FILE_NAME)
            for path in (*draft.glob("*/*"), *draft.iterdir(), draft):
                flush(path)
            if not target.parent.exists():
                target.parent.mkdir(exist_ok=True)
                flush(self.root)
            draft.rename(target)
        flush(target.parent)

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """A folder to work in, on the lake's file system. Clears those whose owner has died."""
        parent = self.root / ".work"
        with ExitStack() as stack:
            # Under the lock, no folder is seen between its making and its locking.
            with self.writing(), self.lock("work"):
                parent.mkdir(exist_ok=True)
                for other in parent.iterdir():
                    if _WORKSPACE.fullmatch(other.name) and not other.is_symlink():
                        _clear_if_abandoned(other)
                folder = parent / f"gridlake-{os.urandom(12).hex()}"
                folder.mkdir()
                folder.chmod(parent.stat().st_mode)  # Dask workers may be other users
                stack.enter_context(locked(folder / "owner"))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder


def _clear_if_abandoned(folder: Path) -> None:
    try:
        with locked(folder / "owner", wait=False) as abandoned:
            if abandoned:
                shutil.rmtree(folder, ignore_errors=True)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        pass  # its owner has just removed it, or it is not ours to judge
