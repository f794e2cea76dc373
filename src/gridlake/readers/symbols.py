"""Turning cells into integer codes, which are all that the readers keep. Code 0 is no-data."""

import math
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base.errors import InputError
from gridlake.readers.text import as_number
from gridlake.spec.column_types import FLOATS, is_number
from gridlake.spec.options import Limits

Check = Callable[[str], str | None]
"""Gives the cause for which a value is refused, if there is one."""

ErrorLocator = Callable[[str, int], InputError]
"""Makes the error for a cause at an index of what is being encoded."""

_EXACT_DIGITS = 15  # of a double
_OVER_FLOAT32 = np.float64(3.41e38)
_UNSCALED = (Decimal(1), Decimal(0))
_VALUES_OF_16_BITS = 1 << 16
_WIDE_INTEGERS = {"bigint": pl.Int64, "ubigint": pl.UInt64}
_NEARLY_THE_LARGEST_FLOAT32 = 3.4e38  # tools round that favourite no-data value in different ways


@dataclass(frozen=True)
class Numbers:
    """A file of numbers, whose codes count up from `first_code`."""

    path: Path
    kind: "np.dtype[Any]"
    first_code: int
    scale_and_offset: tuple[Decimal, Decimal] = _UNSCALED

    def of(self, codes: NDArray[Any]) -> pl.Series:
        """The number of each code, and null for the codes of other values."""
        places = codes.astype(np.int64) - self.first_code
        numbers = np.asarray(np.memmap(self.path, self.kind, "r").take(places, mode="clip"))
        if self.scale_and_offset != _UNSCALED:
            # In whole numbers until the one division, so that 3 with a scale of 0.1 is 0.3.
            scale, offset = self.scale_and_offset
            unit = math.lcm(scale.as_integer_ratio()[1], offset.as_integer_ratio()[1])
            numbers = (numbers.astype(float) * float(scale * unit) + float(offset * unit)) / unit
        is_other = codes < self.first_code
        if is_other.any():
            return pl.Series(numbers).set(pl.Series(is_other), None)
        return pl.Series(numbers)


class Symbols:
    """Gives each distinct value a code, as it first comes."""

    keeps_all_digits = False  # of a number, also those that a double would lose

    def __init__(self, limits: Limits, checks: list[Check]) -> None:
        self.limits = limits
        self.checks = checks
        self.codes = {"": 0}
        self._byte_codes: dict[int, int] = {}

    @property
    def code_type(self) -> "np.dtype[Any]":
        """A type that holds all the codes so far."""
        return np.min_scalar_type(len(self.codes))

    @property
    def numbers(self) -> Numbers | None:
        """The numbers that have a code of their own, and so are not among the `codes`."""
        return None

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
        """The code of each value. `locate` makes the error for one that is refused."""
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
        """As `encode`, for values of one byte, which need no hashing."""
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


