"""A text file in any encoding: a sample to judge it by, its lines in chunks, and their fields."""

import codecs
import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import chain, islice, tee
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base.encoding import decoded
from gridlake.base.errors import InputError
from gridlake.base.text import counted, quoted
from gridlake.readers import formats
from gridlake.readers.reading import Reading

_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f]")
_INVISIBLE = re.compile("[\ufeff\u200b\u2060]")
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_SPACE = re.compile("[\xa0\u2000-\u200a\u1680\u202f\u205f\u3000]")

# Bytes that do not decode become this control character, which is then refused with its position.
_UNDECODED = b"\x18"
codecs.register_error("gridlake", lambda error: (_UNDECODED.decode(), error.end))
NUMBER = re.compile(r"[+-]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d{1,3})?|inf|infinity)", re.I | re.A)
MISSING = re.compile(r"[+-]?nan|n/?a|#n/a|null|", re.I)
# A line that starts with a spreadsheet's error, such as #DIV/0! or #N/A, is a row.
COMMENT = r"#(?![A-Z/0]+[!?]|N/A)"
# Almost surely a comment, although a row can start with a wall or with a colour such as #fff.
PROSE = re.compile(r'\s*"?#(?![0-9a-f]{3,8}\b)( \w\W+\w|.* \w\w)', re.I)
_FENCE = re.compile(r"\s*```+[\w+-]*\s*")
_SAMPLE_BYTES = 2_000_000
_MOST_NOTES = 10


class Line(NamedTuple):
    number: int
    text: str


class Chunk(NamedTuple):
    first: int  # the number of its first line
    data: bytes  # ends with a newline

    def texts(self) -> list[str]:
        return self.data.decode().split("\n")[:-1]

    def lines(self) -> list[Line]:
        return [Line(number, text) for number, text in enumerate(self.texts(), self.first)]

    def error(self, cause: str, offset: int) -> InputError:
        before = self.data[self.data.rfind(b"\n", 0, offset) + 1 : offset]
        line = self.first + self.data.count(b"\n", 0, offset)
        return InputError(cause, line, len(before.decode(errors="replace")) + 1)


def _as_utf8(reading: Reading, encoding: str | None) -> Iterator[bytes]:
    """A large file is decoded as a stream, in the encoding of its first block that is not ASCII."""
    blocks = reading.blocks()
    for block in blocks:
        if encoding is None:
            if block.isascii():
                yield block
                continue
            decoding = decoded(block)
            encoding = decoding.encoding
            if decoding.is_a_guess:
                reading.notes.append(
                    f"it was read as {encoding.title()}; if its letters differ, give --encoding"
                )
        reading.form["encoding"] = encoding
        try:
            for text in codecs.iterdecode(chain([block], blocks), encoding, "gridlake"):
                yield text.encode()
        except UnicodeError as error:
            raise InputError(f"it is not {encoding} text ({error}); see --encoding") from error


def _whole_lines(blocks: Iterator[bytes], longest: int) -> Iterator[Chunk]:
    rest, number = b"", 1
    for block in blocks:
        data = rest + block
        # A last CR waits, in case its LF opens the next block.
        held = b"\r" if data.endswith(b"\r") else b""
        if b"\r" in data:
            # Windows makes CR CR LF of a CR LF that is written in text mode.
            data = data.removesuffix(held).replace(b"\r\r\n", b"\n")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = data.rfind(b"\n") + 1
        if len(data) > longest:
            for at, line in enumerate(data.split(b"\n"), number):
                if len(line) > longest:
                    cause = f"the line is over {longest:,} bytes long; raise --max-line-length"
                    raise InputError(cause, at)
        rest = data[end:] + held
        if end:
            yield Chunk(number, data[:end])
            number += int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))
    if rest := rest.rstrip(b"\r\x1a"):  # DOS ends a file with Ctrl-Z
        yield Chunk(number, rest + b"\n")


def _refuse_binary(chunk: Chunk) -> None:
    codes = np.frombuffer(chunk.data, np.uint8)
    only_newlines = np.count_nonzero(codes < 32) == np.count_nonzero(codes == 10)
    if not only_newlines and (control := _CONTROL.search(chunk.data)):
        if control[0] == _UNDECODED:
            cause = "the file is binary or mixes encodings; save it as UTF-8, or give --encoding"
        else:
            cause = f"byte 0x{control[0].hex()} makes this a binary file, not text. For UTF-16 "
            cause += "with no byte order mark, give --encoding utf-16-le or -be. For a raster, "
            cause += "install the extra 'geo' and give --input-format raster"
        raise chunk.error(cause, control.start())


