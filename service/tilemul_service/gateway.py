"""From an HTTP request to a call in the pool, and back."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from tilemul_worker.fields import add_fields
from tilemul_worker.folders import Folders
from tilemul_worker.messages import Call

from .accept import acceptable
from .forms import query_fields, read_body
from .pools.base import Pool
from .responses import ReplyResponse
from .scratch import Scratch
from .settings import Settings


class Gateway:
    def __init__(self, settings: Settings, pool: Pool) -> None:
        self._settings, self._pool = settings, pool
        self._scratch_space = Folders(settings.data).scratch

    async def call(self, operation: str, request: Request, status: int = 200, **given: Any) -> Response:
        """Run an operation on the request's fields, and on those `given` by its path."""
        accept = acceptable(",".join(request.headers.getlist("accept")))
        fields = query_fields(request)
        add_fields(fields, given.items())
        scratch = Scratch(self._scratch_space)
        try:
            body = await read_body(request, fields, scratch, self._settings)
            reply = await self._pool.run(Call(operation, fields, body, accept, scratch.name))
            return ReplyResponse(reply, status, scratch)
        except BaseException:
            await scratch.remove()
            raise
