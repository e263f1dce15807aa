"""The folder of stored tensors, each in a file named for its id. Workers add to it; the service lists and deletes."""

import heapq
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Literal

from tilemul_core.errors import NotFound, quote
from tilemul_core.files import stored
from tilemul_core.operations import OPERATIONS
from tilemul_core.operations.base import OperandSpec
from tilemul_core.operations.convert import ConvertOptions
from tilemul_core.reports import Description
from tilemul_core.tensor import Tensor

ID_PATTERN = "[0-9a-f]{64}"
is_id = re.compile(ID_PATTERN).fullmatch


class StoreOptions(ConvertOptions):
    output: Literal["stored"] = "stored"
    """The result is always stored."""


STORE = replace(
    OPERATIONS["convert"],
    name="tensors",
    summary="Store a, after converting it to format and dtype",
    operands=(OperandSpec("a", "The tensor to store."),),
    options=StoreOptions,
    examples={"A sparse matrix": {"a": [[1, 0], [0, 2]], "format": "csr", "dtype": "float32"}},
)


class StoredTensor(Description):
    id: str
    """The same tensor always gets the same id."""


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, tensor: Tensor, description: Description, temporary: Path) -> str:
        identifier = stored.identify(tensor)
        # Written even if it is there already, which mends a damaged file.
        stored.write(self._folder / identifier, temporary, tensor, description)
        return identifier

    def check(self, identifier: str) -> None:
        if not self._path(identifier).exists():
            raise _missing(identifier)

    def load(self, identifier: str) -> Tensor:
        with self._open(identifier) as file:
            return stored.read(file, identifier)

    def describe(self, identifier: str) -> StoredTensor:
        with self._open(identifier) as file:
            return StoredTensor(id=identifier, **dict(stored.read_header(file).description))

    def ids(self, after: str, limit: int) -> list[str]:
        with os.scandir(self._folder) as entries:
            return heapq.nsmallest(limit, (entry.name for entry in entries if entry.name > after and is_id(entry.name)))

    def delete(self, identifier: str) -> None:
        """Work that has the file mapped keeps its bytes."""
        try:
            self._path(identifier).unlink()
        except FileNotFoundError:
            raise _missing(identifier) from None
        stored.sync_folder(self._folder)

    def _open(self, identifier: str) -> BinaryIO:
        try:
            return self._path(identifier).open("rb")
        except FileNotFoundError:
            raise _missing(identifier) from None

    def _path(self, identifier: str) -> Path:
        if not is_id(identifier):
            raise NotFound(f"{quote(identifier)} is not a tensor's id, which is 64 hexadecimal digits")
        return self._folder / identifier


def _missing(identifier: str) -> NotFound:
    return NotFound(f"no stored tensor has the id {identifier}")
