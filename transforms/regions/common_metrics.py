"""regions/common_metrics.sql itself, in slices that fit in memory."""

from gridlake.engine.run import Run
from gridlake.engine.steps import step
from gridlake.transforms.regions.slices import Slices, in_slices


@step(
    reads=["patch_metrics", "regions", "region_zones", "ground_sizes", "separate_cores", "scale"],
    writes=["common_metrics"],
)
def common_metrics(run: Run, cut: Slices) -> None:
    run.write_parts("common_metrics", in_slices(run, "common_metrics", cut, by_value=True))
