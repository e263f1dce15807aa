"""What a worker remembers about stored tensors: their mappings, conversions, descriptions and plans."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")
_ENTRY_BYTES = 4096  # Charged on top of `nbytes`, so that small values cannot pile up without bound.


class Cache:
    """Least recently used values go first. A value's size is its `nbytes`, if it has one."""

    def __init__(self, max_bytes: int, max_entries: int = 256) -> None:
        self._max_bytes, self._max_entries = max_bytes, max_entries
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        value: Value
        if key in self._entries:
            self._entries.move_to_end(key)
            value = self._entries[key][0]
            return value
        value = make()
        size = getattr(value, "nbytes", 0) + _ENTRY_BYTES
        if size <= self._max_bytes:
            self._entries[key] = value, size
            self._bytes += size
            while self._bytes > self._max_bytes or len(self._entries) > self._max_entries:
                self._bytes -= self._entries.popitem(last=False)[1][1]
        return value
