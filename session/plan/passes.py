"""The optimization pipeline of a plan: simplification, and the whole-graph passes after it."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from operator import attrgetter

from ...function.bodies import body_of
from ...function.compiling import requested_options
from ...function.functionalize.branches import functionalize_branches
from ...function.functionalize.loops import functionalize_loops
from ...function.inlining import Inliner
from ...function.writing import GraphFunction
from ...graph.body import Body
from ...graph.graph import Graph
from ...graph.importer import opaque_binding
from ...graph.library import FunctionLibrary
from ...graph.liveness import ALWAYS, Liveness
from ...graph.operation import GraphTensor, Operation
from ...graph.order import MERGES, VARIABLE_MAKERS, VARIABLES
from ...graph.rewrites.draft import UNCHANGED, Copied, Draft, Node, Options
from ...graph.rewrites.linear import rewrites_for
from ...graph.rewrites.local import apply_rewrites
from ...graph.rewrites.simplify import Simplifier
from ...graph.rewrites.simplify_passes import ALL_NODES, Pass
from ...opdefs.facts import Fact
from ...opdefs.kernels import has_supplied_kernels, is_pure
from ...schemas import dtypes
from ...schemas.attrs import FunctionRef
from ...schemas.concurrency import collector_paused
from ..device_types import as_placed
from .partition import ONLY_VIEWS
from .settings import BACKENDS
from .steps import FAILING, from_a_node

_in_program_order: weakref.WeakSet[Graph] = weakref.WeakSet()
"""The graphs whose effects are ordered by the order of their nodes, and no longer by edges."""
_MAX_ROUNDS = 4
_AROUND_A_CONVOLUTION = ONLY_VIEWS | {"Const", "ReadVariableOp", "SpaceToBatchND", "BatchToSpaceND"}


def optimize(
    body: Body,
    facts: Sequence[Fact],
    options: Options,
    variables: Mapping[GraphTensor, Fact] | None = None,
    function: str = "",
) -> Body:
    """An optimized private copy, whose operations are ready to run one after another.

    `function` is the function's name, if it is the body of a function.
    """
    inliner = Inliner(prepare=_prepare, finish=_finish, keeps_call=_is_jit, drops_counters=True)
    passes = [*inliner.passes]
    if has_supplied_kernels():
        passes.append(Pass(_select_kernels, ALL_NODES))
    simplifier = Simplifier(options._replace(for_running=True), passes, variables)
    simplifier.caller = function and f"{function}/"
    with collector_paused():
        copy = simplifier.simplify(_prepare(simplifier, body), facts, function)
        copy = _finish(simplifier, copy)
        del simplifier  # The collector would scan its tables as soon as it resumes.
    return copy


def in_program_order(body: Body) -> Body:
    """Record that the order of a body's nodes stands for control edges that it lacks."""
    _in_program_order.add(body.graph)
    return body


def _is_jit(function: FunctionRef) -> bool:
    is_asked = requested_options(function) is not None and BACKENDS.jit.is_installed()
    return is_asked and not _has_nothing_to_fuse(function)


def _has_nothing_to_fuse(function: FunctionRef) -> bool:
    """Whether it is a file's function with just one convolution or mean.

    Keras wraps grouped convolutions and means of float16 so, to avoid TensorFlow's CPU kernels.
    """
    if isinstance(function.definition, GraphFunction):
        return False
    work = [
        op.type
        for op in body_of(function, FunctionLibrary()).operations()
        if op.type not in _AROUND_A_CONVOLUTION
        and any(tensor.dtype is not dtypes.int32 for tensor in (*op.inputs, *op.outputs))
    ]
    return work in (["Conv2D"], ["Conv3D"], ["Mean"])


def _select_kernels(draft: Draft, node: Node) -> Copied | None:
    """Bind a node to the kernel that a user has supplied for its device, if there is one."""
    binding = as_placed(node.binding, node.source.device)
    is_same_op = binding.spec is node.binding.spec
    return None if is_same_op else draft.add(node._replace(binding=binding))


def _prepare(simplifier: Simplifier, body: Body) -> Body:
    """What each body goes through before it is copied."""
    if body.graph in _in_program_order:
        _in_program_order.add(simplifier.graph)
    return functionalize_loops(body)


def _finish(simplifier: Simplifier, body: Body) -> Body:
    """What each simplified copy goes through: the request's, and each branch's and loop's."""
    _isolate_failures(simplifier)
    if not simplifier.options.eliminate:
        return body
    # Gathering a branch into one node moves its operations.
    is_fixed = body.graph in _in_program_order
    if not (is_fixed and any(op.binding.spec.is_stateful for op in body.graph)):
        body, has_new_branches = functionalize_branches(body, _extracted)
        if has_new_branches:
            body = _simplified_again(body, simplifier, simplifier.extra_passes)
    for _ in range(_MAX_ROUNDS):
        body, has_fewer_edges = _without_needless_controls(body)
        if not has_fewer_edges:
            body, was_rewritten = apply_rewrites(body, rewrites_for(body.graph))
            if not was_rewritten:
                break
        body = _simplified_again(body, simplifier)
    return in_program_order(body)


def _isolate_failures(simplifier: Simplifier) -> None:
    """Give each node that will fail an op type of its own, so that no pass takes it for sound."""
    for op in simplifier.failed:
        if op.defect and op.type != FAILING:
            op.defect = from_a_node(op.failure(op.defect))
            op.type, op.binding = FAILING, opaque_binding(FAILING, {"op_type": op.type})


def _extracted(part: Body) -> Body:
    simplifier = Simplifier(UNCHANGED._replace(for_running=True))
    copy = simplifier.simplify(part)
    _isolate_failures(simplifier)
    return copy


def _simplified_again(body: Body, outer: Simplifier, passes: Sequence[Pass] = ()) -> Body:
    """Simplify a private body once more, keeping what is known of its inputs and variables."""
    variables = [op for op in body.graph if op.type in VARIABLE_MAKERS and not op.defect]
    known = {op.outputs[0]: _variable_fact(op) for op in variables}
    simplifier = Simplifier(outer.options, passes, known, outer)
    copy = simplifier.simplify(body, [tensor.fact for tensor in body.inputs])
    _isolate_failures(simplifier)
    return copy


def _variable_fact(op: Operation) -> Fact:
    fact = op.outputs[0].fact
    return fact.contents[0] if fact.contents else fact.without_value()


def _without_needless_controls(body: Body) -> tuple[Body, bool]:
    """Drop the control edges that only order operations, which running them in order does too.

    An edge from a node that may be dead stays. The sources of dropped edges become targets.
    """
    if not body.targets and not any(map(attrgetter("control_inputs"), body.graph)):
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
