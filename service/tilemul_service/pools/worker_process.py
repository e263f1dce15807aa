"""One local worker, from its start to its end. Each has a Pebble pool to itself, so that calls can choose it."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from pebble import ProcessExpired, ProcessPool

from tilemul_core.errors import Error

Result = TypeVar("Result")
_WATCH_SECONDS = 0.1


class Gone(Exception):
    """The worker had died before it took the call."""


class Died(Exception):
    """The worker died while it ran the call."""


class WorkerProcess:
    def __init__(self) -> None:
        context: Any = multiprocessing.get_context("spawn")
        self._pool = ProcessPool(1, initializer=_bind_to_server, context=context)
        self._answer: asyncio.Future[Any] | None = None
        self.is_usable = True

    async def call(self, function: Callable[..., Result], *arguments: Any, timeout: float | None = None) -> Result:
        """Raises Gone, Died, TimeoutError, or what the function raised. Only an Error leaves the worker usable."""
        loop = asyncio.get_running_loop()
        answer = self._answer = loop.create_future()
        try:
            try:
                future = self._pool.schedule(function, arguments, timeout=timeout)
            except RuntimeError:
                raise Gone from None
            future.add_done_callback(lambda done: loop.call_soon_threadsafe(_settle, answer, done))
            result: Result = await answer
        except Error:
            raise
        except BaseException:
            self.is_usable = False
            raise
        finally:
            self._answer = None
        return result

    async def watch(self) -> None:
        """Return when the worker is of no more use."""
        while self.is_usable and self._pool.active:
            await asyncio.sleep(_WATCH_SECONDS)
        self.is_usable = False
        # Pebble never answers a call that was scheduled just as its pool broke.
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(Gone())

    async def stop(self) -> None:
        self.is_usable = False
        self._pool.stop()  # type: ignore[no-untyped-call]
        await asyncio.to_thread(self._pool.join)


def _settle(answer: "asyncio.Future[Any]", done: "Future[Any]") -> None:
    if answer.done():
        return
    if (failure := done.exception()) is None:
        answer.set_result(done.result())
    elif isinstance(failure, ProcessExpired):
        answer.set_exception(Died(f"exit code {failure.exitcode}"))
    else:
        answer.set_exception(Gone() if isinstance(failure, BrokenProcessPool) else failure)


def _bind_to_server() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Pebble's handler would wait for a running kernel.
    threading.Thread(target=_exit_with_server, daemon=True).start()


def _exit_with_server() -> None:
    server = multiprocessing.parent_process()
    assert server is not None
    server.join()
    os._exit(1)
