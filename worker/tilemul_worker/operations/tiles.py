from collections.abc import Mapping
from typing import Any

from tilemul_core.entries import pack
from tilemul_core.formats import encoding_for
from tilemul_core.options import Options

from .. import verify
from ..context import Context
from ..tiles.analysis import analyse
from ..tiles.counts import count_tiles, tile_for
from .base import Operand, Outcome, finished


def run(operands: Mapping[str, Operand], options: Options, context: Context) -> Outcome:
    a, budget = operands["a"].tensor, context.budget
    tile, coo = tile_for(a.rank, options.tile), encoding_for("coo", a.rank)
    counts = context.measure(lambda: pack(count_tiles(a, tile, budget), coo, budget), options.repeats)
    result = finished(counts, options, budget)
    sections: dict[str, Any] = {"analysis": analyse(a.shape, tile, counts)}
    if options.verify:
        sections["verify"] = verify.tile_counts(a, tile, result)
    return Outcome(result, sections)
