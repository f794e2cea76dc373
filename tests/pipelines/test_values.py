"""A value reaches the lake, the export and JSON as it is, or its type is refused."""

import json
import math
import os
import tempfile
from contextlib import chdir
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import cli, project, query, records, write

import gridlake
from gridlake.base.connection import borrowed
from gridlake.base.text import literal
from gridlake.lake import parquet
from gridlake.spec import column_types


def integers(bits, signed=True):
    least, most = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    return st.sampled_from([least, most]) | st.integers(least, most)


def decimals(digits, places):
    most = 10**digits - 1
    units = st.sampled_from([-most, most, 1]) | st.integers(-most, most)
    return units.map(lambda number: f"{Decimal(f'{number}e-{places}'):f}")


def moments(*extremes):
    usual = st.datetimes().filter(lambda moment: 1700 < moment.year < 2200)
    return st.sampled_from(["infinity", "-infinity", *extremes]) | usual


# Each plain type, and values whose text DuckDB casts to it.
PLAIN = {
    "boolean": st.booleans(),
    **{
        f"{sign}{name}": integers(bits, signed=not sign)
        for name, bits in {"tinyint": 8, "smallint": 16, "integer": 32, "bigint": 64}.items()
        for sign in ("", "u")
    },
    "hugeint": decimals(38, 0),
    "uhugeint": integers(128, signed=False),
    "bignum": integers(300),
    "float": st.floats(width=32),
    "double": st.sampled_from(["inf", "-inf", "nan", "-0.0"]) | st.floats(),
    **{f"decimal({p}, {s})": decimals(p, s) for p, s in ((4, 1), (15, 15), (18, 6), (38, 20))},
    "varchar": st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5),
    "blob": st.binary(max_size=4).map(lambda data: "".join(f"\\x{byte:02x}" for byte in data)),
    "bit": st.text("01", min_size=1, max_size=11),
    "uuid": st.uuids(),
    "json": st.sampled_from(['{"a": [1, null]}', '"NaN"', "1.5"]),
    "enum('a', 'B')": st.sampled_from("aB"),
    "geometry": st.sampled_from(["POINT (1 0.1)", "LINESTRING EMPTY"]),
    "date": st.sampled_from(["infinity", "-infinity", "5877642-06-25 (BC)"]) | st.dates(),
    "time": st.just("24:00:00") | st.times(),
    "time_ns": st.sampled_from(["24:00:00", "01:02:03.123456789"]),
    "timetz": st.sampled_from(["24:00:00-15:59:59", "01:02:03.000004+02"]),
    "timestamp": moments("294247-01-10 04:00:54.775806", "290309-12-22 (BC) 00:00:00"),
    "timestamp_s": moments("294247-01-10 04:00:54"),
    "timestamp_ms": moments("294247-01-10 04:00:54.775"),
    "timestamp_ns": moments("2262-04-11 23:47:16.854775806"),
    "timestamptz": moments("294247-01-10 04:00:54.775806+00"),
    "timestamptz_ns": moments("2262-04-11 23:47:16.854775806+00"),
    "interval": st.sampled_from(["1 day", "-1 month 3 days 5 microseconds", "2000000 hours"]),
}
NESTED = ("[{0}, null, {0}]", "array_value({0}, {0})", "{{'K': {0}, 'b': 1}}", "row({0}, 1)")
NESTED += ("map {{'k': {0}}}", "if(false, {0}, null)")


def constants(kind):
    return PLAIN[kind].map(lambda value: f"{literal(value)}::{kind}")


def nested(inner):
    keyed = inner.map(lambda key: f"map {{[{key}]: 1}}")
    return st.builds(str.format, st.sampled_from(NESTED), inner) | keyed


def at_any_depth(plain):
    return plain | nested(plain) | nested(nested(plain))


