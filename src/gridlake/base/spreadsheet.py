"""Keeping text from being run as a formula when a spreadsheet opens our CSV."""

import re

import polars as pl

# A lone @, - or + is no formula, nor is a signed number; and grids are full of both.
FORMULA = r"'*[=+\-@\t\r][\s\S]+"
SIGNED_NUMBER = r"[+-][0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?"


def guarded(column: str) -> pl.Expr:
    """A column of text, with an apostrophe before whatever a spreadsheet would run."""
    text = pl.col(column)
    risky = text.str.contains(f"^{FORMULA}$") & ~text.str.contains(f"^{SIGNED_NUMBER}$")
    return pl.when(risky).then("'" + text).otherwise(text).alias(column)


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and re.fullmatch(FORMULA, text) else text
