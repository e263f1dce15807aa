import io

import numpy as np
import pytest
import scipy.sparse as sp
from PIL import Image

PNG = {"Accept": "image/png"}


def brightness(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("L")).astype(int)


def test_one_nonzero_stands_clearly_apart_from_none(server):
    a = np.zeros((40, 60))
    a[:20, :20], a[39, 59] = 1, 1
    reply = server.ok("tiles", content=server.file(a), params={"tile": "20x20"}, headers=PNG)
    assert reply.headers["Content-Type"] == "image/png"
    assert "analysis" in reply.headers["Tilemul-Report"]
    pixels = brightness(reply.content)
    height, width = pixels.shape
    assert width / height == pytest.approx(1.5, rel=0.01)
    (full, *zeros, faint) = pixels[height // 4 :: height // 2, width // 6 :: width // 3].flat
    assert set(zeros) == {zeros[0]}
    assert zeros[0] - faint > 100 < faint - full


def test_a_huge_grid_is_reduced_and_loses_no_tile(local):
    size = 2**62
    a = sp.coo_array(([1.0, 1, 1], ([0, size // 2, size - 1], [size - 1, size // 4, 0])), (size, size))
    pixels = brightness(local.tiles(a, tile=1).png())
    assert pixels.shape == (1024, 1024)
    assert np.argwhere(pixels < 200).tolist() == [[0, 1023], [512, 256], [1023, 0]]


@pytest.mark.parametrize("shape", [(), (0, 5), (7,), (3, 4, 5)])
def test_any_rank_is_drawn(local, shape):
    pixels = brightness(local.tiles(np.ones(shape), tile=1).png())
    assert 64 <= min(pixels.shape) <= max(pixels.shape) <= 1024
    assert (pixels[0, 0] > 200) == (0 in shape)


def test_only_tiles_are_drawn(server):
    assert "only the result of tiles" in server.problem(server.post("/v1/convert?a=[1]", headers=PNG), 406)["detail"]
