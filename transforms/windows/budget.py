"""Refusing windows whose shapes do not fit the memory.

The table `spans` is made whole, and has a row for each row of each window's shape. So it grows with
the radius, however small the map is.
"""

from collections.abc import Sequence

from gridlake.base import machine
from gridlake.base.errors import InputError
from gridlake.geo import circles
from gridlake.geo.georeference import Extent
from gridlake.transforms.windows.landscape_metrics import BYTES_PER_WINDOW

_BYTES_PER_SPAN = 140
_BYTES_PER_SPAN_WORKED_OUT = 150  # more, while its ends are found
_BUFFER_BYTES = 40_000_000  # to write the spans, and to read them back
_FEW_SPANS = 100_000  # which add next to nothing to the program's own size


def require_spans_to_fit(
    budget: int | None, extent: Extent, radii: Sequence[float], rows_with_windows: int
) -> None:
    """Raise InputError, with the budget that would do, before any span is made."""
    heights = [circles.rows_spanned(extent, radius) for radius in radii]
    if rows_with_windows * max(heights) > circles.MOST_ROWS:
        raise circles.too_many_rows(max(radii))
    spans = rows_with_windows * sum(heights)
    if budget is None or spans <= _FEW_SPANS:
        return
    # On the plane, one shape is worked out and then repeated for each row.
    worked_out = max(heights) * (rows_with_windows if extent.graticule else 1)
    for_spans = spans * _BYTES_PER_SPAN + worked_out * _BYTES_PER_SPAN_WORKED_OUT + _BUFFER_BYTES
    # The thinnest bands are checked later. They count here too, so that the budget named will do.
    cells_in_bands = extent.width * min(extent.height, max(heights) * machine.cores())
    least = machine.least_budget(max(for_spans, cells_in_bands * BYTES_PER_WINDOW // 8))
    if budget < least:
        raise InputError(
            f"windows of --radius {max(radii):.12g} span {max(heights):,} rows each, so "
            f"{machine.budget_too_small(least)}"
        )
