"""Running the SQL of the class and landscape metrics for some classes at a time.

DuckDB cannot spill a million groups of fifty sums each within a small budget. No zone affects
another, so it is given a few zones at a time. Most runs are one such slice.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from gridlake.db.quoting import literal
from gridlake.lake.views import Views
from gridlake.steps.querying import rows_in_parts, views_of
from gridlake.steps.run import Run
from gridlake.steps.step import step

_BYTES_PER_CLASS = 5000
_ZONES = """
with zones as (
    select zone, count(*) + 1 as classes, sum(count(*) + 1) over (order by zone) // $most as slice
    from (
        select distinct zone, value
        from regions.regions left join regions.region_zones using (run_id, region)
    )
    group by zone
)
select min(zone), max(zone), sum(classes) from zones group by slice order by slice
"""
_VALUES = """
with numbered as (
    select value, row_number() over (order by value) // $most as slice
    from (select distinct value from regions.regions)
)
select min(value), max(value) from numbered group by slice order by slice
"""


@dataclass(frozen=True)
class Slices:
    zones: list[tuple[str, str] | None]  # the first and last of each
    values: list[list[str]]  # for each, conditions that cut it further if a zone has many classes


@step(reads=["regions", "region_zones"])
def slices(run: Run) -> Slices:
    most, by_value = run.memory // _BYTES_PER_CLASS, ["value is null"]
    with views_of([run]) as views:
        views.provide(["regions.regions", "regions.region_zones"])
        zones = views.connection.execute(_ZONES, {"most": most}).fetchall() or [(None, None, 0)]
        if any(classes > 2 * most for _, _, classes in zones):
            for first, last in views.connection.execute(_VALUES, {"most": most}).fetchall():
                by_value.append(f"value between {literal(first)} and {literal(last)}")
    return Slices(
        [(first, last) if len(zones) > 1 else None for first, last, _ in zones],
        [by_value if classes > 2 * most else ["true"] for _, _, classes in zones],
    )


def in_slices(run: Run, table: str, cut: Slices, by_value: bool = False) -> Iterator[pl.DataFrame]:
    if any(len(conditions) > 1 for conditions in cut.values):
        run = replace(run, threads=1)  # each thread holds groups of its own
    with views_of([run]) as whole:  # once, or it would take the first parts for the stored table
        for zones, conditions in zip(cut.zones, cut.values, strict=True):
            views = Views(whole.connection, run.pipeline, whole.runs, alone=True, zones=zones)
            for condition in conditions if by_value else ["true"]:
                yield from rows_in_parts(run, table, views, condition)
