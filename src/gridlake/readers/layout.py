"""Telling from its first lines how a text grid is laid out, and where it starts."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from gridlake.errors import InputError
from gridlake.options.pipelines import SEPARATORS
from gridlake.readers import fields
from gridlake.readers.text import Line, quoted

TITLE_HINT = "; if this line is a title, start it with '# '"
_WORD = re.compile(r"[^\W\d_]{3}")
_DECIMAL_COMMAS = re.compile(r"-?\d+(,\d+)?( +-?\d+(,\d+)?)+")
_MARKUP = (
    (re.compile(r'\[+ *[-\d"\'\[].*[, ].*|\{ *".*|".*",'), "JSON or a printed array"),
    (re.compile(r"\| .* \|"), "a Markdown table"),
    (re.compile(r"<[?!]?[a-zA-Z]{3,}.*>"), "HTML or XML"),
    (re.compile(r"> \S{2,}"), "quoted mail"),
)


@dataclass
class Layout:
    format: str
    guessed: bool
    rows: list[Line]  # the grid's rows within the sample
    skipped: list[Line] = field(default_factory=list)

    @property
    def separator(self) -> str:
        return SEPARATORS[self.format]

    def blank(self, text: str) -> bool:
        """Whether a line holds no row. A spreadsheet saves an empty line as `,,,`."""
        if self.guessed and self.format != "chars":
            return not text.strip(f' \t"{self.separator}')
        return not text.strip(" " if self.format == "tsv" else None)


def commonest(values: Iterable[int]) -> int:
    return Counter(values).most_common(1)[0][0]


def lower_half(sample: Sequence[Line]) -> Sequence[Line]:
    """The lines that are most surely the grid's own."""
    return sample[len(sample) // 2 :]


def _guess_format(sample: list[Line]) -> str:
    texts = [line.text.strip() for line in lower_half(sample)]
    for pattern, kind in _MARKUP:
        marked = [line for line in sample if pattern.fullmatch(line.text.strip())]
        if 2 * len(marked) >= len(sample):
            cause = f"this looks like {kind}; save the bare cells, or give --input-format"
            raise InputError(cause, marked[0].number, 1)
    for name in ("tsv", "semicolon", "csv", "spaces"):
        if 2 * sum(SEPARATORS[name] in text for text in texts) >= len(texts):
            commas_are_decimal = name == "csv" and all(map(_DECIMAL_COMMAS.fullmatch, texts))
            return "spaces" if commas_are_decimal else name
    if all(re.fullmatch(r"[^|]+(\|[^|]+)+", text) for text in texts) and (
        len({text.count("|") for text in texts}) == 1
    ):
        return "pipe"
    if all(re.fullmatch(r"-?\d+\.\d+(e[+-]\d+)?", text) for text in texts):
        cause = "this is a column of numbers or a grid of characters; give --input-format"
        raise InputError(f"{cause} csv or chars", sample[-1].number, 1)
    return "chars"


def _is_title_over_characters(text: str, below: Sequence[Line]) -> bool:
    widths = [len(line.text.strip()) for line in below]
    fits = len(text) == commonest(widths) and " " not in text
    if fits and not (text.startswith("#") and _WORD.search(text)):
        return False
    cells = set("".join(line.text for line in below))
    if not fits and text.startswith("#") and not set(text) - {" "} <= cells:
        return True
    letters = [char for char in text if char.isalpha()]
    foreign = 2 * sum(char not in cells for char in letters) > len(letters)
    # Capitals alone, or small letters over a grid of them, may be a ragged row of rare values.
    unlike_a_row = " " in text or text.endswith(":") or text.istitle()
    unlike_a_row |= not any(char.islower() for char in cells) and text != text.upper()
    unlike_a_row |= not any(char.isalpha() for char in cells)
    return bool(_WORD.search(text)) and foreign and unlike_a_row and not (fits and "#" in cells)


def _is_title_over_fields(line: Line, below: Sequence[Line], separator: str) -> bool:
    rows = [fields.split(each, separator) for each in below]
    cells = {cell for row in rows for cell in row}
    text = line.text.strip(' \t"')
    if text.startswith("#") and "#" not in cells:
        alike = any(re.match(fields.COMMENT, cell) for cell in cells)  # colours, say
        return bool(re.match(fields.COMMENT, text)) and (text[1:2] == " " or not alike)
    own = [cell.strip(' "') for cell in line.text.split(None if separator == " " else separator)]
    words = [cell for cell in own if _WORD.search(cell) and not fields.MISSING.fullmatch(cell)]
    if not words or not cells.isdisjoint(words):
        return False
    filled = [cell for cell in own if cell]
    fits = len(own) == commonest(map(len, rows))
    if all(len(c) == 1 or fields.NUMBER.fullmatch(c) or fields.MISSING.fullmatch(c) for c in cells):
        return not fits or len(filled) == 1 or cells.isdisjoint(filled)
    return not fits and (len(filled) == 1 or (separator == " " and text[0].isupper()))


def _is_preamble(layout: Layout, line: Line, below: Sequence[Line]) -> bool:
    text = line.text.strip()
    if re.fullmatch(r'"?sep=.?"?', text):  # Excel's note of the separator
        return True
    if layout.skipped and re.fullmatch(r"={3,}|-{3,}|#+", text):  # a title's underline
        return not any(text[0] in each.text for each in below)
    if layout.format == "chars":
        return _is_title_over_characters(text, below)
    return _is_title_over_fields(line, below, layout.separator)


def sniff(sample: list[Line], input_format: str) -> Layout:
    guessed = input_format == "auto"
    # Comments would sway the guess where there are more of them than rows.
    uncommented = [line for line in sample if not re.match(r"\s*# *[^\W\d_]{3}", line.text)]
    layout = Layout(_guess_format(uncommented or sample) if guessed else input_format, guessed, [])
    rows = [line for line in sample if not layout.blank(line.text)]
    if not rows:
        raise InputError("the file holds separators but no values", sample[0].number, 1)
    while len(rows) > 1 and _is_preamble(layout, rows[0], lower_half(rows)):
        layout.skipped.append(rows.pop(0))
    layout.rows = rows
    return layout


def skipped_notes(lines: Iterable[Line]) -> list[str]:
    return [f"skipped line {line.number}, {quoted(line.text.strip())}" for line in lines]


class Spacing:
    """Rows follow each other at one distance, such as every second line. A gap is an error."""

    def __init__(self, rows: Sequence[Line]) -> None:
        self.pitch = min((b.number - a.number for a, b in pairwise(rows)), default=1)
        self.due = rows[0].number

    def check(self, numbers: Sequence[int]) -> None:
        due = range(self.due, self.due + len(numbers) * self.pitch, self.pitch)
        if numbers != due:
            for number, expected in zip(numbers, due, strict=True):
                if number != expected:
                    raise InputError(
                        "a blank line breaks the grid, so the file may hold two; keep one grid to "
                        "a file (for a row of empty cells, give --input-format)",
                        min(number, expected),
                        1,
                    )
        self.due = due.stop
