"""Copy a Body into a private graph in one pass, leaving out what need not run.

The copy is inferred afresh, so its facts are certain: no hint or `set_shape` reaches it. On the
way it folds constants, shares equal nodes, and drops identities and branches that cannot run.
Control edges survive. A node that cannot be right gets a defect, raised only if it runs.
"""

from __future__ import annotations

from collections.abc import Container, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...opdefs import registry
from ...opdefs.binding import Binding, bind_node
from ...opdefs.effects import effects_of
from ...opdefs.facts import Fact
from ...opdefs.families.basic import IDENTITIES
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
from .draft import Controls, Copied, Draft, Options, Tensors, joined
from .folding import literal_of

_FORWARDED = frozenset({*IDENTITIES, "IdentityN", "PlaceholderWithDefault"})
_GRADIENT_BARRIERS = frozenset({"StopGradient", "PreventGradient"})
_READS = frozenset({"ReadVariableOp", "ResourceGather"})
_SPECIAL = VARIABLE_MAKERS | _FORWARDED | _READS | SWITCHES | MERGES | {"Const"}
_STRUCTURAL = VARIABLE_MAKERS | SWITCHES | MERGES
_UNDYING = MERGES | {"ControlTrigger"}


class Scope(NamedTuple):
    """What an inlined function's nodes get from its call."""

    prefix: str = ""
    gate: Controls = ()
    """Its nodes with effects wait for these."""
    function: str = ""


Walk: TypeAlias = Generator[Any, Any, Copied]
"""It yields the walks whose results it needs, so that nesting takes no Python stack."""


