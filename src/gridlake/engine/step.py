"""A step is a function that writes some of a run's tables, in place of a query.

It names the tables that it reads and writes, and its annotations say the rest. Each parameter is
given the value of its type: the `Run`, the `Job`, the job's options, the input's `Source`, or what
another step returned. A step returns nothing, one value, or a tuple of values.

A built-in's own steps are in transforms/<pipeline>/loader.py. A *twin* is a step in
transforms/<pipeline>/<table>.py. It replaces the SQL of that table, except on the SQL engine.
"""

import importlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from gridlake.spec import builtin

_TRANSFORMS = "gridlake.transforms"

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class ManifestUpdate:
    """What a step adds to the run's manifest. Any step may return one."""

    form: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    work: dict[str, int] = field(default_factory=dict)
    checks: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    function: Callable[..., Any]
    reads: Sequence[str]
    writes: Sequence[str]

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def needs(self) -> dict[str, type]:
        """The type of each parameter."""
        hints = get_type_hints(self.function)
        return {name: hint for name, hint in hints.items() if name != "return"}

    @property
    def gives(self) -> tuple[type, ...]:
        hint = get_type_hints(self.function)["return"]
        return get_args(hint) if get_origin(hint) is tuple else (hint,)


_by_module: dict[str, list[Step]] = defaultdict(list)


def step(
    *, reads: Sequence[str] = (), writes: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Declare a step. Only the one named `load` may read the input."""

    def declare(function: Function) -> Function:
        _by_module[function.__module__].append(Step(function, reads, writes))
        return function

    return declare


def steps_in(module: str) -> list[Step]:
    return _by_module[module]


def own_module(pipeline: str, name: str) -> ModuleType | None:
    """transforms/<pipeline>/<name>.py, if the pipeline is a built-in that has such a file."""
    package = f"{_TRANSFORMS}.{pipeline}"
    if pipeline in builtin.names() and find_spec(package) and find_spec(f"{package}.{name}"):
        return importlib.import_module(f"{package}.{name}")
    return None


@cache
def twin_of(pipeline: str, table: str) -> list[Step]:
    """The steps of a built-in table's twin, which are none if it has no twin."""
    if (twin := own_module(pipeline, table)) is None:
        return []
    own = steps_in(twin.__name__)
    # Several twins may need one value, whose step then stands beside its type.
    modules = {kind.__module__ for each in own for kind in each.needs.values()}
    shared = (steps_in(name) for name in sorted(modules) if name.startswith(_TRANSFORMS))
    return [*(each for steps in shared for each in steps if each not in own), *own]
