"""An S3 server on loopback, behind a relay that counts requests and can spoil them.

The server is moto's. With $MINIO, as `make test-s3` sets it, it is that program.
"""

import http.client
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from obstore.store import S3Store
from support import eventually, free_port, running

PAGE = 1000 if "MINIO" in os.environ else 40  # keys in one answer to a listing


def _is_up(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    port, env = free_port(), dict(os.environ)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    env["MOTO_S3_DEFAULT_MAX_KEYS"] = str(PAGE)
    if minio := env.get("MINIO"):
        command = [
            minio,
            "server",
            tmp_path_factory.mktemp("minio"),
            "--address",
            f"127.0.0.1:{port}",
        ]
        env |= {"MINIO_ROOT_USER": env["AWS_ACCESS_KEY_ID"], "MINIO_UPDATE": "off"}
        env |= {"MINIO_ROOT_PASSWORD": env["AWS_SECRET_ACCESS_KEY"], "MINIO_BROWSER": "off"}
    with running(*command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        eventually(lambda: _is_up(port))
        yield port


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        bucket = self.server.bucket
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind = "LIST" if "list-type" in self.path else self.command
        bucket.requests.append((kind, self.path))
        fault = bucket.spoil(kind, self.path)
        if fault == "down":
            self.close_connection = True
            return
        if fault == "refuse":  # S3 itself quotes the key in such an answer
            said = f"<Code>AccessDenied</Code><Message>{self.headers['Authorization']}</Message>"
            status, headers, answer = 403, [], f"<Error>{said}</Error>".encode()
        else:
            server = http.client.HTTPConnection("127.0.0.1", bucket.port)
            server.request(self.command, self.path, body, dict(self.headers))
            with server.getresponse() as given:
                status, headers, answer = given.status, given.getheaders(), given.read()
            server.close()
        answer = answer.replace(*fault) if isinstance(fault, tuple) else answer
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        size = given.getheader("Content-Length", 0) if kind == "HEAD" and not fault else len(answer)
        self.send_header("Content-Length", size)
        self.end_headers()
        self.close_connection = fault == "cut"
        with suppress(ConnectionError):  # the client may have given up
            self.wfile.write(answer[: len(answer) // 2] if fault == "cut" else answer)

    do_GET = do_PUT = do_POST = do_DELETE = do_HEAD = relay


class Bucket:
    def __init__(self, port):
        import boto3  # slow to import, and obstore makes no buckets

        self.port, self.name, endpoint = (
            port,
            f"maps-{os.urandom(4).hex()}",
            f"http://127.0.0.1:{port}",
        )
        self.url, self.requests = f"s3://{self.name}", []
        self.spoil = lambda kind, path: None
        self.client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1")
        self.client.create_bucket(Bucket=self.name)
        self.store = S3Store(self.name, endpoint=endpoint)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def read(self, key):
        return bytes(self.store.get(key).bytes())

    def keys(self, prefix):
        return sorted(each["path"] for each in self.store.list(prefix).collect())

    def asked(self):
        """The kinds of request since it was last asked."""
        kinds, self.requests[:] = [kind for kind, _ in self.requests], []
        return kinds


@pytest.fixture
def bucket(s3_port, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3_port}")
        made = Bucket(s3_port)
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        relay.bucket = made
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.server_port}")
        yield made
        relay.shutdown()
