"""Each operation is declared once, as `OPERATION` in the module of its name.

Routes and OpenAPI follow from it, and `run` in the worker's module of the same name implements it.
"""

import importlib
import pkgutil

from .base import Operation

_MODULES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
OPERATIONS: dict[str, Operation] = {
    module.OPERATION.name: module.OPERATION for module in _MODULES if hasattr(module, "OPERATION")
}
