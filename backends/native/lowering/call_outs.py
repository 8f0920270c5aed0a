"""Let compiled code call out to numpy for an op that has no native code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator, Sequence

import numpy as np

from ....function.writing import PreparedFunction
from ....graph.operation import GraphTensor, Operation
from ....opdefs.effects import Effect, effects_of
from ....opdefs.facts import Fact
from ....opdefs.kernels import has_kernel, is_built_in, is_pure
from ....opdefs.rules import infer
from ....schemas.errors import Error
from ....schemas.shapes import Shape
from ....session.plan.journal import is_replayable
from ....session.plan.partition import ONLY_VIEWS
from ..kernels.call_out import CallOut, Foreign
from ..memory import MisfitError, UnsupportedError, View, allocate, sizes_in
from ..sizes import example_of, is_open
from .cells import Cell
from .handles import Pattern
from .scope import Scope, element_type, obstacle

_FREE_CALL_OUTS = 4
_OPS_PER_CALL_OUT = 4  # With fewer, Python runs the whole about as quickly.
_MAX_SIZES = 16
_MAY_WAIT = Effect.READS_RESOURCE | Effect.WRITES_RESOURCE


def lower_or_call_out(scope: Scope, op: Operation) -> None:
    """Lower an op of a function, or one that `between_native_ops` lists."""
    try:
        scope.lower(op)
        scope.tally["native"] += 1
    except UnsupportedError as error:
        if isinstance(error, MisfitError) or not _may_call_out(scope, op):
            raise
        if op.type == "Identity" and isinstance(value := scope.values.get(op.inputs[0]), Foreign):
            scope.values[op.outputs[0]] = value
            return
        scope.builder.origin = op.name
        try:
            inputs = [_input(scope, tensor) for tensor in op.inputs]
        except UnsupportedError:
            raise error from None
        outputs, is_sure = _outputs(op, inputs)
        _add(scope, CallOut(op, inputs, outputs, str(error), has_sure_shapes=is_sure))
        for tensor, output in zip(op.outputs, outputs, strict=True):
            scope.values.setdefault(tensor, output)
        scope.tally["numpy"] += 1


def add_call_out(
    scope: Scope,
    op: Operation,
    results: Sequence[View],
    *,
    only_if: View | None = None,
    reason: str = "",
) -> None:
    """Have an op's kernel write these results, always or else only if a bool holds."""
    _add(scope, CallOut(op, list(map(scope.view, op.inputs)), results, reason, only_if))


@contextlib.contextmanager
def mostly_native(scope: Scope) -> Iterator[None]:
    """Refuse a loop or a branch that would spend its time calling out."""
    before = scope.tally.copy()
    yield
    added = scope.tally - before
    if added["numpy"] > _FREE_CALL_OUTS + added["native"] // _OPS_PER_CALL_OUT:
        raise UnsupportedError(f"it holds {added['numpy']} ops that have no native code")


def between_native_ops(
    operations: Sequence[Operation], left_out: Container[Operation]
) -> set[Operation]:
    """Find the plain ops without native code that would cut a region in two."""
    candidates = {op for op in operations if op in left_out and _is_plain(op)}
    if not candidates:
        return candidates
    passing = candidates | {op for op in operations if op.type in ONLY_VIEWS and op not in left_out}
    working = {op for op in operations if op not in left_out and op.type != "Const"} - passing
    after, before = set(working), set[Operation]()
    for op in operations:
        if op in passing and any(x.op in after for x in op.inputs):
            after.add(op)
    for op in reversed(operations):
        if op in working or (op in passing and op in before):
            before.update(x.op for x in op.inputs)
    found = candidates & after & before
    return found if len(found) <= _FREE_CALL_OUTS + len(working) // _OPS_PER_CALL_OUT else set()


def holds_effects(op: Operation) -> bool:
    """Whether it is a loop or a branch that may call out for an op with effects."""
    functions = (x.definition for x in op.binding.functions)
    bodies = [x.body for x in functions if isinstance(x, PreparedFunction)]
    inner = (x for body in bodies for x in body.operations())
    return any(holds_effects(x) or (is_replayable(x) and obstacle(x)) for x in inner)


def _is_plain(op: Operation) -> bool:
    """Whether it is pure, on tensors of numbers whose shapes are fixed."""
    if op.defect or not (is_built_in(op.binding.spec.name) and is_pure(op.binding)):
        return False
    # A few integers may be sizes, which only a region's inputs can supply.
    if any(x.dtype.is_integer and (x.fact.shape.size or 0) <= _MAX_SIZES for x in op.outputs):
        return False
    return all(native_type(x) and x.fact.shape.size for x in (*op.inputs, *op.outputs))


