"""The passes of a plan, in order."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence

from ...function.compiling import requested_options
from ...function.functionalize.branches import functionalize_branches
from ...function.functionalize.loops import functionalize_loops
from ...function.inlining import Inliner
from ...graph.body import Body
from ...graph.graph import Graph
from ...graph.importer import opaque_binding
from ...graph.liveness import ALWAYS, Liveness
from ...graph.operation import GraphTensor, Operation
from ...graph.order import MERGES, VARIABLES
from ...graph.rewrites.draft import UNCHANGED, Controls, Copied, Options, Tensors
from ...graph.rewrites.linear import rewrites_for
from ...graph.rewrites.local import apply_rewrites
from ...graph.rewrites.simplify import VARIABLE_MAKERS, Simplifier, Walk
from ...opdefs.binding import Binding
from ...opdefs.facts import Fact
from ...opdefs.kernels import has_supplied_kernels, is_pure
from ...schemas.attrs import FunctionRef
from ...schemas.concurrency import collector_paused
from ...schemas.errors import Error
from ..device_types import as_placed
from .settings import BACKENDS
from .steps import FAILING, from_a_node

_relaxed: weakref.WeakSet[Graph] = weakref.WeakSet()
"""The graphs whose effects are ordered by the order of their nodes, and no longer by edges."""
_MAX_ROUNDS = 4


def optimize(
    body: Body,
    facts: Sequence[Fact],
    options: Options,
    variables: Mapping[GraphTensor, Fact] | None = None,
    function: str = "",
) -> Body:
    """A private copy that is ready to run, one operation after another.

    `function` is the name of the function, if the body is one's.
    """
    planner = (_PlacingPlanner if has_supplied_kernels() else _Planner)(options, variables)
    planner.caller = function and f"{function}/"
    with collector_paused():
        copy = planner.simplify(planner.before_copying(body), facts, function)
        return planner.after_copying(copy)


def in_program_order(body: Body) -> Body:
    """Note that the order of a body's nodes stands for control edges that it lacks."""
    _relaxed.add(body.graph)
    return body


class _Disguising(Simplifier):
    """A node that will fail gets a type of its own, so that no pass takes it for a sound one."""

    is_for_running = True

    def mark_failing(self, op: Operation, error: Error, source: Operation) -> None:
        super().mark_failing(op, error, source)
        if source.type != FAILING:
            op.defect = from_a_node(op.failure(error))
            op.type, op.binding = FAILING, opaque_binding(FAILING, {"op_type": source.type})


class _Planner(_Disguising, Inliner):
    _depends_on_order = False

    def can_copy(self, body: Body) -> bool:
        return True

    def keeps_call(self, function: FunctionRef) -> bool:
        return requested_options(function) is not None and BACKENDS.jit.is_installed()

    def before_copying(self, body: Body) -> Body:
        self._depends_on_order |= body.graph in _relaxed
        return functionalize_loops(body)

    def after_copying(self, body: Body) -> Body:
        if not self.options.tidy:
            return body
        # Gathering a branch into one node moves its operations.
        if not (self._depends_on_order and any(op.binding.spec.is_stateful for op in body.graph)):
            body, has_new_branches = functionalize_branches(body, _extracted)
            if has_new_branches:
                body = _again(body, lambda known: _Planner(self.options, known, self))
        for _ in range(_MAX_ROUNDS):
            body, has_fewer_edges = _without_needless_controls(body)
            if not has_fewer_edges:
                body, was_rewritten = apply_rewrites(body, rewrites_for(body.graph))
                if not was_rewritten:
                    break
            body = _again(body, lambda known: _Tidier(self.options, known, self))
        _relaxed.add(body.graph)
        return body


class _PlacingPlanner(_Planner):
    """Ties each node that runs on a user's kernel to it."""

    def add(
        self, binding: Binding, name: str, inputs: Tensors, controls: Controls, source: Operation
    ) -> Copied:
        return super().add(as_placed(binding, source.device), name, inputs, controls, source)


class _Tidier(_Disguising):
    """Copies a body whose calls, branches and loops are already as good as they get."""

    def copy_call(self, op: Operation, name: str, inputs: Tensors, controls: Controls) -> Walk:
        yield from ()
        facts = [tensor.fact.without_value() for tensor in op.outputs]
        copy = self.place(op.binding, name, inputs, facts, controls, op)
        return Copied(copy.outputs, (copy,))


def _extracted(part: Body) -> Body:
    return _Tidier(UNCHANGED).simplify(part)


def _again(body: Body, create: Callable[[dict[GraphTensor, Fact]], Simplifier]) -> Body:
    """Simplify a private body once more, keeping what is known of its inputs and variables."""
    variables = [op for op in body.graph if op.type in VARIABLE_MAKERS and not op.defect]
    known = {op.outputs[0]: _variable_fact(op) for op in variables}
    return create(known).simplify(body, [tensor.fact for tensor in body.inputs])


def _variable_fact(op: Operation) -> Fact:
    fact = op.outputs[0].fact
    return fact.contents[0] if fact.contents else fact.without_value()


def _without_needless_controls(body: Body) -> tuple[Body, bool]:
    """Drop the control edges that only order operations, which running them in order does too.

    Those that can kill their reader stay. What the others made run becomes a target.
    """
    if not body.targets and not any(op.control_inputs for op in body.graph):
        return body, False
    operations = body.operations()
    liveness = Liveness(operations)
    required = dict.fromkeys(body.targets)
    has_changed = False
    for op in operations:
        if op.control_inputs:
            given = liveness.of_all(op.inputs) if op.type not in MERGES else ALWAYS
            kept = tuple(x for x in op.control_inputs if not liveness.of(x) <= given)
            if len(kept) < len(op.control_inputs):
                required.update(dict.fromkeys(op.control_inputs))
                op.graph.nodes.rewire(op, op.inputs, kept)
                has_changed = True
    given_ops = {tensor.op for tensor in body.inputs}
    pending = [op for op in required if op not in given_ops]
    effects = [op for op in pending if op.defect or not (is_pure(op.binding) or op.type == "NoOp")]
    needed = set(body._replace(targets=tuple(effects)).operations())
    # A pure operation that nothing reads still runs, because it may fail.
    unread = [op for op in pending if op not in needed and (op.inputs or op.control_inputs)]
    effects = [op for op in effects if op.type not in VARIABLES]
    return body._replace(targets=(*effects, *unread)), has_changed
