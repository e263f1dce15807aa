"""The `tilemul` command."""

import typer

from .commands.serve import serve

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(serve)


@app.callback()
def commands() -> None:
    """Multiply sparse tensors, and see how their zeros fall into tiles."""


def main() -> None:
    app()
