"""A program that was written against a release keeps working."""

import inspect
import json
import shutil
from pathlib import Path

import pytest
from describe import surface
from support import ROOT, records, rows_of, write

import gridlake
from gridlake.engine.loaders import loader_of
from gridlake.engine.pipelines import find
from gridlake.spec.options import Settings

RELEASED = Path(__file__).with_name("released.json")


def losses(released, present, where="gridlake"):
    """What a release had and is now gone or changed. A list may only have grown at its end."""
    if isinstance(released, dict):
        for key, value in released.items():
            if key in present:
                yield from losses(value, present[key], f"{where} > {key}")
            else:
                yield f"{where} > {key} is gone"
    elif released != (present[: len(released)] if isinstance(released, list) else present):
        yield f"{where} was {released} and is {present}"


def test_a_loss_is_noticed():
    released = {"flag": {}, "columns": ["a", "b"], "grown": ["a"], "default": 4}
    present = {"columns": ["a", "new", "b"], "grown": ["a", "new"], "default": 5, "more": {}}
    assert len(list(losses(released, present))) == 3


def test_every_name_flag_key_table_and_column_is_still_there():
    assert list(losses(json.loads(RELEASED.read_text()), surface())) == []


def test_every_released_config_key_still_works():
    write("grid.txt", "1,2\n1,1\n")
    write("game.txt", "1,2\n\n1 2\n3 4\n")
    write("masks.txt", "X.\n..\n")
    write(
        "gridlake.toml",
        """
        lake = "data"
        [jobs.a]
        pipeline = "peel"
        inputs = "grid.txt"
        cron = "@daily"
        timezone = "Europe/Paris"
        occupied = 1
        threshold = 2
        neighbours = 4
        input_format = "csv"
        band = 1
        settle = 0
        [jobs.b]
        pipeline = "regions"
        inputs = ["grid.txt"]
        every = 30
        connectivity = 8
        nodata = "2"
        engine = "sql"
        audit = true
        force = true
        prefect = false
        memory = "1GB"
        band_rows = 1
        dask_timeout = 5
        settle = 0.0
        max_cells = 4
        max_values = 2
        max_line_length = "1kB"
        max_unpacked = 1000
        [jobs.c]
        pipeline = "bingo"
        inputs = ["game.txt"]
        win = ["rows", "full"]
        masks = "masks.txt"
        need = 2
        input_format = "spaces"
        settle = 0
        """,
    )
    peeled, labelled, settled = records("run")
    assert (peeled["accessible"], labelled["area"], settled["first_score"]) == (2, 3, 14)


@pytest.mark.parametrize("name", ["peel", "regions", "windows", "bingo"])
def test_the_python_signatures_follow_the_declared_options(name):
    options = loader_of(find(name)).options
    function = getattr(gridlake, name)
    defaults = {
        key: parameter.default
        for key, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    own = {option.name: defaults[option.name] for option in options.declared()}
    assert options(**own) == options()
    declared = {option.name for option in (*options.declared(), *Settings.declared())}
    assert defaults.keys() - {"name", "transform"} == {*declared, "lake", "job"}
    assert all(f"\n{key}: " in function.__doc__ for key in defaults)
    with pytest.raises(gridlake.UsageError, match="did you mean 'engine'"):
        function(write("input.txt", "@\n"), engin="sql")


def test_the_folder_of_peel_has_the_defaults_of_the_built_in():
    """It runs alone if it is copied, and so must declare them too."""
    shutil.copytree(ROOT / "sql/peel", "erode")
    grid = write("grid.txt", "@@\n")
    copied, built_in = gridlake.apply("erode", grid), gridlake.peel(grid)
    assert rows_of(copied, "parameters") == rows_of(built_in, "parameters")
