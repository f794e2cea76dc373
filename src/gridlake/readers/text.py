"""Text in any usual encoding and line ending, as chunks of whole UTF-8 lines."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gridlake.errors import InputError
from gridlake.options.settings import Limits

FENCE = re.compile(r"\s*```+[\w+-]*\s*")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FOREIGN = {
    b"PK\x03\x04": "a zip file or a workbook; save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file; save it as CSV or text",
    b"\x89PNG": "a PNG picture",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text; save it as plain text",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f]")
_INVISIBLE = re.compile("[\ufeff\u200b\u2060]")
_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_SPACE = re.compile("[\xa0\u2000-\u200a\u1680\u202f\u205f\u3000]")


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


def quoted(text: str) -> str:
    """A user's text, safe and short enough for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def _from_wide(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from (text.encode() for text in codecs.iterdecode(blocks, encoding))
    except UnicodeError as error:
        raise InputError(f"it starts as {encoding.upper()} text but does not go on so") from error


def _whole_lines(blocks: Iterable[bytes], limits: Limits) -> Iterator[Chunk]:
    rest, number = b"", 1
    for block in blocks:
        data = rest + block
        # A last CR waits, in case its LF opens the next block.
        held = b"\r" if data.endswith(b"\r") else b""
        if b"\r" in data:
            data = data.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = data.rfind(b"\n") + 1
        if len(data) > limits.max_line_length:
            for offset, line in enumerate(data.split(b"\n")):
                if len(line) > limits.max_line_length:
                    raise InputError(
                        f"the line is over {limits.max_line_length:,} bytes long; "
                        "raise --max-line-length",
                        number + offset,
                    )
        rest = data[end:] + held
        if end:
            yield Chunk(number, data[:end])
            number += int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))
    if rest := rest.rstrip(b"\r\x1a"):  # DOS ends a file with Ctrl-Z
        yield Chunk(number, rest + b"\n")


def _refuse_binary(chunk: Chunk) -> None:
    codes = np.frombuffer(chunk.data, np.uint8)
    if np.count_nonzero(codes < 32) != np.count_nonzero(codes == 10) and (
        found := _CONTROL.search(chunk.data)
    ):
        wide = chunk.data.count(0) > len(chunk.data) // 3
        hint = " (if it is UTF-16, save it with a byte order mark)" if wide else ""
        cause = f"byte 0x{found[0].hex()} makes this a binary file, not text{hint}"
        raise chunk.error(cause, found.start())


def _as_utf8(chunk: Chunk, form: dict[str, Any]) -> Chunk:
    """The first byte past ASCII settles the encoding."""
    if "encoding" not in form:
        some_utf8 = not chunk.data.decode(errors="ignore").isascii()
        form["encoding"] = "utf-8" if some_utf8 else "windows-1252"
    try:
        text = chunk.data.decode("cp1252" if form["encoding"] == "windows-1252" else "utf-8")
    except UnicodeDecodeError as error:
        cause = "the file is binary or mixes encodings; save it as UTF-8"
        raise chunk.error(cause, error.start) from error
    text = _SPACE.sub(" ", _INVISIBLE.sub("", text))
    chunk = Chunk(chunk.first, text.encode())
    if found := _LINE_BREAK.search(text):
        cause = f"U+{ord(found[0]):04X} stands for a line break; save the file as plain text"
        raise chunk.error(cause, len(text[: found.start()].encode()))
    return chunk


def chunks(blocks: Iterator[bytes], limits: Limits, form: dict[str, Any]) -> Iterator[Chunk]:
    """Decode a file. Its encoding goes into `form` unless it is plain ASCII."""
    head = next(blocks, b"")
    for start, kind in _FOREIGN.items():
        if head.startswith(start):
            raise InputError(f"this binary file is {kind}", 1, 1)
    if head.startswith(codecs.BOM_UTF8):
        head, form["encoding"] = head.removeprefix(codecs.BOM_UTF8), "utf-8"
    blocks = chain([head], blocks)
    if wide := next((name for mark, name in _MARKS if head.startswith(mark)), None):
        blocks, form["encoding"] = _from_wide(blocks, wide), wide
    for chunk in _whole_lines(blocks, limits):
        _refuse_binary(chunk)
        yield chunk if chunk.data.isascii() else _as_utf8(chunk, form)


def peek(chunks: Iterator[Chunk], count: int) -> tuple[list[Line], Iterator[Chunk]]:
    """About the first `count` lines that are not blank, and the chunks from the first of them."""
    seen: list[Chunk] = []
    sample: list[Line] = []
    size = 0
    for chunk in chunks:
        if chunk.data.isspace():
            continue
        seen.append(chunk)
        for found in _filled_lines(chunk):
            sample.append(found)
            size += len(found.text)
            if len(sample) >= count or (len(sample) >= 16 and size > 2_000_000):
                return sample, chain(seen, chunks)
    if not sample:
        raise InputError("the file is empty", 1, 1)
    return sample, iter(seen)


def _filled_lines(chunk: Chunk) -> Iterator[Line]:
    number, at = chunk.first, 0
    for found in re.finditer(rb"[^\n]+", chunk.data):
        number, at = number + found.start() - at, found.end()
        if not found[0].isspace():
            yield Line(number, found[0].decode())


def unfenced(sample: list[Line]) -> tuple[list[Line], bool]:
    """The sample without a Markdown fence or what follows its end, and whether it had one."""
    fences = [at for at, line in enumerate(sample) if FENCE.fullmatch(line.text)]
    # Backticks that are as wide as their neighbours are cells.
    if not fences or len({len(line.text.strip()) for line in sample}) == 1:
        return sample, False
    inside = sample[fences[0] + 1 : fences[1] if len(fences) > 1 else None]
    if not inside:
        raise InputError("this Markdown fence has nothing in it", sample[fences[0]].number, 1)
    return sample[: fences[0]] + inside, True


def starting_at(chunks: Iterator[Chunk], number: int, fenced: bool) -> Iterator[Chunk]:
    """The chunks from line `number` to the end of the file, or of the Markdown fence."""
    for chunk in chunks:
        if chunk.first < number:
            parts = chunk.data.split(b"\n", number - chunk.first)
            chunk = Chunk(chunk.first + len(parts) - 1, parts[-1])
        closing = re.search(rb"(?m)^[ \t]*```+[ \t]*$", chunk.data) if fenced else None
        if closing is None:
            if chunk.data:
                yield chunk
            continue
        if closing.start():
            yield Chunk(chunk.first, chunk.data[: closing.start()])
        line = chunk.first + chunk.data.count(b"\n", 0, closing.start())
        for after in chain([Chunk(line, chunk.data[closing.end() :])], chunks):
            if more := re.search(rb"\S", after.data):
                raise after.error("text follows the Markdown fence; keep one block", more.start())
