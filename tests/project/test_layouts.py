"""`layout = "by_input"`: a folder for each table, with a file for each job and input."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from unittest import mock

import click
import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet
import pytest
from support import GRIDLAKE, ROOT, cli, project, random_grid, with_added_files, write

from gridlake.project.destinations import Folder

TABLES = ["peel.removals", "peel.rounds", "peel.summary", "models.sizes", "models.total", "inputs"]
MODELS = {
    "sizes": "select input, sum(removed) as removed, [1] as list from peel.rounds group by all",
    "total": "-- stored\nselect sum(removed) as removed from peel.summary",
}


def by_input(grids, tables=TABLES):
    export = f'[export]\nto = "out"\nlayout = "by_input"\ntables = {tables}\n'
    project(MODELS, grids=grids, more=export)
    with open("gridlake.toml", "a") as config:
        config.write('on_missing = "retire"\n')


def stamps():
    return {str(path): path.stat().st_ino for path in Path("out").rglob("*.parquet")}


def equals_the_single_files(tables=TABLES):
    cli("export", "single", *tables)
    for name in (table.replace(".", "/") for table in tables):
        expected = pl.read_parquet(f"single/{name}.parquet")
        for found in (
            pl.read_parquet(f"out/{name}"),
            duckdb.connect().sql(f"from 'out/{name}/*.parquet'").pl(),
            pl.DataFrame(pyarrow.parquet.read_table(f"out/{name}")),
        ):
            assert found.columns == expected.columns
            assert sorted(found.rows(), key=str) == sorted(expected.rows(), key=str), name


def test_a_change_rewrites_only_its_own_files_and_others_are_left_alone():
    by_input({"a": "@@\n", "b": "@\n", "_c é": "@@@\n"})
    cli("run")
    before = stamps()
    write("inbox/b.txt", "@.@\n")
    cli("run")
    changed = [Path(name) for name, inode in stamps().items() if before[name] != inode]
    assert sorted(path.name[:3] for path in changed) == ["all", *["b-t"] * 5]
    equals_the_single_files()

    mine = write("out/peel/summary/mine.parquet", "not gridlake's")
    for path in Path("inbox").iterdir():
        path.unlink()
    assert "mine.parquet is in the way" in cli("run", code=1).stderr
    assert sorted(os.listdir(mine.parent)) == ["all.parquet", "mine.parquet"]
    mine.unlink()
    equals_the_single_files()


@pytest.mark.slow
def test_after_changes_retirements_and_kills_a_run_gives_the_single_file_s_rows():
    rng, real = np.random.default_rng(1), Folder.put
    by_input({"keep": "@\n"})

    def killed_after(files):
        def put(*arguments):
            real(*arguments)
            if next(files, None) is None:
                raise KeyboardInterrupt

        return put

    for turn in range(9):
        for path in (Path(f"inbox/{name}.txt") for name in rng.choice(list("abc"), 2)):
            if path.exists() and rng.random() < 0.6:
                path.unlink()
            else:
                write(path, random_grid(3, 3, "@@.", turn))
        if turn % 3 == 2:
            cli("run")
            write(rng.choice(sorted(stamps())), "damaged")
            cli("run")
            equals_the_single_files()
            continue
        with (
            mock.patch.object(Folder, "put", killed_after(iter(range(rng.integers(1, 6))))),
            suppress(KeyboardInterrupt, click.Abort),
        ):
            cli("run", code=None)


@pytest.mark.slow
def test_a_release_that_adds_a_column_rewrites_every_file():
    by_input({"a": "@@\n", "b": "@\n"}, ["peel.rounds"])
    cli("run")
    rounds = (ROOT / "sql/peel/rounds.sql").read_text()
    header, _, query = rounds.partition("\nselect" if "\nwith" not in rounds else "\nwith")
    word = "select" if "\nwith" not in rounds else "with"
    grown = f"{header}\nselect *, 7 as lucky from ({word}{query}) as released"
    subprocess.run(
        [GRIDLAKE, "run"], env=with_added_files({"sql/peel/rounds.sql": grown}), check=True
    )
    assert pl.read_parquet("out/peel/rounds")["lucky"].to_list() == [7, 7]
    assert pyarrow.parquet.read_table("out/peel/rounds")["lucky"].to_pylist() == [7, 7]
