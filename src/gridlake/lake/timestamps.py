"""Moments as the lake writes them: UTC text that sorts in time, and that starts each run's id."""

from datetime import UTC, datetime, timedelta

from gridlake.base.errors import UsageError

Moment = str
"""YYYYMMDDTHHMMSSffffff. The empty text is before all moments."""

_FORMAT = "%Y%m%dT%H%M%S%f"
_PUNCTUATION = str.maketrans("", "", "-:.")


def of(time: datetime) -> Moment:
    """A time with no zone is taken as UTC, like those of the table `runs`."""
    if time.tzinfo:
        time = time.astimezone(UTC)
    # Several times faster than strftime, and every command does this for every input.
    return time.isoformat(timespec="microseconds")[:26].translate(_PUNCTUATION)


def of_run(run_id: str) -> Moment:
    return run_id.partition("-")[0]


def as_iso(moment: Moment) -> str:
    day, time = moment[:8], moment[9:]
    return f"{day[:4]}-{day[4:6]}-{day[6:]} {time[:2]}:{time[2:4]}:{time[4:6]}.{time[6:]}"


def parse(time: str | datetime) -> Moment:
    try:
        return of(time if isinstance(time, datetime) else datetime.fromisoformat(time))
    except (ValueError, TypeError, OverflowError) as error:
        example = "2026-01-31, 2026-01-31T09:15 (UTC) or 2026-01-31T09:15+01:00"
        raise UsageError(f"as_of must be a time such as {example}, not {time!r}") from error


def ago(seconds: float) -> Moment:
    return of(datetime.now(UTC) - timedelta(seconds=seconds))


def now_but_after(last: Moment) -> Moment:
    """The present, or just after `last` if the clock has been put back."""
    present = ago(0)
    if present > last:
        return present
    return of(datetime.strptime(last, _FORMAT) + timedelta(microseconds=1))
