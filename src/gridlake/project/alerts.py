"""Telling people, through Apprise, when something starts to fail and when all is well again.

The lake records which alerts were sent to each URL, so that a lasting failure is one message and
an endpoint that was down hears of it later. The URLs hold secrets, and are never shown or stored.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from gridlake.base.disk import locked, replacing
from gridlake.base.errors import InputBusyError, NoInputError, UsageError, without_credentials
from gridlake.base.text import printable
from gridlake.engine.results import Failure, Outcome
from gridlake.lake.records import digest

VARIABLE = "GRIDLAKE_NOTIFY"
"""How a flow gets the URLs, one to a line. Its parameters would be stored on the server."""

Failures = Mapping[str, str | None]
"""The cause of each thing that fails, by its name. None if that cannot be told just now."""

_MOST_CAUSES = 10
_LONGEST_CAUSE = 400
_LONGEST_TITLE = 200
_LONGEST_MESSAGE = 2000  # for a plain webhook too, which often leads to a chat


def _escaped(value: str, before: str, after: str) -> str:
    """A variable's value, as it must stand between two parts of a URL.

    A user, a password and a parameter's value are escaped. Anywhere else the value may be several
    parts of the URL, such as a host and its port, or a token with slashes, and stays as it is.
    """
    raw = os.fsencode(value)
    if parameter := re.search(r"\?(?:.*&)?([^&=]+)=[^&]*$", before):
        if parameter[1].lower() in ("user", "pass", "password"):  # Apprise unescapes these twice
            return quote(quote(raw, safe=""))
        return quote(raw, safe="")
    credentials = re.fullmatch(r"[^/]*://([^/?]*)", before)
    if not credentials or not re.match(r"[^/?]*@", after):
        return value
    if ":" in credentials[1]:
        return quote(raw, safe="")
    # It starts in the user's place, and may hold user:password.
    return ":".join(quote(part, safe="") for part in raw.split(b":", 1))


def expanded(url: str) -> str:
    """A URL with each ${NAME} read from the environment."""

    def value(variable: re.Match[str]) -> str:
        name, before, after = variable[1], url[: variable.start()], url[variable.end() :]
        if not os.environ.get(name):
            raise UsageError(f"key 'notify': the environment has no {name}")
        # A secret that was read from a file often ends in a line break.
        return _escaped(os.environ[name].rstrip("\r\n"), before, after)

    url = re.sub(r"\$\{(\w+)\}", value, url).strip()
    if not re.fullmatch(r"\w+://.*", url):
        raise UsageError(
            "key 'notify': each entry must be an Apprise URL, such as json://host/path"
        )
    return url


def from_environment() -> list[str]:
    return os.environ.get(VARIABLE, "").splitlines()


@contextmanager
def _unlogged() -> Iterator[None]:
    """These libraries log the URLs that they are given."""
    loggers = [logging.getLogger(name) for name in ("apprise", "urllib3", "requests")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL + 1)
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def require_known(urls: Sequence[str]) -> None:
    """Refuse a URL that Apprise cannot use. Loading its services takes half a second."""
    for number, url in enumerate(urls, 1):
        from apprise import Apprise

        with _unlogged():
            if not Apprise().add(url):
                raise UsageError(f"key 'notify': Apprise cannot use URL number {number}")


def _within(limit: int, lines: list[str]) -> str:
    """As many whole lines as fit."""
    for count in range(len(lines), 0, -1):
        body = "\n".join(lines[:count])
        if count < len(lines):
            body += "\nand more; see `gridlake status`"
        if len(body) <= limit:
            return body
    return lines[0][:limit]


def _send(url: str, title: str, lines: list[str], is_failure: bool) -> bool:
    from apprise import Apprise

    # Whatever a service's plug-in raises, the run goes on, and its error may hold the URL.
    with _unlogged(), suppress(Exception):
        kind, endpoint = "failure" if is_failure else "success", Apprise()
        if not endpoint.add(url):
            return False
        # A service refuses a message over its limit, and many count the title as part of it.
        most = min(_LONGEST_MESSAGE, *(service.body_maxlen for service in endpoint))
        title = title[: min(_LONGEST_TITLE, most // 2)]
        body = _within(most - len(title) - 4, lines)
        return bool(endpoint.notify(body, title, kind, body_format="text"))
    return False


def _id_of(url: str) -> str:
    """A name for a URL from which its secret is slow to guess."""
    hashed = hashlib.pbkdf2_hmac("sha256", url.encode(errors="replace"), b"gridlake", 10_000)
    return hashed.hex()[:16]


def of_job(job: str, outcomes: Sequence[Outcome], why_stale: str | None) -> dict[str, Failures]:
    """An empty inbox is no failure, and a file that is still arriving is as it was."""
    failures = {
        each.input: None if isinstance(each.error, InputBusyError) else str(each.error)
        for each in outcomes
        if isinstance(each, Failure) and not isinstance(each.error, NoInputError)
    }
    if why_stale:
        failures[""] = f"the whole job is stale: {why_stale}"
    return {f"job {job}": failures}


def of_errors(errors: Mapping[str, Exception]) -> Failures:
    return {name: str(error) for name, error in errors.items()}


def of_stopped_job(job: str, cause: object) -> dict[str, Failures]:
    return {f"job {job}": {"": f"the whole job: {cause}"}}


def _message(
    told: Mapping[str, list[str]], found: Mapping[str, Failures]
) -> tuple[str, list[str]] | None:
    """A title and its lines, if anything has changed."""
    titles, lines = [], []
    for subject, failures in found.items():
        known = told.get(subject, [])
        new = [cause for name, cause in failures.items() if cause and name not in known]
        if new:
            titles.append(f"{subject} failing")
            lines += [
                f"{subject}: {without_credentials(cause)[:_LONGEST_CAUSE]}"
                for cause in new[:_MOST_CAUSES]
            ]
            if len(new) > _MOST_CAUSES:
                lines.append(f"{subject}: and {len(new) - _MOST_CAUSES:,} more")
        elif known and not _still_failing(known, failures):
            titles.append(f"{subject} recovered")
            names = ", ".join(name or "the whole job" for name in known[:_MOST_CAUSES])
            lines.append(f"{subject}: no longer failing: {names}")
    if not lines:
        return None
    return printable(f"gridlake: {', '.join(titles)}"), list(map(printable, lines))


def _still_failing(known: list[str], failures: Failures) -> list[str]:
    return [name for name, cause in failures.items() if cause or name in known]


@contextmanager
def _memory(lake: Path) -> Iterator[dict[str, dict[str, list[str]]]]:
    """The failing names that each endpoint, by its id, has been told of for each subject.

    It is kept in the lake, or in the user's cache while the lake is what fails.
    """
    own = lake / ".alerts" / "told.json"
    spare = Path("~/.cache/gridlake", digest(str(lake)), own.name).expanduser()
    with ExitStack() as stack:
        with suppress(OSError):
            own.parent.mkdir(exist_ok=True)
            stack.enter_context(locked(own.with_name("lock")))
        told: dict[str, dict[str, list[str]]] = {}
        for path in (own, spare):
            with suppress(OSError, ValueError, TypeError):
                told |= json.loads(path.read_bytes())
        before = json.dumps(told)
        yield told
        if json.dumps(told) == before:
            return
        for path in (own, spare):
            with suppress(OSError):
                path.parent.mkdir(parents=path is spare, exist_ok=True)
                with replacing(path) as draft:
                    draft.write_text(json.dumps(told))
                if path is own:
                    spare.unlink(missing_ok=True)
                return


def update(lake: Path, urls: Sequence[str], found: Mapping[str, Failures]) -> list[str]:
    """Send each URL one message about what has changed. Gives a warning for each that failed.

    `found` is by subject, such as a job or the models. A subject that is absent is as it was.
    """
    warnings: list[str] = []
    if not urls:
        return warnings
    with _memory(lake) as memory:
        for number, url in enumerate(urls, 1):
            # Formats 1 and 2 knew a URL by its place in the list.
            told = memory.setdefault(key := _id_of(url), memory.pop(str(number), {}))
            if message := _message(told, found):
                is_failure = any(any(failures.values()) for failures in found.values())
                if not _send(url, *message, is_failure):
                    warnings.append(f"notify: URL number {number} failed; it is tried again later")
                    continue
            now = {each: _still_failing(told.get(each, []), found[each]) for each in found}
            memory[key] = {each: names for each, names in (told | now).items() if names}
    return warnings
