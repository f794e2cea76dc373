"""A project from a bucket to a bucket."""

import io
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pyproj
import pytest
from maps import blocks, esri, geotiff
from stores import PAGE
from support import ROOT, cli, contents, query, records, webhook, write

import gridlake
from gridlake.base import buckets

pytestmark = pytest.mark.xdist_group("buckets")


def config(inputs, to, more="", pipeline="regions"):
    job = f'pipeline = "{pipeline}"\ninputs = ["{inputs}"]\non_missing = "retire"\nsettle = 0\n'
    write("gridlake.toml", f'lake = "lake"\n[export]\nto = "{to}"\n{more}\n[jobs.a]\n{job}')


@pytest.fixture
def grids(bucket):
    config(f"{bucket.url}/in", f"{bucket.url}/out")
    bucket.put("in/a.txt", "AB\n")
    bucket.put("in/b.txt", "ABC\n")
    cli("run")
    bucket.asked()
    return bucket


def exported(bucket):
    return sorted(
        pl.read_parquet(io.BytesIO(bucket.read("out/regions/summary.parquet")))["regions"]
    )


def test_a_bucket_gives_the_tables_of_a_folder_and_an_idle_run_only_lists(bucket):
    Path("in").mkdir()
    for at, name in enumerate(["a b", "c+d", "50%", "e%20f", "été"]):
        geotiff(f"in/{name}.tif", blocks(8, 8, at), 32617, 500_000, 3_700_000, 30)
    write("in/x.y.asc", esri([[1, 2]]))
    write("in/x.y.prj", pyproj.CRS(2263).to_wkt())
    for name in ("x.asc", ".hidden.asc", "x.asc.part", "deeper/z.asc"):
        write(f"in/{name}", esri([[3]]))
    for path in filter(Path.is_file, Path("in").rglob("*")):
        bucket.put(str(path), path.read_bytes())
    bucket.put("in/", "")
    with ThreadPoolExecutor(4) as pool:  # so that the inputs are on the listing's second page
        list(pool.map(lambda at: bucket.store.put(f"in/.{at}", b"x"), range(PAGE)))

    tables = {}
    for root in (".", bucket.url):
        config(f"{root}/in/*", f"{root}/out")
        cli("run")
        for name in ("regions", "parameters"):
            file = f"out/regions/{name}.parquet"
            rows = pl.read_parquet(file if root == "." else io.BytesIO(bucket.read(file)))
            assert rows["input"].n_unique() == 7
            rows = rows.drop("run_id").with_columns(pl.col("input").str.strip_prefix(f"{root}/"))
            assert tables.setdefault(name, sorted(rows.rows(), key=str)) == sorted(
                rows.rows(), key=str
            )
    bucket.asked()
    assert {each["status"] for each in records("run")} == {"unchanged"}
    assert set(bucket.asked()) == {"LIST"}


def test_changes_side_files_and_retirements_arrive(grids):
    grids.put("in/a.txt", "ABCD\n")
    assert [each["action"] for each in records("run", "--dry-run")][:3] == ["run", "skip", "write"]
    assert [each["status"] for each in records("run")] == ["ok", "unchanged"]
    assert (grids.asked().count("GET"), exported(grids)) == (1, [3, 4])
    grids.put("in/b.prj", "a projection")
    assert [each["status"] for each in records("run")] == ["unchanged", "ok"]
    grids.store.delete("in/a.txt")
    grids.put("out/regions/cells.parquet", "spoilt")
    cli("run")
    assert exported(grids) == [3]
    assert pl.read_parquet(io.BytesIO(grids.read("out/regions/cells.parquet"))).height == 3
    cli("forget", f"{grids.url}/in/*.txt")
    assert query("from regions.summary") == []


def test_keys_prefixes_and_patterns(bucket):
    for key in ("in/a.txt", "in/[1].txt", "in/deep/er/c.txt", "inner.txt"):
        bucket.put(key, "@\n")
    for given, found in {
        "in/": ["in/[1].txt", "in/a.txt"],
        "in/[1].txt": ["in/[1].txt"],
        "in/**/c.*": ["in/deep/er/c.txt"],
        "": ["inner.txt"],
    }.items():
        would = records("peel", f"{bucket.url}/{given}")
        assert [each["input"].removeprefix(f"{bucket.url}/") for each in would] == found
    assert "no object matches" in cli("peel", f"{bucket.url}/none", code=1).stderr
    assert gridlake.peel(f"{bucket.url}/in/a.txt").summary.removed == 1
    with pytest.raises(gridlake.UsageError, match="takes one file"):
        gridlake.peel(f"{bucket.url}/in")
    cli("export", f"{bucket.url}/once", "peel.summary", "--layout", "by_input")
    assert len(bucket.keys("once/peel/summary")) == 4


