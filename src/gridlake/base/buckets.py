"""Object storage, through obstore. Credentials come from the environment, and appear nowhere."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from gridlake.base.errors import GridlakeError, InputBusyError, ServiceError, UsageError, optional
from gridlake.base.threads import checkpoint

_VARIABLES = {"s3://": "AWS_", "gs://": "GOOGLE_", "az://": "AZURE_"}
_SCHEMES, _SETTINGS = tuple(_VARIABLES), tuple(_VARIABLES.values())
_OF_THE_CLIENT = (
    *("allow_http", "allow_invalid_certificates", "default_content_type", "user_agent"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes", "randomize_addresses"),
    *("timeout", "connect_timeout", "read_timeout", "pool_idle_timeout", "pool_max_idle_per_host"),
    *("http1_only", "http2_only", "http2_keep_alive_interval", "http2_keep_alive_timeout"),
    "http2_keep_alive_while_idle",
)
_SECRET = re.compile("KEY|TOKEN|SECRET|SAS|PASSWORD")
# A transfer may take any time, but a store that is silent is given up within a minute.
_TIMEOUTS = {"connect_timeout": "5s", "read_timeout": "15s", "timeout": "24h"}
# This counts from the first try, and must end before that try's signature does.
_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(minutes=4)}
_LEAST_PART, _MOST_PARTS = 5 << 20, 10_000  # of an upload to S3


class Listed(NamedTuple):
    """An object as a bucket's listing gives it."""

    key: str
    size: int
    etag: str  # or the time of its last change, in a store that has none

    @property
    def changed_at(self) -> datetime | None:
        """The time of the object's last change, if that stands in for its ETag."""
        return datetime.fromisoformat(self.etag) if self.etag.endswith("+00:00") else None


@dataclass
class Listing:
    objects: list[Listed] = field(default_factory=list)
    bad_keys: list[str] = field(default_factory=list)  # those that are no paths, or their starts


def is_url(given: object) -> bool:
    """Whether `given` is the URL of a bucket."""
    return isinstance(given, str) and given.startswith(_SCHEMES)


def _obstore() -> Any:
    return optional("obstore", "cloud", "A bucket")


def checked(what: str, url: str) -> str:
    """Return a bucket's URL, or raise UsageError for one that cannot be used."""
    name = url.split("/")[2]
    if re.match(r"\w+://[^/]*:.*@", url) or re.search(r"\?.*(sig|signature)=", url, re.I):
        raise UsageError(f"{what}: its URL must hold no credentials; set them in the environment")
    if not re.fullmatch(r"[\w.-]+", name):
        raise UsageError(f"{what}: {url} must start with a bucket's name, as in s3://maps/in")
    try:
        _obstore()
    except GridlakeError as error:
        raise UsageError(f"{url}: {error}") from error
    return url


def _cause(error: Exception) -> str:
    """An error's message without secrets: a store may quote a request's keys and signature."""
    text = str(error).partition("\n\nDebug source")[0]
    if said := re.findall(r"<(?:Code|Message)>([^<]*)", text):
        text = ": ".join(said)
    elif reasons := re.findall(r'(?:message|error): "([^"]+)"', str(error)):
        text = f"{text} ({reasons[-1]})"
    # Without its times, the same fault gives the same words at each tick.
    text = re.sub(r" in [\d.]+\w?s(, after .*? -)?|, Signature=\w+", "", text)
    text = re.sub(r"(https?://)(?:[^/\s]*@)?([^/\s]+)\S*", r"\1\2", text)
    for name, value in os.environ.items():
        if name.startswith(_SETTINGS) and _SECRET.search(name) and len(value) > 3:
            text = text.replace(value, "***")
    return " ".join(text.split())[:400]


@lru_cache(maxsize=16)
def _store(root: str, environment: tuple[tuple[str, str], ...]) -> Any:
    """It keeps its connections open, so it is made again only if the environment changes."""
    options = dict(_TIMEOUTS)
    for name in _OF_THE_CLIENT:  # obstore reads these itself only if it is given no options
        if value := os.environ.get(_VARIABLES[root[:5]] + name.upper()):
            options[name] = value
    return _obstore().store.from_url(root, client_options=options, retry_config=_RETRIES)


