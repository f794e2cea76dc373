"""One file while it is being read."""

import errno
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gridlake.base.errors import InputError
from gridlake.base.threads import checkpoint
from gridlake.options.settings import Limits

BLOCK = 1 << 20
HEAD = 1024  # the bytes by which GDAL knows a format
_LASTING = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.ENXIO)


@contextmanager
def lasting_faults() -> Iterator[None]:
    """Report as input errors the faults that trying again will not mend."""
    try:
        yield
    except OSError as error:
        if error.errno in _LASTING:
            raise InputError(os.strerror(error.errno).lower()) from error
        raise


@dataclass
class Reading:
    path: Path
    limits: Limits
    sidecars: tuple[Path, ...] = ()
    form: dict[str, Any] = field(default_factory=dict)  # how the file turns out to be saved
    notes: list[str] = field(default_factory=list)  # on what was left out or inferred
    lost_place: str | None = None  # why a georeference that the file has is not kept

    def lose_place(self, cause: str) -> None:
        self.lost_place = cause
        self.notes.append(cause)

    def head(self) -> bytes:
        return next(self.blocks(HEAD), b"")[:HEAD]

    def blocks(self, size: int = BLOCK) -> Iterator[bytes]:
        """The file's bytes, unpacked if it is gzip."""
        with lasting_faults(), self.path.open("rb") as file:
            if packed := file.read(2) == b"\x1f\x8b":
                self.form["gzip"] = True
        try:
            with gzip.open(self.path) if packed else self.path.open("rb") as file:
                while block := file.read(size):
                    checkpoint()
                    if b"\0" not in block:  # end with a line, and so not inside a UTF-8 character
                        block += file.readline(16 * size)
                    if packed:
                        self.check_unpacked(file.tell())
                    yield block
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"the gzip data is damaged or cut short ({error})") from error

    def check_unpacked(self, size: int) -> None:
        if size > (limit := self.limits.max_unpacked):
            raise InputError(f"it unpacks to over {limit:,} bytes; raise --max-unpacked")
