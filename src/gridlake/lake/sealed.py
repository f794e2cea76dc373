"""JSON files that end with their own checksum, and name the format of the lake that wrote them."""

import hashlib
import json
from typing import Any

from gridlake._version import VERSION

FORMAT_VERSION = 4
_SEAL = b',\n  "checksum": "'
_END = b'"\n}\n'


class NewerFormatError(ValueError):
    pass


def dumps(body: dict[str, Any]) -> bytes:
    # A line to a key. With `indent`, json takes ten times as long over a large ledger.
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in body.items())
    start = b"{\n" + ",\n".join(lines).encode()
    return start + _SEAL + hashlib.sha256(start).hexdigest().encode() + _END


def loads(data: bytes) -> dict[str, Any]:
    """Raises ValueError unless the bytes are those that were written. Format 1 has no checksum."""
    try:
        body: dict[str, Any] = json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise ValueError("is not JSON") from error
    version = body.get("format_version") if isinstance(body, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("has no format_version")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"has lake format {version}, which is newer than gridlake {VERSION} can read "
            f"(format {FORMAT_VERSION})"
        )
    if version > 1 or "checksum" in body:
        start, _, rest = data.rpartition(_SEAL)
        if rest != hashlib.sha256(start).hexdigest().encode() + _END:
            raise ValueError("does not match its checksum")
        del body["checksum"]
    return body
