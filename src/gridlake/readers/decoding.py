"""From bytes in any encoding, with any line ends, to chunks of whole UTF-8 lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from gridlake.base.errors import InputError
from gridlake.readers.reading import BLOCK, Reading

# Their names in `runs.form`. Any other file is read as UTF-8, and refused where it is not that.
_ENCODINGS: dict[str | None, str] = {
    "utf-16le": "utf-16",
    "utf-16be": "utf-16",
    "utf-32le": "utf-32",
    "utf-32be": "utf-32",
    "windows-1252": "windows-1252",
}
_NOT_ASCII = bytes(range(128, 256))
_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f]")
_INVISIBLE = re.compile("[\ufeff\u200b\u2060]")
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_SPACE = re.compile("[\xa0\u2000-\u200a\u1680\u202f\u205f\u3000]")

# Bytes that do not decode become this control character, which is then refused with its position.
_UNDECODED = b"\x18"
codecs.register_error("gridlake", lambda error: (_UNDECODED.decode(), error.end))


class Line(NamedTuple):
    number: int
    text: str


class Chunk(NamedTuple):
    first: int  # the number of its first line
    data: bytes  # ends with a newline

    def lines(self) -> list[Line]:
        texts = self.data.decode().split("\n")[:-1]
        return [Line(number, text) for number, text in enumerate(texts, self.first)]

    def error(self, cause: str, offset: int) -> InputError:
        before = self.data[self.data.rfind(b"\n", 0, offset) + 1 : offset]
        line = self.first + self.data.count(b"\n", 0, offset)
        return InputError(cause, line, len(before.decode(errors="replace")) + 1)


def _inferred_encoding(block: bytes, reading: Reading) -> str:
    from bs4.dammit import UnicodeDammit  # slow to import, and most files are ASCII

    if len(block) >= BLOCK:
        block = block.rstrip(_NOT_ASCII)  # it may stop within a character
    # A byte order mark decides, or else the first of these that fits. Latin-1 fits anything.
    found = UnicodeDammit(block, user_encodings=["utf-8", "windows-1252", "latin-1"])
    encoding = _ENCODINGS.get(found.detector.sniffed_encoding or found.original_encoding, "utf-8")
    if encoding == "windows-1252":
        reading.notes.append("it was read as Windows-1252; if its letters differ, give --encoding")
    return encoding


def _as_utf8(reading: Reading, encoding: str | None) -> Iterator[bytes]:
    for block in (blocks := reading.blocks()):
        if encoding is None and block.isascii():
            yield block
            continue
        reading.form["encoding"] = encoding = encoding or _inferred_encoding(block, reading)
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
            data = data.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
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


def _plain(chunk: Chunk) -> Chunk:
    """The chunk with ordinary spaces, and with no characters that cannot be seen."""
    codes = np.frombuffer(chunk.data, np.uint8)
    only_newlines = np.count_nonzero(codes < 32) == np.count_nonzero(codes == 10)
    if not only_newlines and (control := _CONTROL.search(chunk.data)):
        if control[0] == _UNDECODED:
            cause = "the file is binary or mixes encodings; save it as UTF-8, or give --encoding"
        elif chunk.data.count(0) > len(chunk.data) // 3 and b"\n\0" in chunk.data:
            cause = "it may be UTF-16 with no byte order mark; give --encoding utf-16-le or -be"
        else:
            cause = f"byte 0x{control[0].hex()} makes this a binary file, not text. For a raster, "
            cause += "install the extra 'geo' and give --input-format raster"
        raise chunk.error(cause, control.start())
    if chunk.data.isascii():
        return chunk
    text = _SPACE.sub(" ", _INVISIBLE.sub("", chunk.data.decode()))
    chunk = Chunk(chunk.first, text.encode())
    if found := _LINE_BREAK.search(text):
        cause = f"U+{ord(found[0]):04X} stands for a line break; save the file as plain text"
        raise chunk.error(cause, len(text[: found.start()].encode()))
    return chunk


def chunks(reading: Reading, encoding: str | None) -> Iterator[Chunk]:
    return map(_plain, _whole_lines(_as_utf8(reading, encoding), reading.limits.max_line_length))
