"""Encodings, comments, labels and no-data in text."""

import unicodedata

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import read
from support import cli, grid_text, manifest_of, records, solve, write

import gridlake
from gridlake import InputError
from gridlake.base.errors import ModelError
from gridlake.spec.loader import read_source

SCRIPTS = ["éèà.", "█░▒", "🌲🌊.", "森水田", "жщя", "é€", "½¼°"]


@settings(max_examples=settings.default.max_examples * 4)
@given(st.sampled_from(SCRIPTS), st.randoms(), st.integers(1, 5), st.integers(2, 5))
def test_the_released_encodings_are_inferred(symbols, random, height, width):
    rows = [random.choices(symbols, k=width) for _ in range(height)]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        cells, _, notes = read(grid_text(rows).encode(encoding))
        assert (cells, notes) == (rows, []), encoding


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_an_encoding_holds_across_blocks(encoding):
    for start in ("", ("A" * 600 + "\n") * 2000):
        rows, _, _ = read((start + ("é€é" * 200 + "\n") * 2000).encode(encoding))
        assert rows[-1] == list("é€é" * 200)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_block_may_end_inside_an_emoji(encoding):
    row = "🌲🌊" * 300
    rows, _, notes = read(("\ufeff" + f"{row}\r\n" * 500).encode(encoding))
    assert (rows, notes) == ([list(row)] * 500, [])


@pytest.mark.slow
def test_a_long_stretch_with_no_line_feed_is_still_utf8():
    word = "森" * 200
    for title in ("# abc", "# abcd", "# abcde"):  # each moves the block's end by a byte
        rows, _, _ = read((f"{title}\r" + f"{word},{word}\r" * 15_000).encode())
        assert rows == [[word, word]] * 15_000


