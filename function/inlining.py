"""Simplification across functions: calls are inlined, and branches and loops are specialised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..graph.body import Body
from ..graph.branching import (
    BRANCHES,
    CALLS,
    LOOPS,
    LOWERED,
    branches_of,
    call_type,
    check_signature,
    chosen_branch,
    function_attrs,
)
from ..graph.builder import add_placeholder
from ..graph.library import Definition, FunctionLibrary
from ..graph.operation import GraphTensor, Operation
from ..graph.order import ENTERS
from ..graph.overrides import override_of
from ..graph.rewrites.draft import Controls, Copied, Options, Tensors, joined
from ..graph.rewrites.folding import literal_of
from ..graph.rewrites.simplify import Scope, Simplifier, Walk
from ..opdefs import registry
from ..opdefs.binding import Binding, bind_node
from ..opdefs.effects import effects_of
from ..opdefs.facts import Fact
from ..schemas.attrs import FunctionRef
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.limits import limits
from ..schemas.shapes import UNKNOWN
from .bodies import body_of, definition_of
from .call_sizes import call_size, check_call_size
from .compiling import MUST_COMPILE
from .pruning import Pruner, Uses
from .tracing import trace_flat
from .writing import prepared_function

_MAX_NESTING = 24
# Nested loops are specialised again in each round of the loops around them, however small they are.
_LEAST_COST_OF_A_BODY = 100


class Inliner(Simplifier):
    """Afterwards every func attr carries its definition, so the copy needs no library."""

    def __init__(
        self,
        options: Options,
        variables: Mapping[GraphTensor, Fact] | None = None,
        outer: Inliner | None = None,
    ) -> None:
        super().__init__(options, variables, outer)
        self._active: list[Body] = outer._active if outer else []
        self._nesting: int = outer._nesting + 1 if outer else 0
        self._pruner: Pruner = (
            outer._pruner if outer else Pruner(drops_counters=self.is_for_running)
        )
        self._uses: list[Uses] = []

    def before_copying(self, body: Body) -> Body:
        """A chance to reshape each function's body."""
        return body

    def after_copying(self, body: Body) -> Body:
        """A chance to improve each specialised branch and loop body."""
        return body

    def keeps_call(self, function: FunctionRef) -> bool:
        """Whether a function must stay one."""
        return False

    def walk(self, body: Body, inputs: Sequence[GraphTensor], scope: Scope) -> Walk:
        is_request = not (scope.function or self._uses or self._nesting)
        self._uses.append(Uses(body, self._pruner, is_request=is_request))
        try:
            return (yield from super().walk(body, inputs, scope))
        finally:
            self._uses.pop()

    def copy_call(self, op: Operation, name: str, inputs: Tensors, controls: Controls) -> Walk:
        pruned = self._pruner.pruned(op, self._uses[-1])
        if pruned is None:
            return (yield from self.copy_pruned_call(op, name, inputs, controls))
        facts = [op.outputs[index].fact.without_value() for index in pruned.outputs]
        sources = tuple(op.inputs[index] for index in pruned.inputs)
        # It belongs to the copy, whose library has no other functions under the same names.
        smaller = Operation(
            self.graph, op.name, pruned.binding, sources, facts, (), op.device, op.location
        )
        smaller.source, smaller.lineage = op.source, op.lineage
        inputs = tuple(inputs[index] for index in pruned.inputs)
        copied: Copied = yield from self.copy_pruned_call(smaller, name, inputs, controls)
        kept = dict(zip(pruned.outputs, copied.outputs, strict=True))
        outputs = [kept[x.index] if x.index in kept else self._unread(x) for x in op.outputs]
        return Copied(outputs, copied.done)

    def _unread(self, tensor: GraphTensor) -> GraphTensor:
        """A stand-in for a pruned output. Whatever reads it is pruned too."""
        return add_placeholder(self.graph, Fact(tensor.dtype, UNKNOWN), "pruned")

    def copy_pruned_call(
        self, op: Operation, name: str, inputs: Tensors, controls: Controls
    ) -> Walk:
        """Inline a node's function, or else specialise its functions."""
        try:
            binding = with_definitions(op.binding, op.graph.library)
            kind = binding.spec.name
            arguments = inputs[1:] if kind in BRANCHES else inputs
            callee = binding.attrs["f"] if kind in CALLS else None
            if kind in BRANCHES and (selector := literal_of(inputs[0])) and self.options.tidy:
                callee = chosen_branch(binding, selector.array)
                controls = joined(controls, self.waits_for(inputs[:1]))
            body = callee and self.checked_body(callee, op, arguments, binding.output_dtypes)
        except Error as error:
            return self.failing(error, op.binding, name, inputs, controls, op)
        is_free = body and callee and not self.keeps_call(callee) and self.may_enter(body)
        if callee and kind in CALLS and not self.is_for_running:
            # Inlining would lose a gradient that the call has in place of its body's.
            if linked := _with_gradient_link(callee, op.graph.library):
                binding = Binding(binding.spec, {**binding.attrs, "f": linked})
            is_free = is_free and not (linked or override_of(op.attrs))
        if callee and is_free and not self.liveness.of_all((*inputs, *controls)):
            return (yield from self.inline(callee, op, name, arguments, controls))
        facts = [Fact(dtype, UNKNOWN) for dtype in binding.output_dtypes]
        unchanged: Sequence[int] = ()
        if self.options.inline and self._nesting < _MAX_NESTING:
            try:
                if kind in LOOPS:
                    binding, facts, unchanged = self._specialised_loop(binding, op, name, inputs)
                elif kind in BRANCHES:
                    binding, facts = self._specialised_branches(binding, op, name, arguments)
            except Error:
                pass  # Its kernel finds the same fault, if that branch ever runs.
        if LOWERED in binding.attrs and (self.is_for_running or binding.spec.is_stateful):
            # Control edges of the copy may stand for data edges, so it must not be pruned again.
            attrs = {key: value for key, value in binding.attrs.items() if key != LOWERED}
            binding = Binding(binding.spec, attrs)
        copy = self.place(binding, name, inputs, facts, controls, op)
        outputs = list(copy.outputs)
        for index in unchanged:
            outputs[index] = self.forward(inputs[index], f"{name}/unchanged", (copy,), op)
        return Copied(outputs, (copy,))

    def checked_body(
        self, function: FunctionRef, op: Operation, inputs: Tensors, results: Sequence[Any] | None
    ) -> Body:
        body = body_of(function, op.graph.library)
        check_signature(function, body, [tensor.dtype.base for tensor in inputs], results)
        check_call_size(function.name, body)
        return body

    def may_enter(self, body: Body) -> bool:
        is_recursive = any(body.graph is other.graph for other in self._active)
        is_affordable = (
            call_size(body).nodes <= self.allowance.inlined_nodes
            and len(self._active) < limits.call_depth
        )
        return self.options.inline and is_affordable and not is_recursive and self.can_copy(body)

    def can_copy(self, body: Body) -> bool:
        """Two copies of an Enter/Exit loop would share its frame."""
        return not any(op.type in ENTERS for op in body.graph)

    def inline(
        self, function: FunctionRef, op: Operation, name: str, inputs: Tensors, controls: Controls
    ) -> Walk:
        """Copy the nodes of a function that `checked_body` has accepted, in place of its call."""
        body = body_of(function, op.graph.library)
        self.allowance.inlined_nodes -= len(body.graph)
        inputs = tuple(
            self.forward(x, f"{name}/read", (), op) if x.dtype.is_ref else x for x in inputs
        )
        gate = joined(controls, self.waits_for(inputs))
        if body.targets or any(effects_of(x.binding.spec) for x in body.graph):
            no_op = bind_node(registry.get_spec("NoOp"), {})
            gate = (self.place(no_op, f"{name}/start", (), (), gate, op),) if gate else ()
        else:
            pairs = zip(inputs, body.inputs, strict=True)
            gate = joined(controls, self.waits_for(x for x, y in pairs if not y.consumers))
        self._active.append(body)
        try:
            inner = self.before_copying(body)
            result: Copied = yield self.walk(inner, inputs, Scope(f"{name}/", gate, function.name))
        finally:
            self._active.pop()
        if any(tensor is None for tensor in result.outputs):
            dead = InvalidArgumentError("its function returns a tensor from a branch not taken")
            return self.failing(dead, op.binding, name, inputs, controls, op)
        waits = self.gathered(joined(gate, result.done or ()), name)
        outputs = [self.forward(tensor, name, waits, op) for tensor in result.outputs]
        return Copied(outputs, joined(waits, self.waits_for(outputs)))

    def passed(self, tensor: GraphTensor) -> Fact:
        """What a branch or a loop's body may rely on, of a tensor that it is always given."""
        literal = literal_of(tensor)
        return Fact.of_literal(literal) if literal else tensor.fact.as_argument()

    def _specialised(
        self, function: FunctionRef, op: Operation, name: str, facts: Sequence[Fact]
    ) -> Body:
        body = body_of(function, op.graph.library)
        if not self.may_enter(body):
            raise InvalidArgumentError("it calls itself")
        self.allowance.inlined_nodes -= max(len(body.graph), _LEAST_COST_OF_A_BODY)
        self._active.append(body)
        try:
            nested = type(self)(self.options, None, self)
            nested.caller = f"{self.caller}{name}/"
            copy = nested.simplify(nested.before_copying(body), facts, function.name)
            return nested.after_copying(copy)
        finally:
            self._active.pop()

    def _specialised_branches(
        self, binding: Binding, op: Operation, name: str, inputs: Tensors
    ) -> tuple[Binding, list[Fact]]:
        given, functions = list(map(self.passed, inputs)), branches_of(binding)
        for function in functions:
            self.checked_body(function, op, inputs, binding.output_dtypes)
        bodies = [self._specialised(function, op, name, given) for function in functions]
        facts = [tensor.fact.without_value() for tensor in bodies[0].outputs]
        for body in bodies:
            facts = [a.generalize(b.fact) for a, b in zip(facts, body.outputs, strict=True)]
        prepared = [prepared_function(x.name, y) for x, y in zip(functions, bodies, strict=True)]
        return _rebound(binding, function_attrs(binding.spec.name, prepared), facts), facts

    def _specialised_loop(
        self, binding: Binding, op: Operation, name: str, inputs: Tensors
    ) -> tuple[Binding, list[Fact], list[int]]:
        """Also gives the positions of the loop variables that come out as they went in."""
        cond, body = binding.attrs["cond"], binding.attrs["body"]
        self.checked_body(cond, op, inputs, None)
        unchanged = unchanged_positions(self.checked_body(body, op, inputs, binding.output_dtypes))
        facts = [
            self.passed(x) if i in unchanged else x.fact.as_argument() for i, x in enumerate(inputs)
        ]
        while True:  # Each round can only make the facts vaguer.
            step = self._specialised(body, op, name, facts)
            widened = [
                fact if index in unchanged else fact.generalize(tensor.fact)
                for index, (fact, tensor) in enumerate(zip(facts, step.outputs, strict=True))
            ]
            if repr(widened) == repr(facts):
                break
            facts = widened
        outputs = [step.inputs[i] if i in unchanged else x for i, x in enumerate(step.outputs)]
        # What a dropped pass-through waited for must still run.
        dropped = [step.outputs[i].op for i in unchanged if step.outputs[i] is not step.inputs[i]]
        targets = joined(step.targets, *(x.control_inputs for x in dropped))
        step = step._replace(outputs=tuple(outputs), targets=targets)
        attrs = {
            "cond": prepared_function(cond.name, self._specialised(cond, op, name, facts)),
            "body": prepared_function(body.name, step),
        }
        facts = [fact.without_value() for fact in facts]
        plain = [i for i in unchanged if not inputs[i].dtype.is_ref]
        return _rebound(binding, attrs, facts), facts, plain


