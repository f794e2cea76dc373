"""Maps, zones and classes as people save them. files/expected.tsv has the right rows."""

import csv
import shlex
from pathlib import Path

import pytest
from support import cli, query

FILES = Path(__file__).with_name("files")
with (FILES / "expected.tsv").open(encoding="utf-8") as file:
    CASES = {row["case"]: row for row in csv.DictReader(file, delimiter="\t", quotechar="\0")}
REFUSED = {
    *("zones_layer_not_chosen", "zones_list_field", "zones_no_features", "zones_zero_bytes"),
    *("zones_list_of_one", "zones_kml_folders", "zones_gml", "classes_colour_map"),
    *("classes_reclass_rules", "classes_attribute_table", "classes_workbook"),
}
NOTED = {"scaled_values"}


@pytest.mark.parametrize("name", CASES)
def test_it_is_read_or_refused_with_its_cause(name):
    case = CASES[name]
    command = [FILES / word if "." in word else word for word in shlex.split(case["command"])]
    done = cli(*command, code=None)
    assert bool(done.returncode) == (name in REFUSED), done.stderr
    if name in REFUSED | NOTED:
        assert ("refuse" if name in REFUSED else "note") in case["accept"]
        said = done.stderr
        for path in command:
            said = said.replace(str(path), "") if isinstance(path, Path) else said
        assert case["names"].lower() in said.lower()
    else:
        rows = (" ".join(map(str, row)) for row in query(case["query"]))
        assert " | ".join(rows) == case["expected"]
