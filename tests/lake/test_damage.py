import errno
import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import duckdb
import pytest
from support import (
    ROOT,
    WORKED_EXAMPLE,
    cli,
    contents,
    decay,
    decay_a_bit,
    flipped,
    project,
    query,
    records,
    running,
    write,
)

import gridlake
from gridlake.lake import verify
from gridlake.lake.store import Lake
from gridlake.spec import builtin

REMOVED = "select input, count(*) from peel.removals group by input order by input"


def removals_of(run):
    return run / "removals" / "part-00000.parquet"


@pytest.fixture
def runs():
    """The folders of an older and of the current run of a.txt. That of b.txt sorts after them."""
    older = gridlake.peel(write("a.txt", "@\n"))
    current = gridlake.peel(write("a.txt", WORKED_EXAMPLE))
    gridlake.peel(write("b.txt", "@@\n"))
    return older.path, current.path


@pytest.mark.slow
def test_verify_catches_300_flipped_bits_in_parts_and_300_in_a_manifest(runs):
    rng, lake, run = random.Random(10), Lake.open(None), runs[1]
    for paths in (sorted(run.glob("*/*.parquet")), [run / "manifest.json"]):
        for _ in range(300):
            path = rng.choice(paths)
            sound = path.read_bytes()
            decay(path, flipped(sound, rng.randrange(8 * len(sound))))
            assert [each.status for each in verify.all_runs(lake)] == ["ok", "damaged", "ok"]
            decay(path, sound)
    assert [each["status"] for each in records("verify")] == ["ok"] * 3


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


HARMS = {
    "zeroed part": lambda run: write(p := removals_of(run), bytes(p.stat().st_size)),
    "flipped bit": lambda run: write(p := removals_of(run), flipped(p.read_bytes(), 800)),
    "cut part": lambda run: write(removals_of(run), "PAR1"),
    "lost table": lambda run: shutil.rmtree(run / "cells"),
    "lost manifest": lambda run: (run / "manifest.json").unlink(),
    "lost folder": shutil.rmtree,
    "misspelt key": lambda run: edit(run / "manifest.json", '"tables"', '"tablez"'),
    "changed figure": lambda run: edit(run / "manifest.json", '"removed": 43', '"removed": 42'),
    "newer format": lambda run: edit(run / "manifest.json", '_version": 5', '_version": 6'),
    "no object": lambda run: write(run / "manifest.json", "[" * 100_000),
}


@pytest.mark.sweep
@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_run_spoils_only_itself(harm, runs, caplog):
    HARMS[harm](runs[1])
    assert query(REMOVED) == [("b.txt", 2)]  # the older run has not taken its place
    assert "a.txt is left out of the tables" in caplog.text
    [(run_id, error)] = query("select run_id, error from inputs where state = 'failing'")
    assert run_id is None
    assert f"{runs[1].name} is damaged" in error
    assert "run its input again" in error
    assert query("select count(*) from runs where input = 'b.txt'") == [(1,)]
    assert gridlake.peel(write("b.txt", "@@@\n")).status == "ok"
    assert gridlake.peel("a.txt").status == "ok"
    assert query(REMOVED) == [("a.txt", 43), ("b.txt", 3)]


@pytest.mark.parametrize("then", ["unchanged", "failing"])
def test_no_older_run_is_revived_when_the_latest_is_deleted(then, monkeypatch):
    uncorrected = replace(builtin.pipelines()["peel"], revision=1)
    monkeypatch.setitem(builtin.pipelines(), "peel", uncorrected)
    shutil.copytree(ROOT / "tests/lake/released/format-1", ".", dirs_exist_ok=True)
    latest = gridlake.peel("grid.txt")  # format 1 did not record which run that is
    assert latest.status == "unchanged"
    if then == "failing":
        gridlake.batch("peel", write("grid.txt", "x\n"))
    shutil.rmtree(latest.path)
    assert query("from peel.summary") == []
    assert query("select state from inputs where input = 'grid.txt'") == [("failing",)]


