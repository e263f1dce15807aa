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
import pytest
import scipy.sparse as sp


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

    def scratch_files(self):
        return list((self.data / "scratch").iterdir())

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


@pytest.fixture
def start(tmp_path, server):
    """Starts servers on one data folder, which shares the compiled code of the session's server."""
    (data := tmp_path / "data").mkdir(mode=0o700)
    (data / "code").symlink_to(server.data / "code")
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            running = Server(data, "--workers=1", *arguments, **options)
            stack.callback(running.kill)
            return running.wait_until_ready()

        yield start
