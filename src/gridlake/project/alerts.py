"""Telling people, through Apprise, when something starts to fail and when all is well again.

A *subject* is what an alert is about, such as a job, the models or the export. The things that fail
in it have names, such as an input's, and the empty name stands for the subject as a whole.

The lake records which alerts were sent to each URL, so that a lasting failure is one message and an
endpoint that was down hears of it later. The URLs hold secrets, and are never shown or stored.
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

URLS_VARIABLE = "GRIDLAKE_NOTIFY"
"""How a flow gets the URLs, one to a line. Its parameters would be stored on the server."""

Failures = Mapping[str, str | None]
"""The cause of each thing that fails, by its name. None if that cannot be told just now."""

_Reported = dict[str, list[str]]
"""By subject, the names of the failing things that one URL has been told of."""

_MOST_CAUSES = 10
_LONGEST_CAUSE = 400
_LONGEST_TITLE = 200
_LONGEST_MESSAGE = 2000  # for a plain webhook too, which often leads to a chat


def _escaped(value: str, before: str, after: str) -> str:
    """Return a variable's value as it must stand in a URL, between the texts `before` and `after`.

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


def expand_url(url: str) -> str:
    """Return a URL with each ${NAME} read from the environment. Refuses what is no URL."""

    def value(variable: re.Match[str]) -> str:
        name = variable[1]
        before, after = url[: variable.start()], url[variable.end() :]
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


def urls_from_environment() -> list[str]:
    """Return the URLs that $GRIDLAKE_NOTIFY gives a flow."""
    return os.environ.get(URLS_VARIABLE, "").splitlines()


@contextmanager
def _unlogged() -> Iterator[None]:
    """Silence the libraries that would log the URLs that they are given."""
    loggers = [logging.getLogger(name) for name in ("apprise", "urllib3", "requests")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL + 1)
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def require_usable_urls(urls: Sequence[str]) -> None:
    """Refuse a URL that Apprise cannot use. Loading its services takes half a second."""
    for number, url in enumerate(urls, 1):
        from apprise import Apprise

        with _unlogged():
            if not Apprise().add(url):
                raise UsageError(f"key 'notify': Apprise cannot use URL number {number}")


def _body_within(limit: int, lines: list[str]) -> str:
    """Join as many whole lines as fit in `limit` characters, or cut the first if none does."""
    for count in range(len(lines), 0, -1):
        body = "\n".join(lines[:count])
        if count < len(lines):
            body += "\nand more; see `gridlake status`"
        if len(body) <= limit:
            return body
    return lines[0][:limit]


