"""Find attention in the data flow: a product, elementwise work, a softmax and another product.

The search starts from the second product, and substitutes for each load the expression that was
stored there. It sees only views and formulas, so it does not matter which ops spelled them. The
steps that it bypasses are pruned later, unless something else reads their results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..expressions import (
    PRODUCED,
    Apply,
    Literal,
    Load,
    Node,
    Reduce,
    Store,
    cost_of,
    replace_loads,
    walk,
)
from ..formulas import FORMULAS, cast_to
from ..halves import HALVES
from ..kernels.attention import MAX_DEPTH, Attention
from ..kernels.elementwise import Map
from ..memory import Buffer, View, coalesce, excuse_from_limits
from ..sizes import any_open, is_open
from ..steps import Step

_MAX_CHAIN = 24
_MAX_MASK_COST = 24  # A costlier mask is computed once, and not again for each head.
_MAX_NODES = 96
_MAX_CHEAP_COST = 8
_MAX_STORED_SCORES = 1 << 17  # Of one head. Storing so few is quicker than two passes.


class _Contraction(NamedTuple):
    """result = the sum over the last axis of left * right. Their other axes are the result's."""

    result: View
    left: View
    right: View


class Definitions:
    """How the buffers of a straight run of steps were computed, as it was before fusion."""

    def __init__(self) -> None:
        self._known: dict[Buffer, Store | _Contraction] = {}
        self._readers: dict[Buffer, list[Buffer]] = {}
        self._after_exp: set[Buffer] = set()  # Only these can hold a softmax.

    def record(self, step: Step) -> None:
        """Take note of a step that is about to be added."""
        for buffer in step.writes():
            for stale in (buffer, *self._readers.pop(buffer, ())):
                self._known.pop(stale, None)
        if isinstance(step, Map) and len(step.stores) == 1:
            store = step.stores[0]
            self._define(store.view.buffer, store, step.reads())
            if step.reads() & self._after_exp or any(_operands(x, "Exp") for x in step.nodes):
                self._after_exp.add(store.view.buffer)

    def record_product(self, left: View, right: View, result: View) -> None:
        """Take note of a product that was just added, by the arguments of `Builder.multiply`."""
        depth, rank = right.shape[-2], result.rank
        is_float32 = left.dtype == right.dtype == result.dtype == "float32"
        if right.is_constant or is_open(depth) or depth > MAX_DEPTH or not is_float32:
            return
        if rows := left.try_reshape([*result.shape[:-1], 1, depth]):
            shape, row_rank = (*result.shape, depth), rank + 1 - right.rank
            strides = (*right.strides[:-2], *[0] * row_rank, *right.strides[:-3:-1])
            product = _Contraction(result, rows.broadcast(shape), right.restrided(shape, strides))
            self._define(result.buffer, product, {left.buffer, right.buffer})

    def expression_of(self, view: View) -> Node | None:
        """What was stored to exactly this view, if its operands still have the same values."""
        known = self._known.get(view.buffer)
        return known.node if isinstance(known, Store) and known.view == view else None

    def forget(self, buffer: Buffer) -> None:
        self._known.pop(buffer, None)
        self._after_exp.discard(buffer)

    def _define(self, buffer: Buffer, definition: Store | _Contraction, reads: set[Buffer]) -> None:
        if buffer not in reads:
            self._known[buffer] = definition
            for source in reads:
                self._readers.setdefault(source, []).append(buffer)

    def cheap_expression(self, view: View) -> Node | None:
        """Express a view by what it was computed from, if that takes a few instructions."""
        store = self._known.get(view.buffer)
        if not isinstance(store, Store) or (step := Map([store])).reduces:
            return None
        moved = _as_loaded(view, store.view, list(step.loads), False)
        if moved is None or cost_of(step.nodes) > _MAX_CHEAP_COST:
            return None
        sources = dict(zip(step.loads, moved, strict=True))
        return replace_loads([store], lambda x: Load(sources[x]))[0].node

    def attention(self, left: View, right: View, result: View) -> Attention | None:
        """Express the arguments of `Builder.multiply` as attention, if `left` is a softmax."""
        keys, depth = right.shape[-2:]
        if left.buffer not in self._after_exp or is_open(depth) or depth > MAX_DEPTH:
            return None
        if result.rank < right.rank:  # There is one query, and no axis for it.
            result = result.reshaped([*result.shape[:-1], 1, depth])
        if (weights := left.try_reshape([*result.shape[:-1], keys])) is None:
            return None
        inliner = _Inliner(self._known)
        root = inliner.value_of(weights, _MAX_CHAIN)
        if weights.dtype in HALVES:
            root = Apply(cast_to("float32"), [root])
        if inliner.operands is None or len(walk([root])) > _MAX_NODES:
            return None
        if (parts := _split_at_softmax(root)) is None:
            return None
        is_rounded = any(_is_cast(node, *HALVES) for node in _path_to_product(parts[1]))
        queries = weights.shape[-2]
        is_small = not any_open((queries, keys)) and queries * keys <= _MAX_STORED_SCORES
        if is_rounded and (queries == 1 or is_small):
            return None
        for buffer in inliner.bypassed:
            excuse_from_limits(buffer)
        strides = (*right.strides[:-2], *[0] * (result.rank - right.rank), *right.strides[-2:])
        values = right.restrided([*result.shape[:-2], keys, depth], strides)
        return Attention([Store(result, PRODUCED)], *inliner.operands, values, *parts, is_rounded)


