import pytest
from maps import NO_DATA, esri
from support import rows_of, write

import gridlake

MAP = esri([[41, 42, 11], [43, 0, NO_DATA]])
CLEAN = "value,class,colour\n41,forest,#1c5f2c\n42,forest,\n43,forest,\n11,open water,blue\n0,,\n"


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        '# my legend\nColor,Value,Class,Note\n,41.0,"forest",old\n'
        ",042,forest\n\n,43,forest,\n,11,open water,\n,0,,\n,,,\n",
    ],
)
def test_values_are_joined_and_named_before_labelling(table):
    result = gridlake.regions(write("map.asc", MAP), classes=write("classes.csv", table))
    measured = result.table("regions").select("value", "area", "map_area").collect().rows()
    assert measured == [("forest", 3, 2700), ("open water", 1, 900)]


def test_the_table_s_content_is_an_option_of_the_run():
    source = write("map.asc", MAP)
    gridlake.regions(source, classes=write("a.csv", CLEAN))
    assert gridlake.regions(source, classes=write("b.csv", CLEAN)).status == "unchanged"
    changed = gridlake.regions(
        source, classes=write("b.csv", CLEAN.replace("42,forest", "42,pine"))
    )
    assert {row[0] for row in rows_of(changed, "classes")} == {"forest", "pine", "open water"}


def test_a_grid_s_labels_need_no_class():
    source = write("map.csv", ",a,b\nfirst,41,11\nsecond,41,11\n")
    options = {"header": True, "row_labels": True, "classes": write("classes.csv", CLEAN)}
    assert gridlake.regions(source, **options).summary.regions == 2


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.replace("43,forest,\n", ""), "map.asc: row 1, col 0: the value '43' is not in"),
        (CLEAN + "41.0,shrub,\n", "classes.csv: line 7, column 1: the value '41.0' has two"),
        (CLEAN + "21,built, open,red\n", "line 7, column 16: this line has more fields"),
        (CLEAN + "21\n", "line 7, column 1: this line has no class"),
        (CLEAN + "21,built,#12\n", "line 7, column 10: '#12' is no colour"),
        ("value,area\n41,7\n", "must name the columns value and class"),
        ("from,to,class\n0,41,a\n41,50,b\n", "row 0, col 0: the value '41' is in two ranges"),
        ("from,to,class\n5,1,a\n", "line 2, column 1: a range needs two numbers"),
        ("", "classes.csv: line 1, column 1: the file is empty"),
    ],
)
def test_what_is_refused(table, message):
    with pytest.raises(gridlake.GridlakeError, match=message):
        gridlake.regions(write("map.asc", MAP), classes=write("classes.csv", table))
