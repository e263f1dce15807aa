"""The queue in front of the workers, wherever they run: admission, grants, retries and the time limit."""

import asyncio
import bisect
import logging
import time

from tilemul_core.errors import Error, TimedOut, Unavailable, WorkerDied
from tilemul_worker.messages import Call, Grant, PanelCall, PanelResult, Postponed, Reply, WorkerInfo

from .metrics import Metrics
from .pools.base import Died, Gone, Machine, Worker
from .scratch import Scratch
from .settings import Settings
from .shares import PATIENCE_SECONDS, Shares, Turn
from .supervision import Observer as Observer
from .supervision import Supervision
from .warmth import Warmth, stored_ids

_SPARE_ATTEMPTS = 3
_log = logging.getLogger("tilemul")


class Dispatcher:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._machines: dict[Machine, Shares] = {}
        self._workers: dict[Worker, Shares] = {}
        self.warmth: dict[Worker, Warmth] = {}
        self.faults: dict[str, str] = {}
        self._most_workers = 0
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

    def workers(self, machine: Machine | None = None) -> list[WorkerInfo]:
        return [worker.info for worker in self._workers if machine in (None, worker.machine)]

    def add(self, worker: Worker) -> None:
        shares = self._workers[worker] = self._machines.setdefault(worker.machine, Shares(worker.machine))
        shares.cached_bytes[worker], self.warmth[worker] = 0, Warmth()
        self._most_workers = max(self._most_workers, len(self._workers))
        self._idle.insert(0, worker)
        self._dispatch()

    def remove(self, worker: Worker) -> None:
        if (shares := self._workers.pop(worker, None)) is not None:
            del shares.cached_bytes[worker], self.warmth[worker]
            self._metrics.worker_restarts.inc()
        if worker in self._idle:
            self._idle.remove(worker)
        self._machines = {
            key: shares for key, shares in self._machines.items() if shares.cached_bytes or shares.running
        }
        self._dispatch()  # A call may have been waiting for this machine's memory.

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
        turn, deaths, misses = Turn(stored_ids=stored_ids(call)), 0, 0
        while True:
            try:
                return await self._attempt(turn, call, scratch, observer)
            except Postponed:
                self._metrics.postponed.inc()
            except Gone:  # Every idle worker may turn out to be dead.
                if (misses := misses + 1) > self._most_workers + _SPARE_ATTEMPTS:
                    raise Unavailable("the workers keep dying before they take this request") from None
            except Died:
                _log.warning("a worker died during request %s", call.id)
                if (deaths := deaths + 1) == 2:
                    raise WorkerDied("this request killed its worker twice, perhaps for lack of memory") from None
            except TimeoutError:
                raise TimedOut(f"the operation ran for over {self._settings.timeout:g} seconds (--timeout)") from None

    async def _attempt(self, turn: Turn, call: Call, scratch: Scratch, observer: Observer | None) -> Reply:
        supervision = Supervision(self, turn, scratch, observer)
        try:
            bisect.insort(self._waiting, turn, key=lambda turn: turn.arrived)
            self._dispatch()
            if turn.worker is None:
                turn.called = asyncio.get_running_loop().create_future()
                await turn.called
            if observer is not None:
                await observer.on_start()
            worker, grant = self._granted(turn, scratch)
            async with asyncio.timeout(self._settings.timeout):
                reply = await worker.run(call, grant, supervision)
            if reply.usage is not None and worker in self._workers:
                self._workers[worker].cached_bytes[worker] = reply.usage.cached_bytes
                self.warmth[worker].note(turn.stored_ids)
            return reply
        finally:
            self.leave(turn)
            if supervision.splits:
                await asyncio.gather(*(split.close() for split in supervision.splits))

    def _granted(self, turn: Turn, scratch: Scratch) -> tuple[Worker, Grant]:
        if (worker := turn.worker) is None or (shares := self._workers.get(worker)) is None:
            raise Gone
        memory, queue_ms = max(turn.memory_bytes, shares.uncounted_bytes), 1000 * (turn.started - turn.arrived)
        return worker, Grant(turn.cores, memory, shares.cache_bytes_for(worker), scratch.inline_bytes(), queue_ms)

    def leave(self, turn: Turn) -> None:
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
            if (is_short_of_memory and turn.memory_bytes) or (worker := self._best_for(turn)) is None:
                at, is_short_of_memory = at + 1, True
                continue
            shares = self._workers[worker]
            if not (cores := shares.take_cores(contenders=len(self._waiting) - at)):
                if self._reminder is None:
                    self._reminder = asyncio.get_running_loop().call_later(PATIENCE_SECONDS / 2, self._remind)
                return
            self._seat(self._waiting.pop(at), worker, cores)
            if turn.called is not None and not turn.called.done():
                turn.called.set_result(None)

    def _best_for(self, turn: Turn) -> Worker | None:
        """Free cores count most, then plans that are warm, then having run last."""
        fitting = (worker for worker in reversed(self._idle) if self._has_memory(worker.machine, turn))
        if len(self._machines) == 1 and not turn.stored_ids:
            return next(fitting, None)
        has_cores = {machine: shares.free_cores() > 0 for machine, shares in self._machines.items()}
        return max(
            fitting, key=lambda one: (has_cores[one.machine], self.warmth[one].count(turn.stored_ids)), default=None
        )

    def _has_memory(self, machine: Machine, turn: Turn) -> bool:
        """A call that seems too large for one machine waits for another, if any is large enough."""
        needed = turn.memory_bytes
        if needed > machine.memory_bytes and any(needed <= worker.machine.memory_bytes for worker in self._workers):
            return False
        return self._machines[machine].has_memory_for(turn)

    def _seat(self, turn: Turn, worker: Worker, cores: int) -> None:
        turn.worker, turn.cores, turn.started = worker, cores, time.perf_counter()
        self._workers[worker].running.append(turn)
        self._idle.remove(worker)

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
        if would_overtake or not self._has_memory(turn.worker.machine, turn):
            raise Postponed

    def use_threads(self, turn: Turn, count: int) -> None:
        turn.cores = min(turn.cores, count)
        self._dispatch()

    def is_wanted(self) -> bool:
        return bool(self._waiting)

    def spare_workers(self, beside: Worker) -> list[Worker]:
        """One on each other machine that has nothing to do. Another type of CPU would give other bits."""
        idle = (worker for worker in self._idle if not self._workers[worker].running and not self._waiting)
        return list({worker.machine: worker for worker in idle if worker.info.cpu == beside.info.cpu}.values())

    def borrow(self, worker: Worker, max_cores: int) -> Turn:
        """A spare worker, for panels. `leave` gives it back."""
        self._seat(turn := Turn(), worker, min(worker.machine.cores, max_cores))
        return turn

    async def run_panel(self, turn: Turn, call: PanelCall, scratch: Scratch) -> PanelResult:
        worker, grant = self._granted(turn, scratch)
        result = await worker.run_panel(call, grant, Supervision(self, turn, scratch))
        if worker in self._workers:
            self._workers[worker].cached_bytes[worker] = result.cached_bytes
        return result
