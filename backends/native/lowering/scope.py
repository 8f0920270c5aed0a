"""The table of lowering rules, and what a rule works with."""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from ....graph.operation import GraphTensor, Operation, known_value
from ....opdefs.facts import Fact
from ....opdefs.kernels import evaluate, is_built_in, is_pure
from ....opdefs.rules import infer, infer_for_running
from ....schemas.concurrency import import_module
from ....schemas.errors import Error
from ....schemas.shapes import Shape
from ....session.plan.precision import FLOAT32, Precision, precision_at
from ..builder import Builder
from ..emit import ELEMENT_TYPES
from ..expressions import Apply, Literal, Load, Node
from ..formulas import FLOATS, cast_to
from ..halves import HALVES
from ..kernels.call_out import Foreign
from ..kernels.indexed import Marks
from ..memory import (
    Array,
    Buffer,
    Dims,
    MisfitError,
    Recipe,
    UnsupportedError,
    View,
    allocate,
    allocate_in_order,
    check_addressable,
    constant,
    of_sizes,
    sizes_in,
)
from ..running.streams import Draws
from ..sizes import any_open, example_of, same, same_shape
from .cells import Cell
from .folding import FOLDED, MAX_SIZES, fold
from .halves import is_widened, multiplies_bfloat16
from .handles import Capacity, Handle, Pattern, Residual
from .in_place import LoopVariables

_T = TypeVar("_T")


class SizesWanted(Exception):  # noqa: N818 - It is no error.
    """The values of the region's inputs at these positions decide a shape."""

    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


Lowered: TypeAlias = View | Handle | Residual | Cell | Foreign
Rule: TypeAlias = Callable[["Scope", Operation], "Lowered | list[Lowered]"]

ShapeRule: TypeAlias = Callable[["Scope", Operation], "Dims | list[Dims]"]

RULES: dict[str, Rule] = {}
_SHAPE_RULES: dict[str, ShapeRule] = {}
_OBSTACLE_RULES: dict[str, Callable[[Operation], str]] = {}

