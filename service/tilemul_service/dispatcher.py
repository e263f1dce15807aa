"""The queue in front of the workers, wherever they run: admission, grants, retries and the time limit."""

import asyncio
import bisect
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tilemul_core.errors import Error, TimedOut, Unavailable, WorkerDied
from tilemul_worker.messages import Call, Grant, Postponed, Reply, WorkerInfo

from .metrics import Metrics
from .pools.base import Died, Gone, Machine, Worker
from .scratch import Scratch
from .settings import Settings
from .shares import PATIENCE_SECONDS, Shares, Turn

_SPARE_ATTEMPTS = 3
_log = logging.getLogger("tilemul")


@dataclass(frozen=True)
class Observer:
    """Whoever follows a call as it runs."""

    on_start: Callable[[], Awaitable[None]]
    on_progress: Callable[[float], None]


class Dispatcher:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._machines: dict[Machine, Shares] = {}
        self._workers: dict[Worker, Shares] = {}
        self._idle: list[Worker] = []  # A stack, so that a lone client keeps meeting the same warm caches.
        self._waiting: list[Turn] = []  # Oldest first.
        self._arriving = 0
        self._reminder: asyncio.TimerHandle | None = None
        metrics.gauge("queue_length", "Calls that wait for a worker, or for their body.", self._queue_length)
        metrics.gauge("workers", "Workers that are alive.", lambda: len(self._workers))
        metrics.gauge("calls_running", "Calls that have a worker.", lambda: len(self._running()))
        metrics.gauge("cores_granted", "Cores that calls hold.", lambda: sum(turn.cores for turn in self._running()))
        metrics.gauge(
            "memory_reserved_bytes",
            "The estimated memory of the running calls.",
            lambda: sum(turn.memory_bytes for turn in self._running()),
        )

    def workers(self) -> list[WorkerInfo]:
        return [worker.info for worker in self._workers]

    def add(self, worker: Worker) -> None:
        shares = self._workers[worker] = self._machines.setdefault(worker.machine, Shares(worker.machine))
        shares.cached_bytes[worker] = 0
        self._idle.insert(0, worker)
        self._dispatch()

    def remove(self, worker: Worker) -> None:
        if (shares := self._workers.pop(worker, None)) is not None:
            del shares.cached_bytes[worker]
            self._metrics.worker_restarts.inc()
        if worker in self._idle:
            self._idle.remove(worker)

    def turn_away(self, error: Error) -> None:
        while self._waiting and not self._workers:
            if (called := self._waiting.pop().called) and not called.done():
                called.set_exception(error)

    def hold_place(self) -> None:
        """For a request whose body has yet to be read. `release_place` must follow, just before it runs."""
        if (length := self._queue_length()) >= self._settings.max_queue + (0 if self._waiting else len(self._idle)):
            raise Unavailable(f"all workers are busy and {length} requests are waiting (--max-queue)")
        self._arriving += 1

    def release_place(self) -> None:
        self._arriving -= 1

    async def run(self, call: Call, scratch: Scratch, observer: Observer | None = None) -> Reply:
        """Wait for a worker and run the call, once more if the worker dies. Cancelling this stops the work."""
        turn, deaths, misses = Turn(), 0, 0
        while True:
            try:
                return await self._attempt(turn, call, scratch, observer)
            except Postponed:
                self._metrics.postponed.inc()
            except Gone:  # The call never started, so it is not to blame. Every idle worker may turn out to be dead.
                if (misses := misses + 1) > self._settings.workers + _SPARE_ATTEMPTS:
                    raise Unavailable("the workers keep dying before they take this request") from None
            except Died:
                _log.warning("a worker died during request %s", call.id)
                if (deaths := deaths + 1) == 2:
                    raise WorkerDied("this request killed its worker twice, perhaps for lack of memory") from None
            except TimeoutError:
                raise TimedOut(f"the operation ran for over {self._settings.timeout:g} seconds (--timeout)") from None

    async def _attempt(self, turn: Turn, call: Call, scratch: Scratch, observer: Observer | None) -> Reply:
        try:
            bisect.insort(self._waiting, turn, key=lambda turn: turn.arrived)
            self._dispatch()
            if turn.worker is None:
                turn.called = asyncio.get_running_loop().create_future()
                await turn.called
            if observer is not None:
                await observer.on_start()
            if (worker := turn.worker) is None or (shares := self._workers.get(worker)) is None:
                raise Gone
            memory = max(turn.memory_bytes, shares.uncounted_bytes)
            queue_ms = 1000 * (turn.started - turn.arrived)
            grant = Grant(turn.cores, memory, shares.cache_bytes_for(worker), scratch.inline_bytes(), queue_ms)
            async with asyncio.timeout(self._settings.timeout):
                reply = await worker.run(call, grant, _Supervisor(self, turn, scratch, observer))
            if reply.usage is not None and worker in self._workers:
                shares.cached_bytes[worker] = reply.usage.cached_bytes
            return reply
        finally:
            self._leave(turn)

    def _leave(self, turn: Turn) -> None:
        worker, turn.worker, turn.called = turn.worker, None, None
        if worker is not None:
            self._machines[worker.machine].running.remove(turn)
            if worker in self._workers:
                self._idle.append(worker)
        elif turn in self._waiting:
            self._waiting.remove(turn)
        self._dispatch()

    def _dispatch(self) -> None:
        """In order of arrival, except that calls too small to count pass those that wait for memory."""
        at, is_short_of_memory = 0, False
        while self._idle and at < len(self._waiting):
            turn = self._waiting[at]
            fitting = (worker for worker in reversed(self._idle) if self._workers[worker].has_memory_for(turn))
            if (is_short_of_memory and turn.memory_bytes) or (worker := next(fitting, None)) is None:
                at, is_short_of_memory = at + 1, True
                continue
            shares = self._workers[worker]
            if not (cores := shares.take_cores(contenders=len(self._waiting) - at)):
                if self._reminder is None:
                    self._reminder = asyncio.get_running_loop().call_later(PATIENCE_SECONDS / 2, self._remind)
                return
            turn.worker, turn.cores, turn.started = worker, cores, time.perf_counter()
            shares.running.append(self._waiting.pop(at))
            self._idle.remove(worker)
            if turn.called is not None and not turn.called.done():
                turn.called.set_result(None)

    def _remind(self) -> None:
        self._reminder = None
        self._dispatch()

    def _queue_length(self) -> int:
        return self._arriving + len(self._waiting)

    def _running(self) -> list[Turn]:
        return [turn for shares in self._machines.values() for turn in shares.running]

    def reserve_memory(self, turn: Turn, total_bytes: int) -> None:
        """A call that waited here would keep what it has, and two could wait for each other. So it starts again."""
        assert turn.worker is not None
        turn.memory_bytes = total_bytes
        would_overtake = any(other.memory_bytes and other.arrived < turn.arrived for other in self._waiting)
        if would_overtake or not self._machines[turn.worker.machine].has_memory_for(turn):
            raise Postponed

    def use_threads(self, turn: Turn, count: int) -> None:
        turn.cores = min(turn.cores, count)
        self._dispatch()


@dataclass
class _Supervisor:
    dispatcher: Dispatcher
    turn: Turn
    scratch: Scratch
    observer: Observer | None

    def progress(self, fraction: float) -> None:
        if self.observer is not None:
            self.observer.on_progress(fraction)

    def use_threads(self, count: int) -> None:
        self.dispatcher.use_threads(self.turn, count)

    def reserve_memory(self, total_bytes: int) -> None:
        self.dispatcher.reserve_memory(self.turn, total_bytes)

    def reserve_scratch(self, more_bytes: int) -> None:
        self.scratch.reserve(more_bytes)
