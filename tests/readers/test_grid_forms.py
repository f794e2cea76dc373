"""One grid, saved in many ways: each gives the same cells, or an error that names the cause."""

import gzip
import io

import numpy as np
import polars as pl
import pytest
from reading import read, read_as_told
from support import cli, grid_text, manifest_of, random_grid, rows_of, solve, write

import gridlake

GRID = ["1121", "1321", "3321"]
CLEAN = grid_text(GRID)
CELLS = {(r, c, value) for r, row in enumerate(GRID) for c, value in enumerate(row)}
ARRAY = np.array([list(map(int, row)) for row in GRID])


def separated(separator, cell="{}", end=""):
    return "".join(separator.join(map(cell.format, row)) + end + "\n" for row in GRID)


def npy(array, **how):
    np.save(buffer := io.BytesIO(), array, **how)
    return buffer.getvalue()


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def numbered(separator, header, label="{}"):
    rows = separated(separator).splitlines()
    return header + "".join(f"{label.format(n)}{separator}{row}\n" for n, row in enumerate(rows))


LONG = pl.DataFrame(sorted(CELLS, reverse=True), ["row", "col", "value"], orient="row")
SAME = {
    "bom": ("chars", "\ufeff" + CLEAN),
    "crlf": ("chars", CLEAN.replace("\n", "\r\n")),
    "cr": ("chars", CLEAN.replace("\n", "\r")),
    "cr cr lf": ("chars", CLEAN.replace("\n", "\r\r\n")),
    "no last newline": ("chars", CLEAN.rstrip()),
    "ctrl-z": ("chars", CLEAN + "\x1a"),
    "trailing spaces": ("chars", CLEAN.replace("1\n", "1 \t\n", 1)),
    "blank lines around": ("chars", f"\n \n{CLEAN}\n\n"),
    "indented": ("chars", "".join(f"    {row}\n" for row in GRID)),
    "indented by tabs": ("chars", "".join(f"\t{row}\n" for row in GRID)),
    "double-spaced": ("chars", CLEAN.replace("\n", "\n\n")),
    "fence": ("chars", f"My map:\n\n```text\n{CLEAN}```\n"),
    "title": ("chars", f"Garden\n{CLEAN}"),
    "underlined title": ("chars", f"Plot 3 of the garden\n====\n\n{CLEAN}"),
    "comments": ("chars", f"# made by hand\n# on a Monday, late\n# v2\n#\n{CLEAN}"),
    "comment as wide as the grid": ("chars", f"#map\n{CLEAN}"),
    "quoted rows": ("chars", "".join(f'"{row}"\n' for row in GRID)),
    "utf-16": ("chars", CLEAN.encode("utf-16")),
    "utf-16 big-endian": ("chars", ("\ufeff" + CLEAN).encode("utf-16-be")),
    "windows-1252": ("chars", f"# Café\n{CLEAN}".encode("cp1252")),
    "gzip": ("chars", gzip.compress(CLEAN.encode())),
    "commas": ("csv", separated(",")),
    "commas and spaces": ("csv", separated(", ")),
    "trailing commas": ("csv", separated(",", end=",")),
    "quoted": ("csv", separated(",", '"{}"')),
    "spellings of a number": ("csv", separated(",").replace("1,", "1.0,", 2).replace("3", "03", 1)),
    "full-width digits": ("csv", separated(",").replace("1", "１", 2)),
    "spreadsheet title": ("csv", "Land cover,,,\n,,,\n" + separated(",") + ",,,\n"),
    "spreadsheet margin": ("csv", "".join(f",{row}\n" for row in separated(",").split())),
    "header": ("csv", "V1,V2,V3,V4\n" + separated(",")),
    "pandas": ("csv", numbered(",", ",0,1,2,3\n")),
    "r": ("spaces", numbered(" ", '"V1" "V2" "V3" "V4"\n', '"{}"')),
    "semicolons": ("semicolon", "sep=;\n" + separated(";")),
    "decimal commas": ("semicolon", separated(";", "{},0")),
    "decimal commas and spaces": ("spaces", separated(" ", "{},0")),
    "tabs": ("tsv", separated("\t")),
    "pipes": ("pipe", separated("|")),
    "aligned": ("spaces", separated(" ", "{:>4}")),
    "savetxt": ("spaces", "# a b c\n" + separated(" ", "{}.000000000000000000e+00")),
    "long": ("long", LONG.write_csv()),
    "long, reordered": (
        "long",
        LONG.select(VALUE="value", Col="col", Row="row").write_csv(separator=";"),
    ),
    "long, with line breaks in a note": (
        "long",
        LONG.with_columns(pl.lit('wet,\n\n# or "damp"').alias("field\nnote")).write_csv(),
    ),
    "long, with a note in the middle": (
        "long",
        LONG.select("row", "col", pl.lit("a\nb").alias("note"), "value", by=1).write_csv(),
    ),
    "parquet": ("parquet", parquet(LONG.cast({"value": float}))),
    "gzipped parquet": ("parquet", gzip.compress(parquet(LONG))),
    "npy": ("npy", npy(ARRAY.astype("u1"))),
    "npy of floats by column": ("npy", npy(np.asfortranarray(ARRAY.astype(">f4")))),
    "npy of text": ("npy", npy(ARRAY.astype(str))),
    "gzipped npy": ("npy", gzip.compress(npy(ARRAY))),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_cells(name):
    form, content = SAME[name]
    result = solve("regions", content)
    assert rows_of(result, "cells") == CELLS
    assert manifest_of(result)["form"]["format"] == form


REFUSED = {
    "short row": (
        "AAB\nAB\nAAB\n",
        "line 2, column 3: ragged row: it has 2 cells where others have 3",
    ),
    "long last row": ("AAB\nAAB\nAABB", "line 3, column 4: ragged"),
    "short first row": ("XY\nAAB\nAAB\n", "line 1, column 3: ragged"),
    "first row of rare values": ("xyz\naaab\naaab\n", "line 1, column 4: ragged"),
    "space in a row": ("AAB\nA B\nAAB\nAAB\nAAB\n", "line 2, column 2: a space"),
    "two grids": ("AB\nAB\n\nAB\nAB\n", "line 3, column 1: a blank line breaks the grid"),
    "two fences": ("```\nAB\nAB\n```\n\n```\nAB\n```\n", "line 6, column 1: text follows"),
    "footer": (CLEAN * 3 + "Total 12\n", "line 10, column 6: a space"),
    "ragged csv": ("1,2,3\n11,22\n1,2,3\n", "line 2, column 6: ragged"),
    "open quote": ('1,2\n1,"2\n', "line 2, column 3: the quotes"),
    "numbered header": ("0,1,2\nA,B,A\nA,A,A\n", "may be labels"),
    "numbered lines": ("1 AAB\n2 ABB\n3 ABB\n", "may be labels"),
    "thousands": ("1,000;2\n2;2\n", "may mark thousands"),
    "json": ("[[1, 2],\n [3, 4]]\n", "JSON"),
    "markdown table": ("| A | B |\n|---|---|\n| A | A |\n", "Markdown table"),
    "unicode line break": ("AB\u2028AB", "line 1, column 3: U.2028"),
    "empty": ("", "the file is empty"),
    "blank": (" \n\n", "the file is empty"),
    "binary": (b"AB\nA\x00\n", "line 2, column 2: byte 0x00 makes this a binary file"),
    "workbook": (b"PK\x03\x04abc", "save the sheet as CSV"),
    "utf-16 without a mark": (CLEAN.encode("utf-16-le"), "byte order mark"),
    "mixed encodings": (
        "éa\n".encode() * 300_000 + b"\xe9a\n",
        "line 300001, column 1: .* mixes encodings",
    ),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    "repeated cell": (
        "row,col,value\n0,0,A\n0,1,A\n0,0,B\n",
        r"line 4, .*\(row 0, col 0\) is repeated",
    ),
    "ditto marks": (
        'row,col,value,by\n0,0,A,Al\n0,1,A,"\n\n0,2,B,"\n',
        "line 3, .* do not pair up",
    ),
    "open quote in a table": (
        'row,col,value\n0,0,"A\n0,1,A\n',
        "line 2, column 5: .* do not pair up",
    ),
    "negative row": ("col,row,value\n0,-1,A\n", "line 2, column 3: row must be a whole number"),
    "no value column": ("row,col,region\n0,0,1\n", "it has no 'value'"),
    "pickle": (npy(np.array([[{}, 1]], object), allow_pickle=True), "nothing is unpickled"),
    "npy that claims a huge grid": (
        npy(ARRAY).replace(b"(3, 4), }        ", b"(99999, 99999), }"),
        "cut short",
    ),
    "two arrays": (npy(ARRAY) * 2, "keep one array to a file"),
    "one dimension": (npy(np.arange(4)), r"shape \(4,\)"),
    "cut npy": (npy(ARRAY)[:-3], "cut short"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_the_cause(name):
    content, message = REFUSED[name]
    with pytest.raises(gridlake.InputError, match=message):
        solve("regions", content)


@pytest.mark.parametrize(
    ("content", "rows", "options"),
    [
        ("#.#\n###\n", [list("#.#"), list("###")], {}),
        ("###\n...\n...\n", [list("###"), list("..."), list("...")], {}),
        ("#AAB\nAABB\nAABB\n", [list("#AAB"), list("AABB"), list("AABB")], {}),
        ("aA\nAa\n", [list("aA"), list("Aa")], {}),
        ("森水\nжж\n", [list("森水"), list("жж")], {}),
        ("e\u0301é\n👩‍🌾🇫🇷\n", [["é", "é"], ["👩‍🌾", "🇫🇷"]], {}),
        ("é€\n€é\n".encode("cp1252"), [list("é€"), list("€é")], {}),
        ("#N/A,2\n4,5\n", [[None, "2"], ["4", "5"]], {}),
        ("#fff,#000\n#000,#000\n", [["#fff", "#000"], ["#000", "#000"]], {}),
        ("1,2,3\n4,5,6\n", [list("123"), list("456")], {}),
        ('"a,b",1\nc,1.0\n', [["a,b", "1"], ["c", "1.0"]], {}),
        ("0,,2\nNA,nan,-0.0\n", [["0", None, "2"], [None, None, "0"]], {}),
        ("1.50 7\n-9 1.5\n", [["1.5", "7"], [None, "1.5"]], {"nodata": "-9.0"}),
        ("a,b\nb,a\n", [list("a,b"), list("b,a")], {"input_format": "chars"}),
        ("# #\n # \n", [list("# #"), list(" # ")], {"input_format": "chars"}),
        ("11\n2\n", [["11"], ["2"]], {"input_format": "csv"}),
        (",\n1,\n", [[None, None], ["1", None]], {"input_format": "csv"}),
        ("row,col,value\n1,1,x\n", [[None, None], [None, "x"]], {}),
        (npy(np.array([[0.1, np.nan]], "f4")), [["0.1", None]], {}),
        (npy(np.array([[True, False]])), [["1", "0"]], {}),
    ],
)
def test_values(content, rows, options):
    expected = {(r, c, value) for r, row in enumerate(rows) for c, value in enumerate(row)}
    assert rows_of(solve("regions", content, **options), "cells") == expected


def test_quoted_line_breaks_across_chunks():
    note = '"' + "a long line of a note\n" * 50 + '"'
    rows = [f"0,{col},{col % 2},{note}\n" for col in range(3000)]
    assert solve("regions", "".join(["row,col,value,note\n", *rows])).summary.regions == 3000
    with pytest.raises(gridlake.InputError, match="line 153002, column 3: col must be"):
        solve("regions", "".join(["row,col,value,note\n", *rows, "0,x,1,\n"]))


def test_a_stray_word_among_numbers_is_noted():
    result = solve("regions", "#DIV/0!,1,2\n1,1,2\n")
    assert result.summary.area == 6
    assert result.notes == ("'#DIV/0!' is no number, so all cells are compared as text",)


def test_an_unknown_symbol_in_a_peel_grid():
    for content, place in (("@@.\n@x.\n", (2, 2)), ("@, @\n., x\n", (2, 4))):
        with pytest.raises(gridlake.InputError, match="unknown symbol 'x'") as caught:
            solve("peel", content)
        assert (caught.value.line, caught.value.column) == place


@pytest.mark.slow
@pytest.mark.parametrize("separator", ["", ","])
def test_lines_are_counted_across_chunks(separator):
    rows = [separator.join(row) for row in random_grid(2500, 499, "@.").split()]
    assert solve("peel", "\r\n".join(rows)).summary.occupied == "".join(rows).count("@")
    rows[2400] = "x" + rows[2400][1:]
    with pytest.raises(gridlake.InputError, match="line 2401, column 1: unknown symbol"):
        solve("peel", "\r\n".join(rows))


def test_more_values_than_a_byte_holds():
    array = np.arange(3000).reshape(50, 60)
    result = solve("regions", npy(array), band_rows=7)
    assert rows_of(result, "cells") == {(r, c, str(v)) for (r, c), v in np.ndenumerate(array)}


def test_our_own_exports_read_back():
    first = gridlake.regions(write("grid.csv", '@,=A1,-5\n\'=x,,"a,b"\n'))
    cli("export", "out", "regions.cells")
    write("cells.csv", cli("sql", "--csv", "from regions.cells").stdout)
    for path in ("out/regions/cells.parquet", "cells.csv"):
        assert rows_of(gridlake.regions(path), "cells") == rows_of(first, "cells")


@pytest.mark.parametrize(
    ("content", "limits", "flag"),
    [
        (CLEAN, {"max_cells": 11}, "--max-cells"),
        (CLEAN, {"max_values": 2}, "--max-values"),
        (CLEAN, {"max_line_length": 3}, "--max-line-length"),
        (gzip.compress(b"AB\n" * 9999), {"max_unpacked": "1kB"}, "--max-unpacked"),
        (gzip.compress(b"A" * 20_000_000), {}, "--max-line-length"),
        ("row,col,value\n999999,999999,A\n", {}, "--max-cells"),
        (
            "ncols 900000\nnrows 900000\nxllcorner 0\nyllcorner 0\ncellsize 1\n1\n",
            {},
            "--max-cells",
        ),
        (npy(ARRAY), {"max_cells": 11}, "--max-cells"),
        (parquet(LONG.with_columns(value=pl.lit("A" * 100_000))), {}, "--max-value-length"),
        (npy(np.array([["A" * 1001]])), {}, "--max-value-length"),
        (f"A,{'B' * 1001}\n", {}, "--max-value-length"),
        (parquet(LONG), {"max_unpacked": 10}, "--max-unpacked"),
    ],
    ids=range(12),
)
def test_limits(content, limits, flag):
    with pytest.raises(gridlake.InputError, match=f"raise {flag}"):
        solve("regions", content, **limits)


@pytest.mark.parametrize("cells", [["121", "221", "111"], ["ABA", "BBA", "AAA"]])
def test_named_rows_and_columns_around_an_empty_corner(cells):
    names = ("north", "middle", "south")
    lines = [
        ",west,centre,east",
        *(",".join([name, *row]) for name, row in zip(names, cells, strict=True)),
    ]
    content = "\n".join(lines) + "\n"
    with pytest.raises(gridlake.InputError, match="--header"):
        read(content)
    assert read_as_told(content)[0] == list(map(list, cells))
