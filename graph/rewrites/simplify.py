"""The traversal that copies a Body into a private graph, running the passes on each node.

The passes are listed in `simplify_passes.py`. Facts are inferred afresh for the copy, so they are
certain: no hint or `set_shape` reaches it. Control dependencies are kept. An invalid node gets a
defect, which is raised only if it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...opdefs import registry
from ...opdefs.binding import Binding, bind_node
from ...opdefs.effects import effects_of
from ...opdefs.facts import Fact
from ...opdefs.partial import SHAPE_OPS
from ...opdefs.rules import infer
from ...schemas import dtypes
from ...schemas.errors import Error, InvalidArgumentError
from ...schemas.shapes import UNKNOWN
from ...schemas.tensors import Literal
from ..body import Body
from ..builder import add_placeholder
from ..importer import MISSING_NODE
from ..operation import GraphTensor, Operation
from ..order import MERGES, PLACEHOLDERS, SWITCHES, VARIABLE_MAKERS, is_back_edge
from ..overrides import override_of
from .draft import Controls, Copied, Draft, Node, Options, Tensors, joined, new_tuple
from .folding import literal_of
from .simplify_passes import (
    ALL_NODES,
    CALL_NODES,
    PASSES,
    Pass,
    eliminate_common_subexpressions,
    fold_constants,
)

_GRADIENT_BARRIERS = frozenset({"StopGradient", "PreventGradient"})
_STRUCTURAL = VARIABLE_MAKERS | SWITCHES | MERGES
_RUN_WITH_DEAD_INPUTS = MERGES | {"ControlTrigger"}


@dataclass(frozen=True, eq=False, slots=True)
class Scope:
    """One traversal of a body: the outermost one, or that of an inlined function."""

    body: Body
    function: str = ""
    prefix: str = ""
    gate: Controls = ()
    """The call's control inputs, for which the nodes with effects wait."""


Walk: TypeAlias = Generator[Any, Any, Any]
"""A coroutine that yields the walks whose results it needs, so nesting takes no Python stack."""


