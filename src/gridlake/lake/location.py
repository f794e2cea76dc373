"""Where the lake is."""

import os
from pathlib import Path
from typing import Any

from gridlake.base import buckets
from gridlake.base.errors import UsageError, refuse_url
from gridlake.options.declaring import StrPath

CONFIG_NAME = "gridlake.toml"


def local_path(what: str, given: StrPath) -> Path:
    """Refuse a URL, which would otherwise be taken for a folder with a name such as `s3:`."""
    refuse_url(what, given)
    return Path(given)


def path_or_url(what: str, given: str, folder: Path = Path()) -> str:
    """For what may be in a bucket too. A relative path is taken from `folder`."""
    if buckets.is_url(given):
        return buckets.checked(what, given)
    refuse_url(what, given, "a local or mounted path, or in s3://, gs:// or az://")
    return str(folder / os.path.expanduser(given))


def read_config(path: Path, content: bytes | None = None) -> dict[str, Any]:
    """`content` stands for the file's own."""
    import tomllib  # slow to import, and many commands are given their lake

    try:
        return tomllib.loads(
            (path.read_bytes() if content is None else content).decode("utf-8-sig")
        )
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UsageError(f"{path}: {error}") from error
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
