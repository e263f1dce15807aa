"""The three forms of a request: JSON, multipart, and one file. Each may add fields in its query."""

from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import parse_qsl

from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect, Request

from tilemul_core.errors import Malformed, TooLarge
from tilemul_core.files.upload import Upload
from tilemul_worker.fields import add_fields, json_fields
from tilemul_worker.messages import Text

from .multipart import read_parts
from .scratch import Scratch, Spool
from .settings import Settings


def query_fields(request: Request) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if query := request.scope["query_string"]:
        pairs = parse_qsl(query.decode(errors="replace"), keep_blank_values=True)
        add_fields(fields, ((name, Text(value)) for name, value in pairs))
    return fields


async def read_body(request: Request, fields: dict[str, Any], scratch: Scratch, settings: Settings) -> Upload | None:
    """Add the body's fields to `fields`, or else return the body for a worker to look into."""
    chunks = _chunks(request, settings.max_upload_bytes)
    content_type = request.headers.get("content-type", "")
    if content_type.lower().startswith("multipart/form-data"):
        boundary = parse_options_header(content_type)[1].get(b"boundary", b"")
        add_fields(fields, await read_parts(chunks, boundary, lambda: Spool(scratch, settings.max_json_bytes)))
        return None
    spool = Spool(scratch, settings.max_json_bytes)
    async for chunk in chunks:
        spool.write(chunk)
    if not (content := spool.finish()):
        return None
    if isinstance(content, bytes) and (members := json_fields(Upload(content))) is not None:
        add_fields(fields, members)
        return None
    return Upload(content)


async def _chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    def check(size: int) -> None:
        if size > limit:
            raise TooLarge(f"the body has {size:,} bytes or more, over the limit of {limit:,} (--max-upload-bytes)")

    check(int(request.headers.get("content-length", 0)))
    received = 0
    try:
        async for chunk in request.stream():
            check(received := received + len(chunk))
            yield chunk
    except ClientDisconnect:
        raise Malformed(f"the connection closed after {received:,} bytes of the body") from None
