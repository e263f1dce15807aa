"""A server on loopback, for the scripts that measure the service."""

import contextlib
import io
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import psutil
import scipy.sparse as sp

NPY = {"Accept": "application/x-npy"}


class Server:
    """It keeps its port and its data folder when it is started again."""

    def __init__(self, folder, arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url, self.data, self.log = f"http://127.0.0.1:{self.port}", folder / "data", folder / "log"
        tilemul = Path(sys.executable).with_name("tilemul")
        self._command = [tilemul, "serve", f"--port={self.port}", f"--data={self.data}", *arguments]
        self.http = self.client()

    def client(self):
        return httpx.Client(base_url=self.url, timeout=300, trust_env=False, verify=False)

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, start_new_session=True)
        while self.process.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if self.http.get("/readyz").is_success:
                    return
            time.sleep(0.05)
        raise RuntimeError(self.log.read_text()[-2000:])

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def front(self):
        return psutil.Process(self.process.pid)

    def workers(self):
        return self.front().children()

    def post(self, operation, **request):
        reply = self.http.post(f"/v1/{operation}", **request)
        assert reply.is_success, reply.text
        return reply


@contextlib.contextmanager
def serving(*arguments):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the server goes too.
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), arguments)
        try:
            server.start()
            yield server
        finally:
            server.kill()


def as_file(array):
    buffer = io.BytesIO()
    sp.save_npz(buffer, array, compressed=False) if sp.issparse(array) else np.save(buffer, array)
    return buffer.getvalue()
