"""`verify`: each result again, the plain way, with NumPy and SciPy in wide precision."""

from .comparison import compare, conversion, precision, tile_counts
from .products import product
from .reductions import reduction

__all__ = ["compare", "conversion", "precision", "product", "reduction", "tile_counts"]
