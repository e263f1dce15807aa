"""POST /v1/{operation}, for every declared operation."""

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from tilemul_core.operations import OPERATIONS
from tilemul_core.operations.base import Operation

from .. import openapi
from ..gateway import Gateway


def install(app: FastAPI, gateway: Gateway) -> None:
    for operation in OPERATIONS.values():
        _install(app, gateway, operation)


def _install(app: FastAPI, gateway: Gateway, operation: Operation) -> None:
    @app.post(
        f"/v1/{operation.name}",
        operation_id=operation.name,
        summary=operation.summary,
        tags=["operations"],
        responses=openapi.responses_of(operation),
        openapi_extra=openapi.request_of(operation),
    )
    async def run(request: Request) -> Response:
        return await gateway.call(operation.name, request)
