"""The simplification passes that inline calls, and specialise branches and loops."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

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
from ..graph.rewrites.draft import Copied, Node, Options, Tensors, joined
from ..graph.rewrites.folding import literal_of
from ..graph.rewrites.simplify import Scope, Simplifier, Walk
from ..graph.rewrites.simplify_passes import CALL_NODES, Pass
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
from .hoisting import hoist_variables
from .pruning import Pruner, Uses
from .tracing import trace_flat
from .writing import prepared_function

_MAX_NESTING = 24
# Nested loops are specialised again in each round of the loops around them, however small they are.
_LEAST_COST_OF_A_BODY = 100


Step: TypeAlias = Callable[[Simplifier, Body], Body]


def simplify(body: Body, options: Options, facts: Sequence[Fact] | None = None) -> Body:
    """A simplified copy, for which the standard passes and those for calls have run."""
    return Simplifier(options, Inliner().passes).simplify(body, facts)


class Inliner:
    """The passes for calls, branches and loops, with the state that they share in one plan.

    Afterwards every func attr carries its definition, so the copy needs no library.
    """

    def __init__(
        self,
        *,
        prepare: Step | None = None,
        finish: Step | None = None,
        keeps_call: Callable[[FunctionRef], bool] = lambda function: False,
        max_copied_elements: float = math.inf,
        drops_counters: bool = False,
        keeps_gradients: bool = True,
    ) -> None:
        """`prepare` gets each function's body before it is copied, and functionalizes its loops.

        `finish` gets each specialised branch and loop body. `keeps_call` tells which functions must
        not be inlined. A constant above `max_copied_elements` is not copied into a branch or loop.
        Without `keeps_gradients`, even a call that has a gradient of its own is inlined.
        """
        self._keeps_gradients = keeps_gradients
        self._prepare, self._finish, self._keeps_call = prepare, finish, keeps_call
        self._max_copied_elements = max_copied_elements
        self._pruner = Pruner(drops_counters=drops_counters)
        self._uses: dict[Scope, Uses] = {}
        self.active: list[Body] = []
        """The bodies of the functions that are being copied, outermost first."""

    @property
    def passes(self) -> tuple[Pass, Pass]:
        return Pass(self.eliminate_dead_arguments, CALL_NODES), Pass(self.inline_calls, CALL_NODES)

    def eliminate_dead_arguments(self, copy: Simplifier, node: Node) -> Walk:
        """Drop the arguments and results of a branch or loop that TensorFlow would not compute."""
        op, scope = node.source, copy.scope
        if op.graph is copy.graph:
            return None  # It is the smaller node from below.
        if scope not in self._uses:
            is_request = not (scope.function or copy.depth)
            self._uses[scope] = Uses(scope.body, self._pruner, is_request=is_request)
        if (pruned := self._pruner.pruned(op, self._uses[scope])) is None:
            return None
        facts = [op.outputs[index].fact.without_value() for index in pruned.outputs]
        sources = tuple(op.inputs[index] for index in pruned.inputs)
        # It belongs to the copy, whose library has no other functions under the same names.
        smaller = Operation(
            copy.graph, op.name, pruned.binding, sources, facts, (), op.device, op.location
        )
        smaller.source, smaller.lineage = op.source, op.lineage
        inputs = tuple(node.inputs[index] for index in pruned.inputs)
        copied = yield copy.copy_call(
            Node(pruned.binding, node.name, inputs, node.controls, smaller)
        )
        outputs = dict(zip(pruned.outputs, copied.outputs, strict=True))
        for x in op.outputs:
            if x.index not in outputs:  # Whatever reads this stand-in is pruned too.
                outputs[x.index] = add_placeholder(copy.graph, Fact(x.dtype, UNKNOWN), "pruned")
        return Copied([outputs[x.index] for x in op.outputs], copied.done)

    def inline_calls(self, copy: Simplifier, node: Node) -> Walk:
        """Inline a call, or the branch that a constant selects. Else specialise the functions."""
        binding, _, inputs, controls, op = node
        try:
            binding = with_definitions(binding, op.graph.library)
            kind = binding.spec.name
            arguments = inputs[1:] if kind in BRANCHES else inputs
            callee = binding.attrs["f"] if kind in CALLS else None
            if kind in BRANCHES and (selector := literal_of(inputs[0])) and copy.options.eliminate:
                callee = chosen_branch(binding, selector.array)
                controls = joined(controls, copy.waits_for(inputs[:1]))
            body = callee and checked_body(callee, op, arguments, binding.output_dtypes)
        except Error as error:
            return copy.failing(error, node)
        may_inline = body and callee and not self._keeps_call(callee) and self.may_enter(copy, body)
        if callee and kind in CALLS and self._keeps_gradients and not copy.options.for_running:
            # Inlining would lose a gradient that the call has in place of its body's.
            if linked := _with_gradient_link(callee, op.graph.library):
                binding = Binding(binding.spec, {**binding.attrs, "f": linked})
            may_inline = may_inline and not (linked or override_of(op.attrs))
        node = node._replace(controls=controls)
        if callee and may_inline and not copy.liveness.of_all((*inputs, *controls)):
            return (yield from self.inline(copy, callee, node._replace(inputs=arguments)))
        return self._specialise(copy, node._replace(binding=binding))

    def may_enter(self, copy: Simplifier, body: Body) -> bool:
        """Whether a function's body may be copied: it is not recursive, and fits the budget."""
        if not copy.options.inline or any(body.graph is other.graph for other in self.active):
            return False
        if (
            call_size(body).nodes > copy.budget.inlined_nodes
            or len(self.active) >= limits.call_depth
        ):
            return False
        # Two copies of an Enter/Exit loop would share its frame.
        return bool(self._prepare) or not any(op.type in ENTERS for op in body.graph)

    def inline(self, copy: Simplifier, function: FunctionRef, call: Node) -> Walk:
        """Copy the nodes of a function that `checked_body` has accepted, in place of its call."""
        _, name, _, controls, op = call
        body = body_of(function, op.graph.library)
        copy.budget.inlined_nodes -= len(body.graph)
        inputs = tuple(
            copy.forward(x, f"{name}/read", (), op) if x.dtype.is_ref else x for x in call.inputs
        )
        gate = joined(controls, copy.waits_for(inputs))
        if body.targets or any(effects_of(x.binding.spec) for x in body.graph):
            no_op = bind_node(registry.get_spec("NoOp"), {})
            gate = (copy.place(no_op, f"{name}/start", (), (), gate, op),) if gate else ()
        else:
            pairs = zip(inputs, body.inputs, strict=True)
            gate = joined(controls, copy.waits_for(x for x, y in pairs if not y.consumers))
        with self._entered(copy, body) as inner:
            result: Copied = yield copy.walk(Scope(inner, function.name, f"{name}/", gate), inputs)
        if any(tensor is None for tensor in result.outputs):
            dead = InvalidArgumentError("its function returns a tensor from a branch not taken")
            return copy.failing(dead, call._replace(inputs=inputs))
        waits = copy.gathered(joined(gate, result.done or ()), name)
        outputs = [copy.forward(tensor, name, waits, op) for tensor in result.outputs]
        return Copied(outputs, joined(waits, copy.waits_for(outputs)))

    @contextlib.contextmanager
    def _entered(self, copy: Simplifier, body: Body) -> Iterator[Body]:
        self.active.append(body)
        try:
            yield self._prepare(copy, body) if self._prepare else body
        finally:
            self.active.pop()

    def _specialise(self, copy: Simplifier, node: Node) -> Copied:
        """Copy a branch or loop, with its functions simplified for what is known of its inputs."""
        binding, name, inputs, _, op = node
        facts = [Fact(dtype, UNKNOWN) for dtype in binding.output_dtypes]
        unchanged: Sequence[int] = ()
        if copy.options.inline and copy.depth < _MAX_NESTING:
            # Its kernel finds the same fault, if that branch ever runs.
            with contextlib.suppress(Error):
                if binding.spec.name in LOOPS:
                    binding, facts, unchanged = self._specialised_loop(copy, node)
                elif binding.spec.name in BRANCHES:
                    binding, facts = self._specialised_branches(copy, node)
        is_specialised = binding is not node.binding
        if LOWERED in binding.attrs and (copy.options.for_running or binding.spec.is_stateful):
            # Control edges of the copy may stand for data edges, so it must not be pruned again.
            attrs = {key: value for key, value in binding.attrs.items() if key != LOWERED}
            binding = Binding(binding.spec, attrs)
        kept: Sequence[int] = range(len(facts))
        node = node._replace(binding=binding)
        if is_specialised and copy.options.for_running and copy.options.eliminate:
            specialise = functools.partial(self._specialised, copy, node)
            with contextlib.suppress(Error):  # The budget for inlining may be spent.
                node, kept = hoist_variables(copy, node, unchanged, specialise)
        given = dict(zip(kept, node.inputs, strict=False))
        results, done = copy.emit_with(
            node, [given[i].fact.without_value() if i in unchanged else facts[i] for i in kept]
        )
        outputs = dict(zip(kept, results, strict=True))
        for index in unchanged:
            outputs[index] = copy.forward(inputs[index], f"{name}/unchanged", done or (), op)
        return Copied([outputs[index] for index in range(len(facts))], done)

    def _invariant_fact(self, tensor: GraphTensor) -> Fact:
        """What a branch or loop body may assume of an argument that is always this tensor."""
        literal = literal_of(tensor)
        fact = Fact.of_literal(literal) if literal else tensor.fact.as_argument()
        return fact if (fact.shape.size or 0) <= self._max_copied_elements else fact.without_value()

    def _specialised(
        self, copy: Simplifier, node: Node, function: FunctionRef, facts: Sequence[Fact]
    ) -> Body:
        body = body_of(function, node.source.graph.library)
        if not self.may_enter(copy, body):
            raise InvalidArgumentError("it calls itself")
        copy.budget.inlined_nodes -= max(len(body.graph), _LEAST_COST_OF_A_BODY)
        nested = Simplifier(copy.options, copy.extra_passes, outer=copy)
        nested.caller = f"{copy.caller}{node.name}/"
        with self._entered(nested, body) as inner:
            result = nested.simplify(inner, facts, function.name)
            return self._finish(nested, result) if self._finish else result

    def _specialised_branches(self, copy: Simplifier, node: Node) -> tuple[Binding, list[Fact]]:
        binding, arguments = node.binding, node.inputs[1:]
        given, functions = list(map(self._invariant_fact, arguments)), branches_of(binding)
        for function in functions:
            checked_body(function, node.source, arguments, binding.output_dtypes)
        bodies = [self._specialised(copy, node, function, given) for function in functions]
        facts = [tensor.fact.without_value() for tensor in bodies[0].outputs]
        for body in bodies:
            facts = [a.generalize(b.fact) for a, b in zip(facts, body.outputs, strict=True)]
        prepared = [prepared_function(x.name, y) for x, y in zip(functions, bodies, strict=True)]
        return _rebound(binding, function_attrs(binding.spec.name, prepared), facts), facts

    def _specialised_loop(
        self, copy: Simplifier, node: Node
    ) -> tuple[Binding, list[Fact], list[int]]:
        """Specialise a loop for a fixed point of its facts. Also lists its invariant variables."""
        binding, _, inputs, _, op = node
        cond, body = binding.attrs["cond"], binding.attrs["body"]
        checked_body(cond, op, inputs, None)
        unchanged = unchanged_positions(checked_body(body, op, inputs, binding.output_dtypes))
        facts = [
            self._invariant_fact(x) if i in unchanged else x.fact.as_argument()
            for i, x in enumerate(inputs)
        ]
        while True:  # Each round can only make the facts vaguer.
            step = self._specialised(copy, node, body, facts)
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
            "cond": prepared_function(cond.name, self._specialised(copy, node, cond, facts)),
            "body": prepared_function(body.name, step),
        }
        facts = [fact.without_value() for fact in facts]
        plain = [i for i in unchanged if not inputs[i].dtype.is_ref]
        return _rebound(binding, attrs, facts), facts, plain


def checked_body(
    function: FunctionRef, op: Operation, inputs: Tensors, results: Sequence[Any] | None
) -> Body:
    """The function's body. Raises if it does not fit these inputs and result types."""
    body = body_of(function, op.graph.library)
    check_signature(function, body, [tensor.dtype.base for tensor in inputs], results)
    check_call_size(function.name, body)
    return body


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
    requested = {MUST_COMPILE: True} if is_call and binding.attrs.get(MUST_COMPILE) is True else {}
    if spec.is_function:
        attrs = {name: binding.attrs[name] for name in spec.attrs}
        return as_call(FunctionRef(spec.name, attrs | requested, library.get(spec.name)), binding)
    if spec.name == "SymbolicGradient":
        return _gradient_call(binding, library)

    def resolved(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(resolved, value))
        if type(value) is not FunctionRef:
            return value
        return FunctionRef(value.name, {**value.attrs, **requested}, definition_of(value, library))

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
