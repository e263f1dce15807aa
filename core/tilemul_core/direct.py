"""Direct conversions for the common pairs, which need no sort."""

from .budget import Budget
from .encoding import Encoding
from .tensor import Tensor


def convert(tensor: Tensor, encoding: Encoding, budget: Budget) -> Tensor | None:
    return None
