"""Real servers on loopback, started as a user would start them."""

import contextlib
import io
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from prometheus_client.parser import text_string_to_metric_families


class Server(httpx.Client):
    """A client that owns the server it talks to."""

    def __init__(self, data, *arguments, environment=None):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        super().__init__(
            base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, limits=httpx.Limits(keepalive_expiry=2)
        )
        self.data, self.log = data, data.with_name(f"{port}.log")
        command = [Path(sys.executable).with_name("tilemul"), "serve", f"--port={port}", f"--data={data}", *arguments]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TILEMUL_")}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env=inherited | (environment or {}), start_new_session=True
            )

    def wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return self.get("/readyz").is_success

        self.wait_for(is_ready)
        return self

    @staticmethod
    def wait_for(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.02)

    def kill(self):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.close()

    def worker_pids(self):
        return [worker["pid"] for worker in self.get("/v1/info").json()["workers"]]

    @staticmethod
    def is_running(pid):
        """In a container, an orphan that has exited may never be reaped."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False

    def scratch_files(self):
        return list((self.data / "scratch").iterdir())

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"tilemul_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_until_running(self, count=1):
        self.wait_for(lambda: self.metric("calls_running") == count)

    def wait_until_quiet(self):
        self.wait_for(lambda: not any(map(self.metric, ("calls_running", "queue_length", "scratch_bytes"))))
        assert not self.scratch_files()

    def begin(self, operation, body=b"", length=None, headers=""):
        """A connection that has sent a request, or the start of one, and reads little unless it is told to."""
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 14)
        connection.settimeout(30)
        connection.connect(("127.0.0.1", self.base_url.port))
        head = f"POST /v1/{operation} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n"
        connection.sendall(f"{head}{headers}\r\n".encode() + body)
        return connection

    def submit(self, operation, **request):
        reply = self.post(f"/v1/{operation}", headers={"Prefer": "respond-async"}, **request)
        assert reply.status_code == 202, reply.text
        return reply.headers["Location"]

    def reaches(self, job, *states):
        self.wait_for(lambda: self.get(job).json()["state"] in states)
        return self.get(job).json()

    def outcome(self, job):
        ended = self.reaches(job, "done", "failed")
        assert ended["state"] == "done", ended
        return self.get(f"/v1/tensors/{ended['result']['id']}/data").json()["result"]["data"]

    def ok(self, operation, **request):
        reply = self.post(f"/v1/{operation}", **request)
        assert reply.is_success, reply.text
        return reply

    def store(self, array, **options):
        return self.ok("tensors", content=self.file(array), params=options).json()["id"]

    @staticmethod
    def file(array):
        (sp.save_npz if sp.issparse(array) else np.save)(buffer := io.BytesIO(), array)
        return buffer.getvalue()

    @staticmethod
    def problem(reply, status):
        assert reply.status_code == status, reply.text
        assert reply.headers["Content-Type"] == "application/problem+json"
        body = reply.json()
        assert body["status"] == status
        assert all(body[key] for key in ("title", "code", "detail"))
        return body


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    limits = ["--max-upload-bytes=8MB", "--max-json-bytes=1MB", "--max-tensor-bytes=32MB"]
    running = Server(tmp_path_factory.mktemp("server") / "data", "--workers=2", *limits)
    try:
        yield running.wait_until_ready()
    finally:
        running.kill()


@contextlib.contextmanager
def starter(data, code):
    """Starts servers on one data folder, which shares the compiled code of the session's server."""
    data.mkdir(mode=0o700)
    (data / "code").symlink_to(code)
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            running = Server(data, "--workers=1", *arguments, **options)
            stack.callback(running.kill)
            return running.wait_until_ready()

        yield start


@pytest.fixture
def start(tmp_path, server):
    with starter(tmp_path / "data", server.data / "code") as start:
        yield start


@pytest.fixture(scope="module")
def start_for_module(tmp_path_factory, server):
    with starter(tmp_path_factory.mktemp("module") / "data", server.data / "code") as start:
        yield start
