"""Checking a cron schedule with croniter, of which Prefect runs a copy."""

import re
from datetime import datetime

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_LAST_VALUES = ("59", "23", "31", "12", "6")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_NUMBERS = {
    **{name: number for number, name in enumerate(_MONTHS, 1)},
    **{name: number for number, name in enumerate(_WEEKDAYS)},
}


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else _NUMBERS.get(text.lower())


def _for_croniter(item: str, last_value: str) -> str:
    """croniter takes a range of one value, such as 9-9 or 59/5, for every value."""
    if last_weekday := re.fullmatch(r"(\w+?)L", item, re.I):  # it has L5 for the last Friday
        weekday = _number(last_weekday[1])
        return f"L{weekday}" if last_value == "6" and weekday is not None else item
    if found := re.fullmatch(r"(\w+)(?:-(\w+))?(/\d+)?", item):
        first, last = _number(found[1]), _number(found[2] or last_value)
        is_sunday_onward = last_value == "6" and first == 7 and last != 7
        if first is not None and (first == last or (is_sunday_onward and found[2] in (None, "0"))):
            return found[1]
    return item


def checked(cron: str) -> str:
    """The schedule in Prefect's spelling. Raises ValueError unless it runs as written."""
    from croniter import croniter  # slow to import, and many configs have no cron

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
    is_counted = [bool(re.search("[#L]", item, re.I)) for item in fields[4].split(",")]
    if any(is_counted) and (fields[2] not in ("*", "?") or not all(is_counted)):
        raise ValueError(f"{cron!r} has a weekday with # or L beside other days; use two jobs")
    if re.search(r"[-*/][^,]*#|#[^,]*[-/]", fields[4]):
        raise ValueError(f"{cron!r} has # on a range of weekdays; list them, as in 1#2,2#2")
    for first, last in re.findall(r"(\w+)-(\w+)/", " ".join(fields)):
        if (_number(first) or 0) > (_number(last) or 0):
            raise ValueError(f"{cron!r} has a step on a range that wraps; list its values")
    try:
        days = croniter(" ".join(fields)).expanded[2]
        if "l" in days and {29, 30, 31}.intersection(days):
            raise ValueError("Prefect misses the last day if L stands beside one after the 28th")
        # Prefect needs the day to be in the month, even if a weekday would do as well.
        for weekday in (fields[4], "*"):
            croniter(" ".join([*fields[:4], weekday]), datetime.now()).get_next()
    except ValueError as error:
        raise ValueError(f"{cron!r} cannot be run as written ({error})") from error
    return " ".join(fields)


def in_parts(cron: str) -> list[str]:
    """Lines that together have the ticks of a checked one, and of which Prefect misses none.

    On its way to the 30th or the 31st of February, Prefect passes over the first days of March.
    So where those count, February has a line of its own.
    """
    from croniter import croniter

    _, _, days, months, _ = croniter(cron).expanded
    if months == ["*"]:
        months = list(range(1, 13))
    if not ({1, 2}.intersection(days) and {30, 31}.intersection(days) and {2, 3} <= set(months)):
        return [cron]
    minute, hour, day, _, weekday = cron.split()
    others = ",".join(str(month) for month in months if month != 2)
    return [f"{minute} {hour} {day} {own} {weekday}" for own in ("2", others)]
