"""The builder of the private graph that simplification copies into."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...opdefs import registry
from ...opdefs.binding import Binding, bind_node
from ...opdefs.facts import Fact
from ...opdefs.failures import as_error
from ...opdefs.kernels import is_pure
from ...opdefs.rules import check_result_sizes, infer
from ...schemas.errors import Error
from ...schemas.limits import limits
from ...schemas.shapes import UNKNOWN
from ...schemas.tensors import Literal
from ..graph import Graph
from ..liveness import FRAME, SOURCES_OF_DEATH, Liveness
from ..operation import GraphTensor, Operation
from ..order import SWITCHES, sources_of
from .folding import DEFAULT_MAX_BYTES, literal_of

Tensors: TypeAlias = tuple[GraphTensor, ...]
Controls: TypeAlias = tuple[Operation, ...]

new_tuple = tuple.__new__
"""Makes a NamedTuple in half the time of its constructor, on the path that each node takes."""

_MAX_COMPARED_ELEMENTS = 64
_MAX_INHERITED_CONTROLS = 32


class Options(NamedTuple):
    """Which passes run, and how the copy is built."""

    fold: bool = True
    eliminate: bool = True
    """Eliminate common subexpressions, identities and dead branches."""
    inline: bool = True
    max_folded_bytes: int = DEFAULT_MAX_BYTES
    may_fold: Callable[[Operation], bool] | None = None
    """Can keep further operations of the original graph from folding."""
    for_running: bool = False
    """The copy is only run, never saved or differentiated. A result that is too large fails."""
    waits_skip_pure: bool = False
    """A control edge goes to the effects behind a pure node, so that it keeps no such node."""
    on_place: Callable[[Operation, Operation], None] | None = None
    """Called with each new node and its source."""


UNCHANGED = Options(fold=False, eliminate=False, inline=False)


class Node(NamedTuple):
    """An operation that is about to be added to a draft."""

    binding: Binding
    name: str
    inputs: Tensors
    """The draft's tensors. Only a Merge may have None, for a dead one."""
    controls: Controls
    source: Operation
    """The original operation, whose device and location it inherits."""


class Copied(NamedTuple):
    """The result of copying one operation, or a whole Body."""

    outputs: Sequence[Any]
    """Tensors, with None for one that is certainly dead."""
    done: Controls | None
    """What a control edge from it waits for. None if it certainly does not run."""


class Budget:
    """How much folding and inlining may still add to one plan, its branches and loops included."""

    __slots__ = ("folded_bytes", "inlined_nodes")

    def __init__(self) -> None:
        self.folded_bytes, self.inlined_nodes = limits.folded_bytes, limits.inlined_nodes


