"""The `tilemul` command."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ByteSize, TypeAdapter, ValidationError

from tilemul_service.settings import CannotStart, Settings

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_DEFAULTS = Settings()


def _option(name: str, help: str, **details: Any) -> Any:
    return typer.Option(envvar=f"TILEMUL_{name.upper()}", help=help, **details)


def _size_option(name: str, help: str) -> Any:
    return _option(name, f"{help} Bytes, or a size such as 512MiB.", parser=_size, metavar="SIZE")


def _size(text: str) -> int:
    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        size = 0
    if size < 1:
        raise typer.BadParameter(f"{text!r} is not a size, such as 1000000 or 512MiB")
    return size


@app.callback()
def commands() -> None:
    """Multiply sparse tensors, and see how their zeros fall into tiles."""


@app.command()
def serve(
    host: Annotated[str, _option("host", "The address to listen on. Off loopback, a key is needed.")] = _DEFAULTS.host,
    port: Annotated[int, _option("port", "The port to listen on.", min=0, max=65535)] = _DEFAULTS.port,
    data: Annotated[Path, _option("data", "The folder for stored tensors and compiled code.")] = _DEFAULTS.data,
    workers: Annotated[int, _option("workers", "Worker processes.", min=1)] = _DEFAULTS.workers,
    api_key: Annotated[
        str | None, _option("api_key", "The key that callers must send. Off loopback, the default is DATA/api-key.")
    ] = None,
    max_upload_bytes: Annotated[
        int, _size_option("max_upload_bytes", "The largest request body.")
    ] = _DEFAULTS.max_upload_bytes,
    max_json_bytes: Annotated[
        int, _size_option("max_json_bytes", "The largest JSON body or part.")
    ] = _DEFAULTS.max_json_bytes,
    max_tensor_bytes: Annotated[
        int, _size_option("max_tensor_bytes", "The largest decoded operand, intermediate or result.")
    ] = _DEFAULTS.max_tensor_bytes,
    max_queue: Annotated[
        int, _option("max_queue", "Requests that may wait for a worker.", min=0)
    ] = _DEFAULTS.max_queue,
    timeout: Annotated[float, _option("timeout", "Seconds that one operation may run.", min=0.001)] = _DEFAULTS.timeout,
) -> None:
    """Run the web service."""
    from tilemul_service import server  # Every worker imports this module, and none needs a web framework.

    settings = Settings(
        host=host,
        port=port,
        data=data,
        workers=workers,
        api_key=(api_key or "").strip() or None,
        max_upload_bytes=max_upload_bytes,
        max_json_bytes=max_json_bytes,
        max_tensor_bytes=max_tensor_bytes,
        max_queue=max_queue,
        timeout=timeout,
    )
    try:
        server.serve(settings)
    except CannotStart as error:
        typer.echo(f"tilemul: {error}", err=True)
        raise typer.Exit(2) from None


def main() -> None:
    app()