def _plain(chunk: Chunk) -> Chunk:
    """The chunk with ordinary spaces, and with no characters that cannot be seen."""
    if chunk.data.isascii():
        return chunk
    text = _SPACE.sub(" ", _INVISIBLE.sub("", chunk.data.decode()))
    chunk = Chunk(chunk.first, text.encode())
    if line_break := _LINE_BREAK.search(text):
        cause = f"U+{ord(line_break[0]):04X} stands for a line break; save the file as plain text"
        raise chunk.error(cause, len(text[: line_break.start()].encode()))
    return chunk


def exact_chunks(reading: Reading, encoding: str | None) -> Iterator[Chunk]:
    """The text as it stands, but for its encoding and the ends of its lines."""
    for chunk in _whole_lines(_as_utf8(reading, encoding), reading.limits.max_line_length):
        _refuse_binary(chunk)
        yield chunk


def chunks(reading: Reading, encoding: str | None) -> Iterator[Chunk]:
    """The text in whole lines, with ordinary spaces and without invisible characters."""
    return map(_plain, exact_chunks(reading, encoding))


def are_numbers(values: Iterable[str]) -> bool:
    """Whether each value is a number, or a way of saying that one is missing."""
    return all(NUMBER.fullmatch(value) or MISSING.fullmatch(value) for value in values)


def as_number(text: str | None) -> float:
    """The number that a text spells, or NaN if it spells none."""
    return float(text.replace(",", ".")) if text and NUMBER.fullmatch(text) else math.nan


def split(line: Line, separator: str) -> list[str]:
    """One line's fields, unquoted and trimmed."""
    if '"' not in line.text:
        if separator == " ":
            return line.text.split()
        return [field.strip() for field in line.text.split(separator)]
    text = line.text.strip() if separator == " " else line.text.rstrip(" ")
    try:
        fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        cause = f"the quotes do not pair up ({error})"
        raise InputError(cause, line.number, line.text.rfind('"') + 1) from error
    return [field.strip() for field in fields]


def _joined(lines: Iterator[Line], separator: str, width: int) -> list[Line]:
    """The next record as one line. Lines that make none stay apart, and `split` refuses them."""
    lines, again = tee(lines)
    texts = (line.text for line in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        next(reader)
    except csv.Error:
        return list(islice(again, reader.line_num))
    taken = list(islice(again, reader.line_num))
    # In two lines that are each as wide as a row, the quotes may be ditto marks or cells.
    if taken[0].text.count(separator) == taken[-1].text.count(separator) == width - 1 > 0:
        return taken
    return [Line(taken[0].number, "\n".join(line.text for line in taken))]


def records(lines: Iterator[Line], separator: str) -> Iterator[Line]:
    """A table's lines, header first, with those joined between which a quoted field goes on."""
    header = _joined(lines, separator, 0)
    yield from header
    width = header[0].text.count(separator) + 1
    for line in lines:
        if '"' in line.text and line.text.count('"') % 2 and not PROSE.match(line.text):
            yield from _joined(chain([line], lines), separator, width)
        else:
            yield line


def column_of(line: Line, separator: str, field: int) -> int:
    """Where a line's field (from 0) starts; just past its end if it has too few."""
    pattern = r'"[^"]*"|\S+' if separator == " " else rf'(?:^|(?<=[{separator}])) *("[^"]*")?'
    at, past = 0, 0
    for match in re.finditer(pattern, line.text):
        if match.start() >= past:
            if at == field:
                return match.start() + len(match[0]) - len(match[0].lstrip(" ")) + 1
            at, past = at + 1, max(match.end(), match.start() + 1)
    return len(line.text.rstrip()) + 1


@dataclass(frozen=True)
class Fields:
    """Every field of some lines, in order. They may still have spaces around them."""

    lines: list[Line]
    separator: str
    values: pl.Series
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, lines: list[Line], separator: str) -> "Fields":
        texts = [line.text for line in lines]
        if any('"' in text for text in texts):
            rows = pl.Series([split(line, separator) for line in lines], dtype=pl.List(pl.String))
        else:
            if separator == " ":
                texts = [
                    " ".join(t.split()) if "  " in t or "\t" in t else t.strip() for t in texts
                ]
            rows = pl.Series(texts, dtype=pl.String).str.split(separator)
        counts = rows.list.len().to_numpy().astype(np.int64)
        return cls(lines, separator, rows.explode(), counts)

    def error(self, cause: str, index: int) -> InputError:
        """An error at the `index`-th of all the fields."""
        ends = np.cumsum(self.counts)
        at = int(np.searchsorted(ends, index, side="right"))
        field = index - int(ends[at] - self.counts[at])
        line = self.lines[at]
        return InputError(cause, line.number, column_of(line, self.separator, field))

    def require(self, width: int, hint: str = "") -> None:
        """Raise InputError for the first line that does not have `width` fields."""
        is_ragged = self.counts != width
        if is_ragged.any():
            at = is_ragged.argmax()
            line, count = self.lines[at], int(self.counts[at])
            column = column_of(line, self.separator, min(count, width))
            raise ragged(count, width, line.number, column, hint)


