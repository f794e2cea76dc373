"""What a SQL file says in its comments."""

from dataclasses import dataclass

_MARKS = ("stored", "optional")


@dataclass(frozen=True)
class Header:
    grain: str
    key: tuple[str, ...]
    stored: bool
    severity: str
    optional: bool
    nullable: tuple[str, ...]


def _columns(listed: str | None) -> tuple[str, ...]:
    return () if listed is None else tuple(name.strip().strip('"') for name in listed.split(","))


def header(text: str) -> Header:
    """Read the comments above the query. Those before the first setting are the grain."""
    lines = (line.strip() for line in text.splitlines() if line.strip())
    grain: list[str] = []
    settings: dict[str, str] = {}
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
        if (colon and name in ("key", "nullable", "severity")) or comment.lower() in _MARKS:
            settings[name] = value.strip()
        elif comment and not settings:
            grain.append(comment)
    return Header(
        grain=" ".join(grain),
        key=_columns(settings.get("key")),
        nullable=_columns(settings.get("nullable")),
        optional="optional" in settings,
        stored="stored" in settings,
        severity=settings.get("severity", "error").lower(),
    )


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
