"""A table's loop, a folder's macros, and the user's names that win over gridlake's."""

import re

import pytest
from folders import folder, refusal
from support import cli, query, rows_of, write

import gridlake
from gridlake.cli.report import Report

QUERIES = {
    "found": "from total",
    "found/total": "select 1 as n",
    "found/next": "select max(n) + 1 as n from total",
    "found/half": "select min(n) / 2 as n from total",
    "found/few": "select 1 from total having count(*) < 3",
    "found/tens": "select 10 * turn as n from turn",
    "found/both": "select 10 * turn + beat as n from turn, beat",
    "found/other": "select 1 as m",
}
OPTION = {
    "parameters": "create table parameters (steps integer default 2, word varchar default '')"
}


@pytest.fixture(autouse=True)
def main_input(in_scratch_folder):
    write("a.txt", "ab\ncd\n")


def looping(steps):
    words = {"total", *re.findall(r"\w+", steps)}
    used = {name: text for name, text in QUERIES.items() if name.removeprefix("found/") in words}
    plan = {"found": QUERIES["found"], "found.toml": f'steps = ["total", {steps}]'}
    return folder(OPTION | used | plan)


def found(files, table="found", **options):
    return rows_of(gridlake.apply(folder(files), "a.txt", **options), table)


LOOPS = [
    ('"total += next"', [1, 2]),
    ('"front = next", "total += front"', [1, 2]),
    ('{ times = 2, do = ["total += half"] }', [0.25, 0.5, 1]),
    ('{ times = 0, do = ["total += next"] }', [1]),
    ('{ times = "steps", do = ["total += next"] }', [1, 2, 3]),
    ('{ times = 9, while = "few", do = ["total += next"] }', [1, 2, 3]),
    ('{ times = 1, while = "few", do = ["total += next"] }', [1, 2]),
    ('{ while = "few", round = "turn", do = ["total += tens"] }', [1, 10, 20]),
    (
        """{ times = 2, round = "turn", do = [
            { times = 2, round = "beat", do = ["total += both"] },
        ] }""",
        [1, 11, 12, 21, 22],
    ),
]


@pytest.mark.parametrize(("steps", "numbers"), LOOPS)
def test_a_loop_gives_its_rows(steps, numbers):
    assert rows_of(gridlake.apply(looping(steps), "a.txt"), "found") == {(n,) for n in numbers}


def test_times_follows_its_option():
    pipeline = looping('{ times = "steps", do = ["total += next"] }')
    assert rows_of(gridlake.apply(pipeline, "a.txt", steps=1), "found") == {(1,), (2,)}
    assert "steps must be from 0 up" in refusal(pipeline, "a.txt", steps=-1)


MISTAKES = [
    ('"more += next"', "needs an earlier step that fills more"),
    ('"total += other"', "cannot be added to total"),
    ('"total += nothing"', "nothing"),
    ('{ times = -1, do = ["total"] }', "times must be a whole number"),
    ('{ times = 1.5, do = ["total"] }', "times must be a whole number"),
    ('{ times = true, do = ["total"] }', "times must be a whole number"),
    ('{ times = "word", do = ["total"] }', "times must be a whole number"),
    ("{ times = 1, do = [] }", "must be a list of steps"),
    ('{ round = "turn", do = ["total"] }', "a step is"),
    ('{ times = 1, rounds = "turn", do = ["total"] }', "rounds"),
    ('{ times = 1, round = "total", do = ["total"] }', "is a working table already"),
    ('{ times = 1, round = "cells", do = ["total"] }', "cannot have the name 'cells'"),
    ('{ times = 1, round = "turn", do = ["total"] }, "total += tens"', "turn"),
]


@pytest.mark.parametrize(("steps", "cause"), MISTAKES)
def test_a_mistake_in_a_loop_is_refused_with_its_file(steps, cause):
    message = refusal(looping(steps), "a.txt")
    assert "toy/found" in message
    assert cause in message


