"""`gridlake test`, on the cases of pipelines and of a project's models."""

import csv
import io
import shutil
from pathlib import Path

import pytest
from support import ROOT, cli, contents, project, records, write

EXAMPLES = ROOT / "examples/pipelines"
COUNT = "select count(*) as n from {}"


def pipeline(**files):
    """Write the folder `own`. A name with __ in it is a path."""
    for name, text in files.items():
        name = name.replace("__", "/")
        write(f"own/{name}" if "." in name else f"own/{name}.sql", text)


def case(name="one", folder="own", input="ab\n", options=None, given=None, **expected):
    place = Path(folder, "tests", name)
    place.mkdir(parents=True)
    for file, text in {"input.txt": input, "options.toml": options}.items():
        if text is not None:
            write(place / file, text)
    for kind, tables in {"given": given or {}, "expected": expected}.items():
        for table, text in tables.items():
            write(place / kind / f"{table}.csv", text)
    return place


def statuses(done):
    lines = [line.rpartition("/")[2] for line in done.stdout.splitlines() if "tests/" in line]
    return dict(line.split(": ") for line in lines if line.endswith(("passed", "failed")))


@pytest.mark.slow
def test_each_example_has_a_case_that_passes():
    before = contents(EXAMPLES)
    output = cli("test", EXAMPLES).stdout
    for summary in EXAMPLES.glob("*/summary.sql"):
        assert f"{summary.parent}/tests/" in output
    assert contents(EXAMPLES) == before
    assert not list(Path().iterdir())


def test_init_writes_cases_that_pass():
    cli("init")
    cli("init", "--pipeline", "near")
    assert statuses(cli("test")) == {"percent_removed": "passed"}
    assert statuses(cli("test", "pipelines")) == {"two_in_a_corner": "passed"}
    assert statuses(cli("test", "pipelines/near/tests")) == {"two_in_a_corner": "passed"}
    with Path("gridlake.toml").open("a") as config:
        config.write('[jobs.near]\npipeline = "pipelines/near"\ninputs = ["inbox"]\n')
    assert statuses(cli("test")) == {"two_in_a_corner": "passed", "percent_removed": "passed"}
    assert statuses(cli("test", "tests/percent_removed")) == {"percent_removed": "passed"}
    assert not Path("lake").exists()


ROWS = (
    "select * from (values (1, 'a', 0.1::double + 0.2), (1, 'a', 0.3), (2, null, null)) t(k, s, d)"
)


def test_rows_compare_as_in_diff():
    pipeline(rows=ROWS, summary=COUNT.format("rows"))
    passing = {
        "any_order": "k,s,d\n2,,\n1,a,0.3\n1,a,0.3\n",
        "some_columns": "D,K\nNULL,2\n0.3,1\n0.3,1.0\n",
        "twelve_digits": "d\n0.3\n0.3000000000001\nNULL\n",
    }
    failing = {
        "one_of_two": "k,s,d\n2,,\n1,a,0.3\n",
        "three_of_two": "k\n1\n1\n1\n2\n",
        "eleven_digits": "d\n0.3\n0.30000000001\nNULL\n",
        "empty_text": 'k,s\n1,a\n1,a\n2,""\n',
        "nan": "k,d\n1,0.3\n1,0.3\n2,nan\n",
        "zero": "k,d\n1,0.3\n1,0.3\n2,0\n",
        "no_rows": "k\n",
    }
    for name, text in (passing | failing).items():
        case(name, rows=text)
    done = cli("test", "own", code=1)
    assert statuses(done) == dict.fromkeys(passing, "passed") | dict.fromkeys(failing, "failed")
    assert done.stdout.endswith("3 passed, 7 failed\n")


def test_it_prints_the_rows_that_differ():
    pipeline(kept="-- key: col\nselect col, value from cells", summary=COUNT.format("kept"))
    case(input="abc\n", kept="col,value\n0,a\n1,x\n7,z\n")
    words = " ".join(cli("test", "own", code=1).stdout.replace("─", "").split())
    assert "kept: 1 row with other values, as expected -> found col value 1 x -> b" in words
    assert "kept: 1 row expected, and not found col value 7 z" in words
    assert "kept: 1 row found, and not expected col value 2 c" in words