class Simplifier(Draft):
    """Makes one simplified copy. Callers vary it by `options` and by passes of their own."""

    def __init__(
        self,
        options: Options,
        extra_passes: Sequence[Pass] = (),
        variables: Mapping[GraphTensor, Fact] | None = None,
        outer: Simplifier | None = None,
    ) -> None:
        """`extra_passes` run before `PASSES`. `variables` has the known values of variable nodes.

        `outer` is the Simplifier of the enclosing graph, whose budget this one shares.
        """
        super().__init__(options, outer)
        self.extra_passes = extra_passes
        self.depth: int = outer.depth + 1 if outer else 0
        self.caller = ""
        """The lineage of the node whose function this copies, if it copies a function."""
        self.scope: Scope
        """Where the call that is being copied lies."""
        self._variables = variables or {}
        self._has_dead_branch = False
        self._passes: dict[str, list[Callable[[Any, Node], Any]]] = {}
        for run, op_types, option in (*extra_passes, *PASSES):
            for op_type in op_types if not option or getattr(options, option) else ():
                self._passes.setdefault(op_type, []).append(run)
        self._node_passes = self._passes.pop(*ALL_NODES, ())
        self._call_passes = self._passes.pop(*CALL_NODES, ())

    def simplify(self, body: Body, facts: Sequence[Fact] | None = None, function: str = "") -> Body:
        """Copy the body. `facts` describes its inputs, and one from a Literal becomes a constant.

        `function` is the function's name, if it is the body of a function.
        """
        self.graph.versions = body.graph.versions
        facts = facts or [tensor.fact.without_value() for tensor in body.inputs]
        inputs, used = [], []
        for tensor, fact in zip(body.inputs, facts, strict=True):
            name = input_name(tensor)
            inputs.append(add_placeholder(self.graph, fact, name))
            literal = fact.origin if isinstance(fact.origin, Literal) else None
            used.append(self.constant(literal, f"{name}/value") if literal else inputs[-1])
        result = _run(self.walk(Scope(body, function), used))
        pairs = zip(result.outputs, body.outputs, strict=True)
        outputs = tuple(self._dead(old) if new is None else new for new, old in pairs)
        return Body(self.graph, tuple(inputs), outputs, result.done or ())

    def walk(self, scope: Scope, inputs: Sequence[GraphTensor]) -> Walk:
        """Copy the nodes of the scope's body in order, with `inputs` for its arguments."""
        body, function, prefix, gate = scope.body, scope.function, scope.prefix, scope.gate
        tensors: dict[GraphTensor, Any] = dict(zip(body.inputs, inputs, strict=True))
        done: dict[Operation, Controls | None] = {}
        loop_heads = []
        # Most nodes have the binding of an earlier plain, pure node, and take a fast path.
        is_plain: dict[Binding, bool] = {}
        is_irregular = False
        copy_of = tensors.__getitem__
        # Of the standard passes for all nodes, only one applies unless the inputs are constants.
        is_standard = self._node_passes == [fold_constants, eliminate_common_subexpressions]
        add_unfolded = eliminate_common_subexpressions if is_standard else Draft.add
        for op in body.operations():
            binding = op.binding
            try:
                operands = tuple(map(copy_of, op.inputs))
            except KeyError:  # A back edge, a cycle, or the output of a missing node.
                operands = tuple([tensors[x] for x in op.inputs if x in tensors])
                is_irregular = True
            if is_plain.get(binding) and not (op.control_inputs or op.defect or is_irregular):
                node = new_tuple(Node, (binding, prefix + op.name, operands, (), op))
                may_fold = not operands or type(operands[0].fact.origin) is Literal
                outputs, done[op] = self.add(node) if may_fold else add_unfolded(self, node)
                tensors.setdefault(op.outputs[0], outputs[0])
                continue
            kind = binding.spec.name
            waits = [done.get(x, ()) for x in op.control_inputs]
            if gate and effects_of(binding.spec):
                waits.append(gate)
            controls = joined(*filter(None, waits)) if waits else ()
            node = Node(binding, prefix + op.name, operands, controls, op)
            is_dead = self._has_dead_branch and _has_none((*operands, *waits))
            if is_dead and kind not in _RUN_WITH_DEAD_INPUTS:
                copied = Copied([None] * len(op.outputs), None)
            elif op.defect:
                copied = self._copy_defective(op.defect, node)
            elif (waits or len(operands) < len(op.inputs)) and (
                cycle := _cycle_before(op, tensors, done)
            ):
                copied = self._copy_defective(cycle, node)
            elif binding.is_template:
                unbound = "has an attr placeholder, but is in no function that binds it"
                copied = self._copy_defective(InvalidArgumentError(unbound), node)
            elif binding.functions or binding.spec.is_function:
                self.scope = scope
                copied = yield self.copy_call(node)
            elif not self.options.for_running and _affects_gradient(op, operands):
                copied = self._copy_with_gradient(node)
            elif kind in self._passes or kind in _STRUCTURAL or kind == "Const":
                copied = self._copy_special(node)
                if len(operands) < len(op.inputs) and copied.done:
                    loop_heads.append((op, copied.done[0]))
            else:
                copied = self.add(node)
                is_simple = len(op.outputs) == 1 and not override_of(binding.attrs)
                is_plain[binding] = is_simple and kind not in SHAPE_OPS and self.is_pure(binding)
                if copied.done and not (self.is_pure(binding) or copied.done[0].lineage):
                    own = f"{self.caller}{node.name}@{function}" if function else node.name
                    copied.done[0].lineage = op.lineage or own
            is_irregular = self._has_dead_branch or bool(self.kept)
            if op in self.kept:
                copied = self._under_its_name(op, copied)
            done[op] = copied.done
            for old, new in zip(op.outputs, copied.outputs, strict=False):
                tensors.setdefault(old, new)
        for op, merge in loop_heads:
            merge.inputs = tuple(tensors[x] for x in op.inputs if tensors[x] is not None)
        targets = joined(*(done.get(op) or () for op in body.targets))
        return Copied([tensors.get(tensor) for tensor in body.outputs], targets)

    def copy_call(self, node: Node, passes: Sequence[Pass] | None = None) -> Walk:
        """Run the passes for calls on a node that has functions, or else copy it unchanged."""
        for run in self._call_passes if passes is None else [x.run for x in passes]:
            if copied := (yield from run(self, node)):
                return copied
        return self.emit_with(node, [x.fact.without_value() for x in node.source.outputs])

    def _copy_special(self, node: Node) -> Copied:
        """Copy a constant, a variable, a Switch, a Merge, or an op that has a pass of its own."""
        kind, attrs = node.binding.spec.name, node.binding.attrs
        if kind == "Const" and attrs["value"].dtype is attrs["dtype"]:
            return Copied([self.constant(attrs["value"], node.name, node.controls)], node.controls)
        for run in self._passes.get(kind, ()):
            if copied := run(self, node):
                self._has_dead_branch |= _has_none(copied.outputs)
                return copied
        if kind in VARIABLE_MAKERS:
            return self._copy_variable(node)
        return self._copy_merge(node) if kind in MERGES else self.add(node)

    def _copy_with_gradient(self, node: Node) -> Copied:
        """Copy a node that must be neither dropped nor shared, with its gradient function."""
        try:
            facts = infer(node.binding, [tensor.fact for tensor in node.inputs])
            self.graph.library.include_gradient_of(node.source)
        except Error as error:
            return self.failing(error, node)
        return self.emit_with(node, facts)

    def _copy_variable(self, node: Node) -> Copied:
        # An assignment may change a variable's shape, so the declared one is not certain.
        (tensor,) = node.source.outputs
        value = self._variables.get(tensor) or Fact(node.binding.attrs["dtype"], UNKNOWN)
        if tensor.dtype is dtypes.resource:
            return self.emit_with(node, [Fact(tensor.dtype, tensor.fact.shape, (value,))])
        if isinstance(value.origin, Literal):
            return Copied([self.constant(value.origin, node.name, node.controls)], node.controls)
        return self.emit_with(node, [Fact(tensor.dtype, value.shape)])

    def _copy_merge(self, node: Node) -> Copied:
        merge, live = node.source, _present(node.inputs)
        if not live:
            return Copied((None, None), None)
        if any(is_back_edge(tensor.op, merge) for tensor in merge.inputs):
            facts = [Fact(merge.outputs[0].dtype, UNKNOWN), merge.outputs[1].fact.without_value()]
            return self.emit_with(node._replace(inputs=live), facts)
        # A dead input keeps its place, so that the others keep their positions.
        name = f"{node.name}/dead"
        filled = tuple(self.never_live(live[0], name) if x is None else x for x in node.inputs)
        return self.add(node._replace(inputs=filled))

    def _copy_defective(self, defect: Error, node: Node) -> Copied:
        if node.source.type == MISSING_NODE:
            return Copied((), ())  # Its readers have the more helpful defect.
        return self.failing(defect, node._replace(inputs=_present(node.inputs)))

    def _under_its_name(self, op: Operation, copied: Copied) -> Copied:
        """Make the copy of a kept operation available under the original name."""
        nodes = self.graph.nodes
        pairs = zip(copied.outputs, op.outputs, strict=True)
        outputs = tuple(self._dead(old) if new is None else new for new, old in pairs)
        if holder := nodes.by_name.get(op.name):
            is_same = [*map(id, holder.outputs)] == [*map(id, outputs)]
            if is_same and (outputs or copied.done == (holder,)):
                return Copied(outputs, (holder,))
            nodes.remove(holder)
            holder.name = nodes.free_name(op.name)
            nodes.add(holder)
        types = tuple(tensor.dtype.base for tensor in outputs)
        kind = {0: "NoOp", 1: "Identity"}.get(len(types), "IdentityN")
        attrs = {"T": types[0] if len(types) == 1 else types} if types else {}
        facts = [x.fact.as_argument() for x in outputs]
        waits = tuple(x for x in copied.done or () if all(x is not y.op for y in outputs))
        alias = self.place(
            bind_node(registry.get_spec(kind), attrs), op.name, outputs, facts, waits, op
        )
        return Copied(alias.outputs, (alias,))

    def _dead(self, tensor: GraphTensor) -> GraphTensor:
        """A stand-in for an output that is certainly dead."""
        like = self.constant(Literal.of(0), f"{tensor.op.name}/unused")
        dead = self.never_live(like, tensor.op.name)
        dead.dtype, dead.fact = tensor.dtype, Fact(tensor.dtype, UNKNOWN)
        return dead


