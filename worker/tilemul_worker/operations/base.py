"""What an operation takes and gives."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from tilemul_core.tensor import Tensor


@dataclass(frozen=True)
class Operand:
    tensor: Tensor
    key: Hashable | None = None
    """Names the content of a stored tensor, so that work on it can be remembered."""
    pinned: bool = False
    """Whether the caller chose the format, which the kernel must then keep to."""


@dataclass(frozen=True)
class Outcome:
    result: Tensor
    """In the format and dtype that were asked for."""
    sections: dict[str, Any] = field(default_factory=dict)
    """The report's fields that are particular to the operation."""
