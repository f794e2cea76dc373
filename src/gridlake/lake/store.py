"""The lake's folder: finding it, opening it, locking it and changing it.

A run is *published* by renaming its finished folder into the lake, and the ledger (lake.json) is
edited by replacing it whole. Both are first written in a *workspace*: a temporary folder below
`.work/`, on the same file system.
"""

import logging
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from pathlib import Path
from typing import Any

from gridlake.base import buckets
from gridlake.base.disk import flush, is_in_use, locked, replacing, workspace
from gridlake.base.errors import LakeError, UsageError, refuse_url
from gridlake.lake.records import (
    FORMAT_VERSION,
    LEDGER,
    MANIFEST,
    RUN_ID,
    Ledger,
    Manifest,
    NewerFormatError,
    RunHeader,
    digest,
    job_key,
    parse_checked_json,
)
from gridlake.lake.views import RunFiles
from gridlake.spec import builtin
from gridlake.spec.model import Model, Pipeline
from gridlake.spec.options import StrPath

CONFIG_NAME = "gridlake.toml"
log = logging.getLogger("gridlake")

# gridlake writes over these, so a folder that has one of its own cannot become a lake.
_OVERWRITTEN = ("catalog.duckdb", "catalog.duckdb.wal", ".prefect", ".dask.log", "_models")
DEFINITIONS = ".definitions"  # in the folder of a user's pipeline, beside its runs
_parse_ledger = lru_cache(maxsize=1)(Ledger.parse)  # a command reads the same ledger several times


@lru_cache(maxsize=32)
def parse_definition(data: bytes) -> Pipeline:
    """Decode the file in which the lake keeps a user's pipeline, or raise ValueError."""
    return Pipeline.from_json(parse_checked_json(data)["pipeline"])


def local_path(what: str, given: StrPath) -> Path:
    """Return a path that a user gave, unless it is a URL. `what` names it in the error.

    A URL would otherwise be taken for a folder with a name such as `s3:`.
    """
    refuse_url(what, given)
    return Path(given)


def path_as_text(path: StrPath) -> str:
    """Return a path as text that any table can hold, although its bytes may not be UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def path_or_url(what: str, given: str, folder: Path = Path()) -> str:
    """Check and return a local path or a bucket's URL. A relative path is taken from `folder`."""
    if buckets.is_url(given):
        return buckets.checked(what, given)
    refuse_url(what, given, "a local or mounted path, or in s3://, gs:// or az://")
    return str(folder / os.path.expanduser(given))


def _toml_number(text: str) -> float | Decimal:
    """Parse a number as a float, unless that would lose digits that a `decimal` option may need."""
    number = float(text)
    if math.isnan(number) or Decimal(repr(number)) == Decimal(text):
        return number
    return Decimal(text)


def read_config(path: Path, content: bytes | None = None) -> dict[str, Any]:
    """Parse a TOML file, or raise UsageError. If `content` is given, the file is not read."""
    import tomllib  # slow to import, and many commands are given their lake

    try:
        if content is None:
            content = path.read_bytes()
        return tomllib.loads(content.decode("utf-8-sig"), parse_float=_toml_number)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except ValueError as error:  # also for an integer of more digits than Python reads
        raise UsageError(f"{path}: {str(error).partition('; use sys.')[0]}") from error
    except InvalidOperation as error:
        raise UsageError(f"{path}: a number's exponent is too large") from error
    except RecursionError as error:
        raise UsageError(f"{path}: its lists or tables are nested too deeply") from error


def _lake_in_config() -> str | None:
    """Return the key `lake` of ./gridlake.toml, if there is one."""
    path = Path(CONFIG_NAME)
    lake = read_config(path).get("lake") if path.is_file() else None
    if not isinstance(lake, str | None):
        raise UsageError(f"{path}: key 'lake' must be a folder's path, not {lake!r}")
    return lake


def locate(given: StrPath | None) -> Path:
    """Return the absolute path of the lake's folder, which need not exist.

    That is the given folder, else $GRIDLAKE_LAKE, else the `lake` of ./gridlake.toml, else ./lake.
    """
    folder = given or os.environ.get("GRIDLAKE_LAKE") or _lake_in_config() or "lake"
    return local_path("the lake", folder).expanduser().resolve()


