"""In-place edits of one operation. Each updates the facts downstream, or changes nothing."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..opdefs.binding import Binding, bind_node, coerce_attrs
from ..opdefs.failures import INPUT_FAULTS
from ..opdefs.rules import attrs_of_rule
from ..schemas import dtypes
from ..schemas.attrs import Attrs, attr_key
from ..schemas.errors import Error, InvalidArgumentError, OutOfRangeError
from .inference import (
    infer_node,
    is_well_connected,
    may_set_shapes,
    refines,
    shown_fact,
    try_infer,
    update_facts,
)
from .order import PLACEHOLDERS, is_back_edge, reaches

if TYPE_CHECKING:
    from .operation import GraphTensor, Operation

COLOCATION = "_class"


class Snapshot(NamedTuple):
    """What an edit may change of an operation."""

    op: Operation
    binding: Binding
    inputs: tuple[GraphTensor, ...]
    control_inputs: tuple[Operation, ...]
    device: str
    defect: Error | None
    is_as_loaded: bool


def undo(snapshots: Sequence[Snapshot]) -> list[Operation]:
    """Take back edits, and return the operations that must then be inferred again."""
    changed = []
    for op, binding, inputs, controls, device, defect, is_as_loaded in reversed(snapshots):
        if binding.key != op.binding.key or defect or not _are_same(inputs, op.inputs):
            changed.append(op)
        op.graph.nodes.rewire(op, inputs, controls)
        op.binding, op.device, op.defect, op.is_as_loaded = binding, device, defect, is_as_loaded
    return changed


def _log(op: Operation) -> None:
    if (log := op.graph.nodes.undo_log) is not None:
        wiring = op.inputs, op.control_inputs
        log.append(Snapshot(op, op.binding, *wiring, op.device, op.defect, op.is_as_loaded))


def with_sorted_colocation(attrs: Attrs) -> Attrs:
    """The same attrs, with the colocation list sorted and distinct, or absent if it is empty."""
    entries = attrs.get(COLOCATION)
    if not isinstance(entries, list | tuple):
        return attrs
    rest = {name: value for name, value in attrs.items() if name != COLOCATION}
    return {**rest, COLOCATION: tuple(sorted(set(entries)))} if entries else rest


def set_attr(op: Operation, name: str, value: Any) -> None:
    try:
        spec = op.graph.library.get_spec(op.type)
        given = coerce_attrs(spec, {name: value})
    except Error as error:
        raise op.failure(error) from None
    _rebuild(op, with_sorted_colocation({**op.binding.attrs, **given}), op.inputs)


def colocate(op: Operation, other: Operation) -> None:
    _check_same_graph(op, [other])
    set_attr(op, COLOCATION, (*op.attrs.get(COLOCATION, ()), f"loc:@{other.name}"))


def set_device(op: Operation, device: str) -> None:
    if not isinstance(device, str):
        raise op.failure(InvalidArgumentError(f"a device is a name, not {device!r}"))
    _log(op)
    op.device = device
    op.graph.nodes.note_edit(op)


def update_input(op: Operation, index: int, tensor: Any) -> None:
    if not 0 <= index < len(op.inputs):
        raise op.failure(OutOfRangeError(f"has no input {index}"))
    _check_same_graph(op, [tensor])
    old = op.inputs[index]
    if not op.defect and not old.fact.shape.is_compatible_with(tensor.fact.shape):
        problem = f"cannot read {tensor.describe()} in place of shape {old.shape}"
        raise op.failure(InvalidArgumentError(problem))
    if not is_back_edge(tensor.op, op):
        _check_no_cycle(op, [tensor.op])
    reshapes = not refines(shown_fact(tensor), shown_fact(old)) or may_set_shapes(old, op)
    inputs = (*op.inputs[:index], tensor, *op.inputs[index + 1 :])
    _rebuild(op, op.binding.attrs, inputs, reshapes)


def set_control_inputs(op: Operation, sources: Sequence[Any]) -> None:
    _check_same_graph(op, sources)
    controls = tuple(dict.fromkeys(getattr(source, "op", source) for source in sources))
    _check_no_cycle(op, controls)
    _log(op)
    op.graph.nodes.rewire(op, op.inputs, controls)
    if op.defect:
        try:
            _rebuild(op, op.binding.attrs, op.inputs)
        except Error:
            return  # It has another defect besides.


def _check_same_graph(op: Operation, sources: Iterable[Any]) -> None:
    for source in sources:
        if getattr(source, "graph", None) is not op.graph:
            raise op.failure(InvalidArgumentError(f"{source!r} is not part of its graph"))


def _check_no_cycle(op: Operation, sources: Iterable[Operation]) -> None:
    for source in sources:
        if reaches(source, op):
            raise op.failure(InvalidArgumentError(f"reading {source.name!r} would close a cycle"))


def _rebuild(
    op: Operation, attrs: Attrs, inputs: tuple[GraphTensor, ...], reshapes: bool = False
) -> None:
    """Bind and infer again. An edit that makes a defective node sound clears its defect."""
    graph = op.graph
    try:
        binding = bind_node(graph.library.get_spec(op.type), attrs)
        _check(op, binding, inputs)
        with graph.transaction():
            for function in binding.functions:
                if function.definition:
                    graph.library.add(function.definition)
    except INPUT_FAULTS as exception:
        raise op.failure(exception) from None
    is_same = binding.key == op.binding.key and not op.defect and _are_same(inputs, op.inputs)
    reshapes = reshapes or _attrs_reshape(op, binding)
    _log(op)
    op.binding = binding
    graph.nodes.rewire(op, inputs, op.control_inputs)
    if op.defect and is_well_connected(op):
        op.defect = None
    if not is_same:
        update_facts([op], [op] if reshapes else ())


def _check(op: Operation, binding: Binding, inputs: Sequence[GraphTensor]) -> None:
    binding.check_inputs([tensor.dtype for tensor in inputs])
    if len(binding.output_dtypes) != len(op.outputs):
        raise InvalidArgumentError("the edit would change its number of outputs")
    for tensor, dtype in zip(op.outputs, binding.output_dtypes, strict=True):
        if tensor.dtype not in (dtype, dtypes.invalid) and tensor.consumers:
            raise InvalidArgumentError(f"the edit would make {tensor.name!r} a {dtype}")
    try:
        infer_node(op, binding, inputs)
    except INPUT_FAULTS:
        # A node that already misfits its inputs may need several edits to fit them again.
        if op.defect or try_infer(op) is not None:
            raise


def _attrs_reshape(op: Operation, new: Binding) -> bool:
    """Whether the new attrs may give its results shapes that the old ones ruled out."""
    old = op.binding
    if new.key == old.key or new.spec is not old.spec:
        return False
    if not op.inputs and not new.functions and not new.spec.is_function:
        pairs = zip(infer_node(op, new, ()), try_infer(op) or (), strict=False)
        if not all(refines(after, before) for after, before in pairs):
            return True
        if op.type in PLACEHOLDERS:
            return False
    changed = {x for x in new.spec.attrs if attr_key(new.attrs[x]) != attr_key(old.attrs[x])}
    if new.functions:
        return changed != {"output_shapes"}
    read = attrs_of_rule(new.spec)
    return read is None or not changed.isdisjoint(read)


def _are_same(these: Sequence[GraphTensor], those: Sequence[GraphTensor]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))
