"""Writing a new project or pipeline from the files in template/."""

import os
from pathlib import Path

from gridlake.base.errors import UsageError


def write(what: str, folder: Path) -> list[Path]:
    """Write every file of the template, or none if one of them is there already."""
    template = Path(__file__).with_name("template") / what
    sources = sorted(path for path in template.rglob("*") if path.is_file())
    # A package would leave out a hidden file. A folder's own .gitignore stays as it is.
    ignore = template / "gitignore"
    if ignore in sources and os.path.lexists(folder / ".gitignore"):
        sources.remove(ignore)
    targets = [
        folder / (".gitignore" if each == ignore else each.relative_to(template))
        for each in sources
    ]
    for target in targets:
        if os.path.lexists(target):
            raise UsageError(f"{target} is there already, and init overwrites nothing")
    for source, target in zip(sources, targets, strict=True):
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            file.write(source.read_bytes())
    return targets