class _Inliner:
    """Expands views of the shape (*batch, queries, keys) to expressions over one product."""

    def __init__(self, known: dict[Buffer, Store | _Contraction]) -> None:
        self._known = known
        self._values: dict[View, Node] = {}
        self.bypassed: list[Buffer] = []
        self.operands: tuple[View, View] | None = None
        """The queries and the keys, whose product is PRODUCED."""

    def value_of(self, view: View, budget: int) -> Node:
        (key,) = coalesce([view], keep_last=2)
        if key not in self._values:
            definition = self._known.get(view.buffer) if budget else None
            node: Node | None = None
            if isinstance(definition, _Contraction):
                node = self._product(view, definition)
            elif definition:
                node = self._expression(view, definition, budget - 1)
            self._values[key] = node or Load(view)
            self.bypassed += [view.buffer] if node else []
        return self._values[key]

    def _expression(self, view: View, store: Store, budget: int) -> Node | None:
        step = Map([store])
        moved = _as_loaded(view, store.view, list(step.loads), step.reduces)
        if moved is None:
            return None
        sources = dict(zip(step.loads, moved, strict=True))
        ((_, node),) = replace_loads([store], lambda x: self.value_of(sources[x], budget))
        nodes = walk([node])
        is_quadratic = 0 not in view.strides[-2:]
        is_cheap = cost_of(nodes) <= _MAX_MASK_COST and not _reduces(node)
        return node if PRODUCED in nodes or (is_quadratic and is_cheap) else None

    def _product(self, view: View, product: _Contraction) -> Node | None:
        result, *factors = product
        if any(n != 1 and stride == 0 for n, stride in zip(*view[2:], strict=True)):
            return None
        moved = _as_loaded(view, result, [x.axes(range(result.rank)) for x in factors], False)
        if moved is None:
            return None
        left, right = (
            first.restrided([*first.shape, x.shape[-1]], [*first.strides, x.strides[-1]])
            for first, x in zip(moved, factors, strict=True)
        )
        for queries, keys in (left, right), (right, left):
            if self.operands is None and queries.strides[-2] == keys.strides[-3] == 0:
                self.operands = queries.item(queries.rank - 2, 0), keys.item(keys.rank - 3, 0)
                return PRODUCED
        return None


