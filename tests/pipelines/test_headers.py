"""A header's settings are told from prose, and its key is held to."""

import pytest
from support import cli, project, query, write

import gridlake
from gridlake.base.errors import ModelError
from gridlake.project.models import ModelBuilder
from gridlake.spec.header import header_of
from gridlake.spec.model import SqlFile


def header(comments):
    return header_of(SqlFile("toy", "t", "t.sql", f"{comments}\nselect row, col from cells"))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("keys: row", "key: row"),
        ("kye: row, col", "key: row, col"),
        ("key row, col", "key: row, col"),
        ("key = row", "key: row"),
        ("Primary key: row", "key: row"),
        ("not_null: row", "not null: row"),
        ("nulable: col", "nullable: col"),
        ("defaults: col = 0", "default: col = 0"),
        ("serverity: warn", "severity: warn"),
        ("severity warn", "severity: warn"),
        ("store", "stored"),
        ("Stored.", "stored"),
        ("stored: true", "stored"),
        ("keep runs apart", "keeps runs apart"),
    ],
)
def test_a_near_miss_is_refused(written, meant):
    with pytest.raises(ModelError, match=f"t.sql: .* did you mean `-- {meant}`"):
        header(f"-- One row per cell.\n-- {written}")


@pytest.mark.parametrize(
    "prose",
    [
        "Note: row",
        "Keys: the cells that open a door",
        "Key figures",
        "Keep: row",
        "Version: 2",
        "Defaults: see parameters.sql",
        "Security: none",
        "sorted",
        "Stores",
        "Options",
        "Stored: in the lake, for speed",
        "The cells as they are\n-- stored.",
    ],
)
def test_prose_is_the_grain(prose):
    assert header(f"-- {prose}").grain == prose.replace("\n--", "")


def test_a_near_miss_is_refused_in_a_pipeline_and_fails_a_model():
    write("toy/summary.sql", "-- keys: n\nselect 1 as n")
    assert "did you mean `-- key: n`" in cli("apply", "toy", write("a.txt", "A\n"), code=2).stderr
    project({"n": "-- store\nselect 1 as n"})
    assert "did you mean `-- stored`" in cli("run", code=1).stderr


def test_the_key_of_a_pipeline_s_view_is_audited():
    write("toy/v.sql", "-- key: row\n-- keeps runs apart\nselect run_id, row from cells")
    write("toy/summary.sql", "select 1 as n")
    assert "v" not in {
        path.name for path in gridlake.apply("toy", write("a.txt", "A\n")).path.iterdir()
    }
    with pytest.raises(gridlake.AuditError, match="key_of_v"):
        gridlake.apply("toy", write("a.txt", "AB\n"))


def test_a_view_s_key_is_checked_when_what_it_reads_has_changed(monkeypatch):
    project({"sizes": "-- key: occupied\nselect occupied from peel.summary"}, grids={"a": "@\n"})
    cli("run")
    write("inbox/b.txt", "@\n")
    for _ in range(2):
        assert "sizes.sql: its key is repeated (occupied=1)" in cli("run", code=1).stderr
    write("inbox/b.txt", "@@\n")
    cli("run")
    assert query("from models.sizes order by 1") == [(1,), (2,)]

    monkeypatch.delattr(ModelBuilder, "_check_key")  # nothing that it reads changes
    write("models/other.sql", "select 1 as n")
    assert "models.other: published" in cli("run").stdout


def test_a_view_s_key_is_checked_when_it_is_added():
    project({"nothing": "select null::integer as n"})
    cli("run")
    write("models/nothing.sql", "-- key: n\nselect null::integer as n")
    assert "its key is null" in cli("run", code=1).stderr
