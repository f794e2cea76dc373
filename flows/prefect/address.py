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


def _text_or_nothing(path: str) -> str:
    with suppress(OSError):
        return Path(path).expanduser().read_text("utf-8", errors="replace")
    return ""


def _a_file_may_set_a_server() -> bool:
    """Whether a settings file in the working folder has a word that could set a server."""
    for name, words in _SETTINGS_FILES.items():
        text = _text_or_nothing(name).lower()
        if any(word.lower() in text for word in words):
            return True
    return False


def _a_profile_may_set_a_server() -> bool:
    """Whether the active Prefect profile could set a server."""
    home = os.environ.get("PREFECT_HOME") or "~/.prefect"
    text = _text_or_nothing(os.environ.get("PREFECT_PROFILES_PATH") or f"{home}/profiles.toml")
    if not text:
        return "PREFECT_PROFILE" in os.environ  # one of Prefect's own
    import tomllib  # slow to import, and most users have no profile

    with suppress(tomllib.TOMLDecodeError):
        profiles = tomllib.loads(text)
        active = os.environ.get("PREFECT_PROFILE") or profiles.get("active")
        return _URL in profiles.get("profiles", {}).get(active, {})
    return False


def configured_url() -> str | None:
    """Return the URL of the server that Prefect's settings name, if they name one.

    An empty $PREFECT_API_URL overrules a profile or a settings file.
    """
    if _URL in os.environ:
        return os.environ[_URL] or None
    if not _a_file_may_set_a_server() and not _a_profile_may_set_a_server():
        return None
    from prefect.settings import Settings  # takes seconds, and has the last word

    return Settings().api.url or None


def as_settings(url: str) -> dict[str, str]:
    """Return the settings with which Prefect uses the server at a URL.

    Prefect logs its URL, so a password in that goes to the setting that is made for one.
    """
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    if not credentials:
        return {_URL: url}
    password = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    return {_URL: parts._replace(netloc=host).geturl(), "PREFECT_API_AUTH_STRING": password}


def bypass_proxy(host: str) -> None:
    """Add a host to $NO_PROXY, if a proxy is set. Child processes inherit this.

    Prefect's client would send even loopback through a proxy.
    """
    proxy_variables = ("http_proxy", "https_proxy", "all_proxy", "ws_proxy")
    if any(name.lower() in proxy_variables for name in os.environ):
        hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if host not in hosts.split(","):
            os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{hosts},{host}".lstrip(",")
