"""Branches and loops on tensors: If, Case and While in a graph, and plain Python outside one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..graph.branching import LOOP_HEADER, function_attrs
from ..graph.graph import Graph
from ..graph.operands import as_tensor
from ..graph.operation import GraphTensor
from ..graph.seam import apply, call, current_handler
from ..graph.tensor import Tensor
from ..opdefs.facts import Fact
from ..schemas import dtypes
from ..schemas.arguments import explains_arguments
from ..schemas.errors import Error, InvalidArgumentError, ShapeError
from ..schemas.shapes import SCALAR, Shape, as_shape
from . import nest
from .concrete import Results
from .portability import Block, named_together, own_results
from .specs import TensorSpec
from .tracing import Traced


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
        leaves, structure = nest.flatten(elems)
        sources = [as_tensor(leaf) for leaf in leaves]
        lengths = (x.shape.with_rank_at_least(1, "elements to scan")[:1] for x in sources)
        length = functools.reduce(lambda a, b: a.merge_with(b, "lengths to scan"), lengths)[0]
        count = call("Shape", sources[0])[0] if length is None else as_tensor(length)
        lists = [call("TensorListFromTensor", x, _shape_vector(x.shape[1:])) for x in sources]

        def element(step: Tensor) -> Any:
            index = count - 1 - step if reverse else step
            pairs = zip(lists, sources, strict=True)
            return nest.pack(structure, [_item(items, index, x) for items, x in pairs])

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
        outputs = [
            call("TensorListReserve", _shape_vector(x.shape), count, element_dtype=x.dtype)
            for x in first_leaves
        ]
        if initializer is None:
            step, outputs = as_tensor(1), stored(outputs, step, first)
        _, _, outputs = while_loop(
            lambda i, *_: i < count, advance, (step, first, outputs), name="scan"
        )
        pairs = zip(outputs, first_leaves, strict=True)
        states = [_stacked(items, x, length) for items, x in pairs]
        if reverse:  # tf2onnx stacks a loop's states in the order of its steps, whatever the index.
            states = [call("ReverseV2", x, as_tensor([0])) for x in states]
        return nest.pack(state_structure, states)


def _shape_vector(shape: Shape) -> Tensor:
    sizes = -1 if shape.dims is None else [-1 if size is None else size for size in shape.dims]
    return as_tensor(sizes, dtypes.int32)


def _item(items: Tensor, index: Tensor, source: Tensor) -> Tensor:
    shape = _shape_vector(source.shape[1:])
    return call("TensorListGetItem", items, index, shape, element_dtype=source.dtype)


def _stacked(items: Tensor, like: Tensor, length: int | None) -> Tensor:
    attrs = {"element_dtype": like.dtype, "num_elements": -1 if length is None else length}
    return apply("TensorListStack", (items, _shape_vector(like.shape)), attrs).outputs[0]


@contextlib.contextmanager
def _building(operands: Any) -> Any:
    """The graph that ops go to, if any. A failure leaves it as it was."""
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


def _all_captures(traces: Sequence[Traced]) -> list[Tensor]:
    return list(dict.fromkeys(tensor for traced in traces for tensor in traced.all_captures))


def _op_type(kind: str, traces: Sequence[Traced]) -> str:
    """Nodes are not marked for lowering, which prunes effects and breaks nested loops in ONNX."""
    return kind if any(traced.body.targets for traced in traces) else f"Stateless{kind}"


def _branch(
    kind: str, selector: Tensor, branches: Mapping[str, Callable[[], Any]], name: str
) -> Any:
    traces, results = [], []
    blocks = [Block(label, name) for label in branches]
    for graph, (label, function) in zip(blocks, branches.items(), strict=True):
        with graph.as_default():
            results.append(Results(function(), label))
            tensors = own_results(graph, results[-1].tensors)
        traces.append(graph.finish(tensors))
        if _form(results[-1]) != _form(results[0]):
            first = next(iter(branches))
            raise InvalidArgumentError(
                f"the branches of {name!r} should return the same nesting and dtypes, but {first} "
                f"returns {_shown(results[0])} and {label} returns {_shown(results[-1])}"
            )
        results[0].structure = nest.either(results[0].structure, results[-1].structure)
    captures = _all_captures(traces)
    functions = [traced.taking(traced.stand_ins(captures)) for traced in traces]
    for graph in blocks:
        graph.move_under_scope()
    columns = zip(*(function.output_facts for function in functions), strict=True)
    facts = [functools.reduce(Fact.generalize, column) for column in columns]
    attrs: dict[str, Any] = {
        "Tout": [x.dtype for x in facts],
        "output_shapes": [x.shape for x in facts],
    }
    attrs |= function_attrs(kind, named_together(functions, name))
    outputs = apply(_op_type(kind, traces), (selector, captures), attrs, name).outputs
    for tensor, fact in zip(outputs, facts, strict=True):
        tensor.fact.contents = fact.contents
    return results[0].packed(outputs)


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
        self._cond, self._body, self._is_eager = cond, body, graph is None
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
    names = ["loop_counter", "maximum_iterations", *["value"] * len(loop.start)]

    def test(counter: Tensor, limit: Tensor, *values: Tensor) -> list[Tensor]:
        result = loop.test(values)
        return [result if loop.maximum is None else (counter < limit) & result]

    def step(counter: Tensor, limit: Tensor, *values: Tensor) -> list[Tensor]:
        return [counter + 1, limit, *loop.step(values)]

    structure = loop.structure
    traces, blocks = [], [Block("while_cond", name), Block("while_body", name)]
    for graph, function in zip(blocks, (test, step), strict=True):
        with graph.as_default():
            results = function(*map(graph.add_parameter, facts, names))
            tensors = own_results(graph, results, graph.parameters if function is step else ())
        traces.append(graph.finish(tensors))
    if loop.structure != structure:  # They were traced for an order that does not last.
        return _while_op(loop, name)
    captures = _all_captures(traces)
    cond, body = traces
    passed = body.stand_ins(captures)
    body.body = body.body._replace(outputs=(*body.body.outputs, *passed))
    functions = [cond.taking(cond.stand_ins(captures)), body.taking(passed)]
    for graph in blocks:
        graph.move_under_scope()
    attrs: dict[str, Any] = dict(
        zip(("cond", "body"), named_together(functions, name), strict=True)
    )
    attrs["output_shapes"] = [*shapes, *(tensor.shape for tensor in captures)]
    outputs = apply(_op_type("While", traces), ([*start, *captures],), attrs, name).outputs
    return outputs[LOOP_HEADER : len(start)]