def test_after_verify_a_decayed_run_leaves_the_tables_until_it_is_restored(runs):
    sound = removals_of(runs[1]).read_bytes()
    decay_a_bit(removals_of(runs[1]))
    assert "does not match its checksum" in cli("verify", code=1).stderr
    with duckdb.connect("lake/catalog.duckdb", read_only=True) as plain:
        assert plain.execute(REMOVED).fetchall() == [("b.txt", 2)]
    assert records("status", code=1)[0]["input"] == "a.txt"
    decay(removals_of(runs[1]), sound)
    cli("verify")
    assert gridlake.peel("a.txt").status == "unchanged"


def test_a_decayed_part_that_duckdb_cannot_open_stops_no_other_input(runs):
    decay(part := removals_of(runs[1]), bytes(part.stat().st_size))
    assert "gridlake verify" in cli("sql", REMOVED, code=1).stderr
    gridlake.peel(write("b.txt", "@@@\n"))
    assert query(REMOVED) == [("b.txt", 3)]


def test_prune_keeps_the_runs_behind_a_damaged_one(runs):
    decay_a_bit(removals_of(runs[1]))
    assert "older runs were kept" in cli("prune", code=1).stderr
    assert records("sql", "select removed from peel.summary", "--run", runs[0].name) == [
        {"removed": 1}
    ]
    assert gridlake.peel("a.txt").status == "ok"
    assert cli("prune").stdout == "dropped 2 runs\n"
    cli("verify")


def test_export_verifies_what_it_reads(runs):
    decay_a_bit(removals_of(runs[1]))
    cli("export", "cells", "peel.cells")
    assert "is damaged" in cli("export", "out", "peel.rounds", code=1).stderr
    assert not Path("out").exists()
    assert "a.txt is left out" in cli("export", "out", "peel.rounds").stderr


def test_a_damaged_stored_model_is_found_and_rebuilt():
    project({"total": "-- stored\nselect sum(removed) from peel.summary"})
    cli("run")
    for command in (["export", "out", "models"], ["verify"]):
        [*_, part] = sorted(Path("lake/_models").glob("*.parquet"), key=os.path.getmtime)
        decay_a_bit(part)
        assert "models.total: its file" in cli(*command, code=1).stderr
        cli("run")
        assert query("from models.total") == [(43,)]


def test_a_damaged_failure_does_not_hide_the_good_run_before_it(runs):
    [failure] = gridlake.batch("peel", write("a.txt", "x\n"))
    write(failure.path / "manifest.json", "{")
    assert query(REMOVED) == [("a.txt", 43), ("b.txt", 2)]


def test_an_input_whose_only_manifest_is_lost_can_be_forgotten():
    run = gridlake.peel(write("a.txt", "@\n"))
    write(run.path / "manifest.json", "")
    [row] = records("status", code=1)
    cli("forget", row["input"])
    assert cli("prune").stdout == "dropped 1 run\n"
    assert records("status") == []


def test_a_copied_run_folder_counts_once(runs):
    later = runs[1].name.replace("2", "3", 1)
    for name in (f"peel/{runs[1].name} copy", f"peel/{later}", f"bingo/{runs[1].name}"):
        shutil.copytree(runs[1], f"lake/{name}")
    assert query("select count(*) from runs") == [(3,)]
    assert query(REMOVED) == [("a.txt", 43), ("b.txt", 2)]


def test_a_damaged_ledger_revives_no_retired_input(runs):
    cli("forget", "a.txt")
    edit(Path("lake/lake.json"), "retired_at", "retired_it")
    assert "Restore it from a backup" in cli("sql", "from runs", code=1).stderr
    Path("lake/lake.json").unlink()
    assert "retired inputs are back" in cli("sql", "from runs").stderr


