import pytest
from support import WORKED_EXAMPLE, cli, project, query, records, write

import gridlake
from gridlake.engine import checking

QUICK = "SELECT * FROM Peel.Rounds WHERE round > 4;"
GRIDS = {"a": WORKED_EXAMPLE, "b": "@@\n"}


def test_a_run_with_failing_rows_is_not_published():
    project(checks={"peels_quickly": QUICK}, grids=GRIDS)
    for status in ("ok", "unchanged"):
        bad, good = records("run", code=1)
        assert good["status"] == status
        assert bad["error"] == (
            "inbox/a.txt: the check peels_quickly failed (5 rows: "
            "round=5, removed=2, remaining=32; "
            "round=6, removed=1, remaining=31; round=7, removed=1, remaining=30; ...)"
        )
    assert query("select input from peel.summary") == [("inbox/b.txt",)]
    assert query("select count(*) from runs where status = 'failed'") == [(1,)]


def test_a_check_sees_one_run_with_its_job_and_input():
    alone = "select count(*) from summary having count(*) != 1"
    named = "from peel.rounds where input != 'inbox/b.txt' or job != 'peel' or run_id not like '2%'"
    project(checks={"alone": alone, "named": named}, grids=GRIDS)
    bad, good = records("run", code=1)
    assert ("named failed" in bad["error"], "alone" in bad["error"]) == (True, False)
    assert good["status"] == "ok"


def test_a_warning_is_a_note_for_as_long_as_it_holds():
    source, check = write("a.txt", WORKED_EXAMPLE), write("slow.sql", f"-- severity: WARN\n{QUICK}")
    for status in ("ok", "unchanged"):
        result = gridlake.peel(source, checks=check)
        assert result.status == status
        assert result.notes[0].startswith("the check slow warns (5 rows: round=5")
    assert gridlake.peel(source).notes == ()


def test_a_new_or_changed_check_checks_unchanged_inputs_once(monkeypatch):
    first = gridlake.peel(write("a.txt", WORKED_EXAMPLE))
    checked, honest = [], checking.results_of
    monkeypatch.setattr(checking, "results_of", lambda *given: checked.append(1) or honest(*given))
    write("checks/quick.sql", QUICK)
    for _ in range(2):
        with pytest.raises(gridlake.CheckError, match="the check quick failed"):
            gridlake.peel("a.txt", checks="checks")
    assert query("select run_id from peel.summary") == [(first.run_id,)]
    write("checks/quick.sql", QUICK.replace("4", "9"))
    for _ in range(2):
        again = gridlake.peel("a.txt", checks="checks")
        assert (again.status, again.run_id) == ("unchanged", first.run_id)
    assert len(checked) == 2


def test_a_check_that_reads_a_file_follows_that_file():
    check = write("p/checks/limit.sql", "from peel.summary, 'limit.csv' where rounds > most")
    write("p/limit.csv", "most\n9\n")
    assert gridlake.peel(write("a.txt", WORKED_EXAMPLE), checks=check).status == "ok"
    write("p/limit.csv", "most\n8\n")
    with pytest.raises(gridlake.CheckError, match="limit failed"):
        gridlake.peel("a.txt", checks=check)


def test_a_check_that_breaks_on_the_data_fails_that_run():
    check = write("odd.sql", "from peel.cells where value::integer > 0")
    with pytest.raises(gridlake.CheckError, match=r"odd\.sql could not be run: Conversion"):
        gridlake.peel(write("a.txt", "@\n"), checks=check)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("select rmoved from peel.rounds", "rmoved"),
        ("from regions.sides", "unknown table 'regions.sides'"),
        ("delete from peel.cells", "DELETE is refused"),
        ("-- severity: mild\nfrom peel.cells", "severity must be error or warn"),
    ],
)
def test_a_check_that_cannot_run_is_refused_before_any_input(text, cause):
    project(checks={"bad": text})
    error = cli("run", code=2).stderr
    assert "checks/bad.sql: " in error
    assert cause in error


def test_a_pattern_with_no_check_is_refused():
    with pytest.raises(gridlake.UsageError, match="no check file matches"):
        gridlake.peel(write("a.txt", "@\n"), checks=["chekcs/*.sql"])
