import re
import socketserver
import threading
from pathlib import Path

import apprise
import pytest
from support import cli, free_port, project, webhook, write

from gridlake.project import alerts


@pytest.fixture
def hook():
    Path("lake").mkdir()
    with webhook() as (port, messages):
        yield f"json://127.0.0.1:{port}/hook", messages


def test_one_message_for_all_that_starts_failing_and_one_on_recovery(hook):
    url, messages = hook
    grids = {f"bad{number:02}": "x\n" for number in range(30)} | {"a": "@@\n"}
    checks = {"few": "from peel.summary where removed < 3"}
    project({"typo": "from nope"}, checks, grids, more=f'notify = ["{url}"]')
    for _ in range(2):
        cli("run", code=1)
    [message] = messages
    assert message["title"] == "gridlake: job peel failing, models failing"
    for words in (
        "inbox/a.txt: the check few failed",
        "bad00.txt: line 1",
        "and 21 more",
        "typo.sql",
    ):
        assert words in message["message"]

    for name in grids:
        write(f"inbox/{name}.txt", "@@@\n")
    write("models/typo.sql", "select 1")
    for _ in range(2):
        cli("run")
    assert [each["title"] for each in messages[1:]] == [
        "gridlake: job peel recovered, models recovered"
    ]


def test_what_counts_as_a_change(hook):
    url, messages = hook
    for failures, count in (
        ({}, 0),
        ({"a": None}, 0),  # still arriving
        ({"a": "bad"}, 1),
        ({"a": "bad in another way"}, 1),
        ({"a": None}, 1),
        ({"a": "bad", "b": "bad"}, 2),
        ({"b": "bad"}, 2),
        ({}, 3),
        ({}, 3),
    ):
        assert alerts.update(Path("lake"), [url], {"job": failures}) == []
        assert len(messages) == count, failures


def test_a_dead_endpoint_fails_nothing_shows_no_secret_and_hears_later(hook, monkeypatch):
    url, messages = hook
    port = free_port()
    monkeypatch.setenv("TOKEN", "s3cret")
    project(grids={"a": "x\n"}, more=f'notify = ["json://127.0.0.1:{port}/${{TOKEN}}", "{url}"]')
    done = cli("run", code=1)
    assert "URL number 1 failed" in done.stderr
    assert "s3cret" not in done.stderr + done.stdout
    with webhook(port) as (_, late):
        cli("run", code=1)
    assert len(late) == len(messages) == 1
    write("inbox/a.txt", "@\n")
    assert "URL number 1 failed" in cli("run").stderr


def test_a_lake_that_cannot_be_written_is_one_message(hook, monkeypatch):
    url, messages = hook
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    project(more=f'notify = ["{url}"]')
    Path("lake").rmdir()
    write("lake", "a file in its way")
    for _ in range(2):
        cli("run", code=1)
    Path("lake").unlink()
    for _ in range(2):
        cli("run")
    assert [each["type"] for each in messages] == ["failure", "success"]
    assert "the whole job: cannot write to the lake" in messages[0]["message"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("json://127.0.0.1/s3cret/${UNSET_NAME}", "the environment has no UNSET_NAME"),
        ("s3cret", "must be an Apprise URL"),
        ("nothing://s3cret", "cannot use URL number 1"),
    ],
)
def test_a_bad_url_is_refused_and_not_shown(url, message):
    project(more=f'notify = ["{url}"]')
    error = cli("serve", code=2).stderr
    assert message in error
    assert "s3cret" not in error


def test_an_alert_names_its_own_job_and_an_empty_inbox_is_none(hook):
    url, messages = hook
    write("good/a.txt", "@\n")
    write("bad/a.txt", "x\n")
    Path("empty").mkdir()
    jobs = [
        f'[jobs.{name}]\npipeline = "peel"\ninputs = "{name}"\nsettle = 0\n'
        for name in ("empty", "bad", "good")
    ]
    write("gridlake.toml", f'notify = "{url}"\n{"".join(jobs)}')
    cli("run", code=1)
    [message] = messages
    assert message["title"] == "gridlake: job bad failing"
    assert message["message"].startswith("job bad: bad/a.txt: line 1")


