"""Compiled code on disk. A damaged object would crash or give wrong answers, so each file carries its checksum."""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from .cpu import Cpu

_DIGEST_BYTES = hashlib.sha256().digest_size


class ObjectCache:
    def __init__(self, folder: Path | None, cpu: Cpu) -> None:
        self._folder, self._cpu = folder, cpu

    def get(self, description: str, compile: Callable[[], bytes]) -> bytes:
        if self._folder is None:
            return compile()
        key = hashlib.sha256(f"{_generators()} {self._cpu} {description}".encode()).digest()
        path = self._folder / f"{key.hex()}.o"
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if stored[:_DIGEST_BYTES] == _checksum(key, stored[_DIGEST_BYTES:]):
                return stored[_DIGEST_BYTES:]
        image = compile()
        with contextlib.suppress(OSError):  # A full disk costs a later compile, not this request.
            _write_atomically(path, _checksum(key, image) + image)
        return image


def _checksum(key: bytes, image: bytes) -> bytes:
    return hashlib.sha256(key + image).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        draft.replace(path)


@cache
def _generators() -> str:
    """Changes whenever the same description could give other code."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.llvm_version_info}".encode())
    for source in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()
