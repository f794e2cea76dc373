"""Running the SQL of the class and landscape metrics for some classes at a time.

DuckDB cannot spill a million groups of fifty sums each within a small budget. No zone affects
another, so it is given a few zones at a time. Most runs are one such slice.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from gridlake.base.text import literal
from gridlake.engine.querying import rows_in_parts, views_of
from gridlake.engine.run import Run
from gridlake.engine.steps import step
from gridlake.lake.views import Views

_BYTES_PER_CLASS = 5000
_IN_THE_ZONES = "region in (select region from regions.region_zones)"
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
    zones: list[str | None]  # conditions; None for all
    values: list[list[str]]  # for each, conditions that cut it further if a zone has many classes


def _between(column: str, first: str, last: str) -> str:
    return f"{column} between {literal(first)} and {literal(last)}"


@step(reads=["regions", "region_zones"])
def slices(run: Run) -> Slices:
    most, values = max(run.memory // _BYTES_PER_CLASS, 1), []
    with views_of([run]) as views:
        views.provide(["regions.regions", "regions.region_zones"])
        zones = views.connection.execute(_ZONES, {"most": most}).fetchall() or [(None, None, 0)]
        if any(classes > 2 * most for _, _, classes in zones):
            ranges = views.connection.execute(_VALUES, {"most": most}).fetchall()
            values = [_between("value", first, last) for first, last in ranges]
    return Slices(
        [_between("zone", first, last) if len(zones) > 1 else None for first, last, _ in zones],
        [values if classes > 2 * most else [] for _, _, classes in zones],
    )


def in_slices(run: Run, table: str, cut: Slices, by_value: bool = False) -> Iterator[pl.DataFrame]:
    """Run a table's query for one slice after another, and yield its rows in parts."""
    if any(cut.values):
        run = replace(run, threads=1)  # each thread holds groups of its own
    tables = run.pipeline.tables.values()
    zoned = [model.name for model in tables if "zone" in (column.name for column in model.columns)]
    with views_of([run]) as whole:  # once, or it would take the first parts for the stored table

        def rows(only: dict[str, str], where: str = "true") -> Iterator[pl.DataFrame]:
            views = Views(whole.connection, run.pipeline, whole.runs, alone=True, only=only)
            return rows_in_parts(run, table, views, where)

        for zones, values in zip(cut.zones, cut.values, strict=True):
            only = {"regions": _IN_THE_ZONES, **dict.fromkeys(zoned, zones)} if zones else {}
            if by_value and values:
                yield from rows(only, "value is null")
                for some in values:
                    yield from rows(only | {"patch_metrics": f"{zones or 'true'} and {some}"}, some)
            else:
                yield from rows(only)
