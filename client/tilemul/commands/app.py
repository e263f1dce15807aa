"""The commands together, and how each failure leaves as one message."""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from tilemul_core.errors import Error
from tilemul_core.operations import OPERATIONS

from . import jobs, tensors
from .operations import command_for
from .parameters import flag
from .serve import serve
from .terminal import note

_REFUSED = 2

app = typer.Typer(
    name="tilemul",
    help="Multiply sparse tensors, and see how their zeros fall into tiles.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _operation in OPERATIONS.values():
    app.command(_operation.name, rich_help_panel="Operations, in this process or with --url")(command_for(_operation))
app.command(rich_help_panel="Servers")(serve)
app.add_typer(tensors.app, name="tensors", rich_help_panel="Servers")
app.add_typer(jobs.app, name="jobs", rich_help_panel="Servers")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"tilemul {version('tilemul')}")
        raise typer.Exit


@app.callback()
def _begin(
    _: Annotated[bool, flag("--version", "Show the version and exit.", callback=_show_version, is_eager=True)] = False,
) -> None:
    pass


def run(arguments: Sequence[str]) -> int:
    """Gives the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal has the characters of the pictures.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            return app(list(arguments) or ["--help"], prog_name="tilemul", standalone_mode=False) or 0
    except typer.TyperException as misuse:
        note(" ".join(misuse.format_message().split()))
    except (Error, OSError) as error:
        note(str(error))
    except MemoryError:
        note("this machine has too little memory for that")
    return _REFUSED
