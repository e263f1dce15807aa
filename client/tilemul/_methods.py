"""A method for each declared operation. `python -m tilemul._stub` writes the same out for type checkers."""

from ._signatures import METHODS, docstring, signature


class Methods:
    pass


def _add(name, operation):
    def method(self, /, *positional, **named):
        return self._run(operation, positional, named)

    method.__name__, method.__qualname__ = name, f"Client.{name}"
    method.__doc__, method.__signature__ = docstring(operation), signature(operation)
    setattr(Methods, name, method)


for _name, _operation in METHODS.items():
    _add(_name, _operation)
