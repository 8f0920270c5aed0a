"""State that is created while a function is traced, and so has to be made outside the trace."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ..graph.operands import as_tensor
from ..graph.operation import GraphTensor, Operation, known_value
from ..graph.seam import Handler, apply, current_handler, handled_by
from ..graph.tensor import EagerTensor, Tensor, refusal
from ..opdefs.binding import bind_node, group
from ..opdefs.effects import Effect, effects_of, is_known_to
from ..opdefs.registry import get_spec
from ..schemas import dtypes
from .bodies import body_of
from .inlining import with_definitions
from .tracing import FunctionGraph

_SHAPE_ONLY = frozenset(("Shape", "Size", "Rank", "ZerosLike", "OnesLike"))
_WRITES = Effect.WRITES_VARIABLE | Effect.WRITES_TABLE | Effect.INITIALIZES_TABLE


class _Trace(NamedTuple):
    outside: Handler
    arguments: Mapping[Tensor, Any]
    created: list[str]
    copies: dict[Tensor, Tensor]
    """What has been lifted, so that initial values with one random source agree."""


_traces = ContextVar[tuple[_Trace, ...]]("opweave lifting", default=())


@contextlib.contextmanager
def allowing_creation(arguments: Mapping[Tensor, Any]) -> Iterator[list[str]]:
    """Let the trace that is about to start create state. Gives a description of each creation.

    `arguments` has what the caller passed for each of the trace's parameters.
    """
    enclosing = _traces.get()
    outside: Any = current_handler().destination
    while isinstance(outside, FunctionGraph) and outside.outer is not None:
        outside = outside.outer
    if enclosing and isinstance(outside, FunctionGraph):
        outside = enclosing[-1].outside
    trace = _Trace(outside, arguments, [], enclosing[-1].copies if enclosing else {})
    token = _traces.set((*enclosing, trace))
    try:
        yield trace.created
    finally:
        _traces.reset(token)


def creating(subject: str, *values: Tensor) -> contextlib.AbstractContextManager[list[Tensor]]:
    """A block outside every trace and tape. Gives the values as they are there."""
    here, traces = current_handler().destination, _traces.get()
    if not isinstance(here, FunctionGraph):
        return _block(here, list(values))
    if not traces or isinstance(outside := traces[-1].outside, FunctionGraph):
        raise refusal(f"{subject} cannot be created inside {here.label!r}", "Create it beforehand.")
    with handled_by(outside):
        lifted = list(map(_Lifter(subject, here, traces).lifted, values))
    for trace in traces:
        trace.created.append(subject)
    return _block(outside, lifted)


@contextlib.contextmanager
def _block(handler: Handler, values: list[Tensor]) -> Iterator[list[Tensor]]:
    with handled_by(handler):
        yield values


class _Lifter:
    """Applies again, outside, the ops from which a traced tensor comes."""

    def __init__(self, subject: str, graph: FunctionGraph, traces: tuple[_Trace, ...]) -> None:
        self._subject, self._graphs = subject, [graph]
        while isinstance(outer := self._graphs[-1].outer, FunctionGraph):
            self._graphs.append(outer)
        self._outer: dict[Tensor, Any] = {}
        for source in self._graphs:
            self._outer |= {inner: outer for outer, inner in source.captures.items()}
        for trace in traces:
            self._outer.update(trace.arguments)
        self._copies = traces[-1].copies

    def lifted(self, value: Tensor) -> Tensor:
        pending = [value]
        while pending:
            tensor = pending[-1]
            if tensor in self._copies:
                pending.pop()
            elif missing := self._copy(tensor):
                pending += reversed(missing)
        return self._copies[value]

    def _copy(self, tensor: Tensor) -> list[Tensor]:
        """Copy a tensor, or else return those that have to be copied first."""
        copies = self._copies
        if not (isinstance(tensor, GraphTensor) and isinstance(tensor.graph, FunctionGraph)):
            copies[tensor] = tensor
        elif tensor.dtype.is_integer and (known := known_value(tensor)) is not None:
            copies[tensor] = as_tensor(known, tensor.dtype)
        elif tensor.op.type == "Placeholder":
            source = self._outer.get(tensor)
            if isinstance(source, np.ndarray | np.generic):
                source = self._outer[tensor] = as_tensor(source)
            if not isinstance(source, EagerTensor | GraphTensor):
                raise refusal(
                    f"{self._subject} starts from {tensor.op.name!r}, which has no value yet",
                    "Use static shapes, or first call it on tensors, with no input_signature.",
                )
            if source not in copies:
                return [source]
            copies[tensor] = copies[source]
        elif tensor.op.type in _SHAPE_ONLY and (x := tensor.op.inputs[0]).shape.is_fully_defined:
            zero = np.zeros((), x.dtype.numpy)
            self._apply(tensor.op, [EagerTensor(np.broadcast_to(zero, x.shape.sizes), x.dtype)])
        elif missing := [x for x in tensor.op.inputs if x not in copies]:
            return [*missing]
        else:
            self._check_repeatable(tensor.op)
            self._apply(tensor.op, [copies[x] for x in tensor.op.inputs])
        return []

    def _apply(self, op: Operation, inputs: list[Tensor]) -> None:
        binding = with_definitions(op.binding, op.graph.library)
        attrs = {name: binding.attrs[name] for name in binding.spec.attrs}
        copy = apply(binding.spec.name, group(inputs, binding.input_layout), attrs)
        self._copies.update(zip(op.outputs, copy.outputs, strict=True))
        if is_known_to(op.binding.spec, Effect.RANDOM) or op.type == "RngReadAndSkip":
            _replace(op, copy.outputs[0])

    def _check_repeatable(self, op: Operation) -> None:
        """The trace has not run, so its earlier writes are not yet there to be read."""
        handles = {self._origin(x) for x in op.inputs if x.dtype is dtypes.resource}
        earlier = (x for graph in self._graphs for x in graph if x.serial <= op.serial)
        for other in earlier if handles else ():
            is_shared = not handles.isdisjoint(map(self._origin, other.inputs))
            # A generator gives fresh numbers whichever draw is made first.
            if is_shared and other.type != "RngReadAndSkip" and _writes(other):
                raise refusal(
                    f"{self._subject} starts from state that the same trace changes first",
                    "Create it before that change.",
                )

    def _origin(self, tensor: Tensor) -> Tensor:
        while isinstance(outer := self._outer.get(tensor), Tensor):
            tensor = outer
        return tensor


def _replace(op: Operation, value: Tensor) -> None:
    """Make a node that draws numbers give those that were drawn outside."""
    op.binding = bind_node(get_spec("Identity"), {"T": value.dtype})
    op.type = "Identity"
    op.graph.nodes.rewire(op, (op.graph.adopt(value, op.name),), op.control_inputs)


def write_count(graph: Iterable[Operation]) -> int:
    """How many of a graph's nodes change a variable or a table."""
    return sum(map(_writes, graph))


def _writes(op: Operation) -> bool:
    pending = [op]
    while pending:
        op = pending.pop()
        pending += [x for f in op.binding.functions for x in body_of(f, op.graph.library).graph]
        if not op.binding.functions and effects_of(op.binding.spec) & _WRITES:
            return True
    return False
