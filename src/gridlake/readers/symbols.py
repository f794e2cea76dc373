"""A grid's distinct values, each under a small integer code. Code 0 is no-data."""

import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base.errors import InputError
from gridlake.options.settings import Limits
from gridlake.readers.fields import NUMBER

Check = Callable[[str], str | None]
"""Gives the cause for which a value is refused, if there is one."""

ErrorLocator = Callable[[str, int], InputError]
"""Makes the error for a cause at an index of what is being encoded."""


def plain_number(text: str) -> str:
    """One spelling for each number: 1 for 1.0, 01, 1e0 and 1,0."""
    if not NUMBER.fullmatch(text):
        return text
    number = Decimal(text.replace(",", "."))
    if number.is_finite() and number == number.to_integral_value() and number.adjusted() < 20:
        return str(int(number))
    return repr(float(number)) if abs(float(number)) < 1e20 else f"{number.normalize():e}".lower()


class Symbols:
    def __init__(self, limits: Limits, checks: list[Check]) -> None:
        self.limits = limits
        self.checks = checks
        self.codes = {"": 0}
        self._byte_codes: dict[int, int] = {}

    def _code(self, text: str, locate: Callable[[str], InputError]) -> int:
        if len(text) > (longest := self.limits.max_value_length):
            raise locate(f"the value is over {longest:,} characters long; raise --max-value-length")
        text = unicodedata.normalize("NFC", text)  # an accent may be saved apart from its letter
        if (code := self.codes.get(text)) is None:
            for check in self.checks:
                if cause := check(text):
                    raise locate(cause)
            if (code := len(self.codes)) > self.limits.max_values:
                limit = self.limits.max_values
                raise locate(f"there are over {limit:,} different values; raise --max-values")
            self.codes[text] = code
        return code

    def encode(
        self, values: pl.Series, locate: ErrorLocator, spell: Callable[[Any], str] = str.strip
    ) -> NDArray[Any]:
        distinct = values.unique(maintain_order=True)

        def code(value: Any) -> int:
            return self._code(
                spell(value), lambda cause: locate(cause, values.index_of(value) or 0)
            )

        codes = pl.Series([code(value) for value in distinct], dtype=pl.UInt32)
        coded = values.replace_strict(distinct, codes, return_dtype=pl.UInt32)
        return coded.to_numpy().astype(np.min_scalar_type(len(self.codes) - 1))

    def encode_bytes(
        self, data: bytes, locate: ErrorLocator, spell: Callable[[int], str] = chr
    ) -> NDArray[Any]:
        """The same for values of one byte, which need no hashing."""
        known = self._byte_codes

        def learn(byte: int) -> None:
            known[byte] = self._code(spell(byte), lambda cause: locate(cause, data.index(byte)))

        fresh = data.translate(None, bytes(known))
        while fresh:
            for byte in dict.fromkeys(fresh[:1024]):
                learn(byte)
            fresh = fresh.translate(None, bytes(known))
        lookup = [known.get(byte, 0) for byte in range(256)]
        if max(lookup) > 255:
            return np.array(lookup, np.uint16)[np.frombuffer(data, np.uint8)]
        return np.frombuffer(data.translate(bytes(lookup)), np.uint8)

    def encode_array(self, array: NDArray[Any], top: int, left: int = 0) -> NDArray[Any]:
        """Encode a window of a binary raster, whose first cell is at `top` and `left`."""

        def locate(cause: str, index: int) -> InputError:
            row, col = divmod(index, array.shape[1])
            return InputError(f"row {top + row}, col {left + col}: {cause}")

        flat = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).ravel()
        if flat.dtype.kind in "SU":
            return self.encode(pl.Series(flat.astype(str)), locate).reshape(array.shape)
        bits = np.dtype(f"u{flat.itemsize}")

        def spell(pattern: int) -> str:
            value = np.array(pattern, bits).view(flat.dtype)[()]
            return str(int(value) if flat.dtype.kind == "b" else value)

        if flat.itemsize == 1:
            return self.encode_bytes(flat.tobytes(), locate, spell).reshape(array.shape)
        return self.encode(pl.Series(flat.view(bits)), locate, spell).reshape(array.shape)