def native_type(tensor: GraphTensor) -> str | None:
    try:
        return element_type(tensor)
    except UnsupportedError:
        return None


def _may_call_out(scope: Scope, op: Operation) -> bool:
    if op.defect or any(x.dtype.is_ref for x in (*op.inputs, *op.outputs)):
        return False
    if is_pure(op.binding):
        return True
    if not (is_replayable(op) and has_kernel(op.binding.spec.name)):
        return False
    # A region locks its variables, and holds back its writes, until it ends.
    values = (x for outer in scope.enclosing() for x in outer.values.values())
    return not (effects_of(op.binding.spec) & _MAY_WAIT and any(type(x) is Cell for x in values))


def _add(scope: Scope, call_out: CallOut) -> None:
    for outer in scope.enclosing() if call_out.has_effects else ():
        outer.builder.declare_state(call_out.effects)  # So it is not hoisted from any loop.
    scope.builder.add(call_out)


def _input(scope: Scope, tensor: GraphTensor) -> View | Foreign:
    if tensor in scope.missing:
        raise UnsupportedError(scope.missing[tensor])
    if tensor.op.type == "Const" and tensor not in scope.values and not tensor.op.defect:
        array = tensor.op.attrs["value"].array
        return Foreign(array.shape, constant=array)
    if tensor in scope.empty:
        array = scope.empty[tensor].astype(tensor.dtype.numpy)
        return Foreign(array.shape, constant=array)
    value = scope.value(tensor)
    return value if isinstance(value, Foreign) else scope.view(tensor)


def _outputs(op: Operation, inputs: Sequence[View | Foreign]) -> tuple[list[View | Foreign], bool]:
    """Allocate the results whose shapes are known, and say whether all of those are certain.

    The op's shape rule sees an unusual number for each open size. Where one of these comes out,
    that size is taken to be the result's, and the run checks that it is.
    """
    marks: dict[int, int] = {}

    def marked(size: int) -> int:
        """Marks are distinct, and in the order of the example's sizes."""
        mark = 1009 * min(example_of(size), 1 << 16) + 2 * len(marks) + 211
        return marks.setdefault(size, mark) if is_open(size) else size

    stated, guessed = (
        _inferred(op, inputs, lambda size: None if is_open(size) else size),
        _inferred(op, inputs, marked),
    )
    sizes = {mark: size for size, mark in marks.items()}
    outputs: list[View | Foreign] = []
    is_sure = is_built_in(op.binding.spec.name)
    for tensor, sure, guess in zip(op.outputs, stated, guessed, strict=True):
        dims = _merged(tensor.fact.shape.dims, sure)
        dims = _merged(dims, guess and tuple(sizes.get(size or 0) for size in guess))
        known = [size for size in dims or () if size is not None and size != 0]
        if dims is not None and len(known) == len(dims) and (dtype := native_type(tensor)):
            outputs.append(allocate(dtype, known))
            is_sure &= dims == sure
        else:
            outputs.append(Foreign(dims))
    return outputs, is_sure


def _merged(first: Pattern, second: Pattern) -> Pattern:
    if first is None or second is None or len(first) != len(second):
        return second if first is None else first
    return tuple(y if x is None else x for x, y in zip(first, second, strict=True))


def _inferred(
    op: Operation, inputs: Sequence[View | Foreign], number: Callable[[int], int | None]
) -> list[Pattern]:
    """Apply an op's shape rule, with `number` to say what stands for each size."""
    facts = []
    for tensor, value in zip(op.inputs, inputs, strict=True):
        dims = value.shape if isinstance(value, View) else value.dims
        shape = Shape(None if dims is None else [x if x is None else number(x) for x in dims])
        fact = Fact(tensor.dtype, shape, tensor.fact.contents)
        if tensor.op.type == "Const":
            fact = tensor.fact
        elif isinstance(value, View) and value.is_constant and value.size <= _MAX_SIZES:
            fact = Fact.of_array(value.read(), tensor.dtype)
        elif isinstance(value, View) and (held := sizes_in(value)) is not None:
            numbers = [number(size) for size in held.flat]
            if None not in numbers:
                array = np.array(numbers, tensor.dtype.numpy).reshape(held.shape)
                fact = Fact.of_array(array, tensor.dtype)
        facts.append(fact)
    try:
        return [fact.shape.dims for fact in infer(op.binding, facts)]
    except Error:
        return [None] * len(op.outputs)
