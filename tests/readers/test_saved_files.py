"""Small files in the forms that people save. files/expected.tsv has the right figures."""

import csv
from pathlib import Path

import pytest
from reading import named_flags
from support import cli, records

FILES = Path(__file__).with_name("files")
with (FILES / "expected.tsv").open() as file:
    EXPECTED = {row["file"]: row for row in csv.DictReader(file, delimiter="\t")}
REFUSED = {
    "xyz_table_2.csv": "--columns Var1,Var2,value",
    "pandas_header.csv": "--header",
    "axis_labels.csv": "--header --row-labels",
    "bingo_zero.txt": "--blank 0",
    "bingo_card_per_line.csv": "--card 5x5",
}


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"tiff_stack.tif"}))
def test_the_figures_come_at_once_or_under_the_flags_that_are_named(name):
    case = EXPECTED[name]
    command = [*case["command"].split(), FILES / name]
    if name in REFUSED:
        assert "refuse" in case["accept"]
        [refusal] = records(*command, code=1)
        assert named_flags(refusal["error"]) == REFUSED[name].split()
        command += REFUSED[name].split()
    if case["accept"] == "read or note":
        command += named_flags(cli(*command).stderr.splitlines()[-1])
    [result] = records(*command)
    expected = dict(pair.split("=") for pair in case["expected"].split())
    assert {key: str(result[key]) for key in expected} == expected


def test_a_stack_needs_a_page():
    [refusal] = records("regions", FILES / "tiff_stack.tif", code=1)
    assert "3 bands" in refusal["error"]
    assert "--band" in refusal["error"]