ONE_OF_EVERY_TYPE = st.tuples(*(at_any_depth(constants(kind)) for kind in PLAIN))
KNOWN_TO_BE_HARD = [
    *("'24:00:00'::time", "['inf'::double, 'nan']", "0.12345678901234567891", "map {1: 'a'}"),
    *("'2020-01-01 00:00:00.000000001'::timestamp_ns", "'infinity'::date", "interval 1 day"),
    *(f"{2**128 - 1}::uhugeint", "null::integer[2]", "row(interval 1 microsecond, 1)"),
    "'infinity'::timestamp_s",
]


def ask(text):
    with borrowed() as connection:
        return connection.execute(text).fetchall()


def strict_json(text, parse_float=Decimal):
    return json.loads(text, parse_float=parse_float, parse_constant=pytest.fail)


def toy(files):
    for name, text in {"summary.sql": "select 1 as n", **files}.items():
        write(f"toy/{name}", text)
    return "toy", write("a.txt", "AB\n")


def test_every_type_is_generated_or_refused():
    known = {kind.lower() for (kind,) in ask("select distinct logical_type from duckdb_types()")}
    generated = {duckdb.sqltype(kind).id for kind in PLAIN}
    nestings = {"list", "array", "struct", "tuple", "map", "null"}
    assert known - generated - nestings == {"union", "variant", "type"}


@pytest.mark.slow
@settings(max_examples=settings.default.max_examples // 5, phases=["explicit", "generate"])
@given(ONE_OF_EVERY_TYPE)
@example(KNOWN_TO_BE_HARD)
def test_generated_values_arrive_as_they_are(values):
    names = [f"c{place}" for place in range(len(values))]
    row = ", ".join(f"{value} as {name}" for name, value in zip(names, values, strict=True))
    [types] = ask(f"select typeof(columns(*)) from (select {row})")
    kinds = dict(zip(names, types, strict=True))
    as_text = ", ".join(f"{name}::{kind}::varchar" for name, kind in kinds.items())
    wanted = ask(f"select {as_text} from (select {row})")
    columns, options = [], []
    for name, value, text in zip(names, values, *wanted, strict=True):
        if text is None or "JSON" in kinds[name]:  # DuckDB cannot read all of its own text of these
            columns.append(f"{name} {kinds[name]} default ({value})")
        else:
            columns.append(f"{name} {kinds[name]}")
            escaped = "".join(f"\\U{ord(char):08x}" for char in text)
            options.append(f'{name} = "{escaped}"')
    declared = ", ".join(columns)

    with chdir(tempfile.mkdtemp(dir=os.getcwd())):
        files = {"t.sql": f"select {row}", "summary.sql": "from t"}
        toy(files | {"parameters.sql": f"create table parameters ({declared})"})
        write("models/m.sql", f"-- stored\nselect 'a.txt' as input, {row}")
        job = '[jobs.a]\npipeline = "toy"\ninputs = "a.txt"\nsettle = 0'
        write("gridlake.toml", "\n".join(['models = "models"', job, *options]))
        printed = cli("run", "--json").stdout
        tables = ["toy.t", "toy.summary", "toy.parameters", "models.m"]
        for layout in ("single", "by_input"):
            cli("export", layout, *tables, "--layout", layout)
        cli("sql", "from toy.t", "-o", "t.parquet")

        assert query(" union all ".join(f"select {as_text} from {t}" for t in tables)) == 4 * wanted
        paths = [Path("t.parquet"), *Path().glob("[sb]*/**/*.parquet")]
        assert len(paths) == 9
        for path in paths:
            assert ask(f"select {as_text} from {literal(path.absolute())}") == wanted, path
            pq.read_table(path).validate(full=True)
            nulls = pl.read_parquet(path).select(pl.col(names).is_null()).row(0)
            assert nulls == tuple(text is None for text in wanted[0]), path

        of_sql = cli("sql", "from toy.t", "--json").stdout
        for record in (strict_json(line, parse_float=str) for line in (printed, of_sql)):
            for name, text in zip(names, *wanted, strict=True):
                if is_plain_in_json(kinds[name], text):
                    assert has_the_value(record[name], kinds[name], text), (name, record[name])


def has_the_value(printed, kind, text):
    if kind.startswith("DECIMAL"):
        return Decimal(printed) == Decimal(text)
    return ask(f"select {literal(printed)}::{kind}::varchar") == [(text,)]


def is_plain_in_json(kind, text):
    """Whether JSON has the value as one number or text. NaN is null."""
    is_nested = column_types.members(duckdb.sqltype(kind)) or kind == "JSON"
    return not is_nested and text not in (None, "nan", "-nan")


def test_a_summary_s_numbers_keep_their_digits():
    summary = (
        "select 0.12345678901234567891 as d, [{'a': 1.10}] as deep, 'inf'::double as top, "
        f"['-inf'::float] as low, 'nan'::double as odd, {2**128 - 1}::uhugeint as hash, "
        "'NaN' as text"
    )
    arguments = toy({"summary.sql": summary})
    exact = {"d": Decimal("0.12345678901234567891"), "deep": [{"a": Decimal("1.10")}]}
    exact |= {"hash": 2**128 - 1, "text": "NaN"}
    for _ in ("ok", "unchanged"):
        result = gridlake.apply(*arguments)
        figures = dict(result.summary)
        assert math.isnan(figures.pop("odd"))
        assert figures == exact | {"top": math.inf, "low": [-math.inf]}
    strict_json((result.path / "manifest.json").read_text())
    wanted = exact | {"top": "Infinity", "low": ["-Infinity"], "odd": None}
    for command in (["apply", *arguments], ["sql", "from toy.summary"]):
        record = strict_json(cli(*command, "--json").stdout)
        assert {name: record[name] for name in wanted} == wanted


def test_a_128_bit_integer_of_39_digits_is_saved_as_text():
    gridlake.peel(write("a.txt", "@\n"))
    cli("sql", f"select {2**127 - 1} as n", "-o", "n.parquet")
    assert pl.read_parquet("n.parquet").item() == str(2**127 - 1)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "value",
    ["[1::variant]", "get_type(1)", "struct_pack()", "'POINT (1 2)'::geometry('OGC:CRS84')"],
)
def test_a_type_that_cannot_be_stored_is_refused(value):
    arguments = toy({"t.sql": f"select {value} as v"})
    assert "cannot be stored" in cli("apply", *arguments, code=2).stderr
    project({"m": f"-- stored\nselect {value} as v"})
    assert "cannot be stored" in cli("run", code=1).stderr


