"""Dropping runs that a later good run has superseded."""

from gridlake.graph.files import pipelines
from gridlake.lake import catalog, verdicts
from gridlake.lake.store import Lake


def prune(lake: Lake, keep: int) -> list[str]:
    """Drop all but the `keep` newest superseded runs of each job and input. Gives their ids."""
    doomed = []
    for pipeline in pipelines():
        for run_ids in lake.history(pipeline).values():
            if current := lake.latest_good(pipeline, run_ids):
                superseded = run_ids[run_ids.index(current.run_id) + 1 :]
                doomed += [lake.root / pipeline / run_id for run_id in superseded[keep:]]
    # From here on, no new catalog can name a doomed run.
    catalog.refresh(lake)
    dropped = []
    with lake.workspace() as bin_folder, lake.writing(), lake.lock("catalog"):
        for folder in doomed:
            if folder.exists():  # another prune may have come first
                folder.rename(bin_folder / f"{folder.parent.name}-{folder.name}")
                verdicts.path_of(lake, folder.name).unlink(missing_ok=True)
                dropped.append(folder.name)
    return dropped
