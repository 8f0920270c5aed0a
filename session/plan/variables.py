"""Specialisation on variables: one that a plan only reads is a constant until it is assigned."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...function.hoisting import is_polled
from ...function.writing import PreparedFunction
from ...graph.body import Body
from ...graph.branching import BRANCHES, LOOPS
from ...graph.operation import GraphTensor, Operation
from ...graph.order import ASSIGNMENTS, VARIABLE_MAKERS
from ...opdefs.effects import Effect, effects_of, is_known_to
from ...opdefs.facts import Fact
from ...opdefs.kernels import instantiate
from ...schemas import dtypes
from ...schemas.shapes import SCALAR, Shape
from ...schemas.tensors import Literal
from ..kernels.variables import VariableResource
from ..runtime import Runtime

_OTHER_HANDLES = Effect.CREATES_TABLE | Effect.CREATES_RESOURCE


class Usage(NamedTuple):
    handles: list[GraphTensor]
    """The variable nodes' outputs and the resource inputs."""
    written: set[GraphTensor]
    """The handles and refs that reach anything but a read."""
    may_reshape: bool
    """Whether something but an AssignVariableOp might change a variable's shape."""


class Assumption(NamedTuple):
    reference: weakref.ref[VariableResource]
    """Weak, because one function may be called with many variables, and outlive them."""
    value: Any
    """The array that it must still hold, or None where only the shape matters."""
    shape: tuple[int, ...]
    is_provisional: bool = False
    """Whether the value would be assumed too, were others not assigning it."""

    @property
    def is_written(self) -> bool:
        return self.value is None and not self.is_provisional

    @property
    def variable(self) -> VariableResource | None:
        return self.reference()

    def holds(self) -> bool:
        variable = self.reference()
        current = None if variable is None else variable.stored
        if self.value is not None:
            return current is self.value
        return current is not None and current.shape == self.shape


def usage_of(body: Body) -> Usage:
    handles = [tensor for tensor in body.inputs if tensor.dtype is dtypes.resource]
    handles += [
        op.outputs[0] for op in body.operations() if op.type in VARIABLE_MAKERS and not op.defect
    ]
    handles = [tensor for tensor in handles if tensor.op.type != "TemporaryVariable"]
    if not handles:
        return Usage([], set(), False)
    writes = list(_writes(body))
    written = {tensor for tensor, _ in writes}
    written.update(x for x in body.outputs if x.dtype.is_ref)  # The caller may write to it.
    if any(
        x not in handles and not is_known_to(x.op.binding.spec, _OTHER_HANDLES) for x in written
    ):
        written.update(handles)  # A handle of unknown origin could be any of them.
    return Usage(handles, written, any(_may_reshape(op) for _, op in writes))


def assume(
    usage: Usage, body: Body, inputs: Sequence[Any], runtime: Runtime, mutated: set[int]
) -> tuple[dict[GraphTensor, Fact], list[Assumption]]:
    """Facts about the variables' values, and the guards under which they hold.

    `mutated` has the ids of variables that other plans keep assigning.
    """
    given = dict(zip(body.inputs, inputs, strict=True))
    variables = {}
    for tensor in usage.handles:
        if tensor in given and not tensor.consumers:
            continue  # To hold its value would make the next update copy it.
        op = tensor.op
        handle = given[tensor] if tensor in given else instantiate(op.binding, op.name, runtime)()
        variable = handle if tensor.dtype.is_ref else handle.flat[0] if handle.size else None
        if isinstance(variable, VariableResource):
            variables[tensor] = variable
    written = {id(x) for tensor, x in variables.items() if tensor in usage.written}
    facts, assumptions = {}, []
    for tensor, variable in variables.items():
        value = variable.value
        if value is None or variable.dtype.is_handle:
            continue
        if id(variable) not in written and id(variable) not in mutated:
            facts[tensor] = Fact.of_literal(Literal.adopt(value, variable.dtype))
            assumptions.append(Assumption(weakref.ref(variable), value, value.shape))
        elif not (usage.may_reshape and id(variable) in written):
            facts[tensor] = Fact(variable.dtype, Shape(value.shape))
            is_provisional = id(variable) not in written
            assumptions.append(Assumption(weakref.ref(variable), None, value.shape, is_provisional))
    return facts, assumptions


def keeps_shapes(body: Body) -> bool:
    """Whether each assignment leaves its variable's shape as the body's facts state it."""
    for _, op in _writes(body):
        if op.type == "AssignVariableOp" and not (op.attrs["validate_shape"] or op.defect):
            shape = op.inputs[1].fact.shape
            stated = [fact.shape for fact in op.inputs[0].fact.contents]
            if not shape.is_fully_defined or stated != [shape]:
                return False
    return True


def handle_fact(contents: Fact | None) -> Fact:
    return Fact(dtypes.resource, SCALAR, (contents,) if contents else ())


def _writes(body: Body) -> Iterator[tuple[GraphTensor, Operation]]:
    """Yield each handle or ref that may be written through, with the writing operation."""
    for op in body.operations():
        if is_known_to(op.binding.spec, Effect.CALLS_FUNCTIONS):
            yield from ((tensor, op) for tensor in op.outputs)  # They stand for any handle.
        if _spares_variables(op):
            continue
        inner = [x.definition for x in op.binding.functions]
        if op.type in LOOPS | BRANCHES and all(isinstance(x, PreparedFunction) for x in inner):
            yield from _writes_inside(op, [x.body for x in inner])
            continue
        for tensor, wanted in zip(op.inputs, op.binding.input_dtypes, strict=False):
            if wanted.is_ref or wanted is dtypes.resource:
                yield tensor, op
        if inner and op.binding.spec.is_stateful:
            yield from ((tensor, op) for tensor in body.inputs if tensor.dtype is dtypes.resource)
            yield from (
                (x.outputs[0], op) for x in body.graph if x.type in VARIABLE_MAKERS and x.outputs
            )


def _writes_inside(op: Operation, bodies: list[Body]) -> Iterator[tuple[GraphTensor, Operation]]:
    arguments = op.inputs[op.type in BRANCHES :]
    for body in bodies:
        outer = dict(zip(body.inputs, arguments, strict=True))
        for tensor, writer in _writes(body):
            yield outer.get(tensor, tensor), writer
        if op.type in LOOPS and body is op.attrs["cond"].definition.body:
            yield from ((outer[x], op) for x in body.inputs if is_polled(x))
        if op.type in LOOPS and len(body.outputs) == len(body.inputs):
            for given, result in zip(body.inputs, body.outputs, strict=True):
                if result.dtype is dtypes.resource and result is not given:
                    yield result, op  # The handle is another one in the next iteration.
                    yield outer[given], op


def _spares_variables(op: Operation) -> bool:
    """Whether the op declares what it does with its handles, and changes no variable."""
    spec = op.binding.spec
    effects = effects_of(spec)
    if not effects:
        return False  # It may pass a handle on to a writer.
    needs_the_ref = spec.takes_refs and Effect.READS_VARIABLE in effects  # It cannot take a value.
    return Effect.WRITES_VARIABLE not in effects and not needs_the_ref


def _may_reshape(writer: Operation) -> bool:
    if writer.type in ASSIGNMENTS:
        return writer.type == "Assign" and not writer.attrs["validate_shape"]
    calls = writer.binding.functions or is_known_to(writer.binding.spec, Effect.CALLS_FUNCTIONS)
    return bool(calls) or writer.type == "DestroyResourceOp"
