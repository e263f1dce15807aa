"""Jobs in the caller's process. They run in turn on one thread, and last until the client is closed."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tilemul_core.errors import Error, NotFound, quote

from ._transport import Answers, JobStatus

Work = Callable[[Callable[[float], None], Callable[[], bool]], Answers]
"""Takes what it reports its progress to, and what it asks whether it has been cancelled."""


class LocalJobs:
    def __init__(self) -> None:
        self._thread, self._lock = ThreadPoolExecutor(1, "tilemul-jobs"), threading.Lock()
        self._jobs: dict[str, JobStatus] = {}

    def submit(self, operation: str, work: Work) -> JobStatus:
        status = JobStatus(os.urandom(16).hex(), operation, "queued", 0, time.time())
        self._jobs[status.id] = status
        self._thread.submit(self._run, status.id, work)
        return status

    def status(self, job: str) -> JobStatus:
        if (status := self._jobs.get(job)) is None:
            raise NotFound(f"no job has the id {quote(job)}")
        return status

    def all(self) -> Iterator[JobStatus]:
        return iter(list(self._jobs.values()))

    def cancel(self, job: str) -> JobStatus:
        """Work that is running stops at its next checkpoint."""
        self._change(job, state="cancelled", ended=time.time())
        return self.status(job)

    def close(self) -> None:
        for job in list(self._jobs):
            self.cancel(job)
        self._thread.shutdown(cancel_futures=True)
        self._jobs.clear()

    def _run(self, job: str, work: Work) -> None:
        def is_cancelled() -> bool:
            return self.status(job).state == "cancelled"

        if is_cancelled():
            return
        self._change(job, state="running")
        try:
            answers = work(lambda fraction: self._change(job, progress=fraction), is_cancelled)
        except Exception as failure:
            error = failure if isinstance(failure, Error) else Error(f"the job met {failure!r}")
            problem = {key: getattr(error, key) for key in ("status", "code", "detail", "field")}
            self._change(job, state="failed", ended=time.time(), error=problem)
        else:
            self._change(job, state="done", ended=time.time(), progress=1, answers=answers)

    def _change(self, job: str, **changes: Any) -> None:
        """A job that has ended stays as it is."""
        with self._lock:
            if (status := self.status(job)).ended is None:
                self._jobs[job] = replace(status, **changes)
