"""Format names, and the encodings that they stand for."""

import re
from dataclasses import replace
from functools import lru_cache

from .encoding import MAX_SIZE, Encoding, Level
from .errors import InvalidFormat, quote
from .levels import Batch, Compressed, Dense, LevelType, Singleton

NAMES = "dense, csr, csc, coo, bsr:RxC, bcsc:RxC, tiled:RxC"
_DENSE, _COMPRESSED = Dense(), Compressed()
_BLOCKED = re.compile(r"(bsr|bcsc|tiled):([0-9]{1,19})[x×]([0-9]{1,19})")
_MATRICES = {
    "csr": (Level(0, _DENSE), Level(1, _COMPRESSED)),
    "csc": (Level(1, _DENSE), Level(0, _COMPRESSED)),
}


@lru_cache(maxsize=256)
def encoding_for(format: str, rank: int) -> Encoding:
    """The encoding that `format` means for a tensor of this rank."""
    name = format.strip().lower()
    if name == "dense":
        return Encoding(tuple(Level(dimension, _DENSE) for dimension in range(rank)), name=name)
    if name == "coo":
        return Encoding(tuple(Level(axis, _coo_type(axis, rank)) for axis in range(rank)), name=name)
    if name in _MATRICES:
        return _batched(name, _MATRICES[name], rank)
    if match := _BLOCKED.fullmatch(name):
        family, rows, columns = match[1], int(match[2]), int(match[3])
        if not (0 < rows <= MAX_SIZE and 0 < columns <= MAX_SIZE):
            raise InvalidFormat(f"the block sizes of {quote(format)} must be from 1 to {MAX_SIZE}")
        return _batched(f"{family}:{rows}x{columns}", _blocked(family, rows, columns), rank)
    raise InvalidFormat(f"unknown format {quote(format)}; use one of {NAMES}")


def _coo_type(axis: int, rank: int) -> LevelType:
    kind = Singleton if axis else Compressed
    return kind(unique=axis == rank - 1)


def _blocked(family: str, rows: int, columns: int) -> tuple[Level, ...]:
    block_row, row = Level(0, _DENSE, "floordiv", rows), Level(0, _DENSE, "mod", rows)
    block_column, column = Level(1, _DENSE, "floordiv", columns), Level(1, _DENSE, "mod", columns)
    if family == "bcsc":
        return block_column, block_row, column, replace(row, type=_COMPRESSED)
    if family == "tiled":
        block_row = replace(block_row, type=_COMPRESSED)
    return block_row, replace(block_column, type=_COMPRESSED), row, column


def _batched(name: str, matrix: tuple[Level, ...], rank: int) -> Encoding:
    if rank < 2:
        raise InvalidFormat(f"{name} is a format for matrices, but this tensor has rank {rank}; use coo")
    batches = tuple(Level(dimension, Batch()) for dimension in range(rank - 2))
    shifted = tuple(replace(level, dimension=level.dimension + rank - 2) for level in matrix)
    return Encoding(batches + shifted, name=name)
