"""NumPy's .npy files, read by the band and never unpickled."""

import os
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from gridlake.errors import InputError
from gridlake.readers.builder import GridBuilder
from gridlake.readers.spool import check_size

_BAND_BYTES = 1 << 23


def _header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            if npy_format.read_magic(file) == (1, 0):
                return npy_format.read_array_header_1_0(file)
            return npy_format.read_array_header_2_0(file)
    except OSError:
        raise
    except Exception as error:  # the header is a Python literal, and can fail in as many ways
        raise InputError(f"this is no readable .npy file ({error})".splitlines()[0]) from error


def read(path: Path, builder: GridBuilder) -> None:
    with path.open("rb") as file:
        shape, by_column, kind = _header(file)
        size = kind.itemsize
        if not (kind.kind in "SU" and size) and not (kind.kind in "biuf" and size <= 8):
            raise InputError(f"the array holds {kind}; save numbers or text (nothing is unpickled)")
        if len(shape) == 3 and shape[0] == 1:  # as rasterio reads one band
            shape = shape[1:]
        if len(shape) != 2 or min(shape) < 1:
            raise InputError(f"the array has shape {shape}, but a grid has rows and columns")
        height, width = shape
        check_size(height, width, builder.limits)
        start = file.tell()
        if (held := os.fstat(file.fileno()).st_size - start) != height * width * size:
            raise InputError(f"the header says {height} x {width} {kind}, but {held} bytes follow")

        step = max(1, _BAND_BYTES // (width * size))
        for top in range(0, height, step):
            rows = min(step, height - top)
            if by_column:
                offsets = range(start + top * size, start + held, height * size)
                data = b"".join(os.pread(file.fileno(), rows * size, at) for at in offsets)
            else:
                data = file.read(rows * width * size)
            if kind.kind == "U" and np.frombuffer(data, f"{kind.str[0]}u4").max() > 0x10FFFF:
                raise InputError("the array's text is not Unicode")
            band = np.frombuffer(data, kind).reshape((rows, width), order="F" if by_column else "C")
            try:
                builder.spool.append(builder.symbols.encode_array(band, top))
            except UnicodeError as error:
                raise InputError("the array's bytes are not text; save it as str") from error
