"""The lake's folder: finding it, opening it, and changing it by a run or in the ledger."""

import logging
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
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
_parsed = lru_cache(maxsize=1)(Ledger.parse)  # a command reads the same ledger several times


@lru_cache(maxsize=32)
def _parsed_definition(data: bytes) -> Pipeline:
    return Pipeline.from_json(parse_checked_json(data)["pipeline"])


def local_path(what: str, given: StrPath) -> Path:
    """Refuse a URL, which would otherwise be taken for a folder with a name such as `s3:`."""
    refuse_url(what, given)
    return Path(given)


def as_name(path: StrPath) -> str:
    """A path as text that any table can hold, although its bytes may not be UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def path_or_url(what: str, given: str, folder: Path = Path()) -> str:
    """For what may be in a bucket too. A relative path is taken from `folder`."""
    if buckets.is_url(given):
        return buckets.checked(what, given)
    refuse_url(what, given, "a local or mounted path, or in s3://, gs:// or az://")
    return str(folder / os.path.expanduser(given))


def _toml_number(text: str) -> float | Decimal:
    """A float, unless that would lose digits, which a `decimal` option may need."""
    number = float(text)
    return number if math.isnan(number) or Decimal(repr(number)) == Decimal(text) else Decimal(text)


def read_config(path: Path, content: bytes | None = None) -> dict[str, Any]:
    """`content` stands for the file's own."""
    import tomllib  # slow to import, and many commands are given their lake

    try:
        text = (path.read_bytes() if content is None else content).decode("utf-8-sig")
        return tomllib.loads(text, parse_float=_toml_number)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except ValueError as error:  # also for an integer of more digits than Python reads
        raise UsageError(f"{path}: {str(error).partition('; use sys.')[0]}") from error
    except InvalidOperation as error:
        raise UsageError(f"{path}: a number's exponent is too large") from error
    except RecursionError as error:
        raise UsageError(f"{path}: its lists or tables are nested too deeply") from error


def of_this_project() -> str | None:
    path = Path(CONFIG_NAME)
    lake = read_config(path).get("lake") if path.is_file() else None
    if not isinstance(lake, str | None):
        raise UsageError(f"{path}: key 'lake' must be a folder's path, not {lake!r}")
    return lake


def locate(given: StrPath | None) -> Path:
    """The given folder, else $GRIDLAKE_LAKE, else the `lake` of ./gridlake.toml, else ./lake."""
    folder = given or os.environ.get("GRIDLAKE_LAKE") or of_this_project() or "lake"
    return local_path("the lake", folder).expanduser().resolve()


