"""NumPy's .npy files, read by the band and never unpickled."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gridlake.base.errors import InputError
from gridlake.readers import sidecars
from gridlake.readers.builder import GridBuilder
from gridlake.readers.reading import check_size

_BAND_BYTES = 1 << 23


def _mapped(path: Path) -> "np.memmap[Any, Any]":
    try:
        with warnings.catch_warnings(action="ignore"):
            array: np.memmap[Any, Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except OSError:
        raise
    except Exception as error:  # the header is a Python literal, and can fail in as many ways
        cause = "the array is damaged, cut short, or of objects (nothing is unpickled)"
        raise InputError(f"{cause}: {error}".splitlines()[0]) from error
    if array.offset + array.nbytes != path.stat().st_size:
        raise InputError("more bytes follow the array; keep one array to a file")
    return array


def read(path: Path, builder: GridBuilder) -> None:
    array = _mapped(path)
    shape, kind = array.shape, array.dtype
    is_text = kind.kind in "SU" and kind.itemsize > 0
    if not is_text and not (kind.kind in "biuf" and kind.itemsize <= 8):
        raise InputError(f"the array holds {kind}; save numbers or text")
    if len(shape) == 3 and 1 in (shape[0], shape[2]):  # one band, or one channel of a picture
        shape = shape[1:] if shape[0] == 1 else shape[:2]
    if len(shape) != 2 or min(shape) < 1:
        raise InputError(f"the array has shape {shape}, but a grid has rows and columns")
    check_size(shape[0], shape[1], builder.reading.limits)
    recode = None
    if values := sidecars.values_of_codes(builder.reading):
        recode = builder.symbols.encode(pl.Series(values), lambda cause, _: InputError(cause), str)
    else:
        builder.take_type(kind)
    step = max(1, _BAND_BYTES // (shape[1] * kind.itemsize))
    for top in range(0, shape[0], step):
        # Mapped anew, so that the pages of earlier bands leave the memory.
        band = np.array(_mapped(path).reshape(shape)[top : top + step], order="C")
        if kind.kind == "U" and band.view(f"{kind.str[0]}u4").max() > 0x10FFFF:
            raise InputError("the array's text is not Unicode")
        try:
            codes = builder.symbols.encode_array(band, top) if recode is None else recode[band]
            builder.spool.append(codes)
        except UnicodeError as error:
            raise InputError("the array's bytes are not text; save it as str") from error
