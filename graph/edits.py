"""Changes to one operation. Each leaves a valid graph, or fails and changes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ..opdefs.binding import bind_node, coerce_attrs
from ..opdefs.rules import infer
from ..schemas import dtypes
from ..schemas.attrs import Attrs
from ..schemas.errors import Error, InvalidArgumentError, OutOfRangeError
from .order import is_back_edge, reaches, sources_of

if TYPE_CHECKING:
    from .operation import GraphTensor, Operation

COLOCATION = "_class"


def with_tidy_colocation(attrs: Attrs) -> Attrs:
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
    _rebuild(op, with_tidy_colocation({**op.binding.attrs, **given}), op.inputs)


def colocate(op: Operation, other: Operation) -> None:
    _check_same_graph(op, [other])
    set_attr(op, COLOCATION, (*op.attrs.get(COLOCATION, ()), f"loc:@{other.name}"))


def set_device(op: Operation, device: str) -> None:
    if not isinstance(device, str):
        raise op.failure(InvalidArgumentError(f"a device is a name, not {device!r}"))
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
    _rebuild(op, op.binding.attrs, (*op.inputs[:index], tensor, *op.inputs[index + 1 :]))


def set_control_inputs(op: Operation, sources: Sequence[Any]) -> None:
    _check_same_graph(op, sources)
    controls = tuple(dict.fromkeys(getattr(source, "op", source) for source in sources))
    _check_no_cycle(op, controls)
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
    # What it already reads closes no new cycle, and most edits put a node between the two.
    innocent = set() if op.defect else {x for x in sources_of(op) if not is_back_edge(x, op)}
    for source in sources:
        if reaches(source, op, innocent):
            raise op.failure(InvalidArgumentError(f"reading {source.name!r} would close a cycle"))


def _rebuild(op: Operation, attrs: Attrs, inputs: tuple[GraphTensor, ...]) -> None:
    """Bind and infer again. An edit that makes a defective node sound clears its defect."""
    try:
        binding = bind_node(op.graph.library.get_spec(op.type), attrs)
        binding.check_inputs([tensor.dtype for tensor in inputs])
        seen = [x.fact.without_value() if is_back_edge(x.op, op) else x.fact for x in inputs]
        facts = infer(binding, seen)
        if len(facts) != len(op.outputs):
            raise InvalidArgumentError("the edit would change its number of outputs")
        for tensor, fact in zip(op.outputs, facts, strict=True):
            if tensor.dtype not in (fact.dtype, dtypes.invalid) and tensor.consumers:
                raise InvalidArgumentError(f"the edit would make {tensor.name!r} a {fact.dtype}")
    except Error as error:
        raise op.failure(error) from None
    for function in binding.functions:
        if function.definition:
            op.graph.library.add(function.definition)
    op.binding = binding
    for tensor, fact in zip(op.outputs, facts, strict=True):
        tensor.fact, tensor.dtype = fact, fact.dtype
    op.graph.nodes.rewire(op, inputs, op.control_inputs)
    sources = [tensor.op for tensor in inputs] + list(op.control_inputs)
    is_connected = all(op.graph.nodes.by_name.get(source.name) is source for source in sources)
    if op.defect and is_connected and not any(reaches(source, op) for source in sources):
        op.defect = None
