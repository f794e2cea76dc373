"""The files that a folder or a pattern stands for."""

import glob
import os
from fnmatch import fnmatchcase
from pathlib import Path


def is_many(path: Path) -> bool:
    """Whether an absolute path is a folder or a pattern. A name that exists is no pattern."""
    existing = next(each for each in (path, *path.parents) if os.path.exists(each))
    return os.path.isdir(path) or any(char in "*?[" for char in str(path.relative_to(existing)))


def folder_of(path: Path) -> Path:
    """The deepest folder of an absolute path that exists."""
    return next(folder for folder in (path, *path.parents) if os.path.isdir(folder))


def matching(path: Path, in_folder: str = "*") -> list[Path]:
    """The files of an absolute pattern, or those of a folder that match `in_folder`."""
    root = folder_of(path)
    pattern = in_folder if root == path else str(path.relative_to(root))
    found = (root / name for name in glob.glob(pattern, root_dir=root, recursive=True))
    return sorted(each for each in found if each.is_file())


def matches(name: str, pattern: str) -> bool:
    """As `matching` would find it: a * stays within a folder, and a ** stands for any folders."""

    def fit(parts: list[str], wanted: list[str]) -> bool:
        if not wanted or not parts:
            return not wanted and not parts
        if wanted[0] == "**":
            return len(wanted) == 1 or fit(parts, wanted[1:]) or fit(parts[1:], wanted)
        return fnmatchcase(parts[0], wanted[0]) and fit(parts[1:], wanted[1:])

    return fit(name.split("/"), pattern.split("/"))
