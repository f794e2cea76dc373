"""Writing a flowchart in Mermaid, in which users' text stays text."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from gridlake.spec.model import Model

_BRACKETS = {
    "view": ("[", "]"),
    "stored": ("[(", ")]"),
    "job": ("([", "])"),
    "check": ("{{", "}}"),
    "export": ("[/", "/]"),
}
# A pipeline may have one of these names, and Mermaid refuses a node's id that starts with one.
_KEYWORDS = ("class", "end", "flowchart", "graph", "interpolate", "style", "subgraph")


def _label(text: str) -> str:
    """Quote some text. Mermaid shows a character's code as that character, and never as markup."""
    safe = (char if char.isalnum() or char in "._ " else f"#{ord(char)};" for char in text)
    return f'"{"".join(safe)}"'


class Chart:
    """A flowchart. The caller knows each node by a key of its own choice."""

    def __init__(self) -> None:
        self._lines = ["flowchart LR"]
        self._indent = "    "
        self._ids: dict[Hashable, str] = {}
        self._arrows: dict[tuple[Hashable, Hashable], str] = {}

    def _new_id(self, key: Hashable, kind: str) -> str:
        self._ids[key] = f"{kind}{len(self._ids) + 1}"
        return self._ids[key]

    def _draw(self, node_id: str, shape: str, text: str) -> None:
        opening, closing = _BRACKETS[shape]
        self._lines.append(f"{self._indent}{node_id}{opening}{_label(text)}{closing}")

    def node(self, key: Hashable, kind: str, text: str) -> None:
        """Draw a job, a check or an export."""
        self._draw(self._new_id(key, kind), kind, text)

    def table(self, table: Model, key: Hashable = None, remark: str = "") -> None:
        """Draw a stored table as a cylinder, or a view as a box. Its key is its name by default."""
        name = table.full_name
        is_plain = name.isascii() and table.name.isidentifier() and table.schema not in _KEYWORDS
        if key in (None, name) and is_plain:
            node_id = self._ids[name] = name
        else:
            node_id = self._new_id(key or name, "table")
        self._draw(node_id, "stored" if table.stored else "view", name + remark)

    @contextmanager
    def group(self, key: Hashable, title: str) -> Iterator[None]:
        """Put a frame around what the block draws. Arrows may end at the frame."""
        indent = self._indent
        self._lines.append(f"{indent}subgraph {self._new_id(key, 'group')} [{_label(title)}]")
        self._indent += "    "
        yield
        self._indent = indent
        self._lines.append(f"{indent}end")

    def arrow(self, start: Hashable, end: Hashable, is_dotted: bool = False) -> None:
        """Draw an arrow once, if both of its ends are in the finished chart."""
        self._arrows.setdefault((start, end), "-.->" if is_dotted else "-->")

    def __str__(self) -> str:
        arrows = [
            f"    {self._ids[start]} {arrow} {self._ids[end]}"
            for (start, end), arrow in self._arrows.items()
            if start in self._ids and end in self._ids
        ]
        return "\n".join([*self._lines, *arrows])


def chart_of_tables(tables: Sequence[Model]) -> Chart:
    """Draw some tables, with an arrow from each to those that read it."""
    chart = Chart()
    for table in tables:
        chart.table(table)
        for name in table.reads:
            chart.arrow(name, table.full_name)
    return chart
