"""A method for each declared operation. `python -m tilemul._stub` writes the same out for type checkers."""

from typing import Any

from tilemul_core.operations.base import Operation

from ._signatures import METHODS, docstring, signature


class Methods:
    pass


def _add(name: str, operation: Operation) -> None:
    def method(self: Any, /, *positional: Any, **named: Any) -> Any:
        return self._run(operation, positional, named)

    method.__name__, method.__qualname__ = name, f"Client.{name}"
    method.__doc__, method.__signature__ = docstring(operation), signature(operation)
    setattr(Methods, name, method)


for _name, _operation in METHODS.items():
    _add(_name, _operation)
