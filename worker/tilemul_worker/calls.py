"""One call from end to end: read its operands, execute it, and write its reply."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from tilemul_core.errors import blame
from tilemul_core.files import media, stored
from tilemul_core.files.upload import Upload
from tilemul_core.operations import OPERATIONS
from tilemul_core.operations.base import Arguments
from tilemul_core.options import Options
from tilemul_core.reports import Description, Report
from tilemul_core.tensor import Tensor

from .allowance import Allowance, ReservingBudget
from .cache import lookups
from .context import Context, Resources
from .execute import execute
from .folders import Folders
from .mappings import Mappings
from .memory import Arena
from .messages import Call, Grant, Reply, Setup, Supervisor, Usage
from .operands import bind, read_operand
from .operations.base import Operand
from .replies import inline_reply
from .stopwatch import Stopwatch
from .store import STORE, Store, StoredTensor
from .tiles.describe import describe

_DEFAULTS = Options()


class Worker:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._folders = setup, Folders(setup.data)
        self.resources = Resources(setup.max_tensor_bytes, self._folders.kernels)
        self.resources.arena = Arena(setup.max_idle_bytes)
        self.mappings = Mappings(Store(self._folders), self.resources.cache)

    def answer(self, call: Call, grant: Grant, supervisor: Supervisor, is_cancelled: Callable[[], bool]) -> Reply:
        allowance = Allowance(supervisor, grant.memory_bytes, self._folders.scratch, call.id)
        self.resources.budget = ReservingBudget(self._setup.max_tensor_bytes, allowance)
        self.resources.cache.limit(grant.cache_bytes)
        context = Context(self.resources, grant.threads, supervisor.progress, is_cancelled, Stopwatch(grant.queue_ms))
        with context.stopwatch.phase("decode"):
            for given in (call.body, *call.fields.values()):
                if isinstance(given, Upload):
                    allowance.add_upload(given)
            only_stores = call.operation == STORE.name
            arguments = bind(STORE if only_stores else OPERATIONS[call.operation], call)
            options = arguments.options
            if options.threads is not None and options.threads < grant.threads:
                supervisor.use_threads(options.threads)
            operands = self._read(call, arguments, allowance)
        operation = "convert" if only_stores else call.operation
        result, report = execute(operation, operands, arguments.operand_options, options, context)
        is_inline = options.output == "inline" and not call.is_job
        kept: dict[str, Tensor | None] = {} if is_inline else {"result": None if options.output == "none" else result}
        ids, files = _written(kept, report, options, context, allowance)
        if files:
            report = report.model_copy(update={"timing": context.stopwatch.timing()})

        text = report.model_dump_json(exclude_none=True)
        if is_inline:
            reply = inline_reply(result, text, call.accept, allowance, grant.inline_bytes)
        else:
            if only_stores:
                assert report.result is not None
                text = StoredTensor(id=ids["result"], **dict(report.result)).model_dump_json(exclude_none=True)
            else:
                references = json.dumps({name: {"id": ids[name]} if name in ids else None for name in kept})
                text = f'{references[:-1]}, "report": {text}}}'
            reply = Reply(media.JSON, text.encode(), tensors=files, expires=options.output != "stored")
        usage = Usage(vars(report.timing), dict(lookups), self.resources.cache.nbytes)
        lookups.clear()
        return reply._replace(usage=usage)

    def _read(self, call: Call, arguments: Arguments, allowance: Allowance) -> dict[str, Operand]:
        def stored_tensor(identifier: str) -> Tensor:
            tensor = self.mappings.get(identifier, call.id if call.is_job else None)
            allowance.add_stored(tensor.nbytes)
            return tensor

        operands, budget = {}, self.resources.budget
        for name, given in arguments.operands.items():
            with blame(name):
                operands[name] = read_operand(given, arguments.operand_options[name], stored_tensor, budget)
        return operands


def _written(
    named: Mapping[str, Tensor | None], report: Report, options: Options, context: Context, allowance: Allowance
) -> tuple[dict[str, str], dict[str, Path]]:
    """Write the tensors for the service to keep. Gives their ids by name, and their files by id."""
    ids, files = {}, {}
    for name, tensor in named.items():
        if tensor is not None:
            described = _for_listing(tensor, report.result if name == "result" else None, options, context)
            ids[name], path = stored.identify(tensor), allowance.new_path(tensor.nbytes)
            stored.write(path, path.with_suffix(".draft"), tensor, described)
            files[ids[name]] = path
    return ids, files


def _for_listing(tensor: Tensor, described: Description | None, options: Options, context: Context) -> Description:
    """A stored tensor is described in one way, whatever the request that stored it asked for."""
    if described is not None and (options.stats, options.tile) == (_DEFAULTS.stats, _DEFAULTS.tile):
        return described
    return describe(Operand(tensor), _DEFAULTS, context)