def test_a_mistake_is_never_a_pass():
    pipeline(rows=ROWS, summary=COUNT.format("rows"))
    good = {"summary": "n\n3\n"}
    mistakes = {
        "nothing": ({}, "nothing: it has nothing to compare"),
        "table": ({"row": "k\n"}, "row.csv: unknown table 'row'"),
        "column": ({"rows": "k,z\n"}, "rows.csv: line 1, column 3: unknown column 'z'"),
        "no_header": ({"summary": "3\n"}, "must name some of the columns n"),
        "twice": ({"rows": "k,K\n"}, "two columns named K"),
        "blank": ({"summary": "\n"}, "it names no column to compare"),
        "type": ({"summary": "n\n\n3.5\n"}, "summary.csv: line 3: n must be bigint"),
        "short": ({"rows": "k,s\n1\n"}, "line 2, column 2: this line has fewer fields"),
        "long": ({"rows": "k,s\n1,a,b\n"}, "line 2, column 5: this line has more fields"),
        "given_table": ({"given": {"roes": "k\n"}, **good}, "unknown table 'roes'"),
        "given_column": ({"given": {"rows": "k,z\n"}, **good}, "unknown column 'z'"),
        "given_too": ({"given": good, **good}, "also given, so it cannot differ"),
        "parameters": ({"given": {"parameters": "height\n1\n"}, **good}, "set the options in"),
        "option": ({"options": "reach = 1", **good}, "options.toml: unknown key 'reach'"),
        "dask": ({"options": 'dask = "local"', **good}, "a case has no key 'dask'"),
        "no_input": ({"input": None, **good}, "it needs a file named input"),
        "bad_input": ({"input": "ab\nabc\nab\n", **good}, "input.txt: line 2"),
        "unread": ({"given": {"cells": "row,col\n0,0\n"}, **good}, "it is not read"),
    }
    for name, (files, _) in mistakes.items():
        case(name, **files)
    write(case("folder", **good) / "expect/rows.csv", "k\n")
    write(case("suffix", **good) / "expected/rows.xlsx", "k\n")
    write(case("stray", **good) / "rows.csv", "k\n")
    write(case("toml", **good) / "option.toml", "")
    write(case("two_inputs", **good) / "input.csv", "a,b\n")
    causes = {name: cause for name, (_, cause) in mistakes.items()}
    causes |= {"folder": "unknown folder", "suffix": "end in .csv", "toml": "unknown file"}
    causes |= {"two_inputs": "keep one", "stray": "move it into"}
    case("sound", **good)
    done = cli("test", "own", code=2)
    assert statuses(done) == {"sound": "passed"}
    errors = {line.split("/")[2].partition(":")[0]: line for line in done.stderr.splitlines()}
    assert errors.keys() == causes.keys()
    for name, cause in causes.items():
        assert cause in errors[name]


def test_no_case_is_a_mistake():
    pipeline(summary=COUNT.format("cells"))
    assert "own has no test case" in cli("test", "own", code=2).stderr
    assert "this folder has no test case" in cli("test", code=2).stderr
    assert "other is no folder" in cli("test", "other", code=2).stderr


