"""NumPy's `.npz`: a zip of `.npy` members that hold one tensor, in SciPy's layout or as levels, or plain arrays."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO, BinaryIO

import numpy as np

from .. import intake
from ..budget import Budget
from ..dtypes import Array, is_half, name_of
from ..errors import InvalidTensor, Malformed, quote
from ..levels import ABSENT, LevelArrays
from ..options import OperandOptions
from ..tensor import Tensor
from . import npy, scipy_keys
from .keys import check_keys, encoding_named
from .upload import HEAD_BYTES, Upload

_CHUNK_BYTES = 1 << 20
_IGNORED = ("report", "_is_array")
_MAX_MEMBERS = 64


def recognises(upload: Upload) -> bool:
    return upload.head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def plain_arrays(upload: Upload) -> list[str]:
    """The names of the members, unless together they are one tensor."""
    with _opened(upload) as (_, members):
        return [] if _is_one_tensor(members) else list(members)


def read(upload: Upload, options: OperandOptions, budget: Budget) -> Tensor:
    with _opened(upload) as (archive, members):
        if upload.member is not None or not _is_one_tensor(members):
            array = _read_member(archive, members[upload.member or _only(members)], budget)
            return intake.from_array(npy.as_values(array, options.dtype))
        if len(members) > _MAX_MEMBERS:
            raise InvalidTensor(f"the .npz has {len(members):,} members, far more than one tensor needs")
        wanted = {name: info for name, info in members.items() if name not in _IGNORED}
        budget.check(sum(max(info.file_size - HEAD_BYTES, 0) for info in wanted.values()), "the inflated .npz")
        arrays = {name: _read_member(archive, info, budget) for name, info in wanted.items()}
    return _tensor_from(arrays, options, budget)


@contextmanager
def _opened(upload: Upload) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    with upload.open() as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
                if len(members) < len(archive.infolist()):
                    raise Malformed("the .npz has two members of one name")
                yield archive, members
        # RuntimeError is for passwords and unknown zip features; ValueError and OSError for offsets that lead nowhere.
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
            raise Malformed(f"the .npz is damaged: {quote(str(error), 160)}") from None


def _is_one_tensor(names: Collection[str]) -> bool:
    return "format" in names or ("data" in names and ("shape" in names or "report" in names))


def _only(names: Collection[str]) -> str:
    if len(names) != 1:
        raise InvalidTensor(f"the .npz holds {len(names)} arrays, {quote(list(names), 400)}; send one tensor")
    return next(iter(names))


def _read_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, budget: Budget) -> Array:
    # zipfile bounds what one read inflates only for these two, which are all that NumPy writes.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Malformed(f"the member {quote(info.filename)} is compressed in a way that NumPy does not write")
    with archive.open(info) as stream:
        head = stream.read(HEAD_BYTES)
        header = npy.read_header(head, info.file_size, budget)
        data = np.empty(info.file_size - header.offset, np.uint8)
        filled = 0
        for chunk in _chunks(head[header.offset :], stream):
            data.data[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
    if filled != len(data):
        raise Malformed(f"the member {quote(info.filename)} ends after {filled:,} of {len(data):,} bytes")
    return header.array(data)


def _chunks(first: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    yield first
    while chunk := stream.read(_CHUNK_BYTES):
        yield chunk


def _tensor_from(arrays: dict[str, Array], options: OperandOptions, budget: Budget) -> Tensor:
    format = _text(arrays, "format") or ("coo" if "coords" in arrays else "dense")
    dtype_name = _text(arrays, "dtype") or options.dtype
    fill = arrays.pop("fill_value", ABSENT)
    if fill.dtype.kind not in "biufc" or fill.any():
        raise InvalidTensor(f"fill_value must be zero, not {quote(fill.flat[:1].tolist())}")
    shape = _shape(arrays.pop("shape")) if "shape" in arrays else None
    for name in {"data", "values"}.intersection(arrays):
        arrays[name] = npy.as_values(arrays[name], dtype_name)
    if "values" not in arrays:
        return scipy_keys.to_tensor(format, shape, arrays, budget)
    if shape is None:
        raise InvalidTensor("a tensor given as levels needs the member shape")
    encoding = encoding_named(format, len(shape))
    names = [{name: f"{name}.{number}" for name in level.type.arrays} for number, level in enumerate(encoding.levels)]
    check_keys(arrays, f"a {encoding} tensor", ["values", *(member for level in names for member in level.values())])
    levels = [LevelArrays(**{name: arrays[member] for name, member in level.items()}) for level in names]
    return intake.from_levels(shape, encoding, levels, arrays["values"], budget)


def _shape(sizes: Array) -> tuple[int, ...]:
    if sizes.size > _MAX_MEMBERS or sizes.ndim != 1:
        raise InvalidTensor(f"the member shape must be a few sizes, not an array of shape {list(sizes.shape)}")
    return intake.checked_shape(sizes)


def _text(arrays: dict[str, Array], name: str) -> str | None:
    if (array := arrays.pop(name, None)) is None:
        return None
    if array.dtype.kind not in "SU" or array.size != 1:
        raise InvalidTensor(f"the member {name} must be one string, not {array.dtype} of shape {list(array.shape)}")
    codec = "ascii" if array.dtype.kind == "S" else "utf-32-be" if array.dtype.str[0] == ">" else "utf-32-le"
    return array.tobytes().decode(codec, "replace").rstrip("\0")


def write(file: BinaryIO, tensor: Tensor, report: str) -> None:
    members = {
        "format": np.array(tensor.format),
        "shape": np.array(tensor.shape, np.int64),
        "dtype": np.array(name_of(tensor.dtype)),
        "report": np.array(report),
    }
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in (members | _members(tensor)).items():
            with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                npy.write_array(member, array)


def _members(tensor: Tensor) -> dict[str, Array]:
    keys = scipy_keys.from_tensor(tensor)
    if keys is not None and tensor.encoding.family == "dense":
        return keys
    if keys is not None and _scipy_can_hold(tensor):
        return keys | {"format": np.array(tensor.encoding.family, "S"), "_is_array": np.array(True)}
    return {"values": tensor.values} | {
        f"{name}.{number}": getattr(arrays, name)
        for number, (level, arrays, _) in enumerate(tensor.walk())
        for name in level.type.arrays
    }


def _scipy_can_hold(tensor: Tensor) -> bool:
    divides = all(size % block == 0 for size, block in zip(tensor.shape, tensor.encoding.block_shape, strict=True))
    return divides and tensor.rank > 0 and not is_half(tensor.dtype)