def unchanged_positions(body: Body) -> list[int]:
    """The loop variables that a body passes on as they are."""
    positions = []
    for index, (given, tensor) in enumerate(zip(body.inputs, body.outputs, strict=True)):
        while tensor is not given and _only_forwards(tensor.op):
            tensor = tensor.op.inputs[0]
        if tensor is given:
            positions.append(index)
    return positions


def _with_gradient_link(function: FunctionRef, library: FunctionLibrary) -> FunctionRef | None:
    """The function with a library of its own that holds its gradient link, if it has one."""
    for holder in (library, function.definition.library):
        if gradient := holder.find(holder.gradients.get(function.name, "")):
            own = FunctionLibrary()
            own.add(function.definition, gradient)
            definition = Definition(function.definition.function_def, own)
            return FunctionRef(function.name, function.attrs, definition)
    return None


def _only_forwards(op: Operation) -> bool:
    """Whether a node passes on both a value and its gradient."""
    return op.type == "Identity" and not (op.defect or override_of(op.attrs))


def _rebound(binding: Binding, functions: Mapping[str, Any], facts: Sequence[Fact]) -> Binding:
    shapes = tuple(fact.shape for fact in facts)
    return Binding(binding.spec, {**binding.attrs, **functions, "output_shapes": shapes})


