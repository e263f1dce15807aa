import contextlib
import http.server
import threading

import pytest

import tilemul
from service.conftest import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("client") / "data", "--workers=1")
    try:
        yield running.wait_until_ready()
    finally:
        running.kill()


@pytest.fixture(scope="session")
def url(server):
    return str(server.base_url)


@pytest.fixture(autouse=True)
def environment(server, monkeypatch, tmp_path):
    """Work in this process shares the server's compiled code, and leaves the user's folders alone."""
    monkeypatch.setenv("TILEMUL_DATA", str(server.data))
    for name in ("TILEMUL_URL", "TILEMUL_API_KEY"):
        monkeypatch.setenv(name, "")  # So that it is put back even if a command sets it.
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def local(server):
    with tilemul.Client(data=server.data) as client:
        yield client


@pytest.fixture(scope="session")
def remote(url):
    with tilemul.Client(url) as client:
        yield client


@pytest.fixture(params=["remote", "local"])
def client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def stand_in():
    """Starts servers on loopback that give set replies, each a status, headers and a body, and note what they get."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.server.seen.append((self.path, self.headers, body))
            status, headers, content = self.server.replies.pop(0)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    def start(*replies):
        running = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        running.replies, running.seen, running.url = list(replies), [], f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(running.shutdown)
        return running

    with contextlib.ExitStack() as stack:
        yield start
