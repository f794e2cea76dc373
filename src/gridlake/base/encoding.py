"""Turning a user's bytes into text: grids, tables, bingo files, SQL and shapefiles alike."""

from typing import NamedTuple


class Decoded(NamedTuple):
    text: str
    encoding: str

    @property
    def is_a_guess(self) -> bool:
        """One code page cannot be told from another."""
        return not self.encoding.startswith("utf")


def decoded(data: bytes) -> Decoded:
    """A byte order mark decides, or else the first encoding that fits. Latin-1 fits anything."""
    from bs4.dammit import UnicodeDammit  # slow to import, and most grids are ASCII

    if not data:  # of which the library would log a warning
        return Decoded("", "utf-8")
    found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin1"])
    encoding = found.detector.sniffed_encoding or found.original_encoding
    return Decoded(str(found.unicode_markup), str(encoding))