def ragged(count: int, width: int, line: int, column: int, hint: str = "") -> InputError:
    cause = f"ragged row: it has {counted(count, 'cell')} where others have {width}{hint}"
    return InputError(cause, line, column)


def _filled_lines(chunks: Iterable[Chunk], seen: list[Chunk]) -> Iterator[Line]:
    for chunk in chunks:
        if not chunk.data.isspace():
            seen.append(chunk)
            for number, line in enumerate(BytesIO(chunk.data), chunk.first):
                if not line.isspace():
                    yield Line(number, line.removesuffix(b"\n").decode())


class Text:
    """A text file: a sample of its first lines, and all its lines to be read once."""

    def __init__(self, reading: Reading, encoding: str | None, sample_lines: int = 64) -> None:
        self.reading = reading
        self.sample: list[Line] = []  # with no blank lines; comments come on top of its number
        formats.refuse_foreign(reading.head())
        coming = chunks(reading, encoding)
        seen: list[Chunk] = []
        count = size = 0
        for line in _filled_lines(coming, seen):
            self.sample.append(line)
            size += len(line.text)
            if not PROSE.match(line.text):
                count += 1
            if count >= sample_lines or (len(self.sample) >= 16 and size > _SAMPLE_BYTES):
                break
        if not self.sample:
            raise InputError("the file is empty", 1, 1)
        self._chunks = chain(seen, coming)
        self._is_fenced = self._leave_out_fence()

    def _leave_out_fence(self) -> bool:
        """Take a Markdown fence, and what follows its end, out of the sample."""
        sample = self.sample
        fences = [at for at, line in enumerate(sample) if _FENCE.fullmatch(line.text)]
        # Backticks that are as wide as their neighbours are cells.
        if not fences or len({len(line.text.strip()) for line in sample}) == 1:
            return False
        inside = sample[fences[0] + 1 : fences[1] if len(fences) > 1 else None]
        if not inside:
            raise InputError("this Markdown fence has nothing in it", sample[fences[0]].number, 1)
        self.sample = sample[: fences[0]] + inside
        return True

    def note_skipped(self, lines: Iterable[Line]) -> None:
        notes = self.reading.notes
        for line in lines:
            if len(notes) < _MOST_NOTES:
                notes.append(f"skipped line {line.number}, {quoted(line.text.strip())}")
            elif not notes[-1].startswith("skipped more"):
                notes.append(f"skipped more such lines, from line {line.number} on")

    def chunks_from(self, number: int) -> Iterator[Chunk]:
        """The chunks from line `number` to the end of the file, or of the Markdown fence."""
        for chunk in self._chunks:
            if chunk.first < number:
                parts = chunk.data.split(b"\n", number - chunk.first)
                chunk = Chunk(chunk.first + len(parts) - 1, parts[-1])
            closing = re.search(rb"(?m)^[ \t]*```+[ \t]*$", chunk.data) if self._is_fenced else None
            if data := chunk.data[: closing.start()] if closing else chunk.data:
                yield Chunk(chunk.first, data)
            if closing:
                line = chunk.first + data.count(b"\n")
                for after in chain([Chunk(line, chunk.data[closing.end() :])], self._chunks):
                    if more := re.search(rb"\S", after.data):
                        cause = "text follows the Markdown fence; keep one block"
                        raise after.error(cause, more.start())

    def lines_from(self, number: int) -> Iterator[Line]:
        return chain.from_iterable(chunk.lines() for chunk in self.chunks_from(number))

    def rows(
        self, lines: list[Line], padding: str, is_comment: Callable[[str], object]
    ) -> list[Line]:
        """The lines without their comments, and without those that hold only padding."""
        lines = [line for line in lines if line.text.strip(padding)]
        comments = {line for line in lines if "#" in line.text and is_comment(line.text)}
        self.note_skipped(sorted(comments))
        return [line for line in lines if line not in comments] if comments else lines