def test_a_key_that_climbs_writes_nothing_outside(grids):
    grids.put("in/c.txt", "A\n")
    grids.spoil = lambda kind, path: kind == "LIST" and (b"in/c.txt", b"in/../../../../climber.txt")
    assert ".." in cli("run", code=1).stderr
    assert not list(Path.cwd().parent.rglob("climber.txt"))
    assert exported(grids) == [2, 3]


def test_an_object_that_is_replaced_meanwhile_waits_for_the_next_run(grids):
    grids.put("in/a.txt", "A\n")
    grids.spoil = lambda kind, path: kind == "GET" and grids.put("in/a.txt", "ABCDE\n")
    assert "replaced or deleted after it was listed" in cli("run", code=None).stderr
    assert (exported(grids), query("select count(*) from runs")) == ([2, 3], [(2,)])
    grids.spoil = lambda kind, path: None
    cli("run")
    assert exported(grids) == [3, 5]


@pytest.mark.parametrize(
    ("fault", "of"),
    [("down", "LIST"), ("refuse", "LIST"), ("cut", "GET"), ("refuse", "GET"), ("down", "PUT")],
)
def test_a_failing_store_is_named_and_loses_nothing(grids, fault, of):
    grids.put("in/a.txt", "ABCD\n" * 99)
    grids.spoil = lambda kind, path: kind == of and fault
    said = cli("run", code=1).stderr
    assert f"{grids.url}/{'out' if of == 'PUT' else 'in'}" in said
    assert cli("run", code=1).stderr == said
    assert ("AccessDenied" in said) == (fault == "refuse")
    said += cli("status", code=1).stdout
    assert query("select count(*) from regions.summary") == [(2,)]
    assert exported(grids) == [2, 3]
    everything = said.encode() + b"".join(filter(None, contents("lake").values()))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name].encode() not in everything
    grids.spoil = lambda kind, path: None
    cli("run")
    cli("status")
    assert exported(grids) == [3, 4]


def test_once_downloads_have_failed_for_long_no_more_are_tried(bucket, monkeypatch):
    monkeypatch.setattr("gridlake.engine.source._MOST_SECONDS_LOST", 0)
    for at in range(12):
        bucket.put(f"in/{at}.txt", "@\n")
    bucket.spoil = lambda kind, path: kind == "GET" and "refuse"
    assert "other downloads from there failed" in cli("peel", f"{bucket.url}/in", code=1).stderr
    assert bucket.asked().count("GET") < 12


@pytest.mark.parametrize(
    ("key", "content", "flags", "cause", "downloads"),
    [
        ("a.txt", "@" * 2000, ["--max-unpacked", "1KB"], "raise --max-unpacked", 0),
        ("a.txt", "@" * 2_000_000, ["--max-cells", 100], "raise --max-cells", 0),
        ("a.vrt", "<VRTDataset/>", [], "a VRT in a bucket", 0),
        ("a.tif", "<VRTDataset/>", [], "a VRT in a bucket", 1),
    ],
    ids=["bytes", "cells", "a VRT", "a VRT by its content"],
)
def test_objects_that_are_refused(bucket, key, content, flags, cause, downloads):
    bucket.put(key, content)
    assert cause in cli("peel", f"{bucket.url}/{key}", *flags, code=1).stderr
    assert bucket.asked().count("GET") == downloads


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_each_provider_is_asked_at_the_endpoint_of_its_variables(scheme):
    said = cli("peel", f"{scheme}://maps/in", code=1).stderr
    assert f"cannot list {scheme}://maps/in" in said
    assert os.environ["AWS_ENDPOINT_URL"] in said


def test_urls_that_are_refused_before_anything_runs(monkeypatch):
    said = cli("peel", "s3://me:hunter2@maps/in", code=2).stderr
    assert "no credentials" in said
    assert "hunter2" not in said
    monkeypatch.setitem(sys.modules, "obstore", None)
    assert "needs the extra 'cloud'" in cli("peel", "s3://maps/in", code=2).stderr
    assert not Path("lake").exists()


