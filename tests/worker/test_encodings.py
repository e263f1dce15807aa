"""The operations on any encoding, and on batches that hold different numbers of non-zeros."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from oracle import dense, sample
from random_encodings import arrays, encodings


def plain_counts(array, tile):
    padded = np.pad(array, [(0, -size % step) for size, step in zip(array.shape, tile, strict=True)])
    split = [part for size, step in zip(padded.shape, tile, strict=True) for part in (size // step, step)]
    return np.count_nonzero(padded.reshape(split), axis=tuple(range(1, len(split), 2)))


@settings(max_examples=50)
@given(arrays(ranks=(1, 2, 2, 2, 3, 3, 4), dtypes=("float32",)), st.data())
def test_products_and_tiles_in_any_encoding(call, a, data):
    format, rng = str(data.draw(encodings(a.ndim))), np.random.default_rng(0)
    right, left = sample(rng, (a.shape[-1], 5), 1, "float32"), sample(rng, (5, a.shape[-2:][0]), 1, "float32")
    assert_array_equal(dense(call("matmul", a=a, a_format=format, b=right)[0]), a @ right, strict=True)
    assert_array_equal(dense(call("matmul", a=left, b=a, b_format=format)[0]), left @ a, strict=True)
    tile = (2,) * a.ndim
    assert_array_equal(dense(call("tiles", a=a, a_format=format, tile=tile)[0]), plain_counts(a, tile))


@pytest.mark.parametrize("format", ["csr", "csc", "dcsr", "csf", "bsr:2x3", "4:4"])
def test_unequal_batches(call, rng, format):
    a = np.stack([sample(rng, (61, 203), density, "float32") for density in (0.5, 0, 0.01, 0.1)]).reshape(2, 2, 61, 203)
    for shape in [(2, 2, 203, 5), (203, 5), (3, 1, 2, 203, 5)]:
        b = sample(rng, shape, 1, "float32")
        assert_array_equal(dense(call("matmul", a=a, a_format=format, b=b)[0]), a @ b, strict=True)
    for tile in [(1, 1, 4, 4), (1, 1, 61, 1), (1, 1, 1, 1), (1, 2, 7, 16)]:
        assert_array_equal(dense(call("tiles", a=a, a_format=format, tile=tile)[0]), plain_counts(a, tile))
