from typing import Literal

from ..options import Options, Scalar
from ..reports import Report
from .base import OperandSpec, Operation
from .examples import CSR, MATRIX


class MatmulOptions(Options):
    alpha: Scalar = 1
    """Scales a @ b."""
    beta: Scalar = 1
    """Scales c. With 0, c is not read."""
    transpose_a: bool = False
    """Swap the last two dimensions of a."""
    transpose_b: bool = False
    """Swap the last two dimensions of b."""
    device: Literal["cpu"] = "cpu"
    """Where the product runs."""


OPERATION = Operation(
    "matmul",
    "alpha · a @ b + beta · c, with shapes as in numpy.matmul",
    (
        OperandSpec("a", "The left factor."),
        OperandSpec("b", "The right factor."),
        OperandSpec("c", "Added to the product; it broadcasts.", required=False),
    ),
    MatmulOptions,
    Report,
    {
        "Sparse matrix times vector": {"a": [[1, 0], [0, 2]], "b": [3, 4], "a_format": "csr"},
        "SciPy's keys, with a bias": {"a": CSR, "b": [[1, 2], [3, 4], [5, 6]], "c": [10, 20], "verify": True},
        "Dense times blocked CSC": {"a": [[1, 2, 3, 4]], "b": MATRIX, "b_format": "bcsc:2x2"},
    },
)
