"""Declaring an option once, with its default, its kind and its help."""

import inspect
from dataclasses import dataclass, field, fields
from typing import Any

from gridlake.options.kinds import Kind


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    kind: Kind
    help: str


def option(default: Any, kind: Kind, help: str) -> Any:
    """Declare a field of an `Options` class."""
    return field(default=default, metadata={"kind": kind, "help": help})


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base of each set of options. Making one checks every value."""

    @classmethod
    def declared(cls) -> list[Option]:
        """The class's own options in their order, and then those that it inherits."""
        by_name = {each.name: each for each in fields(cls)}
        names = dict.fromkeys(
            name for base in cls.__mro__ for name in inspect.get_annotations(base)
        )
        return [Option(name, by_name[name].default, **by_name[name].metadata) for name in names]

    @property
    def loads_other_files(self) -> bool:
        """Whether a run needs more files than its input's, which a Dask worker may not see."""
        return False

    def __post_init__(self) -> None:
        for each in self.declared():
            if (given := getattr(self, each.name)) is not None:
                object.__setattr__(self, each.name, each.kind.checked(each.name, given))
