import csv

import pytest
from support import CASES, rows_of

import gridlake

with (CASES / "expected.tsv").open() as file:
    EXPECTED = list(csv.DictReader(file, delimiter="\t"))


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("engine", ["polars", "sql"])
@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case["file"])
def test_known_answers(case, engine):
    run = getattr(gridlake, case["pipeline"])
    result = run(CASES / case["file"], engine=engine, audit=engine == "polars")
    expected = {key: int(value) for key, value in (p.split("=") for p in case["expected"].split())}
    assert {key: result.summary[key] for key in expected} == expected


def test_rounds_of_the_worked_example():
    rounds = sorted(rows_of(gridlake.peel(CASES / "peel_worked_example.txt"), "rounds"))
    assert [removed for _, removed, _ in rounds] == [13, 12, 7, 5, 2, 1, 1, 1, 1]
