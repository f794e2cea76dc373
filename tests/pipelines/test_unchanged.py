"""`unchanged` means that running again would give the same."""

from decimal import Decimal
from pathlib import Path

import pytest
from support import cli, query, records, write

import gridlake

COUNT = "select count(*) as n from cells"


def apply(files=(), **options):
    """Run the folder `toy`, with some files written anew."""
    for name, text in dict(files).items():
        write(f"toy/{name}", text)
    if not Path("toy/summary.sql").exists():
        write("toy/summary.sql", COUNT)
    return gridlake.apply("toy", write("a.txt", "AB\nAA\n"), **options)


def test_an_audit_that_leaves_thorough_is_run():
    apply({"audits/thorough/no_b.sql": "from cells where value = 'B'"})
    Path("toy/audits/thorough/no_b.sql").rename("toy/audits/no_b.sql")
    with pytest.raises(gridlake.AuditError, match="no_b"):
        apply()


@pytest.mark.parametrize("name", ["first", "order"])
def test_the_case_of_a_keyword_that_is_a_name_counts(name):
    text = "select name from (unpivot (select 1 as {}) on columns(*))"
    for spelt in (name, name.title()):
        assert apply({"summary.sql": text.format(spelt)}).summary.name == spelt


def test_the_case_of_a_declared_column_counts():
    for spelt in ("first", "First"):
        files = {
            "parameters.sql": f"create table parameters ({spelt} integer default 1)",
            "summary.sql": "select name from (unpivot (select #1 from parameters) on columns(*))",
        }
        assert apply(files).status == "ok"


def test_comments_layout_and_the_case_of_keywords_change_nothing():
    apply({"summary.sql": "select count(*) as n from cells left join parameters on true"})
    edited = (
        "-- Note: all\nSELECT count(*) AS n /* é */\nFROM cells LEFT JOIN parameters\n ON true;"
    )
    assert apply({"summary.sql": edited}).status == "unchanged"


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        ("decimal(38, 20)", "0.12345678901234567891", "0.12345678901234567892"),
        ("decimal(38, 20)[]", [Decimal("0.12345678901234567891")], ["0.12345678901234567892"]),
        ("double", 0.0, -0.0),
        ("double", float("nan"), float("inf")),
        ("json", "1", "true"),
        ("map(varchar, integer)", {"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ("timestamp_ns", "2020-01-01 00:00:00.000000001", "2020-01-01 00:00:00.000000002"),
    ],
)
def test_an_option_has_changed_exactly_when_its_value_has(kind, one, other):
    write("toy/parameters.sql", f"create table parameters (x {kind})")
    statuses = [apply(x=value).status for value in (one, one, other)]
    assert statuses == ["ok", "unchanged", "ok"]


def test_a_config_keeps_the_last_digit_of_a_decimal():
    apply({"parameters.sql": "create table parameters (x decimal(38, 20))"})
    job = '[jobs.a]\npipeline = "toy"\ninputs = "a.txt"\nsettle = 1.0000000000000000001e-9'
    for digits in ("0.12345678901234567891", "0.12345678901234567892"):
        write("gridlake.toml", f"{job}\nx = {digits}")
        assert records("run")[0]["status"] == "ok"
        assert query("select x from toy.parameters where job = 'a'") == [(Decimal(digits),)]


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize(
    "files",
    [
        {"summary.sql": "select current_date as day"},
        {"some.sql": "from cells where random() < 2"},
        {"some.sql": "from cells using sample 1"},
        {"audits/in_time.sql": "from cells where now() < '2000-01-01'"},
        {"t.toml": "steps = ['w']", "t/w.sql": "select random() as r", "t.sql": "from w"},
        {"parameters.sql": "create table parameters (x double default random())"},
        {"parameters.sql": "create table parameters (x timestamptz default now())"},
        {
            "t.sql": "create table t (row integer check (row < year(today())))",
            "t.py": "def t(cells):\n    return cells.select('row')",
        },
    ],
)
def test_a_pipeline_that_asks_for_the_time_or_chance_always_runs(files):
    assert [apply(files).status, apply().status] == ["ok", "ok"]


def test_a_thorough_audit_that_asks_for_the_time_counts_only_when_it_runs():
    write("toy/audits/thorough/in_time.sql", "from cells where now() < '2000-01-01'")
    statuses = [apply(audit=audit).status for audit in (True, True, False)]
    assert statuses == ["ok", "ok", "unchanged"]


def test_a_dry_run_says_why_such_a_pipeline_runs():
    write("toy/summary.sql", "select current_date as day")
    write("a.txt", "A\n")
    write("gridlake.toml", '[jobs.a]\npipeline = "toy"\ninputs = "a.txt"\nsettle = 0')
    cli("run")
    assert "asks for the time" in records("run", "--dry-run")[0]["reason"]
