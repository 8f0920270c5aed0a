"""Branches and loops on tensors: If, Case and While in a graph, and plain Python outside one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..graph import ops
from ..graph.branching import LOOP_HEADER
from ..graph.graph import Graph
from ..graph.operands import as_tensor
from ..graph.operation import GraphTensor
from ..graph.seam import call, current_handler
from ..graph.tensor import Tensor
from ..opdefs.facts import Fact
from ..schemas import dtypes
from ..schemas.arguments import explains_arguments
from ..schemas.errors import Error, InvalidArgumentError, ShapeError
from ..schemas.shapes import SCALAR, Shape, as_shape
from . import nest
from .autograph.conversion import call_converted, converted
from .concrete import Results
from .control_nodes import branch_node, while_node
from .portability import Block
from .specs import TensorSpec, fitted
from .tensor_lists import Rows, reserved, stacked, with_length
from .tracing import FunctionGraph

_HEADER = "loop_counter", "maximum_iterations"


@explains_arguments
def cond(
    pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: str | None = None
) -> Any:
    """The result of `true_fn()` if the bool scalar `pred` holds, and else that of `false_fn()`."""
    with _building(pred) as graph:
        pred = _scalar(pred, dtypes.bool_, "cond needs a predicate that is")
        if graph is None:
            return true_fn() if pred else false_fn()
        return _branch("If", pred, {"true_fn": true_fn, "false_fn": false_fn}, name or "cond")


@explains_arguments
def switch_case(
    branch_index: Any,
    branch_fns: Sequence[Callable[[], Any]] | Mapping[int, Callable[[], Any]],
    default: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """The result of the branch at an int32 index. Out of range, `default` or else the last runs."""
    table = dict(branch_fns if isinstance(branch_fns, Mapping) else enumerate(branch_fns))
    if not table or set(table) != set(range(len(table))):
        raise InvalidArgumentError(f"switch_case needs branches numbered from 0, not {list(table)}")
    branches = {f"branch_{index}": table[index] for index in range(len(table))}
    branches |= {"default": default} if default else {}
    with _building(branch_index) as graph:
        index = _scalar(branch_index, dtypes.int32, "switch_case needs an index that is")
        if graph is None:
            functions, position = list(branches.values()), int(index)
            return functions[position if 0 <= position < len(functions) else -1]()
        return _branch("Case", index, branches, name or "switch_case")


@explains_arguments
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    shape_invariants: Any = None,
    *,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` holds.

    They keep their nesting, dtypes and shapes. `shape_invariants`, nested alike, gives vaguer
    shapes for those that change theirs.
    """
    if not isinstance(loop_vars, tuple | list) or not loop_vars:
        raise InvalidArgumentError("while_loop needs a tuple or list of loop variables")
    with _building(loop_vars) as graph:
        loop = _Loop(cond, body, loop_vars, shape_invariants, maximum_iterations, graph)
        values: Sequence[Tensor] = loop.start
        if graph is None:
            while loop.test(values):
                values = loop.step(values)
        else:
            values = _while_op(loop, name or "while")
        return loop.packed(values)


