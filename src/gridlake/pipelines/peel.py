"""peel: remove the accessible cells of a grid, round by round."""

from gridlake.options.pipelines import PeelOptions
from gridlake.pipelines import grids
from gridlake.readers.builder import Grid
from gridlake.readers.grid import read_grid
from gridlake.results import PeelSummary
from gridlake.runner.job import Pipeline
from gridlake.runner.source import Source
from gridlake.steps.bands import check_budget
from gridlake.steps.run import Run
from gridlake.steps.step import ManifestUpdate, step
from gridlake.terminal import quoted
from gridlake.transforms.peel.removals import BYTES_PER_CELL

PIPELINE = Pipeline("peel", PeelOptions, PeelSummary, answers=("accessible", "removed"))


def _rolls_only(value: str) -> str | None:
    if value in ("@", "."):
        return None
    return f"unknown symbol {quoted(value)}; use @ and . or name the occupied value with --occupied"


@step(writes=["parameters"])
def load(run: Run, options: PeelOptions, source: Source) -> tuple[Grid, ManifestUpdate]:
    check = _rolls_only if options.occupied is None else None
    reading = source.reading(run.settings)
    grid = read_grid(reading, run.folder, options, check=check)
    occupied = grid.spelling(options.occupied or "@")
    if options.occupied is not None and occupied not in grid.values:
        reading.notes.append(f"no cell has the occupied value {quoted(occupied)}")
    reading.notes += check_budget(
        run.settings.memory, grid.height, grid.width, BYTES_PER_CELL, least_rows=5
    )
    grids.write_parameters(
        run, grid, occupied=occupied, threshold=options.threshold, neighbours=options.neighbours
    )
    return grid, ManifestUpdate(form=reading.form, notes=reading.notes)


@step(writes=["cells"])
def cells(run: Run, grid: Grid) -> None:
    grids.write_cells(run, grid)
