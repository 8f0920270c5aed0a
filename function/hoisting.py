"""Take variables out of the branches and loops that only read them, so that these can compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..graph.body import Body
from ..graph.branching import LOOPS, branches_of, function_attrs
from ..graph.operation import GraphTensor
from ..graph.rewrites.draft import Draft, Node, joined
from ..graph.rewrites.simplify_passes import VARIABLE_READS
from ..opdefs import registry
from ..opdefs.binding import Binding, bind_node
from ..opdefs.effects import Effect, effects_of
from ..opdefs.facts import Fact
from ..schemas import dtypes
from ..schemas.attrs import FunctionRef
from .writing import PreparedFunction, prepared_function

_NEVER_COMPILED = (dtypes.resource, dtypes.string)


def hoist_variables(
    copy: Draft,
    node: Node,
    unchanged: Sequence[int],
    specialise: Callable[[FunctionRef, Sequence[Fact]], Body],
) -> tuple[Node, Sequence[int]]:
    """Pass a specialised branch or loop the values of variables, and no handle that it never uses.

    `unchanged` lists a loop's invariant inputs. It also returns which outputs stay.
    """
    binding, inputs = node.binding, list(node.inputs)
    is_loop = binding.spec.name in LOOPS
    first = 0 if is_loop else 1  # A branch's first input is its selector.
    invariant = unchanged if is_loop else range(len(inputs) - 1)
    candidates = [i for i in invariant if inputs[first + i].dtype in _NEVER_COMPILED]
    outputs: Sequence[int] = range(len(binding.output_dtypes))
    if not candidates:
        return node, outputs
    functions = (binding.attrs["cond"], binding.attrs["body"]) if is_loop else branches_of(binding)
    bodies = [function.definition.body for function in functions]
    uses = [_uses(body, is_loop) for body in bodies]
    unused = [i for i in candidates if not any(x[i] for x in uses)]
    read = [
        i
        for i in candidates
        if i not in unused
        and all(x[i] <= _reads_of(inputs[first + i]) for x in uses)
        and not (is_loop and is_polled(bodies[0].inputs[i]))
    ]
    if read and not any(map(_may_write, bodies)):
        facts = [tensor.fact for tensor in bodies[0].inputs]
        for i in read:
            inputs[first + i] = _read(copy, node, inputs[first + i])
            facts[i] = inputs[first + i].fact.as_argument()
        bodies = [specialise(function, facts) for function in functions]

    kept = [i for i in range(len(inputs) - first) if i not in unused]
    if is_loop and not kept:
        kept, unused = unused, []
    bodies = [x._replace(inputs=tuple(x.inputs[i] for i in kept)) for x in bodies]
    types = tuple(inputs[first + i].dtype.base for i in kept)
    if is_loop:
        outputs = kept
        bodies[1] = bodies[1]._replace(outputs=tuple(bodies[1].outputs[i] for i in kept))
    prepared = [prepared_function(x.name, y) for x, y in zip(functions, bodies, strict=True)]
    if is_loop:
        shapes = tuple(tensor.fact.shape for tensor in bodies[1].inputs)
        attrs = {"cond": prepared[0], "body": prepared[1], "T": types, "output_shapes": shapes}
    else:
        attrs = function_attrs(binding.spec.name, prepared) | {"Tin": types}
    return node._replace(
        binding=Binding(binding.spec, {**binding.attrs, **attrs}),
        inputs=(*inputs[:first], *(inputs[first + i] for i in kept)),
        controls=joined(node.controls, copy.waits_for(inputs[first + i] for i in unused)),
    ), outputs


def is_polled(handle: GraphTensor) -> bool:
    """Whether a loop's condition reads this argument as a flag, which another thread may set."""
    readers = (op for op in handle.consumers if op.type in VARIABLE_READS)
    return any(op.outputs[0].dtype is dtypes.bool_ for op in readers)


def _uses(body: Body, is_loop: bool) -> list[set[object]]:
    """For each input, the types of the ops that take it, each with its `dtype` attr."""
    uses: dict[GraphTensor, set[object]] = {tensor: set() for tensor in body.inputs}
    for op in body.operations():
        for tensor in (*op.inputs, *(y for x in op.control_inputs for y in x.outputs)):
            if tensor in uses:
                uses[tensor].add((op.type, op.attrs.get("dtype")))
    for position, tensor in enumerate(body.outputs):
        if tensor in uses and not (is_loop and tensor is body.inputs[position]):
            uses[tensor].add("result")
    return [uses[tensor] for tensor in body.inputs]


def _reads_of(handle: GraphTensor) -> set[object]:
    """The uses that a value can serve. A known shape shows that an early read cannot fail."""
    values = [x for x in handle.fact.contents if x.shape.is_fully_defined and not x.dtype.is_handle]
    return {(kind, value.dtype) for kind in VARIABLE_READS for value in values}


def _may_write(body: Body) -> bool:
    """Any write counts, since two handles may stand for one variable."""
    for op in body.operations():
        inner = [function.definition for function in op.binding.functions]
        if inner and all(isinstance(x, PreparedFunction) for x in inner):
            if any(_may_write(x.body) for x in inner):
                return True
        elif Effect.WRITES_VARIABLE in effects_of(op.binding.spec):
            return True
    return False


def _read(copy: Draft, node: Node, handle: GraphTensor) -> GraphTensor:
    value = handle.fact.contents[0]
    binding = bind_node(registry.get_spec("ReadVariableOp"), {"dtype": value.dtype})
    read = Node(binding, f"{node.name}/read", (handle,), node.controls, node.source)
    return copy.emit_with(read, [value.without_value()]).outputs[0]
