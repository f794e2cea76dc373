"""One file while it is being read, and the scratch file for the rows of integers that it gives."""

import errno
import gzip
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gridlake.base.errors import InputError
from gridlake.base.threads import checkpoint
from gridlake.spec.options import Limits

BLOCK = 1 << 20
HEAD = 1024  # the bytes by which GDAL knows a format
_LASTING = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ELOOP, errno.ENXIO)
_REST_OF_A_CHARACTER = re.compile(rb"\A[\x80-\xbf]{0,3}")  # in UTF-8
_LONGEST_SIDE = 500_000_000  # three rows of a band must fit a 32-bit index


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
    """A file that is being read, with its limits and what has been learnt of it so far."""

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
                    if b"\0" not in block:  # end with a line, or else with a whole character
                        block += file.readline(16 * size)
                        block += file.read(len(_REST_OF_A_CHARACTER.findall(file.peek(3))[0]))
                    if packed:
                        self.check_unpacked(file.tell())
                    yield block
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"the gzip data is damaged or cut short ({error})") from error

    def check_unpacked(self, size: int) -> None:
        if size > (limit := self.limits.max_unpacked):
            raise InputError(f"it unpacks to over {limit:,} bytes; raise --max-unpacked")


@contextmanager
def faults_in(file: object) -> Iterator[None]:
    """Name the file in the block's errors. It is for one that goes with the input, as zones do."""
    try:
        with lasting_faults():
            yield
    except InputError as error:
        error.file = str(file)
        raise


def check_size(height: int, width: int, limits: Limits) -> None:
    if height * width > limits.max_cells:
        cause = f"{height:,} x {width:,} cells are over the limit of {limits.max_cells:,}"
        raise InputError(f"{cause}; raise --max-cells")
    if max(height, width) > _LONGEST_SIDE:
        raise InputError(f"no side can be longer than {_LONGEST_SIDE:,} cells")


class Rows(Protocol):
    """A grid of codes, of which any rows can be had."""

    @property
    def height(self) -> int: ...

    @property
    def width(self) -> int: ...

    def rows(self, top: int, bottom: int) -> NDArray[Any]: ...


@dataclass
class Spool:
    """A scratch file of codes, to which rows are appended and from which any can be read."""

    path: Path
    limits: Limits
    height: int = 0
    width: int = 0
    _size: int = 0
    # Top row, bottom row, type and offset. Each block keeps the narrow type that it came in.
    _blocks: list[tuple[int, int, np.dtype[Any], int]] = field(default_factory=list)

    def append(self, rows: NDArray[Any]) -> None:
        checkpoint()
        top, self.width = self.height, rows.shape[1]
        self.height += len(rows)
        check_size(self.height, self.width, self.limits)
        with self.path.open("ab" if top else "wb") as file:
            file.write(np.ascontiguousarray(rows).data)
        self._blocks.append((top, self.height, rows.dtype, self._size))
        self._size += rows.nbytes

    def rows(self, top: int, bottom: int) -> NDArray[Any]:
        kind = np.result_type(*{block[2] for block in self._blocks})
        codes = np.empty((bottom - top, self.width), kind)
        with self.path.open("rb") as file:
            for start, end, stored, offset in self._blocks:
                first, last = max(start, top), min(end, bottom)
                if first < last:
                    file.seek(offset + (first - start) * self.width * stored.itemsize)
                    data = file.read((last - first) * self.width * stored.itemsize)
                    shape = (last - first, self.width)
                    codes[first - top : last - top] = np.frombuffer(data, stored).reshape(shape)
        return codes
