"""A text file: a sample of its first lines to judge it by, and then all of its lines."""

import re
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from itertools import chain

from gridlake.base.errors import InputError
from gridlake.base.terminal import quoted
from gridlake.readers import decoding, formats
from gridlake.readers.decoding import Chunk, Line
from gridlake.readers.reading import Reading

# Almost surely a comment, although a row can start with a wall or with a colour such as #fff.
PROSE = re.compile(r'\s*"?#(?![0-9a-f]{3,8}\b)( \w\W+\w|.* \w\w)', re.I)
_FENCE = re.compile(r"\s*```+[\w+-]*\s*")
_SAMPLE_BYTES = 2_000_000
_MOST_NOTES = 10


def _filled_lines(chunks: Iterable[Chunk], seen: list[Chunk]) -> Iterator[Line]:
    for chunk in chunks:
        if not chunk.data.isspace():
            seen.append(chunk)
            for number, line in enumerate(BytesIO(chunk.data), chunk.first):
                if not line.isspace():
                    yield Line(number, line.removesuffix(b"\n").decode())


class Text:
    def __init__(self, reading: Reading, encoding: str | None, sample_lines: int = 64) -> None:
        self.reading = reading
        self.sample: list[Line] = []  # with no blank lines; comments come on top of its number
        formats.refuse_foreign(reading.head())
        chunks = decoding.chunks(reading, encoding)
        seen: list[Chunk] = []
        count = size = 0
        for line in _filled_lines(chunks, seen):
            self.sample.append(line)
            count, size = count + (not PROSE.match(line.text)), size + len(line.text)
            if count >= sample_lines or (len(self.sample) >= 16 and size > _SAMPLE_BYTES):
                break
        if not self.sample:
            raise InputError("the file is empty", 1, 1)
        self._chunks = chain(seen, chunks)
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

    def rows(self, chunk: Chunk, padding: str, is_comment: Callable[[str], object]) -> list[Line]:
        """A chunk's lines, without its comments and those that hold only padding."""
        lines = [line for line in chunk.lines() if line.text.strip(padding)]
        if b"#" not in chunk.data:
            return lines
        comments = {line for line in lines if is_comment(line.text)}
        self.note_skipped(sorted(comments))
        return [line for line in lines if line not in comments]