def _as_loaded(load: View, stored: View, views: Sequence[View], reduces: bool) -> list[View] | None:
    """Arrange views of the shape of `stored` as `load` arranges its elements, if it takes all."""
    if reduces and (load.shape[-1], load.strides[-1]) != (stored.shape[-1], stored.strides[-1]):
        return None

    def own_axes(view: View) -> list[int]:
        """Those that are not broadcast, in the order of memory. A reduced axis stays last."""
        last = [view.rank - 1] * reduces
        return [a for a in view.memory_order() if view.strides[a] != 0 and a not in last] + last

    load = _with_batch_split(load, stored)
    ours, theirs = own_axes(load), own_axes(stored)
    if coalesce([load.axes(ours)]) != coalesce([stored.axes(theirs)]):
        return None
    moved = []
    for view in views:
        if (regrouped := view.axes(theirs).try_reshape([load.shape[a] for a in ours])) is None:
            return None
        strides = dict(zip(ours, regrouped.strides, strict=True))
        moved.append(view.restrided(load.shape, [strides.get(a, 0) for a in range(load.rank)]))
    return moved


def _with_batch_split(load: View, stored: View) -> View:
    """Undo a reshape that merged axes of the batch, such as the sequences and the heads."""
    extents = {stride: n for n, stride in zip(*stored[2:], strict=True) if stride != 0}
    shape: list[int] = []
    for extent, stride in zip(load.shape[:-2], load.strides, strict=False):
        inner: list[int] = []
        while (part := extents.get(stride, extent)) != extent and extent % part == 0:
            inner.insert(0, part)
            extent, stride = extent // part, stride * part
        shape += extent, *inner
    return load.try_reshape([*shape, *load.shape[-2:]]) or load


def _operands(node: Node, op_type: str) -> Sequence[Node]:
    """The operands of a node if it applies this op, and else none."""
    return node.operands if isinstance(node, Apply) and node.formula is FORMULAS[op_type] else ()


def _is_cast(node: Node, *dtypes: str) -> bool:
    return isinstance(node, Apply) and node.formula in map(cast_to, dtypes)


def _path_to_product(root: Node) -> list[Node]:
    return [node for node in walk([root]) if PRODUCED in walk([node])]


def _reduces(root: Node) -> bool:
    return any(isinstance(node, Reduce) for node in walk([root]))


def _is_reduction(node: Node, operand: Node, *combiners: str) -> bool:
    return isinstance(node, Reduce) and node.combiner in combiners and node.operand is operand


def _logits_of(node: Node) -> Node | None:
    """The x of exp(x - max(x)) / sum(exp(x - max(x)))."""
    quotient = _operands(node, "RealDiv") or _operands(node, "Div")
    if factors := _operands(node, "Mul"):
        quotient = factors[0], *_operands(factors[1], "Reciprocal")
    if len(quotient) != 2 or not _is_reduction(quotient[1], quotient[0], "Add"):
        return None
    terms = [x for shifted in _operands(quotient[0], "Exp") for x in _operands(shifted, "Sub")]
    return terms[0] if terms and _is_reduction(terms[1], terms[0], "Peak", "Max") else None


def _split_at_softmax(node: Node) -> tuple[Node, Node] | None:
    """Return a softmax's operand, and the masks and factors that apply to its result."""
    if (logits := _logits_of(node)) is not None:
        return None if _reduces(logits) else (logits, PRODUCED)
    if not isinstance(node, Apply):
        return None
    operands = list(node.operands)
    varying = [n for n, x in enumerate(operands) if PRODUCED in walk([x]) or _reduces(x)]
    if len(varying) != 1 or not _is_linear(node, varying[0]):
        return None
    if (parts := _split_at_softmax(operands[varying[0]])) is None:
        return None
    logits, operands[varying[0]] = parts
    return logits, Apply(node.formula, operands)


def _is_linear(node: Apply, position: int) -> bool:
    """Whether it is, up to rounding."""
    if _is_cast(node, "float32", *HALVES):
        return True
    if _operands(node, "SelectV2") and position:
        other = node.operands[3 - position]
        return isinstance(other, Literal) and other.number == 0
    return bool(_operands(node, "Mul") or (_operands(node, "RealDiv") and not position))