@explains_arguments
def scan(
    fn: Callable[[Any, Any], Any], elems: Any, initializer: Any = None, *, reverse: bool = False
) -> Any:
    """Every state of `state = fn(state, element)` over the first axis of `elems`, stacked.

    Both may be nested. With no `initializer`, the first element is the first state.
    """
    with _building(elems):
        sources, structure = _sources(elems, "scan")
        rows, fn = [Rows(x) for x in sources], converted(fn)
        count = rows[0].count

        def element(step: Tensor) -> Any:
            index = count - 1 - step if reverse else step
            return nest.pack(structure, [x.at(index) for x in rows])

        def stored(outputs: Sequence[Tensor], step: Tensor, state: Any) -> list[Tensor]:
            pairs = zip(
                outputs, nest.flatten_like(state_structure, state), first_leaves, strict=True
            )
            return [call("TensorListSetItem", x, step, as_tensor(y, z.dtype)) for x, y, z in pairs]

        def advance(step: Tensor, state: Any, outputs: Sequence[Tensor]) -> Any:
            state = fn(state, element(step))
            return step + 1, state, stored(outputs, step, state)

        step = as_tensor(0)
        first = element(step) if initializer is None else nest.map_leaves(as_tensor, initializer)
        first_leaves, state_structure = nest.flatten(first)
        outputs = [reserved(x, count) for x in first_leaves]
        if initializer is None:
            step, outputs = as_tensor(1), stored(outputs, step, first)
        _, _, outputs = while_loop(
            lambda i, *_: i < count, advance, (step, first, outputs), name="scan"
        )
        states = [stacked(items, x, count) for items, x in zip(outputs, first_leaves, strict=True)]
        if reverse:  # tf2onnx stacks a loop's states in the order of its steps, whatever the index.
            states = [call("ReverseV2", x, as_tensor([0])) for x in states]
        return nest.pack(state_structure, states)


@explains_arguments
def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    *,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """`fn(element)` for each element along the first axis of `elems`, stacked.

    Both may be nested. `fn_output_signature`, nested like the result, gives dtypes or TensorSpecs
    that the result must have. It is never needed.
    """

    def step(element: Any) -> Results:
        returned = converted(fn)(element)
        if fn_output_signature is not None:
            specs, nesting = nest.flatten(fn_output_signature)
            specs = [x if isinstance(x, TensorSpec) else TensorSpec(None, x) for x in specs]
            try:
                values = nest.flatten_like(nesting, returned)
                returned = nest.pack(nesting, map(fitted, values, specs))
            except Error as error:
                raise error.within("the result of map_fn's function") from None
        return Results(returned, "map_fn")

    with _building(elems) as graph:
        sources, structure = _sources(elems, "map over")
        if graph is not None:
            return _map_op(step, sources, structure, name or "map")
        rows = zip(*sources, strict=True) if len(sources[0]) else ()
        steps = [step(nest.pack(structure, row)) for row in rows]
        if not steps:  # Only a trace can tell the dtypes and shapes.
            with FunctionGraph("map_fn").as_default() as trace:
                facts = [Fact(x.dtype, x.shape[1:]) for x in sources]
                element = nest.pack(structure, [trace.add_parameter(x, "x") for x in facts])
                first = call_converted(step, None, element)
            shapes = [[0, *(size or 0 for size in x.shape.dims or ())] for x in first.tensors]
            return first.packed([*map(ops.zeros, shapes, [x.dtype for x in first.tensors])])
        if other := next((x for x in steps if _form(x) != _form(steps[0])), None):
            raise InvalidArgumentError(
                f"map_fn's function returns both {_shown(steps[0])} and {_shown(other)}"
            )
        columns = zip(*(x.tensors for x in steps), strict=True)
        return steps[0].packed([call("Pack", column) for column in columns])


def _map_op(
    step: Callable[[Any], Results], sources: list[Tensor], structure: nest.Structure, name: str
) -> Any:
    """The lists that it fills are added once the body has shown what they hold."""
    rows = [Rows(x) for x in sources]
    count, start = rows[0].count, [as_tensor(0), as_tensor(-1), as_tensor(0)]
    cond, body = Block("while_cond", name), Block("while_body", name)
    counter, limit, index = map(body.add_parameter, [x.fact for x in start], (*_HEADER, "index"))
    with body.as_default():
        results = step(nest.pack(structure, [x.at(index) for x in rows]))
    lists = [reserved(x, count) for x in results.tensors]
    with body.as_default():
        outputs = [counter + 1, limit, index + 1]
        for items, x in zip(lists, results.tensors, strict=True):
            outputs.append(
                call("TensorListSetItem", body.add_parameter(items.fact, "list"), index, x)
            )
    with cond.as_default():
        test = [cond.add_parameter(x.fact, x.op.name) for x in body.parameters][2] < count
    filled = while_node(cond, test, body, outputs, [*start, *lists], name)[len(start) :]
    return results.packed(
        [stacked(x, y, count) for x, y in zip(filled, results.tensors, strict=True)]
    )


