from pathlib import Path

import duckdb
import pytest

from gridlake.base.connection import borrowed

SPILLING = "select count(*) from (select distinct range::varchar from range(6000000))"


def setting(connection, name):
    return connection.execute("select current_setting(?)", [name]).fetchone()[0]


def test_a_connection_is_lent_to_one_at_a_time_and_then_again_with_new_settings():
    with borrowed(threads=2) as first, borrowed() as second:
        assert first is not second
    with borrowed(Path("scratch").absolute(), memory=1, threads=1) as again:
        assert again is first
        assert setting(again, "memory_limit") == "122.0 MiB"
        assert setting(again, "threads") == 1
        assert Path(setting(again, "temp_directory")).parent == Path("scratch").absolute()
        with pytest.raises(duckdb.Error, match="locked"):
            again.execute("set profiling_output = 'profile.json'")


def test_one_that_has_spilled_or_failed_is_not_lent_again():
    with borrowed(Path.cwd(), memory=1, threads=1) as spilled:
        spilled.execute(SPILLING).fetchall()
        assert list(Path.cwd().iterdir())
    with pytest.raises(duckdb.Error), borrowed() as failed:
        assert failed is not spilled
        failed.execute("begin; from nope")
    with borrowed() as fresh:
        assert fresh is not failed
