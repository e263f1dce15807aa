"""Workers that die, run too long or are all busy, and servers that stop."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tilemul_service.pools.threads import Cores
from tilemul_worker.messages import Call

SMALL = {"a": [[1.0, 0], [0, 2]], "b": [3.0, 4], "a_format": "csr"}
ENDLESS = SMALL | {"repeats": 10_000_000}


@pytest.fixture
def clients():
    pool = ThreadPoolExecutor(2)
    yield pool
    pool.shutdown(wait=False)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    # In a container, an orphan that has exited may never be reaped.
    return sys.platform != "linux" or Path(f"/proc/{pid}/exe").exists()


def wait_until_busy(server):
    """With --max-queue=0, a probe is turned away exactly while the one worker is taken."""
    server.wait_for(lambda: server.worker_pids() and server.post("/v1/tiles").status_code == 503)


def post_when_idle(server, fields):
    while (reply := server.post("/v1/matmul", json=fields)).status_code == 503:
        pass  # A probe had the worker.
    return reply


def lasting(server, seconds):
    kernel_ms = server.ok("matmul", json=SMALL | {"repeats": 2000}).json()["report"]["timing"]["kernel_ms"]
    return SMALL | {"repeats": int(1000 * seconds / kernel_ms)}


def kill_busy_worker(server):
    wait_until_busy(server)
    [pid] = server.worker_pids()
    for _ in range(20):  # Time for the worker to take the call.
        server.get("/healthz")
    os.kill(pid, signal.SIGKILL)
    server.wait_for(lambda: server.worker_pids() not in ([], [pid]))


def test_idle_workers_are_replaced_unnoticed(server):
    for pid in (killed := server.worker_pids()):
        os.kill(pid, signal.SIGKILL)
    assert server.ok("matmul", json=SMALL).json()["result"]["data"] == [3, 8]
    server.wait_for(lambda: len(set(server.worker_pids()).difference(killed)) == 2)


def test_work_is_tried_once_more_and_no_more(start, clients):
    server = start("--max-queue=0")
    reply = clients.submit(post_when_idle, server, lasting(server, 0.5))
    kill_busy_worker(server)
    assert reply.result().json()["result"]["data"] == [3, 8]

    reply = clients.submit(post_when_idle, server, ENDLESS)
    kill_busy_worker(server)
    kill_busy_worker(server)
    assert server.problem(reply.result(), 500)["code"] == "worker-died"


def test_the_time_limit_frees_the_worker(start):
    server = start("--timeout=1")
    [pid] = server.worker_pids()
    assert "--timeout" in server.problem(server.post("/v1/matmul", json=ENDLESS), 504)["detail"]
    assert server.problem(server.post("/v1/tiles"), 422)["field"] == "a"  # Only a worker can say so.
    assert not is_running(pid)


def test_stopping_finishes_the_work_in_hand_even_on_a_deleted_tensor(start, clients):
    server = start("--max-queue=0")
    [pid], fields = server.worker_pids(), lasting(server, 1)
    b = {"id": server.store(np.array([3.0, 4]))}
    reply = clients.submit(post_when_idle, server, fields | {"b": b})
    wait_until_busy(server)
    for _ in range(100):  # Time for the worker to open the tensor.
        assert server.post("/v1/tiles").headers["Retry-After"]
    assert server.delete(f"/v1/tensors/{b['id']}").status_code == 204
    server.process.terminate()
    assert reply.result().json()["result"]["data"] == [3, 8]
    server.process.wait(20)
    assert not is_running(pid)
    assert "Traceback" not in server.log.read_text()


def test_a_killed_server_leaves_its_tensors_and_nothing_else(start, clients):
    server = start("--max-queue=0")
    [pid], identifier = server.worker_pids(), server.store(np.array([5.0]))
    clients.submit(post_when_idle, server, ENDLESS | {"b": [[1.0] * 20_000] * 2})
    wait_until_busy(server)
    server.wait_for(server.scratch_files)
    server.process.kill()
    server.wait_for(lambda: not is_running(pid), 10)
    server = start()
    assert not server.scratch_files()
    assert server.get(f"/v1/tensors/{identifier}").json()["shape"] == [1]


def test_cores_are_shared():
    def grant(waiting=0, **fields):
        return cores.grant(Call("matmul", fields, None, (), ""), waiting)

    cores = Cores(8)
    with grant() as alone, grant() as late:
        assert (alone, late) == (8, 1)
    with grant(threads="2") as modest, grant(waiting=1) as first, grant() as second:
        assert (modest, first, second) == (2, 3, 3)
