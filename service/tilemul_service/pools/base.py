"""What the service needs from a pool of workers."""

from typing import Protocol

from tilemul_worker.messages import Call, Reply, WorkerInfo


class Pool(Protocol):
    async def start(self) -> None:
        """Return once the workers can compute."""

    async def stop(self) -> None:
        """Leave no worker behind."""

    def workers(self) -> list[WorkerInfo]:
        """Those that are alive, busy or not."""

    async def run(self, call: Call) -> Reply:
        """Wait for a worker and run the call, once more if the worker dies. Cancelling this stops the work."""