@pytest.mark.slow
def test_a_timeout_names_the_step_and_the_round():
    pipeline = looping('{ times = 2, do = ["total += endless"] }')
    write("toy/found/endless.sql", "select max(hash(range))::int as n from range(1e15::bigint)")
    assert "endless.sql, round 1" in refusal(pipeline, "a.txt", timeout=1)


def test_the_observer_hears_the_table_and_the_round(monkeypatch):
    heard = []
    monkeypatch.setattr(Report, "progress", lambda self, input, step, *counts: heard.append(step))
    cli("apply", looping('{ times = 2, do = ["total += next"] }'), "a.txt")
    assert {"found, round 1", "found, round 2"} <= set(heard)


def test_macros_give_values_and_tables_and_may_use_each_other():
    files = {
        "macros/a": "-- Twice twice.\ncreate macro fourfold(n) as twice(twice(n));",
        "macros/b": """create macro twice(n) as 2 * n;
            create macro holding(wanted) as table -- those cells
            select fourfold(col) as n from cells where value = wanted;  -- the end""",
        "found": "from holding('b')",
    }
    assert found(files) == {(4,)}
    assert query("select n from toy.found") == [(4,)]
    assert found(files | {"macros/a": "create macro fourfold(n) as 5 * n"}) == {(5,)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("create macro f(n) as g(n); create macro g(n) as f(n)", "cycle"),
        ("create macro f() as table from read_csv('a.txt')", "only its pipeline's tables"),
        ("create macro f() as table from 'a.csv'", "only its pipeline's tables"),
        ("create macro f(n) as n; create table t (n integer)", "it may hold only"),
        ("select 1", "it may hold only"),
        ("create macro f(n) as n; create macro f(n) as 2", "has a macro f too"),
        ("create macro f(n) as nothing(n)", "nothing"),
    ],
)
def test_a_mistake_in_a_macro_is_refused_with_its_file(text, cause):
    message = refusal(folder({"macros/a": text}), "a.txt")
    assert "macros/a.sql" in message
    assert cause in message


@pytest.mark.parametrize("ending", ["", " where error('no')"], ids=["succeeds", "fails"])
def test_a_deleted_macro_does_not_linger(ending):
    files = {"found": "select degrees(0) as n"}
    own = {"macros/a": "create macro degrees(n) as 7::double", "found": files["found"] + ending}
    [first] = gridlake.batch(folder(own), "a.txt")
    assert "no" in str(first.error) if ending else rows_of(first, "found") == {(7,)}
    assert found(files) == {(0,)}


def test_offsets_are_the_steps_to_the_neighbours():
    sides = {(-1, 0), (0, -1), (0, 1), (1, 0)}
    corners = {(-1, -1), (-1, 1), (1, -1), (1, 1)}
    assert found({"found": "from offsets(4)"}) == sides
    assert found({"found": "from offsets(8)"}) == sides | corners
    files = OPTION | {"found": "select down, across from parameters, offsets(steps)"}
    assert found(files, steps=4) == sides
    assert "takes 4 or 8" in refusal("toy", "a.txt", steps=5)


SEVEN = "select 7 as n"
OWN_NAMES = {
    **{
        f"table {name}": {name: SEVEN, "found": f"select n from {name}"}
        for name in ("lines", "offsets")
    },
    **{
        f"working table {name}": {
            "found": f"from {name}",
            "found.toml": f'steps = ["{name}"]',
            f"found/{name}": SEVEN,
        }
        for name in ("lines", "offsets")
    },
    **{
        f"loop {name}": {
            name: "from seven",
            f"{name}.toml": 'steps = ["seven"]',
            f"{name}/seven": SEVEN,
            "found": f"select n from {name}",
        }
        for name in ("inputs", "macros")
    },
    "common table lines": {"found": f"with lines as ({SEVEN}) from lines"},
    "macro offsets": {
        "macros/a": f"create macro offsets(k) as table {SEVEN}",
        "found": "from offsets(4)",
    },
}


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("files", OWN_NAMES.values(), ids=OWN_NAMES)
def test_a_user_s_name_wins(files):
    assert found(files) == {(7,)}
    assert gridlake.apply("toy", "a.txt").status == "unchanged"
