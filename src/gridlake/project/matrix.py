"""`[jobs.NAME.matrix]`: a job for each combination of some options' values."""

import math
import re
from collections.abc import Collection, Mapping
from itertools import product
from typing import Any

from gridlake.base.errors import UsageError
from gridlake.lake.records import digest

_MOST_COMBINATIONS = 1000
_LONGEST_NAME = 200


def _spelt(value: object) -> str:
    """Spell a value as it stands in a job's name."""
    if isinstance(value, list):
        return "+".join(map(_spelt, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _name(job: str, combination: Mapping[str, object]) -> str:
    """Name the job of one combination, as in cover:connectivity=8,edge_depth=30m.

    A name that is too long, or in which a character had to be replaced, ends in a digest.
    """
    whole = f"{job}:" + ",".join(f"{key}={_spelt(value)}" for key, value in combination.items())
    name = job + re.sub(r"[^\w:=,.+ -]", "_", whole.removeprefix(job))
    if name == whole and len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9]}~{digest(whole)[:8]}"


def _check_matrix(
    matrix: Mapping[str, Any], fixed: Collection[str], shared: Collection[str]
) -> None:
    if not matrix:
        raise UsageError("its matrix is empty")
    for key, values in matrix.items():
        if key in shared:
            raise UsageError(f"its matrix cannot vary {key!r}, which is no option")
        if key in fixed:
            raise UsageError(f"give {key!r} in the job or in its matrix, not in both")
        if not isinstance(values, list) or not values:
            raise UsageError(f"in its matrix, {key!r} must be a list of values, not {values!r}")
        if len(set(map(_spelt, values))) < len(values):
            raise UsageError(f"in its matrix, {key!r} has a value twice")
    count = math.prod(map(len, matrix.values()))
    if count > _MOST_COMBINATIONS:
        raise UsageError(
            f"its matrix has {count:,} combinations, and the limit is {_MOST_COMBINATIONS:,}"
        )


def expand(job: str, keys: Mapping[str, Any], shared: Collection[str]) -> dict[str, Any]:
    """Return the keys of each job that a section [jobs.NAME] stands for, by the job's name.

    With no matrix that is one job. The `shared` keys are those that a matrix cannot vary.
    """
    fixed = {key: value for key, value in keys.items() if key != "matrix"}
    matrix = keys.get("matrix")
    if matrix is None:
        return {job: fixed}
    _check_matrix(matrix, fixed, shared)
    varied = sorted(matrix)  # so that their order in the file renames no job
    jobs = {}
    for values in product(*(matrix[key] for key in varied)):
        combination = dict(zip(varied, values, strict=True))
        jobs[_name(job, combination)] = fixed | combination
    return jobs
