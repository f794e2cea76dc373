import pyarrow.parquet
import pytest
from support import CASES, cli, manifest_of, query, rows_of, write

import gridlake
from gridlake.lake.records import Manifest
from gridlake.spec import builtin

INPUTS = {
    "peel": CASES / "peel_worked_example.txt",
    "regions": CASES / "regions_nested.txt",
    "bingo": CASES / "bingo_board_never_wins.txt",
}


@pytest.mark.sweep
@pytest.mark.parametrize("pipeline", INPUTS)
def test_a_table_has_the_same_rows_whichever_runs_store_it(pipeline):
    tables = {
        name: table
        for name, table in builtin.pipelines()[pipeline].tables.items()
        if not table.optional
    }
    views = [name for name, table in tables.items() if not table.stored]
    run = getattr(gridlake, pipeline)
    results = [
        run(INPUTS[pipeline], job=str(at), store=store, engine=engine)
        for at, (store, engine) in enumerate(
            [([], "polars"), (views, "sql"), (views[-1], "polars"), (views[:1], "sql")]
        )
    ]
    assert manifest_of(results[1])["tables"].keys() == tables.keys()
    assert not manifest_of(results[0])["tables"].keys() & set(views)
    with gridlake.connect() as lake:
        for name in tables:
            expected = rows_of(results[0], name)
            rows = lake.execute(f"from {pipeline}.{name}").fetchall()
            assert len(rows) == len(results) * len(expected)
            for result in results:
                stamp = (result.run_id, result.job, result.input)
                assert {row[3:] for row in rows if row[:3] == stamp} == expected
                assert rows_of(result, name) == expected


def test_the_parts_of_a_table_have_one_schema_with_and_without_nulls():
    results = [
        gridlake.regions(write("grid.txt", "AA\nAB\nBB\n"), nodata="B", band_rows=1),
        gridlake.bingo(write("game.txt", "1\n\n1 2\n\n3 FREE\n"), band_rows=1),
    ]
    for table in (table for result in results for table in result.path.glob("*/")):
        first, *others = map(pyarrow.parquet.read_schema, table.iterdir())
        assert all(each == first for each in others), table.name


def test_a_stored_table_is_read_and_not_computed():
    result = gridlake.regions(INPUTS["regions"], store="sides")
    [(_, plan)] = query("explain from regions.sides")
    assert "window" not in plan.lower()
    gridlake.regions(write("other.txt", "A\n"))
    [(_, plan)] = query("explain from regions.sides")
    assert "window" in plan.lower()
    assert "part-00000.parquet" in result.table("sides").explain()


def test_an_input_runs_again_only_for_a_table_that_it_lacks():
    source = INPUTS["regions"]
    wishes = [None, "sides,fences", "regions.sides", None, "labels", "adjacency"]
    statuses = [gridlake.regions(source, store=store).status for store in wishes]
    assert statuses == ["ok", "ok", "unchanged", "unchanged", "unchanged", "ok"]
    assert "did you mean 'sides'" in cli("regions", source, "--store", "side", code=2).stderr


def test_a_run_from_before_an_option_existed_had_its_default():
    result = gridlake.peel(INPUTS["peel"])
    older = Manifest.parse((result.path / "manifest.json").read_bytes())
    del older.parameters["neighbours"]
    older.write(result.path / "manifest.json")
    assert gridlake.peel(INPUTS["peel"]).status == "unchanged"
    assert gridlake.peel(INPUTS["peel"], neighbours=4).status == "ok"
