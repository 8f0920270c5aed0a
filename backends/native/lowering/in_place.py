"""Decide which updates of a loop's variables, such as a cache of keys, need no copy."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence

from ....graph.body import Body
from ....graph.operation import GraphTensor, Operation, known_value
from ..memory import Buffer, View, allocate

UPDATES = ("XlaDynamicUpdateSlice", "TensorScatterUpdate")
_READ_NO_ELEMENTS = ("Shape", "Size", "Rank")


class LoopVariables:
    """The memory of a loop's variables, and the order in which its body is lowered."""

    def __init__(self, body: Body) -> None:
        self._body, self._outputs = body, set(body.outputs)
        self._views: set[View] = set()
        self._readers: dict[GraphTensor, list[Operation]] = {}
        operations = with_list_reads_first(body.operations())
        for op in operations:
            for tensor in op.inputs if op.type not in _READ_NO_ELEMENTS else ():
                self._readers.setdefault(tensor, []).append(op)
        self.operations = _with_final_updates_last(operations)
        self._positions = {op: position for position, op in enumerate(self.operations)}
        self.appended: dict[Operation, View] = {}
        """For concatenations that start with a variable, it and the room that follows it."""

    def postpone(self, operations: Sequence[Operation]) -> None:
        """Move operations, whose results only the next turn reads, to the end."""
        last = set(operations)
        self.operations.sort(key=last.__contains__)
        self._positions = {op: position for position, op in enumerate(self.operations)}

    def retain(self, buffers: Container[Buffer]) -> None:
        """Let no update overwrite these, which are read later than the graph shows."""
        self._views = {view for view in self._views if view.buffer not in buffers}

    def allocate(self, position: int, initial: View) -> View:
        """Make room for a variable, and for what the body appends to it before it updates it."""
        shape, uses = list(initial.shape), list(self._appends(position, initial.rank))
        for _, _, axis, extra in uses[:1]:
            shape[axis] += extra
        roomy = view = allocate(initial.dtype, shape)
        for concat, item, axis, _ in uses:
            if axis == uses[0][2]:
                self.appended[concat] = roomy.item(*item) if item else roomy
                view = roomy.sliced(axis, 0, initial.shape[axis])
        self._views.add(view)
        return view

    def _appends(
        self, position: int, rank: int
    ) -> Iterator[tuple[Operation, tuple[int, int] | None, int, int]]:
        """Yield each concatenation, the item of the variable that it extends, where and how far."""
        variable, last = self._body.inputs[position], self._body.outputs[position]
        while last.op.type == "Identity" and last not in self._body.inputs:
            last = last.op.inputs[0]
        if last.op.type not in UPDATES:
            return
        if found := self._append_to(variable, rank):
            yield found[0], None, *found[1:]
            return
        # Keys and values often share one variable.
        for unpack in [op for op in self._readers.get(variable, ()) if op.type == "Unpack"][:1]:
            outer = unpack.attrs["axis"] % rank
            for number, item in enumerate(unpack.outputs):
                if found := self._append_to(item, rank - 1):
                    concat, axis, extra = found
                    yield concat, (outer, number), axis + (axis >= outer), extra

    def _append_to(self, tensor: GraphTensor, rank: int) -> tuple[Operation, int, int] | None:
        for op in self._readers.get(tensor, ()):
            if op.type == "ConcatV2" and op.inputs[0] is tensor and rank:
                if (known := known_value(op.inputs[-1])) is None:
                    return None
                axis, shapes = known.item() % rank, [x.fact.shape for x in op.inputs[1:-1]]
                # A length that is not stated is likely that of one token.
                return op, axis, sum((x.rank == rank and x[axis]) or 1 for x in shapes)
        return None

    def may_overwrite(
        self, op: Operation, view: View, values: Iterable[tuple[GraphTensor, View]]
    ) -> bool:
        """Whether a view is a variable whose memory nothing after this operation reads."""
        if view not in self._views:
            return False
        aliases = [tensor for tensor, other in values if other.buffer is view.buffer]
        readers = (reader for tensor in aliases for reader in self._readers.get(tensor, ()))
        is_last = all(self._positions[reader] <= self._positions[op] for reader in readers)
        return is_last and self._outputs.isdisjoint(aliases)


def with_list_reads_first(operations: Sequence[Operation]) -> list[Operation]:
    """Read a list before it is written, where the index is ready, so that it needs no copy."""
    pending, order = set(operations), []
    for op in operations:
        lists = (tensor for tensor in op.inputs if tensor.dtype.is_handle)
        reads = [x for items in lists for x in items.consumers if x.type == "TensorListGetItem"]
        for each in (*reads, op):
            sources = (x.op for x in each.inputs if x.op.type != "Const")
            if each in pending and (each is op or pending.isdisjoint(sources)):
                pending.remove(each)
                order.append(each)
    return order


def _with_final_updates_last(operations: list[Operation]) -> list[Operation]:
    """Postpone the updates that only the next turn reads, until the old values are dead."""
    needed_sooner: set[Operation] = set()
    for op in reversed(operations):
        if op in needed_sooner or op.type not in (*UPDATES, "Identity"):
            needed_sooner.update([op, *(tensor.op for tensor in op.inputs)])
    return sorted(operations, key=lambda op: op not in needed_sooner)