def test_a_long_alert_is_cut_to_the_service_s_limit(hook, monkeypatch):
    url, messages = hook
    found = {f"job {job}": {str(at): "x" * 300 for at in range(10)} for job in range(30)}
    alerts.update(Path("lake"), [url], found)
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", 500)
    alerts.update(Path("lake"), [f"{url}2"], found)
    for message, limit in zip(messages, (2000, 500), strict=True):
        assert limit / 3 < len(message["title"] + message["message"]) <= limit
        assert message["message"].startswith("job 0: xxx")


def test_reordering_the_urls_repeats_and_drops_nothing(hook):
    url, messages = hook
    with webhook() as (port, others):
        other, found = f"json://127.0.0.1:{port}", {"job": {"a": "bad"}}
        for urls in ([url], [other, url], [url, other]):
            alerts.update(Path("lake"), urls, found)
    assert (len(messages), len(others)) == (1, 1)


def test_what_an_earlier_release_has_sent_is_not_sent_again(hook):
    url, messages = hook
    write("lake/.alerts/told.json", '{"1": {"job": ["a"]}}')
    alerts.update(Path("lake"), [url], {"job": {"a": "bad"}})
    assert messages == []


@pytest.mark.parametrize(
    "url",
    [
        "json://${NAME}:${PASSWORD}@${HOST}/hook",
        "json://${BOTH}@${HOST}/hook",
        "json://${HOST}/hook?user=${NAME}&pass=${PASSWORD}",
        "json://${HOST}/hook?user=${NAME}&password=${PASSWORD}",
    ],
)
def test_a_password_arrives_as_it_is(url, hook, monkeypatch):
    name, password = "me@work", "p@ss/w#r?d%41 :&+é"
    variables = {"NAME": name, "PASSWORD": password, "BOTH": f"{name}:{password}"}
    for variable, value in (variables | {"HOST": hook[0].split("/")[2]}).items():
        monkeypatch.setenv(variable, value)
    service = apprise.Apprise.instantiate(alerts.expand_url(url))
    assert (service.user, service.password) == (name, password)
    assert service.notify("hello")
    assert len(hook[1]) == 1


def test_a_variable_may_hold_several_parts_of_a_url(hook, monkeypatch):
    url, _ = hook
    monkeypatch.setenv("WHOLE", f"{url}?:a=b%20c")
    monkeypatch.setenv("TOKEN", url.removeprefix("json://"))
    assert alerts.expand_url("${WHOLE}") == f"{url}?:a=b%20c"
    assert alerts.expand_url("json://${TOKEN}/@me") == f"{url}/@me"
    assert alerts.expand_url("json://bot@${TOKEN}") == url.replace("//", "//bot@")


def test_the_template_s_mail_sends_no_password_unencrypted(monkeypatch):
    heard = []

    class MailWithoutEncryption(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                heard.append(command := line.split()[0].upper())
                offer = b"250-here\r\n250 AUTH PLAIN\r\n"
                self.wfile.write(offer if command == b"EHLO" else b"502 no\r\n")

    cli("init", "p")
    [url] = re.findall(r'notify = \["(.*?)"', Path("p/gridlake.toml").read_text())
    monkeypatch.setenv("MAIL_USER", "me")
    monkeypatch.setenv("MAIL_PASSWORD", "s3cret")
    monkeypatch.setattr("socket.getfqdn", lambda: "localhost")
    Path("lake").mkdir()
    with socketserver.TCPServer(("127.0.0.1", 0), MailWithoutEncryption) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"{url.rpartition('@')[0]}@127.0.0.1:{server.server_address[1]}"
        url += "?from=me@example.com&to=me@example.com"
        alerts.update(Path("lake"), [alerts.expand_url(url)], {"job": {"a": "bad"}})
    assert b"EHLO" in heard
    assert b"AUTH" not in heard
