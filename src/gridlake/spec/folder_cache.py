"""Loading a user's folder only if its files have changed since this process last loaded it.

Loading takes longer than a small run, and a program may call `gridlake.apply` in a loop.
"""

from collections.abc import Iterator
from pathlib import Path

from gridlake.spec import builtin, folder
from gridlake.spec.model import Pipeline

_MOST_KEPT = 32
_SUFFIXES = (".sql", ".py", ".toml")
_PATTERNS = ("[!._]*", "[!._]*/[!._]*", "audits/thorough/[!._]*")

Contents = dict[Path, dict[Path, bytes]]
"""The bytes of each file that a pipeline is made from, by its folder."""

_loaded: dict[Path, tuple[Contents, Pipeline]] = {}


def _folders_of_callees(path: Path, pipeline: Pipeline) -> Iterator[Path]:
    """Where a pipeline's callees are. A new folder there would take the place of a built-in."""
    for call in pipeline.calls.values():
        yield path.with_name(call.callee.name)
        yield from _folders_of_callees(path, call.callee)


def _read_files(path: Path) -> dict[Path, bytes]:
    files = (file for pattern in _PATTERNS for file in path.glob(pattern))
    return {file: file.read_bytes() for file in files if file.suffix.lower() in _SUFFIXES}


def load(path: Path) -> Pipeline:
    """Give the pipeline in a folder. Raises ModelError for any mistake in it."""
    earlier_contents, earlier = _loaded.get(path, ({}, None))
    folders = [path, *_folders_of_callees(path, earlier)] if earlier else [path]
    # The files are read before they are loaded, so that an edit in between is seen the next time.
    try:
        contents = {place: _read_files(place) for place in folders}
    except OSError:
        return folder.load(path, builtin.find_builtin)  # which says what is wrong
    if earlier and contents == earlier_contents:
        return earlier
    pipeline = folder.load(path, builtin.find_builtin)
    if len(_loaded) >= _MOST_KEPT:
        _loaded.clear()
    _loaded[path] = contents, pipeline
    return pipeline
