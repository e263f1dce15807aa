"""A program from its plan to its result."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from tilemul_core.convert import convert, to_dtype
from tilemul_core.encoding import Encoding
from tilemul_core.errors import TooLarge
from tilemul_core.operations.matmul import MatmulOptions
from tilemul_core.reports import Kernel
from tilemul_core.tensor import Tensor

from ..context import Context
from ..operations import matmul
from ..operations.base import Operand, Outcome
from ..sharing import without_progress
from .binding import Program
from .cost import flops_of
from .facts import Facts, Profile
from .graph import Read
from .handoff import PlainProduct
from .hazards import zeros_matter
from .launch import Launch
from .planning import Plan, plan
from .schedule import Stage

MAX_STEPS = 1e14


def plan_for(program: Program, encoding: Encoding, context: Context) -> Plan:
    tables, budget = program.tables, context.budget
    profiles = {name: Profile.of(operand.tensor) for name, operand in tables.operands.items()}
    facts = Facts(tables.sizes, profiles, budget.max_bytes)
    if not encoding.is_sparse:
        budget.check_array(program.shape, program.statement.value.dtype, "the dense result")
    chosen = plan(program.statement, facts, encoding, careful=False)
    if len(chosen.stages) > 1 and zeros_matter(program):
        chosen = plan(program.statement, facts, encoding, careful=True)
    for stage in chosen.stages:
        if stage.nest.output == "dense" and not stage.product:
            budget.check_array(stage.result.shape, stage.nest.dtype, "a dense intermediate")
    if chosen.cost > MAX_STEPS:
        raise TooLarge(
            f"the expression would take about {chosen.cost:.0e} steps, over the limit of {MAX_STEPS:.0e}; "
            "a term that is not zero where its operands are, such as A + 1, must visit every element",
            "expression",
        )
    return chosen


def multiply(
    product: PlainProduct, operands: Mapping[str, Operand], options: MatmulOptions, context: Context
) -> Outcome:
    options = options.model_copy(update={"transpose_a": product.transpose_a, "transpose_b": product.transpose_b})
    return matmul.run({"a": operands[product.a.tensor], "b": operands[product.b.tensor]}, options, context)


class Evaluation:
    """A plan, ready to run as often as wanted. Operands are transposed once; intermediates on every run."""

    def __init__(self, program: Program, plan: Plan, repeats: int, context: Context) -> None:
        self._tables, self._plan = program.tables, plan
        self._contexts = list(_by_cost(plan, context if repeats == 1 else without_progress(context)))
        self.layouts: dict[str, dict[str, None]] = {}
        self._flops: dict[str, float] = {}
        self._threads = 1
        self._steps = list(map(self._step, plan.stages, self._contexts))

    def run(self) -> Tensor:
        operands = dict(self._tables.operands)
        for stage, step in zip(self._plan.stages[:-1], self._steps, strict=False):
            operands[stage.nest.statement.target] = Operand(step(operands))
            for access in stage.nest.body.accesses:
                if access.tensor not in self._tables.operands:
                    del operands[access.tensor]  # An intermediate has one reader.
        return self._steps[-1](operands)

    def report(self, context: Context) -> Kernel:
        seconds, stages = context.stopwatch.kernel_seconds or math.inf, self._plan.stages
        counts = [flops_of(stage.nest, stage.work, self._plan.facts) for stage in stages]
        targets = [stage.nest.statement.target for stage in stages]
        flops = round(sum(self._flops.get(target, useful) for target, (useful, _) in zip(targets, counts, strict=True)))
        return Kernel(
            name=" + ".join(map(kernel_name, stages)),
            isa=context.cpu.isa,
            threads=self._threads,
            layouts={name: ", ".join(layouts) for name, layouts in self.layouts.items()},
            flops=flops,
            gflops=flops / seconds / 1e9,
            dense_equivalent_gflops=min(1e300, sum(dense for _, dense in counts) / seconds / 1e9),
        )

    def _step(self, stage: Stage, context: Context) -> Callable[[Mapping[str, Operand]], Tensor]:
        if product := stage.product:
            return lambda operands: self._product(stage, product, operands, context)
        given = self._tables.operands
        with context.stopwatch.phase("prepare"):
            layouts = {(read.access.tensor, read.encoding): read for read in stage.nest.reads}
            ready = {key: _stored(given[key[0]], read, context) for key, read in layouts.items() if key[0] in given}
        for (name, _), tensor in ready.items():
            self._note_layout(name, tensor.format)

        def launch(operands: Mapping[str, Operand]) -> Launch:
            tensors = {
                read.access: ready.get((read.access.tensor, read.encoding))
                or _stored(operands[read.access.tensor], read, context)
                for read in stage.nest.reads
            }
            prepared = Launch(stage, tensors, self._plan.facts, self._tables, context)
            self._threads = max(self._threads, prepared.threads)
            return prepared

        if len(ready) < len(layouts):
            return lambda operands: launch(operands).run()
        prepared = launch(given)
        return lambda _: prepared.run()

    def _product(
        self, stage: Stage, product: PlainProduct, operands: Mapping[str, Operand], context: Context
    ) -> Tensor:
        outcome = multiply(product, operands, MatmulOptions(), context)
        kernel: Kernel = outcome.sections["kernel"]
        self._threads = max(self._threads, kernel.threads)
        self._flops[stage.nest.statement.target] = kernel.flops
        self._note_layout(product.a.tensor, kernel.layouts["a"])
        self._note_layout(product.b.tensor, kernel.layouts["b"])
        if stage is self._plan.stages[-1]:
            return outcome.result
        return convert(outcome.result, stage.result.encoding, context.budget)

    def _note_layout(self, tensor: str, layout: str) -> None:
        if (name := self._tables.names.get(tensor)) is not None:
            self.layouts.setdefault(name, {})[layout] = None


def kernel_name(stage: Stage) -> str:
    return "matmul" if stage.product else f"loops:{stage.nest.output}"


def _stored(operand: Operand, read: Read, context: Context) -> Tensor:
    """The operand in the encoding and the type in which it is read."""
    tensor, access, budget = operand.tensor, read.access, context.budget
    if (tensor.encoding, tensor.dtype) == (read.encoding, access.dtype):
        return tensor

    def make() -> Tensor:
        typed = to_dtype(tensor, access.dtype, budget)
        if typed.encoding == read.encoding:
            return typed
        return convert(typed, read.encoding, budget, keep_zeros=access.absent == "unstored")

    return context.remember(operand.key, ("read as", read.encoding, access.dtype), make)


def _by_cost(plan: Plan, context: Context) -> Iterator[Context]:
    """A context for each stage, whose progress is its share of the whole."""

    def report(before: float, cost: float, fraction: float) -> None:
        context.on_progress((before + fraction * cost) / plan.cost)

    before = 0.0
    for stage in plan.stages:
        yield replace(context, on_progress=partial(report, before, stage.cost))
        before += stage.cost