def test_files_as_spreadsheets_save_them():
    values = (
        "(1, 'Forêt, haute', 2.5::double, true), (2, '=A1', -0.25, false), (3, null, null, null)"
    )
    pipeline(rows=f"from (values {values}) t(k, s, d, b)", summary=COUNT.format("rows"))
    table = [["k", "s", "d", "b"], [1, "Forêt, haute", 2.5, "TRUE"], [2, "'=A1", -0.25, "FALSE"]]
    table.append([3, None, None, None])

    def saved(**dialect):
        csv.writer(text := io.StringIO(), **dialect).writerows(table)
        return text.getvalue()

    files = {
        "excel": saved().encode("utf-8-sig"),
        "ansi": saved().encode("cp1252"),
        "french": saved(delimiter=";").replace(".", ",").encode("cp1252"),
        "unicode_text": saved(delimiter="\t").encode("utf-16"),
        "all_quoted": saved(quoting=csv.QUOTE_ALL),
        "margins": saved(lineterminator=",,\r\n") + ",,,,,\r\n",
        "separator_line": "sep=;\r\n" + saved(delimiter=";"),
        "old_mac": saved(lineterminator="\r"),
    }
    for name, content in files.items():
        write(case(name, rows=content) / "expected/~$rows.csv", "a lock")
    assert statuses(cli("test", "own")) == dict.fromkeys(files, "passed")


def test_update_writes_what_then_passes():
    texts = ["", " ", " a ", "NULL", 'say "a", b', "=1+1", "'=", "# a b", "two\nlines", "NA", "é;"]
    listed = ", ".join("'" + text.replace("'", "''") + "'" for text in texts)
    pipeline(
        texts=f"select unnest([{listed}, null]) as s",
        others="select unnest(['nan', '-inf', 1 / 3, 1e-300, null]::double[]) as d, "
        "[1, null] as l, {a: 'x,y'} as o, date '2020-02-29' as day, 1.50 as exact, "
        "interval 3 days as span, 'a\\x00'::blob as bytes",
        summary=COUNT.format("texts"),
    )
    place = case(texts="", others="", summary="N\r\n12\r\n")
    assert cli("test", "own", "--update").stdout.count("wrote ") == 2
    assert (place / "expected/summary.csv").read_bytes() == b"N\r\n12\r\n"
    assert (place / "expected/others.csv").read_text().startswith("d,l,o,day,exact,span,bytes\n")
    assert statuses(cli("test", "own")) == {"one": "passed"}

    write(place / "expected/others.csv", "exact,day\nsome,thing\n")
    pipeline(summary="select 7 as m, 8 as n")
    cli("test", "own", "--update")
    assert (place / "expected/others.csv").read_text() == "exact,day\n" + "1.50,2020-02-29\n" * 5
    assert (place / "expected/summary.csv").read_text() == "n\n8\n"


def test_a_given_table_stands_for_all_above_it():
    pipeline(
        first="select error('it ran') as a from cells",
        second="select a::integer as a, 5 as b from first",
        third="select a * 2 as twice, b from second",
        summary=COUNT.format("first"),
        audits__small="from third where twice > 100",
        audits__of_first="from first",
    )
    case("alone", input=None, given={"second": "a\n4\n"}, third="twice,b\n8,NULL\n")
    case("audited", input=None, given={"second": "a\n51\n"}, third="twice\n102\n")
    case("whole", third="twice\n")
    done = cli("test", "own", code=1)
    assert statuses(done) == {"alone": "passed", "audited": "failed", "whole": "failed"}
    assert "the audit small failed (1 row: twice=102" in done.stdout
    assert "first.sql: Invalid Input Error: it ran" in done.stdout

    before = contents("own")
    write("own/tests/audited/expected/third.csv", "")
    cli("test", "own/tests/audited", "--update", code=1)
    assert contents("own") == before | {Path("own/tests/audited/expected/third.csv"): b""}


def test_given_cells_make_the_grid_of_a_call():
    pipeline(
        size="select height, width from parameters",
        summary="select count(*) as n from regions.regions(cells)",
    )
    cells = "row,col,value\n0,0,a\n0,2,a\n1,2,a\n"
    case(input=None, given={"cells": cells}, size="height,width\n2,3\n", summary="n\n2\n")
    assert statuses(cli("test", "own")) == {"one": "passed"}


def test_a_view_can_be_expected_and_given():
    view = "-- keeps runs apart\nselect run_id, col + 1 as place from cells"
    pipeline(places=view, summary="select sum(place) as total from places")
    case("expected", places="place\n1\n2\n")
    case("given", input=None, given={"places": "place\n5\n6\n"}, summary="total\n11\n")
    assert statuses(cli("test", "own")) == {"expected": "passed", "given": "passed"}