_MAX_FOLDED_ELEMENTS = 1 << 16


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    """Register a function that returns an op's output, or a list of its leading outputs."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def shape_rule(*op_types: str) -> Callable[[ShapeRule], ShapeRule]:
    """Register what `Scope.shape` asks when sizes are open. Without one, it fixes them."""

    def register(function: ShapeRule) -> ShapeRule:
        _SHAPE_RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def obstacle_rule(op_type: str) -> Callable[[Callable[[Operation], str]], object]:
    """Register what tells, without lowering, why a rule will not serve an operation."""
    return lambda function: _OBSTACLE_RULES.setdefault(op_type, function)


def obstacle(op: Operation) -> str:
    """Return the reason why an operation cannot be compiled, if one is known before lowering."""
    binding = op.binding
    if op.defect:
        return "it has a defect"
    if binding.spec.is_function or binding.spec.name not in RULES:
        return f"there is no native code for {binding.spec.name}"
    if not is_built_in(binding.spec.name):
        return "its kernel was replaced"
    # Only numpy reads the message of an Assert.
    for tensor in op.inputs[:1] if op.type == "Assert" else (*op.inputs, *op.outputs):
        if tensor.dtype.is_ref:
            return "it uses a variable by reference"
        if tensor.dtype.name == "bfloat16":
            import_module("ml_dtypes")  # It teaches numpy that name.
        may_be_foreign = tensor.dtype.is_handle or binding.functions
        if tensor.dtype.name not in ELEMENT_TYPES and not may_be_foreign:
            return f"there is no native code for {tensor.dtype.name}"
    return _OBSTACLE_RULES[op.type](op) if op.type in _OBSTACLE_RULES else ""


def static_shape(tensor: GraphTensor) -> Dims:
    if not tensor.fact.shape.is_fully_defined:
        raise UnsupportedError("a shape is not known until it runs")
    return tensor.fact.shape.sizes


def element_type(tensor: GraphTensor) -> str:
    if tensor.dtype.name not in ELEMENT_TYPES:
        raise UnsupportedError(f"there is no native code for {tensor.dtype.name}")
    return tensor.dtype.name


def holding(sizes: Sequence[int], shape: Sequence[int], dtype: str) -> View:
    """A small tensor of sizes, which is an ordinary constant if all are fixed."""
    if any_open(sizes):
        return of_sizes(sizes, shape, dtype)
    return constant(np.array(sizes, dtype).reshape(shape))


def fits(shape: Sequence[int], pattern: Pattern) -> bool:
    """Demand that a shape has the sizes that a pattern states."""
    return pattern is None or (
        len(shape) == len(pattern)
        and all(y is None or same(x, y) for x, y in zip(shape, pattern, strict=True))
    )


def _no_capacity() -> Capacity:
    raise UnsupportedError("its list may grow")


class _Slots(NamedTuple):
    """Where the parts of a concatenation go."""

    axis: int
    total: int
    places: dict[GraphTensor, tuple[int, int]]  # Each one's start and extent.


class Scope:
    """The values of a region's or loop body's tensors, as its operations are lowered."""

    def __init__(
        self,
        builder: Builder,
        operations: Sequence[Operation],
        outputs: Sequence[GraphTensor],
        outer: Scope | None = None,
        variables: LoopVariables | None = None,
        precision: Precision = FLOAT32,
    ) -> None:
        self.builder, self.outputs = builder, outputs
        self.variables = variables
        """Those of the loop whose body this is."""
        self.precision: Precision = outer.precision if outer else precision
        self._prefix: str = f"{outer._path}/" if outer else ""
        self._path: str = ""  # The name of the operation that is being lowered, under its callers.
        self._outer = outer
        self.tally: Counter[str] = outer.tally if outer else Counter()
        """How many ops were lowered, and how many are called out for."""
        self.draws: Draws = outer.draws if outer else Draws()
        self.depth: int = outer.depth + 1 if outer else 0
        self.values: dict[GraphTensor, Lowered] = {}
        self.missing: dict[GraphTensor, str] = {}
        """Why some tensors have no value."""
        self.sources: dict[Buffer, set[int]] = outer.sources if outer else {}
        """For integers that would be sizes if some of the region's inputs were, those inputs."""
        # A weight has one buffer in all functions, so that it is packed once.
        self._constants: dict[Recipe, View] = outer._constants if outer else {}
        self.empty: dict[GraphTensor, Array] = {}  # Lists of no sizes, which have no view.
        self.taken: dict[View, tuple[View, int, View]] = {}  # The arguments of `take`.
        self._is_widening = False  # Whether the current rule sees 16-bit floats as float32.
        self.pending = set(operations)
        """The operations that are still to be lowered."""
        self.history: Any = outer.history if outer else None
        """That of the nearest loop around it, if that keeps the lists which this scope makes."""
        self.new_capacity: Callable[[], Capacity] = outer.new_capacity if outer else _no_capacity
        self._made: dict[Hashable, Any] = {}
        self._shapes: dict[GraphTensor, Dims] = {}
        self._allocated: dict[GraphTensor, View] = {}
        self._slots: dict[Operation, _Slots | None] = {}
        self._joined_by = {
            tensor: op for op in operations if op.type == "ConcatV2" for tensor in op.inputs[:-1]
        }

    def enclosing(self) -> Iterator[Scope]:
        """This scope, and those of the loops and branches around it."""
        yield self
        yield from self._outer.enclosing() if self._outer else ()

    def beside(self) -> Scope:
        """Make a scope in which to lower another function's operations among this one's."""
        scope = Scope(self.builder, (), (), self)
        scope.taken = self.taken
        return scope

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Share what `make` computes from values that nothing updates in place."""
        if key not in self._made:
            self._made[key] = make()
        return cast(_T, self._made[key])

    def declare_state(self, view: View) -> None:
        """Mark a buffer as updated in place, for all loops and through any branches."""
        for scope in self.enclosing():
            scope.builder.declare_state(view)

    def retain(self, view: View) -> None:
        """Keep a view intact for the rest of the turn, though the graph shows no reader of it."""
        for scope in self.enclosing():
            if scope.variables:
                scope.variables.retain({view.buffer})

    def enter(self, op: Operation) -> None:
        """Attribute the steps that follow to an operation."""
        self.builder.origin, self._path = op.name, self._prefix + op.name
        self.builder.precision = precision_at(self.precision, self._path)
        self.pending.discard(op)

    def lower(self, op: Operation) -> None:
        if reason := obstacle(op):
            raise UnsupportedError(reason)
        self.enter(op)
        for tensor in op.inputs:
            # A loop or a branch may hand a foreign value to the kernels that it calls out for.
            if tensor in self.missing and not (op.binding.functions and tensor in self.values):
                raise UnsupportedError(self.missing[tensor])
        try:
            results = self._results(op)
        except (Error, ValueError, IndexError, TypeError, ArithmeticError) as error:
            # The op's kernel is the judge of inputs that no shape rule has looked at.
            raise MisfitError(f"its inputs are unusual ({error})") from None
        for tensor, result in zip(op.outputs, results, strict=False):
            if isinstance(result, View):
                check_addressable(result.shape, result.dtype)
                dims = tensor.fact.shape.dims
                if result.dtype != tensor.dtype.name or not fits(result.shape, dims):
                    raise MisfitError("its result does not have the inferred type and shape")
                if (sizes := sizes_in(result)) is not None and not any_open(sizes.flat):
                    result = constant(sizes.astype(result.dtype))
            self.values.setdefault(tensor, result)  # An output may have been fed.

    def is_open(self, op: Operation) -> bool:
        """Whether an op's inputs have or hold open sizes."""
        views = [x for x in map(self.values.get, op.inputs) if isinstance(x, View)]
        return any(any_open(view.shape) or sizes_in(view) is not None for view in views)

    def _results(self, op: Operation) -> Sequence[Lowered]:
        is_open = self.is_open(op)
        if (folded := self._fold(op, is_open)) is not None:
            return folded
        results = (None if is_open else self._sharpen(op)) or self._apply_rule(op)
        if is_open and self._has_shape_rule(op):
            for fact, view in zip(self._infer_example(op), results, strict=False):
                assert isinstance(view, View)
                if not fact.shape.is_compatible_with(tuple(map(example_of, view.shape))):
                    raise MisfitError("its result does not have the inferred shape")
        if op.type in FOLDED and isinstance(result := results[0], View):
            self._trace_sources(op, result)
        return results

    def _apply_rule(self, op: Operation) -> list[Lowered]:
        self._is_widening = widens = is_widened(op)
        if widens and multiplies_bfloat16(op):
            self.builder.precision = "bfloat16"
        try:
            results = RULES[op.binding.spec.name](self, op)
        finally:
            self._is_widening = False
        results = results if isinstance(results, list) else [results]
        return list(map(self._rounded, results, op.outputs)) if widens else results

    def _rounded(self, result: Lowered, tensor: GraphTensor) -> View:
        """Give the result of a rule that saw float32 the type of its tensor."""
        assert isinstance(result, View)
        original = self.builder.widening.original(result)
        if original.dtype == tensor.dtype.name:
            return original
        node = Apply(cast_to(tensor.dtype.name), [Load(result)])
        self._shapes.setdefault(tensor, result.shape)
        return self.builder.compute(node, self.result(tensor, result.memory_order()))

    def _fold(self, op: Operation, is_open: bool) -> list[Lowered] | None:
        """Do arithmetic on sizes now, so that its results can be shapes."""
        if op.type not in FOLDED or not (is_open or any(x in self.empty for x in op.inputs)):
            return None
        arrays = []
        for tensor in op.inputs:
            if (array := self._sizes(tensor)) is None:
                return None
            arrays.append(array)
        self._infer_example(op)
        if (result := fold(op, arrays)) is None:
            return None
        if not result.size:
            self.empty[op.outputs[0]] = result
            return []
        return [holding(list(result.flat), result.shape, op.outputs[0].dtype.name)]

    def _sizes(self, tensor: GraphTensor) -> Array | None:
        """The value of a small tensor of integers, as objects, if shapes and constants give it."""
        if tensor in self.empty:
            return self.empty[tensor]
        if tensor in self.values and (sizes := sizes_in(self.view(tensor))) is not None:
            return sizes
        is_small = (tensor.fact.shape.size or 0) <= MAX_SIZES and not tensor.dtype.is_floating
        array = self._fact(tensor).value if is_small and self._is_constant(tensor) else None
        return None if array is None else array.astype(np.int64).astype(object)

    def _trace_sources(self, op: Operation, result: View) -> None:
        positions: set[int] = set()
        for tensor in op.inputs:
            if isinstance(view := self.values.get(tensor), View) and view.buffer in self.sources:
                positions |= self.sources[view.buffer]
            elif self._sizes(tensor) is None:
                return
        if positions:
            self.sources.setdefault(result.buffer, set()).update(positions)

    @staticmethod
    def _has_shape_rule(op: Operation) -> bool:
        """Whether inference can tell its results from its inputs' shapes and values."""
        has_handles = any(tensor.dtype.is_handle for tensor in (*op.inputs, *op.outputs))
        return is_pure(op.binding) and not (has_handles or op.binding.functions)

    def _infer_example(self, op: Operation) -> list[Fact]:
        """Have the op's own shape rule check the example, with its ranks and attrs."""
        return infer(op.binding, [self._fact(tensor) for tensor in op.inputs])

    def _sharpen(self, op: Operation) -> list[Lowered] | None:
        """Refine static shapes with what only lowering knows, such as a list's length.

        This settles the shapes of the results. If they are constants, it returns them.
        """
        if not self._has_shape_rule(op):
            return None
        is_vague = not all(x.fact.shape.is_fully_defined for x in (*op.inputs, *op.outputs))
        constants = list(filter(self._is_constant, op.inputs))
        is_news = is_vague or any(tensor.op.type != "Const" for tensor in constants)
        if not is_news and len(constants) < len(op.inputs):
            return None
        facts = [self._fact(tensor) for tensor in op.inputs]
        shapes = [fact.shape for fact in infer_for_running(op.binding, facts)]
        if not all(shape.is_fully_defined for shape in shapes):
            return None
        self._shapes.update((x, shape.sizes) for x, shape in zip(op.outputs, shapes, strict=True))
        arrays = [value for fact in facts if (value := fact.value) is not None]
        if len(arrays) < len(facts) or any((x.size or 0) > _MAX_FOLDED_ELEMENTS for x in shapes):
            return None
        return list(map(constant, evaluate(op.binding, arrays)))

    def _is_constant(self, tensor: GraphTensor) -> bool:
        return self.view(tensor).is_constant if tensor in self.values else tensor.op.type == "Const"

    def _fact(self, tensor: GraphTensor) -> Fact:
        """What is known of an input, in the example."""
        if tensor.op.type == "Const" and tensor not in self.values:
            is_small = (tensor.fact.shape.size or 0) <= _MAX_FOLDED_ELEMENTS
            return tensor.fact if is_small else tensor.fact.without_value()
        sizes = self.empty[tensor] if tensor in self.empty else sizes_in(self.view(tensor))
        if sizes is not None:
            example = np.array(list(map(example_of, sizes.flat)), tensor.dtype.numpy)
            return Fact.of_array(example.reshape(sizes.shape), tensor.dtype)
        view = self.builder.widening.original(self.view(tensor))
        if view.is_constant and view.size <= _MAX_FOLDED_ELEMENTS:
            return Fact.of_array(view.read(), tensor.dtype)
        return Fact(tensor.dtype, Shape(tuple(map(example_of, view.shape))))

    def shape(self, tensor: GraphTensor) -> Dims:
        """The shape of a result of the operation that is being lowered."""
        op = tensor.op
        if tensor not in self._shapes:
            if tensor.fact.shape.is_fully_defined and not self.is_open(op):
                return tensor.fact.shape.sizes
            shapes = _SHAPE_RULES.get(op.type, Scope._fixed_shapes)(self, op)
            shapes = shapes if isinstance(shapes, list) else [shapes]
            self._shapes.update(zip(op.outputs, shapes, strict=False))
        return self._shapes[tensor]

    def _fixed_shapes(self, op: Operation) -> list[Dims]:
        """Serve only the example's sizes, for which the op's own shape rule has the answer."""
        for view in (x for x in map(self.values.get, op.inputs) if isinstance(x, View)):
            held = sizes_in(view)
            for size in (*view.shape, *(() if held is None else held.flat)):
                same(size, example_of(size))
        shapes = [fact.shape for fact in self._infer_example(op)]
        if not all(shape.is_fully_defined for shape in shapes):
            raise UnsupportedError("a shape is not known until it runs")
        return [shape.sizes for shape in shapes]

    def value(self, tensor: GraphTensor) -> Lowered:
        if tensor not in self.values:
            if tensor.op.type != "Const" or tensor.op.defect:
                raise UnsupportedError("one of its inputs has no native form")
            contents = Recipe(getattr, (tensor.op.attrs["value"], "array"))
            if contents not in self._constants:
                shape = static_shape(tensor)
                self._constants[contents] = allocate(element_type(tensor), shape, contents)
            self.values[tensor] = self._constants[contents]
        return self.values[tensor]

    def view(self, tensor: GraphTensor) -> View:
        value = self.value(tensor)
        if isinstance(value, Foreign):
            raise UnsupportedError("it takes a value that only numpy holds")
        if not isinstance(value, View):
            raise UnsupportedError("it takes a tensor list or a variable")
        is_half = self._is_widening and value.dtype in HALVES
        return self.builder.widening.widened(value) if is_half else value

    def floats(self, tensor: GraphTensor) -> View:
        if (view := self.view(tensor)).dtype not in FLOATS:
            raise UnsupportedError(f"there is no native code for it in {view.dtype}")
        return view

    def known(self, tensor: GraphTensor) -> Any:
        """Return an input that constants and sizes decide, as Python numbers or lists."""
        array = self.empty.get(tensor, known_value(tensor))
        if array is None:
            view = self.view(tensor)
            if view.buffer in self.sources:
                raise SizesWanted(self.sources[view.buffer])
            array = view.read() if (sizes := sizes_in(view)) is None else sizes
        return array.tolist()

    def hold(self, tensor: GraphTensor, sizes: Sequence[int]) -> None:
        """Make a result a list of sizes, which may be empty."""
        if sizes:
            self.values.setdefault(tensor, holding(sizes, [len(sizes)], tensor.dtype.name))
        else:
            self.empty[tensor] = np.zeros(0, object)

    def is_known(self, tensor: GraphTensor) -> bool:
        """Whether constants and sizes may decide an input."""
        if tensor in self.empty or known_value(tensor) is not None:
            return True
        view = self.view(tensor)
        return view.is_constant or view.buffer in self.sources or sizes_in(view) is not None

    def axis(self, tensor: GraphTensor, rank: int) -> int:
        (axis,) = self.axes(tensor, rank)
        return axis

    def axes(self, tensor: GraphTensor, rank: int) -> list[int]:
        known = self.known(tensor)
        axes = list(map(operator.index, known if isinstance(known, list) else [known]))
        if not all(-rank <= axis < rank for axis in axes):
            raise UnsupportedError("an axis is out of range")
        return [axis % rank for axis in axes]

    def take(self, table: View, axis: int, indices: View, marks: Marks | None = None) -> View:
        rows = self.builder.take(table, axis, indices, marks)
        self.taken[rows] = table, axis, indices
        return rows

    def result(self, tensor: GraphTensor, order: Sequence[int] | None = None) -> View:
        """Allocate a result, inside the concatenation that it is part of if there is one."""
        own = self.shape(tensor)
        if self._is_widening and tensor.dtype.name in HALVES:
            return allocate_in_order("float32", own, range(len(own)) if order is None else order)
        chain, shape = [(tensor, _Slots(0, 0, {}))], list(own)
        while chain[-1][0] not in self._allocated and (slots := self._slots_for(chain[-1][0])):
            chain.append((self._joined_by[chain[-1][0]].outputs[0], slots))
            shape[slots.axis] = slots.total
        whole = chain[-1][0]
        if whole not in self._allocated:
            order = range(len(shape)) if order is None else order
            self._allocated[whole] = allocate_in_order(element_type(whole), shape, order)
        view = self._allocated[whole]
        for (part, _), (_, slots) in reversed(list(itertools.pairwise(chain))):
            view = self._allocated[part] = view.sliced(slots.axis, *slots.places[part])
        if not same_shape(view.shape, own):
            raise MisfitError
        return view.restrided(own, view.strides)

    def _slots_for(self, tensor: GraphTensor) -> _Slots | None:
        concat = self._joined_by.get(tensor)
        if concat is None or known_value(concat.inputs[-1]) is None:
            return None
        if concat not in self._slots:
            self._slots[concat] = None
            *parts, axis_input = concat.inputs
            if all(part.fact.shape.rank for part in parts):
                axis, total = self.axis(axis_input, parts[0].fact.shape.rank or 0), 0
                places: dict[GraphTensor, tuple[int, int]] = {}
                for part in parts:
                    if (extent := part.fact.shape[axis]) is None:
                        return None
                    places.setdefault(part, (total, extent))
                    total += extent
                self._slots[concat] = _Slots(axis, total, places)
        return self._slots[concat]


def operand(view: View, shape: Dims) -> Node:
    """Read a view at every position of a shape. A constant scalar becomes part of the code."""
    spread = view.broadcast(shape)
    if view.is_constant and view.size == 1:
        return Literal(view.dtype, view.read().item())
    if view.size == 1 and (sizes := sizes_in(view)) is not None:
        return Literal(view.dtype, sizes.item())
    return Load(spread)