class Simplifier(Draft):
    """Use each one once. `function.inlining.Inliner` adds what concerns functions."""

    def __init__(
        self,
        options: Options,
        variables: Mapping[GraphTensor, Fact] | None = None,
        outer: Draft | None = None,
    ) -> None:
        """`variables` has what is certain of the values of variable nodes during the run."""
        super().__init__(options, outer)
        self._variables = variables or {}
        self._has_dead_branch = False
        self.caller = ""
        """The lineage of the node whose function this copies, if it is one's."""
        self.kept: Container[Operation] = ()
        """The operations that the copy must have under the same names, to be fed or fetched."""

    def simplify(self, body: Body, facts: Sequence[Fact] | None = None, function: str = "") -> Body:
        """`facts` describes the inputs. One that comes from a Literal is used as that constant.

        `function` is the name of the function, if the body is one's.
        """
        self.graph.versions = body.graph.versions
        facts = facts or [tensor.fact.without_value() for tensor in body.inputs]
        inputs, used = [], []
        for tensor, fact in zip(body.inputs, facts, strict=True):
            name = input_name(tensor)
            inputs.append(add_placeholder(self.graph, fact, name))
            literal = fact.origin if isinstance(fact.origin, Literal) else None
            used.append(self.constant(literal, f"{name}/value") if literal else inputs[-1])
        result = _run(self.walk(body, used, Scope(function=function)))
        pairs = zip(result.outputs, body.outputs, strict=True)
        outputs = tuple(self._dead(old) if new is None else new for new, old in pairs)
        return Body(self.graph, tuple(inputs), outputs, result.done or ())

    def walk(self, body: Body, inputs: Sequence[GraphTensor], scope: Scope) -> Walk:
        tensors: dict[GraphTensor, Any] = dict(zip(body.inputs, inputs, strict=True))
        done: dict[Operation, Controls | None] = {}
        loop_heads = []
        prefix, gate, function = scope
        # Most nodes are like an earlier one that needed no care, and take a short path.
        is_plain: dict[Binding, bool] = {}
        is_irregular = False
        copy_of = tensors.__getitem__
        for op in body.operations():
            binding = op.binding
            try:
                operands = tuple(map(copy_of, op.inputs))
            except KeyError:  # A back edge, a cycle, or the output of a missing node.
                operands = tuple([tensors[x] for x in op.inputs if x in tensors])
                is_irregular = True
            if is_plain.get(binding) and not (op.control_inputs or op.defect or is_irregular):
                outputs, done[op] = self.add(binding, prefix + op.name, operands, (), op)
                tensors.setdefault(op.outputs[0], outputs[0])
                continue
            kind = binding.spec.name
            waits = [done.get(x, ()) for x in op.control_inputs]
            if gate and effects_of(binding.spec):
                waits.append(gate)
            controls = joined(*filter(None, waits)) if waits else ()
            name = prefix + op.name
            if self._has_dead_branch and kind not in _UNDYING and _has_none((*operands, *waits)):
                copied = Copied([None] * len(op.outputs), None)
            elif op.defect:
                copied = self._defective(op.defect, op, name, operands, controls)
            elif (waits or len(operands) < len(op.inputs)) and (
                cycle := _cycle_before(op, tensors, done)
            ):
                copied = self._defective(cycle, op, name, operands, controls)
            elif binding.is_template:
                unbound = "has an attr placeholder, but is in no function that binds it"
                copied = self._defective(
                    InvalidArgumentError(unbound), op, name, operands, controls
                )
            elif binding.functions or binding.spec.is_function:
                copied = yield self.copy_call(op, name, operands, controls)
            elif not self.is_for_running and _steers_gradient(op, operands):
                copied = self._as_it_is(op, name, operands, controls)
            elif kind in _SPECIAL:
                copied = self.copy_special(op, name, operands, controls)
                if len(operands) < len(op.inputs) and copied.done:
                    loop_heads.append((op, copied.done[0]))
            else:
                copied = self.add(binding, name, operands, controls, op)
                is_simple = len(op.outputs) == 1 and not override_of(binding.attrs)
                is_plain[binding] = is_simple and self.is_pure(binding)
                if copied.done and not (self.is_pure(binding) or copied.done[0].lineage):
                    own = f"{self.caller}{name}@{function}" if function else name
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

    def copy_call(self, op: Operation, name: str, inputs: Tensors, controls: Controls) -> Walk:
        """Copy a node that names functions."""
        raise NotImplementedError

    def copy_special(self, op: Operation, name: str, inputs: Tensors, controls: Controls) -> Copied:
        """Copy a constant, a variable or its read, an identity, a Switch or a Merge."""
        binding, kind, tidy = op.binding, op.binding.spec.name, self.options.tidy
        if kind == "Const" and binding.attrs["value"].dtype is binding.attrs["dtype"]:
            return Copied([self.constant(binding.attrs["value"], name, controls)], controls)
        if kind == "PlaceholderWithDefault" and op in self.kept:
            return self.add(binding, name, inputs, controls, op)
        if kind in VARIABLE_MAKERS:
            return self._variable(op, name, controls)
        if kind in MERGES:
            return self._merge(op, name, inputs, controls)
        if kind in _FORWARDED and tidy and not (len(inputs) > 1 and self.liveness):
            if len(inputs) > 1 and any(x.dtype.is_ref for x in inputs):
                return self.add(binding, name, inputs, controls, op)
            return self._forwarded(inputs, name, controls, op)
        if kind in _READS and (known := _known_contents(inputs[0], binding.attrs["dtype"])):
            value = self.constant(known, name, joined(controls, self._waits_if_mortal(inputs[0])))
            return self._read(value, op, name, inputs)
        predicate = literal_of(inputs[1]) if kind == "Switch" and tidy else None
        if predicate and predicate.shape.rank == 0:
            self._has_dead_branch = True
            controls = joined(controls, self.waits_for(inputs[1:]))
            (live,), waits = self._forwarded(inputs[:1], name, controls, op)
            return Copied((None, live) if predicate.array else (live, None), waits)
        return self.add(binding, name, inputs, controls, op)

    def _as_it_is(self, op: Operation, name: str, inputs: Tensors, controls: Controls) -> Copied:
        """Copy a node that must be neither dropped nor shared, with its gradient function."""
        try:
            facts = infer(op.binding, [tensor.fact for tensor in inputs])
            self.graph.library.include_gradient_of(op)
        except Error as error:
            return self.failing(error, op.binding, name, inputs, controls, op)
        copy = self.place(op.binding, name, inputs, facts, controls, op)
        return Copied(copy.outputs, (copy,))

    def _waits_if_mortal(self, tensor: GraphTensor) -> Controls:
        return self.waits_for([tensor]) if self.liveness.of(tensor) else ()

    def _forwarded(self, inputs: Tensors, name: str, controls: Controls, op: Operation) -> Copied:
        if len(inputs) > 1:  # Each output waits for all the inputs.
            controls = joined(controls, self.waits_for(inputs))
        outputs = [self.forward(tensor, name, controls, op) for tensor in inputs]
        return Copied(outputs, self.waits_for(outputs))

    def _variable(self, op: Operation, name: str, controls: Controls) -> Copied:
        # An assignment may change a variable's shape, so the declared one is not certain.
        (tensor,) = op.outputs
        value = self._variables.get(tensor) or Fact(op.binding.attrs["dtype"], UNKNOWN)
        if tensor.dtype is dtypes.resource:
            fact = Fact(tensor.dtype, tensor.fact.shape, (value,))
        elif isinstance(value.origin, Literal):
            return Copied([self.constant(value.origin, name, controls)], controls)
        else:
            fact = Fact(tensor.dtype, value.shape)
        copy = self.place(op.binding, name, (), [fact], controls, op)
        return Copied(copy.outputs, (copy,))

    def _read(self, value: GraphTensor, op: Operation, name: str, inputs: Tensors) -> Copied:
        """A read of a variable whose value is this constant."""
        if op.type == "ReadVariableOp":
            return Copied([value], value.op.control_inputs)
        batch_dims = op.binding.attrs["batch_dims"]
        axis = self.constant(Literal.of(batch_dims), f"{name}/axis")
        types = {"Tparams": value.dtype, "Tindices": inputs[1].dtype.base, "Taxis": axis.dtype}
        gather = bind_node(registry.get_spec("GatherV2"), {"batch_dims": batch_dims, **types})
        return self.add(gather, name, (value, inputs[1], axis), (), op)

    def _merge(self, op: Operation, name: str, inputs: Sequence[Any], controls: Controls) -> Copied:
        live = [(index, tensor) for index, tensor in enumerate(inputs) if tensor is not None]
        if not live:
            return Copied((None, None), None)
        index, first = live[0]
        if any(is_back_edge(tensor.op, op) for tensor in op.inputs):
            facts = [Fact(op.outputs[0].dtype, UNKNOWN), op.outputs[1].fact.without_value()]
            head = self.place(op.binding, name, tuple(x for _, x in live), facts, controls, op)
            return Copied(head.outputs, (head,))
        is_plain = len(live) == 1 and not op.outputs[0].dtype.is_ref
        if is_plain and self.options.tidy and not self.liveness.of_all(controls):
            (value,), waits = self._forwarded((first,), name, controls, op)
            return Copied(
                (value, self.constant(Literal.of(index), f"{name}/index", waits or ())), waits
            )
        # A dead input keeps its place, so that the others keep their positions.
        filled = tuple(self.never_live(first, f"{name}/dead") if x is None else x for x in inputs)
        return self.add(op.binding, name, filled, controls, op)

    def _defective(
        self, defect: Error, op: Operation, name: str, inputs: Sequence[Any], controls: Controls
    ) -> Copied:
        if op.type == MISSING_NODE:
            return Copied((), ())  # A missing node: its readers have the more telling defect.
        present = tuple(tensor for tensor in inputs if tensor is not None)
        return self.failing(defect, op.binding, name, present, controls, op)

    def _under_its_name(self, op: Operation, copied: Copied) -> Copied:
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


def _steers_gradient(op: Operation, inputs: Tensors) -> bool:
    """Whether a node matters to gradients by more than its value. Constants have none to pass."""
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
    """Only one node of a cycle has the defect, and another may come first."""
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


def _known_contents(handle: GraphTensor, dtype: dtypes.DType) -> Literal | None:
    origin = handle.fact.contents[0].origin if handle.fact.contents else None
    return origin if isinstance(origin, Literal) and origin.dtype is dtype else None
