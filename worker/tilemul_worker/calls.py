"""One call from end to end: read its operands, execute it, and write its reply."""

from pathlib import Path

from tilemul_core.errors import blame
from tilemul_core.files import media
from tilemul_core.files.json_tensor import envelope
from tilemul_core.operations import OPERATIONS
from tilemul_core.options import Options
from tilemul_core.reports import Description, Report
from tilemul_core.tensor import Tensor

from .context import Context, Resources
from .execute import execute
from .folders import Folders, new_file
from .messages import Call, Grant, Reply, Setup
from .operands import bind, read_operand
from .operations.base import Operand
from .replies import inline_reply
from .store import STORE, Store, StoredTensor
from .tiles.describe import describe

_DEFAULTS = Options()


class Worker:
    def __init__(self, setup: Setup) -> None:
        self._folders = Folders(setup.data)
        self._store = Store(self._folders.tensors)
        self.resources = Resources(setup.max_tensor_bytes, self._folders.kernels)

    def answer(self, call: Call, grant: Grant) -> Reply:
        def new_path() -> Path:
            return new_file(self._folders.scratch / call.scratch)

        context = Context(self.resources, grant.threads)
        only_stores = call.operation == STORE.name
        with context.stopwatch.phase("decode"):
            arguments = bind(STORE if only_stores else OPERATIONS[call.operation], call)
            operands = {}
            for name, given in arguments.operands.items():
                with blame(name):
                    operands[name] = read_operand(given, arguments.operand_options[name], self._store, context)
        options = arguments.options
        operation = "convert" if only_stores else call.operation
        result, report = execute(operation, operands, arguments.operand_options, options, context)

        if options.output == "inline":
            return inline_reply(result, _completed(report, grant, context), call.accept, new_path)
        if options.output == "none":
            return Reply(media.JSON, envelope(None, _completed(report, grant, context)))
        assert report.result is not None
        identifier = self._store.add(result, _for_listing(result, report.result, options, context), new_path())
        if only_stores:
            described = StoredTensor(id=identifier, **dict(report.result))
            return Reply(media.JSON, described.model_dump_json(exclude_none=True).encode())
        return Reply(media.JSON, envelope({"id": identifier}, _completed(report, grant, context)))


def _for_listing(result: Tensor, described: Description, options: Options, context: Context) -> Description:
    """A stored tensor is described in one way, whatever the request that stored it asked for."""
    if (options.stats, options.tile) == (_DEFAULTS.stats, _DEFAULTS.tile):
        return described
    return describe(Operand(result), _DEFAULTS, context)


def _completed(report: Report, grant: Grant, context: Context) -> str:
    total_ms = grant.queue_ms + context.stopwatch.timing().total_ms
    timing = report.timing.model_copy(update={"queue_ms": grant.queue_ms, "total_ms": total_ms})
    return report.model_copy(update={"timing": timing}).model_dump_json(exclude_none=True)
