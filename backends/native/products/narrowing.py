"""Choose the type in which a product runs, and give its operands that form.

Operands may be narrow in the graph, or be float32 under a precision that allows rounding them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from ..emit import ELEMENT_TYPES, Value
from ..expressions import Apply, Literal, Load, Node, apply
from ..formulas import FLOATS, Formula, cast_to
from ..kernels.attention import Attention
from ..kernels.dots import (
    Dot,
    bfloat16_dot,
    int8_dot,
    multiplies_bfloat16,
    plain,
    rounded_operand,
    widening,
)
from ..kernels.product import FEW_ROWS, FewRows
from ..kernels.quantization import Quantize, Weights, column_sums, mixing_block
from ..kernels.tiling import constant_words
from ..memory import View, allocate
from ..sizes import estimate, is_open, one_if_at_least
from ..steps import Step
from ..target import Target

_T = TypeVar("_T")

_MIN_DEPTH = 8  # A shallower product is bound by its stores.
_MAX_QUANTIZED_DEPTH = 1 << 16  # A deeper sum of bytes could overflow.
_ROUND = Formula(FLOATS, lambda x: rounded_operand(x.convert("float32")))


class Steps(Protocol):
    """What this needs of a Builder."""

    target: Target
    precision: str

    def add(self, step: Step) -> None: ...

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T: ...

    def compute(self, node: Node, result: View) -> View: ...

    def reduce(self, view: View, axes: Sequence[int], combiner: str) -> View: ...

    def converted(self, view: View, dtype: str, formula: Formula | None = None) -> View: ...

    def with_dense_rows(self, view: View) -> View: ...


class Operands(NamedTuple):
    """A product, ready to be packed."""

    left: View
    right: View  # (*batch, depth / the dot's group, columns)
    dot: Dot
    finish: Callable[[Node], Node] | None = None
    """Makes the result from the sum, which has the result's type by then."""
    few_rows: FewRows | None = None


def operands_of(builder: Steps, left: View, right: View, result: View) -> Operands:
    """Prepare the arguments of `Builder.multiply`."""
    depth, run = right.shape[-2], left.shape[-1]
    is_grouped = (
        not is_open(depth) and not is_open(run) and depth >= _MIN_DEPTH and left.rank >= result.rank
    )
    group = math.gcd(run, 4) if is_grouped else 1
    if result.dtype == "int32" and (left.dtype, right.dtype, group) == ("int8", "int8", 4):
        return _integers(builder, left, right, result)
    if result.dtype == "float32" and group > 1:
        may_quantize = group == 4 and right.is_constant and depth <= _MAX_QUANTIZED_DEPTH
        if builder.precision == "int8" and may_quantize and left.dtype != "bfloat16":
            return _quantized(builder, left, right, result)
        is_narrow = builder.precision != "float32" or left.dtype == right.dtype == "bfloat16"
        dot = bfloat16_dot(builder.target)
        # Without the instruction, the only gain is in the weights that are kept.
        if is_narrow and (right.is_constant or dot.left == "bfloat16"):
            return _bfloat16(builder, left, right, result, dot)
    left, right = (builder.converted(view, result.dtype) for view in (left, right))
    return Operands(left, right, plain(result.dtype))


def narrowed_attention(builder: Steps, step: Attention) -> Attention:
    """Under any narrow precision, attention's products take bfloat16 if that is faster."""
    queries, depth = step.queries.shape[-2:]
    has_instruction = multiplies_bfloat16(builder.target)
    if builder.precision == "float32" or not has_instruction or queries == 1 or depth % 2:
        return step
    narrow = {
        name: _rounded(builder, getattr(step, name)) for name in ("queries", "keys", "values")
    }
    return step.with_views(lambda view: view, **narrow)


def _rounded(builder: Steps, view: View) -> View:
    return builder.with_dense_rows(builder.converted(view, "bfloat16", _ROUND))


def narrowed_image(builder: Steps, image: View, weights: View) -> View:
    """Round a convolution's image, if it will be. That is best done before it is padded."""
    is_rounded = builder.precision == "bfloat16" or (
        builder.precision == "int8" and not (weights.is_constant and weights.shape[-2] % 4 == 0)
    )
    is_even = weights.shape[-2] % 2 == 0 and math.prod(weights.shape[:-1]) >= _MIN_DEPTH
    has_instruction = multiplies_bfloat16(builder.target)
    if image.dtype == "float32" and is_rounded and is_even and has_instruction:
        return _rounded(builder, image)
    return image