def _listed(about: dict[str, Any]) -> Listed:
    etag = str(about["e_tag"] or about["last_modified"]).strip('"')
    return Listed(about["path"], about["size"], etag)


def _walk(store: Any, folder: str, recursive: bool, bad_keys: list[str]) -> list[dict[str, Any]]:
    """List folder by folder, because obstore fails a whole page for a key with `..` or `//`."""
    start = f"{folder}/" if folder else ""
    try:
        level = store.list_with_delimiter(folder or None)
    except _obstore().exceptions.InvalidPathError as error:
        named = re.search(r'Path "(.*?)"', str(error))
        bad_keys.append(named[1] if named else start)
        # Dots and slashes sort before digits and letters.
        rest = store.list(folder or None, offset=f"{start}0").collect()
        return [
            entry for entry in rest if recursive or "/" not in entry["path"].removeprefix(start)
        ]
    entries = list(level["objects"])
    if recursive:
        for inner in level["common_prefixes"]:
            entries += _walk(store, inner, recursive, bad_keys)
    return entries


@dataclass(frozen=True)
class Bucket:
    root: str  # such as s3://maps

    @classmethod
    def and_key(cls, url: str) -> tuple["Bucket", str]:
        """Split a URL into its bucket and its key."""
        scheme, _, name, *key = url.split("/")
        return cls(f"{scheme}//{name}"), "/".join(filter(None, key))

    @contextmanager
    def _asking(self, what: str) -> Iterator[Any]:
        checkpoint()
        settings = tuple(
            (name, value) for name, value in os.environ.items() if name.startswith(_SETTINGS)
        )
        try:
            yield _store(self.root, settings)
        except (_obstore().exceptions.BaseError, OSError, ValueError) as error:
            raise ServiceError(f"cannot {what}: {_cause(error)}") from None

    def listing(self, prefix: str, recursive: bool) -> Listing:
        entries, bad_keys = None, list[str]()
        with self._asking(f"list {self.root}/{prefix}") as store:
            if recursive:
                with suppress(_obstore().exceptions.InvalidPathError):
                    entries = store.list(prefix or None).collect()
            if entries is None:
                entries = _walk(store, prefix, recursive, bad_keys)
        return Listing(sorted(map(_listed, entries)), bad_keys)

    def is_a_marker(self, listed: Listed) -> bool:
        """Whether an object only marks a folder.

        Consoles mark a folder with an empty object. A listing drops the slash from its key.
        """
        if listed.size or not PurePosixPath(listed.key).suffix:
            return not listed.size
        with self._asking(f"look at {self.root}/{listed.key}") as store:
            try:
                store.head(listed.key)
            except FileNotFoundError:
                return True
        return False

    def tail(self, listed: Listed, size: int) -> bytes:
        """Read the last `size` bytes of an object."""
        with self._asking(f"read {self.root}/{listed.key}") as store:
            return bytes(
                store.get_range(listed.key, start=max(listed.size - size, 0), end=listed.size)
            )

    def download(self, listed: Listed, path: Path) -> None:
        """Get an object, if it is still the one that was listed."""
        condition: dict[str, object] = {"if_match": f'"{listed.etag}"'}
        if listed.changed_at:
            condition = {"if_unmodified_since": listed.changed_at}
        with self._asking(f"download {self.root}/{listed.key}") as store, path.open("wb") as file:
            try:
                answer = store.get(listed.key, options=condition)
                for chunk in answer.stream():
                    checkpoint()
                    file.write(chunk)
            except (_obstore().exceptions.PreconditionError, FileNotFoundError):
                raise InputBusyError("it was replaced or deleted after it was listed") from None
            if file.tell() != listed.size:
                raise OSError(f"{file.tell():,} of its {listed.size:,} bytes came")

    def upload(self, path: Path, key: str) -> None:
        """Upload a file. The object appears whole or not at all."""
        part = max(_LEAST_PART, math.ceil(path.stat().st_size / _MOST_PARTS))
        with self._asking(f"upload {self.root}/{key}") as store:
            store.put(key, path, chunk_size=part, max_concurrency=4)

    def delete(self, key: str) -> None:
        with self._asking(f"delete {self.root}/{key}") as store:
            store.delete(key)
