"""The application: guards, routes and errors around a pool."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from tilemul_worker import heap
from tilemul_worker.folders import Folders
from tilemul_worker.store import Store

from . import openapi, problems
from .gateway import Gateway
from .guards import STATIC_PATH, Guards
from .pools.base import Pool
from .routes import operations, status, tensors
from .settings import Settings


def create_app(settings: Settings, pool: Pool) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        try:
            await pool.start()
            heap.settle()
            yield
        finally:
            await pool.stop()

    app = FastAPIOffline(
        title="tilemul",
        summary="Multiplies sparse tensors and tells you how their zeros fall into tiles.",
        version=version("tilemul"),
        lifespan=lifespan,
        responses=openapi.ERROR_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        redoc_url=None,
        static_url=STATIC_PATH,
        swagger_ui_parameters={"validatorUrl": None},
    )
    gateway = Gateway(settings, pool)
    operations.install(app, gateway)
    tensors.install(app, gateway, Store(Folders(settings.data).tensors))
    status.install(app, settings, pool)
    problems.install(app)
    openapi.install(app, needs_key=bool(settings.api_key))
    app.add_middleware(Guards, api_key=settings.api_key)
    return app
