"""A private graph under construction, which folds and shares nodes as they are added."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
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
from ..order import SWITCHES
from .folding import DEFAULT_MAX_BYTES, fold, literal_of, may_fold

Tensors: TypeAlias = tuple[GraphTensor, ...]
Controls: TypeAlias = tuple[Operation, ...]

_MAX_COMPARED_ELEMENTS = 64
_MAX_INHERITED_CONTROLS = 32
_ALWAYS_FOLDED_BYTES = 1024  # Shapes and the like, on which back ends depend.


class Options(NamedTuple):
    fold: bool = True
    tidy: bool = True
    """Share equal nodes, and drop identities and dead branches."""
    inline: bool = True
    max_folded_bytes: int = DEFAULT_MAX_BYTES
    may_fold: Callable[[Operation], bool] | None = None
    """Can keep further operations of the original graph from folding."""


UNCHANGED = Options(fold=False, tidy=False, inline=False)


class Copied(NamedTuple):
    """What stands for one operation, or for a whole Body, in the copy."""

    outputs: Sequence[Any]
    """Tensors, with None for one that is certainly dead."""
    done: Controls | None
    """What a control edge from it waits for. None if it certainly does not run."""


class Allowance:
    """What one plan may still grow by, its branches and loops included."""

    __slots__ = ("folded_bytes", "inlined_nodes")

    def __init__(self) -> None:
        self.folded_bytes, self.inlined_nodes = limits.folded_bytes, limits.inlined_nodes


class Draft:
    """Each method takes the `source` node whose device and location the new node inherits."""

    is_for_running = False
    """Whether a node whose result would be too large counts as failing."""

    def __init__(self, options: Options, outer: Draft | None = None) -> None:
        self.options = options
        self.allowance: Allowance = outer.allowance if outer else Allowance()
        self.graph = Graph()
        self.liveness = Liveness()
        self._may_die = False
        self._shared: dict[Hashable, Operation] = {}
        self.is_pure = functools.cache(is_pure)

    def add(
        self, binding: Binding, name: str, inputs: Tensors, controls: Controls, source: Operation
    ) -> Copied:
        """Add an operation, or whatever can stand for it."""
        options, pure = self.options, self.is_pure(binding)
        key = (binding.key, inputs, controls) if pure and options.tidy else None
        for tensor in inputs:
            if tensor.dtype.is_ref:
                key = None  # Each reader of a ref sees the value of its own moment.
        if key and (twin := self._shared.get(key)):
            return Copied(twin.outputs, (twin,))
        try:
            given = [tensor.fact for tensor in inputs]
            facts = infer(binding, given)
            is_alike = len(facts) == 1 and given and facts[0].shape.dims == given[0].shape.dims
            if not is_alike and self.is_for_running:
                check_result_sizes(facts, given)
        except Exception as exception:
            return self.failing(as_error(exception), binding, name, inputs, controls, source)
        if pure and options.fold and may_fold(binding, inputs):
            room = max(self.allowance.folded_bytes, _ALWAYS_FOLDED_BYTES)
            literals = fold(binding, inputs, facts, min(options.max_folded_bytes, room))
            if literals and (options.may_fold is None or options.may_fold(source)):
                self.allowance.folded_bytes -= sum(x.stored_bytes for x in literals)
                controls = joined(controls, self.waits_for(inputs))
                return Copied([self.constant(x, name, controls) for x in literals], controls)
        op = self.place(binding, name, inputs, facts, controls, source)
        if key:
            self._shared[key] = op
        return tuple.__new__(Copied, (op.outputs, (op,)))  # The constructor costs twice as much.

    def place(
        self,
        binding: Binding,
        name: str,
        inputs: Tensors,
        facts: Sequence[Fact],
        controls: Controls,
        source: Operation | None,
    ) -> Operation:
        """Add an operation as it is."""
        nodes = self.graph.nodes
        name = nodes.free_name(name) if name in nodes.by_name else name
        op = Operation(self.graph, name, binding, inputs, facts, controls)
        if source is not None:
            op.device, op.location = source.device, source.location
        nodes.add(op)
        if self._may_die or binding.spec.name in SOURCES_OF_DEATH:
            self._may_die = True
            self.liveness.add(op)
        return op

    def failing(
        self,
        error: Error,
        binding: Binding,
        name: str,
        inputs: Tensors,
        controls: Controls,
        source: Operation,
    ) -> Copied:
        """Add an operation that raises `error` if it runs."""
        facts = [Fact(tensor.dtype, UNKNOWN) for tensor in source.outputs]
        op = self.place(binding, name, inputs, facts, controls, source)
        self.mark_failing(op, error, source)
        return Copied(op.outputs, (op,))

    def mark_failing(self, op: Operation, error: Error, source: Operation) -> None:
        op.type, op.defect = source.type, error

    def constant(self, literal: Literal, name: str, controls: Controls = ()) -> GraphTensor:
        key = (_constant_key(literal), controls) if self.options.tidy else None
        if key is None or key not in self._shared:
            attrs = {"value": literal, "dtype": literal.dtype}
            binding = Binding(registry.get_spec("Const"), attrs)
            facts = [Fact.of_literal(literal)]
            waits = self.gathered(controls, name)
            self._shared[key] = self.place(binding, name, (), facts, waits, None)
        return self._shared[key].outputs[0]

    def forward(
        self, tensor: GraphTensor, name: str, controls: Controls, source: Operation
    ) -> GraphTensor:
        """The same value, available only after `controls`."""
        if not (controls or tensor.dtype.is_ref or _may_die_alone(tensor)):
            return tensor
        if literal := literal_of(tensor):
            return self.constant(literal, name, joined(tensor.op.control_inputs, controls))
        binding = bind_node(registry.get_spec("Identity"), {"T": tensor.dtype.base})
        return self.add(binding, name, (tensor,), controls, source).outputs[0]

    def gathered(self, controls: Controls, name: str) -> Controls:
        """A NoOp in place of many. Along a chain, each node would inherit all the earlier ones."""
        if len(controls) <= _MAX_INHERITED_CONTROLS:
            return controls
        no_op = bind_node(registry.get_spec("NoOp"), {})
        return (self.place(no_op, f"{name}/waits", (), (), controls, None),)

    def waits_for(self, tensors: Iterable[GraphTensor | None]) -> Controls:
        """The control inputs that stand for having computed these."""
        found: list[Operation] = []
        for tensor in tensors:
            if tensor is not None and _may_die_alone(tensor):
                found.append(self.forward(tensor, f"{tensor.op.name}/pivot", (), tensor.op).op)
            elif tensor is not None:
                found += tensor.op.control_inputs if literal_of(tensor) else (tensor.op,)
        return joined(found)

    def never_live(self, like: GraphTensor, name: str) -> GraphTensor:
        """A dead tensor of the same type."""
        false = self.constant(Literal.of(False), f"{name}/never")
        spec = registry.get_spec("RefSwitch" if like.dtype.is_ref else "Switch")
        binding = bind_node(spec, {"T": like.dtype.base})
        facts = [like.fact.without_value(), like.fact.without_value()]
        return self.place(binding, name, (like, false), facts, (), None).outputs[1]


def joined(*groups: Iterable[Operation]) -> Controls:
    return tuple(dict.fromkeys(op for group in groups for op in group))


def _may_die_alone(tensor: GraphTensor) -> bool:
    """Only a control edge from its Identity, not from its producer, tells whether it is live."""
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
