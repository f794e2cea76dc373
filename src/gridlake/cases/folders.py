"""The folder of one test case: its input, its options, and its given and expected tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gridlake.base.errors import UsageError, unknown
from gridlake.readers.sidecars import is_passed_over
from gridlake.spec import loops
from gridlake.spec.model import Model

TESTS = "tests"
_OPTIONS, _GIVEN, _EXPECTED = "options.toml", "given", "expected"


def _visible(folder: Path) -> list[Path]:
    """What a folder holds, but for hidden files, backups and a spreadsheet's lock files."""
    return sorted(path for path in folder.glob("[!._~]*") if not path.name.endswith("~"))


def cases_in(folder: Path) -> list[Path]:
    """The folders of the cases of a pipeline or of a project."""
    return [path for path in _visible(folder / TESTS) if path.is_dir()]


def _files_of_tables(folder: Path, tables: Mapping[str, Model]) -> dict[Model, Path]:
    by_lower_name = {name.lower(): table for name, table in tables.items()}
    files: dict[Model, Path] = {}
    for path in _visible(folder):
        if path.suffix.lower() != ".csv":
            raise UsageError(f"{path}: the name of a table's file must end in .csv")
        table = by_lower_name.get(path.stem.lower())
        if table is None:
            if any(path.stem in loops.working_tables(other.loop) for other in tables.values()):
                raise UsageError(f"{path}: a case cannot give or expect a loop's working table")
            with_a_schema = [name for name in tables if name.endswith(f".{path.stem}")]
            cause = unknown("table", path.stem, sorted(with_a_schema or tables))
            raise UsageError(f"{path}: {cause}")
        if table in files:
            raise UsageError(f"{path}: {files[table]} is for the same table")
        files[table] = path
    return files


def _input_of(folder: Path) -> Path | None:
    files = [path for path in _visible(folder) if path.name.partition(".")[0] == "input"]
    inputs = [path for path in files if not is_passed_over(path.name, "*")]
    if len(inputs) > 1:
        raise UsageError(f"{folder}: it has both {inputs[0].name} and {inputs[1].name}; keep one")
    return inputs[0] if inputs else None


@dataclass(frozen=True)
class Case:
    folder: Path
    input: Path | None
    options: Path | None
    given: Mapping[Model, Path]
    expected: Mapping[Model, Path]

    @classmethod
    def read(cls, folder: Path, tables: Mapping[str, Model]) -> "Case":
        """Find a case's files. `tables` are by the names that those files may have.

        Raises UsageError for a case that could pass without having compared what its author meant.
        """
        for path in _visible(folder):
            if path.is_dir() and path.name not in (_GIVEN, _EXPECTED):
                raise UsageError(f"{path}: {unknown('folder', path.name, [_GIVEN, _EXPECTED])}")
            if path.suffix == ".toml" and path.name != _OPTIONS:
                raise UsageError(f"{path}: {unknown('file', path.name, [_OPTIONS])}")
            if path.suffix == ".csv" and path.stem in tables.keys() - {"input"}:
                raise UsageError(f"{path}: move it into {_GIVEN}/ or {_EXPECTED}/")
        given = _files_of_tables(folder / _GIVEN, tables)
        expected = _files_of_tables(folder / _EXPECTED, tables)
        if not expected:
            raise UsageError(
                f"{folder}: it has nothing to compare; add {_EXPECTED}/TABLE.csv, which may be "
                "empty for --update to fill"
            )
        for table, path in expected.items():
            if table in given:
                raise UsageError(f"{path}: this table is also given, so it cannot differ")
        options = folder / _OPTIONS
        return cls(
            folder, _input_of(folder), options if options.exists() else None, given, expected
        )