def test_a_view_that_would_spoil_the_catalog_fails_alone():
    project(
        {"m": "select 'POINT (1 2)'::geometry('OGC:CRS84') as v", "n": "select 1::variant as v"}
    )
    assert "m.sql: v is a GEOMETRY" in cli("run", code=1).stderr
    assert query("select v::integer from models.n") == [(1,)]


@pytest.mark.parametrize("inputs", ["ab", "ba"])
def test_parts_with_the_types_of_release_0_4_are_read_beside_new_ones(inputs, monkeypatch):
    row = "select '01:02:03.000004'::time as t, [5::uhugeint] as u, '2020-01-01'::timestamp_s as s"
    toy({"t.sql": row})
    with monkeypatch.context() as patch:
        patch.delitem(column_types.STAND_INS, "time")
        patch.delitem(column_types.STAND_INS, "timestamp_s")
        patch.setitem(column_types.STAND_INS, "uhugeint", "decimal(38, 0)")
        earlier = gridlake.apply("toy", write(f"{inputs[0]}.txt", "A\n"))
    parquet.types.cache_clear()
    parquet._schema.cache_clear()
    assert pl.read_parquet(earlier.path / "t").schema["t"] == pl.Time
    gridlake.apply("toy", write(f"{inputs[1]}.txt", "A\n"))
    assert query("select t, u, s from toy.t") == 2 * ask(row)
    assert earlier.table("t").collect()["t"].item() == "01:02:03.000004"


