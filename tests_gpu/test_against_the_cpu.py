import numpy as np
import pytest
from numpy.testing import assert_array_equal

from oracle import dense, sample


@pytest.mark.parametrize("seed", range(40))
def test_random_requests(matmul, rng, seed):
    rows, inner, columns = rng.choice([1, 2, 7, 16], 3)
    batch, dtype = rng.integers(1, 3, rng.integers(3)), rng.choice(["bfloat16", "float32", "int8", "int64"])
    side, factors = rng.choice(["a", "b"]), {}
    fields = {f"{side}_format": str(rng.choice(["csr", "coo", "bsr:16x16", "tiled:2x3", "dense"]))}
    for name, sizes in (("a", (rows, inner)), ("b", (inner, columns))):
        fields[f"transpose_{name}"] = flip = bool(rng.integers(2))
        own = np.where(rng.integers(2, size=len(batch)), batch, 1)[rng.integers(2) :]
        factors[name] = sample(rng, (*own, *(sizes[::-1] if flip else sizes)), 0.5, dtype)
        if "float" in dtype and rng.random() < 0.3:
            factors[name].flat[0] = rng.choice([np.inf, np.nan])
    result, expected = (dense(matmul(**factors, **fields, device=device)[0]) for device in ("cuda", "cpu"))
    assert_array_equal(result, expected, strict=True)
