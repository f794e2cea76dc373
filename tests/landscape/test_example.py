import shutil
from pathlib import Path

import pyproj
from support import ROOT, cli, query, write

import gridlake


def test_the_land_cover_project():
    shutil.copytree(
        ROOT / "examples/landcover",
        ".",
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("lake", "out"),
    )
    cli("run")
    page = (ROOT / "docs/landcover.md").read_text()
    for block in page.split("$ gridlake sql ")[1:]:
        command, _, shown = block.partition("```")[0].partition("\n")
        assert cli("sql", command.strip('"')).stdout.strip() == shown.strip()
    with gridlake.connect() as lake:
        [(cells,)] = lake.execute("select max(area) from regions.summary").fetchall()
    totals = "select from_year, to_year, sum(cells) from models.transitions group by all order by 1"
    assert query(totals) == [(2001, 2011, cells), (2011, 2021, cells)]

    write("maps/2021.prj", pyproj.CRS(32617).to_wkt("WKT2_2019"))
    cli("run")
    assert query(totals) == [(2001, 2011, cells), (2011, 2021, cells)]

    latest = Path("maps/2021.asc")
    write(latest, latest.read_text().replace("xllcorner 500000", "xllcorner 500030"))
    assert "maps_share_a_grid" in cli("run", code=1).stderr
    assert query(totals) == [(2001, 2011, cells)]
    assert query("select to_year from models.year_pairs where not is_on_one_grid") == [(2021,)]
