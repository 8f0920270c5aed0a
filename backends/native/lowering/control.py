"""Assertions, and branches, whose functions are lowered in place."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....function.bodies import body_of
from ....graph.body import Body
from ....graph.branching import chosen_branch
from ....graph.operation import Operation
from ..builder import Builder
from ..expressions import Apply, Literal, Load, apply
from ..formulas import cast_to
from ..kernels.check import Check
from ..kernels.control import Branch
from ..memory import MisfitError, UnsupportedError, View, allocate, sizes_in
from ..sizes import same_shape
from .call_outs import lower_or_call_out
from .cells import BranchCells
from .handles import Handle, Residual
from .in_place import LoopVariables, with_list_reads_first
from .loop_lists import BranchLists
from .residuals import find_dummies, use_residuals, with_real_zeros
from .scope import Lowered, Scope, rule

_MAX_NESTING = 16


def open_function(
    builder: Builder,
    body: Body,
    arguments: Sequence[Lowered],
    outer: Scope,
    variables: LoopVariables | None = None,
) -> Scope:
    """Make the scope of a function that is lowered in place."""
    operations = variables.operations if variables else body.operations()
    scope = Scope(builder, operations, body.outputs, outer, variables)
    if scope.depth > _MAX_NESTING:
        raise UnsupportedError("its functions are nested too deeply")
    scope.values.update(zip(body.inputs, arguments, strict=True))
    return scope


def lower_operations(scope: Scope, operations: Sequence[Operation]) -> None:
    for op in operations:
        try:
            if op.type != "Const":
                use_residuals(scope, op)
                lower_or_call_out(scope, op)
        except UnsupportedError as error:
            raise UnsupportedError(f"it holds {op.type} {op.name!r}: {error}") from None


def lower_function(
    builder: Builder, body: Body, arguments: Sequence[Lowered], outer: Scope
) -> Scope:
    scope = open_function(builder, body, arguments, outer)
    lower_operations(scope, with_list_reads_first(body.operations()))
    return scope


def store_truth(builder: Builder, value: Lowered, result: View) -> View:
    if not isinstance(value, View) or value.rank:
        raise UnsupportedError("its condition is not a scalar")
    return builder.compute(Apply(cast_to("bool"), [Load(value)]), result)


def require_like(value: Lowered, model: View) -> View:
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


@rule("If", "StatelessIf", "Case", "StatelessCase")
def _choose(scope: Scope, op: Operation) -> list[Lowered]:
    outer = scope.builder
    selector, arguments = scope.view(op.inputs[0]), [scope.value(x) for x in op.inputs[1:]]
    lists = BranchLists(scope, op)
    if not selector.rank and (sizes := sizes_in(selector)) is not None:
        # A choice that sizes decide is made by a guard, so its arms may differ in shape.
        choice = int(sizes.item()) if "branches" in op.attrs else bool(sizes.item())
        function = chosen_branch(op.binding, np.array(choice, selector.dtype))
        body = body_of(function, op.graph.library)
        return list(map(lower_function(outer, body, arguments, scope).value, body.outputs))
    if "branches" in op.attrs:
        functions = op.attrs["branches"]
        given, last = Load(selector.reshaped(())), Literal("int32", len(functions) - 1)
        negative = apply("Less", given, Literal("int32", 0))
        index = apply("SelectV2", negative, last, apply("Minimum", given, last))
    else:
        functions = op.attrs["else_branch"], op.attrs["then_branch"]
        index = Apply(cast_to("int32"), [Load(store_truth(outer, selector, allocate("bool", ())))])
    bodies = [body_of(function, op.graph.library) for function in functions]
    cells, arms, rows = BranchCells(bodies, arguments, outer), [], []
    dummies = find_dummies(scope, op, bodies)
    for body in bodies:
        arms.append(lower_function(outer.for_arm(), body, cells.start_arm(arguments), scope))
        outputs = enumerate(body.outputs)
        rows.append([None if (body, n) in dummies else arms[-1].value(x) for n, x in outputs])
        cells.end_arm(arms[-1].builder)
        lists.end_arm(rows[-1])
    cells.finish()
    lists.finish()
    columns = enumerate(zip(*rows, strict=True))
    results = [_joined(lists, arms, with_real_zeros(arms, n, values)) for n, values in columns]
    scope.enter(op)
    number = outer.compute(index, allocate("int32", ()))
    outer.add(Branch(number, [arm.builder.steps for arm in arms]))
    return results


def _joined(lists: BranchLists, arms: Sequence[Scope], values: Sequence[Lowered | None]) -> Lowered:
    """Have each arm write its value to one result. None stands for a dummy."""
    pairs = zip(arms, values, strict=True)
    real = {arm: x.value if isinstance(x, Residual) else x for arm, x in pairs if x is not None}
    if isinstance(result := next(iter(real.values())), Handle):
        result = lists.joined(list(real), list(real.values()))
    elif not isinstance(result, View):
        raise UnsupportedError("it returns a variable, or a value that only numpy can hold")
    elif result.buffer.contents is None or len(set(real.values())) > 1:
        result = allocate(result.dtype, result.shape)
        for arm, value in real.items():
            arm.builder.copy(require_like(value, result), result)
    flags = tuple(x.is_real if isinstance(x, Residual) else int(x is not None) for x in values)
    is_plain = not any(x is None or isinstance(x, Residual) for x in values)
    return result if is_plain else Residual(result, lists.count(arms, flags))
