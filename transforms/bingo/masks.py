"""Winning shapes, drawn with X and . and separated by blank lines."""

from pathlib import Path

from gridlake.base.errors import InputError
from gridlake.base.terminal import quoted
from gridlake.options.settings import Limits
from gridlake.readers import decoding
from gridlake.readers.decoding import Line
from gridlake.readers.fields import ragged
from gridlake.readers.reading import Reading

_BETWEEN_CELLS = str.maketrans("", "", ' \t,;"')


def _shape(lines: list[Line]) -> list[str]:
    rows = [line.text.translate(_BETWEEN_CELLS).upper() for line in lines]
    for line, row in zip(lines, rows, strict=True):
        for column, char in enumerate(line.text, 1):
            if char.translate(_BETWEEN_CELLS) not in "Xx.":
                raise InputError(f"{quoted(char)} is not X or .", line.number, column)
        if len(row) != len(rows[0]):
            raise ragged(len(row), len(rows[0]), line.number, 1)
    if "X" not in "".join(rows):
        raise InputError("the shape has no X", lines[0].number, 1)
    return rows


def read_masks(path: Path, limits: Limits) -> list[list[str]]:
    groups: list[list[Line]] = [[]]
    try:
        for chunk in decoding.chunks(Reading(path, limits), None):
            for line in chunk.lines():
                cells = line.text.translate(_BETWEEN_CELLS)
                if cells and not line.text.lstrip().startswith(("# ", "```")):
                    groups[-1].append(line)
                elif groups[-1]:
                    groups.append([])
        if not groups[0]:
            raise InputError("the file holds no shape", 1, 1)
        return [_shape(group) for group in groups if group]
    except InputError as error:
        error.file = str(path)
        raise
