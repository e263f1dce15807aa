"""The one way from a file to a tensor."""

from typing import Protocol

from ..budget import Budget
from ..errors import UnknownFile, quote
from ..options import OperandOptions
from ..tensor import Tensor
from . import json_tensor, npy, npz
from .upload import Upload


class Reader(Protocol):
    """What the module of a file format provides."""

    def recognises(self, upload: Upload) -> bool: ...

    def read(self, upload: Upload, options: OperandOptions, budget: Budget) -> Tensor: ...


READERS: dict[str, Reader] = {".npy": npy, ".npz": npz, "JSON": json_tensor}


def read(upload: Upload, options: OperandOptions, budget: Budget) -> Tensor:
    """The tensor in a file of any known format. `options` help to read it; they are not applied to it."""
    tensor = reader_for(upload).read(upload, options, budget)
    budget.check(tensor.nbytes, "the tensor")
    return tensor


def reader_for(upload: Upload) -> Reader:
    for reader in READERS.values():
        if reader.recognises(upload):
            return reader
    problem = f"starts with {quote(upload.head[:24])}" if upload.head else "is empty"
    raise UnknownFile(f"{upload!r} {problem}; the formats that can be read are {', '.join(READERS)}")
