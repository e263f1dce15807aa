"""The files of one request, which go when it does."""

import asyncio
import contextlib
import os
import shutil
from pathlib import Path
from typing import BinaryIO

from tilemul_core.errors import TooLarge
from tilemul_core.files import json_text
from tilemul_worker.folders import new_file
from tilemul_worker.messages import INLINE_BYTES

PREFIX = "tilemul-request-"


class Scratch:
    """A folder that exists only if the request or its reply is too large for a message."""

    def __init__(self, parent: Path) -> None:
        self.name = PREFIX + os.urandom(12).hex()
        self._parent = parent
        self._files: list[BinaryIO] = []

    def create(self) -> tuple[Path, BinaryIO]:
        path = new_file(self._parent / self.name)
        self._files.append(path.open("wb"))
        return path, self._files[-1]

    async def remove(self) -> None:
        folder = self._parent / self.name
        if folder.exists():
            await asyncio.to_thread(self._remove, folder)  # Deleting gigabytes takes a while.

    def _remove(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        for file in self._files:
            with contextlib.suppress(OSError):  # What a full disk refused is of no use now.
                file.close()


class Spool:
    """A body or a part as it arrives: in memory while it is small, then in a scratch file."""

    def __init__(self, scratch: Scratch, max_json_bytes: int) -> None:
        self._scratch, self._max_json_bytes = scratch, max_json_bytes
        self._start = b""
        self._size = 0
        self._spilled: tuple[Path, BinaryIO] | None = None

    def write(self, chunk: bytes | memoryview) -> None:
        self._size += len(chunk)
        if self._spilled is None:
            if self._size <= INLINE_BYTES:
                self._start += chunk
            else:
                self._spilled = self._scratch.create()
                self._spilled[1].write(self._start)
                self._start += chunk[:INLINE_BYTES]
        if self._spilled is not None:
            self._spilled[1].write(chunk)
        if self._size > self._max_json_bytes and json_text.opening(self._start):
            raise TooLarge(
                f"the JSON is over the limit of {self._max_json_bytes:,} bytes (--max-json-bytes); "
                "send large tensors as .npz or .npy files"
            )

    def finish(self) -> Path | bytes:
        if self._spilled is None:
            return self._start
        path, file = self._spilled
        file.close()
        return path
