"""Schedule a body for numpy.

Runs of pure operations with static shapes become regions. A region replays a tape of numpy calls
over buffers that it keeps, so it allocates little, and reshaping or slicing costs it nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...graph.body import Body
from ...graph.liveness import Liveness
from ...graph.operation import GraphTensor, Operation
from ...graph.rewrites.folding import literal_of
from ...opdefs.kernels import is_built_in, is_pure
from ...schemas.concurrency import collector_paused, no_fork
from ...schemas.dtypes import Array
from ...schemas.errors import Error
from ...session.plan.backend import Planning, Region, Schedule
from ...session.plan.sparse_updates import sparse_paths
from .call_builder import CallBuilder
from .lowering import VIEWS, lowering_for

# Costs are counted in bytes copied. A call from Python takes about as long as this many.
_CALL = 8192


def schedule(body: Body, planning: Planning) -> Schedule:
    operations = body.operations()
    liveness = Liveness(operations)
    reads = Counter([*body.outputs, *(tensor for op in operations for tensor in op.inputs)])
    reasons = {
        op: reason
        for op in operations
        if op.type != "Const" and (reason := _obstacle(op, liveness, reads))
    }
    reasons |= dict.fromkeys(sparse_paths(operations), "it may work on a few rows of a table")
    steps: list[Operation | Region] = []
    for part in _partition(operations, reasons):
        if isinstance(part, Operation):
            steps.append(part)
        elif region := _region(part, reads):
            steps.append(region)
        else:
            reasons.update(dict.fromkeys(part, "copying to and from a region would cost more"))
            steps += part
    return Schedule(steps, reasons)


def _obstacle(op: Operation, liveness: Liveness, reads: Counter[GraphTensor]) -> str:
    if op.defect or not is_pure(op.binding) or not is_built_in(op.type):
        return "it is not a pure built-in op"
    if op.control_inputs or liveness.of(op):
        return "it depends on control flow"
    for tensor in (*op.inputs, *(x for x in op.outputs if reads[x])):
        if tensor.dtype.is_ref or tensor.dtype.numpy.hasobject:
            return f"it works on {tensor.dtype} values"
        if not tensor.fact.shape.size:
            return "one of its shapes is unknown or empty"
    if any(x.fact.value_was_wanted and not literal_of(x) for x in op.inputs):
        return "its inputs' values must be checked"
    return ""


def _partition(
    operations: Sequence[Operation], reasons: dict[Operation, str]
) -> Iterator[Operation | list[Operation]]:
    """Split a body into regions.

    Only pure operations move ahead of a region that they do not read.
    """
    run: dict[Operation, None] = {}
    for op in operations:
        if op.type != "Const" and op not in reasons:
            run[op] = None
            continue
        sources = (*(tensor.op for tensor in op.inputs), *op.control_inputs)
        if run and (not is_pure(op.binding) or any(source in run for source in sources)):
            yield list(run)
            run = {}
        yield op
    if run:
        yield list(run)


def _region(operations: list[Operation], reads: Counter[GraphTensor]) -> Region | None:
    inner = Counter(tensor for op in operations for tensor in op.inputs)
    made = dict.fromkeys(tensor for op in operations for tensor in op.outputs)
    inputs = [x for x in inner if x not in made and not literal_of(x)]
    outputs = [x for x in made if reads[x] > inner[x]]
    cost = sum(_CALL + _nbytes(tensor) for tensor in inputs + outputs) + 2 * _CALL
    if sum(map(_saving, operations)) <= cost:
        return None
    runner = _Runner(operations, inputs, outputs)
    label = f"numpy: {len(operations)} operations on reused buffers"
    return Region(operations, inputs, outputs, runner.run, label, runner.details)


def _saving(op: Operation) -> int:
    """Estimate what a region saves on an operation: calls, and a pass over fresh memory."""
    if op.type in VIEWS:
        return 2 * _CALL
    size = _nbytes(op.outputs[0]) if op.outputs else 0
    if lowering_for(op) is None:
        return -size
    return _CALL + (4 * size if "Conv" in op.type else size // 2)


def _nbytes(tensor: GraphTensor) -> int:
    return (tensor.fact.shape.size or 0) * tensor.dtype.numpy.itemsize


class _Recording(NamedTuple):
    inputs: Sequence[Array]
    calls: Sequence[Callable[[], Any]]
    outputs: Sequence[Array]
    nbytes: int


class _Runner:
    """Runs a region's recorded calls. Concurrent runs each get a recording of their own."""

    def __init__(
        self, operations: list[Operation], inputs: list[GraphTensor], outputs: list[GraphTensor]
    ) -> None:
        self._operations, self._inputs, self._outputs = operations, inputs, outputs
        self._idle: list[_Recording] = []

    def run(self, *values: Array) -> list[Array] | None:
        try:
            with no_fork.lock:
                return self._replay(values)
        except (Error, ValueError, IndexError, ArithmeticError, MemoryError):
            return None  # The kernels will meet the same failure, and name its node.

    def details(self) -> list[str]:
        return [f"{len(x.calls)} numpy calls on {x.nbytes >> 10:,} KiB" for x in self._idle[:1]]

    def _replay(self, values: Sequence[Array]) -> list[Array] | None:
        try:
            recording = self._idle.pop()
        except IndexError:
            with collector_paused():
                recording = self._record()
        try:
            inputs, calls, outputs, _ = recording
            for buffer, value in zip(inputs, values, strict=True):
                if value.shape != buffer.shape:
                    return None
                buffer[...] = value
            for call in calls:
                call()
            return [buffer.copy() for buffer in outputs]
        finally:
            self._idle.append(recording)

    def _record(self) -> _Recording:
        builder = CallBuilder([*self._outputs, *(x for op in self._operations for x in op.inputs)])
        inputs = [builder.allocate(tensor) for tensor in self._inputs]
        builder.arrays.update(zip(self._inputs, inputs, strict=True))
        for op in self._operations:
            builder.record(op, lowering_for(op))
        builder.call_list.flush()
        outputs = [builder.arrays[tensor] for tensor in self._outputs]
        return _Recording(inputs, builder.call_list.calls, outputs, builder.call_list.nbytes)
