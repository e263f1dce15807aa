"""A server's problems as exceptions, and the one failure that is the client's own."""

from collections.abc import Mapping
from typing import Any

from tilemul_core.errors import Error


class Unreachable(Error):
    status, code = 503, "unreachable"


def error_from(problem: Mapping[str, Any]) -> Error:
    """Of the class that the same fault raises in this process."""
    kind = next((kind for kind in Error.__subclasses__() if kind.code == problem["code"]), Error)
    error = kind(str(problem["detail"]), problem.get("field"))
    vars(error).update(status=problem["status"], code=problem["code"])
    return error
