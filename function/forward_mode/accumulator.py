"""The handler that computes a tangent alongside each value."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from ...graph.branching import CALLS, LOOPS
from ...graph.graph import Graph
from ...graph.operands import bind_operands
from ...graph.operation import GraphTensor
from ...graph.overrides import override_of
from ...graph.seam import Applied, OpType, handled_by
from ...graph.tensor import Tensor
from ...opdefs import registry
from ...schemas.attrs import Attrs
from ...schemas.errors import Error, NotFoundError
from ..gradients.recorder import Recorder, in_graph, linked_rule
from ..gradients.registry import NO_GRADIENT, Call
from ..gradients.replay import learn
from ..gradients.staging import FUNCTIONAL, Callee, Expanded
from ..gradients.tools import is_differentiable
from ..gradients.walk import call_of
from .control_flow import Duals, through_branches, through_loop
from .rules import Tangent, output_tangents


class _Tangents:
    """A map from tensors to their tangents, which frees a tangent along with its tensor."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Tangent, weakref.ref[Tensor]]] = {}

    def __contains__(self, tensor: object) -> bool:
        return id(tensor) in self._entries

    def __setitem__(self, tensor: Tensor, tangent: Tangent) -> None:
        forget = functools.partial(self._entries.pop, id(tensor))  # The reference is its default.
        self._entries[id(tensor)] = tangent, weakref.ref(tensor, forget)

    def get(self, tensor: Tensor) -> Tangent:
        return self._entries.get(id(tensor), (None,))[0]

    def clear(self) -> None:
        self._entries.clear()


class Accumulator(Recorder):
    """Sees what a tape would record, and pushes tangents through each step in place of keeping it.

    Eagerly, it is in front of the user's code. In a graph it is given the ops of a finished
    trace, because a gradient may still change a node that is being traced.
    """

    tracked: Any

    def __init__(self, tensors: Iterable[Tensor], tangents: Iterable[Tangent]) -> None:
        super().__init__(watches_variables=False)
        self.tracked = _Tangents()
        self._assign(tensors, tangents)

    @staticmethod
    def run(callee: Callee, inputs: Sequence[Tensor], tangents: Sequence[Tangent]) -> Duals:
        """A function's results and their tangents, built into the current graph."""
        accumulator = Accumulator(inputs, tangents)
        results = callee.run(accumulator, inputs)
        return results, [accumulator.tangent_of(y) for y in results]

    def tangent_of(self, tensor: Tensor) -> Tangent:
        self._claim_unrecorded([tensor])
        return self.tracked.get(tensor)

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        graph = self.destination
        if not isinstance(graph, Graph):
            return super().apply(op_type, inputs, attrs, name)
        assert isinstance(op_type, str)  # Only `replay` calls it.
        attrs = attrs or {}
        link = linked_rule(attrs["f"], graph.library) if op_type in CALLS else None
        if op_type in FUNCTIONAL and not (link or override_of(attrs)):
            binding, operands = bind_operands(registry.get_spec(op_type), inputs, attrs)
            if self._needs(operands):
                return Expanded(binding, operands, self._enter(binding, operands))
        op = self.inner.apply(op_type, inputs, attrs, name)
        call = call_of(op)
        self.record(call._replace(rule=call.rule or link))
        return op

    def record(self, call: Call) -> None:
        if self.is_paused or call.type in NO_GRADIENT or not self._needs(call.inputs):
            return
        if not any(is_differentiable(y.dtype) for y in call.outputs):
            return
        self.is_paused = True
        try:
            with handled_by(self.inner):
                tangents = output_tangents(call, [self.tracked.get(x) for x in call.inputs])
        except Error as error:
            tangents = [error] * len(call.outputs)
        finally:
            self.is_paused = False
        self._assign(call.outputs, tangents)

    def _enter(self, binding: Any, operands: Sequence[Tensor]) -> list[Tensor]:
        op_type, tangents = binding.spec.name, [self.tracked.get(x) for x in operands]
        with handled_by(self.inner):
            if op_type in CALLS:
                outputs, found = self.run(Callee.of(binding.attrs["f"]), operands, tangents)
            else:
                through = through_loop if op_type in LOOPS else through_branches
                outputs, found = through(self.run, binding, operands, tangents)
        self._assign(outputs, found)
        return outputs

    def _assign(self, tensors: Iterable[Tensor], tangents: Iterable[Tangent]) -> None:
        graph = self.destination
        for x, tangent in zip(tensors, tangents, strict=True):
            if tangent is not None and is_differentiable(x.dtype):
                self.tracked[x] = tangent
                if isinstance(tangent, GraphTensor) and x.dtype is tangent.dtype:
                    learn(tangent, x.fact)
                if isinstance(graph, Graph):  # Nodes read its captured copy.
                    self.tracked[in_graph(graph, x)] = tangent

    def _claim_unrecorded(self, tensors: Sequence[Tensor]) -> None:
        for x in tensors:
            if (found := self._unrecorded.pop(id(x), None)) and x not in self.tracked:
                self.tracked[x] = NotFoundError(
                    f"jvp could not follow {found.how}",
                    hint="Compute it in jvp's own thread and context, or give its result to "
                    "ops.stop_gradient.",
                )
