"""How many threads each call may use."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilemul_worker.messages import Call


class Cores:
    def __init__(self, count: int) -> None:
        self._free = count

    @contextmanager
    def grant(self, call: Call, waiting: int) -> Iterator[int]:
        """An even share of the free cores, so all of them for a lone call.

        With none free a call still gets one thread: otherwise one long product would stall every other worker.
        """
        share = max(self._free // (1 + waiting), 1)
        threads = min(share, _asked_for(call) or share)
        self._free -= threads
        try:
            yield threads
        finally:
            self._free += threads


def _asked_for(call: Call) -> int | None:
    """Only so that unused cores stay free. The worker checks the option, and keeps to it wherever it was given."""
    try:
        return max(int(call.fields.get("threads", 0)), 0)
    except (OverflowError, TypeError, ValueError):
        return None
