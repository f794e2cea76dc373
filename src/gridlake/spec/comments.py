"""What a SQL file says in its comments. docs/pipelines.md lists the settings."""

from dataclasses import dataclass

_SETTINGS = ("key", "nullable", "not null", "default", "severity", "revision")
_MARKS = ("stored", "optional", "in reading order", "keeps runs apart")


@dataclass(frozen=True)
class Header:
    """The comments above the query. Those before the first setting or mark are the grain."""

    grain: str
    settings: list[tuple[str, str]]

    def has(self, mark: str) -> bool:
        return any(name == mark for name, _ in self.settings)

    def value(self, setting: str, default: str = "") -> str:
        return dict(self.settings).get(setting, default)

    def columns(self, setting: str) -> tuple[str, ...]:
        if not self.has(setting):
            return ()
        return tuple(name.strip().strip('"') for name in self.value(setting).split(","))

    @property
    def defaults(self) -> tuple[tuple[str, str], ...]:
        """The two sides of each `default: column = SQL`."""
        sides = (value.partition("=") for name, value in self.settings if name == "default")
        return tuple((column.strip(), sql.strip()) for column, _, sql in sides)


def header(text: str) -> Header:
    lines = (line.strip() for line in text.splitlines() if line.strip())
    grain: list[str] = []
    settings: list[tuple[str, str]] = []
    in_block = False
    for line in lines:
        if in_block or line.startswith("/*"):
            in_block = "*/" not in line
            comment = line.partition("*/")[0].strip("/* ")
        elif line.startswith("--"):
            comment = line.strip("- ")
        else:
            break
        name, colon, value = comment.partition(":")
        name = name.strip().lower()
        if (colon and name in _SETTINGS) or comment.lower() in _MARKS:
            settings.append((name, value.strip()))
        elif comment and not settings:
            grain.append(comment)
    return Header(" ".join(grain), settings)


def column_remarks(text: str, declared: bool) -> dict[str, str]:
    """The comments at the ends of lines, by the lower-case name of the column on that line.

    A `create table` has the name first, and a `select` has it last.
    """
    remarks = {}
    for line in text.splitlines():
        code, _, remark = line.partition(" -- ")
        words = code.replace(",", " ").replace(".", " ").split()
        if words and remark:
            name = words[0] if declared else words[-1]
            remarks[name.strip('"').lower()] = remark.strip()
    return remarks
