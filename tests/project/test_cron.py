"""A schedule runs as it is written, by Prefect's own code, or is refused."""

import asyncio
from datetime import UTC, datetime
from itertools import islice

import pytest
from cronsim import CronSim
from hypothesis import given, settings
from hypothesis import strategies as st
from prefect.schedules import Cron
from prefect.server.schemas.schedules import CronSchedule
from support import cli, write

from gridlake.project.cron import check_schedule, split_for_prefect

START = datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)


def times_by_prefect(cron):
    parts = (
        CronSchedule(cron=part, timezone="UTC") for part in split_for_prefect(check_schedule(cron))
    )
    times = [each for part in parts for each in asyncio.run(part.get_dates(n=12, start=START))]
    return sorted(times)[:12]


def times_by_cronsim(cron):
    return list(islice(CronSim(cron, START), 12))


@pytest.mark.parametrize(
    ("cron", "meaning"),
    [
        ("0 18 * * 5L", "0 18 * * 5L"),
        ("0 18 * * FRIL", "0 18 * * 5L"),
        ("0 9-9 * * *", "0 9 * * *"),
        ("59/15 * * * *", "59 * * * *"),
        ("0 0 * jan-JAN *", "0 0 * 1 *"),
        ("0 0 * * 7-7", "0 0 * * 0"),
        ("0 0 * * SAT-SUN", "0 0 * * 6,0"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 0 L * *", "0 0 L * *"),
        ("0 0 * * 1#2", "0 0 * * 1#2"),
        ("@weekly", "0 0 * * 0"),
    ],
)
def test_it_runs_as_written(cron, meaning):
    assert times_by_prefect(cron) == times_by_cronsim(meaning)


@pytest.mark.parametrize("days", ["*/10 * *", "1,15,30 * *", "2,31 2,3 *", "1,31 2-3 1", "1,L * *"])
def test_february_s_lack_of_a_day_costs_march_none(days):
    assert times_by_prefect(f"0 9 {days}") == times_by_cronsim(f"0 9 {days}")


def field(least, most):
    value = st.integers(least, most)
    span = st.tuples(value, value).map(lambda ends: "{}-{}".format(*sorted(ends)))
    step = st.integers(2, 9)
    item = value.map(str) | span | st.builds("{}/{}".format, span, step)
    return st.just("*") | st.lists(item, min_size=1, max_size=2).map(",".join)


@settings(max_examples=settings.default.max_examples * 10)
@given(field(0, 59), field(0, 23), field(1, 28), field(1, 12), field(0, 7), st.booleans())
def test_plain_schedules_agree_with_another_cron(minute, hour, day, month, weekday, by_day):
    cron = f"{minute} {hour} {day if by_day else '*'} {month} {'*' if by_day else weekday}"
    assert times_by_prefect(cron) == times_by_cronsim(cron)


def anything(*words):
    word = st.sampled_from([*words, "*", "?", "L"])
    item = st.builds(
        "{}{}{}".format, word, st.sampled_from(["", "", "-", "/", "#", "L"]), word | st.just("")
    )
    return st.just("*") | st.lists(word | item, min_size=1, max_size=2).map(",".join)


@settings(max_examples=settings.default.max_examples * 8)
@given(anything("1", "2", "30"), anything("2", "12", "feb"), anything("0", "2", "5", "7", "mon"))
def test_whatever_passes_the_check_prefect_takes(day, month, weekday):
    try:
        cron = check_schedule(f"0 9 {day} {month} {weekday}")
    except ValueError:
        return
    assert Cron(cron).cron == cron
    assert times_by_prefect(cron)


@pytest.mark.parametrize(
    "cron",
    [
        *("0 0 1 * 1#2", "0 0 LW * *", "0 0 * * 1,5#3", "0 0 31 2 *", "R 0 * * *"),
        *("0 9 * * 1-5#2", "0 9 30 2 MON", "0 0 * * 6-1/2", "50-10/7 * * * *"),
        *("0 9 30,L 2 *", "0 9 L,*/10 * *", "0 9 * * 1-6,0#5"),
    ],
)
def test_any_other_is_refused_with_the_config(cron):
    write("gridlake.toml", f'[jobs.a]\npipeline = "peel"\ninputs = "inbox"\ncron = "{cron}"\n')
    assert f"job 'a': key 'cron': '{cron}'" in cli("run", code=2).stderr