def in_python(kind, values):
    imports = "from datetime import datetime\nimport polars as pl"
    source = f"{imports}\ndef t():\n    return pl.DataFrame({{'v': {values}}})"
    return toy({"t.sql": f"create table t (v {kind})", "t.py": source})


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize(
    ("kind", "fits", "changes"),
    [
        ("integer[]", "[[1.0, None]]", "[[1.5]]"),
        ("struct(a integer, b float)", "[{'a': 1.0, 'b': 0.1}]", "[{'a': 1.5, 'b': 0.1}]"),
        ("struct(a integer)", "[{'a': 1}]", "[{'a': 1, 'b': 2}]"),
        ("integer", "['01']", "['1.5']"),
        ("integer", "[True]", "[1e-30]"),
        ("decimal(9, 2)", "[0.1]", "[0.125]"),
        ("date", "[datetime(2020, 1, 1)]", "[datetime(2020, 1, 1, 9)]"),
        ("date", "[datetime(3020, 1, 1)]", "[datetime(3020, 1, 1, 9)]"),
    ],
)
def test_a_value_from_python_is_not_rounded(kind, fits, changes):
    assert gridlake.apply(*in_python(kind, fits)).status == "ok"
    with pytest.raises(gridlake.GridlakeError, match=r"t\.py: v has"):
        gridlake.apply(*in_python(kind, changes))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("bigint", "9007199254740993.5"),
        ("decimal(38, 20)", "0.123456789012345678912"),
        ("map(varchar, integer)", "{a=1.5}"),
        ("integer[][]", "[[1.5]]"),
        ("date", "2020-01-01 09:00"),
    ],
)
def test_an_option_is_not_rounded(kind, text):
    arguments = toy({"parameters.sql": f"create table parameters (x {kind})"})
    assert "x must be" in cli("apply", *arguments, "--set", f"x={text}", code=2).stderr


@pytest.mark.parametrize(
    "columns",
    [
        "run_id, value as input",
        "run_id, job as input",
        "run_id, upper(job) as Job",
        "col as run_id",
    ],
)
def test_a_table_s_own_column_cannot_have_a_name_of_the_stamp(columns):
    arguments = toy({"t.sql": f"select {columns}, row from cells"})
    assert "t.sql: gridlake uses the name" in cli("apply", *arguments, code=2).stderr


def test_the_stamp_may_be_handed_on():
    text = (
        "select run_id, job, max(input) as input, max(input) || '!' as loud from cells group by all"
    )
    gridlake.apply(*toy({"t.sql": text}))
    assert query("select job, input, loud from toy.t") == [("toy", "a.txt", "a.txt!")]


@pytest.mark.parametrize("number", ["9" * 5000, "1e" + "9" * 30])
def test_a_number_too_long_for_python_is_a_mistake_in_the_toml(number):
    arguments = toy({"t.sql": "from w", "t.toml": f"steps = {number}"})
    assert "t.toml: " in cli("apply", *arguments, code=2).stderr
    write("gridlake.toml", f"timeout = {number}")
    assert "gridlake.toml: " in cli("run", code=2).stderr


@pytest.mark.slow
def test_what_a_table_s_python_prints_stays_out_of_json():
    source = (
        "import os\nprint('at import')\n"
        "def t(cells):\n    print('at work')\n    os.write(1, b'below Python')\n"
        "    return cells.select('row')"
    )
    toy({"t.sql": "create table t (row integer)", "t.py": source})
    done = cli("apply", "toy", "a.txt", write("b.txt", "A\n"), "--json", own_process=True)
    assert [json.loads(line)["status"] for line in done.stdout.splitlines()] == ["ok", "ok"]
    assert all(words in done.stderr for words in ("at import", "at work", "below Python"))


def test_what_a_table_s_python_prints_at_import_stays_out_of_a_dry_run():
    toy({"t.sql": "create table t (n integer)", "t.py": "print('dry')\ndef t(): ..."})
    write("gridlake.toml", '[jobs.a]\npipeline = "toy"\ninputs = "a.txt"')
    assert [line["action"] for line in records("run", "--dry-run")] == ["run"]
