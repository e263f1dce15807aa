"""What a worker remembers about stored tensors: their conversions, descriptions and plans."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")
_ENTRY_BYTES = 4096  # Charged on top of `nbytes`, so that small values cannot pile up without bound.

lookups: Counter[tuple[str, bool]] = Counter()
"""In all of this process's caches, by name and by whether they hit, since they were last reported."""


class Cache:
    """Least recently used values go first. A value's size is its `nbytes`, if it has one."""

    def __init__(self, max_bytes: int, max_entries: int = 1024) -> None:
        self._max_bytes, self._max_entries = max_bytes, max_entries
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.nbytes = 0

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        value: Value
        entry = self._entries.get(key)
        lookups["plans", entry is not None] += 1
        if entry is not None:
            self._entries.move_to_end(key)
            value = entry[0]
            return value
        value = make()
        size = getattr(value, "nbytes", 0) + _ENTRY_BYTES
        if size <= self._max_bytes:
            self._entries[key] = value, size
            self.nbytes += size
            self.limit(self._max_bytes)
        return value

    def limit(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        while self.nbytes > max_bytes or len(self._entries) > self._max_entries:
            self.nbytes -= self._entries.popitem(last=False)[1][1]

    def forget(self, identifier: str) -> None:
        """Drop all that was made from a stored tensor."""
        for key in [key for key in self._entries if _mentions(key, identifier)]:
            self.nbytes -= self._entries.pop(key)[1]


def _mentions(key: Hashable, identifier: str) -> bool:
    if isinstance(key, tuple):
        return any(_mentions(part, identifier) for part in key)
    return isinstance(key, str) and key == identifier
