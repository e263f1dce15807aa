"""Worker processes on this machine, and the queue in front of them."""

import asyncio
import contextlib
import logging
import time
from collections import deque

from tilemul_core.errors import Error, TimedOut, Unavailable, WorkerDied
from tilemul_worker import process
from tilemul_worker.messages import Call, Grant, Reply, Setup, WorkerInfo

from ..settings import Settings, usable_cores
from .threads import Cores
from .worker_process import Died, Gone, WorkerProcess

_RESTART_SECONDS = 1
_SPARE_ATTEMPTS = 3
_log = logging.getLogger("tilemul")


class LocalPool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cores = Cores(usable_cores())
        self._alive: dict[WorkerProcess, WorkerInfo] = {}
        self._idle: list[WorkerProcess] = []  # A stack, so that a lone client keeps meeting the same warm caches.
        self._waiting: deque[asyncio.Future[WorkerProcess]] = deque()
        self._keepers: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        started = [asyncio.get_running_loop().create_future() for _ in range(self._settings.workers)]
        self._keepers = [asyncio.create_task(self._keep_one_worker(first)) for first in started]
        if not all(await asyncio.gather(*started)):
            raise RuntimeError("the workers could not start")

    async def stop(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)

    def workers(self) -> list[WorkerInfo]:
        return [info for worker, info in self._alive.items() if worker.is_usable]

    async def run(self, call: Call) -> Reply:
        if not self._idle and len(self._waiting) >= self._settings.max_queue:
            raise Unavailable(f"all workers are busy and {len(self._waiting)} requests are waiting (--max-queue)")
        queued, deaths = time.perf_counter(), 0
        for attempt in range(self._settings.workers + _SPARE_ATTEMPTS):  # Every idle worker may turn out to be dead.
            worker = await self._take(goes_first=attempt > 0)
            try:
                with self._cores.grant(call, waiting=len(self._waiting)) as threads:
                    grant = Grant(threads, 1000 * (time.perf_counter() - queued))
                    return await worker.call(process.answer, call, grant, timeout=self._settings.timeout)
            except Gone:
                pass  # The call never started, so it is not to blame.
            except Died as death:
                _log.warning("a worker died during %s (%s)", call.operation, death)
                if (deaths := deaths + 1) == 2:
                    raise WorkerDied(f"this request killed its worker twice ({death}), perhaps for memory") from None
            except TimeoutError:
                raise TimedOut(f"the operation ran for over {self._settings.timeout:g} seconds (--timeout)") from None
            finally:
                self._offer(worker)
        raise Unavailable("the workers keep dying before they take this request")

    async def _take(self, goes_first: bool) -> WorkerProcess:
        if self._idle:
            return self._idle.pop()
        turn: asyncio.Future[WorkerProcess] = asyncio.get_running_loop().create_future()
        self._waiting.insert(0 if goes_first else len(self._waiting), turn)
        try:
            return await turn
        except asyncio.CancelledError:
            if turn in self._waiting:
                self._waiting.remove(turn)
            elif not turn.cancelled() and turn.exception() is None:
                self._offer(turn.result())
            raise

    def _offer(self, worker: WorkerProcess) -> None:
        if not worker.is_usable:
            return
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(worker)
                return
        self._idle.append(worker)

    def _turn_away(self, error: Error) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_exception(error)

    async def _keep_one_worker(self, first_start: "asyncio.Future[bool]") -> None:
        setup = Setup(self._settings.data, self._settings.max_tensor_bytes)
        while True:
            worker = WorkerProcess()
            watching = asyncio.create_task(worker.watch())
            try:
                self._alive[worker] = await worker.call(process.start, setup)
                _resolve(first_start, True)
                self._offer(worker)
                await watching
            except Exception:
                _log.exception("a worker could not start")
                _resolve(first_start, False)
                if not self._alive:
                    self._turn_away(Unavailable("no worker can start; the server's log says why"))
                await asyncio.sleep(_RESTART_SECONDS)
            finally:
                watching.cancel()
                self._alive.pop(worker, None)
                with contextlib.suppress(ValueError):
                    self._idle.remove(worker)
                await worker.stop()


def _resolve(future: "asyncio.Future[bool]", value: bool) -> None:
    if not future.done():
        future.set_result(value)
