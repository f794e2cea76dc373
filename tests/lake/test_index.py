"""A large lake's index and its copy of the summaries are only caches."""

import shutil
from pathlib import Path

import duckdb
import pytest
from support import cli, decay_a_bit, flipped, query, records, write

import gridlake
from gridlake.lake import history

INDEX = Path("lake/.index.json")
TOTAL = "select count(*), sum(removed) from peel.summary"


@pytest.fixture
def results(monkeypatch):
    for module in ("lake.index", "lake.contents", "engine.routes"):
        monkeypatch.setattr(f"gridlake.{module}.MANY_RUNS", 3)
    return gridlake.batch("peel", [write(f"{n}.txt", "@" * n) for n in range(1, 11)])


@pytest.fixture
def read(monkeypatch):
    """The runs whose manifests have been read."""
    found, honest = [], history.read_run
    monkeypatch.setattr(history, "read_run", lambda *run: found.append(run[2]) or honest(*run))
    return found


def test_only_what_has_changed_is_read_again(results, read):
    assert (query(TOTAL), read) == ([(10, 55)], [])
    new = gridlake.peel(write("1.txt", "@" * 101))
    cli("forget", "2.txt")
    read.clear()
    assert (query(TOTAL), read) == ([(9, 153)], [new.run_id])
    gridlake.peel("2.txt")
    gridlake.batch("peel", write("3.txt", "x"))
    assert query("select input from inputs where state != 'ok'") == [("3.txt",)]
    with duckdb.connect("lake/catalog.duckdb", read_only=True) as plain:
        assert plain.sql(TOTAL).fetchall() == [(10, 155)]
        assert "parquet" not in plain.sql(f"explain {TOTAL}").fetchall()[0][1].lower()
    for where, cells in {"true": 155, "input like '1%'": 111, "input > '1.txt'": 54}.items():
        counted = records("sql", f"select count(*) as n from peel.cells where {where}")
        assert counted == [{"n": cells}]


@pytest.mark.sweep
@pytest.mark.parametrize("name", [".index.json", "catalog.duckdb"])
def test_a_lost_or_damaged_one_is_made_again(results, read, name):
    path = Path("lake", name)
    whole = path.read_bytes()
    for content in (None, b"", whole[: len(whole) // 2], flipped(whole, 4 * len(whole)), b"[]"):
        path.unlink() if content is None else path.write_bytes(content)
        assert query(TOTAL) == [(10, 55)]
        read.clear()
        assert (query(TOTAL), read) == ([(10, 55)], [])


def test_damage_is_still_found(results):
    cut, deleted, edited, gone = (each.path for each in results[:4])
    saved = shutil.copytree(cut, "saved")
    next(cut.glob("cells/*")).write_bytes(b"PAR1")
    next(deleted.glob("removals/*")).unlink()
    decay_a_bit(edited / "manifest.json")
    shutil.rmtree(gone)
    assert query(TOTAL) == [(6, 45)]
    assert query("select count(*) from inputs where state = 'failing'") == [(3,)]
    shutil.copytree(saved, cut, dirs_exist_ok=True)
    assert query(TOTAL) == [(7, 46)]


def test_a_lost_definition_is_still_found(results):
    write("toy/summary.sql", "select count(*) as cells from cells")
    gridlake.batch("toy", "*.txt")
    assert query("select count(*) from toy.summary") == [(10,)]
    next(Path("lake/toy/.definitions").iterdir()).unlink()
    assert query("select count(*) from inputs where state = 'failing'") == [(10,)]


def test_what_verify_finds_leaves_the_tables_and_no_decayed_summary_is_copied(results):
    decay_a_bit(next(results[0].path.glob("cells/*")))
    assert query(TOTAL) == [(10, 55)]
    cli("verify", code=1)
    assert query(TOTAL) == [(9, 54)]
    decay_a_bit(next(results[1].path.glob("summary/*")))
    Path("lake/catalog.duckdb").unlink()
    assert query(TOTAL) == [(8, 52)]


def test_a_dry_run_writes_none_and_a_copy_of_the_lake_opens(results):
    shutil.copytree("lake", "copy")
    assert query(TOTAL, "copy") == [(10, 55)]
    INDEX.unlink()
    cli("prune", "--dry-run")
    assert not INDEX.exists()
