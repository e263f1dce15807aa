"""Whether the server is alive and ready, and what it runs on."""

from typing import Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel
from starlette.responses import RedirectResponse

from tilemul_core.encoding import MAX_RANK
from tilemul_core.errors import Unavailable
from tilemul_core.options import MAX_REPEATS

from ..pools.base import Pool
from ..settings import Settings

_LIMITS = ("max_upload_bytes", "max_json_bytes", "max_tensor_bytes", "max_queue", "timeout")


class Status(BaseModel):
    status: Literal["ok"] = "ok"


class Worker(BaseModel):
    pid: int
    host: str


class Info(BaseModel):
    version: str
    cpu: dict[str, Any] | None
    limits: dict[str, int | float]
    workers: list[Worker]


def install(app: FastAPI, settings: Settings, pool: Pool) -> None:
    @app.get("/healthz", summary="Whether the server is alive", tags=["status"])
    async def health() -> Status:
        return Status()

    @app.get("/readyz", summary="Whether a worker can compute", tags=["status"])
    async def readiness() -> Status:
        if not pool.workers():
            raise Unavailable("no worker is running")
        return Status()

    @app.get("/v1/info", summary="The version, the CPU, the limits and the workers", tags=["status"])
    async def info() -> Info:
        workers = pool.workers()
        return Info(
            version=app.version,
            cpu=workers[0].cpu if workers else None,
            limits={name: getattr(settings, name) for name in _LIMITS}
            | {"max_rank": MAX_RANK, "max_repeats": MAX_REPEATS},
            workers=[Worker(pid=worker.pid, host=worker.host) for worker in workers],
        )

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")