def test_an_inferred_code_page_is_noted_and_can_be_named():
    content = "лес,лес\nлес,луг\n".encode("cp1251")
    assert "give --encoding" in solve("regions", content).notes[0]
    result = solve("regions", content, encoding="windows-1251")
    assert set(result.table("regions").collect()["value"]) == {"лес", "луг"}
    assert (result.notes, manifest_of(result)["form"]["encoding"]) == ((), "cp1251")
    assert read("AB\n".encode("utf-16-le"), encoding="utf-16-le")[0] == [["A", "B"]]
    with pytest.raises(InputError, match=r"line 1, column 1: .* give --encoding"):
        read(content, encoding="utf-8")
    for name in ("klingon", "hex"):
        with pytest.raises(gridlake.UsageError, match="an encoding's name"):
            solve("regions", content, encoding=name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_sql_is_decoded_as_a_grid_is(encoding):
    sql = "-- Größe\r\nselect count(*) as marks from cells where value = 'é'\r\n"
    write("marks/summary.sql", sql.encode(encoding))
    [result] = records("apply", "marks", write("grid.txt", "éa\néé\n"))
    assert result["marks"] == 3


def test_python_source_is_decoded_by_its_own_rule():
    source = "# coding: cp1251\nNAME = 'лес'\n"
    assert read_source(write("table.py", source.encode("cp1251")), "table.py") == source
    for content in (b"NAME = '\xe9'\n", b"\n\nNAME = '\xe9'\n"):
        with pytest.raises(ModelError, match=r"table\.py: .* save the file as UTF-8"):
            read_source(write("table.py", content), "table.py")


def test_accents_are_one_value_in_every_form():
    words = [unicodedata.normalize(form, "forêt") for form in ("NFC", "NFD")]
    table = pl.DataFrame({"row": [0, 0], "col": [0, 1], "value": words})
    table.write_parquet(parquet := write("grid.parquet", ""))
    np.save(npy := write("grid.npy", ""), np.array([words]))
    for content in (",".join(words), table.write_csv(), parquet, npy):
        assert read(content)[0] == [[words[0]] * 2]
    assert read(",".join([*words, "eau"]), nodata=words[1])[0] == [[None, None, "eau"]]


@pytest.mark.parametrize("height", [1, 2, 5, 100])
@pytest.mark.parametrize("count", [1, 3, 200])
@pytest.mark.parametrize("row", ["1 2 2", "1,2,2", "forest,lake,lake", "ABB", "#.#", "# . #"])
def test_comments_above_and_below_a_grid_of_any_size(row, count, height):
    comments = "".join(f"# note {number}, made by hand\n" for number in range(count))
    clean = f"{row}\n" * height
    for content in (comments + clean, clean + comments, f"{comments}#\n\n{clean}\n{comments}"):
        if "#" in row:
            content = content.replace("\n#\n", "\n")
        rows, _, notes = read(content)
        assert rows == read(clean)[0]
        assert 0 < len(notes) <= 11


@pytest.mark.parametrize(
    "content",
    [
        "ncols 2\nnrows 1\nxllcorner 0\nyllcorner 0\ncellsize 1\n1 2\n",
        "row,col,value\n0,0,1\n0,1,2\n",
        "x y z\n5 5 1\n6 5 2\n",
    ],
)
def test_comments_around_other_forms(content):
    assert read("# a map\n" * 70 + content + "# the end\n")[0] == [["1", "2"]]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (". . .\n# . #\n", ["...", "#.#"]),
        ("0,1,2\n3,4,5\n", ["012", "345"]),
        ("0,1\n1,1\n", ["01", "11"]),
        ("x,y,x\ny,y,x\n", ["xyx", "yyx"]),
        ("a,b,c\n1,2,\n1,1,\n", [["1", "2", None], ["1", "1", None]]),
        (",Unnamed: 0,a,b\n0,0,5,6\n1,1,7,8\n", ["56", "78"]),
        ("100 101 102\n101 102 103\n", [["100", "101", "102"], ["101", "102", "103"]]),
        ("lon;lat;class\n0,25;51,5;A\n0,5;51,5;B\n0,5;51,25;B\n", ["AB", [None, "B"]]),
        ("!Name: Blinker\n!\n.O.\n.O.\n", [".O.", ".O."]),
    ],
)
def test_what_is_certain_is_read(content, rows):
    assert read(content)[0] == list(map(list, rows))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 2\n# slice 2\n1 2\n1 2\n", "line 2, column 1: .* or a comment"),
        ("##.#\n#..#\n###\n", "line 3, column 4: ragged"),
        ("x,y,a,b\n1,1,5,6\n", "give --columns x,y,a"),
        ("x,y\n1,1\n", "no column of values"),
        ("x,y,a\nm,m,class\n0,0,1\n", "line 2, column 1: x must be a number"),
        ("x;y;a\n500,015;0;1\n", "x must be a number"),
        ("x,y,a\n0,0,1\n1,0,1\n2.5,0,1\n", "x coordinates are not evenly spaced"),
        ("x,y,a\n0,0,1\nfar,0,1\n", "line 3, column 1: x must be a number"),
        ("x,y,a\n0,0,1\n0,0,2\n", "line 3, column 1: .* is repeated"),
        ("name,a,b\nr1,1,2\nr2,1,2\nr3,2,2\n", "give --header --row-labels"),
        ("0,500015,500045,500075\n4100105,1,1,2\n4100075,1,0,0\n", "give --header"),
        ("!Name: Glider\n.O\n..O\nOOO\n", "a Life pattern whose rows end early"),
        ("#N Glider\nx = 3, y = 3, rule = B3/S23\nbob$2bo$3o!\n", "a Life pattern"),
        ("#Life 1.06\n0 -1\n1 0\n", "a Life pattern"),
        ("P2\n3 2\n255\n1 2 3\n4 5 6\n", "a Netpbm picture"),
    ],
)
def test_what_is_not_is_refused_with_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_flags_say_where_the_labels_are():
    content = "a,b,c\nd,e,f\ng,h,i\n"
    assert read(content, header=True, row_labels=True)[0] == [list("ef"), list("hi")]
    assert read("one,two\n1,2\n", header=False)[0] == [["one", "two"], ["1", "2"]]
    assert read("v,n,e\nA,1,1\nB,1,2\n", columns="e,n,v")[0] == [["A", "B"]]
    with pytest.raises(InputError, match="unknown column 'east'"):
        read("v,n,e\nA,1,1\n", columns="east,n,v")


def test_nodata_repeats_and_doubtful_values_are_noted():
    write("grid.csv", "0,1,-9999\n2,2,7\n")
    [result] = records(
        "regions", "grid.csv", "--nodata", "0", "--nodata", "2.0", "--nodata", "-9999"
    )
    assert result["area"] == 2
    notes = cli("regions", "grid.csv", "--nodata", "5").stderr
    assert "no cell has the no-data value '5'" in notes
    assert "If it marks missing cells, give --nodata -9999" in notes
    assert gridlake.regions("grid.csv", nodata=[5]).status == "unchanged"


def test_nodata_is_compared_as_the_grid_s_type():
    header = "ncols 2\nnrows 1\nxllcorner 0\nyllcorner 0\ncellsize 1\nNODATA_value -2147483648\n"
    assert read(header + "-2147483648 -2147483647\n")[0] == [[None, "-2147483647"]]
    for kind, first in (("f4", None), ("f8", "-9999.9")):
        np.save(path := write("grid.npy", ""), np.array([[-9999.9, 1]], kind))
        assert read(path, nodata=-9999.900390625)[0] == [[first, "1"]]


def test_a_config_that_is_nested_too_deeply():
    write("gridlake.toml", "jobs = " + "[" * 5000 + "]" * 5000)
    assert "nested too deeply" in cli("run", code=2).stderr
