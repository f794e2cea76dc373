"""Reading a SQL file's header, which is the comments above its query.

A setting has a value, as in `-- key: row, col`. A mark has none, as in `-- stored`. The prose
before the first of those is the grain, which says what one row stands for.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from gridlake.base.errors import ModelError
from gridlake.spec.model import SqlFile

_COLUMNS = r'(\w+|"[^"]+")( *, *(\w+|"[^"]+"))*'
# What each setting's value looks like, by which a misspelt setting is told from prose.
_SETTINGS = {
    "key": _COLUMNS,
    "nullable": _COLUMNS,
    "not null": _COLUMNS,
    "default": r"\S+ *=.+",
    "halo": r"\d+",
    "severity": r"warn\w*|error",
    "revision": None,  # only built-ins have one, and `Version: 2` is prose
}
_MARKS = ("stored", "optional", "in reading order", "keeps runs apart")


@dataclass(frozen=True)
class Header:
    """A file's grain, and its settings by name and value. A mark is a setting with no value."""

    grain: str
    settings: list[tuple[str, str]]

    def has(self, mark: str) -> bool:
        """Whether the header has a mark or a setting."""
        return any(name == mark for name, _ in self.settings)

    def value(self, setting: str, default: str = "") -> str:
        """Return a setting's value: the last one, if it is set several times."""
        return dict(self.settings).get(setting, default)

    def columns(self, setting: str) -> tuple[str, ...]:
        """Return the names of the columns that a setting such as `key` lists."""
        if not self.has(setting):
            return ()
        return tuple(name.strip().strip('"') for name in self.value(setting).split(","))

    @property
    def defaults(self) -> tuple[tuple[str, str], ...]:
        """The two sides of each `default: column = SQL`."""
        sides = (value.partition("=") for name, value in self.settings if name == "default")
        return tuple((column.strip(), sql.strip()) for column, _, sql in sides)


def _comments(text: str) -> Iterator[str]:
    """Yield the lines of the comments with which a file starts."""
    in_block = False
    for line in filter(None, map(str.strip, text.splitlines())):
        if in_block or line.startswith("/*"):
            in_block = "*/" not in line
            yield line.partition("*/")[0].strip("/* ")
        elif line.startswith("--"):
            yield line.strip("- ")
        else:
            return


def _is_close(written: str, name: str) -> bool:
    """Whether two names differ at most by about a letter, or by two letters that are swapped."""
    written = re.sub(r"[\s_-]+", " ", written.strip().lower())
    swaps = (
        name[:index] + name[index + 1] + name[index] + name[index + 2 :]
        for index in range(len(name) - 1)
    )
    return written in swaps or SequenceMatcher(None, written, name).ratio() >= 0.85


def _setting_meant(comment: str, text: str) -> str | None:
    """Return the setting that a comment nearly is, as in `keys: row` or `key = row`."""
    comment = re.sub(r"^(primary|unique)[ _]", "", comment.lower())
    parts = re.fullmatch(r"(not[ _-]?\w+|\w+)(\s*[:=]\s*|\s+)(.+)", comment)
    if not parts:
        return None
    written, separator, value = parts.groups()
    for name, form in _SETTINGS.items():
        if form and _is_close(written, name) and re.fullmatch(form, value):
            # With no colon, `key figures` is prose unless the file has such a column.
            code = re.sub(r"--.*|/\*[\s\S]*?\*/", "", text.lower())
            words = re.findall(r"\w+", code)
            names_columns = set(re.findall(r"\w+", value)) <= set(words)
            if separator.strip() or form != _COLUMNS or names_columns:
                return f"{name}: {value}"
    return None


def _mark_meant(comment: str, line_before: str) -> str | None:
    """Return the mark that a comment nearly is, as in `store` or `stored: true`."""
    if comment.endswith(".") and line_before and not line_before.endswith("."):
        return None  # the end of a sentence
    written = re.sub(r"(?i)\s*[:=]\s*(true|yes)?$|[.;]$", "", comment)
    return next((mark for mark in _MARKS if _is_close(written, mark)), None)


def header_of(file: SqlFile) -> Header:
    """Read a file's header.

    Raises ModelError for a near miss of a setting or a mark, which would be taken for prose.
    """
    grain: list[str] = []
    settings: list[tuple[str, str]] = []
    prose = ""  # the line before, if it was prose
    for comment in _comments(file.text):
        name, colon, value = comment.partition(":")
        name = name.strip().lower()
        if (colon and name in _SETTINGS) or comment.lower() in _MARKS:
            settings.append((name, value.strip()))
            prose = ""
            continue
        meant = _setting_meant(comment, file.text) or _mark_meant(comment, prose)
        if meant:
            raise ModelError(
                f"{file.path}: `-- {comment}` has no effect; did you mean `-- {meant}`? "
                "If it is only a comment, reword it"
            )
        prose = comment
        if comment and not settings:
            grain.append(comment)
    return Header(" ".join(grain), settings)