@dataclass(frozen=True)
class Lake:
    root: Path
    dry_run: bool = False  # not even a file's time may change
    # By `pipeline/run_id`: what has been found, and could not be written to a read-only ledger.
    unrecorded_damage: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    _warnings: set[str] = field(default_factory=set, compare=False, repr=False)
    _tables: dict[tuple[str, str], Mapping[str, Model]] = field(
        default_factory=dict, compare=False, repr=False
    )

    @classmethod
    def open(cls, given: StrPath | None) -> "Lake":
        lake = cls(locate(given))
        if not lake.ledger_bytes() and not lake._has_runs():
            raise LakeError(f"there is no lake at {lake.root}; run a pipeline, or give --lake")
        lake.ledger()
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
        """A lake of an earlier format has none of its own, and is known by where it is."""
        return self.ledger().id or digest(str(self.root))

    def pipeline_names(self) -> list[str]:
        """The built-in pipelines, and those of which it has a definition or a run."""
        folders = {path.name for path in self.root.glob("[a-z]*/")}.difference(builtin.names())
        own = (
            name
            for name in folders
            if os.access(self.root / name, os.R_OK)
            if os.path.isdir(self.root / name / DEFINITIONS) or self.run_ids(name)
        )
        return sorted({*builtin.names(), *own})

    def definition_path(self, pipeline: str, fingerprint: str) -> Path:
        return self.root / pipeline / DEFINITIONS / f"{fingerprint}.json"

    def definition(self, pipeline: str, fingerprint: str) -> Pipeline | None:
        """Read one definition of a user's pipeline. Gives None if it is missing or damaged."""
        with suppress(OSError, ValueError):
            return _parsed_definition(self.definition_path(pipeline, fingerprint).read_bytes())
        return None

    def _has_runs(self) -> bool:
        return any(map(self.run_ids, self.pipeline_names()))

    def _not_a_lake(self, name: str) -> LakeError:
        return LakeError(
            f"{self.root} is no lake, and making it one would overwrite its {name}; "
            "give another folder"
        )

    def ledger_bytes(self) -> bytes | None:
        try:
            return (self.root / LEDGER).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def ledger(self, data: bytes | None = None) -> Ledger:
        """The ledger as it is now, or as in the given bytes. It must not be changed."""
        path = self.root / LEDGER
        data = data or self.ledger_bytes()
        if data is None:
            if self._has_runs():
                self.warn(f"{path} is missing, so any retired inputs are back in the tables")
            return Ledger()
        try:
            return _parsed(data)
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
        """Give the ledger to be changed, and replace its file in one step if it has been."""
        with self.writing(), self.lock("ledger"):
            before = self.ledger_bytes()
            self.ledger(before)  # refuses a damaged one
            changed = Ledger.parse(before) if before else Ledger()
            if not changed.id:
                changed.id = self.id if before or self._has_runs() else os.urandom(8).hex()
            yield changed
            if (after := changed.as_bytes()) != before:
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
        try:
            yield
        except OSError as error:
            raise LakeError(f"cannot write to the lake {self.root}: {error}") from error

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        with ExitStack() as stack:
            with self.writing():
                (self.root / ".locks").mkdir(exist_ok=True)
                held = stack.enter_context(locked(self.root / ".locks" / name, wait))
            yield held

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """A folder to work in, on the lake's file system."""
        with ExitStack() as stack:
            with self.writing():
                made = workspace(self.root / ".work", self.lock("work"))
                folder = stack.enter_context(made)
            yield folder

    def is_at_work(self, workspace: str) -> bool:
        """Whether the process that made the workspace of this name still lives, and has it."""
        return is_in_use(self.root / ".work" / workspace)

    def input_name(self, path: Path) -> str:
        """Name a file by its path from the lake's parent folder, if it lies below that."""
        if path.is_relative_to(self.root.parent):
            path = path.relative_to(self.root.parent)
        return as_name(path)

    def input_path(self, name: str) -> Path:
        return self.root.parent / name

    def config_name(self, config: Path) -> str:
        """Name a config by the way to it, which stays the same when a whole project moves."""
        return as_name(os.path.relpath(config.parent.resolve() / config.name, self.root.parent))

    def paths_of(self, run: Manifest, ledger: Ledger) -> list[Path]:
        """Where the file of a run's input may be, the likeliest place first.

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
        return self.root / run.pipeline / run.run_id

    def files(self, run: RunHeader) -> RunFiles:
        folder = f"{self.root}/{run.pipeline}/{run.run_id}"
        parts = {
            table: [f"{folder}/{table}/{name}" for name in names]
            for table, names in run.tables.items()
        }
        return RunFiles(run.stamp, parts, run.column_names, run.parameters, self._tables_of(run))

    def _tables_of(self, run: RunHeader) -> Mapping[str, Model]:
        """The tables as a run of a user's pipeline had them. A built-in's types never change."""
        if not run.kept_definition:
            return {}
        if (key := (run.pipeline, run.definition)) not in self._tables:
            if (pipeline := self.definition(*key)) is None:
                return {}
            self._tables[key] = pipeline.tables
        return self._tables[key]

    def check_results_path(self, run_id: str) -> Path:
        """Where to keep what checks have found in a run since it was published."""
        return self.root / ".checks" / f"{run_id}.json"

    def run_ids(self, pipeline: str) -> list[str]:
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
