"""`gridlake tables --graph` beside a config."""

import re
from pathlib import Path

from support import ROOT, cli, project, write


def graph():
    """The chart's labels, and its arrows as text with a label at each end."""
    chart = cli("tables", "--graph").stdout
    labels = {
        node: re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label)
        for node, label in re.findall(r'([\w.]+) ?[\[({/]+"(.*)"', chart)
    }
    arrows = re.findall(r"(\S+) (-->|-\.->) (\S+)", chart)
    return set(labels.values()), {f"{labels[a]} {arrow} {labels[b]}" for a, arrow, b in arrows}


def test_the_first_project_is_drawn_as_in_the_manual_before_and_after_its_run():
    cli("init")
    chart = cli("tables", "--graph").stdout
    assert f"```mermaid\n{chart}```" in (ROOT / "docs" / "commands.md").read_text()
    assert not Path("lake").exists()
    cli("regions", "inbox/north.txt")
    assert cli("tables", "--graph").stdout == chart

    assert "peel.cells --> peel.occupied" in cli("tables", "--graph", "peel.rounds").stdout
    Path("gridlake.toml").unlink()
    assert "bingo.wins --> bingo.summary" in cli("tables", "--graph").stdout


def test_a_matrix_its_follower_and_what_the_checks_and_the_export_read():
    left = "select run_id, input, row, col, value from peel.cells"
    project({"left": left}, more='checks = "tests"\n[export]\nto = "out"\ntables = "peel.removals"')
    write("tests/all_ran.sql", "from inputs where state != 'ok'")
    with open("gridlake.toml", "a") as config:
        config.write("matrix.threshold = [3, 4, 5]\n")
        config.write('[jobs.patches]\npipeline = "regions"\nafter = "peel"\nmodel = "left"\n')
    assert graph()[1] == {
        "3 jobs of peel --> pipeline peel",
        "peel.cells -.-> peel.removals",
        "peel.cells -.-> peel.summary",
        "peel.removals --> peel.summary",
        "peel.removals --> export to out",
        "peel.cells --> models.left",
        "models.left --> job patches",
        "3 jobs of peel -.-> job patches",
        "job patches --> pipeline regions",
        "inputs --> check all_ran",
    }


def test_a_table_macro_does_not_bring_in_all_tables(monkeypatch):
    monkeypatch.chdir(ROOT / "examples" / "landcover")
    labels, arrows = graph()
    assert "pipeline regions --> models.transitions" in arrows
    assert "regions.fences" not in labels


def test_a_pipeline_of_the_user_is_drawn_in_full_with_its_calls():
    write("end/unused.sql", "select count(*) as n from cells")
    write("end/summary.sql", "select count(*) as n from inner_one.counts(cells)")
    write("inner_one/counts.sql", "select area from regions.regions(cells)")
    write("inner_one/summary.sql", "select 1 as n")
    write("gridlake.toml", '[jobs.own]\npipeline = "end"\ninputs = "in"\n')
    labels, arrows = graph()
    assert arrows >= {
        "end.cells --> end.unused",
        "end.cells --> call inner_one(cells)",
        "inner_one.cells --> call regions(cells)",
        "regions.regions --> inner_one.counts",
        "inner_one.counts --> end.summary",
    }
    assert "regions.labels" not in labels
    assert not re.search(r"^ *end\.", cli("tables", "--graph").stdout, re.MULTILINE)  # a keyword


def test_mistakes_are_marked_and_text_stays_text_and_secrets_stay_out():
    more = 'notify = ["json://me:secret@localhost", "${NOT_SET}"]\nchecks = "tests"\n'
    more += '[export]\nto = "s3://maps/out?token=secret"\ntables = "models"'
    models = {"typo": "select nothing from peel.rounds", "<b>": "not sql"}
    project(models, more=more, job='"a\\"]) `b`"')
    write("tests/lost.sql", "from nowhere")
    write("broken/summary.sql", "not sql")
    with open("gridlake.toml", "a") as config:
        config.write('[jobs.own]\npipeline = "broken"\ninputs = "inbox"\n')
    labels, arrows = graph()
    assert labels >= {'job a"]) `b`', "job own (fails)", "models.<b> (fails)", "check lost (fails)"}
    assert "peel.rounds --> models.typo (fails)" in arrows
    assert "models.typo (fails) --> export to s3://maps/out" in arrows
    assert not re.search("secret|<|`", cli("tables", "--graph").stdout)
