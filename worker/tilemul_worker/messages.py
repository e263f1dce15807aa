"""What passes between the service and a worker. Small bodies travel in the message; large ones are files."""

import pickle
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from tilemul_core.files.upload import Upload

INLINE_BYTES = 64 << 10
"""The largest body or part that travels in a message."""
LENGTH = struct.Struct("<Q")
"""What precedes each pickled message on a stream."""
CANCEL = "cancel"


def framed(message: object) -> bytes:
    content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(content)) + content


class Text(str):
    """A field from a query or a form, where an operand is an id or JSON text."""


@dataclass(frozen=True)
class Setup:
    """What a worker needs in order to start."""

    data: Path
    max_tensor_bytes: int
    max_idle_bytes: int
    """Memory that it may keep for the next call's arrays."""


@dataclass(frozen=True)
class WorkerInfo:
    pid: int
    host: str
    cpu: dict[str, Any]


@dataclass(frozen=True)
class Call:
    id: str
    """The request's or the job's. It also names the call's scratch folder, which whoever needs it creates."""
    operation: str
    fields: dict[str, Text | Upload]
    """Operands and options by name, not yet checked."""
    body: Upload | None
    """A body that is not a form, whose fields are not in `fields`."""
    accept: tuple[str, ...]
    """Media types for the reply, best first."""
    is_job: bool = False
    """A job has its own links to its stored operands, and its result is kept rather than sent."""


@dataclass(frozen=True)
class Grant:
    """What a call gets when its turn comes."""

    threads: int
    memory_bytes: int
    """What it may take without asking."""
    cache_bytes: int
    """What the worker may keep of its work on stored tensors."""
    queue_ms: float


@dataclass(frozen=True)
class Usage:
    milliseconds: dict[str, float]
    """The report's timing."""
    lookups: dict[tuple[str, bool], int]
    """By cache, and by whether they hit."""
    cached_bytes: int


@dataclass(frozen=True)
class Reply:
    media_type: str
    content: Path | bytes
    report: str | None = None
    """For the header of a reply that is not JSON."""
    tensors: dict[str, Path] = field(default_factory=dict)
    """Synced scratch files by id, which the service must keep before it passes the reply on."""
    expires: bool = False
    """Whether those last only as long as the job, since nobody asked to store them."""
    usage: Usage | None = None


class Postponed(BaseException):
    """The call needs memory that others hold, and must start again later. No failure, so no handler of one stops it."""


class Supervisor(Protocol):
    """The service, as a running call sees it. A pool carries these to it from wherever the worker is."""

    def progress(self, fraction: float) -> None: ...

    def use_threads(self, count: int) -> None:
        """The call needs no more than these."""

    def reserve_memory(self, total_bytes: int) -> None:
        """Raises Postponed."""

    def reserve_scratch(self, more_bytes: int) -> None:
        """Raises an Error if there is no room."""