@dataclass(frozen=True)
class Lake:
    """A lake's folder, with the paths, locks and atomic writes by which it is read and changed."""

    root: Path
    dry_run: bool = False  # not even a file's time may change
    # By `pipeline/run_id`: damage that could not be noted in the ledger of a read-only lake.
    unrecorded_damage: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    _warnings: set[str] = field(default_factory=set, compare=False, repr=False)
    _tables_by_definition: dict[tuple[str, str], Mapping[str, Model]] = field(
        default_factory=dict, compare=False, repr=False
    )

    @classmethod
    def open(cls, given: StrPath | None) -> "Lake":
        """Open an existing lake. Raises LakeError if there is none, or its ledger is unusable."""
        lake = cls(locate(given))
        if not lake.ledger_bytes() and not lake._has_runs():
            raise LakeError(f"there is no lake at {lake.root}; run a pipeline, or give --lake")
        lake.ledger()  # refuses a damaged or newer one
        return lake

    @classmethod
    def create(cls, given: StrPath | None) -> "Lake":
        """Open the lake for writing. This makes it, or brings it to the present format."""
        lake = cls(locate(given))
        with lake.writing():
            # Looked for before the ledger, because another process may be making this lake.
            taken = [name for name in _OVERWRITTEN if os.path.lexists(lake.root / name)]
            data = lake.ledger_bytes()
            if not data and taken and not lake._has_runs():
                raise lake._not_a_lake(taken[0])
            if lake.ledger(data).format_version < FORMAT_VERSION:
                lake.root.mkdir(parents=True, exist_ok=True)
                with lake.editing_ledger():
                    flush(lake.root.parent)
        return lake

    @property
    def id(self) -> str:
        """The id by which an export knows the lake. For an older format, a digest of its path."""
        return self.ledger().id or digest(str(self.root))

    def pipeline_names(self) -> list[str]:
        """List the built-in pipelines, and those of which the lake has a definition or a run."""
        names = set(builtin.names())
        folders = {path.name for path in self.root.glob("[a-z]*/")}
        for name in folders - names:
            if not os.access(self.root / name, os.R_OK):
                continue
            if os.path.isdir(self.root / name / DEFINITIONS) or self.run_ids(name):
                names.add(name)
        return sorted(names)

    def definition_path(self, pipeline: str, fingerprint: str) -> Path:
        """Return the path of the file that holds one definition of a user's pipeline."""
        return self.root / pipeline / DEFINITIONS / f"{fingerprint}.json"

    def definition(self, pipeline: str, fingerprint: str) -> Pipeline | None:
        """Read one definition of a user's pipeline. Returns None if it is missing or damaged."""
        try:
            return parse_definition(self.definition_path(pipeline, fingerprint).read_bytes())
        except (OSError, ValueError):
            return None

    def _has_runs(self) -> bool:
        return any(map(self.run_ids, self.pipeline_names()))

    def _not_a_lake(self, name: str) -> LakeError:
        return LakeError(
            f"{self.root} is no lake, and making it one would overwrite its {name}; "
            "give another folder"
        )

    def ledger_bytes(self) -> bytes | None:
        """Read the ledger's file without parsing it. Returns None if there is none."""
        try:
            return (self.root / LEDGER).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def ledger(self, data: bytes | None = None) -> Ledger:
        """Return the ledger as it is now, or as in the given bytes. A missing one is empty.

        The result is cached and shared, so it must not be changed: use `editing_ledger` for that.
        """
        path = self.root / LEDGER
        data = data or self.ledger_bytes()
        if data is None:
            if self._has_runs():
                self.warn(f"{path} is missing, so any retired inputs are back in the tables")
            return Ledger()
        try:
            return _parse_ledger(data)
        except NewerFormatError as error:
            raise LakeError(f"{path} {error}. Upgrade gridlake.") from error
        except ValueError as error:
            if not self._has_runs():
                raise self._not_a_lake(LEDGER) from error
            raise LakeError(
                f"{path} {error}. Restore it from a backup, or delete it: the runs are safe, "
                "but retired inputs will be back in the tables."
            ) from error

    @contextmanager
    def editing_ledger(self) -> Iterator[Ledger]:
        """Lock the ledger and yield it to be edited. If it changes, replace its file atomically."""
        with self.writing(), self.lock("ledger"):
            before = self.ledger_bytes()
            self.ledger(before)  # refuses a damaged one
            ledger = Ledger.parse(before) if before else Ledger()
            if not ledger.id:
                is_existing_lake = bool(before) or self._has_runs()
                ledger.id = self.id if is_existing_lake else os.urandom(8).hex()
            yield ledger
            after = ledger.as_bytes()
            if after != before:
                with self.workspace() as folder:
                    with replacing(self.root / LEDGER, folder) as draft:
                        draft.write_bytes(after)
                    flush(self.root)

    def warn(self, message: str) -> None:
        """Log a warning once, however often the lake is read."""
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s", message)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn an OSError in the block into a LakeError that says the lake cannot be written."""
        try:
            yield
        except OSError as error:
            raise LakeError(f"cannot write to the lake {self.root}: {error}") from error

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Hold a named lock between processes. Yields False if it is taken and `wait` is off."""
        with ExitStack() as stack:
            with self.writing():
                (self.root / ".locks").mkdir(exist_ok=True)
                held = stack.enter_context(locked(self.root / ".locks" / name, wait))
            yield held

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """Yield a temporary folder on the lake's file system, which is removed afterwards."""
        with ExitStack() as stack:
            with self.writing():
                folder = stack.enter_context(workspace(self.root / ".work", self.lock("work")))
            yield folder

    def is_workspace_in_use(self, workspace: str) -> bool:
        """Whether the process that made the workspace of this name still lives, and has it."""
        return is_in_use(self.root / ".work" / workspace)

    def input_name(self, path: Path) -> str:
        """Name a file by its path from the lake's parent folder, if it lies below that."""
        if path.is_relative_to(self.root.parent):
            path = path.relative_to(self.root.parent)
        return path_as_text(path)

    def input_path(self, name: str) -> Path:
        """Return the path that a name from `input_name` or `config_name` stands for."""
        return self.root.parent / name

    def config_name(self, config: Path) -> str:
        """Name a config by its path from the lake's parent, which survives a move of both."""
        return path_as_text(
            os.path.relpath(config.parent.resolve() / config.name, self.root.parent)
        )

    def paths_of(self, run: Manifest, ledger: Ledger) -> list[Path]:
        """List where the file of a run's input may be, the likeliest place first.

        That is where its name now leads from its config, and where the run found it.
        """
        paths = [self.input_path(run.files[0] if run.files else run.input)]
        if job := ledger.declared.get(job_key(run.pipeline, run.job)):
            folder = self.input_path(job.config).parent
            if run.format_version >= 5:
                paths.insert(0, folder / run.input)
            if job.former_folder and Path(run.input).is_relative_to(job.former_folder):
                paths.insert(0, folder / Path(run.input).relative_to(job.former_folder))
        return [Path(os.path.realpath(path)) for path in paths]

    def folder(self, run: RunHeader) -> Path:
        """Return the folder that a run has, or will have once it is published."""
        return self.root / run.pipeline / run.run_id

    def files(self, run: RunHeader) -> RunFiles:
        """Return the paths of a run's parts, with all else that a view needs to read them."""
        folder = f"{self.root}/{run.pipeline}/{run.run_id}"
        parts = {
            table: [f"{folder}/{table}/{name}" for name in names]
            for table, names in run.tables.items()
        }
        return RunFiles(run.stamp, parts, run.column_names, run.parameters, self._tables_of(run))

    def _tables_of(self, run: RunHeader) -> Mapping[str, Model]:
        """Return the tables as a run of a user's pipeline defined them.

        A built-in's run needs none, because its types never change.
        """
        if not run.saved_definition:
            return {}
        key = (run.pipeline, run.definition)
        if key not in self._tables_by_definition:
            pipeline = self.definition(run.pipeline, run.definition)
            if pipeline is None:
                return {}
            self._tables_by_definition[key] = pipeline.tables
        return self._tables_by_definition[key]

    def check_results_path(self, run_id: str) -> Path:
        """Return the file for what checks have found in a run since it was published."""
        return self.root / ".checks" / f"{run_id}.json"

    def run_ids(self, pipeline: str) -> list[str]:
        """List the ids of a pipeline's runs, in no order, from the names of their folders."""
        try:
            return list(filter(RUN_ID.fullmatch, os.listdir(self.root / pipeline)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def publish(self, draft: Path, run: Manifest) -> None:
        """Flush a folder of tables, and make it a run by one rename. Safe to repeat."""
        target = self.folder(run)
        if draft.exists() or not target.exists():
            run.write(draft / MANIFEST)
            for path in (*draft.glob("*/*"), *draft.iterdir(), draft):
                flush(path)
            if not target.parent.exists():
                target.parent.mkdir(exist_ok=True)
                flush(self.root)
            draft.rename(target)
        flush(target.parent)