def input_name(tensor: GraphTensor) -> str:
    """The name of the placeholder that stands for a fed tensor in a copy."""
    return f"{tensor.op.name}_{tensor.index}" if tensor.index else tensor.op.name


def _affects_gradient(op: Operation, inputs: Tensors) -> bool:
    """Whether a node stops or overrides a gradient that one of its inputs could get."""
    kind = op.binding.spec.name
    if kind not in _GRADIENT_BARRIERS and (kind in _STRUCTURAL or not override_of(op.attrs)):
        return False
    return any(
        x.dtype.is_floating or x.dtype.is_complex or x.dtype.is_handle
        for x in inputs
        if not literal_of(x)
    )


def _run(walk: Walk) -> Copied:
    walks, result = [walk], None
    while True:
        try:
            walks.append(walks[-1].send(result))
            result = None
        except StopIteration as finished:
            walks.pop()
            result = finished.value
            if not walks:
                return result


def _cycle_before(
    op: Operation, copied: Container[GraphTensor], done: Container[Operation]
) -> Error | None:
    """The error for a node that depends on an uncopied one, as only nodes on a cycle do."""
    for tensor in op.inputs:
        if tensor not in copied and not is_back_edge(source := tensor.op, op):
            problem = source.defect or InvalidArgumentError("is on a cycle")
            return problem.within(f"reads {source.name!r}")
    for source in op.control_inputs:
        if source.defect and source not in done and source.type not in PLACEHOLDERS:
            return source.defect.within(f"waits for {source.name!r}")
    return None


def _has_none(items: Sequence[Any]) -> bool:
    return any(item is None for item in items)


def _present(inputs: Sequence[GraphTensor | None]) -> Tensors:
    return tuple(tensor for tensor in inputs if tensor is not None)
