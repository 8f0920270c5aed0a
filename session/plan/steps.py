"""Turn operations and regions into steps: functions from input values to output values.

Refs, dead values and run-time validation are handled here, so that running a step is just a call.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...graph.liveness import FRAME, Liveness
from ...graph.operation import GraphTensor, Operation
from ...graph.order import MERGES, SWITCHES
from ...graph.rewrites.folding import literal_of
from ...opdefs.binding import Binding
from ...opdefs.kernels import Compute, instantiate, is_pure, with_array_outputs
from ...opdefs.rules import validated
from ...schemas.errors import Error, InvalidArgumentError
from ...schemas.shapes import Shape
from ..runtime import Runtime
from .backend import Region, Substitute
from .journal import DeclinedAfterEffects, is_replayable, replaying


class _Dead:
    """A dead tensor's value: the untaken output of a Switch, and everything downstream of it."""

    shape = None

    def __repr__(self) -> str:
        return "dead"

    def __reduce__(self) -> str:
        return "DEAD"


DEAD: Any = _Dead()
FAILING = "_Failing"
"""The op type of a plan's nodes that only raise their defect. The attr op_type has the real one."""
_PASS_DEAD_VALUES = MERGES | {FRAME}


class Step(NamedTuple):
    compute: Compute
    """Returns the output if there is exactly one, and else a sequence of outputs."""
    inputs: tuple[Hashable, ...]
    """Tensors, and then any operations whose liveness it depends on."""
    outputs: tuple[Hashable, ...]
    origin: Operation | Region

    def failure(self, exception: Exception, values: Sequence[Any]) -> Exception:
        """Add the node's name and its inputs' actual shapes to an exception."""
        op = self.origin
        if not isinstance(op, Operation):
            return exception
        if isinstance(exception, Error) and exception.is_from_a_node:
            return exception  # One that a called function raised names its own node.
        described = [
            f"{x.dtype}{Shape(value.shape) if type(value) is np.ndarray else ''} from {x.name!r}"
            for x, value in zip(op.inputs, values, strict=False)
        ]
        return from_a_node(op.failure(exception, described))


def from_a_node(error: Error) -> Error:
    """Mark an error that already names its node."""
    error.is_from_a_node = True
    return error


class StepMaker:
    def __init__(self, runtime: Runtime, liveness: Liveness, awaited: set[Operation]) -> None:
        """`awaited` holds the operations that may be dead and are control inputs."""
        self._runtime, self._liveness, self._awaited = runtime, liveness, awaited
        self._is_all_live = not liveness
        self._shared: dict[tuple[Binding, bool, bool], Compute] = {}

    def of_operation(self, op: Operation, substitute: Substitute | None = None) -> Step:
        try:
            compute = substitute.wrap(self._compute(op)) if substitute else self._compute(op)
            if is_replayable(op):
                compute = replaying(compute, op)
        except Exception as exception:
            compute = _raising(exception)
        if self._is_all_live or op.type == "ControlTrigger":
            return tuple.__new__(Step, (compute, op.inputs, op.outputs, op))
        kind = op.binding.spec.name
        guards = tuple(x for x in op.control_inputs if x in self._awaited and kind not in MERGES)
        reports = op in self._awaited
        may_be_dead = kind not in _PASS_DEAD_VALUES and any(map(self._liveness.of, op.inputs))
        may_be_dead |= bool(self._liveness.of(op)) and kind not in _PASS_DEAD_VALUES
        if may_be_dead or guards or reports:
            first_checked = 0 if may_be_dead else len(op.inputs)
            compute = _guarded(compute, op, first_checked, reports)
        return Step(compute, op.inputs + guards, op.outputs + (op,) * reports, op)

    def of_region(self, region: Region, fall_back: Callable[..., Sequence[Any]]) -> Step:
        run, count = region.run, len(region.outputs)
        may_be_dead = bool(self._liveness.of_all(region.inputs))

        def compute(*inputs: Any) -> Any:
            if may_be_dead and any(value is DEAD for value in inputs):
                return DEAD if count == 1 else [DEAD] * count
            try:
                results, journal = run(*inputs), None
            except DeclinedAfterEffects as declined:
                results, journal = None, declined.journal
            if results is None:
                results = journal.replay(fall_back, *inputs) if journal else fall_back(*inputs)
            return results[0] if count == 1 else results

        return Step(compute, tuple(region.inputs), tuple(region.outputs), region)

    def _compute(self, op: Operation) -> Compute:
        if op.defect:
            raise op.defect
        binding = op.binding
        needs_check = has_refs = False
        for tensor in op.inputs:
            fact = tensor.fact
            has_refs |= tensor.dtype.is_ref
            if not fact.shape.is_fully_defined or (
                fact.value_was_wanted and not literal_of(tensor)
            ):
                needs_check = True
        may_give_scalars = False
        for tensor in op.outputs:
            may_give_scalars |= not tensor.fact.shape.dims
        key = binding, needs_check, may_give_scalars
        compute = self._shared.get(key)
        if compute is None:
            compute = instantiate(binding, op.name, self._runtime, op.lineage)
            kind = binding.spec.name
            passes_values_on = kind in _PASS_DEAD_VALUES or bool(binding.functions)
            if may_give_scalars and not (passes_values_on or kind in SWITCHES):
                compute = with_array_outputs(compute, binding.output_dtypes)
            if needs_check and not passes_values_on:
                compute = validated(compute, binding)
            if is_pure(binding):
                self._shared[key] = compute
        if has_refs or binding.spec.takes_refs:
            return _reading_refs(compute, op.inputs, binding)
        return compute


def _raising(exception: Exception) -> Compute:
    def compute(*inputs: Any) -> NoReturn:
        raise exception.with_traceback(None)

    return compute


def _reading_refs(compute: Compute, inputs: Sequence[GraphTensor], binding: Binding) -> Compute:
    pairs = list(zip(inputs, binding.input_dtypes, strict=True))
    for tensor, wanted in pairs:
        if wanted.is_ref and not tensor.dtype.is_ref:
            raise InvalidArgumentError(f"needs a variable, but {tensor.name!r} was fed a value")
    reads = [tensor.dtype.is_ref and not wanted.is_ref for tensor, wanted in pairs]

    def with_values(*values: Any) -> Any:
        pairs = zip(values, reads, strict=True)
        return compute(*[x.read() if read and x is not DEAD else x for x, read in pairs])

    return with_values if any(reads) else compute


def _guarded(compute: Compute, op: Operation, first_checked: int, reports: bool) -> Compute:
    """Skip the op if an input is dead. With `reports`, a last output tells whether it ran."""
    input_count, output_count = len(op.inputs), len(op.outputs)
    is_merge = op.binding.spec.name in MERGES
    skipped = DEAD if output_count + reports == 1 else [DEAD] * (output_count + reports)

    def guarded(*values: Any) -> Any:
        for value in values[first_checked:]:
            if value is DEAD:
                return skipped
        result = compute(*values[:input_count])
        if not reports:
            return result
        if not output_count:
            return True
        ran = result[0] if is_merge else True
        return (result, ran) if output_count == 1 else (*result, ran)

    return guarded
