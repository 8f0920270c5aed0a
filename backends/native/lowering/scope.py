"""The table of lowering rules, and what a rule works with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ....graph.operation import GraphTensor, Operation, known_value
from ....opdefs.facts import Fact
from ....opdefs.kernels import evaluate, is_built_in, is_pure
from ....opdefs.rules import infer_for_running
from ....schemas.errors import Error
from ....schemas.shapes import Shape
from ..builder import Builder
from ..emit import ELEMENT_TYPES
from ..expressions import Literal, Load, Node
from ..kernels.indexed import Marks
from ..memory import (
    Dims,
    Recipe,
    UnsupportedError,
    View,
    allocate,
    allocate_in_order,
    check_addressable,
    constant,
)


@dataclass(eq=False)
class Items:
    """A tensor list or TensorArray of fixed length, as one array that is updated in place."""

    length: int
    dtype: str
    element_shape: Shape
    owner: Builder  # Where it was made.
    array: View | None = None  # None until it is first used.
    version: int = 0
    is_shared: bool = False  # Then it must not change, because a tensor or another list sees it.
    marks: View | None = None  # What has been done to each element of a TensorArray.
    is_read_once: bool = False
    has_stated_shape: bool = False


class Handle(NamedTuple):
    """A list as a graph tensor saw it. It is stale once the list has been written again."""

    items: Items
    version: int


Lowered: TypeAlias = View | Handle
Rule: TypeAlias = Callable[["Scope", Operation], "Lowered | list[Lowered]"]

RULES: dict[str, Rule] = {}

_MAX_FOLDED_ELEMENTS = 1 << 16


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    """Register a function that returns an op's output, or a list of its leading outputs."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def obstacle(op: Operation) -> str:
    """Say what plainly keeps an operation from being compiled, if anything does."""
    binding = op.binding
    if op.defect:
        return "it has a defect"
    if binding.spec.is_function or binding.spec.name not in RULES:
        return f"there is no native code for {binding.spec.name}"
    if not is_built_in(binding.spec.name):
        return "its kernel was replaced"
    for tensor in (*op.inputs, *op.outputs):
        if tensor.dtype.is_ref:
            return "it uses a variable by reference"
        if tensor.dtype.name not in ELEMENT_TYPES and not tensor.dtype.is_handle:
            return f"there is no native code for {tensor.dtype.name}"
    return ""


def static_shape(tensor: GraphTensor) -> Dims:
    if not tensor.fact.shape.is_fully_defined:
        raise UnsupportedError("a shape is not known until it runs")
    return tensor.fact.shape.sizes


def element_type(tensor: GraphTensor) -> str:
    if tensor.dtype.name not in ELEMENT_TYPES:
        raise UnsupportedError(f"there is no native code for {tensor.dtype.name}")
    return tensor.dtype.name


