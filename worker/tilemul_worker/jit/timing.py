"""Books the time that Numba spends compiling or loading a pass as compile time."""

from contextlib import AbstractContextManager
from typing import Any, cast

from numba.core import event

from ..stopwatch import Stopwatch


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch

    def on_start(self, _: Any) -> None:
        self._stopwatch.enter("compile")

    def on_end(self, _: Any) -> None:
        self._stopwatch.leave()


def numba_compiling(stopwatch: Stopwatch) -> AbstractContextManager[object]:
    return cast(AbstractContextManager[object], event.install_listener("numba:compiler_lock", _Listener(stopwatch)))
