"""The errors that gridlake raises. Each message is written to be shown to a user as it is."""

import importlib
import os
import re
from collections.abc import Sequence
from difflib import get_close_matches
from types import ModuleType

# Path keeps only one of the slashes. GDAL also takes a URL behind a prefix, as in /vsicurl/.
_URL = re.compile(r"^[a-z][a-z0-9+.-]+:(?=/)|[a-z][a-z0-9+.-]+:(?=//)", re.IGNORECASE)
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]*:\S*)@")


def without_credentials(text: str) -> str:
    """Text whose URLs have lost their user and password."""
    return _CREDENTIALS.sub("", text)


class GridlakeError(Exception):
    """The base of them all."""

    def __str__(self) -> str:
        return without_credentials(super().__str__())


class GridlakeWarning(UserWarning):
    """How a note reaches a Python caller."""


class UsageError(GridlakeError):
    """A bad option or configuration. Nothing has run."""


class InputError(GridlakeError):
    """A file that cannot be read as it stands. `line` and `column` count from 1."""

    def __init__(
        self, cause: str, line: int | None = None, column: int | None = None, file: str = ""
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line
        self.column = column
        self.file = file

    def __str__(self) -> str:
        known = (("line", self.line), ("column", self.column))
        place = ", ".join(f"{name} {number}" for name, number in known if number is not None)
        return ": ".join(part for part in (self.file, place, self.cause) if part)


class InputBusyError(InputError):
    """A file that is still being written. It may be fine later."""


class NoInputError(InputError):
    """A folder or pattern in which there is no file."""


class AuditError(GridlakeError):
    """A run's tables contradict each other, so they were not published."""


class CheckError(GridlakeError):
    """One of a job's own checks found offending rows."""


class ModelError(GridlakeError):
    """A SQL file cannot be used. The message starts with its path."""


class LakeError(GridlakeError):
    """The lake is missing, too new, or cannot be written."""


class QueryError(GridlakeError):
    """A SQL statement failed or was refused."""


class ServiceError(GridlakeError):
    """Prefect, Dask or a bucket cannot be started, reached or used."""


def refuse_url(what: str, given: object, wanted: str = "a local or mounted path") -> None:
    """Raise UsageError if `given` is a URL.

    The message shows only its scheme, because any other part of a URL may hold a secret.
    """
    if isinstance(given, str | os.PathLike) and (url := _URL.search(str(given))):
        raise UsageError(f"{what} must be {wanted}, not a URL that starts with {url[0]}")


def unknown(what: str, name: str, known: Sequence[str]) -> str:
    """A message about a name that is not among the known ones, with the closest of them."""
    close = get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return f"unknown {what} {name!r}; {hint}"


def optional(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise GridlakeError(
            f"{purpose} needs the extra '{extra}' ({error}). "
            f'In your clone of gridlake, run: pip install ".[{extra}]"'
        ) from error
