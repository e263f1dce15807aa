"""One local worker, from its start to its end. The event loop talks to it over a socket, with no thread between."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, BinaryIO, cast

from tilemul_core.errors import Error
from tilemul_worker.messages import Call, Grant, Postponed, Reply, Setup, Supervisor, WorkerInfo
from tilemul_worker.wire import PREFIX, Wire

from .base import Died, Gone, Machine, Roster

_GRACE_SECONDS = 1.5  # For cancelled work to stop by itself, which spares the worker and its caches.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")


class WorkerProcess(asyncio.Protocol):
    info: WorkerInfo

    def __init__(self, machine: Machine, roster: Roster, confined: set[int]) -> None:
        """`confined` holds the CPUs to which any of the machine's workers have been narrowed."""
        self.machine, self._roster = machine, roster
        self._all_confined, self._confined = confined, set[int]()
        self.ended = asyncio.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._received = bytearray()
        self._answer: asyncio.Future[Any] | None = None
        self._supervisor: Supervisor | None = None
        self._has_spoken = False

    async def start(self, setup: Setup, shared_bytes: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs, _memory_file() as shared:
            await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=ours)
            shared.truncate(shared_bytes)
            self._wire, descriptors = Wire(shared.fileno()), [theirs.fileno(), shared.fileno()]
            # -P keeps whatever lies in the current folder from being imported.
            command = [sys.executable, "-P", "-m", "tilemul_worker.process", *map(str, descriptors)]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=descriptors, env=os.environ | _ONE_THREAD
            )
        self.info = await self._exchange("setup", setup)
        if not self.ended.is_set():
            self._roster.add(self)

    async def stop(self) -> None:
        self._kill()
        if self._process is not None:
            await asyncio.to_thread(self._process.communicate)

    async def run(self, call: Call, grant: Grant, supervisor: Supervisor) -> Reply:
        self._supervisor = supervisor
        try:
            reply: Reply = await self._exchange("call", (call, grant))
        except asyncio.CancelledError:
            await self._cancel()
            raise
        finally:
            self._supervisor = None
            if self._confined:
                self._confine(None)
        return reply

    def narrow(self, cores: int) -> None:
        """A kernel cannot drop threads while it runs, but the system can keep them to fewer CPUs."""
        self._confine(cores)

    def _confine(self, cores: int | None) -> None:
        if sys.platform == "linux":
            cpus = os.sched_getaffinity(0)
            self._all_confined -= self._confined
            self._confined = set() if cores is None else set(sorted(cpus - self._all_confined)[:cores])
            self._all_confined |= self._confined
            with contextlib.suppress(OSError):  # It may have just died.
                for thread in [] if self.ended.is_set() else Path(f"/proc/{self.info.pid}/task").iterdir():
                    os.sched_setaffinity(int(thread.name), self._confined or cpus)

    def _exchange(self, kind: str, value: object = None) -> "asyncio.Future[Any]":
        if self.ended.is_set() or self._transport.is_closing():
            self._kill()
            raise Gone
        self._answer, self._has_spoken = asyncio.get_running_loop().create_future(), False
        self._transport.write(self._wire.encode(kind, value))
        return self._answer

    async def _cancel(self) -> None:
        if self._answer is None:
            return
        try:
            with contextlib.suppress(Died, Gone, Error, Postponed, TimeoutError):
                async with asyncio.timeout(_GRACE_SECONDS):
                    await self._exchange("cancel")
        finally:
            if self._answer is not None:
                self._kill()

    def _kill(self) -> None:
        if self._process is not None:
            self._process.kill()
        if not self.ended.is_set():
            self.ended.set()
            self._roster.remove(self)
            with contextlib.suppress(AttributeError):  # It may have failed to connect.
                self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        while len(received) >= PREFIX.size:
            length, head_bytes = PREFIX.unpack_from(received)
            if len(received) < (end := PREFIX.size + length):
                return
            kind, value = self._wire.decode(bytes(received[PREFIX.size : end]), head_bytes)
            del received[:end]
            self._has_spoken = True
            if kind in ("info", "reply", "failure"):
                self._settle(value)
            else:
                self._relay(kind, value)

    def connection_lost(self, failure: Exception | None) -> None:
        self._kill()
        # A socket is reset, not just closed, if its other end goes without having read what was sent.
        self._settle(Gone() if isinstance(failure, ConnectionError) and not self._has_spoken else Died())

    def _relay(self, method: str, argument: float) -> None:
        refusal: BaseException | None = None
        try:
            getattr(self._supervisor, method)(argument)
        except (Error, Postponed) as raised:
            refusal = raised
        if method.startswith("reserve"):
            self._transport.write(self._wire.encode("refusal", refusal))

    def _settle(self, outcome: object) -> None:
        answer, self._answer = self._answer, None
        if answer is None or answer.done():
            return
        if isinstance(outcome, BaseException):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)


def _memory_file() -> BinaryIO:
    return os.fdopen(os.memfd_create("tilemul"), "r+b") if sys.platform == "linux" else tempfile.TemporaryFile()
