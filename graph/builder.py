"""Add one operation to a graph: bind, infer, name, and only then change anything."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..opdefs import registry
from ..opdefs.binding import Binding, bind_node
from ..opdefs.facts import Fact
from ..opdefs.failures import user_location
from ..opdefs.rules import infer
from ..schemas.attrs import Attrs
from ..schemas.errors import InvalidArgumentError
from ..schemas.tensors import Literal
from .edits import COLOCATION, with_sorted_colocation
from .nodes import check_name
from .operands import bind_operands, call_failure
from .operation import GraphTensor, Operation
from .versions import check_not_removed

if TYPE_CHECKING:
    from .graph import Graph


class Scopes(threading.local):
    """The name, device and control dependency scopes that are open on this thread."""

    prefix = ""
    device = ""
    controls: tuple[Operation, ...] = ()

    @contextlib.contextmanager
    def using(self, **values: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)


def build(
    graph: Graph,
    op_type: str,
    inputs: Sequence[Any],
    attrs: Attrs | None,
    name: str | None,
    exact_name: bool = False,
) -> Operation:
    spec = graph.library.get_spec(op_type)
    location = user_location()
    scopes, nodes = graph.scopes, graph.nodes
    mark = nodes.mark()
    full_name = name if exact_name and name else f"{scopes.prefix}{name or op_type.lstrip('_')}"
    try:
        if name is not None:
            check_name(full_name if isinstance(name, str) and not exact_name else name)
        if exact_name and full_name in nodes.by_name:
            raise InvalidArgumentError("the graph already has a node of that name")
        check_not_removed(spec, graph.versions.producer)
        binding, operands = bind_operands(spec, inputs, attrs)
        if attrs and COLOCATION in attrs:
            binding = bind_node(spec, with_sorted_colocation(binding.attrs))
        facts = infer(binding, [tensor.fact for tensor in operands])
        if not exact_name:
            full_name = nodes.free_name(full_name)
        tensors: Any = tuple(operands)
        for tensor in tensors:
            if type(tensor) is not GraphTensor or tensor.op.graph is not graph:
                tensors = _adopted(graph, binding, tensors, full_name)
                break
        if binding.functions:
            _add_functions(graph, binding)
    except Exception as exception:
        nodes.roll_back(mark)
        shown = full_name if exact_name else nodes.free_name(full_name)
        raise call_failure(exception, spec, shown, inputs, location) from exception.__cause__
    op = Operation(
        graph, full_name, binding, tensors, facts, scopes.controls, scopes.device, location
    )
    nodes.add(op)
    return op


def add_constant(
    graph: Graph, literal: Literal, name: str, controls: tuple[Operation, ...] = ()
) -> GraphTensor:
    """A Const under the first free form of `name`, whatever scopes are open."""
    binding = Binding(registry.get_spec("Const"), {"value": literal, "dtype": literal.dtype})
    op = Operation(
        graph, graph.nodes.free_name(name), binding, (), [Fact.of_literal(literal)], controls
    )
    graph.nodes.add(op)
    return op.outputs[0]


def add_placeholder(graph: Graph, fact: Fact, name: str) -> GraphTensor:
    """An input of which `fact` is known, under the first free form of `name`."""
    spec = registry.get_spec("Placeholder")
    binding = bind_node(spec, {"dtype": fact.dtype.base, "shape": fact.shape})
    op = Operation(graph, graph.nodes.free_name(name), binding, (), [fact.without_value()])
    graph.nodes.add(op)
    return op.outputs[0]


def as_operations(graph: Graph, sources: Iterable[Any]) -> tuple[Operation, ...]:
    """Control inputs, given as operations or their tensors."""
    ops = tuple(dict.fromkeys(getattr(source, "op", source) for source in sources))
    for op in ops:
        if not isinstance(op, Operation) or op.graph is not graph:
            raise InvalidArgumentError(f"the control input {op!r} is not part of this graph")
    return ops


def _adopted(
    graph: Graph, binding: Binding, tensors: Sequence[Any], name: str
) -> tuple[GraphTensor, ...]:
    graph.nodes.reserve(name)
    labels = (label.replace("[", "_").rstrip("]") for label in binding.input_names())
    return tuple(
        graph.adopt(tensor, f"{name}/{label}")
        for tensor, label in zip(tensors, labels, strict=True)
    )


def _add_functions(graph: Graph, binding: Binding) -> None:
    with graph.transaction():
        for function in binding.functions:
            if function.definition:
                graph.library.include(function.definition)
