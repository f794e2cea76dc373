"""The encoding of a user's text: of grids, tables, bingo files, SQL and shapefiles alike."""

WINDOWS_1252 = "windows-1252"
_CANDIDATES = ("utf-8", "utf-8-sig", "utf-16", "utf-32", WINDOWS_1252)


def encoding_of(data: bytes) -> str:
    """The name of the codec that decodes some bytes, which may stop within a character."""
    if data.isascii():  # most files are, and chardet takes a tenth of a second to start
        return "ascii"
    import chardet

    found = chardet.detect(data, include_encodings=_CANDIDATES, max_bytes=len(data))
    # chardet names none for what it takes to be binary. Decoding then shows where the fault is.
    return (found["encoding"] or "utf-8").lower()
