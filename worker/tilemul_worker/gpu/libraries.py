"""PyTorch and Triton, hidden from the type checker so that it judges the code alike with and without them."""

from importlib import import_module
from typing import Any, TypeAlias

from tilemul_core.dtypes import DType, name_of

torch: Any = import_module("torch")
triton: Any = import_module("triton")
tl: Any = import_module("triton.language")

DeviceArray: TypeAlias = Any
"""A torch.Tensor in the device's memory."""


def torch_type(dtype: DType) -> Any:
    return getattr(torch, name_of(dtype))
