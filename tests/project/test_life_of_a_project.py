"""A seeded state machine: whatever has happened to a project, it gives what a new lake would.

Where it does not, its export must be as it was, and `status` must exit 1.
"""

import json
import os
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support import cli, contents, query, write

pytestmark = pytest.mark.slow

BAD = "x\n"  # for peel
GRIDS = ["@@@\n@@@\n", "@.@\n", "@@@\n@@@\n@@.\n", BAD]
BROKEN = "selec 1"
SUMMARIES = [
    "select count(*) as found from found",
    "select count(*) / 4 as found from found",
    "select count(*) as found, max(row) as lowest from found",
    "select count(*) + 1 as found, min(col) as leftmost from found",
    BROKEN,
]
MODELS = {
    "total": [
        "-- stored\nselect job, sum(removed) as removed from peel.summary group by job",
        "select count(*) as removed from peel.removals",
        "from nope",
    ],
    "marked": [
        "select * exclude (run_id) from s: toy.summary",
        "-- stored\nselect count(*) as n, (select sum(found) from toy.summary) from current_runs",
    ],
    "grid": [
        "select run_id, input, row, col, 1 as value from peel.occupied",
        "select run_id, input, row, col, round as value from peel.removals",
    ],
}
CHANGES = [
    *("add_or_edit", "add_or_edit", "copy", "remove", "remove", "move"),
    *("set_rule", "set_reading", "set_policy", "edit_pipeline", "edit_model", "rename_job"),
]
PICK = st.integers(0, 9999)


@dataclass
class Job:
    name: str
    pipeline: str
    inbox: str
    rules: list[dict]
    rule: int = 0
    nodata: str | None = None
    on_missing: str | None = None
    seen: dict[str, str] = field(default_factory=dict)  # its files, at its last run
    loaded: dict[str, str] = field(default_factory=dict)  # the last good content of each input

    def files(self):
        return {path.name: path.read_text() for path in Path(self.inbox).iterdir()}

    def has_run(self):
        self.seen = self.files()
        if self.on_missing == "retire":
            self.loaded = {name: text for name, text in self.loaded.items() if name in self.seen}
        for name, text in self.seen.items():
            if text != BAD or self.pipeline != "peel":
                self.loaded[name] = text

    def as_toml(self):
        keys = {"pipeline": self.pipeline, "inputs": self.inbox, "settle": 0}
        keys |= {"nodata": self.nodata, "on_missing": self.on_missing, **self.rules[self.rule]}
        lines = (
            f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None
        )
        return f"[jobs.{self.name}]\n{''.join(lines)}"


def delivered(folder, lake):
    """The rows of each exported table and of each model, but for their ids."""
    out = Path(folder, "out")
    tables = {}
    for path in sorted(out.glob("*/*")):
        rows = pl.read_parquet(path).drop("run_id", strict=False)
        tables[path.relative_to(out)] = rows.schema, rows.sort(pl.all()).rows()
    models = {}
    for name in ("total", "marked"):
        try:
            models[name] = sorted(query(f"from models.{name}", Path(folder, lake)), key=str)
        except Exception:
            models[name] = "it fails"
    return tables, models