@pytest.mark.parametrize(("twin", "blamed"), [(2, "With --engine sql:"), (1, "With the twins:")])
def test_a_twin_and_its_query_are_both_tested(twin, blamed):
    pipeline(summary=f"select {3 - twin} as n")
    write(
        "own/summary.py",
        f"import polars as pl\ndef summary(): return pl.DataFrame({{'n': [{twin}]}})",
    )
    case(summary="n\n2\n")
    lines = cli("test", "own", code=1).stdout.splitlines()
    assert [line.strip() for line in lines if "With" in line] == [blamed]
    cli("test", "own", "--update", code=1)


def test_a_call_runs_on_both_engines():
    steps = cli("test", EXAMPLES / "core", "--debug").stderr
    assert steps.count("the steps for") == 2
    assert cli("test", EXAMPLES / "life", "--debug").stderr.count("the steps for") == 1


def test_a_loop_with_no_end_fails_its_case():
    shutil.copytree(EXAMPLES / "flood", "flood")
    write("flood/flooded/advance.sql", "from front")
    write("flood/tests/round_a_wall/options.toml", 'source = "S"\ntimeout = 0.3')
    assert "still at work" in cli("test", "flood", code=1).stdout
    write("flood/tests/round_a_wall/expected/wet.csv", "row\n")
    assert "a loop's working table" in cli("test", "flood", code=2).stderr


def test_cases_are_no_part_of_a_fingerprint():
    pipeline(summary=COUNT.format("cells"))
    records("apply", "own", write("grid.txt", "ab\n"))
    case(summary="n\n2\n")
    assert records("apply", "own", "grid.txt")[0]["status"] == "unchanged"


def test_a_project_s_cases():
    project(
        models={
            "stock": "-- key: input\n-- stored\nselect job, input, remaining, removed as first "
            "from (select * exclude (removed) from peel.summary) "
            "join (select * exclude (remaining) from peel.rounds where round = 1) "
            "using (run_id, job, input)",
            "total": "select sum(remaining) as rolls from stock",
            "broken": "select nothing from peel.summary",
        }
    )
    summary, rounds = "input,remaining\na,3\nb,4\n", "input,round,removed\na,1,9\nb,1,7\nb,2,1\n"
    both = {"peel.summary": summary, "peel.rounds": rounds}
    cases = {
        "joined": (both, {"models.stock": "job,input,first\npeel,a,9\npeel,b,7\n"}),
        "chain": (both, {"models.total": "rolls\n7\n"}),
        "model_given": ({"models.stock": "remaining\n1\n"}, {"models.total": "rolls\n1\n"}),
        "other": (both, {"models.total": "rolls\n8\n"}),
        "repeated": (both | {"peel.rounds": f"{rounds}a,1,2\n"}, {"models.stock": "input\n"}),
        "lacking": ({"peel.summary": summary}, {"models.total": "rolls\nNULL\n"}),
        "bare": (both, {"total": "rolls\n7\n"}),
        "no_model": ({}, {"peel.summary": summary}),
        "of_broken": (both, {"models.broken": "nothing\n"}),
    }
    for name, (given, expected) in cases.items():
        case(name, ".", input=None, given=given, **expected)
    done = cli("test", code=2)
    assert statuses(done) == {
        **dict.fromkeys(["joined", "chain", "model_given"], "passed"),
        **dict.fromkeys(["other", "repeated"], "failed"),
    }
    assert "its key is repeated (input=a)" in done.stdout
    bare, lacking, no_model, of_broken = (
        line for line in done.stderr.splitlines() if line.startswith("error:")
    )
    assert "unknown table 'total'" in bare and bare.count("models.total") == 1
    assert "models.total reads peel.rounds; add given/peel.rounds.csv" in lacking
    assert "expects only models" in no_model
    assert "models/broken.sql" in of_broken
    assert not Path("lake").exists()
