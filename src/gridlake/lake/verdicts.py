"""What checks found in runs that were published before them.

A run never changes, so these are kept beside it. They only save work: if one is lost, its check
is run again.
"""

import json
from contextlib import suppress
from pathlib import Path

from gridlake.lake.disk import replacing
from gridlake.lake.manifest import Manifest
from gridlake.lake.store import Lake

Verdicts = dict[str, str | None]
"""By a check's fingerprint: its offending rows in words, or None if there were none."""


def path_of(lake: Lake, run_id: str) -> Path:
    return lake.root / ".checks" / f"{run_id}.json"


def read(lake: Lake, run: Manifest) -> Verdicts:
    with suppress(OSError, ValueError, TypeError):
        return {**json.loads(path_of(lake, run.run_id).read_bytes()), **run.checks}
    return dict(run.checks)


def write(lake: Lake, run: Manifest, verdicts: Verdicts, scratch: Path) -> None:
    path = path_of(lake, run.run_id)
    path.parent.mkdir(exist_ok=True)
    with replacing(path, scratch, durable=False) as draft:
        draft.write_text(json.dumps(verdicts))