class Draft:
    """Builds a private graph, inferring each node's facts and tracking which may be dead."""

    def __init__(self, options: Options, outer: Draft | None = None) -> None:
        self.options = options
        self.budget: Budget = outer.budget if outer else Budget()
        self.graph = Graph()
        self.liveness = Liveness()
        self.kept: Container[Operation] = ()
        """The original operations that must keep their names, to be fed or fetched."""
        self.available: dict[Hashable, Copied] = {}
        """The expressions that are already computed, for common-subexpression elimination."""
        self.failed: list[Operation] = []
        """The nodes that will raise an error if they run."""
        self.is_pure = functools.cache(is_pure)
        self._node_passes: Sequence[Callable[[Any, Node], Copied | None]] = ()
        self._on_place = options.on_place
        self._may_be_dead = False
        self._constants: dict[Hashable, Operation] = {}
        self._effects: dict[Operation, Controls] = {}

    def add(self, node: Node) -> Copied:
        """Add an operation, or what one of the passes for all nodes replaces it with."""
        for run in self._node_passes:
            if copied := run(self, node):
                return copied
        return self.emit(node)

    def emit(self, node: Node) -> Copied:
        """Add an operation with inferred facts, and run no pass on it."""
        binding, name, inputs, controls, source = node
        given = []
        for tensor in inputs:  # Before Python 3.12, a comprehension costs twice as much.
            given.append(tensor.fact)
        try:
            facts = infer(binding, given)
            is_alike = len(facts) == 1 and given and facts[0].shape.dims == given[0].shape.dims
            if not is_alike and self.options.for_running:
                check_result_sizes(facts, given)
        except Exception as exception:
            return self.failing(as_error(exception), node)
        op = self.place(binding, name, inputs, facts, controls, source)
        return new_tuple(Copied, (op.outputs, (op,)))

    def emit_with(self, node: Node, facts: Sequence[Fact]) -> Copied:
        """Add an operation with these facts, and run no pass on it."""
        op = self.place(node.binding, node.name, node.inputs, facts, node.controls, node.source)
        return Copied(op.outputs, (op,))

    def place(
        self,
        binding: Binding,
        name: str,
        inputs: Tensors,
        facts: Sequence[Fact],
        controls: Controls,
        source: Operation | None,
    ) -> Operation:
        """Create the Operation, under a free name and with the device and location of `source`."""
        nodes = self.graph.nodes
        name = nodes.free_name(name) if name in nodes.by_name else name
        op = Operation(self.graph, name, binding, inputs, facts, controls)
        if source is not None:
            op.device, op.location = source.device, source.location
            if self._on_place:
                self._on_place(op, source)
        nodes.add(op)
        if self._may_be_dead or binding.spec.name in SOURCES_OF_DEATH:
            self._may_be_dead = True
            self.liveness.add(op)
        return op

    def failing(self, error: Error, node: Node) -> Copied:
        """Add an operation that raises `error` if it runs."""
        binding, name, inputs, controls, source = node
        facts = [Fact(tensor.dtype, UNKNOWN) for tensor in source.outputs]
        op = self.place(binding, name, inputs, facts, controls, source)
        op.type, op.defect = source.type, error
        self.failed.append(op)
        return Copied(op.outputs, (op,))

    def constant(self, literal: Literal, name: str, controls: Controls = ()) -> GraphTensor:
        """Add a Const node, or reuse an equal one."""
        key = (_constant_key(literal), controls) if self.options.eliminate else None
        if key is None or key not in self._constants:
            attrs = {"value": literal, "dtype": literal.dtype}
            binding = Binding(registry.get_spec("Const"), attrs)
            facts = [Fact.of_literal(literal)]
            waits = self.gathered(controls, name)
            self._constants[key] = self.place(binding, name, (), facts, waits, None)
        return self._constants[key].outputs[0]

    def forward(
        self, tensor: GraphTensor, name: str, controls: Controls, source: Operation
    ) -> GraphTensor:
        """A tensor with the same value that waits for `controls`: itself, or else an Identity."""
        if not (controls or tensor.dtype.is_ref or _needs_pivot(tensor)):
            return tensor
        if literal := literal_of(tensor):
            return self.constant(literal, name, joined(tensor.op.control_inputs, controls))
        binding = bind_node(registry.get_spec("Identity"), {"T": tensor.dtype.base})
        return self.add(Node(binding, name, (tensor,), controls, source)).outputs[0]

    def bypass(self, node: Node) -> Copied:
        """Use a node's inputs as its outputs, keeping its control dependencies."""
        _, name, inputs, controls, source = node
        if len(inputs) > 1:  # Each output waits for all the inputs.
            controls = joined(controls, self.waits_for(inputs))
        outputs = [self.forward(tensor, name, controls, source) for tensor in inputs]
        return Copied(outputs, self.waits_for(outputs))

    def gathered(self, controls: Controls, name: str) -> Controls:
        """Group many control inputs under one NoOp, or their number would grow along a chain."""
        if len(controls) <= _MAX_INHERITED_CONTROLS:
            return controls
        no_op = bind_node(registry.get_spec("NoOp"), {})
        return (self.place(no_op, f"{name}/waits", (), (), controls, None),)

    def waits_for(self, tensors: Iterable[GraphTensor | None]) -> Controls:
        """The control inputs that make a node wait for these tensors, and be dead if one is."""
        found: list[Operation] = []
        for tensor in tensors:
            if tensor is not None and _needs_pivot(tensor):
                found.append(self.forward(tensor, f"{tensor.op.name}/pivot", (), tensor.op).op)
            elif tensor is not None:
                found += tensor.op.control_inputs if literal_of(tensor) else (tensor.op,)
        if self.options.waits_skip_pure:
            return joined(*map(self._effects_behind, joined(found)))
        return joined(found)

    def _effects_behind(self, start: Operation) -> Controls:
        """The nearest nodes that `start` depends on, itself included, that are not simply pure."""
        known, pending = self._effects, [start]
        while pending:
            op = pending[-1]
            sources = sources_of(op)
            if op.type == "Placeholder":
                known[op] = ()
            elif op.defect or self.liveness.of(op) or not is_pure(op.binding):
                known[op] = (op,)
            elif unknown := [source for source in sources if source not in known]:
                pending += unknown
                continue
            else:
                known[op] = self.gathered(joined(*(known[source] for source in sources)), op.name)
            pending.pop()
        return known[start]

    def never_live(self, like: GraphTensor, name: str) -> GraphTensor:
        """A dead tensor of the same type."""
        false = self.constant(Literal.of(False), f"{name}/never")
        spec = registry.get_spec("RefSwitch" if like.dtype.is_ref else "Switch")
        binding = bind_node(spec, {"T": like.dtype.base})
        facts = [like.fact.without_value(), like.fact.without_value()]
        return self.place(binding, name, (like, false), facts, (), None).outputs[1]


def joined(*groups: Iterable[Operation]) -> Controls:
    return tuple(dict.fromkeys(op for group in groups for op in group))


def _needs_pivot(tensor: GraphTensor) -> bool:
    """Whether it can be dead while its producer runs, so that waiting for it needs an Identity."""
    kind = tensor.op.binding.spec.name
    return kind in SWITCHES or kind == FRAME


def _constant_key(literal: Literal) -> Hashable:
    if (literal.shape.size or 0) > _MAX_COMPARED_ELEMENTS or literal.dtype.is_handle:
        return literal
    try:
        array = literal.array
    except Error:
        return literal
    return (
        literal.dtype,
        array.shape,
        tuple(array.flat) if array.dtype.hasobject else array.tobytes(),
    )
