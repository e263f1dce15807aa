"""One real scheduler with two workers, on loopback and behind TLS, and a server that uses it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

import pytest

from service.conftest import Server

WORKER_MEMORY = 250_000_000


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.certificate, self.key = folder / "cluster.pem", folder / "cluster.key"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", "/CN=test"]
        subprocess.run([*request, "-keyout", self.key, "-out", self.certificate], check=True, capture_output=True)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.address = f"tls://127.0.0.1:{self.port}"

    def start_scheduler(self):
        self.scheduler = self._dask("scheduler", f"--port={self.port}")

    def start_worker(self, **environment):
        arguments = self.address, "--nthreads=1", "--no-nanny", f"--memory-limit={WORKER_MEMORY}"
        return self._dask("worker", *arguments, f"--local-directory={self.folder}", **environment)

    def start_server(self):
        files = {"ca": self.certificate, "cert": self.certificate, "key": self.key}
        options = [f"--scheduler-{name}={path}" for name, path in files.items()]
        self.server = Server(self.folder / "data", f"--scheduler={self.address}", *options)

    def info(self):
        return self.server.get("/v1/info").json()

    def wait_for_workers(self, count=2):
        self.server.wait_until_ready().wait_for(lambda: len(self.info()["workers"]) == count)

    @staticmethod
    def kill(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _dask(self, *arguments, **environment):
        loopback = "--host=127.0.0.1", "--protocol=tls", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
        tls = f"--tls-ca-file={self.certificate}", f"--tls-cert={self.certificate}", f"--tls-key={self.key}"
        command = [sys.executable, "-m", "dask", *arguments, *loopback, *tls]
        with (self.folder / "dask.log").open("ab") as log:
            options = {"cwd": self.folder, "env": os.environ | environment, "start_new_session": True}
            self.processes.append(subprocess.Popen(command, stdout=log, stderr=log, **options))
        return self.processes[-1]


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    cluster.start_server()
    try:
        cluster.start_scheduler()
        cluster.workers = [cluster.start_worker(), cluster.start_worker()]
        yield cluster
    finally:
        cluster.server.kill()
        for process in cluster.processes:
            if process.returncode is None:
                cluster.kill(process)


@pytest.fixture
def cluster(running_cluster):
    running_cluster.wait_for_workers()
    yield running_cluster
    running_cluster.server.wait_until_quiet()