def _sources(elems: Any, verb: str) -> tuple[list[Tensor], nest.Structure]:
    """The tensors to loop over, whose lengths are equal or else fail the run."""
    leaves, structure = nest.flatten(elems)
    if not leaves:
        raise InvalidArgumentError(f"there are no tensors to {verb}")
    first, *rest = sources = [as_tensor(leaf) for leaf in leaves]
    lengths = (x.shape.with_rank_at_least(1, f"elements to {verb}")[:1] for x in sources)
    functools.reduce(lambda a, b: a.merge_with(b, f"lengths to {verb}"), lengths)
    return [first, *(with_length(x, call("Shape", first)[0]) for x in rest)], structure


@contextlib.contextmanager
def _building(operands: Any) -> Any:
    """Yield the graph being built, if any, and roll it back on failure."""
    destination = current_handler().destination
    if isinstance(destination, Graph):
        with destination.transaction():
            yield destination
    elif found := [x.graph for x in nest.flatten(operands)[0] if isinstance(x, GraphTensor)]:
        with found[0].as_default(), found[0].transaction():
            yield found[0]
    else:
        yield None


def _scalar(value: Any, dtype: dtypes.DType, need: str) -> Tensor:
    tensor = as_tensor(value)
    if tensor.dtype.base is not dtype or tensor.shape.rank:
        raise InvalidArgumentError(f"{need} a {dtype} scalar, but got {tensor.describe()}")
    return tensor


def _branch(
    kind: str, selector: Tensor, branches: Mapping[str, Callable[[], Any]], name: str
) -> Any:
    results = []
    blocks = [Block(label, name) for label in branches]
    for graph, (label, function) in zip(blocks, branches.items(), strict=True):
        with graph.as_default():
            results.append(Results(converted(function)(), label))
        if _form(results[-1]) != _form(results[0]):
            first = next(iter(branches))
            raise InvalidArgumentError(
                f"the branches of {name!r} should return the same nesting and dtypes, but {first} "
                f"returns {_shown(results[0])} and {label} returns {_shown(results[-1])}"
            )
        results[0].structure = nest.either(results[0].structure, results[-1].structure)
    tensors = [x.tensors for x in results]
    return results[0].packed(branch_node(kind, selector, blocks, tensors, name))


def _form(results: Results) -> Any:
    return (
        nest.loosened(results.structure),
        results.is_tensor,
        [x.dtype.base for x in results.tensors],
    )


def _shown(results: Results) -> str:
    return repr(results.packed([tensor.dtype for tensor in results.tensors]))


