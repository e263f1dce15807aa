"""A result in the form that the caller accepts."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from tilemul_core.errors import NotAcceptable
from tilemul_core.files import media
from tilemul_core.files.json_tensor import MAX_NUMBERS
from tilemul_core.files.writing import WRITERS
from tilemul_core.tensor import Tensor

from .allowance import Allowance
from .messages import INLINE_BYTES, Reply

MAX_HEADER_BYTES = 3000
_BINARY = frozenset({media.NPY, media.NPZ, media.SAFETENSORS})  # About as large as the result itself.
_JSON_BYTES_PER_NUMBER = 80  # A Python float in a list, and its text twice.


def inline_reply(result: Tensor, report: str, accept: Sequence[str], allowance: Allowance, inline_bytes: int) -> Reply:
    content: Path | bytes
    if (nbytes := result.nbytes) <= (inline_bytes if _BINARY.issuperset(accept) else INLINE_BYTES):
        buffer = io.BytesIO()
        media_type, content = _write(buffer, result, report, accept), buffer.getvalue()
    else:
        if accept[0] == media.JSON:
            allowance.add(_JSON_BYTES_PER_NUMBER * min(nbytes // result.dtype.itemsize, MAX_NUMBERS))
        content = allowance.new_path(nbytes)
        with allowance.open(content, nbytes) as file:
            media_type = _write(file, result, report, accept)
    return Reply(media_type, content, None if media_type == media.JSON else for_header(report))


def _write(file: BinaryIO, result: Tensor, report: str, accept: Sequence[str]) -> str:
    refusals = []
    for media_type in accept:
        try:
            WRITERS[media_type](file, result, report)
        except NotAcceptable as refusal:
            refusals.append(refusal)
        else:
            return media_type
    raise refusals[0]


def for_header(report: str) -> str:
    """The report as printable ASCII, less its largest sections if it is too long."""
    if len(report) <= MAX_HEADER_BYTES and report.isascii() and report.isprintable():
        return report
    sections = json.loads(report)
    by_size = sorted(sections, key=lambda name: len(json.dumps(sections[name])))
    while len(text := json.dumps(sections, separators=(",", ":"))) > MAX_HEADER_BYTES:
        del sections[largest := by_size.pop()]
        sections.setdefault("omitted", []).append(largest)
    return text
