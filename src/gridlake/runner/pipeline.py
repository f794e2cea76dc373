"""How a pipeline is declared: its options, and the steps that are written in Python.

A step is a function. It names the tables that it reads and writes, and its annotations say the
rest: each parameter is given the value of its type, which is the `Run`, the `Executor`, or what
another step returned. A step returns nothing, one value, or a tuple of values.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from gridlake.options.declaring import Options
from gridlake.options.settings import Engine
from gridlake.results import Summary

Function = TypeVar("Function", bound=Callable[..., Any])

LOAD = "load"


@dataclass(frozen=True)
class ManifestUpdate:
    """What a step adds to the run's manifest. Any step may return one."""

    form: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    work: dict[str, int] = field(default_factory=dict)
    checks: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[..., Any]
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    engine: Engine | None = None  # None if both engines use it

    @cached_property
    def needs(self) -> dict[str, type]:
        """The type of each parameter."""
        hints = get_type_hints(self.function)
        return {name: get_origin(hint) or hint for name, hint in hints.items() if name != "return"}

    @property
    def gives(self) -> tuple[type, ...]:
        hint = get_type_hints(self.function)["return"]
        return get_args(hint) if get_origin(hint) is tuple else (hint,)


def _no_tables(options: Options) -> Sequence[str]:
    return ()


@dataclass(frozen=True)
class Pipeline:
    """Its tables are the files of sql/<name>/. A stored one that no step writes is its query."""

    name: str
    options: type[Options]
    summary: type[Summary]
    answers: tuple[str, ...] = ()  # the summary's figures that are parts 1 and 2
    parameters: Callable[[Any], dict[str, Any]] = asdict  # all that decides the result
    stores: Callable[[Any], Sequence[str]] = _no_tables  # tables that the options call for
    steps: list[Step] = field(default_factory=list)  # in no order

    def step(
        self,
        *,
        reads: Sequence[str] = (),
        writes: Sequence[str] = (),
        engine: Engine | None = None,
        name: str | None = None,
    ) -> Callable[[Function], Function]:
        """Declare a step, by default named as its function. Only `load` may read the input."""

        def declare(function: Function) -> Function:
            self.steps.append(Step(name or function.__name__, function, reads, writes, engine))
            return function

        return declare

    def twin(
        self, *, reads: Sequence[str] = (), writes: Sequence[str] = ()
    ) -> Callable[[Function], Function]:
        """Declare a step of the polars engine. It replaces the queries of the tables it writes."""
        return self.step(reads=reads, writes=writes, engine="polars")