class _Loop:
    """A loop on flat values. If a While's counter cannot keep its limit, the last value counts."""

    def __init__(
        self,
        cond: Callable[..., Any],
        body: Callable[..., Any],
        loop_vars: Any,
        invariants: Any,
        limit: Any,
        graph: Graph | None,
    ) -> None:
        self._cond, self._body, self._is_eager = converted(cond), converted(body), graph is None
        leaves, self.structure = nest.flatten(loop_vars)
        self._paths = nest.paths(self.structure)
        self.start = [as_tensor(leaf) for leaf in leaves]
        self.shapes = [tensor.shape for tensor in self.start]
        given = [] if invariants is None else nest.flatten_like(self.structure, invariants)
        for index, invariant in enumerate(given):
            shape = invariant.shape if isinstance(invariant, TensorSpec) else as_shape(invariant)
            self.shapes[index] = shape
            self.start[index] = self._kept(index, self.start[index], "starts with")
        self._limit = None if limit is None else as_tensor(limit)
        self.maximum: Tensor | None = None
        """The limit that is left to a While's own counter, which is an int32."""
        if self._limit is not None and self._limit.shape.rank:
            problem = f"maximum_iterations should be a scalar, but is {self._limit.describe()}"
            raise InvalidArgumentError(problem)
        if graph is not None and self._limit is not None and self._limit.dtype is dtypes.int32:
            self.maximum, self._limit = self._limit, None
        if self._limit is not None:
            self.start.append(as_tensor(0, self._limit.dtype))
            self.shapes.append(Shape(()))

    def packed(self, values: Sequence[Tensor]) -> Any:
        return nest.pack(self.structure, values)

    def test(self, values: Sequence[Tensor]) -> Tensor:
        result = self._cond(*self.packed(values))
        result = _scalar(result, dtypes.bool_, "while_loop needs a condition that returns")
        return result if self._limit is None else result & (values[-1] < self._limit)

    def step(self, values: Sequence[Tensor]) -> list[Tensor]:
        returned = self._body(*self.packed(values))
        assert self.structure
        is_bare = len(self.structure.children) == 1 and not isinstance(returned, tuple | list)
        returned = (returned,) if is_bare else returned
        try:
            leaves = nest.flatten_like(self.structure, returned)
        except Error as error:
            raise error.within("the result of while_loop's body") from None
        # A body may reorder a dict. In a graph, its order then depends on the iteration.
        latest = nest.ordered_like(self.structure, returned)
        self.structure = latest if self._is_eager else nest.either(self.structure, latest)
        results = [self._kept(index, leaf, "is given") for index, leaf in enumerate(leaves)]
        return results if self._limit is None else [*results, values[-1] + 1]

    def _kept(self, index: int, value: Any, verb: str) -> Tensor:
        dtype, shape = self.start[index].dtype.base, self.shapes[index]
        tensor = as_tensor(value, dtype)
        subject = "loop_vars" + "".join(f"[{key!r}]" for key in self._paths[index])
        if tensor.dtype.base is not dtype:
            raise InvalidArgumentError(f"{subject} is {dtype}, but {verb} {tensor.describe()}")
        if not shape.is_compatible_with(tensor.shape):
            raise ShapeError(
                f"{subject} should keep the shape {shape}, but {verb} {tensor.describe()}",
                hint=f"To allow that, put {shape.generalize(tensor.shape)!r} in shape_invariants.",
            )
        is_certain = tensor.shape.merge_with(shape) == tensor.shape or dtype.is_handle
        return tensor if is_certain else call("EnsureShape", tensor, shape=shape)


def _while_op(loop: _Loop, name: str) -> Sequence[Tensor]:
    """A While in TensorFlow's layout: counter, maximum_iterations, variables, then captures."""
    maximum = as_tensor(-1) if loop.maximum is None else loop.maximum
    start = [as_tensor(0), maximum, *loop.start]
    shapes = [SCALAR, maximum.shape, *loop.shapes]
    facts = [Fact(x.dtype.base, y, x.fact.contents) for x, y in zip(start, shapes, strict=True)]
    names = [*_HEADER, *["value"] * len(loop.start)]

    def test(counter: Tensor, limit: Tensor, *values: Tensor) -> Tensor:
        result = loop.test(values)
        return result if loop.maximum is None else (counter < limit) & result

    def step(counter: Tensor, limit: Tensor, *values: Tensor) -> list[Tensor]:
        return [counter + 1, limit, *loop.step(values)]

    structure = loop.structure
    cond, body = Block("while_cond", name), Block("while_body", name)
    with cond.as_default():
        condition = test(*map(cond.add_parameter, facts, names))
    with body.as_default():
        results = step(*map(body.add_parameter, facts, names))
    if loop.structure != structure:  # They were traced for an order that does not last.
        return _while_op(loop, name)
    return while_node(cond, condition, body, results, start, name)[LOOP_HEADER:]
