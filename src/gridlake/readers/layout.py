"""Telling from its first lines how a text grid is laid out, and where it starts."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

from gridlake.base.errors import InputError
from gridlake.readers.text import COMMENT, MISSING, PROSE, Line, Text, are_numbers
from gridlake.spec.options import SEPARATORS, GridOptions

TITLE_HINT = "; if this line is a title, start it with '# '"
CHARS_HINT = "; if spaces are cells, give --input-format chars"
_SYMBOL = re.compile(r"[!-/:-@\[-`{-~\u2500-\u25ff]")  # punctuation, box lines and blocks
_WORD = re.compile(r"[^\W\d_]{3}")
_DECIMAL_COMMAS = re.compile(r"-?\d+(,\d+)?( +-?\d+(,\d+)?)+")
_MARKUP = {
    "JSON or a printed array": r'\[+ *[-\d"\'\[].*[, ].*|\{ *".*|".*",',
    "a Markdown table": r"\| .* \|",
    "HTML or XML": r"<[?!]?[a-zA-Z]{3,}.*>",
    "quoted mail": r"> \S{2,}",
}


def commonest(values: Iterable[int]) -> int:
    return Counter(values).most_common(1)[0][0]


def _surest(lines: list[Line]) -> list[str]:
    """The lines that are most surely the grid's own: the lower half of those that are no prose."""
    texts = [line.text for line in lines]
    if any(map(PROSE.match, texts)):  # among which a lone # is an empty comment
        texts = [text for text in texts if not PROSE.match(text) and text.strip() != "#"] or texts
    return texts[len(texts) // 2 :]


def _are_aligned(texts: list[str]) -> bool:
    """Whether the words of all lines start in the same columns, or end in them."""
    starts = {tuple(word.start() for word in re.finditer(r"\S+", text.strip())) for text in texts}
    ends = {tuple(word.end() for word in re.finditer(r"\S+", text)) for text in texts}
    return len(starts) == 1 or len(ends) == 1


def _has_walls(fields: list[str], texts: list[str], above: list[str]) -> bool:
    """Whether most of the fields' characters are one, which stands as the walls of a maze do.

    Walls come in both short and long runs, or fill lines of one length but no columns.
    """
    marks = Counter("".join(fields))
    wall = max(marks, key=marks.__getitem__, default="")
    # A fill such as 9999 may be most of a grid, but then there are several other digits too.
    if 2 * marks[wall] <= marks.total() or sum(map(str.isdigit, marks)) > 3:
        return False
    runs = {len(field) for field in {*fields, *above} if set(field) == {wall}}
    if len(runs) > 1 and max(runs) > 2:
        return True
    if wall.isdigit() and not any("  " in text for text in texts):
        return False  # numbers of different lengths, a space apart
    return len(set(map(len, texts))) == 1 and not _are_aligned(texts)


def _is_drawn_in_symbols(fields: list[str], texts: list[str]) -> bool:
    """Whether the fields are mostly symbols, which touch each other or stand in no columns."""
    marks = "".join(fields)
    if 2 * len(_SYMBOL.findall(marks)) <= len(marks):
        return False
    if longer := {field for field in fields if len(field) > 1}:
        return any(_SYMBOL.search(field) and not are_numbers([field]) for field in longer)
    return not _are_aligned(texts)


def _guess_format(sample: list[Line], file_name: str) -> str:
    for kind, pattern in _MARKUP.items():
        marked = [line for line in sample if re.fullmatch(pattern, line.text.strip())]
        if 2 * len(marked) >= len(sample):
            cause = f"this looks like {kind}; save the bare cells, or give --input-format"
            raise InputError(f"{cause} chars if each character is a cell", marked[0].number, 1)
    uncommented = [line for line in sample if not re.match(r"\s*# *[^\W\d_]{3}|!", line.text)]
    texts = [text.strip() for text in _surest(uncommented or sample)]
    for name in ("tsv", "semicolon", "csv", "spaces"):
        if 2 * sum(SEPARATORS[name] in text for text in texts) >= len(texts):
            commas_are_decimal = name == "csv" and all(map(_DECIMAL_COMMAS.fullmatch, texts))
            return "spaces" if commas_are_decimal else name
    has_pipes = all(re.fullmatch(r"[^|]+(\|[^|]+)+", text) for text in texts)
    if has_pipes and len({text.count("|") for text in texts}) == 1:
        return "pipe"
    is_named_csv = file_name.lower().endswith((".csv", ".csv.gz"))
    if is_named_csv and (len(set(map(len, texts))) > 1 or len(texts[0]) == 1):
        return "csv"
    if is_named_csv or all(re.fullmatch(r"-?\d+\.\d+(e[+-]\d+)?", text) for text in texts):
        cause = "this is one column of values or a grid of characters; give --input-format csv"
        raise InputError(f"{cause} or --input-format chars", sample[-1].number, 1)
    return "chars"


class Layout:
    """A grid's format and its rows within the sample. Making it skips what stands above them."""

    def __init__(self, text: Text, options: GridOptions) -> None:
        self.guessed = options.input_format == "auto"
        self.format = options.input_format
        if self.guessed:
            self.format = _guess_format(text.sample, text.reading.path.name)
        self.separator = SEPARATORS.get(self.format, "")
        # A line of only these holds no row. A spreadsheet saves an empty line as `,,,`.
        self.padding = " " if self.format == "tsv" else " \t"
        if self.guessed and self.separator:
            self.padding = f' \t"{self.separator}'
        lines = [line for line in text.sample if line.text.strip(self.padding)]
        if not lines:
            raise InputError("the file holds separators but no values", text.sample[0].number, 1)

        start = 0
        self._learn_from(lines)
        while start + 1 < len(lines) and self._is_preamble(lines[start].text, is_first=start == 0):
            start += 1
            if not PROSE.match(lines[start - 1].text):
                self._learn_from(lines[start:])
        self.header: Line | None = None  # the last title, if it has a word for each column
        if start and self._names_columns(lines[start - 1].text):
            if options.header is False:
                start -= 1
            else:
                self.header = lines[start - 1]
        text.note_skipped(lines[:start])
        first, *others = lines[start:]
        self.rows = [first, *(line for line in others if not self.is_comment(line.text))]
        if self.guessed and self.format in ("spaces", "pipe"):
            self._refuse_a_drawing(lines[:start])

    def _refuse_a_drawing(self, skipped: list[Line]) -> None:
        """Refuse a maze or a level, in which what seems to separate the cells is a cell itself."""
        texts = [line.text for line in self.rows]
        fields = [field for text in texts for field in self._cells(text)]
        above = [word for line in skipped for word in line.text.split()]
        if _has_walls(fields, texts, above) or _is_drawn_in_symbols(fields, texts):
            cause = (
                f"{self.separator!r} may be a cell, as in a maze; if so, give --input-format "
                f"chars. If it separates the cells, give --input-format {self.format}"
            )
            raise InputError(cause, self.rows[0].number, 1)

    def _cells(self, text: str) -> list[str]:
        if not self.separator:
            return list(text.strip())
        return [cell.strip(' "') for cell in text.split(self.separator.strip(" ") or None)]

    def _learn_from(self, lines: list[Line]) -> None:
        texts = _surest(lines)
        rows = [self._cells(text) for text in texts]
        self.line_length = commonest(len(text.strip()) for text in texts)
        self.width = commonest(map(len, rows))
        self.values = set(chain.from_iterable(rows))
        if self.separator and any("#" in self._cells(line.text)[1:] for line in lines):
            self.values.add("#")

    def _names_columns(self, text: str) -> bool:
        names = self._cells(text)
        return len(names) == self.width and sum(map(bool, names)) > 1 and names[0][:1] != "#"

    def _may_be_a_wall(self, text: str) -> bool:
        """Whether a line that starts with # shows two of the three signs of a maze's row."""
        if self.separator not in ("", " ") or "#" not in self.values:
            return False
        signs = (len(text) == self.line_length, text.endswith("#"), not _WORD.search(text))
        return sum(signs) >= 2

    def is_comment(self, text: str) -> bool:
        """Whether a line starts with # and cannot be a row."""
        if not re.match(COMMENT, text.lstrip(' \t"')) or self._may_be_a_wall(text.strip()):
            return False
        cells = self._cells(text)
        strangers = set(cells) - self.values - {" "}
        if len(cells) != self.width or " " in cells:
            return bool(strangers)
        if self.separator and are_numbers(self.values):
            return cells[0] != "#" or self.separator == " "
        return text.lstrip().startswith("# ") and any(map(_WORD.search, strangers))

    def _is_preamble(self, text: str, is_first: bool) -> bool:
        bare = text.strip()
        if re.fullmatch(r'"?sep=.?"?', bare) or self.is_comment(text):  # Excel notes its separator
            return True
        if not self.separator and re.match(r"!($|.*\w\w\w)", bare) and self.values <= set(".O*"):
            return not set(bare) <= set("!.O*") or len(bare) != self.width  # Life's .cells
        if not is_first and re.fullmatch(r"={3,}|-{3,}|#+", bare):  # a title's underline
            return not any(bare[0] in value for value in self.values)
        if self.separator:
            return self._is_title_over_fields(text)
        return self._is_title_over_characters(bare)

    def _is_title_over_characters(self, text: str) -> bool:
        fits = len(text) == self.width and " " not in text
        if fits and (not text.startswith("#") or "#" in self.values):
            return False
        letters = [char for char in text if char.isalpha()]
        foreign = 2 * sum(char not in self.values for char in letters) > len(letters)
        # Capitals alone, or small letters over a grid of them, may be a ragged row of rare values.
        unlike_a_row = " " in text or text.endswith(":") or text.istitle()
        unlike_a_row |= not any(char.islower() for char in self.values) and text != text.upper()
        unlike_a_row |= not any(char.isalpha() for char in self.values)
        return bool(_WORD.search(text)) and foreign and unlike_a_row

    def _is_title_over_fields(self, text: str) -> bool:
        cells, bare = self._cells(text), text.strip(' \t"')
        if bare.startswith("#") and "#" not in self.values:
            alike = any(re.match(COMMENT, value) for value in self.values)  # colours, say
            return bool(re.match(COMMENT, bare)) and (bare[1:2] == " " or not alike)
        words = [cell for cell in cells if _WORD.search(cell) and not MISSING.fullmatch(cell)]
        if not words or not self.values.isdisjoint(words):
            return False
        filled = [cell for cell in cells if cell]
        fits = len(cells) == self.width
        if are_numbers(value for value in self.values if len(value) > 1):
            names_numbers = are_numbers(self.values) and self.values.isdisjoint(filled)
            return not fits or len(filled) == 1 or names_numbers
        return not fits and (len(filled) == 1 or (self.separator == " " and bare[0].isupper()))


class Spacing:
    """Checks that rows follow each other at one distance, such as every second line."""

    def __init__(self, rows: Sequence[Line], flags: str) -> None:
        self.pitch = min((b.number - a.number for a, b in pairwise(rows)), default=1)
        self.due = rows[0].number
        self.flags = flags

    def check(self, numbers: Sequence[int]) -> None:
        due = range(self.due, self.due + len(numbers) * self.pitch, self.pitch)
        if numbers != due:
            for number, expected in zip(numbers, due, strict=True):
                if number != expected:
                    cause = (
                        "a blank line breaks the grid, or a comment does, so the file may hold "
                        f"two; keep one to a file (for a row of empty cells, give {self.flags})"
                    )
                    raise InputError(cause, min(number, expected), 1)
        self.due = due.stop
