"""regions/class_metrics.sql itself, in slices that fit in memory."""

from gridlake.engine.run import Run
from gridlake.engine.steps import step
from gridlake.transforms.regions.slices import Slices, in_slices


@step(reads=["common_metrics", "class_adjacency", "scale"], writes=["class_metrics"])
def class_metrics(run: Run, cut: Slices) -> None:
    run.write_parts("class_metrics", in_slices(run, "class_metrics", cut))
