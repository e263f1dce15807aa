"""Worker processes on this machine, each replaced when it dies."""

import asyncio
import logging

from tilemul_core.errors import Unavailable
from tilemul_worker.machine import usable_cores, usable_memory
from tilemul_worker.messages import INLINE_BYTES, Setup

from ..settings import Settings
from .base import Died, Gone, Machine, Roster
from .worker_process import WorkerProcess

_RESTART_SECONDS = 1
_MAX_FAILED_STARTS = 3
_MAX_IDLE_BYTES = 512 << 20
_MAX_MESSAGE_BYTES = 8 << 20
_MAX_SHARED_BYTES = 64 << 20
_log = logging.getLogger("tilemul")


class LocalPool:
    def __init__(self, settings: Settings) -> None:
        memory = usable_memory()
        self._machine = Machine("local", usable_cores(), settings.workers, settings.max_memory_bytes, memory // 12)
        self._setup = Setup(
            settings.data, settings.max_tensor_bytes, min(memory // 16 // settings.workers, _MAX_IDLE_BYTES)
        )
        self.max_message_bytes = max(min(_MAX_MESSAGE_BYTES, _MAX_SHARED_BYTES // settings.workers), INLINE_BYTES)
        self._confined: set[int] = set()
        self._keepers: list[asyncio.Task[None]] = []

    async def start(self, roster: Roster) -> None:
        started = [asyncio.get_running_loop().create_future() for _ in range(self._machine.workers)]
        self._keepers = [asyncio.create_task(self._keep_one_worker(roster, first)) for first in started]
        if not all(await asyncio.gather(*started)):
            raise RuntimeError("the workers could not start")

    async def stop(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)

    async def _keep_one_worker(self, roster: Roster, first_start: "asyncio.Future[bool]") -> None:
        failures = 0
        while True:
            worker = WorkerProcess(self._machine, roster, self._confined)
            try:
                await worker.start(self._setup, self.max_message_bytes + INLINE_BYTES)
                failures = 0
                _resolve(first_start, True)
                await worker.ended.wait()
            except (Died, Gone, OSError) as failure:
                _log.error("a worker could not start: %r", failure)
                _resolve(first_start, False)
                if (failures := failures + 1) >= _MAX_FAILED_STARTS:
                    roster.turn_away(Unavailable("no worker can start; the server's log says why"))
                await asyncio.sleep(_RESTART_SECONDS)
            finally:
                await worker.stop()


def _resolve(future: "asyncio.Future[bool]", value: bool) -> None:
    if not future.done():
        future.set_result(value)
