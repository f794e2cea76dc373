"""The Prefect server that the user has set, found without importing Prefect if there is none."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

_URL = "PREFECT_API_URL"
# The files of the working folder that Prefect reads, and words without which they set no server.
_SETTINGS_FILES = {
    ".env": ("PREFECT_API_URL", "PREFECT_PROFILE"),
    "prefect.toml": ("url", "profiles_path"),
    "pyproject.toml": ("tool.prefect",),
}


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).expanduser().read_text("utf-8", errors="replace")
    return ""


def _profile_may_set_one() -> bool:
    home = os.environ.get("PREFECT_HOME") or "~/.prefect"
    text = _text(os.environ.get("PREFECT_PROFILES_PATH") or f"{home}/profiles.toml")
    if not text:
        return "PREFECT_PROFILE" in os.environ  # one of Prefect's own
    import tomllib  # slow to import, and most users have no profile

    with suppress(tomllib.TOMLDecodeError):
        profiles = tomllib.loads(text)
        active = os.environ.get("PREFECT_PROFILE") or profiles.get("active")
        return _URL in profiles.get("profiles", {}).get(active, {})
    return False


def configured() -> str | None:
    """The server's URL. An empty $PREFECT_API_URL overrules a profile or a settings file."""
    if _URL in os.environ:
        return os.environ[_URL] or None
    in_a_file = any(
        word.lower() in _text(name).lower()
        for name in _SETTINGS_FILES
        for word in _SETTINGS_FILES[name]
    )
    if not in_a_file and not _profile_may_set_one():
        return None
    from prefect.settings import Settings  # takes seconds, and has the last word

    return Settings().api.url or None


def as_settings(url: str) -> dict[str, str]:
    """Prefect logs its URL, so a password in that goes to the setting that is made for one."""
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    if not credentials:
        return {_URL: url}
    password = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    return {_URL: parts._replace(netloc=host).geturl(), "PREFECT_API_AUTH_STRING": password}


def bypass_proxy(host: str) -> None:
    """Prefect's client would send even loopback through a proxy. Child processes inherit this."""
    if any(
        name.lower() in ("http_proxy", "https_proxy", "all_proxy", "ws_proxy")
        for name in os.environ
    ):
        hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if host not in hosts.split(","):
            os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{hosts},{host}".lstrip(",")
