"""Files that people often have and that are not read, with what to do instead."""

import re

PICKLE = (
    "the file is a PyTorch checkpoint or another pickle, which is never loaded because that can run code; "
    "save it with safetensors.torch.save_file(tensors, path), numpy.savez or scipy.sparse.save_npz"
)
_MATLAB_HDF5 = "the file is in MATLAB's v7.3 format, which is HDF5; save it with save(name, '-v7')"
_ADVICE = {
    rb"MATLAB 7\.3|(?s:.{124})(?:\x00\x02IM|\x02\x00MI)": _MATLAB_HDF5,
    rb"\x89HDF": "the file is HDF5; save the tensor with numpy.save or scipy.sparse.save_npz",
    rb"# Created by Octave|Octave-1-": "the file is in Octave's own format; save it with save('-v7', name)",
    rb"\x80[\x02-\x05]": PICKLE,
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "the file is compressed with bzip2, xz or zstd; unpack it, or use gzip",
}


def advice(head: bytes) -> str | None:
    return next((text for magic, text in _ADVICE.items() if re.match(magic, head)), None)
