"""How fixed passes over the non-zeros are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def compiled(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compile with Numba on first use, cache the code on disk, and run it without the GIL."""
    return cast(Callable[Parameters, Result], numba.njit(cache=True, nogil=True, error_model="numpy")(function))
