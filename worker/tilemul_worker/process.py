"""The functions that a pool runs in a worker process. Importing them loads no compiler."""

import dataclasses
import os
import socket
from typing import TYPE_CHECKING

from . import heap
from .failures import as_error
from .folders import Folders
from .messages import Call, Grant, Reply, Setup, WorkerInfo

if TYPE_CHECKING:
    from .calls import Worker

_worker: "Worker"


def start(setup: Setup) -> WorkerInfo:
    global _worker
    os.environ["NUMBA_CACHE_DIR"] = str(Folders(setup.data).passes)  # Numba reads it when it is imported.
    from .calls import Worker

    _worker = Worker(setup)
    heap.settle()
    return WorkerInfo(os.getpid(), socket.gethostname(), dataclasses.asdict(_worker.resources.jit.cpu))


def answer(call: Call, grant: Grant) -> Reply:
    """Raises nothing but Error: to unpickle another exception, the service might have to import a compiler."""
    try:
        return _worker.answer(call, grant)
    except Exception as failure:
        raise as_error(failure) from None
