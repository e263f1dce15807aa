"""The `tilemul` command."""

import sys


def main() -> None:
    try:
        from .commands.app import run  # Here, since a child of multiprocessing imports its parent's script again.
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(run(sys.argv[1:]))