class NumberSymbols(Symbols):
    """For a grid of numbers, which may all differ. Each cell gets a code of its own.

    Words, and the numbers that may mark no-data, still share codes, and so follow the usual rules.
    """

    def __init__(
        self,
        limits: Limits,
        checks: list[Check],
        path: Path,
        value_type: str,
        markers: Callable[[], Iterable[str]],
    ) -> None:
        """`markers` gives the values that may mark no-data, once the first cells have come."""
        # The numbers of a narrow type share codes too, and there is room for them all.
        most_shared = max(limits.max_values, _VALUES_OF_16_BITS)
        super().__init__(replace(limits, max_values=most_shared), checks)
        self.path, self.markers = path, markers
        self.wide_integer = _WIDE_INTEGERS.get(value_type)
        self.keeps_all_digits = value_type not in FLOATS
        self.first_code = self.next_code = most_shared + 1
        self.kind = np.dtype(float)
        path.write_bytes(b"")

    @property
    def code_type(self) -> "np.dtype[Any]":
        return np.promote_types(np.uint32, np.min_scalar_type(self.next_code))

    @property
    def numbers(self) -> Numbers | None:
        has_some = self.next_code > self.first_code
        return Numbers(self.path, self.kind, self.first_code) if has_some else None

    @cached_property
    def _markers(self) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            return np.array([as_number(marker) for marker in self.markers()], np.float32)

    def _must_share(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """Which of some numbers may be no-data. As a float32, a marker may have been rounded."""
        with np.errstate(over="ignore"):
            rounded = numbers.astype(np.float32, copy=False)
        least, most = rounded.min(), rounded.max()
        if max(-least, most) < _NEARLY_THE_LARGEST_FLOAT32:  # and none is NaN
            return np.isin(rounded, [marker for marker in self._markers if least <= marker <= most])
        is_largest = (abs(rounded) >= _NEARLY_THE_LARGEST_FLOAT32) & (abs(numbers) < _OVER_FLOAT32)
        return np.asarray(np.isin(rounded, self._markers) | is_largest | ~np.isfinite(numbers))

    def _own_codes(self, numbers: NDArray[Any]) -> NDArray[Any]:
        first, self.kind = self.next_code, numbers.dtype
        self.next_code += len(numbers)
        with self.path.open("ab") as file:
            file.write(numbers.data)
        return np.arange(first, self.next_code, dtype=self.code_type)

    def _parsed(self, texts: pl.Series) -> NDArray[Any]:
        """NaN for a text that is not plainly a number, or whose digits a double might not keep."""
        texts = texts.str.strip_chars()
        if texts.str.contains(",", literal=True).any():  # it is decimal, unless it marks thousands
            texts = texts.str.replace(r",(\d{1,2}|\d{4,})$", ".$1").str.replace(
                r"^([+-]?0?),", "$1."
            )
        numbers = texts.cast(pl.Float64, strict=False)
        if self.keeps_all_digits:
            is_long = texts.str.len_bytes() > _EXACT_DIGITS
            numbers = numbers.set(is_long | (numbers.abs() >= 10.0**_EXACT_DIGITS), None)
        return numbers.fill_null(np.nan).to_numpy()

    def encode(
        self, values: pl.Series, locate: ErrorLocator, spell: Callable[[Any], str] = str.strip
    ) -> NDArray[Any]:
        if values.dtype != pl.String:  # the bits of a narrow type, which has few values
            return super().encode(values, locate, spell)
        numbers = self._parsed(values)
        if self.wide_integer:  # which a double cannot hold
            integers = values.str.strip_chars().cast(self.wide_integer, strict=False)
            whole = pl.Series(np.where(numbers == np.floor(numbers), numbers, np.nan))
            integers = integers.fill_null(whole.cast(self.wide_integer, strict=False))
            codes, numbers = self._own_codes(integers.fill_null(0).to_numpy()), integers.to_numpy()
        else:
            codes = self._own_codes(numbers)
        if len(shared := np.flatnonzero(self._must_share(numbers))):
            codes[shared] = super().encode(
                values[shared], lambda cause, at: locate(cause, int(shared[at])), spell
            )
        return codes

    def encode_array(self, array: NDArray[Any], top: int, left: int = 0) -> NDArray[Any]:
        if array.dtype.kind not in "iuf" or array.itemsize <= 2:
            return super().encode_array(array, top, left)
        numbers = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).ravel()
        codes = self._own_codes(numbers)
        is_shared = self._must_share(numbers)
        if is_shared.any():
            codes[is_shared] = super().encode_array(numbers[None, is_shared], top, left)[0]
        return codes.reshape(array.shape)


def symbols_for(
    value_type: str,
    limits: Limits,
    checks: list[Check],
    scratch: Path,
    markers: Callable[[], Iterable[str]] = tuple,
) -> Symbols:
    """The encoder for cells that are to have some type of DuckDB's."""
    if is_number(value_type):
        return NumberSymbols(limits, checks, scratch / "numbers", value_type, markers)
    return Symbols(limits, checks)
