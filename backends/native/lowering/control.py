"""Assertions, and loops and branches, whose functions are lowered in place."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....function.bodies import body_of
from ....graph.body import Body
from ....graph.branching import LOOPS, chosen_branch
from ....graph.operation import Operation
from ....schemas import dtypes
from ..builder import Builder
from ..expressions import Apply, Literal, Load, apply
from ..formulas import cast_to
from ..kernels.call_out import Foreign
from ..kernels.check import Check
from ..kernels.control import Branch, Loop
from ..memory import MisfitError, UnsupportedError, View, allocate, sizes_in
from ..sizes import same_shape
from .call_outs import lower_or_call_out
from .cells import BranchCells, Cell, LoopCells
from .in_place import LoopVariables
from .lists import writable
from .scope import Handle, Lowered, Scope, rule

_MAX_NESTING = 16


def _call(
    builder: Builder,
    body: Body,
    arguments: Sequence[Lowered],
    outer: Scope,
    variables: LoopVariables | None = None,
) -> list[Lowered]:
    operations = variables.operations if variables else body.operations()
    scope = Scope(builder, operations, body.outputs, outer, variables)
    if scope.depth > _MAX_NESTING:
        raise UnsupportedError("its functions are nested too deeply")
    scope.values.update(zip(body.inputs, arguments, strict=True))
    for op in operations:
        try:
            if op.type != "Const":
                lower_or_call_out(scope, op)
        except UnsupportedError as error:
            raise UnsupportedError(f"it holds {op.type} {op.name!r}: {error}") from None
    return [scope.value(tensor) for tensor in body.outputs]


def _store_truth(builder: Builder, value: Lowered, result: View) -> View:
    if not isinstance(value, View) or value.rank:
        raise UnsupportedError("its condition is not a scalar")
    return builder.compute(Apply(cast_to("bool"), [Load(value)]), result)


def _require_like(value: Lowered, model: View) -> View:
    is_alike = isinstance(value, View) and value.dtype == model.dtype
    if not (isinstance(value, View) and is_alike and same_shape(value.shape, model.shape)):
        raise UnsupportedError("the shape of one of its values varies")
    return value


@rule("Assert")
def _assert(scope: Scope, op: Operation) -> list[Lowered]:
    condition = scope.view(op.inputs[0])
    if condition.rank:
        raise MisfitError("its condition is not a scalar")
    known = condition.read() if condition.is_constant else sizes_in(condition)
    if known is None or not known.item():  # One that sizes decide leaves a guard.
        scope.builder.add(Check(condition))
    return []


@rule("CheckNumerics", "CheckNumericsV2")
def _check_numerics(scope: Scope, op: Operation) -> View:
    view, builder = scope.view(op.inputs[0]), scope.builder
    is_finite = builder.compute(apply("IsFinite", Load(view)), allocate("bool", view.shape))
    rows = builder.reduce(is_finite.reshaped([view.size]), [0], "LogicalAnd")
    builder.add(Check(rows.reshaped(())))
    return view


@rule(*LOOPS)
def _while(scope: Scope, op: Operation) -> list[Lowered]:
    test, body = (body_of(op.attrs[name], op.graph.library) for name in ("cond", "body"))
    outer, inner = scope.builder, Builder(scope.builder.target, scope.builder)
    values = [scope.value(tensor) for tensor in op.inputs]
    cells = LoopCells(test, body, values, outer, inner)
    values = cells.inside(values)
    state: dict[int, View] = {}
    variables = LoopVariables(body)
    for position, initial in enumerate(values):
        changes = body.outputs[position] is not body.inputs[position]
        if isinstance(initial, Handle):
            if changes and op.inputs[position].dtype is dtypes.variant:
                values[position] = initial = writable(scope, op.inputs[position])
            items = initial.items
            for array in filter(None, (items.marks, None if items.is_shared else items.array)):
                inner.declare_state(array)
        elif changes and isinstance(initial, View):
            values[position] = state[position] = variables.allocate(position, initial)
            inner.declare_state(state[position])
            outer.copy(initial, state[position])
    proceed = allocate("bool", ())
    inner.declare_state(proceed)
    _store_truth(outer, _call(outer, test, values, scope)[0], proceed)

    results = cells.end_turn(values, _call(inner, body, values, scope, variables))
    for position, (before, after) in enumerate(zip(values, results, strict=True)):
        if isinstance(before, Foreign) and after is not before:
            raise UnsupportedError("it changes a value that only numpy can hold")
        if isinstance(before, Handle):
            if after != Handle(before.items, before.items.version):
                raise UnsupportedError("it does not update a tensor list in place")
            values[position] = after
    # Every new value is read before any variable is overwritten.
    held = {view.buffer for view in state.values()}
    updates = [(_require_like(results[n], variable), variable) for n, variable in state.items()]
    updates = [(new, variable) for new, variable in updates if new != variable]
    safe = [(inner.contiguous(new) if new.buffer in held else new, old) for new, old in updates]
    for new, variable in safe:
        inner.copy(new, variable)
    _store_truth(inner, _call(inner, test, values, scope)[0], proceed)
    outer.add(Loop(proceed, inner.steps, inner.state))
    return cells.outside(values)


@rule("If", "StatelessIf", "Case", "StatelessCase")
def _choose(scope: Scope, op: Operation) -> list[Lowered]:
    outer = scope.builder
    selector, passed = scope.view(op.inputs[0]), [(scope.value(x), x) for x in op.inputs[1:]]
    arguments = [
        value if isinstance(value, Cell | Foreign) else scope.view(x) for value, x in passed
    ]
    if not selector.rank and (sizes := sizes_in(selector)) is not None:
        # A choice that sizes decide is made by a guard, so its arms may differ in shape.
        choice = int(sizes.item()) if "branches" in op.attrs else bool(sizes.item())
        function = chosen_branch(op.binding, np.array(choice, selector.dtype))
        return _call(outer, body_of(function, op.graph.library), arguments, scope)
    if "branches" in op.attrs:
        functions = op.attrs["branches"]
        given, last = Load(selector.reshaped(())), Literal("int32", len(functions) - 1)
        negative = apply("Less", given, Literal("int32", 0))
        index = apply("SelectV2", negative, last, apply("Minimum", given, last))
    else:
        functions = op.attrs["else_branch"], op.attrs["then_branch"]
        index = Apply(cast_to("int32"), [Load(_store_truth(outer, selector, allocate("bool", ())))])
    arms, results = [], list[View]()
    bodies = [body_of(function, op.graph.library) for function in functions]
    cells = BranchCells(bodies, arguments, outer)
    for body in bodies:
        arm = Builder(outer.target)
        values = _call(arm, body, cells.start_arm(arguments), scope)
        results = results or [allocate(x.dtype, x.shape) for x in values if isinstance(x, View)]
        for value, result in zip(values, results, strict=True):
            arm.copy(_require_like(value, result), result)
        cells.end_arm(arm)
        arms.append(arm.steps)
    cells.finish()
    outer.add(Branch(outer.compute(index, allocate("int32", ())), arms))
    return list(results)
