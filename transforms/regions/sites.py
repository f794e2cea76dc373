"""A run's zones as one wide frame, ready for a regression."""

import json
from typing import Any

import polars as pl

from gridlake.base.errors import UsageError
from gridlake.engine.results import Result

_METRICS = ("ca", "pland", "np", "pd", "lpi", "te", "ed", "tca", "cpland")


def frame_of(result: Result[Any]) -> pl.DataFrame:
    """A row for each site, in the order of their file. Zones that are no circles count as sites."""
    site = pl.coalesce("site", "zone").alias("site")
    zones = result.table("zone_windows").select(site, "attributes").unique(maintain_order=True)
    sites, attributes = zones.collect().get_columns()
    if sites.is_empty():
        raise UsageError("this run has no sites; give it zones")
    rows = result.table("zone_classes").with_columns(site).sort("radius", "value").collect()
    if rows.is_empty():
        raise UsageError("this run has no metrics; its notes say why")

    measured: dict[str, pl.Series] = {}
    for (radius, value), some in rows.group_by("radius", "value", maintain_order=True):
        in_order = sites.to_frame().join(some, on="site", how="left", maintain_order="left")
        end = "" if radius is None else f"_{radius:.12g}"
        measured[f"coverage{end}"] = in_order["coverage"]
        measured |= {f"{metric}_{value}{end}": in_order[metric] for metric in _METRICS}
    fields = pl.DataFrame(
        [json.loads(text or "{}") for text in attributes], infer_schema_length=None
    )
    taken = {"site", *measured}
    columns = {
        f"{field.name}_own" if field.name in taken else field.name: field for field in fields
    }
    return pl.DataFrame({"site": sites, **columns, **measured})
