"""A job's matrix: a job for each combination, under one name."""

import polars as pl
import pytest
from support import cli, query, records, write

JOB = '[jobs.cover]\npipeline = "regions"\ninputs = ["map.txt"]\nsettle = 0\n'
OTHER = '[jobs.other]\npipeline = "regions"\ninputs = ["map.txt"]\nsettle = 0\n'
FOUR, EIGHT = (f"cover:connectivity={each}" for each in (4, 8))


def config(matrix, more="", top=""):
    write("map.txt", "AB\nBA\n")
    write("gridlake.toml", f"{top}{JOB}[jobs.cover.matrix]\n{matrix}\n{more}")


def regions_by_job():
    return dict(query("select job, regions from regions.summary"))


def test_each_combination_is_a_job_whose_name_shows_its_values():
    write("legends/one.csv", "value,class\nA,all\nB,all\n")
    write("two.csv", "value,class\nA,a\nB,b\n")
    config('connectivity = [4, 8]\nclasses = ["two.csv", "legends/one.csv"]')
    cli("run")
    found = regions_by_job()
    assert found.pop("cover:classes=two.csv,connectivity=4") == 4
    assert found.pop("cover:classes=two.csv,connectivity=8") == 2
    assert [(name[:-8], count) for name, count in sorted(found.items())] == [
        (f"cover:classes=legends_one.csv,connectivity={each}~", 1) for each in (4, 8)
    ]
    config('classes = ["legends/one.csv", "two.csv"]\nconnectivity = [8, 4]')
    assert {each["status"] for each in records("run")} == {"unchanged"}


def test_its_name_means_all_of_them():
    config("connectivity = [4, 8]", OTHER)
    for command in ("run", "runs", "status"):
        assert sorted(each["job"] for each in records(command, "--job", "cover")) == [FOUR, EIGHT]
    assert [each["job"] for each in records("run", "--job", EIGHT)] == [EIGHT]
    cli("run")
    cli("export", "out", "regions.summary", "--job", "cover")
    assert sorted(pl.read_parquet("out/regions/summary.parquet")["job"]) == [FOUR, EIGHT]
    cli("forget", "--job", "cover")
    assert list(regions_by_job()) == ["other"]


def test_a_follower_follows_all_of_them():
    write(
        "models/firsts.sql",
        "select job as input, run_id, row, col, (region = 1)::integer as value from regions.labels",
    )
    follower = '[jobs.firsts]\npipeline = "regions"\nafter = ["cover"]\nmodel = "firsts"\n'
    config("connectivity = [4, 8]", follower, 'models = "models"\n')
    cli("run", "--job", "cover")
    fed = query("select input, regions from regions.summary where job = 'firsts' order by 1")
    assert fed == [(FOUR, 2), (EIGHT, 4)]


def test_a_combination_that_is_dropped_has_left_the_config():
    write("models/jobs.sql", "select job from regions.summary")
    write("map.txt", "AB\nBA\n")
    write("gridlake.toml", f'models = "models"\n{JOB}')
    cli("run")
    for values, expected in (("4, 8", [FOUR, EIGHT]), ("8", [EIGHT])):
        config(f"connectivity = [{values}]", top='models = "models"\n')
        cli("run")
        assert [job for (job,) in query("from models.jobs order by 1")] == expected
    cli("forget", "--job", "cover")
    assert sorted(regions_by_job()) == [FOUR, EIGHT]


def test_the_options_of_a_user_s_pipeline_vary_too():
    write("sum/parameters.sql", "create table parameters (plus integer not null)")
    write("sum/summary.sql", "select (select count(*) from cells) + plus as total from parameters")
    write("map.txt", "AB\nBA\n")
    write("gridlake.toml", JOB.replace("regions", "./sum") + "matrix = { plus = [1, 10] }")
    totals = {each["job"]: each["total"] for each in records("run")}
    assert totals == {"cover:plus=1": 5, "cover:plus=10": 14}


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ("", "its matrix is empty"),
        ("connectivity = []", "must be a list of values"),
        ("connectivity = 4", "must be a list of values"),
        ("connectivity = [4, 4]", "has a value twice"),
        ("connectivity = [4, 6]", "job 'cover:connectivity=6': connectivity must be"),
        ("conectivity = [4]", "connectivity"),
        ("settle = [1, 2]", "not in both"),
        ("every = [1, 2]", "cannot vary 'every'"),
        (f"band = {[*range(1, 78)]}\nedge_depth = {[*range(1, 14)]}", "1,001 combinations"),
        (f'connectivity = [4]\n[jobs."{FOUR}"]\npipeline = "peel"', "two jobs are named"),
    ],
)
def test_a_mistake_is_refused(matrix, cause):
    config(matrix)
    assert cause in cli("run", code=2).stderr