def test_the_documented_project(bucket):
    page = (ROOT / "docs/buckets.md").read_text().replace("s3://maps", bucket.url)
    write("gridlake.toml", page.partition("```toml\n")[2].partition("```")[0])
    geotiff("a.tif", [[1, 1, 2]], 32617, 500_000, 3_700_000, 30)
    bucket.put("in/a.tif", Path("a.tif").read_bytes())
    cli("run")
    names = {}
    exec(page.partition("```python\n")[2].partition("```")[0], names)
    assert names["metrics"]["ca"].to_list() == pytest.approx([0.18, 0.09])


def test_a_request_that_times_out_is_tried_again(grids, monkeypatch):
    """The wait is longer than the ten seconds after which no request used to be repeated."""
    monkeypatch.setenv("AWS_READ_TIMEOUT", "10500ms")
    first = iter([True])
    grids.put("in/a.txt", "ABCD\n")
    grids.spoil = lambda kind, path: kind == "GET" and next(first, False) and time.sleep(11)
    cli("run")
    assert exported(grids) == [3, 4]


def test_the_environment_s_settings_for_the_client_hold(grids, monkeypatch):
    with webhook() as (port, asked):
        monkeypatch.setenv("AWS_PROXY_URL", f"http://127.0.0.1:{port}")
        cli("run", code=1)
        assert asked
        monkeypatch.setenv("AWS_PROXY_EXCLUDES", "127.0.0.1")
        cli("run")
    monkeypatch.setenv("AWS_TIMEOUT", "50ms")
    grids.spoil = lambda kind, path: time.sleep(0.3)
    assert "cannot list" in cli("run", code=1).stderr


def test_a_folder_s_marker_is_no_input_and_an_empty_file_is(bucket):
    for key, content in {
        "in/v1.2/": "",
        "in/v1.2/a.txt": "@",
        "in/v2.0/": "",
        "in/b.txt": "",
    }.items():
        bucket.put(key, content)
    found = records("peel", f"{bucket.url}/in/**", code=1)
    assert {each["input"].partition("/in/")[2]: each["status"] for each in found} == {
        "v1.2/a.txt": "ok",
        "b.txt": "failed",
    }


def test_a_large_file_goes_up_in_no_more_parts_than_a_store_takes(bucket, monkeypatch):
    monkeypatch.setattr("gridlake.base.buckets._MOST_PARTS", 2)
    content = os.urandom(16 << 20)
    buckets.Bucket(bucket.url).upload(write("large", content), "large")
    assert bucket.asked().count("PUT") == 2
    assert bucket.read("large") == content


def test_a_store_that_lists_no_etags(grids):
    grids.put("in/a.txt", "ABCD\n")
    grids.spoil = lambda kind, path: kind == "LIST" and (b"ETag>", b"Other>")
    cli("run")
    assert exported(grids) == [3, 4]
    grids.asked()
    cli("run")
    assert set(grids.asked()) == {"LIST"}


def test_an_empty_listing_retires_nothing(grids):
    grids.spoil = lambda kind, path: "prefix=out" not in path and (b"Contents>", b"Other>")
    assert "cannot retire them" in cli("run", code=1).stderr
    assert exported(grids) == [2, 3]

    grids.spoil = lambda kind, path: None
    grids.put("in/", "")
    grids.store.delete(["in/a.txt", "in/b.txt"])
    cli("run", code=1)
    assert exported(grids) == []


@pytest.mark.parametrize("pattern", ["in", "in/**"])
@pytest.mark.parametrize("key", ["in/../c.txt", "in//c.txt", "in/deep/../c.txt"])
def test_a_key_that_is_no_path_fails_alone(bucket, pattern, key):
    if "MINIO" in os.environ:
        pytest.skip("MinIO stores no such key")
    for name in ("in/a.txt", "in/deep/b.txt", "in/z.txt", key):
        bucket.put(name, "@\n")
    found = records("peel", f"{bucket.url}/{pattern}", code=None)
    good = [each["input"].partition("/in/")[2] for each in found if each["status"] == "ok"]
    assert good == (["a.txt", "z.txt"] if pattern == "in" else ["a.txt", "deep/b.txt", "z.txt"])
    errors = [each["error"] for each in found if each["status"] == "failed"]
    assert len(errors) == (pattern != "in" or "deep" not in key)
    assert all(key.removesuffix("c.txt") in error for error in errors)
