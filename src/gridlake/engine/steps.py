"""Declaring and finding the steps that are written in Python.

A *step* is a function that writes some of a run's tables in place of a query, or computes a value
that other steps need.

A step names the tables that it reads and writes, and its annotations say the rest. Each parameter
is given the value of its type: the `Run`, the `Job`, the job's options, the input's `Source`, or
what another step returned. A step returns nothing, one value, or a tuple of values.

A built-in's own steps are in transforms/<pipeline>/loader.py. A *twin* is a step in
transforms/<pipeline>/<table>.py. It replaces the SQL of that table, except on the SQL engine.
"""

import importlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from gridlake.spec import builtin
from gridlake.spec.model import Pipeline

_TRANSFORMS = "gridlake.transforms"

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class ManifestUpdate:
    """What a step adds to the run's manifest. Any step may return one."""

    form: dict[str, Any] = field(default_factory=dict)  # how the input's file was saved
    notes: list[str] = field(default_factory=list)
    work: dict[str, int] = field(default_factory=dict)  # counts, such as a table's bands
    checks: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """A step's function, with the tables that it reads and writes."""

    function: Callable[..., Any]
    reads: Sequence[str]
    writes: Sequence[str]
    table: str | None = None  # for a function that serves any table: what it gets as `table`

    @property
    def name(self) -> str:
        return self.table or self.function.__name__

    @cached_property
    def parameter_types(self) -> dict[str, type]:
        """By name, the type of each parameter that is given a value by its type."""
        hints = get_type_hints(self.function)
        return {name: hint for name, hint in hints.items() if name not in ("return", "table")}

    @property
    def return_types(self) -> tuple[type, ...]:
        """The types of the values that the function returns."""
        hint = get_type_hints(self.function)["return"]
        return get_args(hint) if get_origin(hint) is tuple else (hint,)


_steps_by_module: dict[str, list[Step]] = defaultdict(list)


def step(
    *, reads: Sequence[str] = (), writes: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Return a decorator that declares a step. Only the one named `load` may read the input."""

    def declare(function: Function) -> Function:
        _steps_by_module[function.__module__].append(Step(function, reads, writes))
        return function

    return declare


def steps_in(module: str) -> list[Step]:
    """Return the steps that an imported module has declared."""
    return _steps_by_module[module]


def transform_module(pipeline: Pipeline, name: str) -> ModuleType | None:
    """Import transforms/<pipeline>/<name>.py. Return None unless a built-in has such a file."""
    if builtin.has_module(pipeline, name):
        return importlib.import_module(f"{_TRANSFORMS}.{pipeline.name}.{name}")
    return None


def twin_of(pipeline: Pipeline, table: str) -> list[Step]:
    """Return the steps of a built-in table's twin, which are none if it has no twin."""
    twin = transform_module(pipeline, table)
    if twin is None:
        return []
    twin_steps = steps_in(twin.__name__)
    # Several twins may need one value. Its step is then in the module that defines its type.
    modules = {
        kind.__module__ for twin_step in twin_steps for kind in twin_step.parameter_types.values()
    }
    shared_steps = []
    for module in sorted(modules):
        if module.startswith(_TRANSFORMS):
            shared_steps += [shared for shared in steps_in(module) if shared not in twin_steps]
    return [*shared_steps, *twin_steps]