class Project(RuleBasedStateMachine):
    @initialize(
        lake=st.sampled_from(["lake", "data/lake"]),
        layout=st.sampled_from(["single", "by_input"]),
        on_missing=st.sampled_from(["keep", "retire", None]),
    )
    def start(self, lake, layout, on_missing):
        os.chdir(tempfile.mkdtemp(dir=self.home))
        self.lake, self.layout, self.renamed = lake, layout, []
        self.jobs = [
            Job("rolls", "peel", "inbox", [{"threshold": number} for number in (4, 2, 3)]),
            Job("marks", "toy", "more", [{"wanted": value} for value in "@."]),
        ]
        for job in self.jobs:
            job.on_missing = on_missing
            for name, grid in zip("ab", GRIDS, strict=False):
                write(f"{job.inbox}/{name}.txt", grid)
        write("toy/parameters.sql", "create table parameters (wanted varchar default '@')")
        write("toy/found.sql", "select row, col from cells, parameters where value = wanted")
        write("toy/summary.sql", SUMMARIES[0])
        for name, forms in MODELS.items():
            write(f"models/{name}.sql", forms[0])
        assert self.run()

    def write_config(self):
        tables = ["peel.summary", "toy", "regions.summary", "total", "marked"]
        write(
            "gridlake.toml",
            f'lake = "{self.lake}"\nmodels = "models"\n'
            f'[export]\nto = "out"\nlayout = "{self.layout}"\ntables = {tables}\n'
            + "".join(job.as_toml() for job in self.jobs)
            + f'[jobs.left]\npipeline = "regions"\nafter = "{self.jobs[0].name}"\nmodel = "grid"\n',
        )

    def add_or_edit(self, job, pick):
        write(f"{job.inbox}/{'abc'[pick % 3]}.txt", GRIDS[pick // 3 % len(GRIDS)])

    def with_a_file(self, job, pick, work):
        if files := sorted(Path(job.inbox).iterdir()):
            work(files[pick % len(files)], Path(job.inbox, f"{'cde'[pick // 7 % 3]}.txt"))

    def copy(self, job, pick):
        self.with_a_file(job, pick, lambda old, new: old == new or shutil.copy2(old, new))

    def remove(self, job, pick):
        self.with_a_file(job, pick, lambda old, new: old.unlink())

    def move(self, job, pick):
        self.with_a_file(job, pick, os.rename)

    def set_rule(self, job, pick):
        job.rule = pick % len(job.rules)

    def set_reading(self, job, pick):
        job.nodata = None if job.nodata else "."

    def set_policy(self, job, pick):
        job.on_missing = ["keep", "retire", None][pick % 3]

    def edit_pipeline(self, job, pick):
        write("toy/summary.sql", SUMMARIES[pick % len(SUMMARIES)])

    def edit_model(self, job, pick):
        name = list(MODELS)[pick % len(MODELS)]
        write(f"models/{name}.sql", MODELS[name][pick // 3 % len(MODELS[name])])

    def rename_job(self, job, pick):
        self.renamed.append(job.name)
        job.name, job.seen, job.loaded = f"job{len(self.renamed)}", {}, {}

    @rule(
        changes=st.lists(st.tuples(st.sampled_from(CHANGES), PICK), min_size=1, max_size=3),
        only=st.sampled_from([None, None, 0, 1]),
    )
    def change_and_run(self, changes, only):
        for change, pick in changes:
            getattr(self, change)(self.jobs[pick % 2], pick // 2)
        self.run(None if only is None else self.jobs[only])

    @rule(summary=st.sampled_from(SUMMARIES), grid=st.sampled_from(GRIDS))
    def run_one_off_commands(self, summary, grid):
        def state():
            return cli("status", code=None).returncode, delivered(".", self.lake)

        before, own = state(), Path("toy/summary.sql").read_text()
        write("toy/summary.sql", summary)
        cli("apply", "toy", write("trial.txt", grid), code=None)
        write("toy/summary.sql", own)
        for flags in ([], ["--job", self.jobs[0].name], ["--job", "left"]):
            cli("peel", "trial.txt", *flags, code=None)
        assert state() == before

    @rule(keeps_the_first=st.booleans())
    def copy_the_project(self, keeps_the_first):
        first = Path.cwd()
        os.chdir(shutil.copytree(first, Path(tempfile.mkdtemp(dir=self.home), "copy")))
        if not keeps_the_first:
            shutil.rmtree(first)
        self.run()

    @rule()
    def mend(self):
        """Once nothing stands in the way, the export may wait no longer."""
        if Path("toy/summary.sql").read_text() == BROKEN:
            write("toy/summary.sql", SUMMARIES[0])
        write("models/total.sql", MODELS["total"][0])
        for job in self.jobs:
            job.on_missing = "retire"
            for name, text in ({"a.txt": BAD} | job.files()).items():
                write(f"{job.inbox}/{name}", GRIDS[0] if text == BAD else text)
        self.run()
        for name in self.renamed:
            cli("forget", "--job", name, code=None)
        assert self.run()
        cli("status")

    def in_a_new_lake(self):
        """With the inputs that each job has last seen, and those that it keeps."""
        folder = Path(tempfile.mkdtemp(dir=self.home))
        for path in (Path("gridlake.toml"), *Path("toy").iterdir(), *Path("models").iterdir()):
            write(folder / path, path.read_bytes())
        for job in self.jobs:
            (folder / job.inbox).mkdir()
            kept = job.loaded if job.on_missing == "keep" else {}
            for name, text in (kept | job.seen).items():
                write(folder / job.inbox / name, text)
        cli("run", folder, code=None)
        return delivered(folder, self.lake)

    def run(self, only=None):
        """Run one job or all, and hold the rule. Gives whether the command exited with 0."""
        self.write_config()
        before = contents("out")
        ran = cli("run", *(["--job", only.name] if only else []), code=None)
        for job in [only] if only else self.jobs:
            if job.pipeline == "peel" or Path("toy/summary.sql").read_text() != BROKEN:
                job.has_run()
        is_left = contents("out") == before and cli("status", code=None).returncode == 1
        if ran.returncode == 0 or not is_left:
            assert delivered(".", self.lake) == self.in_a_new_lake(), ran.stderr
        self.counts["compared" if ran.returncode == 0 or not is_left else "left"] += 1
        return ran.returncode == 0


def test_a_project_gives_what_a_new_lake_would_or_leaves_its_export_and_says_so():
    Project.home, Project.counts = Path.cwd(), Counter()
    examples = settings().max_examples // 4
    steps = 2 * min(examples, 8)
    # Shrinking a failure would take many minutes.
    limits = settings(max_examples=examples, stateful_step_count=steps, phases=[Phase.generate])
    run_state_machine_as_test(Project, settings=limits)
    print(Project.counts)
    assert Project.counts["compared"] > examples
