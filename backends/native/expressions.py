"""What a step computes at each position of its shape, as a small graph of nodes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from .emit import Pointer, Type, Value
from .formulas import FORMULAS, Formula
from .launch import Kernel, Strip
from .memory import View


@dataclass(eq=False)
class Literal:
    dtype: str
    number: float


@dataclass(eq=False)
class Load:
    view: View


@dataclass(eq=False)
class Produced:
    """The result of a step's main work, such as a convolution's sum."""


@dataclass(eq=False)
class Apply:
    formula: Formula
    operands: Sequence[Node]

    def computed(self, *values: Value) -> Value:
        """Emit the formula. One that takes no 16-bit floats runs in float32, and is rounded."""
        narrow = values[-1].type if values else None
        if narrow is None or narrow.kind != "h" or narrow.element in self.formula.dtypes:
            return self.formula.compute(*values)
        wide = (x.convert("float32") if x.type.kind == "h" else x for x in values)
        result = self.formula.compute(*wide)
        return result.convert(narrow.element) if result.type.kind == "f" else result


@dataclass(eq=False)
class Reduce:
    """A reduction along the last axis, whose result is broadcast back along it."""

    combiner: str  # A key of COMBINERS.
    operand: Node
    dtype: str


Node: TypeAlias = Literal | Load | Produced | Apply | Reduce
PRODUCED = Produced()


class Store(NamedTuple):
    view: View
    node: Node


def apply(op_type: str, *operands: Node) -> Apply:
    return Apply(FORMULAS[op_type], operands)


def operands_of(node: Node) -> Sequence[Node]:
    if isinstance(node, Apply):
        return node.operands
    return (node.operand,) if isinstance(node, Reduce) else ()


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """List every node once, after its operands, but stop at those that are known."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order[node] = None
        elif node not in order and node not in known:
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(operands_of(node)))
    return list(order)


def cost_of(nodes: Iterable[Node]) -> int:
    """Estimate the instructions that it takes to compute a vector of each node."""
    return sum(node.formula.cost if isinstance(node, Apply) else 1 for node in nodes)


def replace_loads(stores: Sequence[Store], replacement: Callable[[View], Node]) -> list[Store]:
    rebuilt: dict[Node, Node] = {}
    for node in walk(store.node for store in stores):
        if isinstance(node, Load):
            rebuilt[node] = replacement(node.view)
        elif isinstance(node, Apply):
            rebuilt[node] = Apply(node.formula, [rebuilt[operand] for operand in node.operands])
        elif isinstance(node, Reduce):
            rebuilt[node] = Reduce(node.combiner, rebuilt[node.operand], node.dtype)
        else:
            rebuilt[node] = node
    return [Store(view, rebuilt[node]) for view, node in stores]


def replace_views(stores: Sequence[Store], views: Mapping[View, View]) -> list[Store]:
    loading = replace_loads(stores, lambda view: Load(views[view]))
    return [Store(views[view], node) for view, node in loading]


class Evaluator:
    """Emits nodes for one vector of positions: a column of the rows that `row` points at."""

    def __init__(
        self,
        kernel: Kernel,
        strip: Strip,
        row: Mapping[View, Pointer],
        column: Value,
        known: Mapping[Node, Value],
    ) -> None:
        self._kernel, self._strip, self._row, self._column = kernel, strip, row, column
        self.known = dict(known)

    def value(self, node: Node) -> Value:
        # Fusion bounds a step's nodes, and so the depth of this recursion.
        if node not in self.known:
            self.known[node] = self._compute(node)
        return self.known[node]

    def store(self, stores: Sequence[Store]) -> None:
        values = [self.value(node) for _, node in stores]
        for (view, _), value in zip(stores, values, strict=True):
            self._strip.store(value, self._row[view], self._column, view.strides[-1])

    def _compute(self, node: Node) -> Value:
        if isinstance(node, Literal):
            return self._kernel.literal(Type(node.dtype, self._strip.lanes), node.number)
        if isinstance(node, Load):
            return self._strip.load(self._row[node.view], self._column, node.view.strides[-1])
        if isinstance(node, Apply):
            return node.computed(*map(self.value, node.operands))
        raise TypeError(f"a kernel must supply the value of a {type(node).__name__} node")
