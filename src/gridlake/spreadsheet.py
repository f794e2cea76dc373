"""Keeping text from being run as a formula when a spreadsheet opens our CSV."""

import re

# A lone @, - or + is no formula, nor is a signed number; and grids are full of both.
FORMULA = r"'*[=+\-@\t\r][\s\S]+"
SIGNED_NUMBER = r"[+-][0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?"


def guard_sql(column: str) -> str:
    """A SQL expression that puts an apostrophe before text that a spreadsheet would run."""
    formula = FORMULA.replace("'", "''")
    risky = (
        f"regexp_full_match({column}, '{formula}') "
        f"and not regexp_full_match({column}, '{SIGNED_NUMBER}')"
    )
    return f"if({risky}, '''' || {column}, {column})"


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and re.fullmatch(FORMULA, text) else text
