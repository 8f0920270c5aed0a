"""While loops, whose functions are lowered in place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ....function.bodies import body_of
from ....graph.branching import LOOPS
from ....graph.operation import Operation
from ....schemas import dtypes
from ....schemas.machine import memory_bytes
from ..builder import Builder
from ..kernels.call_out import Foreign
from ..kernels.control import Loop
from ..memory import UnsupportedError, View, allocate
from ..sizes import estimate
from .accumulation import Accumulators
from .cells import LoopCells
from .control import lower_function, lower_operations, open_function, require_like, store_truth
from .counts import as_view
from .handles import Handle
from .in_place import LoopVariables
from .loop_lists import LoopLists
from .scope import Lowered, Scope, rule
from .turns import Turns


@rule(*LOOPS)
def _while(scope: Scope, op: Operation) -> list[Lowered]:
    test, body = (body_of(op.attrs[name], op.graph.library) for name in ("cond", "body"))
    outer, inner = scope.builder, Builder(scope.builder.target, scope.builder)
    values = [scope.value(tensor) for tensor in op.inputs]
    cells = LoopCells(test, body, values, outer, inner)
    values = cells.inside(values)
    variables, turns = LoopVariables(body), Turns(body, values, outer, inner)
    lists = LoopLists(scope, op, test, body, turns)
    state: dict[int, View] = {}
    for position, initial in enumerate(values):
        if position in turns.counters:
            values[position] = turns.number
        elif isinstance(initial, View) and body.outputs[position] is not body.inputs[position]:
            values[position] = state[position] = variables.allocate(position, initial)
            inner.declare_state(state[position])
            outer.copy(initial, state[position])
        elif isinstance(initial, Handle) and op.inputs[position].dtype is dtypes.resource:
            items = initial.items
            for array in filter(None, (items.marks, None if items.is_shared else items.array)):
                inner.declare_state(array)
    proceed = allocate("bool", ())
    inner.declare_state(proceed)
    tested = lower_function(outer, test, values, scope)
    store_truth(outer, tested.value(test.outputs[0]), proceed)
    turns.plan(op, scope, test, tested, lists.wants_count)
    if lists.wants_count and _might_fill_memory(turns.planned or 0, state.values()):
        turns.planned = None  # Its lists then grow as far as the limits allow, and no further.
    lists.prepare(inner)
    sums = Accumulators(test, body, turns)

    postponed = [*sums.postponed, *lists.postponed]
    variables.postpone(postponed)
    if lists.has_pushes:  # What they keep is stored at the end of the turn.
        variables.retain({view.buffer for view in state.values()})
    turn = open_function(inner, body, values, scope, variables)
    turn.history = lists.keeps_lists
    lists.start_turn(turn)
    sums.start_turn(turn)
    lower_operations(turn, variables.operations[: len(variables.operations) - len(postponed)])
    sums.end_turn(turn, lists.descending)
    following = {x: require_like(turn.value(body.outputs[n]), x) for n, x in state.items()}
    lists.keep(turn, following)
    updates = [(new, old) for old, new in following.items()] + lists.end_turn(turn)
    for position, before in enumerate(values):
        is_kept = isinstance(before, Foreign | Handle) and not lists.holds(position)
        if is_kept and turn.value(body.outputs[position]) != before:
            raise UnsupportedError("it changes a handle, or a value that only numpy can hold")
    others = [turn.values.get(tensor, values[n]) for n, tensor in enumerate(body.outputs)]
    sources = cells.end_turn(
        [*values, *[None] * len(updates)], [*others, *(new for new, _ in updates)]
    )
    _update(inner, sources[len(values) :], [old for _, old in updates])
    turns.advance()
    tested = lower_function(inner, test, lists.for_test(values), scope)
    store_truth(inner, tested.value(test.outputs[0]), proceed)
    scope.enter(op)
    outer.add(Loop(proceed, inner.steps, inner.state))

    for position in turns.counters:
        values[position] = as_view(turns.total)
    for position, variable in state.items():
        values[position] = sums.finish(scope, position, variable)
    for position, handle in lists.finish().items():
        values[position] = handle
    return cells.outside(values)


def _might_fill_memory(count: int, variables: Iterable[View]) -> bool:
    return estimate(count) * sum(view.nbytes for view in variables) > memory_bytes() / 2


def _update(builder: Builder, sources: Sequence[View], variables: Sequence[View]) -> None:
    """Copy the next values to the variables. Each is read before any is overwritten."""
    held = {view.buffer for view in variables}
    changed = [(new, old) for new, old in zip(sources, variables, strict=True) if new != old]
    safe = [(builder.contiguous(new) if new.buffer in held else new, old) for new, old in changed]
    for new, variable in safe:
        builder.copy(new, variable)
