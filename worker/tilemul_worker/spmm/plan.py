from dataclasses import dataclass
from .layout import Blocking


@dataclass(frozen=True)
class Plan:
    blocking: Blocking
    panel: int
    packs: bool
    prefetch: int
    streams: bool
    unroll: int = 1
    grouping: object = None


from .groups import Grouping


def make_plan(profile, pin, columns, dtype, transposes, cpu):
    return Plan(
        Blocking(1024, 1024, 1024, 1024),
        8 * cpu.lanes(dtype.itemsize),
        True,
        0,
        False,
        1,
        Grouping(block_rows=pin.block_rows),
    )
