"""A worker process: `python -m tilemul_worker.process DESCRIPTOR`, where the descriptor is a socket to its parent.

It receives a Setup and answers with its WorkerInfo. Then it receives a (Call, Grant) at a time and answers each with a
Reply, an Error or Postponed. Meanwhile it may send (name of a Supervisor's method, argument), and receive CANCEL.
It exits when its standard input closes, as that does when its parent dies.
"""

import contextlib
import dataclasses
import gc
import logging
import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from .messages import CANCEL, LENGTH, Postponed, Setup, WorkerInfo, framed

_POLL_SECONDS = 0.02
_SWEEP_SECONDS = 1


class _Parent:
    """The Supervisor at the other end of the socket. A kernel's threads may call it too."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)
        self.begin_call()

    def begin_call(self) -> None:
        self._is_cancelled = False
        self._next_poll = self._next_progress = time.monotonic() + _POLL_SECONDS

    def has_message(self, seconds: float) -> bool:
        return bool(self._poll.poll(1000 * seconds))

    def receive(self) -> Any:
        [length] = LENGTH.unpack(self._read(LENGTH.size))
        return pickle.loads(self._read(length))

    def send(self, message: object) -> None:
        self._connection.sendall(framed(message))

    def is_cancelled(self) -> bool:
        if not self._is_cancelled and (now := time.monotonic()) > self._next_poll:
            with self._lock:
                self._next_poll = now + _POLL_SECONDS
                self._is_cancelled |= self.has_message(0) and self.receive() == CANCEL
        return self._is_cancelled

    def progress(self, fraction: float) -> None:
        if (now := time.monotonic()) > self._next_progress:
            with self._lock:
                self._next_progress = now + _POLL_SECONDS
                self.send(("progress", float(fraction)))

    def use_threads(self, count: int) -> None:
        self.send(("use_threads", count))

    def reserve_memory(self, total_bytes: int) -> None:
        self._ask("reserve_memory", int(total_bytes))

    def reserve_scratch(self, more_bytes: int) -> None:
        self._ask("reserve_scratch", int(more_bytes))

    def _ask(self, method: str, argument: int) -> None:
        with self._lock:
            self.send((method, argument))
            while (refusal := self.receive()) == CANCEL:
                self._is_cancelled = True
        if refusal is not None:
            raise refusal

    def _read(self, size: int) -> bytes:
        content = self._connection.recv(size, socket.MSG_WAITALL)
        while len(content) < size:  # A signal may cut the wait short.
            if not (more := self._connection.recv(size - len(content), socket.MSG_WAITALL)):
                raise EOFError
            content += more
        return content


def _serve(parent: _Parent) -> None:
    from . import heap
    from .failures import as_error
    from .folders import Folders

    setup: Setup = parent.receive()
    passes = Folders(setup.data).passes
    os.environ["NUMBA_CACHE_DIR"] = str(passes)  # Numba reads it when it is imported.
    from .jit import pass_cache

    pass_cache.install(passes)  # Before any pass is declared.
    from .calls import Worker

    worker = Worker(setup)
    heap.settle()
    gc.enable()
    parent.send(WorkerInfo(os.getpid(), socket.gethostname(), dataclasses.asdict(worker.resources.jit.cpu)))
    next_sweep = 0.0
    while True:
        if parent.has_message(_SWEEP_SECONDS) and (message := parent.receive()) != CANCEL:
            call, grant = message
            parent.begin_call()
            try:
                parent.send(worker.answer(call, grant, parent, parent.is_cancelled))
            except Postponed as postponed:
                parent.send(postponed)
            except Exception as failure:  # To unpickle anything but an Error, the service might need a compiler.
                parent.send(as_error(failure, call.id))
            worker.mappings.trim()
        if (now := time.monotonic()) >= next_sweep:
            worker.mappings.sweep()
            next_sweep = now + _SWEEP_SECONDS


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    gc.disable()  # Imports make nothing to collect.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the work in hand must finish.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.basicConfig(level=logging.WARNING, format="%(levelname)-9s %(message)s")
    with contextlib.suppress(OSError):  # If memory runs out, Linux should kill a worker rather than the server.
        Path("/proc/self/oom_score_adj").write_text("500")
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(_Parent(socket.socket(fileno=int(sys.argv[1]))))
    os._exit(1)


if __name__ == "__main__":
    main()
