"""peel: remove the accessible cells of a grid, round by round."""

from collections.abc import Sequence
from functools import partial

from gridlake.options.pipelines import PeelOptions
from gridlake.pipelines import grids
from gridlake.readers.builder import Grid
from gridlake.results import PeelSummary
from gridlake.runner.job import Job, Loader
from gridlake.runner.source import Source
from gridlake.steps.bands import check_budget
from gridlake.steps.run import Run
from gridlake.steps.step import ManifestUpdate, step
from gridlake.terminal import quoted
from gridlake.transforms.peel.removals import BYTES_PER_CELL


def _rolls_only(nodata: Sequence[str], value: str) -> str | None:
    if value in ("@", ".", *nodata):
        return None
    return f"unknown symbol {quoted(value)}; use @ and . or name the occupied value with --occupied"


@step(writes=["parameters"])
def load(run: Run, job: Job, options: PeelOptions, source: Source) -> tuple[Grid, ManifestUpdate]:
    reading = source.reading(run.settings)
    is_a_puzzle = options.occupied is None
    check = partial(_rolls_only, options.nodata_values) if is_a_puzzle else None
    grid = grids.read(run, job, options, reading, check)
    occupied = options.occupied or "@"
    if options.classes is None:
        occupied = grid.spelling(occupied)
    if not is_a_puzzle and occupied not in grid.values:
        reading.notes.append(f"no cell has the occupied value {quoted(occupied)}")
    reading.notes += check_budget(
        run.settings.memory, grid.height, grid.width, BYTES_PER_CELL, least_rows=5
    )
    grids.write_parameters(
        run, grid, occupied=occupied, threshold=options.threshold, neighbours=options.neighbours
    )
    return grid, ManifestUpdate(form=reading.form, notes=reading.notes)


LOADER = Loader(
    PeelOptions,
    PeelSummary,
    grids.with_steps_in(__name__),
    grids.parameters,
    answers=("accessible", "removed"),
)
