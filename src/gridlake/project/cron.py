"""Checking a cron schedule with croniter, of which Prefect runs a copy.

A schedule has five *fields*: minute, hour, day, month and weekday. Each is a list of *items*, such
as `5`, `1-5`, `*/10`, `5L` (the last Friday) or `1#2` (the second Monday).
"""

import re
from datetime import datetime

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_LAST_VALUES = ("59", "23", "31", "12", "6")  # of each field
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_NUMBERS = {
    **{name: number for number, name in enumerate(_MONTHS, 1)},
    **{name: number for number, name in enumerate(_WEEKDAYS)},
}


def _number(text: str) -> int | None:
    """Return the number that digits or the name of a month or a weekday stand for, if any."""
    return int(text) if text.isdecimal() else _NUMBERS.get(text.lower())


def _for_croniter(item: str, last_value: str) -> str:
    """Respell an item that croniter would misread, in the field that ends at `last_value`."""
    is_weekday = last_value == _LAST_VALUES[4]
    if last_weekday := re.fullmatch(r"(\w+?)L", item, re.I):  # croniter has L5 for 5L
        weekday = _number(last_weekday[1])
        return f"L{weekday}" if is_weekday and weekday is not None else item
    # croniter takes a range of one value, such as 9-9 or 59/5, for every value.
    if span := re.fullmatch(r"(\w+)(?:-(\w+))?(/\d+)?", item):
        start, end = span[1], span[2]
        first, last = _number(start), _number(end or last_value)
        is_sunday_alone = is_weekday and first == 7 and end in (None, "0")  # 7 and 0 are Sunday
        if first is not None and (first == last or is_sunday_alone):
            return start
    return item


def _refuse_misread_fields(cron: str, fields: list[str]) -> None:
    """Raise ValueError for a combination of items that Prefect would not run as written."""
    day, weekday = fields[2], fields[4]
    is_nth_or_last = [bool(re.search("[#L]", item, re.I)) for item in weekday.split(",")]
    if any(is_nth_or_last) and (day not in ("*", "?") or not all(is_nth_or_last)):
        raise ValueError(f"{cron!r} has a weekday with # or L beside other days; use two jobs")
    if re.search(r"[-*/][^,]*#|#[^,]*[-/]", weekday):
        raise ValueError(f"{cron!r} has # on a range of weekdays; list them, as in 1#2,2#2")
    for first, last in re.findall(r"(\w+)-(\w+)/", " ".join(fields)):
        if (_number(first) or 0) > (_number(last) or 0):
            raise ValueError(f"{cron!r} has a step on a range that wraps; list its values")


def _try_with_croniter(fields: list[str]) -> None:
    """Raise ValueError if croniter refuses a schedule, or if Prefect would miss its ticks."""
    from croniter import croniter  # slow to import, and many configs have no cron

    days = croniter(" ".join(fields)).expanded[2]
    if "l" in days and {29, 30, 31}.intersection(days):
        raise ValueError("Prefect misses the last day if L stands beside one after the 28th")
    # Prefect needs the day to be in the month, even if a weekday would do as well.
    for weekday in (fields[4], "*"):
        croniter(" ".join([*fields[:4], weekday]), datetime.now()).get_next()


def check_schedule(cron: str) -> str:
    """Return a schedule in Prefect's spelling. Raises ValueError unless it runs as written."""
    fields = _NICKNAMES.get(cron, cron).split()
    if len(fields) != 5:
        raise ValueError(f"{cron!r} needs five fields: minute, hour, day, month, weekday")
    if re.search(r"\b[RH]\b", cron, re.I):
        raise ValueError(f"{cron!r} has a random time, which Prefect does not take")
    if "W" in fields[2].upper():
        raise ValueError(f"{cron!r} asks for the nearest weekday, which Prefect does not take")
    fields = [
        ",".join(_for_croniter(item, last_value) for item in field.split(","))
        for field, last_value in zip(fields, _LAST_VALUES, strict=True)
    ]
    _refuse_misread_fields(cron, fields)
    try:
        _try_with_croniter(fields)
    except ValueError as error:
        raise ValueError(f"{cron!r} cannot be run as written ({error})") from error
    return " ".join(fields)


def split_for_prefect(cron: str) -> list[str]:
    """Split a checked schedule into cron lines, so that Prefect misses none of its ticks.

    On its way to the 30th or the 31st of February, Prefect passes over the first days of March. So
    where those count, February has a line of its own.
    """
    from croniter import croniter

    _, _, days, months, _ = croniter(cron).expanded
    if months == ["*"]:
        months = list(range(1, 13))
    has_first_days = not {1, 2}.isdisjoint(days)
    has_last_days = not {30, 31}.isdisjoint(days)
    if not (has_first_days and has_last_days and 2 in months and 3 in months):
        return [cron]
    minute, hour, day, _, weekday = cron.split()
    other_months = ",".join(str(month) for month in months if month != 2)
    return [f"{minute} {hour} {day} {month} {weekday}" for month in ("2", other_months)]
