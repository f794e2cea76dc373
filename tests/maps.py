"""Small land-cover maps, and comparing their metrics."""

import numpy as np
import pytest
from hypothesis import strategies as st

LEVELS = {"patch_metrics": "region", "class_metrics": "value", "landscape_metrics": "zone"}
NO_DATA = 9


@st.composite
def maps(draw):
    """Blocks with specks, some of them no-data."""
    height, width = draw(st.integers(1, 24)), draw(st.integers(1, 16))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = draw(st.sampled_from([[1, 2, 3, 4], [1, 2, 3, NO_DATA], [1, NO_DATA], [1, 1, 1, 2]]))
    side = draw(st.sampled_from([3, 1, 8]))
    blocks = rng.choice(values, (height, width)).repeat(side, 0).repeat(side, 1)[:height, :width]
    specks = rng.random((height, width)) < draw(st.sampled_from([0.03, 0.2]))
    return np.where(specks, rng.choice([*values, 5], (height, width)), blocks).tolist()


def esri(grid, width=30, height=30, left=0):
    shape = f"ncols {len(grid[0])}\nnrows {len(grid)}\nxllcorner {left}\nyllcorner 0\n"
    rows = "".join(" ".join(map(str, row)) + "\n" for row in grid)
    return f"{shape}dx {width}\ndy {height}\nnodata_value {NO_DATA}\n{rows}"


def metric_rows(frame, level):
    return (
        frame.drop("run_id", "job", "input", "number", strict=False).sort(LEVELS[level]).to_dicts()
    )


def about(rows):
    """NaN equals nothing, and None only itself."""

    def near(value):
        return pytest.approx(value, 1e-9, 1e-9) if isinstance(value, float) else value

    return [{name: near(value) for name, value in row.items()} for row in rows]