@pytest.mark.slow
def test_format_1_is_decoded_and_says_so():
    shutil.copytree(ROOT / "tests/lake/released/format-1", ".", dirs_exist_ok=True)
    assert "only decoded" in cli("verify").stderr
    assert {each["checked"] for each in records("verify")} == {"decoding"}
    assert '"format_version": 1' in Path("lake/lake.json").read_text()

    [game] = Path("lake/bingo").iterdir()
    manifest, rng = (game / "manifest.json").read_bytes(), random.Random(1)
    others = query("from regions.regions order by all")
    harmed = [manifest.replace(b'"tables"', b'"tablez"')]
    harmed += [flipped(manifest, rng.randrange(8 * len(manifest))) for _ in range(12)]
    for content in harmed:
        write(game / "manifest.json", content)
        with gridlake.connect() as lake:
            assert lake.execute("from regions.regions order by all").fetchall() == others
            assert lake.execute("from runs, inputs").fetchall()
    write(game / "manifest.json", manifest)
    decay(part := game / "wins" / "part-00000.parquet", bytes(part.stat().st_size))
    assert "wins/part-00000.parquet cannot be decoded" in cli("verify", code=1).stderr


WRITER = """
import gridlake
from gridlake.lake.upkeep import prune
from gridlake.lake.store import Lake
from gridlake.spec import builtin
for size in range(2, 10):
    open("a.txt", "w").write("@" * size)
    gridlake.peel("a.txt")
    assert len(prune(Lake.open(None)).dropped) == 1
"""
SIZES = "select removed, (select count(*) from peel.cells) - 2 from peel.summary order by input"


@pytest.mark.slow
def test_readers_beside_a_writer_and_prune(caplog):
    gridlake.batch("peel", [write("a.txt", "@"), write("b.txt", "@@")])
    answers, held = [], gridlake.connect()
    with running(sys.executable, "-c", WRITER, stderr=subprocess.PIPE) as writer:
        while writer.poll() is None:
            with gridlake.connect() as lake:
                for connection in (lake, held) * 3:
                    current = connection.execute("select input from runs where is_current")
                    assert sorted(current.fetchall()) == [("a.txt",), ("b.txt",)]
                assert lake.execute("select state from inputs").fetchall() == [("ok",)] * 2
                with suppress(duckdb.IOException):  # its run has been pruned since
                    [(size, cells), (other, _)] = lake.execute(SIZES).fetchall()
                    assert (cells, other) == (size, 2)
                    answers.append(size)
        assert (writer.returncode, writer.stderr.read()) == (0, "")
    assert answers == sorted(answers)
    assert len(set(answers)) > 1
    assert "damaged" not in caplog.text


def test_nothing_is_built_on_a_decayed_part():
    stored = "-- stored\nselect count(*) as n from peel.removals"
    project({"first": "select 1"})
    [run] = records("run")
    part = removals_of(Path(run["path"]))
    sound = part.read_bytes()
    decay_a_bit(part)
    project({"removed": stored, "reader": "-- stored\nselect n + 1 from models.removed"})
    assert "models/removed.sql: nothing was written, because of damage" in cli("run", code=1).stderr
    decay(part, sound)
    cli("verify")
    assert cli("run").stdout.count("unchanged") == 1
    assert query("from models.removed, models.reader") == [(43, 44)]


def test_a_decayed_part_of_a_read_only_lake_spoils_only_its_run(runs, monkeypatch):
    def refuse(path, wait):
        raise OSError(errno.EROFS, "Read-only file system")

    decay(part := removals_of(runs[1]), bytes(part.stat().st_size))
    Path("lake/catalog.duckdb").unlink()
    monkeypatch.setattr("gridlake.lake.store.locked", refuse)  # root can write to any folder
    before = contents("lake")
    done = cli("sql", "--csv", REMOVED)
    assert done.stdout.split()[1:] == ["b.txt,2"]
    assert "a.txt is left out of the tables" in done.stderr
    assert contents("lake") == before


def test_a_sound_read_only_lake_with_a_stored_model_can_be_verified_and_read(monkeypatch):
    def refuse(path, wait):
        raise OSError(errno.EROFS, "Read-only file system")

    project({"total": "-- stored\nselect sum(removed) as removed from peel.summary"})
    cli("run")
    monkeypatch.setattr("gridlake.lake.store.locked", refuse)  # root can write to any folder
    assert "0 damaged" in cli("verify").stdout
    for command in (
        ["status"],
        ["sql", "from models.total"],
        ["export", "out"],
        ["run", "--dry-run"],
    ):
        cli(*command)
    decay_a_bit(next(Path("lake/_models").glob("*.parquet")))
    assert "cannot write to the lake" in cli("verify", code=1).stderr
