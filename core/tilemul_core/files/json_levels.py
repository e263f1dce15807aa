"""The `levels` form of a JSON tensor.

A Tensor holds its batches end to end. JSON gives each batch its own lists, with positions that start at 0:

    positions [0, 2, 3, 3, 4]   <->   [[0, 2, 3], [0, 0, 1]]
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from .. import intake
from ..budget import Budget
from ..dtypes import INT64, Array, cast
from ..encoding import Encoding
from ..errors import InvalidTensor, quote
from ..levels import Extent, LevelArrays
from ..tensor import Tensor
from .json_numbers import to_array, to_lists
from .keys import check_keys

Shape = tuple[int, ...]


def to_tensor(
    shape: Shape, encoding: Encoding, levels: Any, values: Any, read_values: Callable[[Any], Array], budget: Budget
) -> Tensor:
    if not isinstance(levels, list) or not all(isinstance(level, dict) for level in levels):
        raise InvalidTensor(f"levels must be a list of objects, not {quote(levels)}")
    if len(levels) != len(encoding.levels):
        raise InvalidTensor(f"{encoding} has {len(encoding.levels)} levels, but {len(levels)} were given")
    batches = batch_shape(shape, encoding)
    flat, given_cuts = [], []
    for number, (level, given) in enumerate(zip(encoding.levels, levels, strict=True)):
        check_keys(given, f"level {number} ({level.type})", level.type.arrays)
        arrays, cuts = {}, {}
        for key, lists in given.items():
            name = f"levels[{number}].{key}"
            items, cuts[key] = _joined(lists, batches, name)
            arrays[key] = _indices(items, name)
            if key == "positions" and batches:
                arrays[key], cuts[key] = _running(arrays[key], cuts[key], name)
        flat.append(LevelArrays(**arrays))
        given_cuts.append(cuts)
    items, value_cuts = _joined(values, batches, "values")
    if (flat_values := read_values(items)).ndim != 1:
        raise InvalidTensor(f"values must be flat, not of shape {list(flat_values.shape)}")
    tensor = intake.from_levels(shape, encoding, flat, flat_values, budget)
    if batches:  # The totals are right, but one batch's surplus could hide another's lack.
        cuts_at = _cuts(shape, encoding, flat)
        for number, cuts in enumerate(given_cuts):
            for key, found in cuts.items():
                _check_cuts(found, cuts_at[number + (key == "coordinates")], f"levels[{number}].{key}")
        _check_cuts(value_cuts, cuts_at[-1], "values")
    return tensor


def from_tensor(tensor: Tensor) -> dict[str, Any]:
    batches = batch_shape(tensor.shape, tensor.encoding)
    cuts_at = _cuts(tensor.shape, tensor.encoding, tensor.levels)

    def split(array: Array, cuts: Array) -> Any:
        items = to_lists(array)
        return _nested([items[start:end] for start, end in pairwise(cuts.tolist())], batches)

    levels: list[dict[str, Any]] = []
    for number, (level, arrays, _) in enumerate(tensor.walk()):
        levels.append({})
        if "positions" in level.type.arrays:
            bounds = [arrays.positions[start : end + 1] for start, end in pairwise(cuts_at[number].tolist())]
            levels[-1]["positions"] = _nested([(batch - batch[0]).tolist() for batch in bounds], batches)
        if "coordinates" in level.type.arrays:
            levels[-1]["coordinates"] = split(arrays.coordinates, cuts_at[number + 1])
    return {"levels": levels, "values": split(tensor.values, cuts_at[-1])}


def batch_shape(shape: Shape, encoding: Encoding) -> Shape:
    return tuple(level.size(shape) for level in encoding.levels[: encoding.batch_rank])


def _cuts(shape: Shape, encoding: Encoding, levels: Sequence[LevelArrays]) -> list[Array]:
    """Where each batch starts among each level's parents, and last among the values. Not meant for batch levels."""
    parents = math.prod(batch_shape(shape, encoding))
    cuts = [np.arange(parents + 1)] * (encoding.batch_rank + 1)
    for level, arrays in list(zip(encoding.levels, levels, strict=True))[encoding.batch_rank :]:
        extent = Extent(parents, level.size(shape))
        cuts.append(level.type.first_children(arrays, extent, cuts[-1]))
        parents = level.type.count(arrays, extent)
    return cuts


def _joined(lists: Any, batches: Shape, name: str) -> tuple[list[Any], Array]:
    """All batches' items in one list, and where each batch starts in it."""
    parts = [lists]
    for size in batches:
        if not all(isinstance(part, list) and len(part) == size for part in parts):
            raise InvalidTensor(f"{name} must nest one list for each of the batches {list(batches)}")
        parts = list(chain.from_iterable(parts))
    for part in parts:
        if not isinstance(part, list):
            raise InvalidTensor(f"{name} has {quote(part)} where a list{' for a batch' * bool(batches)} belongs")
    return list(chain.from_iterable(parts)), np.cumsum([0, *map(len, parts)])


def _indices(items: list[Any], name: str) -> Array:
    indices = to_array(items, name, INT64)
    if indices.ndim != 1 or indices.dtype.kind == "b":
        raise InvalidTensor(f"{name} must hold integers, not {quote(items[0])}")
    return cast(indices, INT64)


def _running(positions: Array, cuts: Array, name: str) -> tuple[Array, Array]:
    """Positions that run through all batches, and where each batch's parents start."""
    lengths, starts = np.diff(cuts), cuts[:-1]
    if not lengths.all() or positions[starts].any():
        raise InvalidTensor(f"{name} must start at 0 in every batch")
    totals = positions[cuts[1:] - 1]
    running = np.delete(positions + np.repeat(totals.cumsum() - totals, lengths), starts)
    return np.concatenate([[0], running]), cuts - np.arange(len(cuts))


def _check_cuts(found: Array, expected: Array, name: str) -> None:
    if (wrong := found != expected).any():
        end = int(wrong.argmax())
        surplus = int(found[end] - expected[end])
        raise InvalidTensor(f"{name} has {abs(surplus)} too {'many' if surplus > 0 else 'few'} in batch {end - 1}")


def _nested(parts: list[Any], batches: Shape) -> Any:
    for depth in reversed(range(len(batches))):
        size = batches[depth]
        parts = [parts[at * size : (at + 1) * size] for at in range(math.prod(batches[:depth]))]
    return parts[0]
