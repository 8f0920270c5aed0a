"""The lists that pass through loops and branches."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence

from ....function.bodies import body_of
from ....graph.body import Body
from ....graph.operation import Operation
from ....schemas import dtypes
from ..builder import Builder
from ..memory import UnsupportedError, View, allocate
from ..sizes import maximum
from .counts import as_view, combined, require_within_limit
from .handles import Count, Handle, Items
from .history import History
from .lists import (
    array_of,
    blank,
    growable,
    is_last_use,
    leading_rows,
    like,
    merged,
    reads_elements,
    writable,
)
from .scope import Lowered, Scope
from .turns import Turns, source_of

_SHRINKING = ("TensorListPopBack", "TensorListResize")


def _grows(op: Operation) -> bool:
    return op.type == "TensorListPushBack" or bool(op.attrs.get("resize_if_index_out_of_bounds"))


def _changes(body: Body, position: int) -> Iterator[Operation]:
    """Yield the operations by which a body may make one of its lists."""
    pending, seen = [body.outputs[position]], set(body.inputs)
    while pending:
        if (tensor := pending.pop()) in seen:
            continue
        seen.add(tensor)
        yield (op := tensor.op)
        inputs = op.inputs[:1] if op.type.startswith("TensorList") else op.inputs
        pending += [x for x in inputs if x.dtype is dtypes.variant]
        for name, function in zip(op.attrs, op.attrs.values(), strict=True):
            for each in function if name == "branches" else (function,):
                if name in ("body", "branches", "then_branch", "else_branch"):
                    yield from _changes(body_of(each, op.graph.library), tensor.index)


class LoopLists:
    """A loop's variables that are lists.

    One that gains an element in each turn is a column of the loop's history, and one that loses
    an element in each turn is only read. Any other is updated in place.
    """

    def __init__(self, scope: Scope, op: Operation, test: Body, body: Body, turns: Turns) -> None:
        self._scope, self._op, self._body, self._turns = scope, op, body, turns
        self._initial = {
            position: handle
            for position, handle in enumerate(map(scope.value, op.inputs))
            if isinstance(handle, Handle) and op.inputs[position].dtype is dtypes.variant
            if body.outputs[position] is not body.inputs[position]
        }
        self._direct = {
            position: made.op
            for position in self._initial
            if not (made := source_of(body.outputs[position], body)).index
            if made.op.inputs[:1] == (body.inputs[position],)
            and not test.inputs[position].consumers
        }
        self._popped = [n for n, x in self._direct.items() if x.type == "TensorListPopBack"]
        self._appended: dict[int, Operation] = {}
        self._in_place: dict[int, Handle] = {}
        self._columns: dict[int, Items] = {}
        self._history: History | None = None
        self.keeps_lists: History | None = None
        """The history, if it holds lists. Inner loops must then not reuse their rows."""
        self.descending: dict[View, Count] = {}
        """The index that each turn pops from, and the end of that list before the loop."""

    @property
    def wants_count(self) -> bool:
        """Whether much is gained if the number of turns is a size."""
        return bool(self._popped) or any(map(_grows, self._direct.values()))

    @property
    def postponed(self) -> list[Operation]:
        """The operations that `end_turn` stands for."""
        body, postponed = self._body, []
        for position, op in self._appended.items():
            tensor = body.outputs[position]
            while tensor.op is not op:
                postponed.append(tensor.op)
                tensor = tensor.op.inputs[0]
        return [*self._appended.values(), *postponed]

    @property
    def has_pushes(self) -> bool:
        return any(op.type == "TensorListPushBack" for op in self._appended.values())

    def holds(self, position: int) -> bool:
        return position in self._initial

    def prepare(self, inner: Builder) -> None:
        """Make room, before the loop. The number of turns must have been planned."""
        scope, outer = self._scope, self._scope.history
        for position, op in self._direct.items():
            if self._appends(position, op, is_nested=outer is not None):
                self._appended[position] = op
        if self._appended:
            self._history = History(scope, self._turns, outer)
            if any(op.inputs[-1].dtype is dtypes.variant for op in self._appended.values()):
                self.keeps_lists = self._history
        for position in [x for x in self._initial if x not in (*self._appended, *self._popped)]:
            changes = list(_changes(self._body, position))
            grows = any(map(_grows, changes))
            handle = (growable if grows else writable)(scope, self._op, self._op.inputs[position])
            if grows or any(op.type in _SHRINKING for op in changes):
                inner.declare_state(end := allocate("int32", ()))
                handle = handle._replace(end=scope.builder.copy(as_view(handle.end), end))
            if handle.items.array:
                inner.declare_state(handle.items.array)
            self._in_place[position] = handle

    def _appends(self, position: int, op: Operation, is_nested: bool) -> bool:
        """Whether an operation sets element n of a new list in turn n, and nothing reads it."""
        handle, body, planned = self._initial[position], self._body, self._turns.planned
        variable, result = body.inputs[position], op.outputs[0]
        is_read = any(x is not op and reads_elements(x, variable) for x in variable.consumers)
        is_read |= variable in body.outputs or op.inputs.count(variable) > 1
        while result is not body.outputs[position] and len(result.consumers) == 1:
            result = result.consumers[0].outputs[0]
        is_read |= bool(result.consumers) or body.outputs.count(result) != 1
        if is_read or not handle.items.is_blank:
            return False
        if op.type == "TensorListPushBack":
            return handle.end == 0
        counters = [body.inputs[x] for x in self._turns.counters]
        if op.type != "TensorListSetItem" or op.inputs[1] not in counters or is_nested:
            return False
        return handle.end == 0 if _grows(op) else planned is not None and handle.end == planned

    def start_turn(self, body: Scope) -> None:
        """Give the variables their values."""
        turns, inputs = self._turns, self._body.inputs
        if self._history:
            self._history.start_turn(body)
        body.values.update({inputs[n]: handle for n, handle in self._in_place.items()})
        for position in self._popped:
            handle = self._initial[position]
            end = combined(body, "Sub", handle.end, turns.number)
            body.values[inputs[position]] = handle._replace(end=end)
            self.descending[as_view(combined(body, "Sub", end, 1))] = handle.end
        for position, op in self._appended.items():
            handle = self._initial[position]
            items = like(body, handle.items, handle.items.rows)
            items.is_shared = items.is_opaque = True
            body.values[inputs[position]] = Handle(
                items, 0, turns.number if _grows(op) else handle.end
            )

    def keep(self, body: Scope, variables: Mapping[View, View]) -> None:
        """Store this turn's elements, while the loop's variables have their old values."""
        if self._history is None:
            return
        order = {tensor: number for number, tensor in enumerate(body.values)}
        elements = {position: op.inputs[-1] for position, op in self._appended.items()}
        self._history.keep(
            body, sorted(elements.values(), key=lambda x: order.get(x, 0)), variables
        )
        for position, tensor in elements.items():
            self._columns[position] = self._history.items(tensor, self._initial[position].items)

    def end_turn(self, body: Scope) -> list[tuple[View, View]]:
        """Return the copies that give the lists that are updated in place their next values."""
        copies = []
        for position, before in self._in_place.items():
            after, items = body.value(self._body.outputs[position]), before.items
            if not isinstance(after, Handle) or after.version != after.items.version:
                raise UnsupportedError("it returns a tensor list that was since written")
            if isinstance(before.end, View) and before.end != self._initial[position].end:
                copies.append((as_view(after.end), before.end))
            elif after.end != before.end:
                raise UnsupportedError("the length of one of its lists varies")
            if after.items is not items:
                shape = merged(items.element_shape, after.items.element_shape)
                source = leading_rows(body, after, shape)
                if source.shape[0] != items.rows:
                    raise UnsupportedError("it does not update a tensor list in place")
                copies.append((source, array_of(body, items, source.dtype, shape)))
                items.version += 1
            self._in_place[position] = before._replace(version=items.version)
        return copies

    def for_test(self, values: Sequence[Lowered]) -> list[Lowered]:
        return [self._in_place.get(position, value) for position, value in enumerate(values)]

    def finish(self) -> dict[int, Handle]:
        """Return the lists' last values. It follows the loop."""
        scope, total = self._scope, self._turns.total if self._popped else 0
        results = dict(self._in_place)
        for position in self._popped:
            handle = self._initial[position]
            results[position] = handle._replace(end=combined(scope, "Sub", handle.end, total))
        if history := self._history:
            end = history.finish()
            for position, items in self._columns.items():
                if self._appended[position].type == "TensorListPushBack":
                    require_within_limit(scope, self._turns.total, items.limit)
                results[position] = Handle(items, 0, end, history.start)
        return results


