"""regions/landscape_metrics.sql itself, in slices that fit in memory."""

from gridlake.engine.run import Run
from gridlake.engine.steps import step
from gridlake.transforms.regions.slices import Slices, in_slices


@step(
    reads=["common_metrics", "class_adjacency", "regions", "region_zones", "ground_sizes", "scale"],
    writes=["landscape_metrics"],
)
def landscape_metrics(run: Run, cut: Slices) -> None:
    run.write_parts("landscape_metrics", in_slices(run, "landscape_metrics", cut))
