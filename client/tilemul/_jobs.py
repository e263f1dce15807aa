"""Work that goes on while its caller does something else."""

import time
from collections.abc import Callable
from typing import Any

from tilemul_core.errors import Cancelled, TimedOut
from tilemul_core.tensor import Tensor

from ._arrays import copied
from ._problems import error_from
from ._replies import reply_from
from ._requests import Stored, fetching
from ._transport import Answer, Answers, JobStatus, State, Transport, map_answers, result_of

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.005, 0.5


class Job:
    """Its state and progress are those last seen; `refresh` looks again."""

    def __init__(self, transport: Transport, status: JobStatus, fetches: bool = True) -> None:
        self._transport, self._status, self._fetches = transport, status, fetches

    @property
    def id(self) -> str:
        return self._status.id

    @property
    def operation(self) -> str:
        return self._status.operation

    @property
    def state(self) -> State:
        return self._status.state

    @property
    def progress(self) -> float:
        """From 0 to 1."""
        return self._status.progress

    def __repr__(self) -> str:
        return f"<Job {self.id}, {self.operation}, {self.state}, {self.progress:.0%}>"

    def refresh(self) -> "Job":
        self._status = self._transport.job(self.id)
        return self

    def cancel(self) -> "Job":
        """A job that has ended stays as it is."""
        self._status = self._transport.cancel(self.id)
        return self

    def wait(self, timeout: float | None = None) -> Any:
        """What the operation's method would have given or raised. Past `timeout` seconds, raises; the job goes on."""

        def note(status: JobStatus) -> None:
            self._status = status

        answers = awaited(self._transport, self._status, timeout, note)
        return reply_from(
            self.operation, fetched(self._transport, answers) if self._fetches else answers, self._transport
        )


def awaited(
    transport: Transport, status: JobStatus, timeout: float | None, on_change: Callable[[JobStatus], None]
) -> Answers:
    started, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
    while status.ended is None:
        on_change(status := transport.job(status.id))
        if status.ended is None:
            left = pause if timeout is None else started + timeout - time.monotonic()
            if left <= 0:
                raise TimedOut(f"the job {status.id} is still {status.state} after {timeout:g} seconds")
            time.sleep(min(pause, left))
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
    if status.error is not None:
        raise error_from(status.error)
    if status.answers is None:
        raise Cancelled(f"the job {status.id} was cancelled")
    return status.answers


def fetched(transport: Transport, answers: Answers, format: str | None = None) -> Answers:
    """With the tensors themselves in place of their ids. The job keeps its own."""

    def fetch(tensor: Tensor | Stored) -> Tensor:
        return (
            result_of(transport.call(fetching(tensor.id, format=format)))
            if isinstance(tensor, Stored)
            else copied(tensor)
        )

    def with_tensors(answer: Answer) -> Answer:
        return Answer({name: tensor and fetch(tensor) for name, tensor in answer.tensors.items()}, answer.report)

    return map_answers(answers, with_tensors)