def _send(url: str, title: str, lines: list[str], is_failure: bool) -> bool:
    """Send one message to a URL, and return whether that succeeded."""
    from apprise import Apprise

    # Whatever a service's plug-in raises, the run goes on, and its error may hold the URL.
    with _unlogged(), suppress(Exception):
        kind = "failure" if is_failure else "success"
        endpoint = Apprise()
        if not endpoint.add(url):
            return False
        # A service refuses a message over its limit, and many count the title as part of it.
        max_length = min(_LONGEST_MESSAGE, *(service.body_maxlen for service in endpoint))
        title = title[: min(_LONGEST_TITLE, max_length // 2)]
        body = _body_within(max_length - len(title) - 4, lines)
        return bool(endpoint.notify(body, title, kind, body_format="text"))
    return False


def _url_id(url: str) -> str:
    """Return a name for a URL, from which its secret is slow to guess."""
    hashed = hashlib.pbkdf2_hmac("sha256", url.encode(errors="replace"), b"gridlake", 10_000)
    return hashed.hex()[:16]


def job_failures(
    job: str, outcomes: Sequence[Outcome], why_stale: str | None
) -> dict[str, Failures]:
    """Return what fails in a job that has run, under the job's subject.

    An empty inbox is no failure, and a file that is still arriving counts as it did before.
    """
    failures: dict[str, str | None] = {}
    for outcome in outcomes:
        if isinstance(outcome, Failure) and not isinstance(outcome.error, NoInputError):
            is_arriving = isinstance(outcome.error, InputBusyError)
            failures[outcome.input] = None if is_arriving else str(outcome.error)
    if why_stale:
        failures[""] = f"the whole job is stale: {why_stale}"
    return {f"job {job}": failures}


def stopped_job_failures(job: str, cause: object) -> dict[str, Failures]:
    """Return the failure of a job that has stopped as a whole, under the job's subject."""
    return {f"job {job}": {"": f"the whole job: {cause}"}}


def _message(
    reported: _Reported, failures_by_subject: Mapping[str, Failures]
) -> tuple[str, list[str]] | None:
    """Return the title and the lines of a message on what has changed, or None if nothing has."""
    titles, lines = [], []
    for subject, failures in failures_by_subject.items():
        reported_names = reported.get(subject, [])
        new_causes = [
            cause for name, cause in failures.items() if cause and name not in reported_names
        ]
        if new_causes:
            titles.append(f"{subject} failing")
            lines += [
                f"{subject}: {without_credentials(cause)[:_LONGEST_CAUSE]}"
                for cause in new_causes[:_MOST_CAUSES]
            ]
            if len(new_causes) > _MOST_CAUSES:
                lines.append(f"{subject}: and {len(new_causes) - _MOST_CAUSES:,} more")
        elif reported_names and not _still_failing(reported_names, failures):
            titles.append(f"{subject} recovered")
            names = ", ".join(name or "the whole job" for name in reported_names[:_MOST_CAUSES])
            lines.append(f"{subject}: no longer failing: {names}")
    if not lines:
        return None
    return printable(f"gridlake: {', '.join(titles)}"), list(map(printable, lines))


def _still_failing(reported_names: list[str], failures: Failures) -> list[str]:
    """Return the names that fail now. One whose state cannot be told counts as it was reported."""
    return [name for name, cause in failures.items() if cause or name in reported_names]


@contextmanager
def _sent_alerts(lake: Path) -> Iterator[dict[str, _Reported]]:
    """Yield what each URL, by its id, has been told of, and save any change that is made to that.

    It is kept in the lake, or in the user's cache while the lake is what fails.
    """
    in_lake = lake / ".alerts" / "told.json"
    in_cache = Path("~/.cache/gridlake", digest(str(lake)), in_lake.name).expanduser()
    with ExitStack() as stack:
        with suppress(OSError):
            in_lake.parent.mkdir(exist_ok=True)
            stack.enter_context(locked(in_lake.with_name("lock")))
        sent: dict[str, _Reported] = {}
        for path in (in_lake, in_cache):
            with suppress(OSError, ValueError, TypeError):
                sent |= json.loads(path.read_bytes())
        before = json.dumps(sent)
        yield sent
        after = json.dumps(sent)
        if after != before:
            _save_sent_alerts(after, in_lake, in_cache)


def _save_sent_alerts(text: str, in_lake: Path, in_cache: Path) -> None:
    """Write the record of sent alerts to the lake, or else to the cache, or else nowhere."""
    with suppress(OSError):
        in_lake.parent.mkdir(exist_ok=True)
        with replacing(in_lake) as draft:
            draft.write_text(text)
        in_cache.unlink(missing_ok=True)
        return
    with suppress(OSError):
        in_cache.parent.mkdir(parents=True, exist_ok=True)
        with replacing(in_cache) as draft:
            draft.write_text(text)


def update(
    lake: Path, urls: Sequence[str], failures_by_subject: Mapping[str, Failures]
) -> list[str]:
    """Send each URL one message about what has changed, and return a warning for each that failed.

    A subject that is absent from `failures_by_subject` counts as it did before.
    """
    warnings: list[str] = []
    if not urls:
        return warnings
    is_failure = any(any(failures.values()) for failures in failures_by_subject.values())
    with _sent_alerts(lake) as sent:
        for number, url in enumerate(urls, 1):
            url_id = _url_id(url)
            # Lakes of formats 1 and 2 knew a URL by its place in the list.
            under_its_number = sent.pop(str(number), {})
            reported = sent.setdefault(url_id, under_its_number)
            if message := _message(reported, failures_by_subject):
                title, lines = message
                if not _send(url, title, lines, is_failure):
                    warnings.append(f"notify: URL number {number} failed; it is tried again later")
                    continue
            failing = dict(reported)
            for subject, failures in failures_by_subject.items():
                failing[subject] = _still_failing(reported.get(subject, []), failures)
            sent[url_id] = {subject: names for subject, names in failing.items() if names}
    return warnings