class Scope:
    """The values of a region's or loop body's tensors, as its operations are lowered."""

    def __init__(
        self, builder: Builder, operations: Sequence[Operation], outer: Scope | None = None
    ) -> None:
        self.builder = builder
        self.depth: int = outer.depth + 1 if outer else 0
        self.values: dict[GraphTensor, Lowered] = {}
        self.missing: dict[GraphTensor, str] = {}
        """Why some tensors have no value."""
        self.taken: dict[View, tuple[View, int, View]] = {}  # The arguments of `take`.
        self._shapes: dict[GraphTensor, Dims] = {}
        self._allocated: dict[GraphTensor, View] = {}
        self._starts: dict[Operation, dict[GraphTensor, int]] = {}
        self._joined_by = {
            tensor: op for op in operations if op.type == "ConcatV2" for tensor in op.inputs[:-1]
        }

    def lower(self, op: Operation) -> None:
        if reason := obstacle(op):
            raise UnsupportedError(reason)
        self.builder.origin = op.name
        for tensor in op.inputs:
            if tensor in self.missing:
                raise UnsupportedError(self.missing[tensor])
        try:
            results = self._sharpen(op) or RULES[op.binding.spec.name](self, op)
        except (Error, ValueError, IndexError, TypeError, ArithmeticError) as error:
            # The op's kernel is the judge of inputs that no shape rule has looked at.
            raise UnsupportedError(f"its inputs are unusual ({error})") from None
        results = results if isinstance(results, list) else [results]
        for tensor, result in zip(op.outputs, results, strict=False):
            fits = isinstance(result, Handle) or (
                result.dtype == tensor.dtype.name
                and tensor.fact.shape.is_compatible_with(result.shape)
            )
            if isinstance(result, View):
                check_addressable(result.shape)
            if not fits:
                raise UnsupportedError("its result does not have the inferred type and shape")
            self.values.setdefault(tensor, result)  # An output may have been fed.

    def _sharpen(self, op: Operation) -> list[Lowered] | None:
        """Use what lowering knows and the plan did not, such as a list's length.

        This settles the shapes of the results. If they are constants, it returns them.
        """
        tensors = (*op.inputs, *op.outputs)
        if not is_pure(op.binding) or any(tensor.dtype.is_handle for tensor in tensors):
            return None
        is_vague = not all(tensor.fact.shape.is_fully_defined for tensor in op.outputs)
        if not is_vague and not all(map(self._is_constant, op.inputs)):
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
        if tensor.op.type == "Const" and tensor not in self.values and not tensor.fact.shape.size:
            return tensor.fact
        view = self.view(tensor)
        if view.is_constant and view.size <= _MAX_FOLDED_ELEMENTS:
            return Fact.of_array(view.read(), tensor.dtype)
        return Fact(tensor.dtype, Shape(view.shape))

    def shape(self, tensor: GraphTensor) -> Dims:
        """The shape of a result of the operation that is being lowered."""
        return self._shapes[tensor] if tensor in self._shapes else static_shape(tensor)

    def value(self, tensor: GraphTensor) -> Lowered:
        if tensor not in self.values:
            if tensor.op.type != "Const" or tensor.op.defect:
                raise UnsupportedError("one of its inputs has no native form")
            contents = Recipe(getattr, (tensor.op.attrs["value"], "array"))
            self.values[tensor] = allocate(element_type(tensor), static_shape(tensor), contents)
        return self.values[tensor]

    def view(self, tensor: GraphTensor) -> View:
        value = self.value(tensor)
        if isinstance(value, Handle):
            raise UnsupportedError("it takes a tensor list")
        return value

    def floats(self, tensor: GraphTensor) -> View:
        if tensor.dtype.name != "float32":
            raise UnsupportedError(f"there is no native code for it in {tensor.dtype.name}")
        return self.view(tensor)

    def known(self, tensor: GraphTensor) -> Any:
        """Return a constant input as Python numbers or lists."""
        array = known_value(tensor)
        return (self.view(tensor).read() if array is None else array).tolist()

    def axis(self, tensor: GraphTensor, rank: int) -> int:
        (axis,) = self.axes(tensor, rank)
        return axis

    def axes(self, tensor: GraphTensor, rank: int) -> list[int]:
        known = self.known(tensor)
        axes = known if isinstance(known, list) else [known]
        if not all(isinstance(axis, int) and -rank <= axis < rank for axis in axes):
            raise UnsupportedError("an axis is out of range")
        return [axis % rank for axis in axes]

    def take(self, table: View, axis: int, indices: View, marks: Marks | None = None) -> View:
        rows = self.builder.take(table, axis, indices, marks)
        self.taken[rows] = table, axis, indices
        return rows

    def result(self, tensor: GraphTensor, order: Sequence[int] | None = None) -> View:
        """Find room for a tensor: inside the concatenation that it is part of, if there is one."""
        chain = [tensor]
        while chain[-1] not in self._allocated and self._can_place(chain[-1]):
            chain.append(self._joined_by[chain[-1]].outputs[0])
        whole = chain.pop()
        if whole not in self._allocated:
            shape = self.shape(whole)
            order = range(len(shape)) if order is None else order
            self._allocated[whole] = allocate_in_order(element_type(whole), shape, order)
        view = self._allocated[whole]
        for part in reversed(chain):
            concat = self._joined_by[part]
            axis, start = self.axis(concat.inputs[-1], view.rank), self._starts[concat][part]
            view = self._allocated[part] = view.sliced(axis, start, static_shape(part)[axis])
        return view

    def _can_place(self, tensor: GraphTensor) -> bool:
        concat = self._joined_by.get(tensor)
        if concat is None or known_value(concat.inputs[-1]) is None:
            return False
        if concat not in self._starts:
            starts = self._starts.setdefault(concat, {})
            if all(part.fact.shape.is_fully_defined for part in concat.inputs):
                *parts, axis_input = concat.inputs
                axis, start = self.axis(axis_input, len(static_shape(tensor))), 0
                for part in parts:
                    starts.setdefault(part, start)
                    start += static_shape(part)[axis]
        return tensor in self._starts[concat]


def operand(view: View, shape: Dims) -> Node:
    """Read a view at every position of a shape. A constant scalar becomes part of the code."""
    spread = view.broadcast(shape)
    if view.is_constant and view.size == 1:
        return Literal(view.dtype, view.read().item())
    return Load(spread)