class BranchLists:
    """The lists that a branch takes and gives. Each arm starts from the same versions."""

    def __init__(self, scope: Scope, op: Operation) -> None:
        self._scope = scope
        self._versions: dict[Items, int] = {}
        self._latest: dict[Items, int] = {}
        self._counts: dict[Hashable, View] = {}
        for tensor in op.inputs:
            if isinstance(handle := scope.value(tensor), Handle):
                items = handle.items
                if tensor.dtype is not dtypes.variant:
                    raise UnsupportedError("it takes a TensorArray")
                items.is_shared |= not is_last_use(scope, op, tensor)
                self._versions[items] = self._latest[items] = items.version

    def end_arm(self, results: Sequence[Lowered | None]) -> None:
        if any(isinstance(x, Handle) and x.version != x.items.version for x in results):
            raise UnsupportedError("it returns a tensor list that was since written")
        for items, version in self._versions.items():
            self._latest[items] = max(self._latest[items], items.version)
            items.version = version

    def finish(self) -> None:
        for items, version in self._latest.items():
            items.version = version

    def joined(self, arms: Sequence[Scope], values: Sequence[Lowered]) -> Handle:
        """Make one list of those that the arms give. It follows `finish`."""
        scope, handles = self._scope, [x for x in values if isinstance(x, Handle)]
        filled = [x for x in handles if not (x.items.is_blank and x.end == 0)] or handles
        if len(handles) < len(values) or any(
            x.items.dtype != filled[0].items.dtype for x in filled
        ):
            raise UnsupportedError("its branches give different kinds of lists")
        start = self.count(arms, tuple(x.start for x in handles))
        end, first = self.count(arms, tuple(x.end for x in handles)), filled[0].items
        if not first.is_blank and all(x.items is first for x in filled):
            return Handle(first, first.version, end, start)
        items = like(scope, first, functools.reduce(maximum, (x.items.rows for x in filled)))
        items.element_shape = functools.reduce(merged, (x.items.element_shape for x in filled))
        if all(x.items.is_blank for x in filled):
            return blank(scope, items, end)
        for arm, handle in zip(arms, handles, strict=True):
            if handle in filled:
                source = leading_rows(arm, handle, items.element_shape)
                items.array = items.array or allocate(items.dtype, (items.rows, *source.shape[1:]))
                scope.builder.declare_state(items.array)
                arm.builder.copy(source, items.array.sliced(0, 0, source.shape[0]))
        return Handle(items, 0, end)

    def count(self, arms: Sequence[Scope], counts: tuple[Count, ...]) -> Count:
        """Make one count of those that the arms give."""
        if len(set(counts)) == 1:
            return counts[0]
        if (key := (*arms, *counts)) not in self._counts:
            self._counts[key] = result = allocate("int32", ())
            for arm, count in zip(arms, counts, strict=True):
                arm.builder.copy(as_view(count), result)
        return self._counts[key]
