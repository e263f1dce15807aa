"""Every error leaves as application/problem+json (RFC 9457)."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tilemul_core.errors import Error, InvalidOption, quote
from tilemul_worker.failures import as_error

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Problem(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    status: int
    title: str
    detail: str
    """Names the value at fault and, where there is one, the way out."""
    code: str
    """Stable from release to release."""
    field: str | None = None
    """The operand or option at fault."""


def problem_response(error: Error) -> Response:
    return _response(error.status, error.code, error.detail, error.field, _HEADERS.get(error.status))


def _response(status: int, code: str, detail: str, field: str | None, headers: Mapping[str, str] | None) -> Response:
    problem = {"status": status, "title": HTTPStatus(status).phrase, "detail": detail, "code": code}
    # As ASCII, since a name from a request may hold half a surrogate pair, which UTF-8 cannot.
    body = json.dumps(problem if field is None else problem | {"field": field})
    return Response(body, status, headers, MEDIA_TYPE)


async def _handle(request: Request, failure: Exception) -> Response:
    if isinstance(failure, HTTPException):
        code = HTTPStatus(failure.status_code).phrase.lower().replace(" ", "-")
        detail = f"{request.method} {quote(request.scope['path'])}: {failure.detail}; /docs lists the routes"
        return _response(failure.status_code, code, detail, None, failure.headers)
    if isinstance(failure, RequestValidationError):
        first = failure.errors()[0]
        name = str(first["loc"][-1])[:80]
        failure = InvalidOption(f"{name} cannot be {quote(first['input'])}: {first['msg']}", name)
    return problem_response(as_error(failure))


def install(app: FastAPI) -> None:
    for kind in (Error, OSError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _handle)
