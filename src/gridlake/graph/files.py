"""The files of sql/. Listing them needs no parsing, so it is quick."""

import hashlib
from functools import cache
from pathlib import Path

from gridlake import sql

ROOT = Path(sql.__file__).parent
INTERNAL = "internal"


def in_folder(folder: str) -> list[Path]:
    return sorted((ROOT / folder).glob("[!.]*.sql"))


def shown(path: Path) -> str:
    return f"sql/{path.relative_to(ROOT)}"


@cache
def pipelines() -> tuple[str, ...]:
    """Each folder of tables is a pipeline."""
    folders = {path.parent.name for path in ROOT.glob("*/*.sql")}
    return tuple(sorted(folders - {INTERNAL}))


@cache
def macros(pipeline: str) -> dict[str, str]:
    """The statements of each file in a pipeline's macros/, by the macro that it is named after."""
    paths = in_folder(f"{pipeline}/macros")
    return {f"{pipeline}.{path.stem}": path.read_text("utf-8") for path in paths}


@cache
def fingerprint() -> str:
    """Changes with the SQL of any built-in table."""
    digest = hashlib.sha256()
    for folder in ("", INTERNAL, *pipelines()):
        for path in (*in_folder(folder), *in_folder(f"{folder or '.'}/macros")):
            digest.update(shown(path).encode() + path.read_bytes())
    return digest.hexdigest()
