"""A result and its report, in each form that a reply can take."""

from collections.abc import Callable
from typing import BinaryIO

from ..tensor import Tensor
from . import json_tensor, media, npy, npz

Writer = Callable[[BinaryIO, Tensor, str], None]
"""Takes the report as JSON text. If the form cannot hold the tensor, raises NotAcceptable before it writes a byte."""

WRITERS: dict[str, Writer] = {media.JSON: json_tensor.write, media.NPZ: npz.write, media.NPY: npy.write}
