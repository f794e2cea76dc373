"""Maps, zones and classes as people save them. Each folder's expected.tsv has the right rows."""

import csv
import shlex
from pathlib import Path

import pytest
from support import cli, query

CASES = {}
for folder in map(Path(__file__).with_name, ("files", "measures")):
    with (folder / "expected.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quotechar="\0")
        CASES |= {row["case"]: row | {"folder": folder} for row in rows}

# Each with the flags under which it gives the right rows, if there are any.
REFUSED = {
    **dict.fromkeys(("zones_layer_not_chosen", "zones_list_field", "zones_no_features")),
    **dict.fromkeys(("zones_zero_bytes", "zones_list_of_one", "zones_kml_folders", "zones_gml")),
    **dict.fromkeys(("classes_colour_map", "classes_reclass_rules", "classes_attribute_table")),
    **dict.fromkeys(("classes_workbook", "resampled")),
    **dict.fromkeys(("sites_swapped", "sites_xy_degrees")),
    "nodata_type_max": "--nodata 255",
    "nodata_extreme": "--nodata -2147483648",
    "nodata_9999": "--nodata -9999",
    "nodata_transparent": "--nodata 0",
    "fragstats_border": "--nodata -21 --nodata -11 --nodata -41 --nodata -81",
    "degrees_no_crs": "--crs EPSG:4326",
    "degrees_as_projected": "--crs EPSG:4326",
    "local_mercator": "--crs EPSG:3857",
    "zones_fill": "--nodata -9999",
}


@pytest.mark.sweep(every=6)
@pytest.mark.parametrize("name", CASES)
def test_it_is_read_or_refused_with_its_cause(name):
    case = CASES[name]
    words = shlex.split(case["command"])
    command = [case["folder"] / word if "." in word else word for word in words]
    done = cli(*command, code=None)
    assert bool(done.returncode) == (name in REFUSED), done.stderr
    if name in REFUSED:
        assert "refuse" in case["accept"]
        said = done.stderr
        for path in command:
            said = said.replace(str(path), "") if isinstance(path, Path) else said
        assert case["names"].lower() in said.lower()
        if not REFUSED[name]:
            return
        flags = REFUSED[name].split()
        assert " ".join(flags[:2]) in said
        cli(*command, *flags)
    rows = (" ".join(map(str, row)) for row in query(case["query"]))
    assert " | ".join(rows) == case["expected"]