def winograd_dot(builder: Steps) -> Dot | None:
    """How Winograd's method would multiply, or None if a direct product of bytes is faster."""
    if builder.precision == "int8" and int8_dot(builder.target).parts == 1:
        return None
    dot = bfloat16_dot(builder.target)
    return dot if builder.precision != "float32" and dot.left == "bfloat16" else plain("float32")


def _few_rows(left: View, right: View, result: View) -> int:
    """1 where the product is bound by reading its weights, so that only they need to be narrow.

    It is an open size for a batch.
    """
    rows = math.prod(result.shape[right.rank - 2 : -1])
    if left.dtype != "float32" or not right.is_constant or estimate(rows) > FEW_ROWS:
        return 0
    return one_if_at_least(FEW_ROWS, rows)


def _bfloat16(builder: Steps, left: View, right: View, result: View, dot: Dot) -> Operands:
    few, words = _few_rows(left, right, result), _words(builder, right, "bfloat16", dot)
    if few == 1 or dot.left == "float32":
        return Operands(builder.converted(left, "float32"), words, widening(dot))
    narrow = _rounded(builder, left)
    return Operands(narrow, words, dot, few_rows=FewRows(few, left) if few != 0 else None)


def _quantized(builder: Steps, left: View, right: View, result: View) -> Operands:
    # Windows of several pixels overlap, so mixing their channels would cost more than it gains.
    block = mixing_block(right.shape[-2]) if left.shape[-1] == right.shape[-2] else 1
    dot, weights = int8_dot(builder.target), Weights.of(right, block)
    left, words = builder.converted(left, "float32"), _words(builder, weights.codes, "int8", dot)
    scales, sums = (Load(_per_column(x, result)) for x in (weights.scales, weights.sums))
    few = _few_rows(left, right, result)

    def quantize() -> Quantize:
        builder.add(step := Quantize.of(left, result.rank - 1, dot.left, block, few))
        return step

    rows = builder.once(("quantize", left, result.rank, few), quantize)
    if few == 1:
        return Operands(rows.floats, words, widening(dot), lambda x: apply("Mul", x, scales))
    scale, zero_point = (Load(x.broadcast(result.shape)) for x in (rows.scales, rows.zero_points))

    def finish(total: Node) -> Node:
        centred = apply("Sub", total, apply("Mul", zero_point, sums))
        return apply("Mul", apply("Mul", centred, scale), scales)

    return Operands(rows.codes, words, dot, finish, FewRows(few, rows.floats) if few != 0 else None)


def _integers(builder: Steps, left: View, right: View, result: View) -> Operands:
    dot = int8_dot(builder.target)
    words = _words(builder, right, "int8", dot)
    if dot.left != "uint8":
        return Operands(builder.with_dense_rows(builder.converted(left, dot.left)), words, dot)
    # x86 takes one operand unsigned: (left + 128) @ right - 128 * the sum of each column.
    unsigned = apply("BitwiseXor", Apply(cast_to("uint8"), [Load(left)]), Literal("uint8", 128))
    left = builder.compute(unsigned, allocate("uint8", left.shape))
    if right.is_constant:
        sums = column_sums(right)
    else:
        sums = builder.reduce(builder.converted(right, "int32"), [right.rank - 2], "Add")
    excess = apply("Mul", Load(_per_column(sums, result)), Literal("int32", 128))
    return Operands(left, words, dot, lambda total: apply("Sub", total, excess))


def _per_column(view: View, result: View) -> View:
    """Repeat a view of the shape (*batch, 1, columns) over a product's rows."""
    *batch, _, columns = view.shape
    ones = [1] * (result.rank - len(batch) - 1)
    return view.reshaped([*batch, *ones, columns]).broadcast(result.shape)


def _words(builder: Steps, matrix: View, dtype: str, dot: Dot) -> View:
    """Narrow a matrix, and join each group of its rows into one row of words."""
    *batch, depth, columns = matrix.shape
    shape = [*batch, depth // dot.group, columns]
    if matrix.is_constant:
        return constant_words(matrix, dtype, dot.places)

    def join(*elements: Value) -> Value:
        bits = 32 // dot.group
        raw = [x.convert(dtype).reinterpret(f"uint{bits}").convert("int32") for x in elements]
        shifted = [x << bits * place for x, place in zip(raw, dot.places, strict=True)]
        return sum(shifted[1:], shifted[0])

    rows = [matrix.sliced(len(batch), n, shape[-2], dot.group) for n in range(dot.group)]
    joined = Apply(Formula(ELEMENT_TYPES, join, 8 * dot.group), list(map(Load, rows)))
    return builder.compute(joined, allocate("int32", shape))
