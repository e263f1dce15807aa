"""What passes between the service and a worker. Small bodies travel in the message; large ones are files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilemul_core.files.upload import Upload

INLINE_BYTES = 64 << 10
"""The largest body or part that travels in a message."""


class Text(str):
    """A field from a query or a form, where an operand is an id or JSON text."""


@dataclass(frozen=True)
class Setup:
    """What a worker needs in order to start."""

    data: Path
    max_tensor_bytes: int


@dataclass(frozen=True)
class WorkerInfo:
    pid: int
    host: str
    cpu: dict[str, Any]


@dataclass(frozen=True)
class Call:
    operation: str
    fields: dict[str, Any]
    """Operands and options by name, not yet checked: Text, Uploads and JSON values."""
    body: Upload | None
    """A body whose fields are not in `fields` yet."""
    accept: tuple[str, ...]
    """Media types for the reply, best first."""
    scratch: str
    """Names a folder in the data folder's scratch space. Whoever needs it creates it; the service removes it."""


@dataclass(frozen=True)
class Grant:
    """What the pool adds to a call when its turn comes."""

    threads: int
    queue_ms: float


@dataclass(frozen=True)
class Reply:
    media_type: str
    content: Path | bytes
    report: str | None = None
    """For the header of a reply that is not JSON."""
