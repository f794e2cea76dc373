import shutil
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import pytest
import rasterio
from support import ROOT, cli, query, write

import gridlake

pytestmark = pytest.mark.slow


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
    totals = "select decade, sum(cells) from models.transitions group by all order by 1"
    assert query(totals) == [("2001-2011", cells), ("2011-2021", cells)]

    [(run_id,)] = query("select run_id from windows.summary")
    cli("plot", run_id, "-o", "nearby.tif")
    with rasterio.open("nearby.tif") as bands:
        assert "pland_forest_450" in bands.descriptions
    code, _, shown = page.partition("```python\n")[2].partition("\n```")
    with redirect_stdout(StringIO()) as printed:
        exec(code, {})
    assert printed.getvalue().strip() in shown

    latest = Path("maps/2021.asc")
    write(latest, latest.read_text().replace("xllcorner 500000", "xllcorner 500010"))
    assert "do not line up" in cli("run", "--job", "cover", code=1).stderr
