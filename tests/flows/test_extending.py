"""A table or a pipeline is added to a copy of gridlake, in which nothing else is changed."""

import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from support import ROOT, ask, cli, records, with_added_files, write

LARGEST = """
-- One row per run.
-- key: run_id
-- stored
WITH regions AS (SELECT * FROM Regions."regions")
SELECT run_id, MAX(area) AS area, AVG(area)::DECIMAL(9, 3) AS mean, SUM(sides) AS sides
FROM regions GROUP BY ALL;
"""

TOY = {
    "sql/words/words.sql": """
        -- One row per word.
        -- key: run_id, place
        create table words.words (run_id varchar, place smallint, word varchar)""",
    "sql/words/lengths.sql": "select run_id, place, length(word) as letters from words.words",
    "sql/words/summary.sql": """
        -- stored
        select run_id, count(*) as words, max(letters) as longest
        from words.lengths group by all""",
    "sql/words/audits/has_letters.sql": "from words.lengths where letters = 0",
    "pipelines/words.py": """
from dataclasses import dataclass

import polars as pl

from gridlake.options.declaring import Options, option, whole
from gridlake.results import Summary
from gridlake.runner.job import Pipeline
from gridlake.runner.source import Source
from gridlake.steps.run import Run
from gridlake.steps.step import step


@dataclass(frozen=True, kw_only=True)
class WordsOptions(Options):
    least: int = option(1, whole(0), "The fewest letters in a word.")


@dataclass(frozen=True, eq=False)
class WordsSummary(Summary):
    words: int
    longest: int


PIPELINE = Pipeline("words", WordsOptions, WordsSummary)


@step(writes=["words"])
def load(run: Run, options: WordsOptions, source: Source) -> None:
    words = source.path.read_text().split(" ")
    kept = [word for word in words if len(word) >= options.least]
    run.write("words", pl.DataFrame({"word": kept}).with_row_index("place", 1))
""",
}


def test_a_stored_table_is_one_file_and_answers_on_a_released_lake():
    env = with_added_files({"sql/regions/largest.sql": LARGEST})
    shutil.copytree(ROOT / "tests/lake/released/format-1", ".", dirs_exist_ok=True)
    columns = "input, area, mean::varchar as mean, sides"
    expected = (
        "select input, max(area) as area, avg(area)::decimal(9, 3)::varchar as mean, "
        "sum(sides) as sides from regions.regions group by run_id, input order by run_id"
    )
    for runs in (2, 3):
        found = records("sql", f"select {columns} from regions.largest order by run_id", env=env)
        assert found == records("sql", expected)
        assert len(found) == runs
        [new] = records("regions", write("new.txt", "AAB\n"), "--audit", env=env)
    stored = pl.read_parquet(Path(new["path"], "largest")).drop("run_id", "job", "input")
    assert stored.rows() == [(2, 1.5, 8)]
    assert records("peel", "grid.txt", env=env)[0]["status"] == "unchanged"


def test_a_broken_file_is_named_and_the_other_tables_answer():
    files = {"sql/peel/typo.sql": "select run_id, nope from peel.cells"}
    env = with_added_files({**files, "sql/bingo/loop.sql": "-- stored\nfrom bingo.loop"})
    cli("peel", write("grid.txt", "@\n"), env=env)
    assert records("sql", "select removed from peel.rounds", env=env) == [{"removed": 1}]
    assert "sql/peel/typo.sql: Binder" in cli("sql", "from peel.typo", env=env, code=1).stderr
    assert "loop.sql: it is in a cycle" in cli("bingo", "grid.txt", env=env, code=1).stderr


def test_a_fourth_pipeline_runs_from_the_config():
    env = with_added_files(TOY)
    write("text.txt", "a  grid of cells")
    job = '[jobs.count]\npipeline = "words"\ninputs = "text.txt"\nsettle = 0\n'
    write("gridlake.toml", f"{job}least = 2\n")
    [found] = records("run", "--audit", env=env)
    assert (found["words"], found["longest"]) == (3, 5)
    lengths = records(
        "sql", "select job, max(place) as last from words.lengths group by 1", env=env
    )
    assert lengths == [{"job": "count", "last": 3}]
    write("gridlake.toml", f"{job}least = 0\n")
    assert "the audit has_letters failed" in cli("run", env=env, code=1).stderr
    write("gridlake.toml", f"{job}least = -1\n")
    assert "least must be a whole number" in cli("run", env=env, code=2).stderr


def test_a_query_that_may_mix_runs_is_not_shared_and_a_new_pipeline_has_no_picture():
    mixing = """-- stored
        select distinct run_id, count(*) over () as words, 0 as longest from words.words"""
    env = with_added_files({**TOY, "sql/words/summary.sql": mixing})
    for number in range(6):
        write(f"inbox/{number}.txt", "one two three")
    write("gridlake.toml", '[jobs.a]\npipeline = "words"\ninputs = "inbox"\nsettle = 0\n')
    found = records("run", env=env)
    assert [each["words"] for each in found] == [3] * 6
    refusal = cli("plot", found[0]["run_id"], "-o", "words.png", env=env, code=2)
    assert "a words run has no picture" in refusal.stderr


def test_a_fourth_pipeline_runs_as_a_flow(api):
    write("text.txt", "a grid of cells")
    script = "from gridlake.flows import words_flow as f; print(f('text.txt', least=4)[0].summary)"
    shown = subprocess.check_output([sys.executable, "-c", script], env=with_added_files(TOY))
    assert shown.decode() == "WordsSummary(words=2, longest=5)\n"
    [run] = ask(api, "flow_runs", flows={"name": {"any_": ["gridlake-words"]}})
    assert (run["state_type"], run["parameters"]["least"]) == ("COMPLETED", 4)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("[]", "sql/words/words.sql: it has no query, and no step writes it"),
        ('["words", "summary"]', "declares ['summary', 'words'], but wrote ['words']"),
    ],
)
def test_a_step_is_held_to_the_tables_that_it_declares(declared, message):
    module = TOY["pipelines/words.py"].replace('writes=["words"]', f"writes={declared}")
    env = with_added_files({**TOY, "pipelines/words.py": module})
    write("text.txt", "a")
    write("gridlake.toml", '[jobs.a]\npipeline = "words"\ninputs = "text.txt"\nsettle = 0\n')
    assert message in cli("run", env=env, code=2 if declared == "[]" else 1).stderr
