"""Object storage, through obstore. Credentials come from the environment, and appear nowhere."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from gridlake.errors import GridlakeError, InputBusyError, ServiceError, UsageError, optional
from gridlake.threads import checkpoint

_VARIABLES = {"s3://": "AWS_", "gs://": "GOOGLE_", "az://": "AZURE_"}
_SCHEMES, _SETTINGS = tuple(_VARIABLES), tuple(_VARIABLES.values())
_OF_THE_CLIENT = ("allow_http", "allow_invalid_certificates", "proxy_url", "read_timeout")
_SECRET = re.compile("KEY|TOKEN|SECRET|SAS|PASSWORD")
# A transfer may take any time, but a store that is silent is given up within seconds.
_TIMEOUTS = {"connect_timeout": "5s", "read_timeout": "15s", "timeout": "24h"}
_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}


class Listed(NamedTuple):
    key: str
    size: int
    etag: str


def is_url(given: object) -> bool:
    return isinstance(given, str) and given.startswith(_SCHEMES)


def _obstore() -> Any:
    return optional("obstore", "cloud", "A bucket")


def checked(what: str, url: str) -> str:
    """Refuse a URL that cannot be used, before anything runs."""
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
    """A store's answer may quote the request, with its keys and signature."""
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


def _etag(about: dict[str, Any]) -> str:
    return str(about["e_tag"] or about.get("last_modified")).strip('"')


@dataclass(frozen=True)
class Bucket:
    root: str  # such as s3://maps

    @classmethod
    def and_key(cls, url: str) -> tuple["Bucket", str]:
        scheme, _, name, *key = url.split("/")
        return cls(f"{scheme}//{name}"), "/".join(filter(None, key))

    @contextmanager
    def _asking(self, what: str) -> Iterator[Any]:
        checkpoint()
        settings = tuple(each for each in os.environ.items() if each[0].startswith(_SETTINGS))
        try:
            yield _store(self.root, settings)
        except (_obstore().exceptions.BaseError, OSError, ValueError) as error:
            raise ServiceError(f"cannot {what}: {_cause(error)}") from None

    def listing(self, prefix: str, recursive: bool) -> list[Listed]:
        with self._asking(f"list {self.root}/{prefix}") as store:
            if recursive:
                found = store.list(prefix or None).collect()
            else:
                found = store.list_with_delimiter(prefix or None)["objects"]
        return sorted(Listed(each["path"], each["size"], _etag(each)) for each in found)

    def download(self, listed: Listed, path: Path) -> None:
        """Get an object, if it is still the one that was listed."""
        with self._asking(f"download {self.root}/{listed.key}") as store, path.open("wb") as file:
            try:
                answer = store.get(listed.key, options={"if_match": f'"{listed.etag}"'})
                for chunk in answer.stream():
                    checkpoint()
                    file.write(chunk)
            except (_obstore().exceptions.PreconditionError, FileNotFoundError):
                raise InputBusyError("it was replaced or deleted after it was listed") from None
            if file.tell() != listed.size:
                raise OSError(f"{file.tell():,} of its {listed.size:,} bytes came")

    def upload(self, path: Path, key: str) -> str:
        """The object appears whole or not at all. Gives its ETag."""
        with self._asking(f"upload {self.root}/{key}") as store:
            return _etag(store.put(key, path, max_concurrency=4))

    def delete(self, key: str) -> None:
        with self._asking(f"delete {self.root}/{key}") as store:
            store.delete(key)