def with_definitions(binding: Binding, library: FunctionLibrary) -> Binding:
    """The binding with its functions resolved. A call by name or to a gradient becomes indirect."""
    spec = binding.spec
    is_call = spec.is_function or spec.name in CALLS
    wishes = {MUST_COMPILE: True} if is_call and binding.attrs.get(MUST_COMPILE) is True else {}
    if spec.is_function:
        attrs = {name: binding.attrs[name] for name in spec.attrs}
        return as_call(FunctionRef(spec.name, attrs | wishes, library.get(spec.name)), binding)
    if spec.name == "SymbolicGradient":
        return _gradient_call(binding, library)

    def resolved(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(resolved, value))
        if type(value) is not FunctionRef:
            return value
        return FunctionRef(value.name, {**value.attrs, **wishes}, definition_of(value, library))

    declared = {name: resolved(binding.attrs[name]) for name in binding.spec.attrs}
    return Binding(binding.spec, {**binding.attrs, **declared})


def as_call(function: FunctionRef, like: Binding) -> Binding:
    spec = registry.get_spec(call_type(function.definition.spec.is_stateful))
    return Binding(spec, {"f": function, "Tin": like.input_dtypes, "Tout": like.output_dtypes})


def _gradient_call(binding: Binding, library: FunctionLibrary) -> Binding:
    from .gradients.symbolic import expand  # It brings every gradient with it.

    facts = [Fact(dtype, UNKNOWN) for dtype in binding.input_dtypes]
    gradient = trace_flat(
        lambda *inputs: expand(binding.attrs["f"], library, inputs), "gradient", facts
    )
    return as_call(gradient.as_function_ref(), binding)
