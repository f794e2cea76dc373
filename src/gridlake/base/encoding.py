"""Turning a user's bytes into text: grids, tables, bingo files, SQL and shapefiles alike."""

from typing import NamedTuple


class Decoded(NamedTuple):
    text: str
    encoding: str

    @property
    def is_a_guess(self) -> bool:
        """Whether the encoding is a code page, since one of those cannot be told from another."""
        return not self.encoding.startswith("utf")


def decoded(data: bytes) -> Decoded:
    """Decode bytes by their byte order mark, or else in the first encoding that fits.

    Latin-1 comes last, and fits anything.
    """
    from bs4.dammit import UnicodeDammit  # slow to import, and most grids are ASCII

    if not data:  # of which the library would log a warning
        return Decoded("", "utf-8")
    guess = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin1"])
    encoding = guess.detector.sniffed_encoding or guess.original_encoding
    return Decoded(str(guess.unicode_markup), str(encoding))
