"""A file that is read where it lies in memory, so that its arrays need no copy."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

from .upload import HEAD_BYTES, Upload


@dataclass(frozen=True, repr=False)
class MemoryUpload(Upload):
    memory: memoryview = memoryview(b"")  # noqa: RUF009

    def open(self) -> BinaryIO:
        return io.BytesIO(self.memory)

    @cached_property
    def head(self) -> bytes:
        return bytes(self.memory[:HEAD_BYTES])

    @property
    def size(self) -> int:
        return len(self.memory)

    def view(self, start: int = 0, end: int | None = None) -> memoryview:
        return self.memory[start:end]
